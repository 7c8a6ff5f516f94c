//! Disks that real pods write to.

use anyhow::Result;
use holystone_lab::{MIB, eventually};
use serde_json::{Value, json};

use crate::common::{Handle, Objects, manifests};
use crate::site::Site;
use crate::{Machines, POD_NODE};

/// Fails on anything that an earlier tenant left, and then leaves something itself.
const TENANT: &str = "test ! -e /data/secret; echo mine >/data/secret; sync";

/// One replica's disk is a mount, and the other's a device that the kubelet formats.
pub async fn a_stateful_set_gets_an_empty_disk_each_time(machines: Machines) -> Result<()> {
    let (site, _turn) = machines.site(POD_NODE, "fsType: ext4").await?;
    site.add_mount("mount").await?;
    let device = site.add_device("device", 32 * MIB).await?;
    let _agent = site.start()?;
    for _ in 0..2 {
        site.until_offered("mount").await?;
        site.until_offered("device").await?;
        assert!(
            !site.file("mount/secret").exists()
                && device.read_at(0, 32 * MIB as usize)?.iter().all(|byte| *byte == 0)
        );
        let mut set = manifests::stateful_set(
            &site.namespace,
            &site.cluster.unique_name("db"),
            &site.class,
            2,
            TENANT,
        );
        set["spec"]["podManagementPolicy"] = "Parallel".into();
        set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({ "whenDeleted": "Delete" });
        set["spec"]["template"]["spec"]["containers"][0]["readinessProbe"] =
            json!({ "exec": { "command": ["test", "-e", "/data/secret"] }, "periodSeconds": 1 });
        let set = site.cluster.create(set).await?;
        set.until("to be ready", |set| set["status"]["readyReplicas"] == 2).await?;
        assert!(
            site.file("mount/secret").exists()
                && device.read_at(1024, 1024)?.iter().any(|byte| *byte != 0)
        );
        set.delete().await?;
    }
    site.until_offered("mount").await?;
    site.until_offered("device").await?;
    assert_eq!(
        (
            site.records("mount", "Erased").await?.len(),
            site.records("device", "Erased").await?.len()
        ),
        (2, 2)
    );
    Ok(())
}

async fn start_writer(site: &Site, claim: &Handle, block: bool, script: &str) -> Result<Handle> {
    let mut pod = manifests::pod(
        &site.namespace,
        &claim.name,
        &claim.name,
        &format!("trap '' TERM; while :; do {script}; sleep 0.05; done"),
    );
    if block {
        let container = &mut pod["spec"]["containers"][0];
        (container["volumeMounts"], container["volumeDevices"]) =
            (Value::Null, json!([{ "name": "data", "devicePath": "/dev/data" }]));
    }
    let pod = site.cluster.create(pod).await?;
    pod.until_phase("Running").await?;
    Ok(pod)
}

/// With its kubelet stopped, a force-deleted pod writes for as long as the test likes.
pub async fn a_force_deleted_writer_is_waited_for(machines: Machines) -> Result<()> {
    let (site, _turn) = machines.site(POD_NODE, "").await?;
    let raw = Site::on(&site.cluster, POD_NODE, Some(site.host()?.clone()), "", "Delete").await?;
    site.config
        .set("storageClassMap", &(site.class_entry("") + &raw.class_entry("volumeMode: Block")))?;
    site.add_mount("a").await?;
    let device = raw.add_device("a", 16 * MIB).await?;
    let _agent = site.start()?;
    let tenants = [site.claim("a").await?, raw.claim("a").await?];
    let pods = tokio::try_join!(
        start_writer(&site, &tenants[0].claim, false, "echo secret >>/data/log"),
        start_writer(
            &raw,
            &tenants[1].claim,
            true,
            "echo secret | dd of=/dev/data conv=notrunc,fsync"
        ),
    )?;
    let has_written = async || {
        let _: () =
            anyhow::ensure!(site.file("a/log").exists() && device.read_at(0, 6)? == b"secret");
        Ok(())
    };
    eventually("both pods to write", has_written).await?;

    site.host()?.stop_kubelet().await?;
    let waited = async {
        for ((site, tenant), pod) in [&site, &raw].into_iter().zip(&tenants).zip([pods.0, pods.1]) {
            let uid = pod.uid().await?;
            pod.force_delete().await?;
            tenant.leave().await?;
            site.until_waiting("a", "InUse", &uid).await?;
        }
        has_written().await
    };
    let waited = waited.await;
    site.host()?.restart_kubelet().await.and(waited)?;

    site.until_offered("a").await?;
    raw.until_offered("a").await?;
    assert!(site.is_empty("a")? && device.read_at(0, 6)? == [0; 6]);
    Ok(())
}

pub async fn an_unknown_kubelet_folder_stops_erasing(machines: Machines) -> Result<()> {
    let (site, _turn) = machines.site(POD_NODE, "").await?;
    site.add_mount("a").await?;
    let wrong = site.cluster.temp_dir()?;
    let _agent = site.command().arg("--kubelet-dir").arg(&wrong).spawn("agent")?;
    site.claim_and_write("a").await?.leave().await?;
    site.until_waiting("a", "NoKubeletFolder", "--kubelet-dir").await?;
    std::fs::create_dir(wrong.join("pods"))?;
    site.until_waiting("a", "NoKubeletFolder", "is not the kubelet's folder").await?;
    assert!(site.has_marker("a"));
    site.unmount("a").await
}
