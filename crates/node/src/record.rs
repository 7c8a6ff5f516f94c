//! The one builder of `ErasureRecord`s.

use std::ops::Range;

use holystone_api::Write;
use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{ClaimRef, Volume};
use holystone_api::record::{Details, FullSpec, Outcome, RecordSpec, requester};
use jiff::Timestamp;

use crate::Evidence;
use crate::account::VERSION;

/// Keeps a record small, whatever a cleaner command or a pod has printed.
const LONGEST_MESSAGE: usize = 6 << 10;

/// What set off the erasure, or had the data given up. Its names are stored.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// The claim was deleted, and the volume's policy asked for it.
    Released,
    /// `holystone reclaim`, with its user if that is known.
    Reclaim(Option<String>),
    DiskErase(Option<String>),
    /// `newDisks: erase`.
    NewDisk,
    DiskForget(Option<String>),
    /// Recovery gave the disk or its node up.
    Lost,
}

impl Cause {
    /// For a volume that its policy has erased, after this many runs of `holystone reclaim`.
    pub fn of_release(volume: &Volume, claim_uid: &str, reclaim_requests: u32) -> Self {
        match reclaim_requests {
            0 => Self::Released,
            _ => Self::Reclaim(requester(&volume.metadata, claim_uid)),
        }
    }

    fn name_and_user(self) -> (&'static str, Option<String>) {
        match self {
            Self::Released => ("Released", None),
            Self::Reclaim(user) => ("Reclaim", user),
            Self::DiskErase(user) => ("DiskErase", user),
            Self::NewDisk => ("NewDisk", None),
            Self::DiskForget(user) => ("DiskForget", user),
            Self::Lost => ("Lost", None),
        }
    }
}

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
    cause: Cause,
    time: Range<Timestamp>,
    occasion: &[&str],
) -> Write {
    let Subject { node, disk, identity, path, volume, volume_uid, claim, method } = subject.clone();
    let message = evidence.message();
    let message = &message[..message.floor_char_boundary(LONGEST_MESSAGE)];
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
        message: Some(message.to_owned()).filter(|message| !message.is_empty()),
        ..RecordSpec::new(evidence.outcome(), time.start, time.end)
    };
    if let Evidence::Erased { erasure, .. } = evidence {
        spec.identity.get_or_insert_with(|| erasure.identity.clone());
        spec.method = Some(erasure.method.clone());
        spec.check = Some(erasure.check.clone());
        spec.data_may_remain = Some(erasure.data_may_remain);
        // The API server takes no larger number.
        [spec.bytes, spec.files] =
            [erasure.bytes, erasure.files].map(|it| Some(it.min(i64::MAX as u64)));
    }
    let (stated, (cause, user)) =
        (evidence.stated().cloned().unwrap_or_default(), cause.name_and_user());
    let mut details = Details::default();
    (details.level, details.model, details.serial) = (stated.level, stated.model, stated.serial);
    let own_version = (spec.outcome != Outcome::Erased).then(|| VERSION.to_owned());
    details.tool_version = stated.tool_version.or(own_version);
    (details.cause, details.requested_by) = (Some(cause.to_owned()), user);
    let mut spec = FullSpec::new(spec, details);
    spec.details.level = Some(spec.level());
    spec.create(occasion)
}

#[cfg(test)]
mod tests {
    use holystone_api::Operation;
    use holystone_api::record::Level;
    use holystone_api::recycling::Erasure;

    use super::*;
    use crate::Stated;

    #[test]
    fn only_a_reported_erasure_says_that_no_data_remains() {
        let erasure = Erasure { method: "zero".into(), ..Erasure::default() };
        let subject = Subject { method: Some("discard".into()), ..Subject::default() };
        let erased = Evidence::Erased { erasure, notes: String::new(), stated: Stated::default() };
        for (evidence, outcome, method, remains) in [
            (erased, "Erased", "zero", false),
            (Evidence::failed("why"), "Failed", "discard", true),
            (Evidence::Cancelled("why".into()), "Abandoned", "discard", true),
            (Evidence::NotErased("why".into()), "NotErased", "discard", true),
        ] {
            let write =
                record(&subject, &evidence, Cause::Released, Timestamp::MIN..Timestamp::MAX, &[]);
            let Operation::Create(body) = write.operation else { panic!("{write}") };
            let spec = &body["spec"];
            assert!(spec["outcome"] == outcome && spec["method"] == method, "{spec}");
            assert!(spec["dataMayRemain"] == remains && (spec["message"] == "why") == remains);
        }
    }

    #[test]
    fn a_stated_level_counts_only_for_an_erasure_that_leaves_nothing() {
        let stated = Stated {
            level: Some(Level::KeyDestroyed),
            serial: Some("S1".into()),
            ..Stated::default()
        };
        let erased = |data_may_remain| Evidence::Erased {
            erasure: Erasure { data_may_remain, ..Erasure::default() },
            notes: String::new(),
            stated: stated.clone(),
        };
        let failed = Evidence::Failed {
            kind: None,
            message: String::new(),
            destroyed: true,
            stated: stated.clone(),
        };
        for (evidence, level) in
            [(erased(false), "KeyDestroyed"), (erased(true), "None"), (failed, "None")]
        {
            let cause = Cause::DiskErase(Some("ada".into()));
            let write =
                record(&Subject::default(), &evidence, cause, Timestamp::MIN..Timestamp::MAX, &[]);
            let Operation::Create(body) = write.operation else { panic!("{write}") };
            let facts = ["level", "serial", "cause", "requestedBy"]
                .map(|field| body["spec"][field].clone());
            assert_eq!(facts, [level, "S1", "DiskErase", "ada"]);
        }
    }
}
