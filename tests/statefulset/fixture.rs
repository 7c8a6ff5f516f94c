//! A set on a cluster with no kubelet, where the test reports on pods in its place.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Options, Process, eventually, free_port, http_get};
use serde_json::{Value, json};

use crate::common::{Handle, Objects, controller_command, manifests, shipped_roles, text};

pub const WITHOUT_STOCK: &str = "--controllers=*,-statefulset-controller";
pub const LONG_AGO: &str = "2020-01-01T00:00:00Z";

/// Only the controllers that matter here. The pod collector would fail terminating pods at moments of its own.
pub fn slim_control_plane(with_stock: bool) -> Options {
    let stock = if with_stock { ",statefulset" } else { "" };
    let flag = format!("--controllers=garbagecollector,pvc-protection,resourcequota{stock}");
    Options::control_plane().controller_manager_flag(flag)
}

/// A cluster on which Holystone's controller runs with the shipped role.
#[derive(Clone)]
pub struct Operated {
    pub cluster: Cluster,
    pub controller: Arc<Process>,
    pub port: u16,
}

impl Operated {
    pub async fn start(cluster: Cluster) -> Result<Self> {
        let kubeconfig = shipped_roles(&cluster, "default", "statefulset").await?;
        let port = free_port()?;
        let controller = controller_command(&cluster, "statefulset")
            .arg(format!("--listen-address=127.0.0.1:{port}"))
            .kubeconfig(kubeconfig)
            .spawn("controller")?;
        controller.wait_for_log("reconciling StatefulSets").await?;
        Ok(Self { cluster, controller: Arc::new(controller), port })
    }

    pub async fn until_metric(&self, line: &str) -> Result<()> {
        eventually(line, async || {
            let metrics = http_get(self.port, "/metrics").await?.body;
            ensure!(metrics.lines().any(|served| served == line), "{metrics}");
            Ok(())
        })
        .await
    }
}

/// The set `db` with the claim template `data`, in a namespace of its own.
#[derive(Clone)]
pub struct Db {
    pub cluster: Cluster,
    pub namespace: String,
    pub set: Handle,
}

impl Db {
    /// The namespace alone.
    pub async fn prepare(cluster: &Cluster) -> Result<Self> {
        let namespace = cluster.namespace("db").await?;
        let set = cluster.object("StatefulSet", &namespace, "db");
        Ok(Self { cluster: cluster.clone(), namespace, set })
    }

    /// Three replicas, unless the fields in `spec` say otherwise.
    pub fn manifest(&self, spec: Value) -> Value {
        let mut set = manifests::stateful_set(&self.namespace, "db", "none", 3, "v1");
        for (field, value) in spec.as_object().into_iter().flatten() {
            set["spec"][field] = value.clone();
        }
        set
    }

    pub async fn create(cluster: &Cluster, spec: Value) -> Result<Self> {
        let db = Self::prepare(cluster).await?;
        cluster.create(db.manifest(spec)).await?;
        Ok(db)
    }

    pub async fn running(cluster: &Cluster, spec: Value) -> Result<Self> {
        let db = Self::create(cluster, spec).await?;
        db.converge().await?;
        Ok(db)
    }

    pub fn pod(&self, ordinal: i64) -> Handle {
        self.cluster.object("Pod", &self.namespace, &format!("db-{ordinal}"))
    }

    pub fn claim(&self, ordinal: i64) -> Handle {
        self.cluster.object("PersistentVolumeClaim", &self.namespace, &format!("data-db-{ordinal}"))
    }

    pub async fn edit(&self, spec: Value) -> Result<()> {
        self.set.patch(json!({ "spec": spec })).await.map(drop)
    }

    /// Changes the template.
    pub async fn release(&self, version: &str) -> Result<()> {
        self.edit(template_version(version)).await
    }

    pub async fn kubectl(&self, args: &str) -> Result<String> {
        self.cluster.kubectl(args.split(' ').chain(["--namespace", &self.namespace])).await
    }

    /// The UIDs of the objects of a kind, by name.
    pub async fn uids(&self, kind: &str) -> Result<BTreeMap<String, String>> {
        let field = |object: &Value, name: &str| text(&object["metadata"][name]).to_owned();
        let objects = self.cluster.list(kind, &self.namespace).await?;
        Ok(objects.iter().map(|object| (field(object, "name"), field(object, "uid"))).collect())
    }

    /// Each pod's version, as given to [`Self::release`]; at first it is empty.
    pub async fn versions(&self) -> Result<Vec<String>> {
        let pods = self.cluster.list("Pod", &self.namespace).await?;
        Ok(pods.iter().map(|pod| text(&pod["metadata"]["annotations"]["version"]).into()).collect())
    }

    pub async fn until_versions(&self, expected: &[&str]) -> Result<()> {
        eventually(&format!("pods of versions {expected:?}"), async || {
            let versions = self.versions().await?;
            ensure!(versions == expected, "{versions:?}");
            Ok(())
        })
        .await
    }

    /// Reports new pods as available until the set has what it asks for, and returns the set.
    pub async fn converge(&self) -> Result<Value> {
        eventually("the set to converge", async || {
            let set = self.set.get().await?;
            let (spec, status) = (&set["spec"], &set["status"]);
            let pods = self.cluster.list("Pod", &self.namespace).await?;
            for pod in pods.iter().filter(|pod| pod["status"]["phase"] == "Pending") {
                let pod =
                    self.cluster.object("Pod", &self.namespace, text(&pod["metadata"]["name"]));
                pod.patch_status(readiness(true, LONG_AGO)).await?;
            }
            let number = |value: &Value| value.as_i64().unwrap_or_default();
            let replicas = number(&spec["replicas"]);
            let held_back = number(&spec["updateStrategy"]["rollingUpdate"]["partition"]);
            ensure!(
                status["observedGeneration"] == set["metadata"]["generation"]
                    && status["replicas"] == replicas
                    && status["availableReplicas"] == replicas
                    && number(&status["updatedReplicas"]) >= replicas - held_back
                    && waiting(&set).is_null(),
                "{status}"
            );
            Ok(set)
        })
        .await
    }

    /// Waits for the set's latest generation to give this reason.
    pub async fn until_waiting(&self, reason: &str, words: &str) -> Result<Value> {
        let says_so = |set: &Value| {
            set["status"]["observedGeneration"] == set["metadata"]["generation"]
                && waiting(set)["reason"] == reason
                && text(&waiting(set)["message"]).contains(words)
        };
        self.set.until(&format!("to wait with {reason} and {words:?}"), says_so).await
    }

    /// Makes a harmless edit and waits until a controller has seen it, and so all that came before.
    pub async fn until_reconciled(&self) -> Result<()> {
        let limit = self.set.get().await?["spec"]["revisionHistoryLimit"].as_i64();
        self.edit(json!({ "revisionHistoryLimit": limit.unwrap_or_default() + 1 })).await?;
        let seen =
            |set: &Value| set["status"]["observedGeneration"] == set["metadata"]["generation"];
        self.set.until("to be observed", seen).await.map(drop)
    }
}

pub fn template_version(version: &str) -> Value {
    json!({ "template": { "metadata": { "annotations": { "version": version } } } })
}

/// The status of a running pod.
pub fn readiness(ready: bool, since: impl ToString) -> Value {
    let status = if ready { "True" } else { "False" };
    let ready =
        json!({ "type": "Ready", "status": status, "lastTransitionTime": since.to_string() });
    json!({ "phase": "Running", "conditions": [ready] })
}

pub fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

pub fn parallel(mut spec: Value) -> Value {
    spec["podManagementPolicy"] = "Parallel".into();
    spec
}

pub fn retention(when_deleted: &str, when_scaled: &str) -> Value {
    let policy = json!({ "whenDeleted": when_deleted, "whenScaled": when_scaled });
    json!({ "persistentVolumeClaimRetentionPolicy": policy })
}

pub fn partition(partition: i64) -> Value {
    let rolling = json!({ "partition": partition });
    json!({ "updateStrategy": { "type": "RollingUpdate", "rollingUpdate": rolling } })
}

/// A patch of one field of an object's metadata.
pub fn metadata(field: &str, value: Value) -> Value {
    json!({ "metadata": { field: value } })
}

fn waiting(set: &Value) -> &Value {
    let mut conditions = set["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == "Waiting").unwrap_or(&Value::Null)
}
