//! One agent's world: a Node, a class, a folder of disks and a namespace of tenants.

#![allow(dead_code, reason = "the benchmark uses a part of it")]

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use holystone_lab::{Cluster, Command, Disk, Filesystem, MIB, Node, Process, SCRATCH, eventually};
use serde_json::{Value, json};

use crate::common::{AgentConfig, Handle, Objects, binary, holystone, manifests, text};

pub const MARKER: &[u8] = b"the last tenant's secret";

pub struct Site {
    pub cluster: Cluster,
    pub node_name: String,
    pub class: String,
    pub namespace: String,
    pub folder: String,
    pub config: AgentConfig,
    /// The real node whose mounts the agent sees. Without one it runs on the host.
    host: Option<Node>,
}

/// A claim and the PV that it is bound to.
pub struct Tenant {
    pub claim: Handle,
    pub claim_uid: String,
    pub volume: Handle,
    pub volume_uid: String,
}

impl Site {
    /// Its Node has no kubelet, so that any number of sites fit in one cluster. `fields` go into the class's entry.
    pub async fn new(cluster: &Cluster, fields: &str) -> Result<Self> {
        Self::with_policy(cluster, fields, "Delete").await
    }

    pub async fn with_policy(cluster: &Cluster, fields: &str, policy: &str) -> Result<Self> {
        let node_name = cluster.unique_name("site");
        cluster.create(manifests::node(&node_name)).await?;
        Self::on(cluster, &node_name, cluster.nodes().into_iter().next(), fields, policy).await
    }

    pub async fn on(
        cluster: &Cluster,
        node_name: &str,
        host: Option<Node>,
        fields: &str,
        policy: &str,
    ) -> Result<Self> {
        let class = cluster.unique_name("class");
        let folder = match &host {
            Some(_) => format!("{SCRATCH}/{class}"),
            None => cluster.temp_dir()?.display().to_string(),
        };
        cluster.create(manifests::class(&class, policy)).await?;
        let config = AgentConfig::with_class(cluster, &class, &folder, fields)?;
        let namespace = cluster.namespace("tenants").await?;
        let site = Self {
            cluster: cluster.clone(),
            node_name: node_name.to_owned(),
            class,
            namespace,
            folder,
            config,
            host,
        };
        site.add_folder("")?;
        Ok(site)
    }

    pub fn host(&self) -> Result<&Node> {
        self.host.as_ref().context("this site has no real node")
    }

    pub fn command(&self) -> Command {
        let command = self
            .host
            .as_ref()
            .map_or_else(|| self.cluster.command(binary()), |node| node.command(binary()));
        let flags = [
            "agent",
            "-listen-address=",
            "-config-sync-period=100ms",
            "-discovery-period=1h",
            "-config-dir",
        ];
        // A site that only borrows a node must not wait for the pods of other tests there.
        let is_borrowed = self.host.as_ref().is_some_and(|host| host.name() != self.node_name);
        command
            .args(flags)
            .arg(self.config.path())
            .arg("--state-dir")
            .arg(self.config.state_dir())
            .args(is_borrowed.then_some("--kubelet-dir=/var/lib/no-kubelet"))
            .env("MY_NODE_NAME", &self.node_name)
            .env("MY_NAMESPACE", &self.namespace)
    }

    pub fn start(&self) -> Result<Process> {
        self.command().spawn(&self.node_name)
    }

    /// Runs `holystone disk ACTION` on an entry's disk.
    pub async fn decide(&self, action: &str, entry: &str) -> Result<()> {
        let disk = self.disk(entry).await?;
        holystone(&self.cluster, &["disk"])
            .args(action.split(' '))
            .arg(&disk.name)
            .run()
            .await
            .map(drop)
    }

    /// An entry's path as the agent sees it.
    pub fn path(&self, entry: &str) -> String {
        format!("{}/{entry}", self.folder)
    }

    /// A path under the disk folder as this process can reach it.
    pub fn file(&self, relative: &str) -> PathBuf {
        self.host
            .as_ref()
            .map_or_else(|| self.path(relative).into(), |node| node.path(self.path(relative)))
    }

    pub fn add_folder(&self, entry: &str) -> Result<()> {
        Ok(std::fs::create_dir_all(self.file(entry))?)
    }

    pub async fn add_mount(&self, entry: &str) -> Result<Disk> {
        let disk = self.cluster.disk(32 * MIB).await?;
        disk.format(Filesystem::Ext4).await?;
        self.host()?.mount(&disk, self.path(entry)).await?;
        Ok(disk)
    }

    /// The agent's look at a disk keeps it busy for an instant.
    pub async fn unmount(&self, entry: &str) -> Result<()> {
        let host = self.host()?;
        eventually(&format!("{entry} to be unmounted"), async || {
            host.unmount(self.path(entry)).await
        })
        .await
    }

    /// This site's entry of `storageClassMap`.
    pub fn class_entry(&self, fields: &str) -> String {
        format!("{}: {{hostDir: {1}, mountDir: {1}, {fields}}}\n", self.class, self.folder)
    }

    pub fn configure(&self, fields: &str) -> Result<()> {
        self.config.set("storageClassMap", &self.class_entry(fields))
    }

    pub async fn add_device(&self, entry: &str, size: u64) -> Result<Disk> {
        let disk = self.cluster.disk(size).await?;
        self.host()?.link(&disk, self.path(entry)).await?;
        Ok(disk)
    }

    pub fn write_marker(&self, entry: &str) -> Result<()> {
        Ok(std::fs::write(self.file(entry).join("marker"), MARKER)?)
    }

    pub fn has_marker(&self, entry: &str) -> bool {
        std::fs::read(self.file(entry).join("marker")).is_ok_and(|content| content == MARKER)
    }

    pub fn is_empty(&self, entry: &str) -> Result<bool> {
        Ok(std::fs::read_dir(self.file(entry))?.next().is_none())
    }

    async fn own(&self, path: &str) -> Result<Vec<Value>> {
        let list = self
            .cluster
            .get(&format!("{path}?labelSelector=holystone.dev/node={}", self.node_name))
            .await?;
        Ok(list["items"].as_array().cloned().unwrap_or_default())
    }

    pub async fn volumes(&self) -> Result<Vec<Value>> {
        let mut volumes = self.own("/api/v1/persistentvolumes").await?;
        volumes.retain(|volume| text(&volume["spec"]["local"]["path"]).starts_with(&self.path("")));
        Ok(volumes)
    }

    pub async fn disks(&self) -> Result<Vec<Value>> {
        self.own("/apis/holystone.dev/v1alpha1/localdisks").await
    }

    /// The specs of an entry's records with this outcome.
    pub async fn records(&self, entry: &str, outcome: &str) -> Result<Vec<Value>> {
        let records = self.own("/apis/holystone.dev/v1alpha1/erasurerecords").await?;
        let specs = records.into_iter().map(|mut record| record["spec"].take());
        Ok(specs
            .filter(|spec| spec["path"] == self.path(entry) && spec["outcome"] == outcome)
            .collect())
    }

    /// Waits for a record, and fails if there is more than one.
    pub async fn record(&self, entry: &str, outcome: &str) -> Result<Value> {
        let first = async || self.records(entry, outcome).await?.pop().context("there is none");
        let record = eventually(&format!("a record of {entry} that says {outcome}"), first).await?;
        let all = self.records(entry, outcome).await?;
        ensure!(all.len() == 1, "{all:?}");
        Ok(record)
    }

    /// The `LocalDisk` that has been at this entry the longest.
    pub async fn disk(&self, entry: &str) -> Result<Handle> {
        eventually(&format!("a LocalDisk for {entry}"), async || {
            let at_entry = self
                .disks()
                .await?
                .into_iter()
                .filter(|disk| disk["spec"]["path"] == self.path(entry));
            let disk = at_entry
                .min_by_key(|disk| text(&disk["metadata"]["creationTimestamp"]).to_owned())
                .context("there is none")?;
            Ok(self.cluster.object("LocalDisk", "", text(&disk["metadata"]["name"])))
        })
        .await
    }

    pub async fn until_state(&self, entry: &str, state: &str) -> Result<Value> {
        self.disk(entry)
            .await?
            .until(&format!("to be {state}"), |disk| disk["status"]["state"] == state)
            .await
    }

    pub async fn until_in_journal(&self, entry: &str) -> Result<()> {
        let disk = self.disk(entry).await?;
        eventually(&format!("{disk} to be noted on the node"), async || {
            let noted: Value =
                serde_json::from_slice(&std::fs::read(self.config.state_dir().join(&disk.name))?)?;
            ensure!(noted["claim"] == disk.get().await?["status"]["claim"], "{noted}");
            Ok(())
        })
        .await
    }

    /// Waits until the disk says that it waits for this reason, with these words.
    pub async fn until_waiting(&self, entry: &str, reason: &str, words: &str) -> Result<Value> {
        let says =
            |wait: &Value| wait["reason"] == reason && text(&wait["message"]).contains(words);
        self.disk(entry)
            .await?
            .until(&format!("to wait: {reason}, {words}"), |disk| says(&disk["status"]["waiting"]))
            .await
    }

    /// The entry's PV, if any claim could have it now.
    pub async fn on_offer(&self, entry: &str) -> Result<Option<Value>> {
        Ok(self.volumes().await?.into_iter().find(|volume| {
            volume["spec"]["local"]["path"] == self.path(entry)
                && volume["spec"]["claimRef"].is_null()
                && volume["metadata"]["deletionTimestamp"].is_null()
        }))
    }

    pub async fn until_offered(&self, entry: &str) -> Result<Value> {
        eventually(&format!("{entry} to be on offer"), async || {
            let volume = self
                .on_offer(entry)
                .await?
                .filter(|volume| volume["status"]["phase"] == "Available");
            match volume {
                Some(volume) => Ok(volume),
                None => anyhow::bail!(
                    "{}",
                    json!(
                        self.disks().await?.iter().map(|disk| &disk["status"]).collect::<Vec<_>>()
                    )
                ),
            }
        })
        .await
    }

    /// Binds a new claim to the entry's PV once that is on offer, and waits until the agent has seen it.
    pub async fn claim(&self, entry: &str) -> Result<Tenant> {
        let tenant = self.bind(&self.until_offered(entry).await?).await?;
        self.until_state(entry, "Bound").await?;
        Ok(tenant)
    }

    pub async fn bind(&self, volume: &Value) -> Result<Tenant> {
        let name = text(&volume["metadata"]["name"]);
        let mut claim =
            manifests::claim(&self.namespace, &self.cluster.unique_name("data"), &self.class);
        claim["spec"]["volumeName"] = name.into();
        claim["spec"]["volumeMode"] = volume["spec"]["volumeMode"].clone();
        let claim = self.cluster.create(claim).await?;
        let claim_uid = claim.uid().await?;
        let handle = self.cluster.object("PersistentVolume", "", name);
        if volume["spec"]["claimRef"].is_object() {
            handle.patch(json!({ "spec": { "claimRef": { "namespace": self.namespace, "name": claim.name, "uid": claim_uid } } })).await?;
        }
        // A touch spares the wait for the binder's resync if it missed the first chance.
        eventually(&format!("{claim} to be Bound"), async || {
            let touched = claim.annotate("touched", Some(&self.cluster.unique_name("t"))).await?;
            ensure!(touched["status"]["phase"] == "Bound", "{touched}");
            Ok(())
        })
        .await?;
        Ok(Tenant {
            claim,
            claim_uid,
            volume: handle,
            volume_uid: text(&volume["metadata"]["uid"]).to_owned(),
        })
    }

    /// A tenant that has written the marker into the entry's folder.
    pub async fn claim_and_write(&self, entry: &str) -> Result<Tenant> {
        let tenant = self.claim(entry).await?;
        self.write_marker(entry)?;
        Ok(tenant)
    }

    pub async fn annotate_class(&self, name: &str, value: Option<&str>) -> Result<()> {
        self.cluster
            .object("StorageClass", "", &self.class)
            .annotate(&format!("holystone.dev/{name}"), value)
            .await
            .map(drop)
    }

    pub fn node(&self) -> Handle {
        self.cluster.object("Node", "", &self.node_name)
    }
}

impl Tenant {
    pub async fn leave(&self) -> Result<()> {
        self.claim.delete().await?;
        self.claim.until_gone().await
    }
}

/// Markers at the start, in the middle and at the end of a device.
pub fn mark(disk: &Disk) -> Result<()> {
    marker_offsets(disk)?.into_iter().try_for_each(|offset| disk.write_at(offset, MARKER))
}

pub fn markers_left(disk: &Disk) -> Result<usize> {
    let read = marker_offsets(disk)?.into_iter().map(|offset| disk.read_at(offset, MARKER.len()));
    Ok(read.collect::<Result<Vec<_>>>()?.iter().filter(|bytes| *bytes == MARKER).count())
}

pub const MARKERS: usize = 3;

fn marker_offsets(disk: &Disk) -> Result<[u64; MARKERS]> {
    let size = disk.size()?;
    Ok([0, size / 2, size - MARKER.len() as u64])
}
