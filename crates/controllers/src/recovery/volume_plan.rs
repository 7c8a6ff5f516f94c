//! One volume: the lost claim that belongs to no StatefulSet, and marks that no longer hold.

use holystone_api::kubernetes::Claim;
use holystone_api::names::ABANDONED;
use holystone_api::names::{POLICY_BEFORE_ABANDONED, RECOVERY_HALTED, REPLACE_LOST_AFTER};
use holystone_api::reason::Reason;
use holystone_api::{Event, Object, Plan, Wait, Write, duration};
use jiff::Timestamp;

use super::flags::Flags;
use super::marks::{self, ask_for_admin, report};
use super::presence::Loss;
use super::view::VolumeView;
use super::{approval, retirement};
use crate::statefulset::POD_NAME_LABEL;

pub fn plan_volume(view: &VolumeView, flags: &Flags, now: Timestamp) -> Plan {
    let (located, volume) = (&view.located, &*view.located.volume);
    let loss = if view.claim.is_some() { located.loss() } else { located.absence() };
    if let Some(claim) = view.claim.as_deref()
        && was_spared(view, loss.as_ref())
    {
        let event = Event::normal(volume, "VolumeKept", "its claim was not replaced after all");
        let mut plan = Plan::write(approval::stop_deletion(claim, now));
        plan.writes.extend(marks::unabandon(located));
        return plan.with_event(event);
    }
    match (loss, view.claim.as_deref()) {
        (None, _) => match marks::forget_loss(located) {
            Some(write) => Plan::write(write),
            None => approval::withdraw_unused(view, now).unwrap_or_else(|| explain_if_kept(view)),
        },
        (Some(loss), Some(claim)) if loss.is_node() && view.set.is_none() => {
            plan_lone_claim(view, claim, &loss, flags, now)
        }
        (Some(loss), Some(claim)) => leave_to_owner(view, claim, &loss),
        (Some(loss), None) if loss.is_node() || volume.release().is_some() => {
            retirement::plan(view, &loss, flags, now)
        }
        // The agent withdraws the free PV of a missing disk.
        (Some(_), None) => Plan::default(),
    }
}

/// It was marked abandoned, but its claim is still there and nothing is about to delete it.
fn was_spared(view: &VolumeView, loss: Option<&Loss>) -> bool {
    let Some(claim) = view.claim.as_deref().filter(|claim| !claim.metadata.is_terminating()) else {
        return false;
    };
    let is_being_replaced = || match view.set {
        Some(_) => approval::may_be_replacing(view, |it| it.loss.is_some() && it.gives_up(claim)),
        None => loss.is_some(),
    };
    view.located.volume.metadata.annotation(ABANDONED).is_some() && !is_being_replaced()
}

/// The agent reports its own disks. Another provisioner's PV would stay Released with no explanation.
fn explain_if_kept(view: &VolumeView) -> Plan {
    let volume = &*view.located.volume;
    let reason = volume.metadata.annotation(ABANDONED);
    let Some(reason) = reason.filter(|_| view.claim.is_none() && !view.located.is_agents()) else {
        return Plan::default();
    };
    let advice = match volume.metadata.annotation(POLICY_BEFORE_ABANDONED) {
        Some(policy) => format!("set its reclaim policy back to {policy}"),
        None => format!("remove its {ABANDONED} annotation"),
    };
    let message = format!(
        "its node is there and its data is kept, although {reason}; to have the data destroyed, {advice}"
    );
    ask_for_admin(volume, Reason::AbandonedDataKept.wait(message))
}

fn leave_to_owner(view: &VolumeView, claim: &Claim, loss: &Loss) -> Plan {
    let event = marks::tell_owner(claim, loss);
    let plan = Plan::wait(Wait::new(&event.reason, &event.message));
    // With no opt-in, warn only of a disk that its agent reports missing. A node cache can lag.
    if view.located.is_agents() && !loss.is_node() { plan.with_event(event) } else { plan }
}

fn plan_lone_claim(
    view: &VolumeView,
    claim: &Claim,
    loss: &Loss,
    flags: &Flags,
    now: Timestamp,
) -> Plan {
    let (located, volume) = (&view.located, &*view.located.volume);
    if view.users.iter().any(|user| user.proves_node()) {
        return Plan::default();
    }
    let wait = |reason: Reason, why: String| {
        reason.wait(format!("volume {} is lost ({loss}); {why}", volume.name()))
    };
    let delay = match flags.delay(located) {
        Ok(Some(delay)) => delay,
        Ok(None) => {
            let advice = format!(
                "to give its data up, delete the claim or annotate its class with {REPLACE_LOST_AFTER}"
            );
            return Plan::wait(wait(Reason::NotOptedIn, advice));
        }
        Err(invalid) => return ask_for_admin(claim, invalid),
    };
    let since = located.lost_since().unwrap_or(now);
    let due = duration::after(since, delay);
    let until_due =
        wait(Reason::ClaimLost, format!("the claim is deleted at {due:.0} unless that changes"));
    let halt = view.census.excess(flags.max_lost_nodes_percent);
    if let Some(note) = marks::note_loss(located, halt.as_deref(), now) {
        let waiting = halt.map_or(until_due, |reason| wait(Reason::RecoveryHalted, reason));
        return Plan { writes: vec![note], ..Plan::wait(waiting) }
            .with_event(marks::tell_owner(claim, loss));
    }
    if claim.metadata.is_terminating() {
        return Plan::wait(wait(Reason::AwaitingClaimRemoval, "its claim is being deleted".into()));
    }
    if let Some(reason) = marks::halted(volume) {
        let why = format!(
            "recovery has stopped because {reason}. Bring the node back; or, to give its data up, delete the \
             claim, or remove {RECOVERY_HALTED} from the PV to have the guards checked again"
        );
        return ask_for_admin(claim, wait(Reason::RecoveryHalted, why));
    }
    // By the label, which a pod keeps while its set is deleted and recreated.
    if let Some(user) =
        view.users.iter().find(|user| user.pod.metadata.label(POD_NAME_LABEL).is_some())
    {
        let why = format!(
            "pod {} of a StatefulSet uses it, and what the set can spare is not known; to give its data up, delete the claim",
            user.pod.name()
        );
        let recheck = duration::after(now, flags.recheck_interval());
        return ask_for_admin(claim, wait(Reason::UsedByStatefulSet, why)).until(recheck);
    }
    if now < due {
        return report(claim, until_due).until(due);
    }
    if let Some(pause) = &view.pause {
        return report(claim, pause.clone());
    }
    let reason = format!("claim {} was given up at {due}: {loss}", claim.key());
    let mut writes = marks::abandon(located, &reason);
    writes.push(Write::delete(claim));
    let event = Event::warning(volume, "ClaimDeleted", reason);
    Plan { writes, ..Plan::default() }.with_event(event)
}
