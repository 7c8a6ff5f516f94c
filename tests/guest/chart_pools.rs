//! Pools under the chart on a guest that is a node: both stores, plain and encrypted, with real pods.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use holystone_api::names::UNDO_PERIOD;
use holystone_lab::{Bus, GUEST_DEADLINE, MIB, eventually_within};
use serde_json::{Value, json};

use crate::chart_cycle::Installed;
use crate::common::{Objects, holystone, manifests, text};
use crate::holds_secret;
use crate::tenant::Tenant;

const WRITE: &str =
    r#"echo "the last tenant's secret" | dd of=$(ls /dev/data || echo /data/file) conv=fsync"#;
const READ: &str = "head -n 1 $(ls /dev/data || echo /data/file) | grep secret";

pub fn pools() -> Value {
    json!([
        { "name": "group", "volumeGroup": "data", "storageClass": true },
        { "name": "moved", "volumeGroup": "moved", "storageClass": true },
        { "name": "files", "hostDir": "/mnt/files", "storageClass": true },
    ])
}

pub async fn volumes_grow_and_outlast_a_reboot(installed: Installed) -> Result<()> {
    let Installed { cluster, guest } = &installed;
    let disk = guest.disk(Bus::Nvme, 256 * MIB).await?;
    guest.sh(&format!("vgcreate -q data {}", disk.device())).await?;
    for pool in ["group", "files"] {
        let mut class =
            manifests::pool_class(&format!("secret-{pool}"), pool, json!({ "encrypted": "true" }));
        class["metadata"]["annotations"] = json!({ UNDO_PERIOD: "24h" });
        cluster.create(class).await?;
    }
    let tenant =
        async |class, mode| Tenant::new(cluster, class, "32Mi", mode, GUEST_DEADLINE).await;
    let (secret, raw) =
        (tenant("secret-group", "Filesystem").await?, tenant("secret-files", "Block").await?);
    let mut pods = try_join_all([secret.stay(WRITE), raw.stay(WRITE)]).await?;
    let (plain, file) =
        (tenant("group", "Filesystem").await?, tenant("files", "Filesystem").await?);
    let tenants = [&secret, &raw, &plain, &file];
    secret.grow("48Mi").await?;
    assert!(!holds_secret(&disk)?);
    pods.extend(try_join_all([plain.stay(WRITE), file.stay(WRITE)]).await?);
    try_join_all(tenants[1..].iter().map(|tenant| tenant.grow("48Mi"))).await?;
    assert!(holds_secret(&disk)?);
    eventually_within(
        GUEST_DEADLINE,
        "the larger filesystem to show in the kubelet's metrics",
        async || {
            let metrics =
                cluster.kubectl(["get", "--raw", "/api/v1/nodes/guest/proxy/metrics"]).await?;
            let own = format!("\"{}\"", secret.claim.name);
            let is_its = |line: &&str| {
                line.starts_with("kubelet_volume_stats_capacity_bytes") && line.contains(&own)
            };
            let line = metrics.lines().find(is_its).context("there is no series")?;
            ensure!(
                line.rsplit(' ').next().unwrap_or_default().parse::<f64>()? > 33.0 * MIB as f64,
                "{line}"
            );
            Ok(())
        },
    )
    .await?;

    // The pods go down with the node, and one volume comes back without its key.
    let volumes = try_join_all(tenants.map(Tenant::volume)).await?;
    let key =
        format!("/var/lib/holystone/keys/{}", text(&volumes[0]["spec"]["csi"]["volumeHandle"]));
    guest.sh(&format!("mv {key} /root/backup")).await?;
    guest.reboot().await?;
    try_join_all(pods.iter().map(|pod| pod.delete())).await?;
    let waiting = cluster.create(secret.pod(READ)).await?;
    try_join_all(tenants[1..].iter().map(|tenant| tenant.run(READ))).await?;
    // The kubelet has used up the pod's 25 events while the agent started, and sends the next after five minutes.
    eventually_within(GUEST_DEADLINE, "the pod to be told of the key", async || {
        let told = waiting.events("FailedMount").await?;
        ensure!(told.iter().any(|it| it.contains("its key is missing")), "{told:?}");
        Ok(())
    })
    .await?;
    secret.claim.until_event("KeyMissing", "from a backup").await?;
    guest.sh(&format!("mv /root/backup {key}")).await?;
    secret.finish(&waiting).await?;

    // Its key is kept through a hold.
    secret.claim.delete().await?;
    let held = cluster.object("LocalPool", "", "guest.group");
    secret.until(&held, "to hold it", |pool| pool["status"]["held"] == "64Mi").await?;
    holystone(cluster, &["restore", "-n", "default", &secret.claim.name]).run().await?;
    secret.run(READ).await?;

    for (tenant, volume) in tenants.iter().zip(&volumes) {
        let handle = cluster.object("PersistentVolume", "", text(&volume["metadata"]["name"]));
        handle.annotate(UNDO_PERIOD, Some("0s")).await?;
        tenant.claim.delete().await?;
    }
    try_join_all(tenants.iter().zip(&volumes).map(|(tenant, volume)| tenant.until_erased(volume)))
        .await?;
    let left = guest
        .sh("ls /var/lib/holystone/keys /mnt/files /dev/mapper | grep pvc- || true; losetup; lvs")
        .await?;
    ensure!(left.is_empty() && !holds_secret(&disk)?, "{left}");
    Ok(())
}

pub async fn a_volume_moves_into_encryption_and_out_again(installed: Installed) -> Result<()> {
    let Installed { cluster, guest } = &installed;
    let disk = guest.disk(Bus::Nvme, 256 * MIB).await?;
    guest.sh(&format!("vgcreate -q moved {}", disk.device())).await?;
    cluster
        .create(manifests::pool_class("secret-moved", "moved", json!({ "encrypted": "true" })))
        .await?;
    let tenant = Tenant::new(cluster, "files", "32Mi", "Filesystem", GUEST_DEADLINE).await?;
    tenant.run(WRITE).await?;
    for (class, is_readable) in [("secret-moved", false), ("moved", true)] {
        let (old, claim) = (tenant.volume().await?, format!("pvc/{}", tenant.claim.name));
        holystone(cluster, &["move", &claim, "--class", class, "--to", "guest", "--yes"])
            .run()
            .await?;
        ensure!(tenant.volume().await?["spec"]["storageClassName"] == class);
        tenant.until_erased(&old).await?;
        assert_eq!(holds_secret(&disk)?, is_readable);
    }
    tenant.run(READ).await?;
    let last = tenant.volume().await?;
    tenant.claim.delete().await?;
    tenant.until_erased(&last).await.map(drop)
}
