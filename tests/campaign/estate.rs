//! The disks, in lanes: one class for each way in which a disk comes back into service.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use holystone_api::names;
use holystone_lab::{Cluster, Disk, Filesystem, MIB, Node, SCRATCH};
use serde_json::{Value, json};

use crate::common::{self, AgentConfig, Objects, manifests, text};

/// Its agent erases in its own process.
const PLAIN_NODE: &str = "node-1";
/// Its agent starts cleanup Jobs.
pub const JOB_NODE: &str = "node-2";
pub const NODES: [&str; 2] = [PLAIN_NODE, JOB_NODE];
pub const DISK_SIZE: u64 = 8 * MIB;
/// What a pool's filesystem and its margin take.
const POOL_OVERHEAD: u64 = 16 * MIB;
/// A marker is a file's content or is written to a device, and so starts at a multiple of this.
pub const BLOCK: u64 = 1024;
/// Where a tenant marks a raw device: at both ends and in the middle.
pub const MARKED_BLOCKS: [u64; 3] = [0, DISK_SIZE / BLOCK / 2, DISK_SIZE / BLOCK - 1];

#[derive(Clone, Copy, PartialEq)]
pub enum Medium {
    Mount,
    Block,
    /// A device that the kubelet formats.
    Formatted,
    /// Block volumes from a pool that has room for only as many as the lane has disks.
    Pool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reclaim {
    Delete,
    Recycle,
    /// Delete, after an undo period that is waited out.
    AfterSeconds,
    /// Delete, after an undo period that only `holystone reclaim` ends.
    OnRequest,
    /// PVs that an admin made, emptied by recycler pods.
    RecyclerPod,
}

pub struct Lane {
    pub class: &'static str,
    pub disks: usize,
    pub node: &'static str,
    pub medium: Medium,
    pub reclaim: Reclaim,
}

/// Its tenants move to [`MOVED`].
pub const MOVING: &str = "moving";
/// It has no tenants of its own.
pub const MOVED: &str = "moved";

pub static LANES: [Lane; 13] = [
    lane("mount", 5, PLAIN_NODE, Medium::Mount, Reclaim::Delete),
    lane("block", 3, PLAIN_NODE, Medium::Block, Reclaim::Delete),
    lane("formatted", 2, PLAIN_NODE, Medium::Formatted, Reclaim::Delete),
    lane("recycled", 2, PLAIN_NODE, Medium::Mount, Reclaim::Recycle),
    lane("brief-undo", 2, PLAIN_NODE, Medium::Mount, Reclaim::AfterSeconds),
    lane("held", 4, PLAIN_NODE, Medium::Mount, Reclaim::OnRequest),
    lane("pool", 3, PLAIN_NODE, Medium::Pool, Reclaim::Delete),
    lane("pool-held", 2, JOB_NODE, Medium::Pool, Reclaim::OnRequest),
    lane(MOVING, 1, PLAIN_NODE, Medium::Pool, Reclaim::Delete),
    lane(MOVED, 2, JOB_NODE, Medium::Pool, Reclaim::Delete),
    lane("job-mount", 2, JOB_NODE, Medium::Mount, Reclaim::Delete),
    lane("job-block", 2, JOB_NODE, Medium::Block, Reclaim::Delete),
    lane("static", 2, JOB_NODE, Medium::Mount, Reclaim::RecyclerPod),
];

const fn lane(
    class: &'static str,
    disks: usize,
    node: &'static str,
    medium: Medium,
    reclaim: Reclaim,
) -> Lane {
    Lane { class, disks, node, medium, reclaim }
}

impl Lane {
    pub fn volume_mode(&self) -> &'static str {
        if self.is_raw() { "Block" } else { "Filesystem" }
    }

    pub fn is_raw(&self) -> bool {
        matches!(self.medium, Medium::Block | Medium::Pool)
    }

    pub fn storage_class(&self) -> Value {
        let (policy, annotations) = match self.reclaim {
            Reclaim::Delete => ("Delete", json!({})),
            Reclaim::Recycle => ("Delete", json!({ names::RECLAIM: "Recycle" })),
            Reclaim::AfterSeconds => ("Delete", json!({ names::UNDO_PERIOD: "2s" })),
            Reclaim::OnRequest => ("Delete", json!({ names::UNDO_PERIOD: "forever" })),
            Reclaim::RecyclerPod => ("Retain", json!({ names::RECLAIM: "Recycle" })),
        };
        let mut class = match self.medium {
            Medium::Pool => manifests::pool_class(self.class, self.class, json!({})),
            _ => manifests::class(self.class, policy),
        };
        class["metadata"]["annotations"] = annotations;
        class
    }
}

pub struct Estate {
    pub cluster: Cluster,
    /// Holystone's own.
    pub namespace: String,
    pub tenants: String,
    pub disks: Vec<Plot>,
    /// The disk below each pool.
    pub pools: Vec<Plot>,
}

/// A disk or a pool's volume, seen from outside Kubernetes.
#[derive(Clone)]
pub struct Plot {
    lane: &'static Lane,
    pub path: String,
    node: Node,
    disk: Arc<Disk>,
}

impl Estate {
    pub async fn build(cluster: Cluster) -> Result<Self> {
        tokio::try_join!(
            common::install_crds(&cluster),
            cluster.create(manifests::csi_driver()),
            cluster.load_holystone_image(common::binary()),
            try_join_all(LANES.iter().map(|lane| cluster.create(lane.storage_class()))),
        )?;
        let (pools, whole): (Vec<_>, Vec<_>) =
            LANES.iter().partition(|lane| lane.medium == Medium::Pool);
        let pools =
            try_join_all(pools.into_iter().map(|lane| Plot::new(&cluster, lane, 0))).await?;
        let places = whole.into_iter().flat_map(|lane| (0..lane.disks).map(move |n| (lane, n)));
        let disks = try_join_all(places.map(|(lane, n)| Plot::new(&cluster, lane, n))).await?;
        let (namespace, tenants) =
            tokio::try_join!(cluster.namespace("holystone"), cluster.namespace("tenants"))?;
        Ok(Self { cluster, namespace, tenants, disks, pools })
    }

    pub fn agent_config(&self, node: &str) -> Result<AgentConfig> {
        let is_agents = |lane: &&Lane| {
            lane.node == node && lane.reclaim != Reclaim::RecyclerPod && lane.medium != Medium::Pool
        };
        let classes = LANES.iter().filter(is_agents).map(|lane| {
            let folder = format!("{SCRATCH}/{}", lane.class);
            let entry =
                json!({ "hostDir": folder, "mountDir": folder, "volumeMode": lane.volume_mode() });
            (lane.class.to_owned(), entry)
        });
        let config = AgentConfig::new(&self.cluster)?;
        config.set("storageClassMap", &Value::Object(classes.collect()).to_string())?;
        let pools = self.pools.iter().filter(|pool| pool.lane.node == node);
        let pools = pools.map(|pool| json!({ "name": pool.lane.class, "hostDir": pool.path }));
        config.set("pools", &Value::from_iter(pools).to_string())?;
        config.set("useJobForCleaning", &(node == JOB_NODE).to_string())?;
        // The verdict wants every record.
        config.set("recordMaxCount", "100000")?;
        Ok(config)
    }

    pub fn disks_of(&self, lane: &Lane) -> impl Iterator<Item = &Plot> {
        self.disks.iter().filter(move |disk| disk.lane.class == lane.class)
    }

    pub fn disk_behind(&self, volume: &Value) -> Result<Plot> {
        let spec = &volume["spec"];
        if let Some(pool) =
            self.pools.iter().find(|pool| spec["storageClassName"] == pool.lane.class)
        {
            return Ok(Plot {
                path: format!("{}/{}", pool.path, text(&spec["csi"]["volumeHandle"])),
                ..pool.clone()
            });
        }
        let path = text(&spec["local"]["path"]);
        self.disks
            .iter()
            .find(|disk| disk.path == path)
            .cloned()
            .with_context(|| format!("no disk at {path}"))
    }
}

impl Plot {
    async fn new(cluster: &Cluster, lane: &'static Lane, number: usize) -> Result<Self> {
        let size = if lane.medium == Medium::Pool {
            lane.disks as u64 * DISK_SIZE + POOL_OVERHEAD
        } else {
            DISK_SIZE
        };
        let (node, disk) = (cluster.node(lane.node)?, cluster.disk(size).await?);
        let path = format!("{SCRATCH}/{}/{number}", lane.class);
        if matches!(lane.medium, Medium::Mount | Medium::Pool) {
            disk.format(Filesystem::Ext4).await?;
            node.mount(&disk, &path).await?;
        } else {
            node.link(&disk, &path).await?;
        }
        if lane.reclaim == Reclaim::RecyclerPod {
            let name = format!("{}-{number}", lane.class);
            cluster.create(manifests::local_volume(&name, lane.class, lane.node, &path)).await?;
        }
        Ok(Self { lane, path, node, disk: Arc::new(disk) })
    }

    /// Whether a tenant's marker is there.
    pub fn has(&self, marker: &str) -> Result<bool> {
        let line = format!("{marker}\n");
        if self.lane.medium == Medium::Mount {
            let file = self.node.path(&self.path).join(marker);
            return Ok(std::fs::read_to_string(file).is_ok_and(|content| content == line));
        }
        let bytes = match self.lane.medium {
            Medium::Pool => std::fs::read(self.node.path(&self.path))?,
            _ => self.disk.read_at(0, DISK_SIZE as usize)?,
        };
        let found = bytes.chunks(BLOCK as usize).filter(|block| block.starts_with(line.as_bytes()));
        Ok(found.count() >= if self.lane.is_raw() { MARKED_BLOCKS.len() } else { 1 })
    }

    pub fn is_clean(&self) -> Result<bool> {
        if self.lane.medium == Medium::Pool {
            // Below the filesystem, where a removed file's blocks are.
            let bytes = self.disk.read_at(0, self.disk.size()? as usize)?;
            let is_marker =
                |block: &[u8]| LANES.iter().any(|it| block.starts_with(it.class.as_bytes()));
            if bytes.chunks(BLOCK as usize).any(is_marker) {
                return Ok(false);
            }
        }
        if matches!(self.lane.medium, Medium::Mount | Medium::Pool) {
            let names = std::fs::read_dir(self.node.path(&self.path))?;
            return Ok(names.flatten().all(|entry| entry.file_name() == "lost+found"));
        }
        Ok(self.disk.read_at(0, DISK_SIZE as usize)? == vec![0; DISK_SIZE as usize])
    }

    pub fn plant(&self, marker: &str) -> Result<()> {
        match self.lane.medium {
            Medium::Mount => self.node.write(format!("{}/{marker}", self.path), marker),
            _ => self.disk.write_at(DISK_SIZE / 3, marker.as_bytes()),
        }
    }
}
