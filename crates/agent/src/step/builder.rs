//! Collects a step's changes, and turns them into writes in a safe order.

use std::time::Duration;

use holystone_api::contents::DiskEvent;
use holystone_api::disk::{Contents, DecidedAction, Decision, DiskStatus, LocalDisk, State};
use holystone_api::kubernetes::{Claim, Volume};
use holystone_api::{Event, Object, Plan, Reference, Wait, Write, duration, names};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{Slot, Step, TaskOrder, is_for};
use crate::host::last_seen::sequence;

pub struct StepBuilder<'a> {
    disk: &'a LocalDisk,
    volume: Option<&'a Volume>,
    pub now: Timestamp,
    pub status: DiskStatus,
    /// Set to `None` to consume it.
    pub decision: Option<&'a Decision>,
    /// The changes to the disk's spec.
    pub spec: Map<String, Value>,
    /// The changes to the disk's annotations.
    annotations: Map<String, Value>,
    /// Sent before the `LocalDisk` is written.
    pub before: Vec<Write>,
    /// Sent after it.
    pub after: Vec<Write>,
    /// Sent in place of any change to the `LocalDisk`.
    pub instead: Option<Write>,
    /// All of the step but its writes.
    pub step: Step,
    needs_an_admin: bool,
}

impl<'a> StepBuilder<'a> {
    pub fn new(disk: &'a LocalDisk, volume: Option<&'a Volume>, now: Timestamp) -> Self {
        Self {
            disk,
            volume,
            now,
            status: DiskStatus { waiting: None, progress: None, ..disk.status.clone() },
            decision: disk.spec.decision.as_ref(),
            spec: Map::new(),
            annotations: Map::new(),
            before: Vec::new(),
            after: Vec::new(),
            instead: None,
            step: Step::default(),
            needs_an_admin: false,
        }
    }

    pub fn is_decided(&self, action: DecidedAction) -> bool {
        self.decision.is_some_and(|decision| decision.action == action)
    }

    pub fn note(&mut self, event: DiskEvent) {
        self.status.contents = self.status.contents.after(event);
    }

    /// Sets one of the disk's annotations, or removes it with `None`.
    pub fn annotate(&mut self, name: &str, value: Option<&str>) {
        if self.disk.metadata.annotation(name) == value {
            self.annotations.remove(name);
        } else {
            self.annotations.insert(name.to_owned(), value.into());
        }
    }

    pub fn count_change_after(&mut self, sequence: u64) {
        self.annotate(names::SEQUENCE, Some(&sequence.saturating_add(1).to_string()));
    }

    /// A wait that ends by itself.
    pub fn wait(&mut self, state: State, wait: Wait) {
        (self.status.state, self.status.waiting) = (state, Some(wait));
    }

    /// A wait that an admin has to end.
    pub fn stuck(&mut self, state: State, wait: Wait) {
        self.wait(state, wait);
        self.needs_an_admin = true;
    }

    pub fn wake_at(&mut self, time: Timestamp) {
        let wake_at = &mut self.step.plan.wake_at;
        *wake_at = Some(wake_at.map_or(time, |other| other.min(time)));
    }

    /// For what no watch reports. The longer the disk has been in its state, the less often it is looked at.
    pub fn poll(&mut self) {
        let waited = duration::between(self.disk.status.since.unwrap_or(self.now), self.now);
        let pause = (waited / 10).clamp(Duration::from_millis(500), Duration::from_secs(15));
        self.wake_at(duration::after(self.now, pause));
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
        self.tell(true, reason, &message);
    }

    /// A warning on the disk alone.
    pub fn warn_admin(&mut self, reason: &str, message: String) {
        self.step.plan.events.push(Event::warning(self.disk, reason, message));
    }

    /// An event on one object only, for a step that every release takes.
    pub fn announce(&mut self, about: Reference, reason: &str, message: String) {
        self.step.plan.events.push(Event { about, warning: false, reason: reason.into(), message });
    }

    /// An event on the disk and its PV. A warning goes to a bound claim too, whose owner cannot see those.
    fn tell(&mut self, warning: bool, reason: &str, message: &str) {
        let claim = if warning { self.bound_claim() } else { None };
        let volume = self.volume.map(Object::reference);
        for about in [Some(self.disk.reference()), volume, claim].into_iter().flatten() {
            let (reason, message) = (reason.to_owned(), message.to_owned());
            self.step.plan.events.push(Event { about, warning, reason, message });
        }
    }

    fn bound_claim(&self) -> Option<Reference> {
        let volume = self.volume?;
        // The phase is still Released just after a PV is given to another claim.
        let erasure = self.disk.status.erasure.as_ref();
        let is_rebound = erasure.is_some_and(|erasure| !is_for(erasure, volume));
        if volume.release().is_some() && !is_rebound {
            return None;
        }
        let claim = volume.claim()?;
        let named = Reference::named(Claim::KIND, &claim.namespace, &claim.name);
        Some(Reference { uid: claim.uid.clone(), ..named })
    }

    pub fn finish(mut self) -> Step {
        if self.step.needs_live_view {
            return Step { needs_live_view: true, task: TaskOrder::Keep, ..Step::default() };
        }
        let disk = self.disk;
        if self.status.state != disk.status.state || self.status.since.is_none() {
            self.status.since = Some(self.now);
        }
        if let Some(wait) = self.status.waiting.clone()
            && self.status.waiting != disk.status.waiting
            && self.step.slot != Slot::Awaited
        {
            self.tell(self.needs_an_admin, &wait.reason, &wait.message);
        }
        if self.status.contents != Contents::Unexplained {
            self.annotate(names::CLAIM_IN_BACKUP, None);
        }
        if !matches!(self.status.contents, Contents::Used | Contents::Unexplained) {
            self.annotate(names::QUARANTINED, None);
        }
        if self.status.contents != Contents::Unknown {
            self.annotate(names::REQUEST, None);
        }
        if self.decision.is_none() && disk.spec.decision.is_some() {
            self.spec.insert("decision".into(), Value::Null);
        }
        // The first count puts every backup from an earlier release behind.
        if !self.annotations.contains_key(names::SEQUENCE)
            && (self.has_moved_on() || sequence(disk) == 0)
        {
            self.count_change_after(sequence(disk));
        }
        let own_write = self.instead.take().or_else(|| self.own_write());
        let writes = self.before.into_iter().chain(own_write).chain(self.after).collect();
        let plan = Plan { writes, waiting: self.status.waiting, ..self.step.plan };
        Step { plan, ..self.step }
    }

    /// Whether a backup without this step could lead to a wrong erasure or offer.
    fn has_moved_on(&self) -> bool {
        let (old, new) = (&self.disk.status, &self.status);
        let has_new_deadline = new.state == State::Held && old.waiting != new.waiting;
        has_new_deadline
            || (old.state, old.contents, &old.claim) != (new.state, new.contents, &new.claim)
    }

    fn own_write(&self) -> Option<Write> {
        let mut patch = json!({ "status": self.status });
        if !self.spec.is_empty() {
            patch["spec"] = json!(self.spec);
        }
        if !self.annotations.is_empty() {
            patch["metadata"] = json!({ "annotations": self.annotations });
        }
        let has_changed = !self.spec.is_empty()
            || !self.annotations.is_empty()
            || self.status != self.disk.status;
        has_changed.then(|| Write::patch(self.disk, patch))
    }
}
