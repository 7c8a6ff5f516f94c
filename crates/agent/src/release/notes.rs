//! Keeps on the PV what its fate rests on: the claim's promise, and the policy Retain while its data is kept.

use holystone_api::kubernetes::{Phase, Volume};
use holystone_api::saved::SavedClaim;
use holystone_api::{VolumeEdit, names};

use crate::step::{StepBuilder, TaskOrder, View};

/// In any state, but only in a step that has nothing else to write to the PV, and no task to start or stop.
pub fn update(view: &View, next: &mut StepBuilder, volume: &Volume) {
    let is_busy = !next.before.is_empty()
        || !next.after.is_empty()
        || view.task.is_some()
        || matches!(next.step.task, TaskOrder::Start(_));
    if is_busy {
        return;
    }
    let facts = view.facts(volume);
    if let Some(notes) = facts.update_notes() {
        next.step.needs_live_view |=
            view.live.is_none() && volume.metadata.annotation(names::PROMISE).is_some();
        next.after.extend(notes.writes);
        next.step.plan.events.extend(notes.events);
        return;
    }
    // The reclaim controller describes a claim and switches its PV to Retain just before it lets the claim go.
    let is_leaving =
        volume.claim().is_some_and(|claim| SavedClaim::stored(volume, &claim.uid).is_some());
    if volume.release().is_some() && facts.is_suspended_on_release(next.now) {
        next.after.extend(VolumeEdit::of(volume).suspend_policy().write());
    } else if matches!(volume.status.phase, Phase::Bound | Phase::Available) && !is_leaving {
        next.after.extend(VolumeEdit::of(volume).resume_policy().write());
    }
}
