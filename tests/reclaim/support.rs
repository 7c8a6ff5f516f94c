//! A cluster with Holystone in it, and a volume with its tenant.

use std::sync::Arc;

use anyhow::{Result, ensure};
use holystone_api::names;
use holystone_controllers::reclaim::recycler_name;
use holystone_lab::{Cluster, Command, HOLYSTONE_IMAGE, Process, Proxy, eventually};
use serde_json::{Value, json};

use crate::common::{self, Handle, Objects, has_finalizer, manifests, text};

const CONTROLLERS: &str = "reclaim,rebind,pv-protection,pvc-protection";
pub const NODE: &str = "node-1";
pub const ERASED: &str = r#"{"outcome":"erased","identity":{"id":"test"},"action":"remove","check":"empty","dataMayRemain":false,"bytes":0,"files":1}"#;
pub const FAILED: &str =
    r#"{"outcome":"failed","kind":"Io","message":"disk on fire","destroyed":true}"#;

#[derive(Clone)]
pub struct Lab {
    pub cluster: Cluster,
    /// Every controller goes through it, and so has only the shipped roles.
    pub proxy: Arc<Proxy>,
    /// Holystone's own.
    pub namespace: String,
    _controller: Option<Arc<Process>>,
}

impl Lab {
    pub async fn new(cluster: Cluster) -> Result<Self> {
        common::install_crds(&cluster).await?;
        if cluster.nodes().is_empty() {
            let ready = json!({ "conditions": [{ "type": "Ready", "status": "True" }] });
            cluster.create(manifests::node(NODE)).await?.patch_status(ready).await?;
        } else {
            cluster.load_holystone_image(common::binary()).await?;
        }
        let namespace = cluster.namespace("holystone").await?;
        let account = common::shipped_roles(&cluster, &namespace, CONTROLLERS).await?;
        let proxy = Arc::new(cluster.proxy_as(&account).await?);
        Ok(Self { cluster, proxy, namespace, _controller: None })
    }

    pub async fn with_controller(cluster: Cluster) -> Result<Self> {
        let lab = Self::new(cluster).await?;
        Ok(Self { _controller: Some(Arc::new(lab.start(&[])?)), ..lab })
    }

    pub fn start(&self, flags: &[&str]) -> Result<Process> {
        common::controller_command(&self.cluster, CONTROLLERS)
            .args(["--namespace", &self.namespace, "--recycler-image", HOLYSTONE_IMAGE, "-v=4"])
            .args(["--max-retries=1", "--retry-delay=200ms", "--recycler-network-wait=0"])
            .args(flags)
            .kubeconfig(self.proxy.kubeconfig())
            .spawn("controller")
    }

    pub fn holystone(&self, args: &[&str]) -> Command {
        common::holystone(&self.cluster, args)
    }

    /// A `local` volume of a class and a folder of its own, with these annotations.
    pub fn volume(&self, stem: &str, native: &str, annotations: Value) -> Value {
        let name = self.cluster.unique_name(stem);
        let mut volume = manifests::local_volume(&name, &name, NODE, &format!("/mnt/{name}"));
        volume["metadata"]["annotations"] = annotations;
        volume["spec"]["persistentVolumeReclaimPolicy"] = native.into();
        volume
    }

    /// Creates the volume, and a claim `data` on it in a new namespace.
    pub async fn rent(&self, volume: Value) -> Result<Tenancy> {
        let namespace = self.cluster.namespace("tenant").await?;
        let mut claim =
            manifests::claim(&namespace, "data", text(&volume["spec"]["storageClassName"]));
        claim["spec"]["volumeMode"] = volume["spec"]["volumeMode"].clone();
        self.cluster.create(volume).await?.until_phase("Available").await?;
        self.occupy(claim).await
    }

    /// Creates the claim and waits until it has a volume.
    pub async fn occupy(&self, claim: Value) -> Result<Tenancy> {
        self.tenancy(self.cluster.create(claim).await?).await
    }

    pub async fn tenancy(&self, claim: Handle) -> Result<Tenancy> {
        let bound = eventually(&format!("{claim} to be Bound"), async || {
            let current = nudge(&claim).await?;
            ensure!(current["status"]["phase"] == "Bound", "{}", current["status"]);
            Ok(current)
        })
        .await?;
        let name = text(&bound["spec"]["volumeName"]);
        let recycler = |kind| self.cluster.object(kind, &self.namespace, &recycler_name(name));
        Ok(Tenancy {
            volume: self.cluster.object("PersistentVolume", "", name),
            pod: recycler("Pod"),
            temporary_claim: recycler("PersistentVolumeClaim"),
            class: text(&bound["spec"]["storageClassName"]).to_owned(),
            claim,
            lab: self.clone(),
        })
    }
}

pub fn recycle() -> Value {
    json!({ names::RECLAIM: "Recycle" })
}

pub fn recycle_after(period: &str) -> Value {
    json!({ names::RECLAIM: "Recycle", names::UNDO_PERIOD: period })
}

pub fn as_host_path(mut volume: Value) -> Value {
    volume["spec"]["hostPath"] = volume["spec"]["local"].take();
    volume
}

pub fn native_policy(volume: &Value) -> &Value {
    &volume["spec"]["persistentVolumeReclaimPolicy"]
}

/// Has the binder look at a claim now.
pub async fn nudge(claim: &Handle) -> Result<Value> {
    claim.annotate("test/nudge", Some(&fastrand::u64(..).to_string())).await
}

/// Runs a command that must fail and say `words`.
pub async fn refused(command: Command, words: &str) -> Result<()> {
    let output = command.output().await?;
    ensure!(
        !output.status.success() && output.stderr.contains(words),
        "expected {words:?}: {}{}",
        output.stdout,
        output.stderr
    );
    Ok(())
}

pub struct Tenancy {
    pub lab: Lab,
    pub volume: Handle,
    pub claim: Handle,
    pub class: String,
    /// The recycler pod.
    pub pod: Handle,
    pub temporary_claim: Handle,
}

impl Tenancy {
    /// Deletes the claim, once it is guarded, and waits for the hold.
    pub async fn hold(&self) -> Result<()> {
        self.claim.until_guarded().await?;
        let uid = self.claim.uid().await?;
        self.claim.delete().await?;
        let is_held = |volume: &Value| {
            text(&volume["metadata"]["annotations"][names::RELEASE]).contains(&uid)
        };
        self.volume.until("to be held", is_held).await.map(drop)
    }

    pub fn restore(&self, args: &[&str]) -> Command {
        self.lab.holystone(&["restore", "-n", &self.claim.namespace]).args(args)
    }

    pub async fn reclaim(&self) -> Result<()> {
        self.lab.holystone(&["reclaim", &self.volume.name]).run().await.map(drop)
    }

    /// A claim of another tenant that fits the volume.
    pub async fn rival(&self) -> Result<Handle> {
        let namespace = self.lab.cluster.namespace("rival").await?;
        self.lab.cluster.create(manifests::claim(&namespace, "data", &self.class)).await
    }

    /// Checks that the volume and the claim of this name have each other.
    pub async fn is_bound_to(&self, name: &str) -> Result<()> {
        let claim = self
            .lab
            .cluster
            .object("PersistentVolumeClaim", &self.claim.namespace, name)
            .get()
            .await?;
        let volume = self.volume.get().await?;
        ensure!(
            claim["status"]["phase"] == "Bound"
                && volume["spec"]["claimRef"]["uid"] == claim["metadata"]["uid"],
            "{claim} {volume}"
        );
        Ok(())
    }

    /// Waits for a recycler pod that has not ended, and returns it.
    pub async fn until_pod(&self) -> Result<Value> {
        self.pod
            .until("to be waiting", |pod| {
                pod["status"]["phase"] == "Pending" && has_finalizer(pod, names::RECYCLER_FINALIZER)
            })
            .await
    }

    /// Plays the kubelet, where there is none.
    pub async fn end_pod(&self, report: &str) -> Result<()> {
        self.until_pod().await?;
        end(&self.pod, report).await
    }

    /// Waits until the volume is Available, and checks that nothing is left over and the erasure is on record.
    pub async fn until_recycled(&self) -> Result<()> {
        self.volume.until_phase("Available").await?;
        self.is_cleaned_up().await?;
        ensure!(self.outcomes().await?.last().is_some_and(|outcome| outcome == "Erased"));
        Ok(())
    }

    pub async fn is_cleaned_up(&self) -> Result<()> {
        ensure!(
            self.pod.find().await?.is_none() && self.temporary_claim.find().await?.is_none(),
            "{} is left over",
            self.pod.name
        );
        Ok(())
    }

    /// The specs of the volume's records, oldest first.
    pub async fn records(&self) -> Result<Vec<Value>> {
        let all = self.lab.cluster.list("ErasureRecord", "").await?;
        let specs = all.into_iter().map(|mut record| record["spec"].take());
        let mut own: Vec<Value> =
            specs.filter(|spec| spec["persistentVolume"] == *self.volume.name).collect();
        own.sort_by_key(|spec| text(&spec["startedAt"]).parse::<jiff::Timestamp>().ok());
        Ok(own)
    }

    pub async fn outcomes(&self) -> Result<Vec<String>> {
        Ok(self.records().await?.iter().map(|spec| text(&spec["outcome"]).to_owned()).collect())
    }
}

pub async fn end(pod: &Handle, report: &str) -> Result<()> {
    let (phase, code) = if report == ERASED { ("Succeeded", 0) } else { ("Failed", 1) };
    let state = json!({ "terminated": { "exitCode": code, "message": report } });
    let container = json!({ "name": "erase", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state });
    pod.patch_status(json!({ "phase": phase, "containerStatuses": [container] })).await.map(drop)
}
