//! Makes a free or bound volume ready for its next release.

use holystone_api::fate::{Executor, Fate};
use holystone_api::kubernetes::Phase;
use holystone_api::saved::SavedClaim;
use holystone_api::{Plan, VolumeEdit, names};

use super::{Case, apply, released};

/// A finalizer that is due goes with the notes, so that one write enrols a volume.
pub(super) fn update_notes(case: &Case) -> Option<Plan> {
    let (mut edit, event) = case.facts.notes();
    let noted = edit.annotated()?;
    if !case.facts.is_agents()
        && case.is_free_or_bound()
        && needs_finalizer(&Case::new(case.view, &noted, case.now)) == Some(true)
    {
        edit = edit.finalizer(names::RECLAIM_FINALIZER, true);
    }
    Some(Plan { events: Vec::from_iter(event), ..apply(edit) })
}

pub(super) fn plan(case: &Case) -> Plan {
    let volume = case.volume;
    let mut edit = case.edit();
    if let Some(needed) = needs_finalizer(case) {
        edit = edit.finalizer(names::RECLAIM_FINALIZER, needed);
    }
    if !volume.is_out_of_reach() {
        edit = settle_policy(case, edit);
        edit = forget_last_release(case, edit);
        edit = note_grace_period(case, edit);
    }
    match &case.fate {
        Fate::Unclear(wait) => Plan { writes: apply(edit).writes, ..released::unclear(case, wait) },
        _ => apply(edit),
    }
}

/// `None` leaves it as it is.
fn needs_finalizer(case: &Case) -> Option<bool> {
    let meta = &case.volume.metadata;
    match &case.fate {
        _ if case.volume.claim().is_none() && meta.is_terminating() => Some(false),
        // It was deleted while released, and then restored. It would now go from under its claim.
        _ if meta.is_terminating() && !meta.has_finalizer(names::PV_PROTECTION) => None,
        // The second is a restored volume whose phase still says Released.
        Fate::Unclear(_) | Fate::LeftToOthers { opted_in: true, .. } => None,
        fate => Some(fate.disposal().is_some()),
    }
}

fn settle_policy<'a>(case: &Case, edit: VolumeEdit<'a>) -> VolumeEdit<'a> {
    if case.facts.is_suspended_while_bound() {
        // Now, not at the claim's deletion: a claim can come and go unseen, and the binder would race us.
        edit.suspend_policy()
    } else if is_safe_under_native_policy(case) && !case.facts.must_stay_suspended(case.now) {
        edit.resume_policy()
    } else {
        edit
    }
}

/// A provisioner goes by the phase alone, so even a stale Released would have it delete the storage.
fn is_safe_under_native_policy(case: &Case) -> bool {
    let Some(claim) = case.bound_claim() else { return case.is_in_phase(Phase::Available) };
    let is_leaving = claim.metadata.is_terminating()
        || SavedClaim::stored(case.volume, &claim.metadata.uid).is_some();
    let is_guarded =
        !case.facts.guards_claim() || claim.metadata.has_finalizer(names::UNDO_FINALIZER);
    case.is_in_phase(Phase::Bound) && is_guarded && !is_leaving
}

fn forget_last_release<'a>(case: &Case, edit: VolumeEdit<'a>) -> VolumeEdit<'a> {
    if case.volume.release().is_some() {
        return edit;
    }
    let edit = edit.forget(&[names::RELEASE, names::RECYCLING, names::HANDED_BACK]);
    match case.volume.claim().and_then(|claim| SavedClaim::stored(case.volume, &claim.uid)) {
        Some(_) => edit,
        None => edit.forget(&[names::SAVED_CLAIM]),
    }
}

/// A force-deleted pod leaves no object to ask afterwards.
fn note_grace_period<'a>(case: &Case, edit: VolumeEdit<'a>) -> VolumeEdit<'a> {
    if case.volume.path().is_some() || case.fate.executor() != Some(Executor::Recycler) {
        return edit;
    }
    let periods = case.view.users.iter().flat_map(|pod| {
        [pod.spec.termination_grace_period_seconds, pod.metadata.deletion_grace_period_seconds]
    });
    let longest = periods.flatten().max().and_then(|seconds| u64::try_from(seconds).ok());
    match longest.filter(|seconds| *seconds > super::retries::network_wait(case).as_secs()) {
        Some(seconds) => edit.annotate(names::LONGEST_GRACE, Some(&seconds.to_string())),
        None => edit,
    }
}
