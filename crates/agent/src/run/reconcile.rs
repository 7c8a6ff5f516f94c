//! Takes one disk a step further: gathers its view, plans, and carries the step out.

use std::time::{Duration, Instant};

use holystone_api::disk::{DiskStatus, LocalDisk, State};
use holystone_api::kubernetes::Volume;
use holystone_api::pool::PoolVolume;
use holystone_api::reason::Reason;
use holystone_api::{Event, Object, Operation, Write};
use holystone_runtime::{Error, Next};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::json;

use super::backups::{self, Age};
use super::metrics::AgentMetrics;
use super::retries::Retries;
use super::{Agent, discovery, gather, local_path};
use crate::disks;
use crate::host::scan::Scan;
use crate::host::tasks::{Slots, Tasks};
use crate::job::Job;
use crate::release::start::has_erase_order;
use crate::step::{Slot, Step, TaskOrder, View};

/// Erasures that end close together share one pruning of the records.
const PRUNE_DELAY: Duration = Duration::from_secs(60);
const SHORTEST_RESYNC: Duration = Duration::from_secs(1);

pub struct Reconciler<'a> {
    agent: &'a Agent,
    tasks: Tasks,
    slots: Mutex<Slots>,
    retries: Mutex<Retries>,
    metrics: AgentMetrics,
}

impl<'a> Reconciler<'a> {
    pub(super) fn new(agent: &'a Agent) -> Self {
        let tasks = Tasks::new(agent.disk_queue.clone(), agent.bandwidth.clone());
        let metrics = AgentMetrics::new(
            agent.context.client.metrics(),
            &agent.caches.disks,
            &agent.installation,
        );
        Self { agent, tasks, slots: Mutex::default(), retries: Mutex::default(), metrics }
    }

    /// Jobs that outlived the last agent count against the limit from the start.
    pub fn count_running_jobs(&self) {
        for disk in self.agent.own_disks(&self.agent.config()).unwrap_or_default() {
            if disk.status.state == State::Erasing {
                self.slots.lock().take(disk.name());
            }
        }
    }

    /// Starts nothing more, and lets running erasures reach a checkpoint.
    pub async fn wind_down(&self) {
        self.slots.lock().close();
        while !self.tasks.is_empty() {
            self.tasks.cancel_all();
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.agent.context.events.flush().await;
    }

    pub async fn reconcile(&self, name: String) -> Result<Next, Error> {
        let result = self.step(&name).await;
        if let Err(error) = &result
            && !error.is_stale()
            && !matches!(error, Error::DryRun)
        {
            self.retries.lock().count(&name, self.agent.context.client.clock.instant());
            self.report(&name, error);
        }
        self.metrics.count_running(self.tasks.erasing());
        let next_in_line = self.slots.lock().next(self.agent.config().max_concurrent_erasures);
        if let Some(disk) = next_in_line {
            self.agent.disk_queue.add(disk);
        }
        result
    }

    async fn step(&self, name: &str) -> Result<Next, Error> {
        let Some(disk) = self
            .agent
            .caches
            .disks
            .get(name)?
            .filter(|disk| disk.spec.node == self.agent.settings.node_name)
        else {
            self.tasks.cancel(name);
            self.tasks.forget_if_ended(name);
            self.slots.lock().give_back(name);
            return Ok(Next::OnChange);
        };
        let Some((config, scan)) = self.agent.scanned.lock().clone() else {
            return Ok(Next::OnChange);
        };
        let is_in_own_base =
            disk.is_local_path() && self.agent.folders.site(&disk.spec.path).is_some();
        if !self.agent.installation.looks_after(&disk, &config) && !is_in_own_base {
            return Ok(Next::OnChange);
        }
        let mut pool = self.agent.pool_reports.lock().get(name).cloned();
        pool.take_if(|report| report.uid != disk.metadata.uid);
        if disk.is_in_pool() && pool.is_none() {
            // Its pool's first report wakes it.
            return Ok(Next::OnChange);
        }
        let (disk, later_state) = match backups::compare(self.agent, &disk).await? {
            Age::Current => (disk, None),
            Age::Lagging => return Ok(Next::OnChange),
            Age::Restored(live, seen) => (live, Some(seen)),
        };
        // The report may be older than the object.
        if let Some((pool, volume)) = pool.as_mut().zip(PoolVolume::of(&disk)) {
            pool.volume = volume;
        }
        let mut view =
            gather::view(self.agent, &disk, &config, &scan, pool, later_state, &self.tasks).await?;
        let mut step = self.plan(&mut view);
        if step.needs_live_view {
            gather::make_live(self.agent, &mut view).await?;
            step = self.plan(&mut view);
        }
        if step.task == TaskOrder::End && view.task.is_some() {
            self.tasks.cancel(name);
        }
        let pause = self
            .retries
            .lock()
            .pause_left(name, self.agent.context.client.clock.instant())
            .filter(|_| !step.plan.writes.is_empty());
        if pause.is_some() && view.task.is_none() && view.job.is_none() {
            self.slots.lock().give_back(name);
        }
        if let Some(pause) = pause {
            return Ok(Next::After(pause));
        }
        if let Some(order) = step.folder {
            local_path::carry_out(self.agent, &view, order).await?;
        }
        self.send(&view, &step).await?;
        if view.folder.is_some() && view.size.is_err() {
            // No scan sees it come back.
            self.agent.disk_queue.add_after(name, self.agent.settings.discovery_period);
        }
        for event in step.plan.events {
            self.agent.context.events.publish(event);
        }
        if step.deactivate && !self.agent.context.client.is_dry_run() {
            self.deactivate(&view, &scan).await?;
        }
        if let Some(ended) = step.ended {
            self.metrics.count_erasure(&view, ended);
            self.agent.node_queue.add_after(discovery::PRUNE, PRUNE_DELAY);
        }
        match step.task {
            TaskOrder::Start(_) if self.agent.context.client.is_dry_run() => {
                tracing::info!("dry run: would check or erase {}", disk.spec.path)
            }
            TaskOrder::Start(work) => {
                let reporter = self.tasks.add(name, &work, step.treatment);
                match view.pool.as_ref().zip(self.agent.stores.as_deref()) {
                    Some((pool, stores)) => stores.start_work(&pool.volume, work, reporter),
                    None => self.agent.host.start(&disk.spec, work, reporter),
                }
            }
            // Only a task whose end this step has seen: one that ended since still has its result to give.
            TaskOrder::End if view.task.as_ref().is_some_and(|task| task.ended.is_some()) => {
                self.tasks.forget_if_ended(name);
                self.agent.disk_queue.add(name);
            }
            TaskOrder::End | TaskOrder::Keep => {}
        }
        self.agent.disk_queue.add_after(name, config.min_resync_period.max(SHORTEST_RESYNC));
        Ok(Next::at(step.plan.wake_at))
    }

    async fn deactivate(&self, view: &View<'_>, scan: &Scan) -> Result<(), Error> {
        let mut released = vec![(view.disk.spec.agent_path.clone(), view.id_for_eraser())];
        for other in self.agent.own_disks(view.config)? {
            let volumes = self.agent.caches.volumes_by_identity.find(&other.spec.identity.id)?;
            let is_given_up = match &volumes[..] {
                [volume] if volume.claim().is_some() => volume.release().is_some(),
                _ => has_erase_order(other.spec.decision.as_ref(), &other.status),
            };
            if is_given_up
                && let Some(entry) = scan.paths_to(&other.spec.identity).next()
                && let Some(found) = scan.found(&entry.agent_path)
            {
                released.push((entry.agent_path.clone(), found.id_for_eraser().to_owned()));
            }
        }
        let has_stopped = match view.pool.as_ref().zip(self.agent.stores.as_deref()) {
            Some((pool, stores)) => stores.deactivate(&pool.volume).await,
            None => self.agent.host.deactivate(released).await,
        };
        if has_stopped {
            let message = "stopped the arrays and volume groups that were left on it";
            self.agent.context.events.publish(Event::normal(view.disk, "Deactivated", message));
            // At once, before udev finds them again.
            self.agent.disk_queue.add(view.disk.name());
        }
        Ok(())
    }

    /// The slot is looked at and taken with no wait in between.
    fn plan(&self, view: &mut View) -> Step {
        let (mut slots, name) = (self.slots.lock(), view.disk.name());
        view.slot_is_free = slots.is_free_for(name, view.config.max_concurrent_erasures);
        let step = disks::plan(view, self.agent.context.now());
        match step.slot {
            Slot::Held => slots.take(name),
            Slot::Awaited => slots.wait(name),
            Slot::Unneeded if step.needs_live_view => {}
            Slot::Unneeded => slots.give_back(name),
        }
        step
    }

    async fn send(&self, view: &View<'_>, step: &Step) -> Result<(), Error> {
        if self.agent.context.client.is_dry_run() {
            return self.agent.context.write_all(&step.plan.writes).await;
        }
        for (position, write) in step.plan.writes.iter().enumerate() {
            let started = Instant::now();
            let result = self.write(view.disk, write).await;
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

    async fn write(&self, disk: &LocalDisk, write: &Write) -> Result<(), Error> {
        // First, as the Job must be able to run even if this agent ends now.
        if let Some(job) = Job::created_by(write) {
            self.agent.host.permit(&disk.spec, job.permit_token()).await?;
        }
        self.agent.context.write_all(std::slice::from_ref(write)).await?;
        if write.target.kind == LocalDisk::KIND && matches!(write.operation, Operation::Delete(_)) {
            backups::note_removal(self.agent, disk).await;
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
            || self.agent.context.client.get_as::<IgnoredAny>(&create.target).await?.is_none();
        let Some(disk) = self
            .agent
            .caches
            .disks
            .get(disk.name())?
            .filter(|_| absent && !error.is_already_exists())
        else {
            return Ok(());
        };
        let waiting = Some(Reason::Refused.wait(format!("{error}; it is tried again")));
        let status =
            DiskStatus { waiting, since: Some(self.agent.context.now()), ..status.clone() };
        self.agent.context.write(&Write::patch(&*disk, json!({ "status": status }))).await.map(drop)
    }

    fn report(&self, name: &str, error: &Error) {
        let Ok(Some(disk)) = self.agent.caches.disks.get(name) else { return };
        let volumes =
            self.agent.caches.volumes_by_identity.find(&disk.spec.identity.id).unwrap_or_default();
        for about in volumes.iter().map(|volume| volume.reference()).chain([disk.reference()]) {
            let event = Event {
                about,
                warning: true,
                reason: "StepFailed".into(),
                message: error.to_string(),
            };
            self.agent.context.events.publish_if_changed(event);
        }
    }
}
