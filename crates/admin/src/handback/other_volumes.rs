//! The volumes that the controller looks after. Each gets its own policy back only where that destroys nothing.

use holystone_api::fate::{Facts, Fate, Keeping, fate};
use holystone_api::kubernetes::{Phase, Volume};
use holystone_api::names::LOST_SINCE;
use holystone_api::policy::Reclaim;
use holystone_api::reason::Reason;
use holystone_api::recycling::Recycling;
use holystone_api::saved::SuspendedPolicy;
use holystone_api::{VolumeEdit, names};
use jiff::Timestamp;

use super::plan::Step;
use super::view::View;

pub const AWAITS_SAVING: &str = "its claim was deleted, and waits to be saved";
pub const HELD_WITH_NO_END: &str = "its claim was promised a hold with no end";

/// Takes off the finalizers, and the marks on which a later install would destroy data although it missed what happened since.
/// What describes a release stays, so that `restore` still knows the claim, and whether its data is whole.
/// So does what the claim was promised, which a later Holystone keeps.
pub fn unmarked(volume: &Volume) -> VolumeEdit<'_> {
    VolumeEdit::of(volume)
        .finalizer(names::ERASE_FINALIZER, false)
        .finalizer(names::RECLAIM_FINALIZER, false)
        .forget(&[names::ENROLLED, LOST_SINCE, names::REPLACEMENT_APPROVED])
        .forget(&[names::INSTALLATION, names::MADE_FROM])
}

pub fn step(view: &View, volume: &Volume, now: Timestamp) -> Option<Step> {
    let edit = unmarked(volume);
    let is_suspended = SuspendedPolicy::stored(volume).is_some();
    // Its provisioner has it already, and may have deleted the storage.
    let is_too_late = volume.release().is_some() && volume.is_destroyed_by_others();
    let could_be_destroyed =
        is_suspended || (volume.spec.reclaim_policy != Reclaim::Retain && !is_too_late);
    let mut step = match why_kept(view, volume, now).filter(|_| could_be_destroyed) {
        Some(why) => retain(edit, &why)?,
        None if is_suspended => {
            let effect = format!("gets its policy {:?} back", volume.native_policy());
            Step::new(edit.resume_policy().write()?, effect)
        }
        None => Step::new(edit.write()?, "loses Holystone's finalizer and marks"),
    };
    if volume.metadata.is_terminating() && volume.claim().is_some() {
        step.effect += "; it is deleted, so the PV goes and its storage is left as it is";
    }
    Some(step)
}

/// Reasons that hold with or without a claim. No provisioner knows Holystone's annotations.
pub fn why_always_retained(fate: &Fate) -> Option<String> {
    match fate {
        Fate::Keep(Keeping::AnnotatedRetain) => Some(format!("{} is Retain", names::RECLAIM)),
        Fate::Unclear(wait) if wait.kind() != Reason::NoStorageClass => Some(wait.message.clone()),
        _ => None,
    }
}

fn why_kept(view: &View, volume: &Volume, now: Timestamp) -> Option<String> {
    match Recycling::stored(volume) {
        Err(invalid) => return Some(invalid.to_string()),
        Ok(Some(state)) => {
            return Some(format!(
                "claim {} left it, and it may be partly erased",
                state.claim.key()
            ));
        }
        Ok(None) => {}
    }
    if volume.must_be_retained_again() {
        return Some("its policy was Retain before its last release".into());
    }
    let fate = fate(&Facts::new(volume, view.class_of(volume)), now);
    if let Some(why) = why_always_retained(&fate) {
        return Some(why);
    }
    match fate {
        Fate::Keep(Keeping::Abandoned) => return Some("recovery abandoned it".into()),
        _ if view.awaits_saving(volume) => return Some(AWAITS_SAVING.into()),
        Fate::Hold { until: None, .. } if volume.claim().is_some() => {
            return Some(HELD_WITH_NO_END.into());
        }
        _ => {}
    }
    // A provisioner goes by the phase alone, so even a stale Released would have it delete the storage.
    let is_safe = match view.claim_of(volume) {
        Some(claim) => volume.status.phase == Phase::Bound && !claim.metadata.is_terminating(),
        None => volume.claim().is_none() && volume.status.phase == Phase::Available,
    };
    let native = SuspendedPolicy::stored(volume).filter(|_| !is_safe)?.policy;
    Some(format!(
        "its claim is gone or going, and its own policy {native:?} would destroy the data"
    ))
}

fn retain(edit: VolumeEdit, why: &str) -> Option<Step> {
    let note = format!("retained: {why}");
    let write = edit.policy(Reclaim::Retain).annotate(names::KEPT, Some(&note)).write()?;
    Some(Step::new(write, note))
}
