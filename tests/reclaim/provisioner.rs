//! A small external provisioner that keeps to the rules of the real ones' library, about its finalizer above all.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use holystone_api::names;
use serde_json::{Value, json};

use crate::common::{Handle, Objects, has_finalizer, manifests, text};
use crate::support::{Lab, Tenancy, native_policy};

const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";

pub struct Provisioner {
    lab: Lab,
    /// The name of its class, too.
    name: String,
    pub class: Handle,
    namespace: String,
    /// By the PV's name, as some real ones go by that.
    disks: Mutex<BTreeSet<String>>,
}

impl Provisioner {
    pub async fn new(lab: &Lab, undo_period: &str) -> Result<Self> {
        let name = lab.cluster.unique_name("cloud");
        let mut class = manifests::class(&name, "Delete");
        class["provisioner"] = name.as_str().into();
        class["metadata"]["annotations"] = json!({ names::UNDO_PERIOD: undo_period });
        let (class, namespace) =
            (lab.cluster.create(class).await?, lab.cluster.namespace("cloud").await?);
        Ok(Self { lab: lab.clone(), name, class, namespace, disks: Mutex::default() })
    }

    pub async fn rent(&self, claim: &str) -> Result<Tenancy> {
        let claim = manifests::claim(&self.namespace, claim, &self.name);
        let claim = self.lab.cluster.create(claim).await?;
        // Not nudged before this: on a busy machine the binder's own write would conflict every time.
        claim.until("to ask its provisioner", |claim| self.is_asked_by(claim)).await?;
        self.lab.tenancy(claim).await
    }

    pub fn has_disk(&self, tenancy: &Tenancy) -> bool {
        self.disks().contains(&tenancy.volume.name)
    }

    /// Its volumes, stand-ins included.
    pub async fn volumes(&self) -> Result<Vec<Value>> {
        let mut volumes = self.lab.cluster.list("PersistentVolume", "").await?;
        volumes.retain(|volume| {
            volume["metadata"]["annotations"][names::PROVISIONED_BY] == *self.name
        });
        Ok(volumes)
    }

    /// Works for as long as `test` runs.
    pub async fn during<T>(&self, test: impl Future<Output = Result<T>>) -> Result<T> {
        let work = async {
            loop {
                // A conflict is mended by the next pass.
                let _ = self.pass().await;
                tokio::time::sleep(Duration::from_millis(150)).await;
            }
        };
        tokio::select! { result = test => result, never = work => never }
    }

    fn is_asked_by(&self, claim: &Value) -> bool {
        claim["metadata"]["annotations"]["volume.kubernetes.io/storage-provisioner"] == *self.name
    }

    fn disks(&self) -> std::sync::MutexGuard<'_, BTreeSet<String>> {
        self.disks.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    async fn pass(&self) -> Result<()> {
        for volume in self.volumes().await? {
            self.look_after(&volume).await?;
        }
        for claim in self.lab.cluster.list("PersistentVolumeClaim", &self.namespace).await? {
            let is_asked = self.is_asked_by(&claim);
            if is_asked && claim["spec"]["volumeName"].is_null() {
                self.provision(&claim["metadata"]).await?;
            }
        }
        Ok(())
    }

    async fn provision(&self, claim: &Value) -> Result<()> {
        let name = format!("pvc-{}", text(&claim["uid"]));
        self.disks().insert(name.clone());
        let metadata = json!({ "name": name, "annotations": { names::PROVISIONED_BY: self.name }, "finalizers": [FINALIZER] });
        let spec = json!({
            "storageClassName": self.name,
            "persistentVolumeReclaimPolicy": "Delete",
            "capacity": { "storage": "1Gi" },
            "accessModes": ["ReadWriteOnce"],
            "csi": { "driver": self.name, "volumeHandle": name },
            "claimRef": { "namespace": claim["namespace"], "name": claim["name"], "uid": claim["uid"] },
        });
        let volume = json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec });
        self.lab.cluster.create(volume).await.map(drop)
    }

    async fn look_after(&self, volume: &Value) -> Result<()> {
        let handle =
            self.lab.cluster.object("PersistentVolume", "", text(&volume["metadata"]["name"]));
        let (is_deleted, is_kept) =
            (volume["metadata"]["deletionTimestamp"].is_string(), has_finalizer(volume, FINALIZER));
        match (native_policy(volume) == "Delete", text(&volume["status"]["phase"])) {
            (false, _) if is_kept => set_finalizer(&handle, volume, false).await,
            (true, "Bound") if !is_kept && !is_deleted => {
                set_finalizer(&handle, volume, true).await
            }
            (true, "Released") if is_kept || !is_deleted => {
                self.disks().remove(&handle.name);
                handle.delete().await?;
                set_finalizer(&handle, &handle.get().await?, false).await
            }
            _ => Ok(()),
        }
    }
}

async fn set_finalizer(handle: &Handle, volume: &Value, wanted: bool) -> Result<()> {
    let mut finalizers = volume["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
    finalizers.retain(|finalizer| finalizer != FINALIZER);
    finalizers.extend(wanted.then(|| FINALIZER.into()));
    let version = &volume["metadata"]["resourceVersion"];
    handle
        .patch(json!({ "metadata": { "finalizers": finalizers, "resourceVersion": version } }))
        .await
        .map(drop)
}

pub fn has_lost_finalizer(volume: &Value) -> bool {
    !has_finalizer(volume, FINALIZER)
}
