//! What to do next for one set. No I/O.

mod adoption;
mod equivalence;
mod history;
mod objects;
mod replicas;
mod retention;
mod rollout;
mod roster;
mod status;
mod surplus;
#[cfg(test)]
mod tests;
mod waits;

use std::sync::Arc;

use holystone_api::kubernetes::{Claim, Pod};
use holystone_api::{Event, Wait, Write};
use jiff::Timestamp;

pub use self::history::Revision;
use self::history::{Choice, Revisions};
use self::roster::Roster;
pub use self::status::WAITING;
pub use self::waits::Reason;
use super::{PodManagement, StatefulSet, Status, Strategy};

/// A set and what may belong to it. Unrelated objects of its namespace are ignored, so
/// passing all of them is correct but slow.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub set: Arc<StatefulSet>,
    pub pods: Vec<Arc<Pod>>,
    pub claims: Vec<Arc<Claim>>,
    pub revisions: Vec<Arc<Revision>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// In order; a failure ends the plan. The tasks of one stage may run side by side.
    pub stages: Vec<Vec<Task>>,
    /// The status of the view as it is, before any stage. See [`Plan::status_write`].
    pub status: Status,
    pub waiting: Option<Wait>,
    /// Warnings about a state, to publish when they change.
    pub events: Vec<Event>,
    /// When to plan again even if nothing changes.
    pub wake_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Task {
    /// All are tried, so that their failures are reported together.
    pub claims: Vec<Write>,
    /// Sent only if all of those succeeded.
    pub then: Option<Write>,
}

impl From<Write> for Task {
    fn from(write: Write) -> Self {
        Self { claims: Vec::new(), then: Some(write) }
    }
}

impl Plan {
    /// Every write but the status, in an order in which they can be sent one by one.
    pub fn writes(&self) -> impl Iterator<Item = &Write> {
        self.stages.iter().flatten().flat_map(|task| task.claims.iter().chain(&task.then))
    }

    /// Publishes the status and the reason to wait, unless the set shows them already.
    pub fn status_write(&self, set: &StatefulSet, now: Timestamp) -> Option<Write> {
        status::write(set, &self.status, self.waiting.as_ref(), now)
    }

    /// Returns whether there was anything to add.
    fn add_stage<T: Into<Task>>(&mut self, tasks: impl IntoIterator<Item = T>) -> bool {
        let tasks = tasks.into_iter().map(Into::into);
        let stage: Vec<Task> = tasks.filter(|task| *task != Task::default()).collect();
        let any = !stage.is_empty();
        self.stages.extend(any.then_some(stage));
        any
    }

    /// The first reason given is the one that is shown.
    fn wait(&mut self, wait: impl FnOnce() -> Wait) {
        self.waiting.get_or_insert_with(wait);
    }
}

pub fn plan(view: &View, now: Timestamp) -> Plan {
    let set = &*view.set;
    let mut plan = Plan { status: set.status.clone(), ..Plan::default() };
    if let Some(field) = field_not_understood(set) {
        plan.wait(|| waits::unsupported(field));
        return plan;
    }
    let asked_to_skip = set.asks_to_skip();
    if asked_to_skip.as_ref().is_ok_and(|asked| *asked != set.skipped()) {
        // The status write puts the new list in force.
        return plan;
    }
    if let Some(invalid) = asked_to_skip.err().or(replicas::starts_together(set).err()) {
        plan.events.push(Event::warning(set, &invalid.reason, &invalid.message));
        plan.waiting = Some(invalid);
    }
    let roster = Roster::of(view, now);
    plan.wake_at = roster.next_availability();
    if set.metadata.is_terminating() {
        plan.status = status::counted(&roster, set.status.clone());
        return plan;
    }

    // Each of these changes the input of the later steps, so it is planned alone.
    if plan.add_stage(adoption::writes(view)) || plan.add_stage(retention::withdrawals(&roster)) {
        return plan;
    }
    let revisions = match history::choose(view) {
        Choice::Settled(revisions) => revisions,
        Choice::First(write) => {
            plan.add_stage([write]);
            return plan;
        }
    };

    plan.status = status::counted(&roster, status::naming(set, &revisions));
    change_pods(&roster, &revisions, &mut plan);
    plan.add_stage(history::expired(view, &roster, &revisions));
    plan.events.extend(retention::conflict(&roster));
    plan
}

fn change_pods(roster: &Roster, revisions: &Revisions, plan: &mut Plan) {
    // The pods that look surplus may be the ones that were meant to stay.
    let knows_surplus = roster.set.asks_to_skip().is_ok();
    if roster.set.is_parallel() {
        replicas::side_by_side(roster, revisions, plan);
        if knows_surplus {
            surplus::side_by_side(roster, plan);
        }
        rollout::advance(roster, revisions, plan);
        if let Some((ordinal, pod)) = roster.first_unavailable() {
            plan.wait(|| waits::for_pod(roster, ordinal, pod, revisions));
        }
    } else if replicas::in_order(roster, revisions, plan).is_continue()
        && (!knows_surplus || surplus::in_order(roster, revisions, plan).is_continue())
    {
        rollout::advance(roster, revisions, plan);
    }
}

fn field_not_understood(set: &StatefulSet) -> Option<&'static str> {
    if !set.spec.selector.is_understood() {
        Some("selector")
    } else if set.spec.pod_management_policy == PodManagement::Unknown {
        Some("podManagementPolicy")
    } else if set.spec.update_strategy.r#type == Strategy::Unknown {
        Some("updateStrategy.type")
    } else {
        None
    }
}
