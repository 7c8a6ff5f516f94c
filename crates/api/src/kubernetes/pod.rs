use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Condition, true_condition};
use crate::{Meta, object};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta,
    pub spec: PodSpec,
    pub status: PodStatus,
}
object!(Pod, "v1", "Pod", "pods");

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    pub termination_grace_period_seconds: Option<i64>,
    pub volumes: Vec<PodVolume>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodVolume {
    pub name: String,
    pub persistent_volume_claim: Option<ClaimSource>,
    pub ephemeral: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSource {
    pub claim_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub reason: String,
    pub message: String,
    #[serde(deserialize_with = "crate::time::optional")]
    pub start_time: Option<Timestamp>,
    pub conditions: Vec<Condition>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub restart_count: i32,
    pub state: ContainerState,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub waiting: Option<Box<StateDetail>>,
    pub running: Option<Box<StateDetail>>,
    pub terminated: Option<Box<StateDetail>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StateDetail {
    pub reason: String,
    pub message: String,
    pub exit_code: i32,
    #[serde(deserialize_with = "crate::time::optional")]
    pub started_at: Option<Timestamp>,
    #[serde(deserialize_with = "crate::time::optional")]
    pub finished_at: Option<Timestamp>,
}

impl Pod {
    /// The claims that it names itself; a generic ephemeral volume names none.
    pub fn claim_names(&self) -> impl Iterator<Item = &str> {
        self.spec
            .volumes
            .iter()
            .filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.as_str()))
    }

    /// Those, and the claims that are made for its ephemeral volumes.
    pub fn all_claim_names(&self) -> impl Iterator<Item = String> {
        self.claim_names().map(String::from).chain(self.ephemeral_claim_names())
    }

    /// The keys of all those claims.
    #[doc(hidden)]
    pub fn claim_keys(&self) -> Vec<String> {
        self.all_claim_names().map(|name| crate::key(&self.metadata.namespace, &name)).collect()
    }

    pub fn ephemeral_claim_names(&self) -> impl Iterator<Item = String> {
        let ephemeral = self.spec.volumes.iter().filter(|volume| volume.ephemeral.is_some());
        ephemeral.map(|volume| format!("{}-{}", self.metadata.name, volume.name))
    }

    pub fn is_ready(&self) -> bool {
        self.status.phase == "Running" && true_condition(&self.status.conditions, "Ready").is_some()
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }
}
