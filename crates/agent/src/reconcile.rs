//! Takes one disk a step further: gathers its view, plans, and carries the step out.

use std::time::{Duration, Instant};

use holystone_api::disk::{Contents, LocalDisk, State};
use holystone_api::kubernetes::Volume;
use holystone_api::{Event, Object, Wait, Write};
use holystone_runtime::{Error, Next};
use jiff::Timestamp;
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
        let (config, Some(inventory)) = (self.config(), self.inventory.lock().clone()) else {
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
        if let Err(error) = self.send(&view, &step).await {
            return self.handle_failed_write(&view, &step, error).await;
        }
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
                self.tasks.start(name, disk.spec.agent_path.clone().into(), work)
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
        let step = lifecycle::plan(view, Timestamp::now());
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
        for write in &step.plan.writes {
            let started = Instant::now();
            let result = self.context.write_all(std::slice::from_ref(write)).await;
            if write.target.kind == Volume::KIND {
                self.metrics.count_volume_write(view, write, result.is_ok(), started.elapsed());
            }
            result?;
        }
        Ok(())
    }

    async fn handle_failed_write(
        &self,
        view: &View<'_>,
        step: &Step,
        error: Error,
    ) -> Result<Next, Error> {
        if !error.is_refusal() || error.is_stale() {
            return Err(error);
        }
        for about in [Some(view.disk.reference()), view.volume().map(Object::reference)]
            .into_iter()
            .flatten()
        {
            self.context.events.publish_if_changed(Event {
                about,
                warning: true,
                reason: "Refused".into(),
                message: error.to_string(),
            });
        }
        // No PV came to be, so the disk is as clean as it was, and need not be read through again.
        let marked = self.disks.get(view.disk.name())?.filter(|disk| {
            disk.status.state == State::Available && disk.status.available_since.is_none()
        });
        if let Some((contents, disk)) = step.contents_before_offer.zip(marked) {
            self.context.write(&take_back_offer(&disk, contents, &error)).await?;
        }
        Err(error)
    }
}

fn take_back_offer(disk: &LocalDisk, contents: Contents, refusal: &Error) -> Write {
    let waiting = Wait::new(lifecycle::VOLUME_REFUSED, format!("{refusal}; it is tried again"));
    let status = json!({ "state": State::Found, "contents": contents, "waiting": waiting, "since": Timestamp::now() });
    Write::patch(disk, json!({ "status": status }))
}
