//! What to do next about one volume.
//!
//! A volume is [`prepare`]d while it is free or bound. Once [`released`] it is held, and then goes to its provisioner
//! ([`provisioner`]) or through [`retries`] of an [`attempt`], each of which is wound up by [`cleanup`].

mod attempt;
mod check;
mod cleanup;
pub(super) mod fitness;
pub(super) mod pod_result;
mod prepare;
pub(super) mod provisioner;
mod released;
mod retries;
#[cfg(test)]
mod tests;

use holystone_api::fate::{Facts, Fate, fate};
use holystone_api::kubernetes::{Claim, Phase, Volume};
use holystone_api::policy::Reclaim;
use holystone_api::reason::Reason;
use holystone_api::recycling::{Recycling, Verdict};
use holystone_api::{Event, Object, Operation, Plan, VolumeEdit, Wait, Write, names};
use jiff::Timestamp;

use super::View;
use super::note::{Neighbour, Note};

/// The reason of the event with which an attempt starts.
pub(super) const STARTING: &str = "Erasing";

/// The reason of the event with which a volume takes its turn early, for the [`check`] of its device.
pub(super) const INSPECTING: &str = "Inspecting";

/// As the controller plans, but with no knowledge of which disks the other PVs of the node have.
pub fn plan(view: &View, now: Timestamp) -> Plan {
    plan_among(view, &[], now)
}

pub(super) fn plan_among(view: &View, neighbours: &[Neighbour], now: Timestamp) -> Plan {
    let Some(volume) = view.volume.as_deref() else {
        return cleanup::strays(view).unwrap_or_default();
    };
    let case = Case { neighbours, ..Case::new(view, volume, now) };
    let state = match Recycling::stored(volume) {
        Ok(state) => state,
        Err(error) if volume.release().is_some() || view.temporary_claim.is_some() => {
            return case.warn(Reason::InvalidState, error.to_string());
        }
        Err(_) => None,
    };
    if let Some((state, current)) =
        state.as_ref().and_then(|state| Some((state, state.attempt.as_ref()?)))
    {
        return attempt::plan(&case, state, current);
    }
    if let Some(plan) = cleanup::strays(view) {
        return plan;
    }
    if let Some(original) = volume.metadata.annotation(names::STANDS_IN_FOR) {
        return provisioner::recreate_original(&case, original);
    }
    if provisioner::is_recreated(volume) && view.twin.is_some() {
        return Plan::wait(provisioner::copy_is_going());
    }
    if let Some(plan) = provisioner::remove_outdated_copy(&case) {
        return plan;
    }
    // Before the notes, which depend on the policy.
    if volume.must_be_retained_again() {
        return apply(case.edit().policy(Reclaim::Retain).forget(&[names::WAS_RETAIN]));
    }
    if let Some(plan) = prepare::update_notes(&case) {
        return plan;
    }
    if case.facts.is_agents() {
        return apply(case.edit().finalizer(names::RECLAIM_FINALIZER, false));
    }
    let plan = if case.is_free_or_bound() {
        prepare::plan(&case)
    } else if volume.release().is_some() {
        released::plan(&case, state)
    } else {
        // The binder has yet to notice that the claim is gone, or the claim has yet to be seen.
        Plan::default()
    };
    check::drop_if_unused(&case, plan)
}

/// What to do when the API server has answered `plan`'s writes with `error`, and a fresh view will not fix that.
pub(super) fn after_error(view: &View, failed: &[Write], error: &str, now: Timestamp) -> Plan {
    let Some(volume) = view.volume.as_deref() else { return Plan::default() };
    let case = Case::new(view, volume, now);
    let state = Recycling::stored(volume).ok().flatten().unwrap_or_default();
    let creates = failed.iter().any(|write| matches!(write.operation, Operation::Create(_)));
    match state.attempt.as_ref().map(|current| (current, &current.verdict)) {
        Some((current, None)) if creates => {
            attempt::conclude(&case, &state, current, Verdict::Refused(error.to_owned()))
        }
        Some((_, Some(Verdict::Failed { message, .. }))) => case.warn(
            Reason::RecycleFailed,
            format!("{message}; cleaning up after that fails too: {error}"),
        ),
        Some((_, Some(_))) => case.warn(
            Reason::CleanupFailed,
            format!("the volume is not offered while this fails: {error}"),
        ),
        _ => case.warn(Reason::ReclaimBlocked, error),
    }
}

/// A view with a volume in it.
struct Case<'a> {
    view: &'a View,
    volume: &'a Volume,
    neighbours: &'a [Neighbour],
    facts: Facts<'a>,
    fate: Fate,
    now: Timestamp,
}

impl<'a> Case<'a> {
    fn new(view: &'a View, volume: &'a Volume, now: Timestamp) -> Self {
        let facts = Facts::new(volume, view.class.as_deref());
        Self { view, volume, neighbours: &[], facts, fate: fate(&facts, now), now }
    }

    /// The claim that has the volume, whatever the phase says.
    fn bound_claim(&self) -> Option<&'a Claim> {
        self.view.claim.as_deref().filter(|claim| super::claims::has(claim, self.volume))
    }

    fn is_free_or_bound(&self) -> bool {
        self.volume.claim().is_none() || self.bound_claim().is_some()
    }

    /// For where an unreadable note can count as none.
    fn note(&self) -> Note {
        Note::of(self.volume).unwrap_or_default()
    }

    fn is_in_phase(&self, phase: Phase) -> bool {
        self.volume.status.phase == phase
    }

    fn edit(&self) -> VolumeEdit<'a> {
        VolumeEdit::of(self.volume)
    }

    fn tell(&self, reason: Reason, message: impl Into<String>) -> Plan {
        self.report(reason.wait(message), false)
    }

    fn warn(&self, reason: Reason, message: impl Into<String>) -> Plan {
        self.report(reason.wait(message), true)
    }

    fn report(&self, wait: Wait, warning: bool) -> Plan {
        let event = Event { warning, ..Event::normal(self.volume, &wait.reason, &wait.message) };
        Plan::wait(wait).with_event(event)
    }

    /// Marks the volume Failed. The binder leaves that phase and its message alone.
    fn fail(&self, message: &str) -> Plan {
        let mut plan = self.warn(Reason::ReclaimFailed, message);
        if !self.is_in_phase(Phase::Failed) || self.volume.status.message != message {
            let status = serde_json::json!({ "phase": Phase::Failed, "message": message });
            plan.writes.push(Write::patch_status(self.volume, status));
        }
        plan
    }

    fn reclaim_command(&self) -> String {
        format!("holystone reclaim {}", self.volume.name())
    }
}

fn apply(edit: VolumeEdit) -> Plan {
    edit.write().map(Plan::write).unwrap_or_default()
}
