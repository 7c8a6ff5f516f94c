//! Removes the node's start-up taint once its disks' PVs exist.

use std::time::Duration;

use holystone_api::Write;
use holystone_api::disk::{LocalDisk, State};
use holystone_api::reason::Reason;
use holystone_runtime::{Error, Next};
use parking_lot::Mutex;
use serde_json::json;

use super::Agent;

const POLL_PERIOD: Duration = Duration::from_millis(250);

/// Holds the UID of the Node that has been dealt with: once per Node, so that an admin can put the taint back.
#[derive(Default)]
pub struct Taint(Mutex<Option<String>>);

impl Taint {
    pub(super) async fn remove(&self, agent: &Agent) -> Result<Next, Error> {
        let config = agent.config();
        let node =
            agent.caches.node().filter(|node| self.0.lock().as_ref() != Some(&node.metadata.uid));
        let Some(node) = node else { return Ok(Next::OnChange) };
        let kept: Vec<_> =
            node.spec.taints.iter().filter(|taint| taint["key"] != config.taint_key).collect();
        if kept.len() < node.spec.taints.len() {
            for disk in agent.own_disks(&config)? {
                let volumes = agent.caches.volumes_by_identity.find(&disk.spec.identity.id)?;
                if is_being_prepared(&disk, volumes.iter().any(|volume| !volume.is_reserved())) {
                    return Ok(Next::After(POLL_PERIOD));
                }
            }
            agent
                .context
                .write(&Write::patch(&*node, json!({ "spec": { "taints": kept } })))
                .await?;
            tracing::info!("removed the taint {}", config.taint_key);
        }
        *self.0.lock() = Some(node.metadata.uid.clone());
        Ok(Next::OnChange)
    }
}

/// Whether it will get a PV with no help. One that waits for an admin must not keep every pod off the node.
fn is_being_prepared(disk: &LocalDisk, has_volume: bool) -> bool {
    let is_on_its_way = matches!(
        disk.status.state,
        State::Found | State::Checking | State::Erasing | State::Available
    );
    let goes_on = disk
        .status
        .waiting
        .as_ref()
        .is_none_or(|wait| matches!(wait.kind(), Reason::Queued | Reason::Refused));
    is_on_its_way && goes_on && !has_volume
}
