//! Gives every wanted ordinal a pod, with its claims.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use holystone_api::kubernetes::Pod;
use holystone_api::names::START_TOGETHER;
use holystone_api::{Event, Wait, Write};

use super::history::Revisions;
use super::roster::{Health, Roster};
use super::{Plan, Reason, Revision, Task, objects, retention, waits};
use crate::statefulset::{Ordinal, StatefulSet, Strategy};

/// Keeps a plan small whatever `replicas` says; the next plan goes on from there.
const CREATIONS_PER_PLAN: usize = 500;

/// Works through the ordinals, and returns `Break` at the first that is not available.
pub fn in_order(roster: &Roster, revisions: &Revisions, plan: &mut Plan) -> ControlFlow<()> {
    let is_available = |ordinal: &Ordinal| {
        roster.members.get(ordinal).is_some_and(|pod| roster.health(pod) == Health::Available)
    };
    let gap = roster.ordinals.iter().find(|ordinal| !is_available(ordinal));
    let below_gap = roster.wanted().take_while(|(ordinal, _)| gap.is_none_or(|gap| *ordinal < gap));
    plan.add_stage(below_gap.map(|(ordinal, pod)| repairs_for(roster, ordinal, pod)));
    let Some(ordinal) = gap else { return ControlFlow::Continue(()) };

    fill_gap(roster, revisions, ordinal, plan);
    if starts_together(roster.set) == Ok(true) {
        bring_back_above(roster, revisions, ordinal, plan);
    }
    ControlFlow::Break(())
}

fn fill_gap(roster: &Roster, revisions: &Revisions, ordinal: Ordinal, plan: &mut Plan) {
    let Some(pod) = roster.members.get(&ordinal) else {
        let creation = creation(roster, revisions, ordinal, plan);
        plan.add_stage(creation);
        return;
    };
    if roster.health(pod) == Health::Ended {
        plan.add_stage([Write::delete(*pod)]);
    } else if is_pending(pod) {
        report_terminating_claim(roster, ordinal, plan);
        plan.add_stage([Task { claims: claim_repairs(roster, ordinal, true), then: None }]);
    }
    plan.wait(|| waits::for_pod(roster, ordinal, pod, revisions));
}

pub fn starts_together(set: &StatefulSet) -> Result<bool, Wait> {
    let value = set.metadata.annotation(START_TOGETHER).unwrap_or("false");
    value.trim().to_ascii_lowercase().parse().map_err(|_| {
        Wait::new(Reason::INVALID_ANNOTATION, format!("{START_TOGETHER} must be true or false"))
    })
}

/// Gives a pod to each replica that has had one before, as its bound claims show. A new replica waits for its turn.
fn bring_back_above(roster: &Roster, revisions: &Revisions, gap: Ordinal, plan: &mut Plan) {
    let with_claims: BTreeSet<Ordinal> =
        roster.claims.keys().map(|(ordinal, _)| *ordinal).collect();
    let mut tasks = Vec::new();
    for &ordinal in with_claims.range(gap + 1..) {
        let has_its_volumes = roster.unclaimed(ordinal).next().is_none()
            && roster.claims_of(ordinal).all(|claim| !claim.spec.volume_name.is_empty());
        if !roster.ordinals.contains(&ordinal) || !has_its_volumes {
            continue;
        }
        match roster.members.get(&ordinal) {
            None => tasks.extend(creation(roster, revisions, ordinal, plan)),
            Some(pod) if roster.health(pod) == Health::Ended => {
                tasks.push(Write::delete(*pod).into())
            }
            Some(_) => {}
        }
        if tasks.len() == CREATIONS_PER_PLAN {
            break;
        }
    }
    plan.add_stage(tasks);
}

pub fn side_by_side(roster: &Roster, revisions: &Revisions, plan: &mut Plan) {
    let (mut turnover, mut repairs) = (Vec::new(), Vec::new());
    let missing = roster.ordinals.iter().filter(|ordinal| !roster.members.contains_key(ordinal));
    // A pod or claim in the way blocks one ordinal. A name that is too long blocks all later ones too.
    let worth_trying = CREATIONS_PER_PLAN + roster.strangers.len() + roster.claims.len();
    let creations = missing.take(worth_trying).filter_map(|o| creation(roster, revisions, o, plan));
    turnover.extend(creations.take(CREATIONS_PER_PLAN));
    for (ordinal, pod) in roster.wanted() {
        if roster.health(pod) == Health::Ended {
            turnover.push(Write::delete(pod).into());
        } else if !pod.has_ended() {
            if is_pending(pod) {
                report_terminating_claim(roster, ordinal, plan);
            }
            repairs.push(repairs_for(roster, ordinal, pod));
        }
    }
    // A repair that keeps failing must not keep lost pods from coming back.
    plan.add_stage(turnover);
    plan.add_stage(repairs);
}

/// The claims and the pod of an ordinal that has none, unless something blocks them.
fn creation(
    roster: &Roster,
    revisions: &Revisions,
    ordinal: Ordinal,
    plan: &mut Plan,
) -> Option<Task> {
    let set = roster.set;
    let revision = revision_for(set, revisions, ordinal);
    if let Some(wait) = waits::name_too_long(set, ordinal, revision) {
        refuse(set, wait, plan);
    } else if let Some(stranger) = roster.strangers.get(&ordinal) {
        plan.wait(|| waits::name_taken(stranger));
    } else if !report_terminating_claim(roster, ordinal, plan) {
        let mut claims = roster.claims_of(ordinal);
        match claims.find_map(|c| Some((c, retention::former_owner(roster, ordinal, c)?))) {
            Some((claim, owner)) => plan.wait(|| waits::claim_of_former_owner(claim, owner)),
            None => {
                let pod = objects::create_pod(set, ordinal, revision);
                return Some(Task { claims: missing_claims(roster, ordinal), then: Some(pod) });
            }
        }
    }
    None
}

fn revision_for<'a>(
    set: &StatefulSet,
    revisions: &Revisions<'a>,
    ordinal: Ordinal,
) -> &'a Revision {
    let strategy = &set.spec.update_strategy;
    let held_back = match (strategy.r#type, &strategy.rolling_update) {
        (Strategy::RollingUpdate, Some(_)) => ordinal < set.partition(),
        (Strategy::RollingUpdate, None) => ordinal < set.ordinals().at(set.status.current_replicas),
        _ => false,
    };
    if held_back { revisions.current } else { revisions.update }
}

/// The writes that make an existing pod and its claims match the set.
fn repairs_for(roster: &Roster, ordinal: Ordinal, pod: &Pod) -> Task {
    // A running pod still has its volume when its claim is removed by force. A new, empty claim would take the
    // name under which that volume can be rescued.
    let needs_claims = is_pending(pod) || !objects::storage_matches(roster.set, pod, ordinal);
    let claims = claim_repairs(roster, ordinal, needs_claims);
    Task { claims, then: objects::repair(roster.set, pod, ordinal) }
}

fn claim_repairs(roster: &Roster, ordinal: Ordinal, create_missing: bool) -> Vec<Write> {
    let mut writes = if create_missing { missing_claims(roster, ordinal) } else { Vec::new() };
    writes.extend(retention::corrections(roster, ordinal));
    writes
}

fn missing_claims(roster: &Roster, ordinal: Ordinal) -> Vec<Write> {
    let create = |template| objects::create_claim(roster.set, template, ordinal);
    roster.unclaimed(ordinal).map(create).collect()
}

/// Returns whether the replica has one.
fn report_terminating_claim(roster: &Roster, ordinal: Ordinal, plan: &mut Plan) -> bool {
    let claim = roster.claims_of(ordinal).find(|claim| claim.metadata.is_terminating());
    claim.map(|claim| refuse(roster.set, waits::claim_terminating(claim), plan)).is_some()
}

/// For cases where the stock controller tries the write, fails, and publishes this event.
fn refuse(set: &StatefulSet, wait: Wait, plan: &mut Plan) {
    if plan.waiting.is_none() {
        plan.events.push(Event::warning(set, "FailedCreate", &wait.message));
        plan.waiting = Some(wait);
    }
}

fn is_pending(pod: &Pod) -> bool {
    pod.status.phase == "Pending"
}
