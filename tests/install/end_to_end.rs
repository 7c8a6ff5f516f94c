//! The chart on a real node, with nothing but its own RBAC.

use std::fs;

use anyhow::{Context, Result, ensure};
use holystone_lab::{Cluster, Disk, Filesystem, Group, Image, MIB, Node, Options, eventually};
use serde_json::{Value, json};

use crate::chart::{self, NAMESPACE};
use crate::common::{Handle, Objects, binary, manifests, text};
use crate::predecessor::Provisioner;

const TAINT: &str = "example.com/not-ready";
const CLEANER: &str = include_str!("../../deploy/image/cleaner.sh");

/// A node whose pod was using a PV of the static provisioner when the chart was installed.
#[derive(Clone)]
pub struct Installed {
    pub cluster: Cluster,
    pub node: Node,
    pub mounts: Provisioner,
    pub devices: Provisioner,
    pub writer: Handle,
    pub before: Value,
}

pub fn group() -> Group<Installed> {
    Group::with_setup("end_to_end", Options::nodes(1), install)
        .concurrency(1)
        .test("a_running_pod_is_not_disturbed", leaves_the_pod_alone)
        .test("a_job_erases_a_device_through_a_users_own_cleaner", erases_in_a_job)
}

async fn install(cluster: Cluster) -> Result<Installed> {
    let node = cluster.node("node-1")?;
    let provisioner = |class: &str| Provisioner {
        cluster: cluster.clone(),
        node: node.name().into(),
        class: class.into(),
        folder: format!("/mnt/{class}"),
    };
    let (mounts, devices) = (provisioner("mounts"), provisioner("devices"));
    mount_disk(&mounts, "used").await?;
    cluster.create(manifests::class("mounts", "Delete")).await?;
    mounts.publish("used", |_| {}).await?;
    mounts.claim("default", "used").await?;
    let script = "trap exit TERM; echo precious > /data/file; sleep 86400 & wait";
    let writer = cluster.create(manifests::pod("default", "writer", "used", script)).await?;

    let own_cleaner = "#!/bin/sh\n. /scripts/common.sh\nvalidateBlockDevice\necho own cleaner\nexec /scripts/shred.sh 1\n";
    let image = Image::holystone(binary())
        .file("/scripts/common.sh", include_str!("../../deploy/image/common.sh"))
        .file("/scripts/shred.sh", CLEANER)
        .program("/bin/bash", "/bin/bash")
        .program("/usr/local/bin/blkdiscard", "/sbin/blkdiscard")
        .program("/usr/local/bin/shred", "/usr/bin/shred")
        .file("/own.sh", own_cleaner);
    cluster.load_image(image).await?;
    writer.until_phase("Running").await?;
    let before =
        json!({ "pod": writer.get().await?, "volume": mounts.volume("used").get().await? });

    let taint = json!({ "key": TAINT, "effect": "NoSchedule" });
    cluster.object("Node", "", node.name()).patch(json!({ "spec": { "taints": [taint] } })).await?;
    let values = json!({
        "classes": [
            { "name": "mounts", "hostDir": mounts.folder },
            {
                "name": "devices", "hostDir": devices.folder, "mountDir": "/devices", "volumeMode": "Block",
                "blockCleanerCommand": ["/own.sh"], "storageClass": true,
            },
        ],
        "useJobForCleaning": true,
        "removeNodeNotReadyTaint": true,
        "provisionerNotReadyNodeTaintKey": TAINT,
        "logFormat": "json",
        "controller": { "enabled": false },
    });
    chart::install(&cluster, &values).await?;
    let installed =
        Installed { cluster: cluster.clone(), node: node.clone(), mounts, devices, writer, before };
    installed.pod("agent").await?;
    Ok(installed)
}

pub async fn mount_disk(class: &Provisioner, entry: &str) -> Result<Disk> {
    let disk = class.cluster.disk(32 * MIB).await?;
    disk.format(Filesystem::Ext4).await?;
    class.cluster.node(&class.node)?.mount(&disk, format!("{}/{entry}", class.folder)).await?;
    Ok(disk)
}

impl Installed {
    /// Waits until the component's pod is ready.
    pub async fn pod(&self, component: &str) -> Result<Value> {
        eventually(&format!("the {component} to be ready"), async || {
            let mut pods = self.cluster.list("Pod", NAMESPACE).await?.into_iter();
            let pod = pods
                .find(|pod| pod["metadata"]["labels"]["app.kubernetes.io/component"] == component);
            let pod = pod.context("it has no pod")?;
            ensure!(pod["status"]["containerStatuses"][0]["ready"] == true, "{}", pod["status"]);
            Ok(pod)
        })
        .await
    }

    /// Its metrics, which must show that the API server has refused it nothing.
    pub async fn metrics(&self, component: &str) -> Result<String> {
        let pod = self.pod(component).await?;
        let metrics = self
            .node
            .http_get_from_pod(text(&pod["status"]["podIP"]), 8080, "/metrics")
            .await?
            .body;
        let log =
            self.cluster.kubectl(["logs", "-n", NAMESPACE, text(&pod["metadata"]["name"])]).await?;
        ensure!(
            metrics.contains("result=\"ok\"") && !metrics.contains("result=\"refused\""),
            "{log}\n{metrics}"
        );
        ensure!(
            !log.contains("forbidden")
                && pod["status"]["containerStatuses"][0]["restartCount"] == 0,
            "{log}"
        );
        log.lines().try_for_each(|line| {
            serde_json::from_str::<Value>(line).map(drop).context(line.to_owned())
        })?;
        Ok(metrics)
    }

    pub async fn ensure_undisturbed(&self) -> Result<()> {
        let (pod, volume) = (self.writer.get().await?, self.mounts.volume("used").get().await?);
        for (now, before) in [(&pod, &self.before["pod"]), (&volume, &self.before["volume"])] {
            ensure!(now["metadata"]["uid"] == before["metadata"]["uid"], "{now}");
        }
        ensure!(
            pod["status"]["phase"] == "Running"
                && volume["status"] == self.before["volume"]["status"]
        );
        ensure!(fs::read_to_string(self.node.path("/mnt/mounts/used/file"))? == "precious\n");
        Ok(())
    }
}

async fn leaves_the_pod_alone(installed: Installed) -> Result<()> {
    installed.mounts.disk_in("used", "Bound").await?;
    let node = installed.cluster.object("Node", "", installed.node.name());
    node.until("to lose the start-up taint", |node| !node["spec"].to_string().contains(TAINT))
        .await?;
    installed.ensure_undisturbed().await
}

async fn erases_in_a_job(installed: Installed) -> Result<()> {
    let Installed { cluster, node, devices, .. } = &installed;
    let device = cluster.disk(16 * MIB).await?;
    node.link(&device, "/mnt/devices/raw").await?;
    let volume = devices.volume("raw");
    let first = volume.until_phase("Available").await?;
    device.write_at(5 * MIB, b"secret")?;
    let mut used = json!({});
    crate::predecessor::release(&mut used);
    volume.patch(used).await?;

    volume
        .until("to be made anew", |volume| volume["metadata"]["uid"] != first["metadata"]["uid"])
        .await?;
    ensure!(device.read_at(5 * MIB, 6)? == [0; 6]);
    let records = cluster.list("ErasureRecord", "").await?;
    let record = records
        .iter()
        .find(|record| record["spec"]["persistentVolume"] == volume.name)
        .context("no record")?;
    ensure!(text(&record["spec"]["message"]).contains("own cleaner"), "{record}");
    ensure!(
        installed.metrics("agent").await?.contains("delete_total{mode=\"Block\",type=\"job\"} 1")
    );
    Ok(())
}
