//! Follows a release's cleanup Job, and removes every other Job of that name.

use std::ops::ControlFlow;

use holystone_api::disk::State;
use holystone_api::kubernetes::Volume;
use holystone_api::reason::Reason;
use holystone_api::{Object, Write};

use super::outcome;
use crate::job::Job;
use crate::step::{PATIENCE, Slot, StepBuilder, View};

/// Breaks until the Job has succeeded or is gone.
pub(super) fn follow(
    view: &View,
    next: &mut StepBuilder,
    job: &Job,
    is_unwanted: bool,
) -> ControlFlow<()> {
    if job.metadata.is_terminating() || is_unwanted {
        outcome::note_interruption(&mut next.status);
        next.step.slot = Slot::Held;
        remove(next, job);
        return ControlFlow::Break(());
    }
    let Some(live) = &view.live else {
        next.step.needs_live_view = true;
        return ControlFlow::Break(());
    };
    if job.has_succeeded() {
        let taken = outcome::take_job_success(view, next, job, live.job_news.evidence.as_ref());
        if taken.is_break() {
            remove(next, job);
        }
        return taken;
    }
    let trouble = live.job_news.trouble.as_deref();
    if let Some(failure) = job.failure() {
        outcome::take_job_failure(view, next, job, trouble.unwrap_or(failure));
        return ControlFlow::Break(());
    }
    (next.status.state, next.step.slot) = (State::Erasing, Slot::Held);
    if let Some(trouble) = trouble {
        next.stuck(
            State::Erasing,
            Reason::JobInTrouble.wait(format!("Job {}: {trouble}", job.key())),
        );
    }
    next.poll();
    ControlFlow::Break(())
}

/// The result of a Job that was not made for this release is ignored, and nothing else happens while it exists.
pub fn remove_stray(view: &View, next: &mut StepBuilder) -> ControlFlow<()> {
    let Some(job) = view.job.as_deref() else { return ControlFlow::Continue(()) };
    let is_due = |volume: &Volume| {
        job.is_static_provisioners_for(volume)
            && volume.release().is_some()
            && view.fate(volume, false, next.now).is_due()
    };
    if job.is_active()
        && !job.metadata.is_terminating()
        && view.paused.is_none()
        && view.volume().is_some_and(is_due)
    {
        let message = format!(
            "the static provisioner's Job {} is still running; wait for it, or delete it",
            job.key()
        );
        next.wait(State::Released, Reason::EarlierJob.wait(message));
        next.poll();
        return ControlFlow::Break(());
    }
    remove(next, job);
    // A PV that a claim has or can get may be dirty, and must be looked after whatever the Job does.
    match view.volume() {
        Some(volume) if volume.release().is_none() && !volume.is_reserved() => {
            ControlFlow::Continue(())
        }
        _ => ControlFlow::Break(()),
    }
}

fn remove(next: &mut StepBuilder, job: &Job) {
    if !job.metadata.is_terminating() {
        next.after.push(Write::delete_foreground(job).at_any_version());
    } else if next.has_lasted(job.metadata.deletion_timestamp, PATIENCE) {
        let message = format!("Job {} is deleted, and its pods have yet to end", job.key());
        next.wait(next.status.state, Reason::JobTerminating.wait(message));
    }
    next.poll();
}
