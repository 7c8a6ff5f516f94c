//! One attempt, up to its verdict: bind the temporary claim, create the pod, watch it.

use std::time::Duration;

use holystone_api::fate::{Executor, Fate};
use holystone_api::kubernetes::{Claim, ClaimRef, Pod};
use holystone_api::reason::Reason;
use holystone_api::recycling::{Attempt, Recycling, Verdict};
use holystone_api::{Event, Object, Plan, VolumeEdit, Write, duration, names};
use jiff::Timestamp;

use super::{Case, apply, cleanup, pod_result};
use crate::reclaim::note::{Neighbour, Note};
use crate::reclaim::recycler::{self, NewRecycler};

const NUDGE_INTERVAL: Duration = Duration::from_millis(200);

pub(super) fn plan(case: &Case, state: &Recycling, attempt: &Attempt) -> Plan {
    let own_pod = case.view.recycler_of(attempt);
    if let Some(pod) = own_pod.filter(|_| attempt.pod_uid.is_none()) {
        let seen = Attempt { pod_uid: Some(pod.metadata.uid.clone()), ..attempt.clone() };
        return apply(store(case, state, seen));
    }
    if let Some(verdict) = &attempt.verdict {
        return cleanup::plan(case, state, attempt, verdict);
    }
    if let Some(verdict) = verdict(case, attempt, own_pod) {
        return conclude(case, state, attempt, verdict);
    }
    let plan = match own_pod {
        Some(pod) => Plan::wait(Reason::Erasing.wait(format!("pod {} is erasing it", pod.key()))),
        None => launch(case, state, attempt),
    };
    let deadline = deadline(attempt, own_pod);
    let wake_at = plan.wake_at.map_or(deadline, |wake_at| wake_at.min(deadline));
    plan.until(wake_at)
}

pub(super) fn store<'a>(case: &Case<'a>, state: &Recycling, attempt: Attempt) -> VolumeEdit<'a> {
    case.edit().store(names::RECYCLING, &Recycling { attempt: Some(attempt), ..state.clone() })
}

/// The verdict is stored before anything is cleaned up, so that neither a crash nor a failing cleanup loses it.
pub(super) fn conclude(
    case: &Case,
    state: &Recycling,
    attempt: &Attempt,
    verdict: Verdict,
) -> Plan {
    let event = match &verdict {
        Verdict::Erased(_) => None,
        Verdict::Failed { message, .. } => {
            Some(Event::warning(case.volume, "RecycleFailed", message))
        }
        Verdict::Refused(message) => Some(Event::warning(case.volume, "RecyclerRefused", message)),
        Verdict::Stopped(message) => Some(Event::normal(case.volume, "RecycleStopped", message)),
    };
    let mut concluded = Attempt { verdict: Some(verdict), ..attempt.clone() };
    let own_pod = case.view.recycler_of(attempt);
    if let Some(pod) = own_pod {
        concluded.node = Some(pod.spec.node_name.clone()).filter(|node| !node.is_empty());
        concluded.pod_stopped = pod_result::has_stopped(pod);
    }
    let stated = own_pod.and_then(pod_result::stated);
    let mut edit =
        store(case, state, concluded).annotate(names::RECYCLER_STATED, stated.as_deref());
    let was_noted_bare = case.note().found.is_some_and(|found| found.bare);
    if was_noted_bare && own_pod.is_some_and(pod_result::found_unsuitable) {
        // What was noted may be the mount point of a disk that is away, and would have that disk refused.
        edit = edit.forget(&[names::STORAGE]);
    }
    Plan { events: event.into_iter().collect(), ..apply(edit) }
}

fn verdict(case: &Case, attempt: &Attempt, pod: Option<&Pod>) -> Option<Verdict> {
    if let Some(pod) = pod.filter(|pod| pod.has_ended()) {
        return Some(pod_result::verdict(pod, case.volume));
    }
    if pod.is_none() && attempt.pod_uid.is_some() {
        return Some(pod_result::vanished());
    }
    if let Some(cause) = interruption(case) {
        return Some(Verdict::Stopped(format!("the erasure was stopped: {cause}")));
    }
    let is_claim_lost = attempt.claim_uid.is_some() && own_claim(case, attempt).is_none();
    let is_late = case.now >= deadline(attempt, pod);
    let message = match pod {
        Some(pod) if pod.metadata.is_terminating() => "the recycler pod was deleted".into(),
        Some(pod) if is_late && pod_result::running_since(pod).is_some() => format!(
            "the recycler pod did not finish in {}s; raise --recycler-minimum-timeout or --recycler-timeout-increment",
            attempt.limit_seconds
        ),
        None if is_claim_lost => "the temporary claim was deleted".into(),
        _ if is_late => {
            format!(
                "the recycler pod did not start within --recycler-start-timeout: {}",
                delay(case, pod)
            )
        }
        _ => return None,
    };
    Some(pod_result::failed(message))
}

fn interruption(case: &Case) -> Option<String> {
    match (&case.fate, &case.view.pause) {
        (Fate::Unclear(wait), _) | (_, Some(wait)) => Some(wait.message.clone()),
        (Fate::Destroy(disposal), _) if disposal.by == Executor::Recycler => None,
        (Fate::Hold { .. }, _) => Some("its undo period was extended".into()),
        _ => Some("the volume's policy no longer asks for it".into()),
    }
}

fn deadline(attempt: &Attempt, pod: Option<&Pod>) -> Timestamp {
    let limit = Duration::from_secs(attempt.limit_seconds);
    pod.and_then(pod_result::running_since)
        .map_or(attempt.start_by, |since| duration::after(since, limit))
}

/// The best that is known of why the pod has not started.
fn delay(case: &Case, pod: Option<&Pod>) -> String {
    let known = match (pod, &case.view.recycler) {
        (Some(pod), _) => {
            pod_result::why_pending(pod).or_else(|| case.view.recycler_warning.clone())
        }
        (None, Some(other)) => Some(format!("another pod still has the name {}", other.key())),
        (None, None) => Some("its temporary claim was not bound".into()),
    };
    known.unwrap_or_else(|| "its node gave no reason".into())
}

fn own_claim<'a>(case: &Case<'a>, attempt: &Attempt) -> Option<&'a Claim> {
    case.view.temporary_claim.as_deref().filter(|claim| {
        !claim.metadata.is_terminating()
            && claim.spec.volume_name == case.volume.name()
            && claim.metadata.label(names::ATTEMPT) == Some(&attempt.id(case.volume))
            && attempt.claim_uid.as_ref().is_none_or(|uid| uid == &claim.metadata.uid)
    })
}

fn launch(case: &Case, state: &Recycling, attempt: &Attempt) -> Plan {
    let Case { view, volume, now, .. } = *case;
    if let Some(unknown) = &view.recycler {
        let message =
            format!("pod {} was not made for this release, and is removed", unknown.key());
        return cleanup::remove_pod(unknown).with_event(Event::warning(
            volume,
            "UnknownRecycler",
            message,
        ));
    }
    let Some(claim) = own_claim(case, attempt) else {
        return match view.temporary_claim.as_deref() {
            None => Plan::write(recycler::create_claim(view, volume, attempt)),
            Some(other) if other.spec.volume_name == volume.name() => cleanup::remove_claim(other),
            Some(other) => case.warn(
                Reason::NameTaken,
                format!("claim {} is not Holystone's, and is in the way", other.key()),
            ),
        };
    };
    if attempt.claim_uid.is_none() {
        // From one claim's UID straight to another's: at no moment is the volume open.
        let meta = claim.metadata.clone();
        let bound = Attempt { claim_uid: Some(meta.uid.clone()), ..attempt.clone() };
        let temporary = ClaimRef { namespace: meta.namespace, name: meta.name, uid: meta.uid };
        return apply(store(case, state, bound).claim(Some(&temporary)));
    }
    if claim.status.phase != "Bound" {
        return nudge(claim, attempt, now);
    }
    let method = case.fate.disposal().and_then(|disposal| disposal.how);
    let treatment = case.fate.disposal().map(|disposal| disposal.treatment).unwrap_or_default();
    let noted = match Note::of(volume) {
        Ok(note) => note.found,
        Err(message) => return conclude(case, state, attempt, Verdict::Stopped(message)),
    };
    if let Some(message) = case.neighbours.iter().find_map(Neighbour::doubt) {
        return conclude(case, state, attempt, Verdict::Stopped(message));
    }
    let (noted, neighbours) = (noted.as_ref(), case.neighbours);
    Plan::write(
        NewRecycler { view, volume, attempt, method, treatment, noted, neighbours }.create(claim),
    )
}

/// The binder looks at a claim when it changes, or else every 15 s. It may have looked before the PV was ready.
fn nudge(claim: &Claim, attempt: &Attempt, now: Timestamp) -> Plan {
    let last: Option<Timestamp> =
        claim.metadata.annotation(names::NUDGED).and_then(holystone_api::time::parse);
    let due = last.map(|last| {
        duration::after(last, NUDGE_INTERVAL.max(duration::between(attempt.started_at, last) / 4))
    });
    match due.filter(|due| now < *due) {
        Some(due) => {
            Plan::wait(Reason::Binding.wait(format!("claim {} is being bound", claim.key())))
                .until(due)
        }
        None => Plan::write(
            Write::annotate(claim, names::NUDGED, Some(&now.to_string())).at_any_version(),
        ),
    }
}
