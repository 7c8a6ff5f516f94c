//! How an attempt to erase ended, and what is recorded of it.

use std::ops::{ControlFlow, Range};
use std::time::Duration;

use holystone_api::contents::DiskEvent;
use holystone_api::disk::{DiskStatus, Erasure, Failure, State};
use holystone_api::reason::Reason;
use holystone_api::record::requester;
use holystone_api::release::ReleaseState;
use holystone_api::{Object, Write, duration, names};
use holystone_erase::{ErrorKind, Progress};
use holystone_node::{Account, Cause, Evidence, Subject};
use jiff::Timestamp;

use super::start::last_failure;
use crate::host::tasks::Ending;
use crate::job::Job;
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
    match Evidence::from(Account { outcome: outcome.clone(), stated: view.stated.clone() }) {
        erased @ Evidence::Erased { .. } => succeed(view, next, &erased, None, *at),
        Evidence::Failed { kind: Some(ErrorKind::Cancelled), .. } => next.status.state = idle,
        failed => {
            let stored = fail(view, next, &failed, None);
            // What failed its check, or was in other use, is done again from the start.
            if !matches!(failed, Evidence::Failed { kind: Some(ErrorKind::Io), .. }) {
                drop_checkpoint(&mut next.status);
            }
            await_retry(next, idle, &stored);
        }
    }
}

/// Breaks if the Job has no report of an erasure to show. It then counts as failed, and another follows.
pub(super) fn take_job_success(
    view: &View,
    next: &mut StepBuilder,
    job: &Job,
    evidence: Option<&Evidence>,
) -> ControlFlow<()> {
    if let Some(erased @ Evidence::Erased { .. }) = evidence {
        succeed(view, next, erased, Some(job), next.now);
        return ControlFlow::Continue(());
    }
    note_interruption(&mut next.status);
    let cause = evidence.map_or("its pod is gone, and the report with it", Evidence::message);
    let failed = Evidence::failed(format!("Job {} succeeded, but {cause}", job.key()));
    let stored = fail(view, next, &failed, Some(job));
    await_retry(next, State::Released, &stored);
    ControlFlow::Break(())
}

pub(super) fn take_job_failure(view: &View, next: &mut StepBuilder, job: &Job, cause: &str) {
    note_interruption(&mut next.status);
    let failure = match last_failure(&next.status) {
        Some(known) if job.started_at().is_none_or(|started_at| known.retry_at > started_at) => {
            known.clone()
        }
        _ => {
            let failed = Evidence::failed(format!("Job {} failed: {cause}", job.key()));
            fail(view, next, &failed, Some(job))
        }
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
    view: &View,
    next: &mut StepBuilder,
    evidence: &Evidence,
    job: Option<&Job>,
    at: Timestamp,
) {
    if let Evidence::Erased { erasure, .. } = evidence {
        let caveat = if erasure.data_may_remain { "; old data may remain on the disk" } else { "" };
        next.announce(
            view.disk.reference(),
            "Erased",
            format!("erased ({}){caveat}", erasure.method),
        );
    }
    let time = started_at(&next.status, job).unwrap_or(at)..at;
    next.step.ended = Some(ended(evidence, job, &time));
    next.before.push(record(view, &next.status, evidence, time));
    next.annotate(names::REQUESTED_BY, None);
    if let Some(erasure) = &mut next.status.erasure {
        (erasure.finished_at, erasure.destroyed) = (Some(at), true);
        (erasure.checkpoint, erasure.failure) = (None, None);
    }
}

fn fail(view: &View, next: &mut StepBuilder, evidence: &Evidence, job: Option<&Job>) -> Failure {
    let earlier = last_failure(&next.status).map(|earlier| earlier.count);
    // A failed Job has had its retries, and an admin says when the next one starts.
    let is_last = job.is_some_and(|job| !job.has_succeeded());
    let time = started_at(&next.status, job).unwrap_or(next.now)..next.now;
    next.step.ended = Some(ended(evidence, job, &time));
    // A failure that keeps coming back has one record.
    if is_last || earlier.is_none() {
        next.before.push(record(view, &next.status, evidence, time));
    }
    let count = earlier.unwrap_or(0);
    let back_off = FIRST_RETRY.saturating_mul(2u32.saturating_pow(count)).min(LONGEST_RETRY);
    let delay = if is_last { Duration::ZERO } else { back_off };
    let failure = Failure {
        message: evidence.message().to_owned(),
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
        let cancelled = Evidence::Cancelled(why.to_owned());
        next.before.push(record(view, &next.status, &cancelled, erasure.started_at..next.now));
        next.step.ended = None;
    }
    next.status.erasure = None;
    next.annotate(names::REQUESTED_BY, None);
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

fn started_at(status: &DiskStatus, job: Option<&Job>) -> Option<Timestamp> {
    job.and_then(Job::started_at).or(status.erasure.as_ref().map(|erasure| erasure.started_at))
}

fn record(view: &View, status: &DiskStatus, evidence: &Evidence, time: Range<Timestamp>) -> Write {
    let (disk, erasure) = (view.disk, status.erasure.as_ref());
    let subject = Subject {
        volume_uid: erasure.and_then(|erasure| Some(erasure.release.as_ref()?.volume_uid.clone())),
        claim: erasure.and_then(|erasure| erasure.claim.clone()),
        method: erasure.map(|erasure| erasure.method.clone()),
        ..Subject::of_disk(disk)
    };
    let occasion = [disk.name(), &time.start.to_string(), &format!("{:?}", evidence.outcome())];
    let cause = erasure.map_or(Cause::Released, |erasure| cause(view, erasure));
    holystone_node::record(&subject, evidence, cause, time, &occasion)
}

fn cause(view: &View, erasure: &Erasure) -> Cause {
    let claim_uid = erasure.claim.as_ref().map_or("", |claim| &claim.uid);
    match view.volume().filter(|volume| is_for(erasure, volume)) {
        _ if erasure.ordered => Cause::DiskErase(requester(&view.disk.metadata, claim_uid)),
        _ if erasure.release.is_none() => Cause::NewDisk,
        Some(volume) => Cause::of_release(volume, claim_uid, view.reclaim_requests()),
        None => Cause::Released,
    }
}

fn ended(evidence: &Evidence, job: Option<&Job>, time: &Range<Timestamp>) -> Ended {
    Ended {
        succeeded: matches!(evidence, Evidence::Erased { .. }),
        in_job: job.is_some(),
        took: duration::between(time.start, time.end),
    }
}
