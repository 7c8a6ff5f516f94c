//! Two nodes with every kind of volume, and a tenant on them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holystone_api::names::UNDO_PERIOD;
use holystone_lab::{
    BUSYBOX_IMAGE, Cluster, Command, DEADLINE, Disk, Filesystem, GUEST_DEADLINE, Guest, Image, MIB,
    eventually, eventually_within,
};
use serde_json::{Value, json};

use crate::chart;
use crate::common::{Handle, Objects, binary, holystone, manifests, text};

pub const NODES: [&str; 2] = ["node-1", "node-2"];
/// Each test has a class of whole disks to itself: its name, and whether its disks are mounts or raw devices.
const CLASSES: [(&str, &str); 8] = [
    ("attributes", "Filesystem"),
    ("raw", "Block"),
    ("database", "Filesystem"),
    ("formatted", "Filesystem"),
    ("cancelled", "Filesystem"),
    ("late", "Filesystem"),
    ("crashes", "Filesystem"),
    ("held", "Filesystem"),
];

#[derive(Clone)]
pub struct Site {
    pub cluster: Cluster,
    /// In the second node's place.
    guest: Option<Guest>,
    disks: Arc<Mutex<Vec<Disk>>>,
}

fn values() -> Value {
    let classes = CLASSES.map(|(name, mode)| {
        let notes = if matches!(name, "held" | "cancelled") { json!({ UNDO_PERIOD: "1d" }) } else { json!({}) };
        json!({ "name": name, "hostDir": format!("/mnt/{name}"), "volumeMode": mode, "storageClass": { "annotations": notes } })
    });
    json!({
        "classes": classes,
        "pools": [{ "name": "pool", "hostDir": "/mnt/pool", "storageClass": true }],
        "localPath": { "enabled": true, "namespace": "default", "paths": ["/mnt/folders/base"] },
        "controller": { "controllers": ["reclaim", "move"] },
    })
}

pub async fn install(cluster: Cluster) -> Result<Site> {
    let site = Site::new(cluster.clone(), None);
    cluster.load_image(Image::shipped(binary())).await?;
    for node in NODES {
        site.mount(node, "/mnt/pool", 512).await?;
        site.mount(node, "/mnt/folders", 256).await?;
    }
    let places = json!({ "nodePathMap": [{ "node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/mnt/folders/base"] }] });
    let metadata = json!({ "namespace": "default", "name": "local-path-config" });
    let data = json!({
        "config.json": places.to_string(), "setup": "mkdir -m 0777 -p \"$VOL_DIR\"", "teardown": "rm -rf \"$VOL_DIR\"",
        "helperPod.yaml": json!({ "spec": { "containers": [{ "name": "helper", "image": BUSYBOX_IMAGE }] } }).to_string(),
    });
    cluster
        .create(
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data }),
        )
        .await?;
    let mut folders = manifests::class("folders", "Delete");
    (folders["provisioner"], folders["volumeBindingMode"]) =
        ("rancher.io/local-path".into(), "WaitForFirstConsumer".into());
    cluster.create(folders).await?;
    chart::install(&cluster, &values()).await?;
    for node in NODES {
        cluster
            .object("CSINode", "", node)
            .until("to have the driver", |it| it["spec"]["drivers"][0].is_object())
            .await?;
    }
    Ok(site)
}

impl Site {
    pub fn new(cluster: Cluster, guest: Option<Guest>) -> Self {
        Self { cluster, guest, disks: Arc::default() }
    }

    pub async fn sh(&self, node: &str, script: &str) -> Result<String> {
        match &self.guest {
            Some(guest) if guest.name() == node => guest.sh(script).await,
            _ => self.cluster.node(node)?.sh(script).await,
        }
    }

    pub async fn mount(&self, node: &str, path: &str, mebibytes: u64) -> Result<()> {
        let disk = self.cluster.disk(mebibytes * MIB).await?;
        disk.format(Filesystem::Ext4).await?;
        self.cluster.node(node)?.mount(&disk, path).await?;
        self.keep(disk);
        Ok(())
    }

    fn keep(&self, disk: Disk) {
        self.disks.lock().unwrap_or_else(std::sync::PoisonError::into_inner).push(disk);
    }

    /// One on each node, at `/mnt/CLASS/a`.
    pub async fn add_mounts(&self, class: &str, mebibytes: u64) -> Result<()> {
        for node in NODES {
            self.mount(node, &format!("/mnt/{class}/a"), mebibytes).await?;
        }
        Ok(())
    }

    pub async fn add_device(
        &self,
        node: &str,
        class: &str,
        name: &str,
        mebibytes: u64,
    ) -> Result<()> {
        let disk = self.cluster.disk(mebibytes * MIB).await?;
        self.cluster.node(node)?.link(&disk, format!("/mnt/{class}/{name}")).await?;
        self.keep(disk);
        Ok(())
    }

    /// A StatefulSet `db` of one replica in a new namespace, which starts on the first node.
    pub async fn tenant(&self, class: &str, change: impl FnOnce(&mut Value)) -> Result<Tenant> {
        let namespace = self.cluster.namespace(class).await?;
        let mut set = manifests::stateful_set(&namespace, "db", class, 1, "");
        set["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] =
            "16Mi".into();
        change(&mut set);
        let deadline = if self.guest.is_some() { GUEST_DEADLINE } else { DEADLINE };
        let tenant = Tenant { cluster: self.cluster.clone(), namespace, deadline };
        for template in set["spec"]["volumeClaimTemplates"].as_array().context("no templates")? {
            tenant
                .claim_on_first_node(
                    &format!("{}-db-0", text(&template["metadata"]["name"])),
                    &template["spec"],
                )
                .await?;
        }
        self.cluster.create(set).await?;
        tenant.until_running_on(NODES[0]).await?;
        Ok(tenant)
    }
}

pub struct Tenant {
    pub cluster: Cluster,
    pub namespace: String,
    pub deadline: Duration,
}

impl Tenant {
    pub fn object(&self, kind: &str, name: &str) -> Handle {
        self.cluster.object(kind, &self.namespace, name)
    }

    /// A pod that must run there has the claim bound, and goes again.
    pub async fn claim_on_first_node(&self, name: &str, spec: &Value) -> Result<()> {
        let metadata =
            json!({ "namespace": self.namespace, "name": name, "labels": { "team": "db" } });
        self.cluster.create(json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec })).await?;
        let pod = if spec["volumeMode"] == "Block" { manifests::block_pod } else { manifests::pod };
        let mut pod = pod(&self.namespace, name, name, "true");
        pod["spec"]["nodeSelector"] = json!({ "kubernetes.io/hostname": NODES[0] });
        let pod = self.cluster.create(pod).await?;
        pod.until_phase("Succeeded").await?;
        pod.delete().await?;
        pod.until_gone().await
    }

    /// Its one pod, which has the label `app: db`.
    pub async fn until_running_on(&self, node: &str) -> Result<Value> {
        eventually_within(
            self.deadline,
            &format!("the pod of {} to run on {node}", self.namespace),
            async || {
                let mut pods = self.cluster.list("Pod", &self.namespace).await?;
                pods.retain(|pod| pod["metadata"]["labels"]["app"] == "db");
                let [pod] = &pods[..] else { anyhow::bail!("there are {} pods", pods.len()) };
                let is_up = pod["status"]["containerStatuses"][0]["ready"] == true
                    && pod["metadata"]["deletionTimestamp"].is_null();
                ensure!(is_up && pod["spec"]["nodeName"] == node, "{}", pod["status"]);
                Ok(pod.clone())
            },
        )
        .await
    }

    pub async fn sh(&self, node: &str, script: &str) -> Result<String> {
        let pod = self.until_running_on(node).await?;
        self.cluster
            .kubectl([
                "exec",
                "-n",
                &self.namespace,
                text(&pod["metadata"]["name"]),
                "--",
                "sh",
                "-ec",
                script,
            ])
            .await
    }

    pub fn command(&self, line: &str) -> Command {
        holystone(&self.cluster, &line.split(' ').collect::<Vec<_>>()).args(["-n", &self.namespace])
    }

    pub async fn volume(&self, claim: &str) -> Result<Value> {
        let claim = self.object("PersistentVolumeClaim", claim).get().await?;
        self.cluster.object("PersistentVolume", "", text(&claim["spec"]["volumeName"])).get().await
    }

    /// Its move, once that meets the condition.
    pub async fn until_move(
        &self,
        what: &str,
        condition: impl Fn(&Value) -> bool,
    ) -> Result<(Handle, Value)> {
        eventually(what, async || {
            let mut moves = self.cluster.list("VolumeMove", "").await?;
            moves.retain(|it| it["spec"]["namespace"] == self.namespace);
            let found = moves
                .iter()
                .find(|it| condition(&it["status"]))
                .with_context(|| json!(moves).to_string())?;
            Ok((
                self.cluster.object("VolumeMove", "", text(&found["metadata"]["name"])),
                found["status"].clone(),
            ))
        })
        .await
    }

    pub async fn until_erased(&self, claim_uid: &Value) -> Result<()> {
        eventually("a record of the erasure", async || {
            let records = self.cluster.list("ErasureRecord", "").await?;
            ensure!(
                records.iter().any(|it| it["spec"]["claim"]["uid"] == *claim_uid
                    && it["spec"]["outcome"] == "Erased")
            );
            Ok(())
        })
        .await
    }
}
