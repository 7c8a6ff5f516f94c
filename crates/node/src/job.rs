//! A cleanup Job, as the agent and `handback` read it.

use holystone_api::kubernetes::{Condition, Volume, true_condition};
use holystone_api::release::{Release, ReleaseState};
use holystone_api::{Meta, Object, Operation, Write, names, object};
use jiff::Timestamp;
use serde::Deserialize;

pub const START_TIME: &str = "start-time";
pub const VOLUME_UID: &str = "pvuuid";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Job {
    pub metadata: Meta,
    status: JobStatus,
}
object!(Job, "batch/v1", "Job", "jobs");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct JobStatus {
    succeeded: u32,
    conditions: Vec<Condition>,
}

pub fn permit_token(volume_uid: &str, started_at: Timestamp) -> String {
    format!("{volume_uid}@{started_at}")
}

impl Job {
    pub fn has_succeeded(&self) -> bool {
        self.status.succeeded > 0
    }

    pub fn failure(&self) -> Option<&str> {
        true_condition(&self.status.conditions, "Failed")
            .map(|condition| condition.message.as_str())
    }

    pub fn is_active(&self) -> bool {
        !self.has_succeeded() && self.failure().is_none()
    }

    pub fn started_at(&self) -> Option<Timestamp> {
        self.metadata.annotation(START_TIME)?.parse().ok()
    }

    /// Whether it was made for this release of this PV. No other Job's result means anything.
    pub fn serves(&self, release: &Release) -> bool {
        let state = self
            .metadata
            .annotation(names::RELEASE)
            .and_then(|text| serde_json::from_str::<ReleaseState>(text).ok());
        self.metadata.label(VOLUME_UID) == Some(&release.volume_uid)
            && state.is_some_and(|state| state.release == *release)
    }

    /// What its pods must find in the disk's permit.
    #[doc(hidden)]
    pub fn permit_token(&self) -> Option<String> {
        Some(permit_token(self.metadata.label(VOLUME_UID)?, self.started_at()?))
    }

    #[doc(hidden)]
    pub fn created_by(write: &Write) -> Option<Self> {
        match &write.operation {
            Operation::Create(body) if write.target.kind == Self::KIND => {
                Self::deserialize(body).ok()
            }
            _ => None,
        }
    }

    pub fn is_static_provisioners_for(&self, volume: &Volume) -> bool {
        self.metadata.label(VOLUME_UID) == Some(&volume.metadata.uid)
            && self.metadata.annotation(names::RELEASE).is_none()
    }
}
