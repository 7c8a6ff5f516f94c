//! The chart on a real node, with nothing but its own RBAC.

use std::fs;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use holystone_api::names::{RECLAIM, UNDO_PERIOD};
use holystone_lab::{
    Cluster, Disk, Filesystem, Group, Image, MIB, Node, Options, Program, eventually,
};
use serde_json::{Value, json};
use tokio::sync::RwLock;

use crate::chart::{self, NAMESPACE};
use crate::common::{Handle, Objects, binary, cannot_reach_volume, holystone, manifests, text};
use crate::predecessor::{Provisioner, bind};
use crate::{handback, monitoring};

const TAINT: &str = "example.com/not-ready";
const RECYCLES_HERE: &str = "example.com/recycles";

/// A node whose pod was using a PV of the static provisioner when the chart was installed.
#[derive(Clone)]
pub struct Installed {
    pub cluster: Cluster,
    pub node: Node,
    pub mounts: Provisioner,
    pub devices: Provisioner,
    pub writer: Handle,
    pub before: Value,
    /// The test that uninstalls it holds this for writing, and every other for reading.
    chart: Arc<RwLock<()>>,
}

pub fn group() -> Group<Installed> {
    Group::with_setup("end_to_end", Options::nodes(1), install)
        .test("a_running_pod_is_not_disturbed", leaves_the_pod_alone)
        .test("a_job_erases_a_device_through_a_users_own_cleaner", erases_in_a_job)
        .test("a_deletion_is_undone_and_the_disk_erased_after_the_next", undoes_then_erases)
        .test("a_recycler_pod_follows_its_template", recycles)
        // Fifth, so that it starts only when the four before it have.
        .test("nothing_was_refused_and_an_uninstall_keeps_all_data", uninstalls)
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
    cluster.load_image(Image::shipped(binary()).file("/own.sh", own_cleaner)).await?;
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
        "controller": { "recyclerPodTemplate": { "spec": { "nodeSelector": { RECYCLES_HERE: "yes" } } } },
        "admissionPolicies": { "claimSize": true },
    });
    enforce(&cluster, NAMESPACE, "privileged").await?;
    chart::install(&cluster, &values).await?;
    Ok(Installed {
        cluster: cluster.clone(),
        node: node.clone(),
        mounts,
        devices,
        writer,
        before,
        chart: Arc::default(),
    })
}

/// Creates a namespace with this level of Pod Security.
async fn enforce(cluster: &Cluster, namespace: &str, level: &str) -> Result<Handle> {
    let labels = json!({ "pod-security.kubernetes.io/enforce": level });
    let metadata = json!({ "name": namespace, "labels": labels });
    cluster.create(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata })).await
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

    /// Runs a script on the claim to its successful end, and removes its pod.
    async fn run_on(&self, claim: &Handle, script: &str) -> Result<()> {
        let name = self.cluster.unique_name("job");
        let pod = self
            .cluster
            .create(manifests::pod(&claim.namespace, &name, &claim.name, script))
            .await?;
        let has_ended =
            |pod: &Value| matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed");
        let ended = pod.until("to end", has_ended).await?;
        ensure!(ended["status"]["phase"] == "Succeeded", "{script}: {}", ended["status"]);
        pod.delete().await
    }

    async fn record_of(&self, volume: &Handle) -> Result<Value> {
        eventually(&format!("a record of {volume}"), async || {
            let mut records = self.cluster.list("ErasureRecord", "").await?.into_iter();
            records.find(|record| record["spec"]["persistentVolume"] == volume.name).context("none")
        })
        .await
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
    let _chart = installed.chart.read().await;
    installed.mounts.disk_in("used", "Bound").await?;
    let node = installed.cluster.object("Node", "", installed.node.name());
    node.until("to lose the start-up taint", |node| !node["spec"].to_string().contains(TAINT))
        .await?;
    let agent = installed.pod("agent").await?;
    let agent = installed.cluster.object("Pod", NAMESPACE, text(&agent["metadata"]["name"]));
    cannot_reach_volume(&installed.cluster, &agent, "/var/lib/kubelet", &installed.writer).await?;
    installed.ensure_undisturbed().await
}

async fn erases_in_a_job(installed: Installed) -> Result<()> {
    let _chart = installed.chart.read().await;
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
    let record = installed.record_of(&volume).await?;
    ensure!(text(&record["spec"]["message"]).contains("own cleaner"), "{record}");
    ensure!(
        installed.metrics("agent").await?.contains("delete_total{mode=\"Block\",type=\"job\"} 1")
    );
    Ok(())
}

async fn undoes_then_erases(installed: Installed) -> Result<()> {
    let _chart = installed.chart.read().await;
    let Installed { cluster, node, mounts, .. } = &installed;
    let _disk = mount_disk(mounts, "cycle").await?;
    let (namespace, volume) = (cluster.namespace("shop").await?, mounts.volume("cycle"));
    let claim = mounts.claim(&namespace, "cycle").await?;
    volume.annotate(UNDO_PERIOD, Some("1h")).await?;
    claim.annotate("team", Some("payroll")).await?;
    installed.run_on(&claim, "echo secret > /data/file").await?;
    claim.until_guarded().await?;

    claim.delete().await?;
    mounts.disk_in("cycle", "Held").await?;
    holystone(cluster, &["restore", "-n", &namespace, "cycle"]).run().await?;
    ensure!(claim.until_phase("Bound").await?["metadata"]["annotations"]["team"] == "payroll");
    installed.run_on(&claim, "grep -qx secret /data/file").await?;

    mounts.disk_in("cycle", "Bound").await?;
    claim.delete().await?;
    mounts.disk_in("cycle", "Held").await?;
    holystone(cluster, &["reclaim", &volume.name]).run().await?;
    mounts.disk_in("cycle", "Available").await?;
    ensure!(!fs::exists(node.path("/mnt/mounts/cycle/file"))?);
    ensure!(installed.record_of(&volume).await?["spec"]["outcome"] == "Erased");

    // With an erasure done and a volume that waits, every series exists.
    let mut waiting = manifests::local_volume("mistyped", "by-hand", node.name(), "/mnt/mistyped");
    waiting["metadata"]["annotations"] = json!({ RECLAIM: "Recylce" });
    cluster.create(waiting).await?.until_event("InvalidPolicy", "Recylce").await?;
    let served = [installed.metrics("agent").await?, installed.metrics("controller").await?];
    monitoring::ensure_all_are_served(&served.concat()).await
}

async fn recycles(installed: Installed) -> Result<()> {
    let _chart = installed.chart.read().await;
    let Installed { cluster, node, mounts, .. } = &installed;
    let by_hand = Provisioner { folder: "/mnt/by-hand".into(), ..mounts.clone() };
    let _disk = mount_disk(&by_hand, "a").await?;
    let file = node.path("/mnt/by-hand/a/file");
    fs::write(&file, "secret")?;
    let mut volume = manifests::local_volume("by-hand", "by-hand", node.name(), "/mnt/by-hand/a");
    volume["metadata"]["annotations"] = json!({ RECLAIM: "Recycle" });
    // A `local` one would be inspected first, by a pod that the template's selector also keeps off the node.
    volume["spec"]["hostPath"] = json!({ "path": volume["spec"]["local"].take()["path"] });
    let volume = cluster.create(volume).await?;
    bind(cluster, &volume, "default", "by-hand").await?.delete().await?;

    let pod =
        cluster.object("Pod", NAMESPACE, &holystone_controllers::reclaim::recycler_name("by-hand"));
    pod.until("to have the template's selector", |pod| {
        pod["spec"]["nodeSelector"][RECYCLES_HERE] == "yes"
    })
    .await?;
    let labels = json!({ "metadata": { "labels": { RECYCLES_HERE: "yes" } } });
    cluster.object("Node", "", node.name()).patch(labels).await?;
    volume.until_phase("Available").await?;
    ensure!(!fs::exists(file)? && pod.find().await?.is_none());
    ensure!(installed.record_of(&volume).await?["spec"]["outcome"] == "Erased");
    Ok(())
}

async fn uninstalls(installed: Installed) -> Result<()> {
    let _chart = installed.chart.write().await;
    let Installed { cluster, mounts, .. } = &installed;
    mounts.disk_in("used", "Bound").await?;
    // Whatever the other tests have had them do.
    tokio::try_join!(installed.metrics("agent"), installed.metrics("controller"))?;

    let mut controller = installed.pod("controller").await?;
    controller["apiVersion"] = "v1".into();
    controller["kind"] = "Pod".into();
    controller["metadata"] = json!({ "namespace": "strict", "name": "controller" });
    enforce(cluster, "strict", "restricted").await?;
    let account =
        json!({ "namespace": "strict", "name": controller["spec"]["serviceAccountName"] });
    cluster
        .create(json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": account }))
        .await?;
    let admit = cluster.command(Program::Kubectl.path().await?).stdin(controller.to_string());
    admit.args(["create", "--dry-run=server", "--validate=false", "-f-"]).run().await?;

    let records = cluster.list("ErasureRecord", "").await?;
    chart::uninstall(cluster).await?;
    mounts.disk_in("used", "Bound").await?;
    holystone(cluster, &["handback", "--yes"]).run().await?;
    handback::ensure_no_finalizer_is_left(cluster).await?;
    ensure!(cluster.list("ErasureRecord", "").await? == records);
    cluster.object("StorageClass", "", "devices").get().await?;
    installed.ensure_undisturbed().await
}
