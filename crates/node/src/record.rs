//! The one builder of `ErasureRecord`s.

use std::ops::Range;

use holystone_api::Write;
use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{ClaimRef, Volume};
use holystone_api::record::{Outcome, RecordSpec};
use jiff::Timestamp;

use crate::Evidence;

/// Whose data a record is about.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subject {
    pub node: Option<String>,
    pub disk: Option<String>,
    pub identity: Option<String>,
    pub path: Option<String>,
    pub volume: Option<String>,
    pub volume_uid: Option<String>,
    pub claim: Option<ClaimRef>,
    /// The method that was asked for. The record of a finished erasure has the one that was used.
    pub method: Option<String>,
}

impl Subject {
    pub fn of_disk(disk: &LocalDisk) -> Self {
        Self {
            node: Some(disk.spec.node.clone()),
            disk: Some(disk.metadata.name.clone()),
            identity: Some(disk.spec.identity.id.clone()),
            path: Some(disk.spec.path.clone()),
            volume: disk.status.persistent_volume.clone(),
            claim: disk.status.claim.clone(),
            ..Self::default()
        }
    }

    /// Takes the path, name, UID and claim from a PV.
    pub fn with_volume(self, volume: &Volume) -> Self {
        Self {
            path: volume.path().map(str::to_owned),
            volume: Some(volume.metadata.name.clone()),
            volume_uid: Some(volume.metadata.uid.clone()),
            claim: volume.claim().cloned(),
            ..self
        }
    }
}

impl Evidence {
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Erased { .. } => Outcome::Erased,
            Self::Failed { .. } => Outcome::Failed,
            Self::Cancelled(_) => Outcome::Abandoned,
            Self::NotErased(_) => Outcome::NotErased,
        }
    }
}

/// `occasion` gives the record its name, and must come out the same after a crash; see [`RecordSpec::create`].
pub fn record(
    subject: &Subject,
    evidence: &Evidence,
    time: Range<Timestamp>,
    occasion: &[&str],
) -> Write {
    let Subject { node, disk, identity, path, volume, volume_uid, claim, method } = subject.clone();
    let mut spec = RecordSpec {
        node,
        disk,
        identity,
        path,
        persistent_volume: volume,
        volume_uid,
        claim,
        method,
        data_may_remain: Some(true),
        message: Some(evidence.message().to_owned()).filter(|message| !message.is_empty()),
        ..RecordSpec::new(evidence.outcome(), time.start, time.end)
    };
    if let Evidence::Erased { erasure, .. } = evidence {
        spec.identity.get_or_insert_with(|| erasure.identity.clone());
        spec.method = Some(erasure.method.clone());
        spec.check = Some(erasure.check.clone());
        spec.data_may_remain = Some(erasure.data_may_remain);
        spec.bytes = Some(erasure.bytes);
        spec.files = Some(erasure.files);
    }
    spec.create(occasion)
}

#[cfg(test)]
mod tests {
    use holystone_api::Operation;
    use holystone_api::recycling::Erasure;

    use super::*;

    #[test]
    fn only_a_reported_erasure_says_that_no_data_remains() {
        let erasure = Erasure { method: "zero".into(), ..Erasure::default() };
        let subject = Subject { method: Some("discard".into()), ..Subject::default() };
        let erased = Evidence::Erased { erasure, notes: String::new() };
        for (evidence, outcome, method, remains) in [
            (erased, "Erased", "zero", false),
            (Evidence::failed("why"), "Failed", "discard", true),
            (Evidence::Cancelled("why".into()), "Abandoned", "discard", true),
            (Evidence::NotErased("why".into()), "NotErased", "discard", true),
        ] {
            let write = record(&subject, &evidence, Timestamp::MIN..Timestamp::MAX, &[]);
            let Operation::Create(body) = write.operation else { panic!("{write}") };
            let spec = &body["spec"];
            assert!(spec["outcome"] == outcome && spec["method"] == method, "{spec}");
            assert!(spec["dataMayRemain"] == remains && (spec["message"] == "why") == remains);
        }
    }
}
