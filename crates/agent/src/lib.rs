//! Holystone's node agent: finds disks, publishes them and erases released ones.
//!
//! Two plain functions decide everything. `survey::plan` turns the entries of the disk folders into `LocalDisk`
//! objects, and `lifecycle::plan` takes one disk a step further through its life. The other modules gather their
//! views and carry their steps out.

mod agent;
mod config;
mod discovery;
mod folder_locks;
mod gather;
mod host;
mod inventory;
mod job;
mod lifecycle;
mod metrics;
pub mod preflight;
mod probe;
mod reconcile;
mod reload;
#[doc(hidden)]
pub mod simulation;
mod survey;
mod tasks;
mod volume;
mod wakeups;
mod worker;

use std::path::PathBuf;
use std::time::Duration;

pub use agent::run;
pub use config::{Config, ConfigError, Files};
pub use job::Job;
pub use volume::{candidate_names, without_node_uid};

/// What the environment and the flags say.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub node_name: String,
    /// Where cleanup Jobs run.
    pub namespace: String,
    pub job_image: String,
    /// The agent's own pod, from which Jobs take their pull secrets, service account and priority.
    pub pod_name: Option<String>,
    pub config_dir: PathBuf,
    /// The same path on the node and in the agent's pod.
    pub kubelet_dir: PathBuf,
    /// Where the node's `/proc` is mounted.
    pub node_proc: PathBuf,
    pub discovery_period: Duration,
    pub config_sync_period: Duration,
}

/// Why the agent cannot start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] config::ConfigError),
    #[error(transparent)]
    Api(#[from] holystone_runtime::Error),
    #[error(
        "there is no Node {0}; MY_NODE_NAME must be the name of the node that this agent runs on"
    )]
    NoNode(String),
    #[error("Node {0} has no kubernetes.io/hostname label, by which its volumes are pinned to it")]
    NoHostname(String),
}
