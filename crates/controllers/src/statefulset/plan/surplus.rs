//! Removes the pods whose ordinals are no longer wanted.

use std::ops::ControlFlow;

use holystone_api::Write;

use super::history::Revisions;
use super::roster::{Health, Roster};
use super::{Plan, retention, waits};

/// Deletes the surplus pod with the highest ordinal, and returns `Break` if there is one. Every wanted pod must be available.
pub fn in_order(roster: &Roster, revisions: &Revisions, plan: &mut Plan) -> ControlFlow<()> {
    let Some((ordinal, highest)) = roster.surplus().next_back() else {
        return ControlFlow::Continue(());
    };
    hand_over_claims(roster, plan);
    let other_casualty = roster.first_unavailable().filter(|(first, _)| *first != ordinal);
    match (roster.health(highest), other_casualty) {
        (Health::Terminating, _) => {
            plan.wait(|| waits::for_pod(roster, ordinal, highest, revisions))
        }
        (Health::Available, _) | (_, None) => drop(plan.add_stage([Write::delete(highest)])),
        (_, Some((first, pod))) => plan.wait(|| waits::for_pod(roster, first, pod, revisions)),
    }
    ControlFlow::Break(())
}

pub fn side_by_side(roster: &Roster, plan: &mut Plan) {
    hand_over_claims(roster, plan);
    let staying = roster.surplus().rev().filter(|(_, pod)| !pod.metadata.is_terminating());
    plan.add_stage(staying.map(|(_, pod)| Write::delete(pod)));
}

/// Runs before the deletions, because a pod that is gone cannot become a claim's owner.
fn hand_over_claims(roster: &Roster, plan: &mut Plan) {
    let surplus = roster.surplus().rev();
    plan.add_stage(surplus.flat_map(|(ordinal, _)| retention::corrections(roster, ordinal)));
}
