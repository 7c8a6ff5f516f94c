//! A claim of a pool's class, and the pods that use it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holystone_lab::{Cluster, eventually_within};
use serde_json::{Value, json};

use crate::common::{Handle, Objects, manifests, text};

pub struct Tenant {
    cluster: Cluster,
    pub claim: Handle,
    is_block: bool,
    deadline: Duration,
}

impl Tenant {
    /// `mode` is `Filesystem`, at `/data`, or `Block`, at `/dev/data`.
    pub async fn new(
        cluster: &Cluster,
        class: &str,
        size: &str,
        mode: &str,
        deadline: Duration,
    ) -> Result<Self> {
        let claim =
            manifests::sized_claim("default", &cluster.unique_name("data"), class, size, mode);
        Ok(Self {
            is_block: mode == "Block",
            ..Self::of(cluster, cluster.create(claim).await?, deadline)
        })
    }

    pub fn of(cluster: &Cluster, claim: Handle, deadline: Duration) -> Self {
        Self { cluster: cluster.clone(), claim, is_block: false, deadline }
    }

    pub fn pod(&self, script: &str) -> Value {
        let pod = if self.is_block { manifests::block_pod } else { manifests::pod };
        pod("default", &self.cluster.unique_name("tenant"), &self.claim.name, script)
    }

    /// Runs a script to its successful end, and removes its pod.
    pub async fn run(&self, script: &str) -> Result<()> {
        self.finish(&self.cluster.create(self.pod(script)).await?).await
    }

    /// Starts a pod that runs the script and then stays.
    pub async fn stay(&self, script: &str) -> Result<Handle> {
        let pod = self
            .cluster
            .create(self.pod(&format!("trap exit TERM\n{script}\nsleep 86400 & wait")))
            .await?;
        self.until(&pod, "to run", |pod| pod["status"]["phase"] == "Running").await?;
        Ok(pod)
    }

    pub async fn finish(&self, pod: &Handle) -> Result<()> {
        let has_ended =
            |pod: &Value| matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed");
        let ended = self.until(pod, "to end", has_ended).await?;
        if ended["status"]["phase"] != "Succeeded" {
            let log = self.cluster.kubectl(["logs", &pod.name]).await.unwrap_or_default();
            anyhow::bail!("{}: {log}", ended["spec"]["containers"][0]["command"]);
        }
        pod.delete().await
    }

    pub async fn until(
        &self,
        object: &Handle,
        what: &str,
        condition: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        eventually_within(self.deadline, &format!("{object} {what}"), async || {
            let found = object.get().await?;
            ensure!(
                condition(&found),
                "{:?} {}",
                object.events("FailedMount").await?,
                found["status"]
            );
            Ok(found)
        })
        .await
    }

    pub async fn volume(&self) -> Result<Value> {
        let bound = self
            .until(&self.claim, "to be Bound", |claim| claim["status"]["phase"] == "Bound")
            .await?;
        self.cluster.object("PersistentVolume", "", text(&bound["spec"]["volumeName"])).get().await
    }

    pub async fn grow(&self, size: &str) -> Result<()> {
        self.claim
            .patch(json!({ "spec": { "resources": { "requests": { "storage": size } } } }))
            .await?;
        self.until(&self.claim, "to have grown", |claim| {
            claim["status"]["capacity"]["storage"] == size
        })
        .await
        .map(drop)
    }

    /// Waits until the PV's data is on record as erased, and its `LocalDisk` has gone.
    pub async fn until_erased(&self, volume: &Value) -> Result<Value> {
        let name = &volume["metadata"]["name"];
        eventually_within(self.deadline, &format!("{name} to be erased and removed"), async || {
            let disks = self.cluster.list("LocalDisk", "").await?;
            let left = disks.iter().find(|disk| disk["status"]["persistentVolume"] == *name);
            ensure!(left.is_none(), "{}", json!(left)["status"]);
            let records = self
                .cluster
                .list("ErasureRecord", "")
                .await?
                .into_iter()
                .map(|mut record| record["spec"].take());
            let mut own = records.filter(|record| record["persistentVolume"] == *name);
            own.find(|record| record["outcome"] == "Erased").context("there is no record")
        })
        .await
    }
}
