//! The reasons for which a set waits, and what an admin can do about each.

use holystone_api::kubernetes::{Claim, Pod};
use holystone_api::{Object, OwnerReference, Wait};

use super::Revision;
use super::history::Revisions;
use super::roster::{Health, Roster};
use crate::statefulset::{Ordinal, StatefulSet, revision_of};

const LABEL_LIMIT: usize = 63;
/// The label limit, less a hyphen and the longest hash or ordinal.
const SAFE_NAME_LENGTH: usize = LABEL_LIMIT - 11;

/// The reasons of the [`super::WAITING`] condition.
pub struct Reason;

impl Reason {
    pub const POD_NOT_READY: &str = "PodNotReady";
    pub const POD_NOT_AVAILABLE: &str = "PodNotAvailable";
    pub const POD_TERMINATING: &str = "PodTerminating";
    pub const POD_NAME_TAKEN: &str = "PodNameTaken";
    pub const CLAIM_TERMINATING: &str = "ClaimTerminating";
    pub const CLAIM_STALE: &str = "ClaimStale";
    pub const NAME_TOO_LONG: &str = "NameTooLong";
    pub const UNSUPPORTED: &str = "Unsupported";
    pub const QUOTA_EXCEEDED: &str = "QuotaExceeded";
    pub const FAILED_CREATE: &str = "FailedCreate";
    pub const FAILED_UPDATE: &str = "FailedUpdate";
    pub const FAILED_DELETE: &str = "FailedDelete";
    pub const INVALID_ANNOTATION: &str = "InvalidAnnotation";

    /// Those of the first release; the length is part of its type.
    pub const ALL: [&str; 12] = [
        Self::POD_NOT_READY,
        Self::POD_NOT_AVAILABLE,
        Self::POD_TERMINATING,
        Self::POD_NAME_TAKEN,
        Self::CLAIM_TERMINATING,
        Self::CLAIM_STALE,
        Self::NAME_TOO_LONG,
        Self::UNSUPPORTED,
        Self::QUOTA_EXCEEDED,
        Self::FAILED_CREATE,
        Self::FAILED_UPDATE,
        Self::FAILED_DELETE,
    ];
}

/// For a member that is not available.
pub fn for_pod(roster: &Roster, ordinal: Ordinal, pod: &Pod, revisions: &Revisions) -> Wait {
    let (set, name, namespace) = (roster.set, pod.name(), &pod.metadata.namespace);
    let look = format!("see: kubectl -n {namespace} describe pod {name}");
    match roster.health(pod) {
        Health::Terminating | Health::Ended => Wait::new(
            Reason::POD_TERMINATING,
            format!("waiting for pod {name} to go{}; {look}", held_by(pod)),
        ),
        Health::Settling | Health::Available => Wait::new(
            Reason::POD_NOT_AVAILABLE,
            format!("waiting for pod {name} to stay ready for {} s", set.spec.min_ready_seconds),
        ),
        Health::NotReady => {
            let mut message = format!("waiting for pod {name} to be ready; {look}");
            let is_superseded = ordinal >= set.partition()
                && ![revisions.current.name(), revisions.update.name()].contains(&revision_of(pod));
            if is_superseded {
                message
                    .push_str(". Its revision has been superseded: delete it to have it replaced");
            }
            Wait::new(Reason::POD_NOT_READY, message)
        }
    }
}

pub fn name_taken(pod: &Pod) -> Wait {
    const LOSES: &str = "which loses what it keeps outside persistent claims";
    let remedy = match pod.metadata.controller() {
        _ if pod.metadata.is_terminating() => format!("it is terminating{}", held_by(pod)),
        Some(owner) => format!("{} {} controls it; delete it, {LOSES}", owner.kind, owner.name),
        None => format!("give it the selector's labels to have it adopted, or delete it, {LOSES}"),
    };
    let message = format!("pod {} exists and is not this set's: {remedy}", pod.name());
    Wait::new(Reason::POD_NAME_TAKEN, message)
}

pub fn claim_terminating(claim: &Claim) -> Wait {
    let message = format!(
        "claim {} is being deleted{}; a new one is made once it is gone",
        claim.name(),
        held_by(claim)
    );
    Wait::new(Reason::CLAIM_TERMINATING, message)
}

pub fn claim_of_former_owner(claim: &Claim, owner: &OwnerReference) -> Wait {
    let message = format!(
        "claim {} belongs to an earlier {} {} and is about to be collected; to keep it, remove that owner reference",
        claim.name(),
        owner.kind,
        owner.name
    );
    Wait::new(Reason::CLAIM_STALE, message)
}

/// If the API server would refuse the labels of this ordinal's pod.
pub fn name_too_long(set: &StatefulSet, ordinal: Ordinal, revision: &Revision) -> Option<Wait> {
    let pod_name = set.pod_name(ordinal);
    let value = [revision.name(), &pod_name].into_iter().find(|name| name.len() > LABEL_LIMIT)?;
    let message = format!(
        "pods need {value} as a label, which may have at most {LABEL_LIMIT} characters; create the set under a name of at most {SAFE_NAME_LENGTH}"
    );
    Some(Wait::new(Reason::NAME_TOO_LONG, message))
}

pub fn unsupported(field: &str) -> Wait {
    let message = format!(
        "this Holystone does not understand spec.{field} and leaves the set alone; upgrade Holystone or use another value"
    );
    Wait::new(Reason::UNSUPPORTED, message)
}

fn held_by(object: &impl Object) -> String {
    match &object.meta().finalizers[..] {
        [] => String::new(),
        finalizers => format!(" (finalizers: {})", finalizers.join(", ")),
    }
}
