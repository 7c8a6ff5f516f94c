//! Views of Kubernetes' own objects. They hold only the fields that Holystone reads, which keeps caches small.

mod claim;
mod node;
mod pod;
mod volume;

pub use claim::{Claim, ClaimResources, ClaimSpec, ClaimStatus};
use jiff::Timestamp;
pub use node::{Node, NodeInfo, NodeSelector, NodeSelectorTerm, NodeSpec, NodeStatus, Requirement};
pub use pod::{
    ClaimSource, ContainerState, ContainerStatus, Pod, PodSpec, PodStatus, PodVolume, StateDetail,
};
use serde::Deserialize;
pub use volume::{
    ClaimRef, Class, NodeAffinity, PathSource, Phase, Volume, VolumeSpec, VolumeStatus,
};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    #[serde(deserialize_with = "crate::time::optional")]
    pub last_transition_time: Option<Timestamp>,
}

/// The condition of that type, if it holds.
pub fn true_condition<'a>(conditions: &'a [Condition], r#type: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.r#type == r#type && condition.status == "True")
}

/// The `storage` entry of a resource list.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Storage {
    pub storage: Option<String>,
}

impl Storage {
    pub fn bytes(&self) -> Option<u64> {
        crate::quantity::parse(self.storage.as_deref()?).ok()
    }
}
