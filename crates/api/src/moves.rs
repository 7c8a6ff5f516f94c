//! `VolumeMove`: takes claims to other volumes, with their data. docs/moves.md has the steps.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::kubernetes::{ClaimRef, Pod};
use crate::{Meta, Wait, Write, crd, names, object};

/// It has no namespace, so tenants cannot make one. Deleting it cancels it, unless it has begun to switch.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct VolumeMove {
    pub metadata: Meta,
    pub spec: MoveSpec,
    #[serde(default)]
    pub status: MoveStatus,
}
object!(VolumeMove, crd::API_VERSION, "VolumeMove", "volumemoves");

/// What is moved, and where to. It cannot be changed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct MoveSpec {
    pub namespace: String,
    /// They must be on one node.
    pub claims: Vec<String>,
    /// The node. Without it the scheduler chooses another one.
    pub to: Option<String>,
    /// The StorageClass of the new volumes. Without it each keeps its own.
    pub class: Option<String>,
    /// The bytes of each new filesystem. Without it each is as large as the old one.
    pub size: Option<u64>,
    /// In bytes per second.
    pub bandwidth: Option<u64>,
}

impl MoveSpec {
    /// For a pod of its namespace.
    pub fn is_used_by(&self, pod: &Pod) -> bool {
        pod.claim_names().any(|name| self.claims.iter().any(|it| it == name))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MoveStatus {
    pub stage: Stage,
    /// When it entered this stage.
    #[serde(default, deserialize_with = "crate::time::optional")]
    pub since: Option<Timestamp>,
    pub waiting: Option<Wait>,
    /// Why it was given up.
    pub failure: Option<String>,
    #[serde(rename = "namespaceUID")]
    pub namespace_uid: String,
    pub source_node: String,
    pub target_node: String,
    /// From then on a claim that is deleted counts as deleted by the move, and is made again.
    pub has_stopped_pods: bool,
    pub volumes: Vec<MovedVolume>,
    /// Written by the agent of the source's node alone.
    pub source: Source,
    /// Written by the agent of the target's node alone.
    pub target: Target,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Stage {
    #[default]
    Requested,
    Placing,
    Copying,
    Stopping,
    Checking,
    Switching,
    Done,
    Cancelling,
    Cancelled,
}

impl Stage {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Done | Self::Cancelled)
    }

    /// Only then does an agent listen, or write to a target.
    pub fn involves_agents(self) -> bool {
        matches!(self, Self::Copying | Self::Stopping | Self::Checking)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MovedVolume {
    /// As it was before the move.
    pub claim: ClaimRef,
    /// The old PV.
    pub source: String,
    /// The new PV.
    pub target: String,
    /// Of the claim, in Holystone's namespace, that has the new PV until the switch.
    #[serde(rename = "temporaryClaimUID")]
    pub temporary_claim_uid: String,
    pub class: String,
    /// What the new PV must have.
    pub bytes: u64,
    /// The claim as it is made again, but for its volume, as JSON.
    pub successor: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    /// Made for this move. The private half never leaves the agent's memory.
    pub public_key: String,
    pub address: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Target {
    pub public_key: String,
    /// Set before the first write. While it is set, the new volumes are not released.
    pub is_writing: bool,
    /// The last pass that has ended for all volumes.
    pub copied: Option<Pass>,
    /// Received since the agent took the move up.
    pub bytes: u64,
    /// Renewed while it writes, to show that the agent still runs.
    #[serde(default, deserialize_with = "crate::time::optional")]
    pub seen_at: Option<Timestamp>,
    pub problem: Option<String>,
    /// Of the present pass.
    pub failures: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Pass {
    First,
    Last,
}

impl VolumeMove {
    /// The names of its temporary claims begin with it.
    pub fn placeholder_name(&self) -> String {
        format!("move-{}", names::digest(&[&self.metadata.uid]))
    }

    pub fn report(&self, status: Value) -> Write {
        Write::patch(self, json!({ "status": status }))
    }

    /// The pass that the target's agent has to make now. The last one includes the check.
    pub fn due_pass(&self) -> Option<Pass> {
        match (self.status.stage, self.status.target.copied) {
            _ if self.metadata.is_terminating() => None,
            (Stage::Copying, None) => Some(Pass::First),
            (Stage::Checking, None | Some(Pass::First)) => Some(Pass::Last),
            _ => None,
        }
    }
}
