//! Takes one disk a step further: gathers its view, plans, and carries the step out.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use holystone_api::disk::{DiskStatus, LocalDisk};
use holystone_api::kubernetes::Volume;
use holystone_api::{Event, Object, Wait, Write};
use holystone_runtime::{Error, Next};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::agent::Agent;
use crate::discovery;
use crate::lifecycle::{self, Slot, Step, TaskOrder, View};

/// Erasures that end close together share one pruning of the records.
const PRUNE_DELAY: Duration = Duration::from_secs(60);
const SHORTEST_RESYNC: Duration = Duration::from_secs(1);

impl Agent {
    pub async fn reconcile(&self, name: String) -> Result<Next, Error> {
        let result = self.step(&name).await;
        if let Some(error) = result
            .as_ref()
            .err()
            .filter(|error| !error.is_stale() && !matches!(error, Error::DryRun))
        {
            self.setbacks.lock().count(&name, self.context.client.clock.instant());
            self.report(&name, error);
        }
        self.metrics.count_running(self.tasks.erasing());
        let next_in_line = self.slots.lock().next(self.config().max_concurrent_erasures);
        next_in_line.into_iter().for_each(|disk| self.disk_queue.add(disk));
        result
    }

    async fn step(&self, name: &str) -> Result<Next, Error> {
        let Some(disk) =
            self.disks.get(name)?.filter(|disk| disk.spec.node == self.settings.node_name)
        else {
            self.tasks.cancel(name);
            self.tasks.forget_if_ended(name);
            self.slots.lock().give_back(name);
            return Ok(Next::OnChange);
        };
        let Some((config, inventory)) = self.scanned.lock().clone() else {
            return Ok(Next::OnChange);
        };
        let mut view = self.view(&disk, &config, &inventory).await?;
        let mut step = self.plan(&mut view);
        if step.needs_live_view {
            self.make_live(&mut view).await?;
            step = self.plan(&mut view);
        }
        if step.task == TaskOrder::End && view.task.is_some() {
            self.tasks.cancel(name);
        }
        let pause = self
            .setbacks
            .lock()
            .pause_left(name, self.context.client.clock.instant())
            .filter(|_| !step.plan.writes.is_empty());
        if pause.is_some() && view.task.is_none() && view.job.is_none() {
            self.slots.lock().give_back(name);
        }
        if let Some(pause) = pause {
            return Ok(Next::After(pause));
        }
        self.send(&view, &step).await?;
        step.plan.events.into_iter().for_each(|event| self.context.events.publish(event));
        if let Some(ended) = step.ended {
            self.metrics.count_erasure(&view, ended);
            self.node_queue.add_after(discovery::PRUNE, PRUNE_DELAY);
        }
        match step.task {
            TaskOrder::Start(_) if self.context.client.is_dry_run() => {
                tracing::info!("dry run: would check or erase {}", disk.spec.path)
            }
            TaskOrder::Start(work) => {
                let reporter = self.tasks.add(name, &work);
                self.host.start(&disk.spec, work, reporter);
            }
            // Only a task whose end this step has seen: one that ended since still has its result to give.
            TaskOrder::End if view.task.as_ref().is_some_and(|task| task.ended.is_some()) => {
                self.tasks.forget_if_ended(name);
                self.disk_queue.add(name);
            }
            TaskOrder::End | TaskOrder::Keep => {}
        }
        self.disk_queue.add_after(name, config.min_resync_period.max(SHORTEST_RESYNC));
        Ok(Next::at(step.plan.wake_at))
    }

    /// The slot is looked at and taken with no wait in between.
    fn plan(&self, view: &mut View) -> Step {
        let (mut slots, name) = (self.slots.lock(), view.disk.name());
        view.slot_is_free = slots.is_free_for(name, view.config.max_concurrent_erasures);
        let step = lifecycle::plan(view, self.context.now());
        match step.slot {
            Slot::Held => slots.take(name),
            Slot::Awaited => slots.wait(name),
            Slot::Unneeded if step.needs_live_view => {}
            Slot::Unneeded => slots.give_back(name),
        }
        step
    }

    async fn send(&self, view: &View<'_>, step: &Step) -> Result<(), Error> {
        if self.context.client.is_dry_run() {
            return self.context.write_all(&step.plan.writes).await;
        }
        for (position, write) in step.plan.writes.iter().enumerate() {
            let started = Instant::now();
            let result = self.context.write_all(std::slice::from_ref(write)).await;
            if write.target.kind == Volume::KIND {
                self.metrics.count_volume_write(view, write, result.is_ok(), started.elapsed());
            }
            if let (Err(error), Some(fallback)) = (&result, &step.fallback)
                && position + 1 == step.plan.writes.len()
            {
                self.fall_back(view.disk, write, fallback, error).await?;
            }
            result?;
        }
        Ok(())
    }

    /// With no PV or Job made, the disk is as it was: it need not be read through again, and has lost nothing.
    async fn fall_back(
        &self,
        disk: &LocalDisk,
        create: &Write,
        status: &DiskStatus,
        error: &Error,
    ) -> Result<(), Error> {
        let absent = error.is_refusal()
            || self.context.client.get_as::<IgnoredAny>(&create.target).await?.is_none();
        let Some(disk) =
            self.disks.get(disk.name())?.filter(|_| absent && !error.is_already_exists())
        else {
            return Ok(());
        };
        let waiting = Some(Wait::new("Refused", format!("{error}; it is tried again")));
        let status = DiskStatus { waiting, since: Some(self.context.now()), ..status.clone() };
        self.context.write(&Write::patch(&*disk, json!({ "status": status }))).await.map(drop)
    }

    fn report(&self, name: &str, error: &Error) {
        let Ok(Some(disk)) = self.disks.get(name) else { return };
        let volumes = self.volumes_by_identity.find(&disk.spec.identity.id).unwrap_or_default();
        for about in volumes.iter().map(|volume| volume.reference()).chain([disk.reference()]) {
            let event = Event {
                about,
                warning: true,
                reason: "StepFailed".into(),
                message: error.to_string(),
            };
            self.context.events.publish_if_changed(event);
        }
    }
}

/// Holds back a disk's writes after a failed step. The queue's own back-off cannot: a step that wrote to the disk
/// before it failed wakes the disk at once.
#[derive(Default)]
pub struct Setbacks(HashMap<String, (Instant, Duration)>);

impl Setbacks {
    const FIRST_PAUSE: Duration = Duration::from_millis(100);
    const LONGEST_PAUSE: Duration = Duration::from_secs(15);

    fn count(&mut self, disk: &str, now: Instant) {
        // Steps that succeed may lie between two failures of one kind, so only time forgives.
        self.0.retain(|_, (at, pause)| now - *at < *pause * 2 + Duration::from_secs(1));
        let pause = self
            .0
            .get(disk)
            .map_or(Self::FIRST_PAUSE, |(_, pause)| Self::LONGEST_PAUSE.min(*pause * 2));
        self.0.insert(disk.to_owned(), (now, pause));
    }

    fn pause_left(&self, disk: &str, now: Instant) -> Option<Duration> {
        self.0.get(disk).and_then(|(at, pause)| pause.checked_sub(now - *at))
    }
}
