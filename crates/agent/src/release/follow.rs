//! Decides at every step whether an erasure that has begun may go on.

use std::ops::ControlFlow;

use holystone_api::disk::{DecidedAction, Erasure, State};
use holystone_api::fate::{Fate, Keeping};
use holystone_api::kubernetes::Volume;

use super::{cleanup_job, outcome, start};
use crate::step::{StepBuilder, TaskOrder, View, is_for, waits, withdraw};

/// Whether an erasure that has begun is still wanted.
enum Standing {
    Wanted,
    /// It stops for now, and goes on later.
    Suspended,
    Cancelled(&'static str),
}

/// Breaks while an attempt runs or is being stopped. Otherwise the disk goes on by its PV, perhaps to a new attempt.
pub fn plan(view: &View, next: &mut StepBuilder) -> ControlFlow<()> {
    let Some(erasure) = unfinished(next) else { return ControlFlow::Continue(()) };
    if let Some(volume) = view.volume()
        && volume.spec.claim_ref.is_none()
    {
        withdraw::reserve_dirty(next, volume);
        return ControlFlow::Break(());
    }
    let standing = standing(view, next, &erasure);
    let may_go_on =
        matches!(standing, Standing::Wanted) && view.paused.is_none() && view.size.is_ok();
    if let Some(task) = view.task.as_ref().filter(|task| task.erases && task.ended.is_none()) {
        outcome::note_progress(&mut next.status, &task.progress);
        waits::running_task(next, State::Erasing, task);
        if may_go_on {
            // A watch can lag, so each report is also the occasion for a live read. The start had its own.
            next.step.needs_live_view = view.live.is_none() && task.has_reported;
        } else {
            next.step.task = TaskOrder::End;
        }
        return ControlFlow::Break(());
    }
    match view.job.as_deref().zip(erasure.release.as_ref()) {
        Some((job, release)) if job.serves(release) => {
            let is_cancelled = matches!(standing, Standing::Cancelled(_));
            let is_unwanted = if job.is_active() {
                !may_go_on
            } else {
                job.failure().is_some() && (is_cancelled || start::is_asked_again(view, next))
            };
            cleanup_job::follow(view, next, job, is_unwanted)?;
        }
        _ => outcome::take_task_result(view, next),
    }
    match standing {
        Standing::Cancelled(why) => outcome::cancel(view, next, why),
        _ if unfinished(next).is_none() => ControlFlow::Continue(()),
        _ => resume(view, next, &erasure),
    }
}

fn unfinished(next: &StepBuilder) -> Option<Erasure> {
    next.status.erasure.clone().filter(|erasure| erasure.finished_at.is_none())
}

fn standing(view: &View, next: &StepBuilder, erasure: &Erasure) -> Standing {
    if next.is_decided(DecidedAction::Adopt) {
        return Standing::Cancelled("an admin adopted the disk");
    }
    let volume = match view.volume() {
        Some(volume) if is_for(erasure, volume) => volume,
        volume if erasure.release.is_none() && volume.is_none_or(Volume::is_reserved) => {
            return Standing::Wanted;
        }
        Some(_) => return Standing::Cancelled(outcome::REBOUND),
        None => return Standing::Cancelled("its PV was removed"),
    };
    match view.fate(volume, erasure.ordered, next.now) {
        _ if volume.release().is_none() => Standing::Cancelled("the volume is now Bound"),
        Fate::Destroy(_) => Standing::Wanted,
        Fate::Unclear(_) => Standing::Suspended,
        Fate::Hold { .. } => Standing::Cancelled("its undo period was extended"),
        Fate::Keep(Keeping::Abandoned) => Standing::Cancelled("the volume is now Quarantined"),
        _ => Standing::Cancelled("the volume is now Retained"),
    }
}

fn resume(view: &View, next: &mut StepBuilder, erasure: &Erasure) -> ControlFlow<()> {
    match view.volume().filter(|volume| is_for(erasure, volume)) {
        Some(volume) => match view.fate(volume, erasure.ordered, next.now) {
            Fate::Destroy(disposal) => start::released(view, next, volume, disposal),
            _ => return ControlFlow::Continue(()),
        },
        None => start::unclaimed(view, next),
    }
    ControlFlow::Break(())
}
