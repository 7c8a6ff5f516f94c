//! Winds an attempt up, in this order: the pod has stopped, the pod is gone, the claim is gone, the run is recorded.

use std::time::Duration;

use holystone_api::kubernetes::{Claim, Phase, Pod};
use holystone_api::reason::Reason;
use holystone_api::recycling::{Attempt, Recycling, Verdict};
use holystone_api::release::ReleaseState;
use holystone_api::{Meta, Object, Operation, Plan, Wait, Write, duration, names};
use holystone_node::{Cause, Evidence, Subject};
use serde_json::json;

use super::{Case, apply, attempt, pod_result, retries};
use crate::reclaim::View;
use crate::reclaim::recycler::is_node_folder;

const PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn plan(case: &Case, state: &Recycling, current: &Attempt, verdict: &Verdict) -> Plan {
    if current.pod_uid.is_some() && !current.pod_stopped {
        let vanished = pod_result::vanished();
        match case.view.recycler_of(current) {
            Some(pod) if pod_result::has_stopped(pod) => {
                return apply(attempt::store(
                    case,
                    state,
                    Attempt { pod_stopped: true, ..current.clone() },
                ));
            }
            // Not the finalizer yet: the pod must not go before its end is stored.
            Some(pod) if !pod.metadata.is_terminating() => {
                return Plan::write(Write::delete(pod).at_any_version());
            }
            Some(pod) => return case.tell(Reason::RecyclerStopping, stopping(pod).message),
            None if *verdict != vanished => {
                return attempt::conclude(case, state, current, vanished);
            }
            None => {}
        }
    }
    if let Some(pod) = &case.view.recycler {
        return speak_up_if_slow(case, &pod.metadata, remove_pod(pod));
    }
    let temporary = case.view.temporary_claim.as_deref();
    if let Some(claim) = temporary.filter(|claim| claim.spec.volume_name == case.volume.name()) {
        return speak_up_if_slow(case, &claim.metadata, remove_claim(claim));
    }
    if case.is_in_phase(Phase::Bound) {
        // A binder that still knows the claim would bind it again.
        return Plan::wait(
            Reason::CleaningUp
                .wait("the binder has yet to notice that the temporary claim is gone"),
        );
    }
    close(case, state, current, verdict)
}

fn speak_up_if_slow(case: &Case, leaving: &Meta, plan: Plan) -> Plan {
    let overdue_at = leaving.deletion_timestamp.map(|deleted| duration::after(deleted, PATIENCE));
    match (overdue_at, &plan.waiting) {
        (Some(overdue_at), _) if case.now < overdue_at => plan.until(overdue_at),
        (Some(_), Some(wait)) if plan.writes.is_empty() => case.report(wait.clone(), true),
        _ => plan,
    }
}

/// Removes a pod or claim of Holystone's that belongs to no attempt, as after its PV was forced out.
pub(super) fn strays(view: &View) -> Option<Plan> {
    let is_ours = |meta: &Meta| meta.annotation(names::RECYCLES).is_some();
    let pod = view.recycler.as_deref().filter(|pod| is_ours(&pod.metadata));
    let claim = view.temporary_claim.as_deref().filter(|claim| is_ours(&claim.metadata));
    pod.map(remove_pod).or_else(|| claim.map(remove_claim))
}

pub(super) fn remove_pod(pod: &Pod) -> Plan {
    let mut writes = Vec::new();
    if pod.metadata.has_finalizer(names::RECYCLER_FINALIZER) && pod_result::has_stopped(pod) {
        let patch = json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": [names::RECYCLER_FINALIZER] } });
        writes.push(Write::guarded(pod, Operation::StrategicPatch(patch)).at_any_version());
    }
    if !pod.metadata.is_terminating() {
        writes.push(Write::delete(pod).at_any_version());
    }
    Plan { writes, ..Plan::wait(stopping(pod)) }
}

pub(super) fn remove_claim(claim: &Claim) -> Plan {
    if !claim.metadata.is_terminating() {
        return Plan::write(Write::delete(claim).at_any_version());
    }
    let finalizers = claim.metadata.finalizers.join(", ");
    Plan::wait(
        Reason::CleaningUp.wait(format!(
            "claim {} is deleted, but has the finalizers [{finalizers}]",
            claim.key()
        )),
    )
}

fn stopping(pod: &Pod) -> Wait {
    let message = format!(
        "pod {} must stop and go first; remove its finalizers only if its machine is off for good, as a pod that still runs could erase the next claim's data",
        pod.key()
    );
    Reason::RecyclerStopping.wait(message)
}

/// Points the volume at its old claim again, which makes it the release that it was.
fn close(case: &Case, state: &Recycling, attempt: &Attempt, verdict: &Verdict) -> Plan {
    let mut next = Recycling { attempt: None, ..state.clone() };
    let mut edit = case.edit().claim(Some(&state.claim)).forget(&[names::RECYCLER_STATED]);
    next.touched |=
        attempt.pod_uid.is_some() && !matches!(verdict, Verdict::Failed { untouched: true, .. });
    let retry = &mut next.setbacks;
    match verdict {
        Verdict::Erased(erasure) => {
            next.erased = true;
            let folder = Some(erasure.identity.as_str()).filter(|_| is_node_folder(case.volume));
            edit = edit.annotate(names::RECYCLED_FOLDER, folder);
        }
        Verdict::Failed { message, lasting, .. } => {
            retries::count_failure(case, retry, message, *lasting);
            if *verdict == pod_result::vanished() {
                // Its kubelet may yet start it, but it erases nothing if that is after this time.
                retry.retry_at = Some(attempt.start_by);
            }
        }
        Verdict::Refused(message) => {
            retry.refusals = retry.refusals.saturating_add(1);
            retries::back_off(case, retry, message);
        }
        Verdict::Stopped(_) => {}
    }
    let release =
        case.volume.metadata.annotation(names::RELEASE).map(serde_json::from_str::<ReleaseState>);
    if let Some(Ok(release)) = release.filter(|_| !next.touched) {
        // The data is whole, so `restore` may have it until the next attempt.
        edit = edit.store(names::RELEASE, &ReleaseState { erase_started_at: None, ..release });
    }
    let record = attempt.pod_uid.as_ref().map(|_| record(case, state, attempt, verdict));
    let writes = record.into_iter().chain(edit.store(names::RECYCLING, &next).write());
    Plan { writes: writes.collect(), ..Plan::default() }
}

fn record(case: &Case, state: &Recycling, attempt: &Attempt, verdict: &Verdict) -> Write {
    let subject = Subject {
        node: attempt.node.clone(),
        claim: Some(state.claim.clone()),
        ..Subject::default().with_volume(case.volume)
    };
    let stated = case.volume.metadata.annotation(names::RECYCLER_STATED);
    let stated = stated.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let evidence = match verdict.clone() {
        Verdict::Erased(erasure) => Evidence::Erased { erasure, notes: String::new(), stated },
        Verdict::Failed { message, .. } | Verdict::Refused(message) => {
            Evidence::Failed { kind: None, message, destroyed: true, stated }
        }
        Verdict::Stopped(message) => Evidence::Cancelled(message),
    };
    let time = attempt.started_at..case.now;
    let cause = Cause::of_release(case.volume, &state.claim.uid, state.requests_seen);
    holystone_node::record(&subject, &evidence, cause, time, &[&attempt.id(case.volume)])
}
