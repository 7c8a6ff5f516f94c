//! Objects as the static provisioner leaves them.

use anyhow::Result;
use holystone_lab::Cluster;
use serde_json::{Value, json};

use crate::common::{Handle, Objects, manifests};

/// One node's provisioner, with one class.
#[derive(Clone)]
pub struct Provisioner {
    pub cluster: Cluster,
    pub node: String,
    pub class: String,
    pub folder: String,
}

impl Provisioner {
    pub fn volume(&self, entry: &str) -> Handle {
        let bytes = [entry, &self.node, &self.class].concat().into_bytes();
        let hash = bytes.iter().fold(0x811c_9dc5, |hash: u32, byte| {
            (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193)
        });
        self.cluster.object("PersistentVolume", "", &format!("local-pv-{hash:x}"))
    }

    pub async fn name(&self) -> Result<String> {
        let uid = self.cluster.object("Node", "", &self.node).uid().await?;
        Ok(format!("local-volume-provisioner-{}-{uid}", self.node))
    }

    /// Creates the entry's PV, after `change` has had its way with it.
    pub async fn publish(&self, entry: &str, change: impl FnOnce(&mut Value)) -> Result<Handle> {
        let path = format!("{}/{entry}", self.folder);
        let mut volume =
            manifests::local_volume(&self.volume(entry).name, &self.class, &self.node, &path);
        volume["metadata"]["annotations"] =
            json!({ "pv.kubernetes.io/provisioned-by": self.name().await? });
        volume["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into();
        volume["spec"]["capacity"]["storage"] = "10Mi".into();
        change(&mut volume);
        self.cluster.create(volume).await
    }

    /// What it would do with an entry, by its own rules. It knows none of Holystone's marks.
    pub async fn would(&self, entry: &str) -> Result<&'static str> {
        let Some(volume) = self.volume(entry).find().await? else { return Ok("publish") };
        let owner = &volume["metadata"]["annotations"]["pv.kubernetes.io/provisioned-by"];
        anyhow::ensure!(*owner == self.name().await?, "{volume}");
        let (spec, is_released) = (&volume["spec"], volume["status"]["phase"] == "Released");
        Ok(match (spec["claimRef"].is_null(), spec["persistentVolumeReclaimPolicy"] == "Delete") {
            (true, _) => "offer",
            (_, true) if is_released => "erase",
            _ => "leave",
        })
    }

    /// Binds the entry's PV to a new claim of the entry's name.
    pub async fn claim(&self, namespace: &str, entry: &str) -> Result<Handle> {
        bind(&self.cluster, &self.volume(entry), namespace, entry).await
    }

    /// A cleanup Job for the entry's PV, which never ends.
    pub async fn start_job(&self, namespace: &str, entry: &str) -> Result<Handle> {
        let volume = self.volume(entry);
        let labels = json!({ "kubernetes.io/hostname": self.node, "pv": volume.name, "pvuuid": volume.uid().await? });
        let annotations = json!({ "device": format!("{}/{entry}", self.folder), "start-time": "2026-01-01T00:00:00.000000000Z" });
        let cleaner = json!({ "name": "cleaner", "image": "provisioner", "command": ["/scripts/quick_reset.sh"] });
        let pod = json!({ "containers": [cleaner], "restartPolicy": "OnFailure", "nodeSelector": { "kubernetes.io/hostname": self.node } });
        let name = format!("cleanup-{}", volume.name);
        let metadata = json!({ "namespace": namespace, "name": name, "labels": labels, "annotations": annotations });
        let job = json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": { "template": { "spec": pod } } });
        self.cluster.create(job).await
    }

    /// Waits until the entry's `LocalDisk` is in this state, and returns it.
    pub async fn disk_in(&self, entry: &str, state: &str) -> Result<Handle> {
        holystone_lab::eventually(&format!("{entry} to be {state}"), async || {
            let (disks, path) =
                (self.cluster.list("LocalDisk", "").await?, format!("{}/{entry}", self.folder));
            let disk =
                disks.iter().find(|disk| disk["spec"]["path"] == path).unwrap_or(&Value::Null);
            anyhow::ensure!(disk["status"]["state"] == state, "{}", disk["status"]);
            Ok(self.cluster.object("LocalDisk", "", crate::common::text(&disk["metadata"]["name"])))
        })
        .await
    }
}

/// Makes a PV one whose claim is gone.
pub fn release(volume: &mut Value) {
    volume["spec"]["claimRef"] =
        json!({ "namespace": "default", "name": "gone", "uid": "an-earlier-claim" });
}

/// Binds a PV, once it is on offer, to a new claim.
pub async fn bind(
    cluster: &Cluster,
    volume: &Handle,
    namespace: &str,
    name: &str,
) -> Result<Handle> {
    let is_open = |volume: &Value| {
        volume["status"]["phase"] == "Available" && volume["spec"]["claimRef"].is_null()
    };
    let class = volume.until("to be on offer", is_open).await?["spec"]["storageClassName"].take();
    let mut claim = manifests::claim(namespace, name, crate::common::text(&class));
    claim["spec"]["volumeName"] = volume.name.clone().into();
    let claim = cluster.create(claim).await?;
    holystone_lab::eventually("the claim to be bound", async || {
        // The binder can miss the event, and would then wait for its resync.
        let seen = claim.annotate("nudge", Some(&cluster.unique_name("n"))).await?;
        anyhow::ensure!(seen["status"]["phase"] == "Bound", "{}", seen["status"]);
        Ok(())
    })
    .await?;
    Ok(claim)
}
