//! One test's namespace and class, and the StatefulSet `db` in them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holystone_api::names::REPLACE_LOST_AFTER;
use holystone_lab::{Cluster, Command, consistently};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, PostParams};
use serde_json::{Value, json};

use crate::common::{Handle, Objects, controller_command, manifests, text};

/// Each pod adds its name to a file, which tells whose volume it is and whether it was used before.
const SCRIPT: &str = "hostname >>/data/log; sync /data/log";
pub const QUIET_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Scene {
    pub cluster: Cluster,
    /// Of the namespace and the class.
    pub name: String,
}

impl Scene {
    pub async fn new(cluster: &Cluster, stem: &str) -> Result<Self> {
        let name = cluster.namespace(stem).await?;
        let mut class = manifests::class(&name, "Delete");
        class["volumeBindingMode"] = "WaitForFirstConsumer".into();
        cluster.create(class).await?;
        Ok(Self { cluster: cluster.clone(), name })
    }

    pub fn class(&self) -> Handle {
        self.cluster.object("StorageClass", "", &self.name)
    }

    pub fn set(&self) -> Handle {
        self.cluster.object("StatefulSet", &self.name, "db")
    }

    pub fn pod(&self, ordinal: usize) -> Handle {
        self.cluster.object("Pod", &self.name, &format!("db-{ordinal}"))
    }

    pub fn claim(&self, ordinal: usize) -> Handle {
        self.claim_named(&format!("data-db-{ordinal}"))
    }

    pub fn claim_named(&self, name: &str) -> Handle {
        self.cluster.object("PersistentVolumeClaim", &self.name, name)
    }

    /// A Parallel set, which starts sooner.
    pub fn set_manifest(&self, replicas: u32, replace_lost_after: Option<&str>) -> Value {
        let mut set = manifests::stateful_set(&self.name, "db", &self.name, replicas, SCRIPT);
        set["spec"]["podManagementPolicy"] = "Parallel".into();
        if let Some(delay) = replace_lost_after {
            set["metadata"]["annotations"][REPLACE_LOST_AFTER] = delay.into();
        }
        set
    }

    /// A PV of 1Gi by another provisioner, with its folder if the node is real, and perhaps set aside for a claim.
    pub fn volume_manifest(&self, node: &str, claim: Option<&str>) -> Result<Value> {
        let name = self.cluster.unique_name(&self.name);
        let path = format!("/mnt/{name}");
        if let Ok(node) = self.cluster.node(node) {
            node.create_dir(&path)?;
        }
        let mut volume = manifests::local_volume(&name, &self.name, node, &path);
        volume["metadata"]["annotations"]["pv.kubernetes.io/provisioned-by"] =
            "example.com/local".into();
        volume["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into();
        if let Some(claim) = claim {
            volume["spec"]["claimRef"] = json!({ "namespace": self.name, "name": claim });
        }
        Ok(volume)
    }

    pub async fn volume(&self, node: &str, claim: Option<&str>) -> Result<Handle> {
        let volume = self.cluster.create(self.volume_manifest(node, claim)?).await?;
        volume.until_phase("Available").await?;
        Ok(volume)
    }

    /// Gives each replica in turn a volume on the next of these nodes.
    pub async fn volumes(&self, nodes: &[impl AsRef<str>]) -> Result<Vec<Handle>> {
        let mut volumes = Vec::new();
        for (ordinal, node) in nodes.iter().enumerate() {
            volumes.push(self.volume(node.as_ref(), Some(&format!("data-db-{ordinal}"))).await?);
        }
        Ok(volumes)
    }

    /// A Ready Node with no kubelet, named after the scene.
    pub async fn add_node(&self, suffix: &str) -> Result<Handle> {
        let mut node = manifests::node(&format!("{}-{suffix}", self.name));
        node["status"]["conditions"] = json!([{ "type": "Ready", "status": "True" }]);
        self.cluster.create(node).await
    }

    /// Three replicas whose claims are bound on a Node each, and whose pods are never scheduled.
    pub async fn set_without_kubelets(
        &self,
        replace_lost_after: Option<&str>,
    ) -> Result<(Vec<Handle>, Vec<Handle>)> {
        let nodes =
            vec![self.add_node("0").await?, self.add_node("1").await?, self.add_node("2").await?];
        let volumes =
            self.volumes(&nodes.iter().map(|node| &node.name).collect::<Vec<_>>()).await?;
        self.cluster.create(self.set_manifest(3, replace_lost_after)).await?;
        for ordinal in 0..3 {
            self.claim(ordinal).until_phase("Bound").await?;
            self.pod(ordinal).until_phase("Pending").await?;
        }
        Ok((nodes, volumes))
    }

    /// Makes a replica's pod Ready on a node, in the place of the scheduler and a kubelet.
    pub async fn run_without_kubelet(&self, ordinal: usize, node: &str) -> Result<()> {
        let pod = self.pod(ordinal);
        let binding = json!({ "metadata": { "name": pod.name }, "target": { "name": node } });
        Api::<Pod>::namespaced(self.cluster.client(), &self.name)
            .create_subresource::<_, Value>("binding", &pod.name, &PostParams::default(), &binding)
            .await?;
        let ready =
            json!({ "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] });
        pod.patch_status(ready).await?;
        Ok(())
    }

    /// The recovery controller, for which the nodes that earlier tests lost are no outage.
    pub fn recovery(&self) -> Command {
        controller_command(&self.cluster, "recovery").arg("--max-lost-nodes-percent=100")
    }

    pub async fn until_ready(&self, ordinals: impl IntoIterator<Item = usize>) -> Result<()> {
        for ordinal in ordinals {
            self.pod(ordinal).until("to be Ready", is_ready).await?;
        }
        Ok(())
    }

    /// The node of a replica's volume, and the names that its pods have written there.
    pub async fn data(&self, ordinal: usize) -> Result<(String, Vec<String>)> {
        let claim = self.claim(ordinal).get().await?;
        let volume = self
            .cluster
            .object("PersistentVolume", "", text(&claim["spec"]["volumeName"]))
            .get()
            .await?;
        let term = &volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0];
        let node = self.cluster.node(text(&term["matchExpressions"][0]["values"][0]))?;
        let log = node.path(format!("{}/log", text(&volume["spec"]["local"]["path"])));
        let read = async || {
            std::fs::read_to_string(&log).ok().filter(|log| !log.is_empty()).context("no log")
        };
        let log = holystone_lab::eventually("the pod to write", read).await?;
        Ok((node.name().to_owned(), log.lines().map(str::to_owned).collect()))
    }
}

pub fn is_ready(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    pod["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

pub fn annotation<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][name].as_str()
}

/// Objects as they were at one moment.
pub struct Witness(Vec<(Handle, String)>);

impl Witness {
    pub async fn of(objects: impl IntoIterator<Item = Handle>) -> Result<Self> {
        let mut seen = Vec::new();
        for object in objects {
            let uid = object.uid().await?;
            seen.push((object, uid));
        }
        Ok(Self(seen))
    }

    /// None has been deleted since.
    pub async fn check(&self) -> Result<()> {
        for (handle, uid) in &self.0 {
            let metadata = &handle.get().await?["metadata"];
            ensure!(
                metadata["uid"] == *uid && metadata["deletionTimestamp"].is_null(),
                "{handle} was deleted"
            );
        }
        Ok(())
    }

    pub async fn check_for_a_while(&self) -> Result<()> {
        consistently(QUIET_PERIOD, "nothing is deleted", async || self.check().await).await
    }

    pub async fn until_replaced(&self) -> Result<()> {
        for (handle, uid) in &self.0 {
            handle.until("to be made anew", |object| object["metadata"]["uid"] != *uid).await?;
        }
        Ok(())
    }
}
