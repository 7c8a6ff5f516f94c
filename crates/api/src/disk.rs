//! `LocalDisk`: what the agent knows of one disk. It outlives the disk's PVs and its Node.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::kubernetes::{ClaimRef, Volume};
use crate::record::{Outcome, RecordSpec};
use crate::release::Release;
use crate::write::without_nulls;
use crate::{Meta, Object, Wait, Write, crd, names, object};

/// It has no status subresource, so that one write can take an admin's decision and act on it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct LocalDisk {
    pub metadata: Meta,
    pub spec: DiskSpec,
    #[serde(default)]
    pub status: DiskStatus,
}
object!(LocalDisk, crd::API_VERSION, "LocalDisk", "localdisks");

/// Which disk this is, and what an admin has decided about it.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiskSpec {
    pub node: String,
    pub storage_class: String,
    /// Where the node has it.
    pub path: String,
    /// Where the agent has it.
    pub agent_path: String,
    pub identity: Identity,
    /// A cordoned disk is offered to no new claim.
    #[serde(default)]
    pub cordoned: bool,
    /// Set by `holystone disk`, and removed by the agent when it acts on it or refuses it.
    pub decision: Option<Decision>,
}

/// Tells one disk from another, whatever path leads to it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct Identity {
    pub kind: DiskKind,
    pub id: String,
    /// A weak identity may change at a reboot, or be shared by another disk.
    #[serde(default)]
    pub weak: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum DiskKind {
    Device,
    Mount,
    Folder,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub action: DecidedAction,
    /// The last claim when the decision was taken. It does not apply to the data of a later one.
    #[serde(rename = "claimUID", default)]
    pub claim_uid: String,
    /// With Adopt: the only claim that may have the disk.
    pub reserve_for: Option<ClaimRef>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum DecidedAction {
    Erase,
    Adopt,
}

/// What the agent last saw and did.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DiskStatus {
    pub state: State,
    pub contents: Contents,
    /// When it entered this state.
    #[serde(default, deserialize_with = "crate::time::optional")]
    pub since: Option<Timestamp>,
    /// The size that its PV offers.
    pub capacity: Option<String>,
    pub size_bytes: Option<u64>,
    /// Its PV, or the last one that it had.
    pub persistent_volume: Option<String>,
    /// When its PV became Available. A later time on the PV shows that it was claimed unseen.
    #[serde(default, deserialize_with = "crate::time::optional")]
    pub available_since: Option<Timestamp>,
    /// The last claim to have it, until it is erased.
    pub claim: Option<ClaimRef>,
    /// While it is Adopted: the only claim that may have it.
    pub reserved_for: Option<ClaimRef>,
    /// The identities of other entries that lead to its storage. They stay off limits while it is Missing.
    pub overlaps: Vec<String>,
    /// An erasure was stopped midway, so part of the data is gone.
    pub damaged: bool,
    pub waiting: Option<Wait>,
    pub progress: Option<Progress>,
    pub erasure: Option<Erasure>,
    /// Owner, mode and extended attributes of its root when it was first found, as JSON.
    pub root_attributes: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
pub enum State {
    #[default]
    Found,
    Checking,
    Available,
    Bound,
    Released,
    Held,
    Retained,
    Erasing,
    Quarantined,
    Cordoned,
    Missing,
}

/// The dirty mark: everything but Clean is dirty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Contents {
    /// Not looked at yet.
    #[default]
    Unknown,
    /// Checked or erased, and open to no claim since.
    Clean,
    /// It was clean, but has since been out of sight or in other hands.
    Doubted,
    /// Clean when it was offered, and no claim has been seen.
    Offered,
    /// Offered with its data, by an admin's decision.
    Adopted,
    /// A claim has had it.
    Used,
    /// It holds data that no known claim wrote.
    Unexplained,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// For people, such as `42%, 3m left`.
    pub summary: String,
    pub done_bytes: u64,
    pub total_bytes: u64,
    pub files: u64,
}

/// An erasure that has begun.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Erasure {
    /// Absent if an admin or the class ordered it for a disk with no PV.
    pub release: Option<Release>,
    /// The claim whose data it is.
    pub claim: Option<ClaimRef>,
    /// An admin ordered it, so neither Retain nor an undo period stops it.
    #[serde(default)]
    pub ordered: bool,
    pub method: String,
    #[serde(deserialize_with = "crate::time::required")]
    pub started_at: Timestamp,
    /// Set once it has passed its check.
    #[serde(default, deserialize_with = "crate::time::optional")]
    pub finished_at: Option<Timestamp>,
    /// Some data is, or may be, gone already.
    #[serde(default)]
    pub destroyed: bool,
    /// Where a restart goes on, as JSON.
    pub checkpoint: Option<String>,
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub message: String,
    pub count: u32,
    #[serde(deserialize_with = "crate::time::required")]
    pub retry_at: Timestamp,
    /// The release's count of `holystone reclaim` requests at the time. A higher one retries at once.
    #[serde(default)]
    pub reclaim_requests: u32,
}

impl DiskSpec {
    pub fn new(node: &str, identity: Identity, class: &str, path: &str, agent_path: &str) -> Self {
        Self {
            node: node.to_owned(),
            storage_class: class.to_owned(),
            path: path.to_owned(),
            agent_path: agent_path.to_owned(),
            identity,
            cordoned: false,
            decision: None,
        }
    }
}

impl Identity {
    /// The disk behind one of the agent's PVs.
    pub fn of(volume: &Volume) -> Option<Self> {
        serde_json::from_str(volume.metadata.annotation(names::DISK_IDENTITY)?).ok()
    }
}

impl LocalDisk {
    /// The same for one disk on one node however it is reached, so the API server itself refuses a second object.
    pub fn name_for(node: &str, identity: &Identity) -> String {
        format!("{}-{}", names::shortened(node, 46), names::digest(&[node, &identity.id]))
    }

    pub fn create(spec: &DiskSpec, status: &DiskStatus) -> Write {
        let labels = json!({ names::NODE: names::label_value(&spec.node) });
        let metadata =
            json!({ "name": Self::name_for(&spec.node, &spec.identity), "labels": labels });
        Write::create(
            Self::KIND,
            without_nulls(json!({ "metadata": metadata, "spec": spec, "status": status })),
        )
    }

    /// A record about this disk and its last claim, to which the caller adds what was done.
    #[deprecated(note = "Holystone builds its records in holystone-node")]
    pub fn record(
        &self,
        outcome: Outcome,
        started_at: Timestamp,
        finished_at: Timestamp,
    ) -> RecordSpec {
        RecordSpec {
            node: Some(self.spec.node.clone()),
            disk: Some(self.metadata.name.clone()),
            identity: Some(self.spec.identity.id.clone()),
            path: Some(self.spec.path.clone()),
            persistent_volume: self.status.persistent_volume.clone(),
            claim: self.status.claim.clone(),
            ..RecordSpec::new(outcome, started_at, finished_at)
        }
    }
}
