//! A cluster with three real nodes and Holystone's controllers in their shipped roles, for tests that run side by side.

use std::sync::Arc;

use anyhow::Result;
use holystone_lab::{Cluster, Options, Process};
use tokio::sync::RwLock;

use crate::common::{controller_command, install_crds, shipped_roles};

const ADMISSION_POLICY: &str = include_str!("../../deploy/chart/policies/claim-size.yaml");
/// A bind that the binder misses waits for its next round.
pub const QUICK_BINDER: &str = "--pvclaimbinder-sync-period=2s";
pub const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];

#[derive(Clone, Copy)]
pub enum SetController {
    Stock,
    Holystone,
}

impl SetController {
    pub fn options(self) -> Options {
        let options = Options::nodes(NODES.len()).controller_manager_flag(QUICK_BINDER);
        match self {
            Self::Stock => options,
            Self::Holystone => {
                options.controller_manager_flag("--controllers=*,-statefulset-controller")
            }
        }
    }
}

#[derive(Clone)]
pub struct Stage {
    pub cluster: Cluster,
    /// A test that takes [`NODES`] away holds it for writing, and every other for reading.
    pub nodes: Arc<RwLock<()>>,
    _controller: Arc<Process>,
}

impl Stage {
    pub async fn start(cluster: Cluster, sets: SetController) -> Result<Self> {
        tokio::try_join!(install_crds(&cluster), cluster.apply(ADMISSION_POLICY))?;
        let controllers = match sets {
            SetController::Stock => "recovery,growth,unstick",
            SetController::Holystone => "recovery,growth,unstick,statefulset",
        };
        // One test's losses must not count against another's.
        let command = controller_command(&cluster, controllers)
            .kubeconfig(shipped_roles(&cluster, "default", controllers).await?)
            .args(["--max-lost-nodes-percent=100", "--retire-abandoned-after=0"]);
        Ok(Self {
            _controller: Arc::new(command.spawn("controller")?),
            cluster,
            nodes: Arc::default(),
        })
    }
}
