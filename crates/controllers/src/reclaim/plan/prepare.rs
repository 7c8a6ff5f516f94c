//! Makes a free or bound volume ready for its next release.

use holystone_api::kubernetes::Phase;
use holystone_api::owner::Owner;
use holystone_api::saved::SavedClaim;
use holystone_api::{Plan, VolumeEdit, names};

use super::{Case, apply};

pub(super) fn plan(case: &Case) -> Plan {
    let Case { volume, ownership, .. } = case;
    let is_unused_and_deleted = volume.claim().is_none() && volume.metadata.is_terminating();
    let mut edit = case.edit();
    if is_unused_and_deleted || ownership.policy.is_ok() {
        edit = edit.finalizer(
            names::RECLAIM_FINALIZER,
            ownership.is_reclaimed() && !is_unused_and_deleted,
        );
    }
    if !volume.is_out_of_reach() {
        edit = [settle_policy, forget_last_release, note_grace_period]
            .iter()
            .fold(edit, |edit, step| step(case, edit));
    }
    match &ownership.policy {
        Ok(_) => apply(edit),
        Err(invalid) => {
            let warning =
                case.warn("InvalidPolicy", format!("{invalid}; until then its data is kept"));
            Plan { writes: apply(edit).writes, ..warning }
        }
    }
}

fn settle_policy<'a>(case: &Case, edit: VolumeEdit<'a>) -> VolumeEdit<'a> {
    if case.volume.has_stock_recycler() && case.ownership.owner != Owner::Nobody {
        // Now, not at the claim's deletion: a claim can come and go unseen, and the binder would race us.
        edit.suspend_policy()
    } else if is_safe_under_native_policy(case) {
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
        !case.ownership.guards_claim || claim.metadata.has_finalizer(names::UNDO_FINALIZER);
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
    if case.volume.path().is_some()
        || !matches!(case.ownership.owner, Owner::Recycler | Owner::Remover)
    {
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
