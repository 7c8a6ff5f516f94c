//! What local-path-provisioner's users have: its ConfigMap, its classes and its PVs.

use std::path::PathBuf;

use anyhow::Result;
use holystone_api::names::{NODE, PROVISIONED_BY, SELECTED_NODE, UNDO_PERIOD};
use holystone_lab::{BUSYBOX_IMAGE, Cluster, DEADLINE, Node};
use serde_json::{Value, json};

use crate::common::{Handle, Objects, holystone, manifests, text};
use crate::tenant::Tenant;

pub const MAKE: &str = "#!/bin/sh\nset -eu\nmkdir -m 0777 -p \"$VOL_DIR\"\n";
pub const REMOVE: &str = "#!/bin/sh\nset -eu\nrm -rf \"$VOL_DIR\"\n";

#[derive(Clone)]
pub struct Setting {
    pub cluster: Cluster,
    pub node: Node,
    pub provisioner: String,
    pub namespace: String,
    pub base: String,
}

impl Setting {
    pub async fn configure(&self, setup: &str, teardown: &str) -> Result<()> {
        let places = json!({ "nodePathMap": [{ "node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": [self.base] }] });
        let pod = format!(
            "metadata: {{name: helper-pod}}\nspec:\n  containers: [{{name: helper-pod, image: {BUSYBOX_IMAGE:?}}}]"
        );
        let map = json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": { "namespace": self.namespace, "name": "local-path-config" },
            "data": { "config.json": places.to_string(), "setup": setup, "teardown": teardown, "helperPod.yaml": pod },
        });
        self.cluster.create(map).await.map(drop)
    }

    pub async fn class(&self, annotations: Value, parameters: Value) -> Result<String> {
        let mut class = manifests::class(&self.cluster.unique_name("local-path"), "Delete");
        class["provisioner"] = self.provisioner.as_str().into();
        class["volumeBindingMode"] = "WaitForFirstConsumer".into();
        (class["metadata"]["annotations"], class["parameters"]) = (annotations, parameters);
        Ok(self.cluster.create(class).await?.name)
    }

    pub async fn tenant(&self, class: &str) -> Result<Tenant> {
        Tenant::new(&self.cluster, class, "1Mi", "Filesystem", DEADLINE).await
    }

    /// A claim for which the node is chosen with no pod.
    pub async fn placed(&self, class: &str, mut annotations: Value) -> Result<Tenant> {
        let mut claim = manifests::claim("default", &self.cluster.unique_name("data"), class);
        annotations[SELECTED_NODE] = "node-1".into();
        claim["metadata"]["annotations"] = annotations;
        Ok(Tenant::of(&self.cluster, self.cluster.create(claim).await?, DEADLINE))
    }

    /// A claim, bound to a `hostPath` PV as local-path-provisioner makes them.
    pub async fn provisioned_earlier(&self, class: &str, path: &str) -> Result<Tenant> {
        self.node.create_dir(path)?;
        self.provisioned_on("node-1", class, path).await
    }

    /// The same on any node, with no folder.
    pub async fn provisioned_on(&self, node: &str, class: &str, path: &str) -> Result<Tenant> {
        let tenant = self.tenant(class).await?;
        let uid = tenant.claim.uid().await?;
        let mut volume = manifests::local_volume(&format!("pvc-{uid}"), class, node, path);
        volume["metadata"]["annotations"] = json!({ PROVISIONED_BY: self.provisioner });
        let spec = &mut volume["spec"];
        (spec["local"], spec["hostPath"]) =
            (Value::Null, json!({ "path": path, "type": "DirectoryOrCreate" }));
        spec["persistentVolumeReclaimPolicy"] = "Delete".into();
        spec["claimRef"] = json!({ "namespace": "default", "name": tenant.claim.name, "uid": uid });
        let volume = self.cluster.create(volume).await?;
        tenant.claim.patch(json!({ "spec": { "volumeName": volume.name } })).await?;
        tenant.volume().await?;
        Ok(tenant)
    }

    pub fn pv(&self, volume: &Value) -> Handle {
        self.cluster.object("PersistentVolume", "", text(&volume["metadata"]["name"]))
    }

    pub fn disk(&self, volume: &Value) -> Handle {
        let identity =
            holystone_api::local_path::Folder::identity(text(&volume["metadata"]["name"]));
        self.cluster.object(
            "LocalDisk",
            "",
            &holystone_api::disk::LocalDisk::name_for("node-1", &identity),
        )
    }

    pub async fn request_of(&self, claim: &Handle) -> Result<Handle> {
        Ok(self.disk(&json!({ "metadata": { "name": format!("pvc-{}", claim.uid().await?) } })))
    }

    pub fn folder(&self, volume: &Value) -> PathBuf {
        let spec = &volume["spec"];
        self.node.path(spec["local"]["path"].as_str().unwrap_or(text(&spec["hostPath"]["path"])))
    }

    pub async fn until_state(&self, volume: &Value, state: &str) -> Result<Value> {
        self.disk(volume)
            .until(&format!("to be {state}"), |disk| disk["status"]["state"] == state)
            .await
    }

    pub async fn until_waiting(&self, volume: &Value, reason: &str) -> Result<Value> {
        self.disk(volume)
            .until(&format!("to say {reason}"), |disk| {
                disk["status"]["waiting"]["reason"] == reason
            })
            .await
    }

    pub async fn hold(&self, tenant: &Tenant, volume: &Value) -> Result<()> {
        tenant.claim.until_guarded().await?;
        tenant.claim.delete().await?;
        self.until_state(volume, "Held").await.map(drop)
    }

    pub async fn run(&self, words: &str) -> Result<String> {
        holystone(&self.cluster, &[]).args(words.split(' ')).run().await
    }

    pub async fn why(&self, target: &str) -> Result<String> {
        Ok(holystone(&self.cluster, &["why", "-n", "default", target]).output().await?.stdout)
    }
}

pub fn held() -> Value {
    json!({ UNDO_PERIOD: "24h" })
}

pub fn is_labelled(volume: &Value) -> bool {
    !volume["metadata"]["labels"][NODE].is_null()
}
