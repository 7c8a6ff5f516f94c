//! Holystone's node agent: finds disks, publishes them and erases released ones.
//!
//! Three plain functions decide everything. `discovery::plan` turns the entries of the disk folders into `LocalDisk`
//! objects, `pools::plan` gives space to the `LocalDisk`s in pools, and `disks::plan` takes one of either sort a step
//! further through its life. A module imports only from those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `config` | The configuration |
//! | `installation` | Which disks are this agent's, where several share a node |
//! | `volume` | The names and fields of the agent's PVs |
//! | `host` | The machine: probes, checks and erasures |
//! | `job` | A cleanup Job's spec and result |
//! | `step` | What a step for one disk is decided on, and what it consists of |
//! | `release` | Holds, erases and records a released volume |
//! | `disks` | Checks, quarantines and offers a disk |
//! | `discovery` | Which disk each entry and each PV is |
//! | `pools` | What the pools make, grow and remove |
//! | `selection` | Which of the node's devices a `devices` selector may have |
//! | `run` | Watches, gathers views and carries steps out |
//! | `preflight` | What a switch-over from the static provisioner would do |

mod config;
mod discovery;
mod disks;
mod host;
mod installation;
mod job;
mod pools;
pub mod preflight;
mod release;
mod run;
mod selection;
#[doc(hidden)]
pub mod simulation;
mod step;
mod volume;

use std::path::PathBuf;
use std::time::Duration;

pub use config::{Config, ConfigError, Files};
pub use job::Job;
pub use run::{Options, run, run_with};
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
