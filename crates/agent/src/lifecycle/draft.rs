//! A step while it is being put together, and the finished step.

use std::time::Duration;

use holystone_api::disk::{DecidedAction, Decision, DiskStatus, State};
use holystone_api::kubernetes::Claim;
use holystone_api::{Event, Object, Plan, Reference, Wait, Write, duration, names};
use jiff::Timestamp;
use serde_json::json;

use super::View;
use super::view::is_for;
use crate::tasks::Work;

/// A wait that normally ends within this time is not worth a write.
pub const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Default, PartialEq)]
pub struct Step {
    /// Its events are for things that happened, and are each published.
    pub plan: Plan,
    pub task: TaskOrder,
    pub slot: Slot,
    /// Nothing is to be done until the plan has been made again on a live view.
    pub needs_live_view: bool,
    /// What the status goes back to if the PV or Job that the last write creates does not come to be.
    pub fallback: Option<DiskStatus>,
    pub ended: Option<Ended>,
}

#[derive(Debug, Default, PartialEq)]
pub enum TaskOrder {
    /// Cancel a task that runs, before any write; forget one that has ended, after all of them.
    #[default]
    End,
    Keep,
    /// After every write has succeeded.
    Start(Work),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Slot {
    #[default]
    Unneeded,
    Awaited,
    Held,
}

/// An attempt to erase that this step records, for the metrics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ended {
    pub succeeded: bool,
    pub in_job: bool,
    pub took: Duration,
}

pub(super) struct Draft<'a> {
    pub view: &'a View<'a>,
    pub now: Timestamp,
    pub status: DiskStatus,
    /// Set to `None` to consume it.
    pub decision: Option<&'a Decision>,
    pub clears_abandoned: bool,
    /// Sent before the `LocalDisk` is written.
    pub before: Vec<Write>,
    /// Sent after it.
    pub after: Vec<Write>,
    pub task: TaskOrder,
    pub step: Step,
    needs_a_person: bool,
}

impl<'a> Draft<'a> {
    pub fn new(view: &'a View<'a>, now: Timestamp) -> Self {
        Self {
            view,
            now,
            status: DiskStatus { waiting: None, progress: None, ..view.disk.status.clone() },
            decision: view.disk.spec.decision.as_ref(),
            clears_abandoned: false,
            before: Vec::new(),
            after: Vec::new(),
            task: TaskOrder::End,
            step: Step::default(),
            needs_a_person: false,
        }
    }

    pub fn is_decided(&self, action: DecidedAction) -> bool {
        self.decision.is_some_and(|decision| decision.action == action)
    }

    pub fn is_abandoned(&self) -> bool {
        let volume = self.view.volume().map(|volume| &volume.metadata);
        [Some(&self.view.disk.metadata), volume]
            .into_iter()
            .flatten()
            .any(|meta| meta.annotation(names::ABANDONED).is_some())
    }

    /// A wait that ends by itself.
    pub fn wait(&mut self, state: State, wait: Wait) {
        (self.status.state, self.status.waiting) = (state, Some(wait));
    }

    /// A wait that a person has to end.
    pub fn stuck(&mut self, state: State, wait: Wait) {
        self.wait(state, wait);
        self.needs_a_person = true;
    }

    pub fn wake_at(&mut self, time: Timestamp) {
        let wake_at = &mut self.step.plan.wake_at;
        *wake_at = Some(wake_at.map_or(time, |other| other.min(time)));
    }

    /// For what no watch reports. The longer the disk has been in its state, the less often it is looked at.
    pub fn poll(&mut self) {
        let waited = self
            .view
            .disk
            .status
            .since
            .map_or(Duration::ZERO, |since| duration::between(since, self.now));
        self.wake_at(duration::after(
            self.now,
            (waited / 10).clamp(Duration::from_millis(500), Duration::from_secs(15)),
        ));
    }

    /// Whether `period` has passed since `start`. If not, the disk is looked at again when it has.
    pub fn has_lasted(&mut self, start: Option<Timestamp>, period: Duration) -> bool {
        let end = duration::after(start.unwrap_or(Timestamp::MIN), period);
        if self.now < end {
            self.wake_at(end);
        }
        self.now >= end
    }

    pub fn warn(&mut self, reason: &str, message: String) {
        self.tell(true, reason, message);
    }

    /// One event is enough for a step that every release takes.
    pub fn announce(&mut self, about: Reference, reason: &str, message: String) {
        self.step.plan.events.push(Event { about, warning: false, reason: reason.into(), message });
    }

    /// An event on the disk and its PV. A warning goes to a bound claim too, whose owner cannot see those.
    fn tell(&mut self, warning: bool, reason: &str, message: String) {
        let volume = self.view.volume();
        // The phase is still Released just after a PV is given to another claim.
        let erasure = self.view.disk.status.erasure.as_ref();
        let is_given_on = |volume| erasure.is_some_and(|erasure| !is_for(erasure, volume));
        let claim = volume
            .filter(|&volume| warning && (volume.release().is_none() || is_given_on(volume)))
            .and_then(|volume| volume.claim());
        let claim = claim.map(|claim| Reference {
            uid: claim.uid.clone(),
            ..Reference::named(Claim::KIND, &claim.namespace, &claim.name)
        });
        for about in [Some(self.view.disk.reference()), volume.map(Object::reference), claim]
            .into_iter()
            .flatten()
        {
            self.step.plan.events.push(Event {
                about,
                warning,
                reason: reason.to_owned(),
                message: message.clone(),
            });
        }
    }

    pub fn finish(mut self) -> Step {
        if self.step.needs_live_view {
            return Step { needs_live_view: true, task: TaskOrder::Keep, ..Step::default() };
        }
        let disk = self.view.disk;
        if self.status.state != disk.status.state || self.status.since.is_none() {
            self.status.since = Some(self.now);
        }
        if let Some(wait) =
            self.status.waiting.clone().filter(|wait| Some(wait) != disk.status.waiting.as_ref())
            && self.step.slot != Slot::Awaited
        {
            self.tell(self.needs_a_person, &wait.reason, wait.message);
        }
        let mut patch = json!({ "status": self.status });
        let consumed = self.decision.is_none() && disk.spec.decision.is_some();
        if consumed {
            patch["spec"] = json!({ "decision": null });
        }
        if self.clears_abandoned {
            patch["metadata"] = json!({ "annotations": { names::ABANDONED: null } });
        }
        let own_write = (consumed || self.clears_abandoned || self.status != disk.status)
            .then(|| Write::patch(disk, patch));
        let writes = self.before.into_iter().chain(own_write).chain(self.after).collect();
        let plan = Plan { writes, waiting: self.status.waiting, ..self.step.plan };
        Step { plan, task: self.task, ..self.step }
    }
}
