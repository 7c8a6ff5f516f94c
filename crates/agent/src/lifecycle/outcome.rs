//! How an attempt to erase ended: what is recorded, and what becomes of the PV.

use std::ops::ControlFlow;
use std::time::Duration;

use holystone_api::disk::{Contents, Failure, State};
use holystone_api::fate::After;
use holystone_api::record::{self, RecordSpec};
use holystone_api::release::ReleaseState;
use holystone_api::{Object, Wait, duration};
use holystone_erase::{ErrorKind, Outcome, Progress, Report};
use jiff::Timestamp;

use super::draft::{Draft, Ended};
use super::view::is_for;
use crate::job::Job;
use crate::tasks::Ending;
use crate::volume;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

pub fn describe_failure(failure: &holystone_erase::Failure) -> String {
    match failure.output.trim() {
        "" => failure.message.clone(),
        output => format!("{}: {output}", failure.message),
    }
}

impl Draft<'_> {
    pub(super) fn note_progress(&mut self, progress: &Progress) {
        if let Some(erasure) = &mut self.status.erasure {
            erasure.destroyed |= progress.destroyed;
            let checkpoint = progress
                .checkpoint
                .as_ref()
                .and_then(|checkpoint| serde_json::to_string(checkpoint).ok());
            erasure.checkpoint = checkpoint.or(erasure.checkpoint.take());
        }
    }

    /// An attempt ended with nobody watching, so it must be taken to have destroyed something.
    pub(super) fn note_interruption(&mut self) {
        self.status.erasure.iter_mut().for_each(|erasure| erasure.destroyed = true);
    }

    pub(super) fn take_task_result(&mut self) {
        let task = self.view.task.as_ref();
        let Some((task, (Ending::Erasure(outcome), at))) =
            task.and_then(|task| Some((task, task.ended.as_ref()?)))
        else {
            if self.status.state == State::Erasing {
                self.note_interruption();
            }
            return;
        };
        self.note_progress(&task.progress);
        let idle = if self.view.volume().is_some_and(|volume| volume.claim().is_some()) {
            State::Released
        } else {
            State::Found
        };
        match outcome {
            Outcome::Erased(report) => self.succeed(Some(report), None, *at),
            Outcome::Failed(failure) if failure.kind == ErrorKind::Cancelled => {
                self.status.state = idle
            }
            Outcome::Failed(failure) => {
                let stored = self.fail(describe_failure(failure), None);
                // What failed its check, or was in other hands, is done again from the start.
                if failure.kind != ErrorKind::Io {
                    self.status.erasure.iter_mut().for_each(|erasure| erasure.checkpoint = None);
                }
                self.await_retry(idle, &stored);
            }
        }
    }

    pub(super) fn take_job_success(&mut self, job: &Job, outcome: Option<&Outcome>) {
        let report = if let Some(Outcome::Erased(report)) = outcome { Some(report) } else { None };
        self.succeed(report, Some(job), self.now);
    }

    pub(super) fn take_job_failure(&mut self, job: &Job, cause: &str) {
        self.note_interruption();
        let message = format!("Job {} failed: {cause}", job.key());
        let known = self.status.erasure.as_ref().and_then(|erasure| erasure.failure.clone());
        let known = known.filter(|failure| {
            job.started_at().is_none_or(|started_at| failure.retry_at > started_at)
        });
        let failure = known.unwrap_or_else(|| self.fail(message, Some(job)));
        let volume = self.status.persistent_volume.as_deref().unwrap_or_default();
        let message = format!(
            "{}; to try again, delete the Job or run: holystone reclaim {volume}",
            failure.message
        );
        self.stuck(State::Released, Wait::new("VolumeFailedDelete", message));
    }

    pub(super) fn await_retry(&mut self, state: State, failure: &Failure) {
        self.stuck(
            state,
            Wait::new("VolumeFailedDelete", format!("{}; it is tried again", failure.message)),
        );
        self.wake_at(failure.retry_at);
    }

    fn succeed(&mut self, report: Option<&Report>, job: Option<&Job>, at: Timestamp) {
        let mut record = self.record(record::Outcome::Erased, job, at);
        if let Some(report) = report {
            let notes = report
                .fallback
                .iter()
                .map(String::as_str)
                .chain(report.resumed.then_some("resumed from a checkpoint"))
                .chain(Some(report.output.trim()).filter(|output| !output.is_empty()));
            record.message =
                Some(notes.collect::<Vec<_>>().join("; ")).filter(|message| !message.is_empty());
            (record.method, record.check) =
                (Some(report.action.to_string()), Some(report.check.to_string()));
            (record.bytes, record.files) = (Some(report.bytes), Some(report.files));
            record.data_may_remain = Some(report.data_may_remain);
        }
        let caveat = if record.data_may_remain == Some(true) {
            "; old data may remain on the disk"
        } else {
            ""
        };
        self.announce(
            self.view.disk.reference(),
            "Erased",
            format!("erased ({}){caveat}", record.method.as_deref().unwrap_or_default()),
        );
        self.store(&record, job);
        if let Some(erasure) = &mut self.status.erasure {
            (erasure.finished_at, erasure.destroyed, erasure.checkpoint, erasure.failure) =
                (Some(at), true, None, None);
        }
    }

    fn fail(&mut self, message: String, job: Option<&Job>) -> Failure {
        let earlier = self.status.erasure.as_ref().and_then(|erasure| erasure.failure.clone());
        let record = RecordSpec {
            message: Some(message.clone()),
            ..self.record(record::Outcome::Failed, job, self.now)
        };
        self.store(&record, job);
        let count = earlier.as_ref().map_or(0, |earlier| earlier.count);
        // One record says it for a failure that keeps coming back.
        if job.is_none() && earlier.is_some() {
            self.before.pop();
        }
        // A failed Job has had its retries, and a person says when the next one starts.
        let delay = if job.is_some() {
            Duration::ZERO
        } else {
            FIRST_RETRY.saturating_mul(2u32.saturating_pow(count)).min(LONGEST_RETRY)
        };
        let (retry_at, reclaim_requests) =
            (duration::after(self.now, delay), self.reclaim_requests());
        let failure =
            Failure { message, count: count.saturating_add(1), retry_at, reclaim_requests };
        self.status.erasure.iter_mut().for_each(|erasure| erasure.failure = Some(failure.clone()));
        failure
    }

    /// Ends an erasure that is no longer wanted and no longer runs.
    pub(super) fn abandon(&mut self, why: &str) -> ControlFlow<()> {
        let Some(erasure) = self.status.erasure.clone() else { return ControlFlow::Continue(()) };
        if erasure.finished_at.is_none() {
            let record = RecordSpec {
                message: Some(why.to_owned()),
                ..self.record(record::Outcome::Abandoned, None, self.now)
            };
            self.store(&record, None);
            self.step.ended = None;
        }
        self.status.erasure = None;
        if self.status.contents != Contents::Unexplained {
            self.status.contents = Contents::Used;
        }
        if erasure.destroyed || self.status.damaged {
            self.status.damaged = true;
            self.warn(
                "DataDamaged",
                format!("erasing had begun when {why}, so the data is damaged or gone"),
            );
        } else if let Some(volume) = self.view.volume().filter(|volume| is_for(&erasure, volume))
            && let Ok(Some(release)) = ReleaseState::stored(volume)
        {
            // The data is whole, so it can be restored again.
            self.before.push(ReleaseState { erase_started_at: None, ..release }.store(volume));
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }

    /// After a finished erasure the disk stays dirty until its PV can no longer be bound.
    pub(super) fn dispose_of_erased_volume(&mut self) -> ControlFlow<()> {
        let Some(erasure) =
            self.status.erasure.clone().filter(|erasure| erasure.finished_at.is_some())
        else {
            return ControlFlow::Continue(());
        };
        let contents = match self.view.volume() {
            Some(volume) if is_for(&erasure, volume) => {
                let disposal = self.fate(volume, true).disposal();
                let recycled = disposal.is_some_and(|it| it.after == After::OfferAgain);
                if volume.metadata.is_terminating() {
                    self.mark_erased(Contents::Clean);
                } else if recycled {
                    self.after.push(volume::reserve(volume));
                    return ControlFlow::Break(());
                }
                self.remove(volume);
                return ControlFlow::Break(());
            }
            Some(volume) if volume.is_reserved() => Contents::Clean,
            Some(_) => return self.abandon("its PV was given to a claim, or opened to one"),
            None if erasure.release.is_none() || self.status.contents == Contents::Clean => {
                Contents::Clean
            }
            // Its PV went unseen, and may have been claimed before that.
            None => Contents::Doubted,
        };
        self.mark_erased(contents);
        self.status.erasure = None;
        ControlFlow::Continue(())
    }

    fn mark_erased(&mut self, contents: Contents) {
        (self.status.contents, self.status.claim, self.status.damaged) = (contents, None, false);
        self.clears_abandoned =
            self.view.disk.metadata.annotation(holystone_api::names::ABANDONED).is_some();
    }

    fn record(&self, outcome: record::Outcome, job: Option<&Job>, at: Timestamp) -> RecordSpec {
        let erasure = self.status.erasure.as_ref();
        let started_at = job
            .and_then(Job::started_at)
            .or(erasure.map(|erasure| erasure.started_at))
            .unwrap_or(at);
        RecordSpec {
            volume_uid: erasure
                .and_then(|erasure| Some(erasure.release.as_ref()?.volume_uid.clone())),
            claim: erasure.and_then(|erasure| erasure.claim.clone()),
            method: erasure.map(|erasure| erasure.method.clone()),
            data_may_remain: (outcome != record::Outcome::Erased).then_some(true),
            ..self.view.disk.record(outcome, started_at, at)
        }
    }

    fn store(&mut self, record: &RecordSpec, job: Option<&Job>) {
        let occasion = [
            self.view.disk.name(),
            &record.started_at.to_string(),
            &format!("{:?}", record.outcome),
        ];
        self.before.push(record.create(&occasion));
        let took = duration::between(record.started_at, record.finished_at);
        self.step.ended = Some(Ended {
            succeeded: record.outcome == record::Outcome::Erased,
            in_job: job.is_some(),
            took,
        });
    }
}
