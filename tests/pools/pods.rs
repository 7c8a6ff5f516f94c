//! The chart on a real node, with real pods.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use holystone_api::names::UNDO_PERIOD;
use holystone_lab::{Cluster, DEADLINE, Disk, Filesystem, Image, MIB, Node, eventually};
use serde_json::{Value, json};

use crate::chart;
use crate::common::{Handle, Objects, binary, holystone, manifests, text};
use crate::tenant::Tenant;

const SECRET: &str = "the last tenant's secret";
/// Each pool's name, and its disk's size in MiB.
const POOLS: [(&str, u64); 4] = [("held", 96), ("tight", 64), ("plain", 256), ("xfs", 512)];

#[derive(Clone)]
pub struct Installed {
    cluster: Cluster,
    node: Node,
    disks: Arc<Vec<Disk>>,
}

pub async fn install(cluster: Cluster) -> Result<Installed> {
    let node = cluster.node("node-1")?;
    cluster.load_image(Image::shipped(binary())).await?;
    let (mut pools, mut disks) = (Vec::new(), Vec::new());
    for (name, size) in POOLS {
        let (disk, folder) = (cluster.disk(size * MIB).await?, format!("/mnt/{name}"));
        disk.format(Filesystem::Ext4).await?;
        node.mount(&disk, &folder).await?;
        let class = match name {
            "held" | "tight" => {
                json!({ "annotations": { UNDO_PERIOD: "24h" }, "mountOptions": ["noatime"] })
            }
            "xfs" => json!({ "parameters": { "csi.storage.k8s.io/fstype": "xfs" } }),
            _ => json!(true),
        };
        pools.push(json!({ "name": name, "hostDir": folder, "storageClass": class }));
        disks.push(disk);
    }
    chart::install(&cluster, &json!({ "pools": pools })).await?;
    let is_registered = |node: &Value| node["spec"]["drivers"][0]["name"] == "csi.holystone.dev";
    cluster.object("CSINode", "", "node-1").until("to have the driver", is_registered).await?;
    Ok(Installed { cluster, node, disks: Arc::new(disks) })
}

impl Installed {
    async fn tenant(&self, class: &str, size: &str, mode: &str) -> Result<Tenant> {
        Tenant::new(&self.cluster, class, size, mode, DEADLINE).await
    }

    fn pool(&self, name: &str) -> Handle {
        self.cluster.object("LocalPool", "", &format!("node-1.{name}"))
    }

    fn file_of(&self, volume: &Value) -> PathBuf {
        let spec = &volume["spec"];
        self.node.path(format!(
            "/mnt/{}/{}",
            text(&spec["storageClassName"]),
            text(&spec["csi"]["volumeHandle"])
        ))
    }

    /// Looks at every byte below the first pool's filesystem.
    fn disk_holds_secret(&self) -> Result<bool> {
        let bytes = self.disks[0].read_at(0, self.disks[0].size()? as usize)?;
        Ok(bytes.chunks(512).any(|block| block.starts_with(SECRET.as_bytes())))
    }

    async fn until_agent_serves(&self, series: &str) -> Result<()> {
        eventually(series, async || {
            let pods = self.cluster.list("Pod", chart::NAMESPACE).await?;
            let mut names = pods.iter().map(|pod| text(&pod["metadata"]["name"]));
            let agent = names.find(|name| name.contains("agent")).unwrap_or_default();
            let path =
                format!("/api/v1/namespaces/{}/pods/{agent}:8080/proxy/metrics", chart::NAMESPACE);
            ensure!(self.cluster.kubectl(["get", "--raw", &path]).await?.contains(series));
            Ok(())
        })
        .await
    }

    async fn run(&self, words: &str) -> Result<String> {
        holystone(&self.cluster, &[]).args(words.split(' ')).run().await
    }
}

pub async fn a_deleted_volume_is_held_restored_and_erased(installed: Installed) -> Result<()> {
    let tenant = installed.tenant("held", "32Mi", "Filesystem").await?;
    let mut pod = tenant.pod(&format!(
        r#"grep " /data ext4 .*noatime" /proc/mounts
        echo "{SECRET}" >/data/file; test $(stat -c %g /data/file) = 2000
        if dd if=/dev/zero of=/data/filler bs=1M count=33; then exit 1; fi; rm /data/filler; sync"#
    ));
    pod["spec"]["securityContext"] = json!({ "runAsUser": 1000, "fsGroup": 2000 });
    tenant.finish(&installed.cluster.create(pod).await?).await?;
    let volume = tenant.volume().await?;
    let name = text(&volume["metadata"]["name"]);
    assert_eq!(volume["spec"]["capacity"]["storage"], "32Mi");

    let release = async || {
        tenant.claim.until_guarded().await?;
        tenant.claim.delete().await?;
        installed.pool("held").until("to hold it", |pool| pool["status"]["held"] == "32Mi").await
    };
    release().await?;
    // It fails until the agent has passed its first readiness probe.
    let status =
        eventually("status to pass", async || installed.run("status --class held -o json").await);
    let status: Value = serde_json::from_str(&status.await?)?;
    ensure!(
        status["pools"][0]["held"] == 32 * MIB && status["volumes"][0]["use"] == "Held",
        "{status}"
    );
    for series in [
        r#"pool_bytes{pool="held",state="held"} 33554432"#,
        r#"pool_available{pool="held"} 1"#,
        r#"pool_volumes{class="held"} 1"#,
    ] {
        installed.until_agent_serves(series).await?;
    }
    installed.run(&format!("restore -n default {}", tenant.claim.name)).await?;
    tenant.run("grep -q secret /data/file").await?;

    release().await?;
    assert!(installed.disk_holds_secret()?);
    installed.run(&format!("reclaim --yes {name}")).await?;
    let record = tenant.until_erased(&volume).await?;
    ensure!(
        record["dataMayRemain"] == false && record["claim"]["name"] == tenant.claim.name,
        "{record}"
    );
    assert_eq!([&record["level"], &record["cause"]], ["Overwritten", "Reclaim"]);
    assert!(!installed.disk_holds_secret()? && !installed.file_of(&volume).exists());
    installed
        .pool("held")
        .until("to be empty", |pool| pool["status"]["free"] == pool["status"]["size"])
        .await
        .map(drop)
}

pub async fn a_block_tenant_keeps_its_space_and_finds_nothing_of_the_last(
    installed: Installed,
) -> Result<()> {
    let first = installed.tenant("plain", "20Mi", "Block").await?;
    first
        .run(
            "test $(blockdev --getsize64 /dev/data) = 20971520
            yes secret | dd of=/dev/data bs=1M count=20 iflag=fullblock conv=fsync
            if blkdiscard /dev/data; then exit 1; fi",
        )
        .await?;
    let volume = first.volume().await?;
    assert!(installed.file_of(&volume).metadata()?.blocks() * 512 >= 20 * MIB);
    first.claim.delete().await?;
    first.until_erased(&volume).await?;

    let next = installed.tenant("plain", "20Mi", "Block").await?;
    let script = "test $(tr -d '\\0' </dev/data | wc -c) = 0
        until test $(blockdev --getsize64 /dev/data) = 41943040; do sleep 0.2; done
        test $(tr -d '\\0' </dev/data | wc -c) = 0";
    let pod = installed.cluster.create(next.pod(script)).await?;
    pod.until_phase("Running").await?;
    next.grow("40Mi").await?;
    next.finish(&pod).await
}

pub async fn xfs_grows_in_use(installed: Installed) -> Result<()> {
    let tenant = installed.tenant("xfs", "1Mi", "Filesystem").await?;
    let pod = tenant.stay("grep ' /data xfs ' /proc/mounts").await?;
    assert_eq!(tenant.volume().await?["spec"]["capacity"]["storage"], "300Mi");
    tenant.grow("400Mi").await?;
    let fill = ["exec", &pod.name, "--", "fallocate", "-l", "305M", "/data/file"];
    installed.cluster.kubectl(fill).await.map(drop)
}

pub async fn a_claim_that_waits_for_held_space_says_so(installed: Installed) -> Result<()> {
    let first = installed.tenant("tight", "30Mi", "Block").await?;
    first.run("true").await?;
    let held = format!("holystone reclaim {}", text(&first.volume().await?["metadata"]["name"]));
    first.claim.delete().await?;

    let second = installed.tenant("tight", "30Mi", "Block").await?;
    let pod = installed.cluster.create(second.pod("true")).await?;
    second.claim.until_event("VolumesHeld", &held).await?;
    pod.until_event("FailedScheduling", "did not have enough free storage").await?;
    let why = holystone(
        &installed.cluster,
        &["why", "-n", "default", &format!("pvc/{}", second.claim.name)],
    )
    .output()
    .await?;
    ensure!(
        why.stdout.contains("held for its undo period until 2") && why.stdout.contains(&held),
        "{why:?}"
    );
    installed.run(&held.replace("holystone reclaim", "reclaim --yes")).await?;
    second.finish(&pod).await
}

pub async fn an_ephemeral_volume_has_no_undo_period(installed: Installed) -> Result<()> {
    let cluster = &installed.cluster;
    let mut class = manifests::pool_class("scratch", "plain", json!({}));
    class["metadata"]["annotations"] = json!({ UNDO_PERIOD: "24h" });
    cluster.create(class).await?;
    let mut pod = manifests::pod("default", "scratch", "", "echo secret >/data/file");
    let template = manifests::claim("", "", "scratch")["spec"].take();
    pod["spec"]["volumes"] =
        json!([{ "name": "data", "ephemeral": { "volumeClaimTemplate": { "spec": template } } }]);
    let pod = cluster.create(pod).await?;
    let tenant = Tenant::of(
        cluster,
        cluster.object("PersistentVolumeClaim", "default", "scratch-data"),
        DEADLINE,
    );
    let volume = tenant.volume().await?;
    tenant.finish(&pod).await?;
    tenant.until_erased(&volume).await.map(drop)
}

pub async fn a_running_pod_outlasts_the_agent_and_a_reader_cannot_write(
    installed: Installed,
) -> Result<()> {
    let cluster = &installed.cluster;
    let mut claim = manifests::claim("default", "one-pod", "plain");
    claim["spec"]["accessModes"] = json!(["ReadWriteOncePod"]);
    let tenant = Tenant::of(cluster, cluster.create(claim).await?, DEADLINE);
    let writer = tenant.stay("echo before >/data/file").await?;
    let agents = ["--namespace", chart::NAMESPACE, "--selector=app.kubernetes.io/component=agent"];
    cluster.kubectl(["delete", "pod"].into_iter().chain(agents)).await?;
    cluster
        .kubectl(["exec", &writer.name, "--", "sh", "-ec", "echo after >>/data/file; sync"])
        .await?;
    writer.delete().await?;
    writer.until_gone().await?;

    let mut reader = tenant
        .pod("grep before /data/file; grep after /data/file; if touch /data/file; then exit 1; fi");
    reader["spec"]["volumes"][0]["persistentVolumeClaim"]["readOnly"] = true.into();
    tenant.finish(&cluster.create(reader).await?).await
}
