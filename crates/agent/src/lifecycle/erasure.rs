//! Starting an erasure, and deciding at every step whether it may go on.

use std::ops::ControlFlow;
use std::time::Duration;

use holystone_api::disk::{DecidedAction, DiskKind, DiskStatus, Erasure, Failure, Progress, State};
use holystone_api::fate::{Fate, Keeping};
use holystone_api::kubernetes::Volume;
use holystone_api::policy::EraseMethod;
use holystone_api::release::ReleaseState;
use holystone_api::{Object, VolumeEdit, Wait, Write, names};
use holystone_erase::{Method, Request};

use super::claimed::claim_exists;
use super::draft::{Draft, PATIENCE, Slot, TaskOrder};
use super::view::is_for;
use crate::job::{Job, NewJob};
use crate::tasks::{self, Task, Work};

/// Whether an erasure that has begun is still wanted.
enum Standing {
    Wanted,
    /// It stops for now, and goes on later.
    Suspended,
    Undone(String),
}

impl<'a> Draft<'a> {
    /// Breaks while an attempt runs or is being stopped. Otherwise the disk goes on by its PV, perhaps to a new attempt.
    pub(super) fn follow_erasure(&mut self) -> ControlFlow<()> {
        let Some(erasure) =
            self.status.erasure.clone().filter(|erasure| erasure.finished_at.is_none())
        else {
            return ControlFlow::Continue(());
        };
        if let Some(volume) = self.view.volume().filter(|volume| volume.spec.claim_ref.is_none()) {
            self.reserve_dirty(volume);
            return ControlFlow::Break(());
        }
        let standing = self.standing(&erasure);
        let may_go_on = matches!(standing, Standing::Wanted)
            && self.view.paused.is_none()
            && self.view.sighting.is_ok();
        if let Some(task) =
            self.view.task.as_ref().filter(|task| task.erases && task.ended.is_none())
        {
            self.note_progress(&task.progress);
            self.show_running(State::Erasing, task);
            if may_go_on {
                // A watch can lag, so each report is also the occasion for a live read. The start had its own.
                self.step.needs_live_view = self.view.live.is_none() && task.has_reported;
            } else {
                self.task = TaskOrder::End;
            }
            return ControlFlow::Break(());
        }
        match self.own_job(&erasure) {
            Some(job) => {
                self.follow_job(job, &erasure, may_go_on, matches!(standing, Standing::Undone(_)))?
            }
            None => self.take_task_result(),
        }
        match standing {
            Standing::Undone(why) => self.abandon(&why),
            _ if self
                .status
                .erasure
                .as_ref()
                .is_some_and(|erasure| erasure.finished_at.is_some()) =>
            {
                ControlFlow::Continue(())
            }

            _ => self.resume(&erasure),
        }
    }

    fn standing(&self, erasure: &Erasure) -> Standing {
        if self.is_decided(DecidedAction::Adopt) {
            return Standing::Undone("a person adopted the disk".into());
        }
        let volume = self.view.volume();
        let Some(volume) = volume.filter(|volume| is_for(erasure, volume)) else {
            return match volume {
                _ if erasure.release.is_none() && volume.is_none_or(Volume::is_reserved) => {
                    Standing::Wanted
                }
                Some(_) => Standing::Undone("its PV was given to a claim, or opened to one".into()),
                None => Standing::Undone("its PV was removed".into()),
            };
        };
        match self.fate(volume, erasure.ordered) {
            _ if volume.release().is_none() => Standing::Undone("the volume is now Bound".into()),
            Fate::Destroy(_) => Standing::Wanted,
            Fate::Unclear(_) => Standing::Suspended,
            Fate::Hold { .. } => Standing::Undone("its undo period was extended".into()),
            Fate::Keep(Keeping::Abandoned) => {
                Standing::Undone("the volume is now Quarantined".into())
            }
            _ => Standing::Undone("the volume is now Retained".into()),
        }
    }

    fn resume(&mut self, erasure: &Erasure) -> ControlFlow<()> {
        match self.view.volume().filter(|volume| is_for(erasure, volume)) {
            Some(volume) => match self.fate(volume, erasure.ordered) {
                Fate::Destroy(disposal) => self.start_erasure(disposal.how, Some(volume)),
                _ => return ControlFlow::Continue(()),
            },
            None => self.erase_without_release(),
        }
        ControlFlow::Break(())
    }

    fn own_job(&self, erasure: &Erasure) -> Option<&'a Job> {
        self.view
            .job
            .as_deref()
            .filter(|job| erasure.release.as_ref().is_some_and(|release| job.serves(release)))
    }

    fn follow_job(
        &mut self,
        job: &Job,
        erasure: &Erasure,
        may_go_on: bool,
        undone: bool,
    ) -> ControlFlow<()> {
        let asked_again = self.is_asked_again(erasure);
        let unwanted = if job.is_active() {
            !may_go_on
        } else {
            job.failure().is_some() && (undone || asked_again)
        };
        if job.metadata.is_terminating() || unwanted {
            self.note_interruption();
            self.step.slot = Slot::Held;
            return self.remove_job(job);
        }
        let Some(live) = &self.view.live else {
            self.step.needs_live_view = true;
            return ControlFlow::Break(());
        };
        if job.has_succeeded() {
            self.take_job_success(job, live.job_news.outcome.as_ref());
            return ControlFlow::Continue(());
        }
        let trouble = live.job_news.trouble.as_deref();
        if let Some(failure) = job.failure() {
            self.take_job_failure(job, trouble.unwrap_or(failure));
            return ControlFlow::Break(());
        }
        (self.status.state, self.step.slot) = (State::Erasing, Slot::Held);
        if let Some(trouble) = trouble {
            self.stuck(
                State::Erasing,
                Wait::new("JobInTrouble", format!("Job {}: {trouble}", job.key())),
            );
        }
        self.poll();
        ControlFlow::Break(())
    }

    /// A Job that this release's erasure does not own is never believed, and nothing else happens while it is there.
    pub(super) fn remove_stray_job(&mut self) -> ControlFlow<()> {
        let Some(job) = self.view.job.as_deref() else { return ControlFlow::Continue(()) };
        let due = |volume: &Volume| {
            job.is_static_provisioners_for(volume)
                && volume.release().is_some()
                && self.fate(volume, false).is_due()
        };
        if job.is_active()
            && !job.metadata.is_terminating()
            && self.view.paused.is_none()
            && self.view.volume().is_some_and(due)
        {
            let message = format!(
                "the static provisioner's Job {} is still running; wait for it, or delete it",
                job.key()
            );
            self.wait(State::Released, Wait::new("EarlierJob", message));
            self.poll();
            return ControlFlow::Break(());
        }
        let removal = self.remove_job(job);
        // An unbound PV may be dirty, and must be looked after whatever the Job does.
        let at_large = self
            .view
            .volume()
            .is_some_and(|volume| volume.release().is_none() && !volume.is_reserved());
        if at_large { ControlFlow::Continue(()) } else { removal }
    }

    fn remove_job(&mut self, job: &Job) -> ControlFlow<()> {
        if !job.metadata.is_terminating() {
            self.after.push(Write::delete_foreground(job).at_any_version());
        } else if self.has_lasted(job.metadata.deletion_timestamp, super::draft::PATIENCE) {
            self.wait(
                self.status.state,
                Wait::new(
                    "JobTerminating",
                    format!("Job {} is deleted, and its pods have yet to end", job.key()),
                ),
            );
        }
        self.poll();
        ControlFlow::Break(())
    }

    /// Whether a person wants a failed erasure tried again now.
    fn is_asked_again(&self, erasure: &Erasure) -> bool {
        let asked = |failure: &Failure| {
            self.reclaim_requests() > failure.reclaim_requests
                || self.is_decided(DecidedAction::Erase)
        };
        erasure.failure.as_ref().is_some_and(asked)
    }

    pub(super) fn reclaim_requests(&self) -> u32 {
        let stored = self.view.volume().and_then(|volume| ReleaseState::stored(volume).ok()?);
        stored.map_or(0, |release| release.reclaim_requests)
    }

    /// Writes the intent to the PV, then to the disk, and only then starts a task or a Job.
    pub(super) fn start_erasure(&mut self, how: Option<EraseMethod>, volume: Option<&Volume>) {
        let view = self.view;
        let released = match volume.map(|volume| (volume, ReleaseState::of(volume, self.now))) {
            Some((volume, Ok(Some(release)))) => Some((volume, release)),
            Some(_) => return,
            None => None,
        };
        let idle = if released.is_some() { State::Released } else { State::Found };
        let in_job = view.config.use_job_for_cleaning && released.is_some();
        if !self.may_start(idle, in_job) {
            return;
        }
        let request = self.request(how);
        // A mere retry of what the policy asks for can still be stopped by the policy.
        let due = released.as_ref().is_some_and(|(volume, _)| self.fate(volume, false).is_due());
        let ordered = self.is_decided(DecidedAction::Erase) && !due;
        self.decision = None;
        let method = if view.disk.spec.identity.kind == DiskKind::Device {
            request.method.to_string()
        } else {
            "remove".into()
        };
        let earlier = self.status.erasure.take().unwrap_or_else(|| Erasure {
            release: released.as_ref().map(|(_, state)| state.release.clone()),
            claim: self.status.claim.clone(),
            ordered,
            method: String::new(),
            started_at: self.now,
            finished_at: None,
            destroyed: false,
            checkpoint: None,
            failure: None,
        });
        // On the PV, where the static provisioner says it.
        let about = view.volume().map_or(view.disk.reference(), Object::reference);
        self.announce(
            about,
            "VolumeDelete",
            format!("erasing {:?} ({method})", view.disk.spec.path),
        );
        let (retry_at, reclaim_requests) = (self.now, self.reclaim_requests());
        let failure =
            earlier.failure.map(|failure| Failure { retry_at, reclaim_requests, ..failure });
        self.status.erasure =
            Some(Erasure { method, ordered: ordered || earlier.ordered, failure, ..earlier });
        (self.status.state, self.step.slot) = (State::Erasing, Slot::Held);
        if let Some((volume, mut release)) = released {
            release.erase_started_at.get_or_insert(self.now);
            // With its own policy back, patching the PV to Retain stops the erasure.
            let intent = VolumeEdit::of(volume)
                .annotate(names::RELEASE, Some(&release.to_annotation()))
                .resume_policy();
            self.before.extend(intent.write());
            if let Some(live) = view.live.as_ref().filter(|_| in_job) {
                let (settings, config, disk, placement) =
                    (view.settings, view.config, view.disk, &live.placement);
                let job = NewJob {
                    settings,
                    config,
                    placement,
                    disk,
                    volume,
                    release: &release,
                    request: &request,
                };
                self.step.fallback = Some(DiskStatus { state: idle, ..self.status.clone() });
                return self.after.push(job.create(self.now));
            }
        }
        self.task = TaskOrder::Start(Work::Erase(request));
    }

    /// If not, the draft says what it waits for.
    fn may_start(&mut self, idle: State, in_job: bool) -> bool {
        let view = self.view;
        let failure = self
            .status
            .erasure
            .as_ref()
            .filter(|erasure| !self.is_asked_again(erasure))
            .and_then(|erasure| erasure.failure.clone());
        if view.sighting.is_err() || view.user.is_some() {
            // Someone else may write where the erasure has already been.
            self.status.erasure.iter_mut().for_each(|erasure| erasure.checkpoint = None);
        }
        if let Err(cause) = &view.sighting {
            self.missing(cause);
        } else if let Some(conflict) = view.conflict() {
            self.await_end_of(conflict, idle);
        } else if let Some(paused) = &view.paused {
            self.wait(idle, paused.clone());
        } else if let Some(failure) =
            failure.filter(|failure| !self.has_lasted(Some(failure.retry_at), Duration::ZERO))
        {
            self.await_retry(idle, &failure);
        } else if in_job && view.settings.job_image.is_empty() {
            self.stuck(
                idle,
                Wait::new(
                    "VolumeFailedDelete",
                    "useJobForCleaning is on, but the agent has no JOB_CONTAINER_IMAGE",
                ),
            );
        } else if view.task.is_some() {
            // The last task is ended and forgotten first, so that its result cannot pass for this one's.
        } else if !view.slot_is_free {
            self.await_slot(idle);
        } else if let Some(live) = &view.live {
            let claim = live.claim_exists.then(claim_exists);
            match (view.job.is_some(), claim.or_else(|| view.user.clone())) {
                (true, _) => drop(self.remove_stray_job()),
                (_, Some(wait)) => self.wait(idle, wait),
                (_, None) => return true,
            }
            self.poll();
        } else {
            self.step.needs_live_view = true;
        }
        false
    }

    fn request(&self, how: Option<EraseMethod>) -> Request {
        let class = self.view.config.classes.get(&self.view.disk.spec.storage_class);
        let cleaner = class.and_then(|class| class.cleaner.as_ref()).filter(|_| how.is_none());
        let method = match how {
            None => cleaner.map(|cleaner| cleaner.method.clone()).unwrap_or_default(),
            Some(EraseMethod::Zero) => Method::Zero,
            Some(EraseMethod::Discard) => Method::Discard,
            Some(EraseMethod::Shred) => "shred".parse().unwrap_or_default(),
            Some(EraseMethod::Signatures) => Method::Signatures,
        };
        let checkpoint =
            self.status.erasure.as_ref().and_then(|erasure| erasure.checkpoint.as_deref());
        Request {
            identity: Some(self.view.disk.spec.identity.id.clone()),
            method: if self.view.disk.spec.identity.kind == DiskKind::Device {
                method
            } else {
                Method::Zero
            },
            verification: class.map(|class| class.verification).unwrap_or_default(),
            root_attributes: self
                .status
                .root_attributes
                .as_deref()
                .and_then(|json| serde_json::from_str(json).ok()),
            resume_from: checkpoint.and_then(|json| serde_json::from_str(json).ok()),
            idle_priority: cleaner.is_some_and(|cleaner| cleaner.idle_priority),
            ..Request::default()
        }
    }

    pub(super) fn await_slot(&mut self, state: State) {
        self.step.slot = Slot::Awaited;
        let released = self.view.volume().filter(|volume| volume.release().is_some());
        let released_at = released.and_then(|volume| volume.status.last_phase_transition_time);
        if self.view.disk.status.state != State::Bound || self.has_lasted(released_at, PATIENCE) {
            let message = "it waits for its turn; maxConcurrentErasures sets how many disks are worked on at once";
            self.wait(state, Wait::new("Queued", message));
        }
    }

    pub(super) fn show_running(&mut self, state: State, task: &Task) {
        (self.status.state, self.step.slot, self.task) = (state, Slot::Held, TaskOrder::Keep);
        if task.stalled {
            let message = format!(
                "it has shown no progress for {:?}; look at the disk or the cleaner command, or run: holystone pause",
                tasks::STALLED_AFTER
            );
            self.stuck(state, Wait::new("Stalled", message));
        }
        let holystone_erase::Progress { done, total, files, files_estimate, .. } = task.progress;
        let (part, whole) =
            if total > 0 { (done, total) } else { (files, files_estimate.unwrap_or(0)) };
        let summary = match (part, whole) {
            (0, _) => return,
            (_, 0) => format!("{files} files"),
            _ => {
                let seconds_left = (whole.saturating_sub(part) as f64 / task.rate).ceil();
                let left = jiff::SignedDuration::try_from_secs_f64(seconds_left)
                    .map(|left| format!(", {left:#} left"));
                format!(
                    "{}%{}",
                    (u128::from(part) * 100 / u128::from(whole)).min(100),
                    left.unwrap_or_default()
                )
            }
        };
        self.status.progress =
            Some(Progress { summary, done_bytes: done, total_bytes: total, files });
    }
}
