//! One agent with one pool, for a Node that has no kubelet. The test chooses the node in the scheduler's place.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use holystone_api::names::SELECTED_NODE;
use holystone_lab::{Cluster, Command, Disk, Filesystem, MIB, Node, Process, eventually};
use serde_json::{Value, json};

use crate::common::{self, AgentConfig, Handle, Objects, manifests, text};

#[derive(Clone)]
pub struct Served {
    pub cluster: Cluster,
    _controller: Arc<Process>,
}

/// With no more than the chart's roles.
pub async fn start_controller(cluster: Cluster) -> Result<Served> {
    const CONTROLLERS: &str = "provision,reclaim,recovery";
    common::install_crds(&cluster).await?;
    let account = common::shipped_roles(&cluster, "default", CONTROLLERS).await?;
    let controller = common::controller_command(&cluster, CONTROLLERS)
        .args(["--namespace=default", "--max-lost-nodes-percent=100"]);
    Ok(Served {
        _controller: Arc::new(controller.kubeconfig(account).spawn("controller")?),
        cluster,
    })
}

/// Its Node, pool, class and namespace all have one name.
pub struct Site {
    pub cluster: Cluster,
    pub name: String,
    pub host: Node,
    pub disk: Disk,
    pub folder: String,
    pub config: AgentConfig,
}

impl Site {
    /// About four fifths of the disk can be given out.
    pub async fn new(served: &Served, disk_mib: u64) -> Result<Self> {
        let cluster = served.cluster.clone();
        let (name, host) = (cluster.namespace("site").await?, cluster.node("node-1")?);
        let (disk, folder) = (cluster.disk(disk_mib * MIB).await?, format!("/mnt/{name}"));
        disk.format(Filesystem::Ext4).await?;
        host.mount(&disk, &folder).await?;
        host.create_dir(format!("/run/{name}/plugins_registry"))?;
        cluster.create(manifests::node(&name)).await?;
        cluster.create(manifests::pool_class(&name, &name, json!({}))).await?;
        let config = AgentConfig::new(&cluster)?;
        config.set("pools", &format!("- {{name: {name}, hostDir: {folder}}}"))?;
        Ok(Self { cluster, name, host, disk, folder, config })
    }

    pub fn command(&self) -> Command {
        self.command_within(self.host.command(common::binary()))
    }

    /// Adds the agent's arguments to a command that ends with the binary.
    pub fn command_within(&self, command: Command) -> Command {
        let agent = command.args(["agent", "--listen-address=", "--node-name", &self.name]);
        let agent = agent.args([
            "--discovery-period=1s",
            "--config-sync-period=100ms",
            &format!("--kubelet-dir=/run/{}", self.name),
        ]);
        agent
            .arg("--config-dir")
            .arg(self.config.path())
            .arg("--state-dir")
            .arg(self.config.state_dir())
    }

    pub async fn start(&self) -> Result<Process> {
        let agent = self.command().spawn(&self.name)?;
        self.pool().until("to have a size", |pool| pool["status"]["size"].is_string()).await?;
        Ok(agent)
    }

    pub fn pool(&self) -> Handle {
        self.cluster.object("LocalPool", "", &format!("{0}.{0}", self.name))
    }

    /// A Block claim for which this node has been chosen.
    pub fn manifest(&self, name: &str, size: &str) -> Value {
        let mut claim = manifests::sized_claim(&self.name, name, &self.name, size, "Block");
        claim["metadata"]["annotations"] = json!({ SELECTED_NODE: self.name });
        claim
    }

    pub async fn claim(&self, name: &str, size: &str) -> Result<Handle> {
        self.cluster.create(self.manifest(name, size)).await
    }

    /// A bound claim, its volume's `LocalDisk`, and its file, which starts with the word `secret`.
    pub async fn tenant(&self, name: &str) -> Result<(Handle, Handle, PathBuf)> {
        let claim = self.claim(name, "4Mi").await?;
        let volume = text(&claim.until_phase("Bound").await?["spec"]["volumeName"]).to_owned();
        let disk = self.disk_of(&volume).await?;
        disk.until("to be Bound", |disk| disk["status"]["state"] == "Bound").await?;
        let file = self.host.path(format!("{}/{volume}.block", self.folder));
        std::io::Write::write_all(
            &mut std::fs::File::options().write(true).open(&file)?,
            b"secret",
        )?;
        Ok((claim, disk, file))
    }

    pub async fn disk_of(&self, volume: &str) -> Result<Handle> {
        eventually(&format!("a LocalDisk for {volume}"), async || {
            let disks = self.own("LocalDisk").await?;
            let disk = disks.iter().find(|disk| text(&disk["spec"]["path"]).contains(volume));
            let name = text(&disk.context("there is none")?["metadata"]["name"]);
            Ok(self.cluster.object("LocalDisk", "", name))
        })
        .await
    }

    pub async fn own(&self, kind: &str) -> Result<Vec<Value>> {
        let mut objects = self.cluster.list(kind, "").await?;
        objects.retain(|object| object["metadata"]["labels"]["holystone.dev/node"] == self.name);
        Ok(objects)
    }

    pub fn files(&self) -> Result<Vec<String>> {
        let names = std::fs::read_dir(self.host.path(&self.folder))?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        Ok(names
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .filter(|name| name != "lost+found")
            .collect())
    }

    pub async fn until_empty(&self) -> Result<()> {
        eventually("the pool to be empty, and its volumes' objects gone", async || {
            let left =
                (self.own("LocalDisk").await?, self.own("PersistentVolume").await?, self.files()?);
            ensure!(left.0.is_empty() && left.1.is_empty() && left.2.is_empty(), "{}", json!(left));
            Ok(())
        })
        .await
    }
}

pub fn is_given_back(claim: &Value) -> bool {
    claim["metadata"]["annotations"][SELECTED_NODE].is_null()
        && claim["spec"]["volumeName"].is_null()
}

pub fn holds_secret(file: &std::path::Path) -> Result<bool> {
    Ok(std::fs::read(file)?.starts_with(b"secret"))
}
