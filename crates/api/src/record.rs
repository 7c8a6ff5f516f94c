//! `ErasureRecord`: what was done to one volume's data. It outlives the PV.

mod chain;
mod details;

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::chain::{ChainSpec, RecordChain, Signed};
pub use self::details::{Details, FullRecord, FullSpec, Level, request_note, requester};
use crate::kubernetes::ClaimRef;
use crate::write::without_nulls;
use crate::{Meta, Object, Write, crd, duration, names, object};

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ErasureRecord {
    pub metadata: Meta,
    pub spec: RecordSpec,
}
object!(ErasureRecord, crd::API_VERSION, "ErasureRecord", "erasurerecords");

/// One erasure, or the reason that there was none.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecordSpec {
    pub outcome: Outcome,
    #[serde(deserialize_with = "crate::time::required")]
    pub started_at: Timestamp,
    #[serde(deserialize_with = "crate::time::required")]
    pub finished_at: Timestamp,
    pub node: Option<String>,
    /// The LocalDisk, if the volume had one.
    pub disk: Option<String>,
    pub identity: Option<String>,
    pub path: Option<String>,
    pub persistent_volume: Option<String>,
    #[serde(rename = "volumeUID")]
    pub volume_uid: Option<String>,
    /// The claim whose data it was.
    pub claim: Option<ClaimRef>,
    /// What was really done, which may be more than what was asked for.
    pub method: Option<String>,
    /// How the result was checked.
    pub check: Option<String>,
    /// The method does not overwrite or remove everything, or its result was not checked.
    pub data_may_remain: Option<bool>,
    pub bytes: Option<u64>,
    pub files: Option<u64>,
    /// The cause of a failure, or the end of a cleaner command's output.
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Outcome {
    Erased,
    Failed,
    /// Stopped midway because it was no longer wanted.
    Abandoned,
    /// The disk was given up with its data on it.
    NotErased,
}

impl RecordSpec {
    pub fn new(outcome: Outcome, started_at: Timestamp, finished_at: Timestamp) -> Self {
        Self {
            outcome,
            started_at,
            finished_at,
            node: None,
            disk: None,
            identity: None,
            path: None,
            persistent_volume: None,
            volume_uid: None,
            claim: None,
            method: None,
            check: None,
            data_may_remain: None,
            bytes: None,
            files: None,
            message: None,
        }
    }

    /// `occasion` tells this record from the volume's others. It must come out the same after a crash, so that a
    /// repeated write meets AlreadyExists instead of leaving two records.
    pub fn create(&self, occasion: &[&str]) -> Write {
        FullSpec::new(self.clone(), Details::default()).create(occasion)
    }
}

impl FullSpec {
    /// See [`RecordSpec::create`].
    pub fn create(&self, occasion: &[&str]) -> Write {
        let RecordSpec { persistent_volume, disk, node, .. } = &self.base;
        let subject = persistent_volume.as_deref().or(disk.as_deref()).unwrap_or("volume");
        let name = format!("{}-{}", names::shortened(subject, 100), names::digest(occasion));
        let agent = node.as_deref().filter(|_| disk.is_some());
        let metadata =
            json!({ "name": name, "labels": { names::NODE: agent.map(names::label_value) } });
        Write::create(
            ErasureRecord::KIND,
            without_nulls(json!({ "metadata": metadata, "spec": self })),
        )
    }
}

/// How long records are kept, and how many.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub max_age: Duration,
    pub max_count: usize,
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_age: Duration::from_secs(365 * 24 * 3600), max_count: 1000 }
    }
}

impl Retention {
    /// Deletes the records that are too old, and the oldest of those that are too many.
    pub fn prune(self, mut records: Vec<ErasureRecord>, now: Timestamp) -> Vec<Write> {
        records.sort_by_key(|record| std::cmp::Reverse(record.spec.finished_at));
        let expired = |(newer, record): &(usize, &ErasureRecord)| {
            *newer >= self.max_count
                || duration::between(record.spec.finished_at, now) > self.max_age
        };
        records
            .iter()
            .enumerate()
            .filter(expired)
            .map(|(_, record)| Write::delete(record))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_go_by_age_and_by_count() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let record = |second| ErasureRecord {
            metadata: Meta { name: format!("r{second}"), ..Meta::default() },
            spec: RecordSpec::new(Outcome::Erased, at(0), at(second)),
        };
        let pruned = |max_age, max_count| {
            let retention = Retention { max_age: Duration::from_secs(max_age), max_count };
            let writes = retention.prune([20, 10, 30].map(record).into(), at(40));
            writes.into_iter().map(|write| write.target.name).collect::<Vec<_>>()
        };
        assert_eq!(pruned(25, 9), ["r10"]);
        assert_eq!(pruned(99, 1), ["r20", "r10"]);
        assert!(pruned(30, 3).is_empty());
    }
}
