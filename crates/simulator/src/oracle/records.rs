//! Each erasure has a record, no record claims more than was done, and the chains are whole.

use std::collections::BTreeSet;

use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::Phase;
use holystone_api::record::{ErasureRecord, Outcome, RecordChain, RecordSpec, Signed};
use holystone_api::{Object, names};
use holystone_erase::Report;
use holystone_ledger::bundle::Entry;
use holystone_ledger::{Audit, Trouble};
use holystone_runtime::Clock;
use jiff::Timestamp;

use super::{Checked, Invariant, Oracle};
use crate::machines::{disk_with, known_as};
use crate::world::World;

/// One that has finished, whether or not Holystone heard of that.
pub struct Erasure {
    report: Report,
    claim: String,
    at: Timestamp,
    /// The UID of its recycler pod.
    pod: Option<String>,
    may_lack_record: bool,
}

impl Oracle {
    /// For the disk's erasures up to its next claim.
    pub(super) fn excuse_missing_record(&mut self, id: &str) {
        self.disk(id).may_lack_record = true;
        for erasure in &mut self.erasures {
            erasure.may_lack_record |= disk_with(&erasure.report.identity.id) == id;
        }
    }
}

impl World {
    pub fn note_erasure(&mut self, report: Report, pod: Option<String>) {
        let disk = self.oracle.disk(disk_with(&report.identity.id));
        let (claim, may_lack_record) = (disk.claim.clone(), disk.may_lack_record);
        self.oracle.erasures.push(Erasure {
            report,
            claim,
            at: self.clock.now(),
            pod,
            may_lack_record,
        });
    }

    pub(super) fn check_record(&self, record: &ErasureRecord) -> Checked {
        let spec = &record.spec;
        let is_described = |Erasure { report, at, .. }: &Erasure| {
            (spec.started_at..=spec.finished_at).contains(at)
                && subject_of(spec).as_ref() == Some(&report.identity.id)
                && spec.method == Some(report.action.to_string())
                && spec.check == Some(report.check.to_string())
                && spec.bytes == Some(report.bytes)
        };
        if spec.outcome != Outcome::Erased || self.oracle.erasures.iter().any(is_described) {
            return Ok(());
        }
        Invariant::TrueRecords.broken(format!("no erasure was as {} says", record.metadata.name))
    }

    /// The simulated agents keep no key across a restart, so a new one is in order.
    pub(super) fn check_chains(&self) -> Checked {
        let mut audit = Audit::default();
        for record in self.server.all::<ErasureRecord>() {
            let [text, signature] =
                [names::STATEMENT, names::SIGNATURE].map(|name| record.metadata.annotation(name));
            let Some((text, signature)) = text.zip(signature) else {
                return Invariant::TrueRecords.broken(format!("{} is not signed", record.name()));
            };
            audit.add(&Entry::Record(Signed::new(text.into(), signature.into())));
        }
        for RecordChain { spec, .. } in self.server.all() {
            spec.pending.iter().for_each(|pending| audit.add(&Entry::Record(pending.clone())));
            audit.add(&Entry::Head(spec.head.clone()));
        }
        let problem = audit.finish().problems.into_iter().find(|it| it.trouble != Trouble::NewKey);
        problem.map_or(Ok(()), |problem| Invariant::TrueRecords.broken(format!("{problem:?}")))
    }

    /// Whether a record says that the disk was erased, at that time or later.
    pub(super) fn is_recorded_as_erased(&self, id: &str, since: Timestamp) -> bool {
        self.server.all().any(|ErasureRecord { spec, .. }| {
            spec.outcome == Outcome::Erased
                && spec.finished_at >= since
                && subject_of(spec).as_deref() == Some(id)
        })
    }

    /// At rest. An erasure whose end Holystone missed is done again or given up, and has one record in all.
    pub(super) fn check_all_recorded(&self) -> Checked {
        let mut seen = BTreeSet::new();
        let first = self
            .oracle
            .erasures
            .iter()
            .filter(|it| seen.insert((&it.report.identity.id, &it.claim)));
        for Erasure { report, claim, at, pod, may_lack_record } in first {
            let id = disk_with(&report.identity.id);
            let has_record = self.server.all().any(|ErasureRecord { spec, .. }| {
                let subject = subject_of(spec).or(spec.persistent_volume.clone());
                let is_for_claim = spec.claim.as_ref().is_some_and(|it| it.uid == *claim);
                spec.finished_at >= *at
                    && (is_for_claim || subject.is_some_and(|it| disk_with(&it) == id))
            });
            let is_pending = self.server.all().any(|disk: &LocalDisk| {
                known_as(&disk.spec.node, &disk.spec.identity.id) == report.identity.id
                    && disk.status.erasure.is_some()
            });
            // A forced recycler pod can finish after its attempt has failed, and one that has vanished may never be seen.
            let has_failed = self.volume_of(id).is_some_and(|it| it.status.phase == Phase::Failed);
            let is_left_to_admin = pod.as_ref().is_some_and(|pod| {
                self.oracle.vanished_pods.contains(pod)
                    || (has_failed && self.oracle.forced_pods.contains(pod))
            });
            if !has_record && !is_pending && !is_left_to_admin && !may_lack_record {
                return Invariant::TrueRecords.broken(format!("the erasure of {id} has no record"));
            }
        }
        Ok(())
    }
}

fn subject_of(record: &RecordSpec) -> Option<String> {
    Some(known_as(record.node.as_deref().unwrap_or_default(), record.identity.as_ref()?))
}
