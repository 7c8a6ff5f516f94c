//! Holystone and two disks: on a real node, with a pool too, or else on the host.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Disk, Filesystem, Image, MIB, Node, Process, eventually};
use serde_json::json;

use super::say;
use crate::chart;
use crate::common::{Objects, manifests};

pub const CLASS: &str = "local-disks";
pub const EMPTY_DISK: &str = "disk-a";
pub const USED_DISK: &str = "disk-b";
pub const POOL: &str = "sized";
const POOL_ON_NODE: &str = "/mnt/pool";
const NODE: &str = "node-1";
const DISKS_ON_NODE: &str = "/mnt/disks";

pub struct Stage {
    pub cluster: Cluster,
    /// Where this process finds the disks.
    disks: PathBuf,
    _devices: Vec<Disk>,
    _processes: Vec<Process>,
}

impl Stage {
    pub async fn set(cluster: &Cluster, binary: &Path) -> Result<Self> {
        match cluster.nodes().first() {
            Some(node) => Self::on_node(cluster, node, binary).await,
            None => Self::on_host(cluster, binary).await,
        }
    }

    pub fn has_kubelet(&self) -> bool {
        !self.cluster.nodes().is_empty()
    }

    pub fn disk(&self, name: &str) -> PathBuf {
        self.disks.join(name)
    }

    async fn on_node(cluster: &Cluster, node: &Node, binary: &Path) -> Result<Self> {
        let mut devices = Vec::new();
        let folders = [EMPTY_DISK, USED_DISK].map(|name| Path::new(DISKS_ON_NODE).join(name));
        for folder in folders.into_iter().chain([POOL_ON_NODE.into()]) {
            let device = cluster.disk(64 * MIB).await?;
            device.format(Filesystem::Ext4).await?;
            node.mount(&device, folder).await?;
            devices.push(device);
        }
        let disks = node.path(DISKS_ON_NODE);
        leave_old_data(&disks)?;
        say(format!(
            "Two loop devices are mounted under {DISKS_ON_NODE} on {NODE}, and a third at {POOL_ON_NODE} for a pool.\nInstalling the Helm chart."
        ));

        cluster.load_image(Image::shipped(binary)).await?;
        let class = json!({ "name": CLASS, "hostDir": DISKS_ON_NODE, "storageClass": true });
        let pool = json!({ "name": POOL, "hostDir": POOL_ON_NODE, "storageClass": true });
        chart::install(cluster, &json!({ "classes": [class], "pools": [pool] })).await?;
        eventually("Holystone's pods to run", async || {
            let pods = cluster.list("Pod", chart::NAMESPACE).await?;
            let states: Vec<_> =
                pods.iter().map(|pod| &pod["status"]["containerStatuses"][0]).collect();
            ensure!(
                states.len() == 2 && states.iter().all(|state| state["started"] == true),
                "{states:?}"
            );
            Ok(())
        })
        .await?;
        Ok(Self { cluster: cluster.clone(), disks, _devices: devices, _processes: Vec::new() })
    }

    async fn on_host(cluster: &Cluster, binary: &Path) -> Result<Self> {
        let (disks, config, kubelet) =
            (cluster.temp_dir()?, cluster.temp_dir()?, cluster.temp_dir()?);
        for folder in [disks.join(EMPTY_DISK), disks.join(USED_DISK), kubelet.join("pods")] {
            fs::create_dir(folder)?;
        }
        leave_old_data(&disks)?;
        say(format!("Two folders are in {}. Starting Holystone.", disks.display()));

        let class = json!({ "hostDir": disks, "mountDir": disks, "allowPlainFolders": true });
        fs::write(config.join("storageClassMap"), json!({ CLASS: class }).to_string())?;
        let holystone = cluster.command(binary);
        cluster.apply(holystone.clone().arg("crds").run().await?).await?;
        let ready = json!({ "conditions": [{ "type": "Ready", "status": "True" }] });
        cluster.create(manifests::node(NODE)).await?.patch_status(ready).await?;
        cluster.create(manifests::class(CLASS, "Delete")).await?;
        let agent = holystone.clone().args(["agent", "--listen-address=", "--node-name", NODE]);
        let agent = agent.arg("--config-dir").arg(config).arg("--kubelet-dir").arg(kubelet);
        let agent = agent.arg("--state-dir").arg(cluster.temp_dir()?);
        let controller =
            holystone.args(["controller", "--listen-address=", "--leader-elect=false"]);
        let processes = vec![agent.spawn("agent")?, controller.spawn("controller")?];
        Ok(Self { cluster: cluster.clone(), disks, _devices: Vec::new(), _processes: processes })
    }
}

fn leave_old_data(disks: &Path) -> Result<()> {
    Ok(fs::write(disks.join(USED_DISK).join("payroll.csv"), "left by an earlier owner\n")?)
}
