//! How an attempt to erase ended, and what is recorded of it.

use std::ops::ControlFlow;
use std::time::Duration;

use holystone_api::contents::DiskEvent;
use holystone_api::disk::{DiskStatus, Failure, LocalDisk, State};
use holystone_api::reason::Reason;
use holystone_api::record::{self, RecordSpec};
use holystone_api::release::ReleaseState;
use holystone_api::{Object, Write, duration};
use holystone_erase::{ErrorKind, Outcome, Progress, Report};
use jiff::Timestamp;

use super::start::last_failure;
use crate::host::tasks::Ending;
use crate::job::{Job, describe_failure};
use crate::step::{Ended, StepBuilder, View, is_for};

pub(super) const REBOUND: &str = "its PV was given to a claim, or opened to one";
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

pub(super) fn note_progress(status: &mut DiskStatus, progress: &Progress) {
    let Some(erasure) = &mut status.erasure else { return };
    erasure.destroyed |= progress.destroyed;
    if let Some(checkpoint) = &progress.checkpoint {
        erasure.checkpoint = serde_json::to_string(checkpoint).ok();
    }
}

/// An attempt ended with nobody watching, so it may have destroyed something.
pub(super) fn note_interruption(status: &mut DiskStatus) {
    if let Some(erasure) = &mut status.erasure {
        erasure.destroyed = true;
    }
}

pub(super) fn drop_checkpoint(status: &mut DiskStatus) {
    if let Some(erasure) = &mut status.erasure {
        erasure.checkpoint = None;
    }
}

pub(super) fn take_task_result(view: &View, next: &mut StepBuilder) {
    let ended = view.task.as_ref().and_then(|task| Some((task, task.ended.as_ref()?)));
    let Some((task, (Ending::Erasure(outcome), at))) = ended else {
        if next.status.state == State::Erasing {
            note_interruption(&mut next.status);
        }
        return;
    };
    note_progress(&mut next.status, &task.progress);
    let is_claimed = view.volume().is_some_and(|volume| volume.claim().is_some());
    let idle = if is_claimed { State::Released } else { State::Found };
    match outcome {
        Outcome::Erased(report) => succeed(view.disk, next, Some(report), None, *at),
        Outcome::Failed(failure) if failure.kind == ErrorKind::Cancelled => {
            next.status.state = idle
        }
        Outcome::Failed(failure) => {
            let stored = fail(view, next, describe_failure(failure), None);
            // What failed its check, or was in other use, is done again from the start.
            if failure.kind != ErrorKind::Io {
                drop_checkpoint(&mut next.status);
            }
            await_retry(next, idle, &stored);
        }
    }
}

pub(super) fn take_job_success(
    view: &View,
    next: &mut StepBuilder,
    job: &Job,
    outcome: Option<&Outcome>,
) {
    let report = if let Some(Outcome::Erased(report)) = outcome { Some(report) } else { None };
    succeed(view.disk, next, report, Some(job), next.now);
}

pub(super) fn take_job_failure(view: &View, next: &mut StepBuilder, job: &Job, cause: &str) {
    note_interruption(&mut next.status);
    let failure = match last_failure(&next.status) {
        Some(known) if job.started_at().is_none_or(|started_at| known.retry_at > started_at) => {
            known.clone()
        }
        _ => fail(view, next, format!("Job {} failed: {cause}", job.key()), Some(job)),
    };
    let volume = next.status.persistent_volume.as_deref().unwrap_or_default();
    let message = format!(
        "{}; to try again, delete the Job or run: holystone reclaim {volume}",
        failure.message
    );
    next.stuck(State::Released, Reason::VolumeFailedDelete.wait(message));
}

pub(super) fn await_retry(next: &mut StepBuilder, state: State, failure: &Failure) {
    let message = format!("{}; it is tried again", failure.message);
    next.stuck(state, Reason::VolumeFailedDelete.wait(message));
    next.wake_at(failure.retry_at);
}

fn succeed(
    disk: &LocalDisk,
    next: &mut StepBuilder,
    report: Option<&Report>,
    job: Option<&Job>,
    at: Timestamp,
) {
    let mut record = describe(disk, &next.status, record::Outcome::Erased, job, at);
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
    let caveat =
        if record.data_may_remain == Some(true) { "; old data may remain on the disk" } else { "" };
    let method = record.method.as_deref().unwrap_or_default();
    next.announce(disk.reference(), "Erased", format!("erased ({method}){caveat}"));
    next.before.push(store(disk, &record));
    next.step.ended = Some(ended(&record, job));
    if let Some(erasure) = &mut next.status.erasure {
        (erasure.finished_at, erasure.destroyed) = (Some(at), true);
        (erasure.checkpoint, erasure.failure) = (None, None);
    }
}

fn fail(view: &View, next: &mut StepBuilder, message: String, job: Option<&Job>) -> Failure {
    let earlier = last_failure(&next.status).map(|earlier| earlier.count);
    let record = RecordSpec {
        message: Some(message.clone()),
        ..describe(view.disk, &next.status, record::Outcome::Failed, job, next.now)
    };
    next.step.ended = Some(ended(&record, job));
    // A failure that keeps coming back has one record.
    if job.is_some() || earlier.is_none() {
        next.before.push(store(view.disk, &record));
    }
    let count = earlier.unwrap_or(0);
    // A failed Job has had its retries, and an admin says when the next one starts.
    let delay = match job {
        Some(_) => Duration::ZERO,
        None => FIRST_RETRY.saturating_mul(2u32.saturating_pow(count)).min(LONGEST_RETRY),
    };
    let failure = Failure {
        message,
        count: count.saturating_add(1),
        retry_at: duration::after(next.now, delay),
        reclaim_requests: view.reclaim_requests(),
    };
    if let Some(erasure) = &mut next.status.erasure {
        erasure.failure = Some(failure.clone());
    }
    failure
}

/// Ends an erasure that is no longer wanted and no longer runs.
pub(super) fn cancel(view: &View, next: &mut StepBuilder, why: &str) -> ControlFlow<()> {
    let Some(erasure) = next.status.erasure.clone() else { return ControlFlow::Continue(()) };
    if erasure.finished_at.is_none() {
        let record = RecordSpec {
            message: Some(why.to_owned()),
            ..describe(view.disk, &next.status, record::Outcome::Abandoned, None, next.now)
        };
        next.before.push(store(view.disk, &record));
        next.step.ended = None;
    }
    next.status.erasure = None;
    next.note(DiskEvent::ErasureCancelled);
    if erasure.destroyed || next.status.damaged {
        next.status.damaged = true;
        let message = format!("erasing had begun when {why}, so the data is damaged or gone");
        next.warn("DataDamaged", message);
    } else if let Some(volume) = view.volume()
        && is_for(&erasure, volume)
        && let Ok(Some(release)) = ReleaseState::stored(volume)
    {
        // The data is whole, so it can be restored again.
        next.before.push(ReleaseState { erase_started_at: None, ..release }.store(volume));
        return ControlFlow::Break(());
    }
    ControlFlow::Continue(())
}

fn describe(
    disk: &LocalDisk,
    status: &DiskStatus,
    outcome: record::Outcome,
    job: Option<&Job>,
    at: Timestamp,
) -> RecordSpec {
    let erasure = status.erasure.as_ref();
    let started_at =
        job.and_then(Job::started_at).or(erasure.map(|erasure| erasure.started_at)).unwrap_or(at);
    RecordSpec {
        volume_uid: erasure.and_then(|erasure| Some(erasure.release.as_ref()?.volume_uid.clone())),
        claim: erasure.and_then(|erasure| erasure.claim.clone()),
        method: erasure.map(|erasure| erasure.method.clone()),
        data_may_remain: (outcome != record::Outcome::Erased).then_some(true),
        ..disk.record(outcome, started_at, at)
    }
}

fn store(disk: &LocalDisk, record: &RecordSpec) -> Write {
    record.create(&[disk.name(), &record.started_at.to_string(), &format!("{:?}", record.outcome)])
}

fn ended(record: &RecordSpec, job: Option<&Job>) -> Ended {
    Ended {
        succeeded: record.outcome == record::Outcome::Erased,
        in_job: job.is_some(),
        took: duration::between(record.started_at, record.finished_at),
    }
}
