//! A real disk that a real agent offers.

use anyhow::{Context, Result};
use holystone_lab::{Disk, Filesystem, MIB, Node, Process};

use crate::common::{AgentConfig, Handle, Objects, agent_command, text};
use crate::scene::Scene;

/// In the scene's class, where it goes to the claim that no other volume is set aside for.
pub struct AgentDisk {
    pub disk: Disk,
    pub path: String,
    pub config: AgentConfig,
    pub object: Handle,
    pub volume: Handle,
    _agent: Process,
}

impl AgentDisk {
    pub async fn publish(scene: &Scene, node: &str) -> Result<Self> {
        let (cluster, folder) = (&scene.cluster, format!("/mnt/{}-disks", scene.name));
        let (disk, path) = (cluster.disk(16 * MIB).await?, format!("{folder}/a"));
        disk.format(Filesystem::Ext4).await?;
        cluster.node(node)?.mount(&disk, &path).await?;
        let config = AgentConfig::with_class(cluster, &scene.name, &folder, "")?;
        let agent = agent_command(cluster, node, &config).spawn("agent")?;
        let offered = agent.wait_until("the disk to be offered", async || {
            let mut disks = cluster.list("LocalDisk", "").await?.into_iter();
            disks
                .find(|disk| disk["spec"]["path"] == path && disk["status"]["state"] == "Available")
                .context("none")
        });
        let offered = offered.await?;
        let object = cluster.object("LocalDisk", "", text(&offered["metadata"]["name"]));
        let volume =
            cluster.object("PersistentVolume", "", text(&offered["status"]["persistentVolume"]));
        Ok(Self { disk, path, config, object, volume, _agent: agent })
    }

    pub async fn until_state(&self, state: &str) -> Result<()> {
        self.object
            .until(&format!("to be {state}"), |disk| disk["status"]["state"] == state)
            .await
            .map(drop)
    }

    /// What pods have written on it.
    pub fn log(&self, node: &Node) -> Result<String> {
        Ok(std::fs::read_to_string(node.path(format!("{}/log", self.path)))?)
    }
}
