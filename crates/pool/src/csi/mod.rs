//! CSI's node service, and its registration with the kubelet.

mod mounts;
mod node;
mod server;
mod wire;

use std::sync::Arc;

use holystone_api::pool::VolumeName;
pub use server::serve;

use crate::{Host, Pool};

/// What the service asks the agent.
pub trait Volumes: Send + Sync {
    /// The pool that has the volume.
    fn pool_of(&self, name: &VolumeName) -> Result<Arc<Pool>, Refusal>;

    /// Whether a pod may get it now.
    fn check_usable(&self, name: &VolumeName) -> Result<(), Refusal>;

    /// Whether a pod that has had it may still run.
    fn has_pod(&self, name: &VolumeName) -> bool;

    /// Told what the kubelet made of each registration.
    fn registered(&self, result: Result<(), String>);
}

#[derive(Debug)]
pub enum Refusal {
    NoSuchVolume,
    /// With the cause. The kubelet tries again.
    NotNow(String),
}

pub struct Service {
    pub node_name: String,
    pub host: Arc<Host>,
    pub volumes: Box<dyn Volumes>,
}
