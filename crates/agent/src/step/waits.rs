//! What a disk can wait for in more than one state.

use std::time::Duration;

use holystone_api::contents::DiskEvent;
use holystone_api::disk::{Contents, Progress, State};
use holystone_api::estimate::Estimate;
use holystone_api::reason::Reason;
use holystone_api::{Object, Wait, names};

use super::{PATIENCE, Slot, StepBuilder, TaskOrder, View};
use crate::host::found::Unseen;
use crate::host::tasks::{STALLED_AFTER, Task};

pub fn unseen(view: &View, next: &mut StepBuilder, unseen: &Unseen) {
    let (name, path) = (view.disk.name(), &view.disk.spec.path);
    let forget =
        format!("if it is gone for good, give up its data with: holystone disk forget {name}");
    let identify = format!("if that is the same disk, run: holystone disk identify {name}");
    match unseen {
        Unseen::Missing(cause) => {
            let mut remedy = match &view.found_elsewhere {
                Some(other) => {
                    format!("the same disk is at {other:?}, so make {path:?} lead to it again")
                }
                None if view.identifiable().is_some() => {
                    format!("{identify}; else bring it back or, {forget}")
                }
                None => format!("bring it back or, {forget}"),
            };
            if view.found.as_ref().is_some_and(|found| found.link.is_blocked) {
                remedy += "; the link is blocked meanwhile, but a pod that started before that has the wrong disk";
            }
            next.note(DiskEvent::Unwatched);
            let message = format!("the disk is not at {path:?}: {cause}; {remedy}");
            fault(next, State::Missing, Reason::DiskMissing.wait(message));
        }
        Unseen::Unconfirmed(id) => {
            next.note(DiskEvent::Unwatched);
            let message = format!(
                "the disk at {path:?} is now {id}, which may or may not be this one; {identify}; {forget}"
            );
            next.stuck(idle_state(view, next), Reason::IdentityChanged.wait(message));
        }
        Unseen::Unreadable(cause) => {
            let message = format!("cannot tell what is at {path:?}: {cause}; it is tried again");
            next.stuck(idle_state(view, next), Reason::DiskUnreadable.wait(message));
            next.poll();
        }
    }
}

/// The state of a disk with which nothing is being done.
fn idle_state(view: &View, next: &StepBuilder) -> State {
    match (view.volume(), next.status.state) {
        _ if view.is_quarantined() => State::Quarantined,
        (Some(volume), state) if volume.release().is_some() => match state {
            State::Held | State::Retained | State::Quarantined => state,
            _ => State::Released,
        },
        (Some(volume), _) if volume.claim().is_some() => State::Bound,
        _ => State::Found,
    }
}

pub fn fault(next: &mut StepBuilder, state: State, fault: Wait) {
    next.stuck(state, fault);
    // One that comes and goes between two scans wakes nothing.
    next.poll();
}

pub fn conflict(next: &mut StepBuilder, state: State, conflict: Wait) {
    next.note(DiskEvent::Unwatched);
    next.stuck(state, conflict);
    // No watch reports the end of every conflict.
    next.poll();
}

pub fn quarantine(view: &View, next: &mut StepBuilder) {
    let whose = match &next.status.claim {
        Some(claim) => format!("the data of claim {}", claim.key()),
        None => "data that no known claim wrote".to_owned(),
    };
    let (reason, note) = match (next.status.damaged, view.is_abandoned()) {
        (true, _) => (Reason::DamagedData, ", partly erased"),
        (_, true) => (Reason::Abandoned, ", which was replaced while the disk was away"),
        _ => (Reason::UnexplainedData, ""),
    };
    // The admin's decision was for the PV that has gone.
    if next.status.contents == Contents::Adopted {
        next.note(DiskEvent::Unaccounted);
    }
    if !view.is_abandoned() {
        next.annotate(names::QUARANTINED, Some("true"));
    }
    let name = view.disk.name();
    let message = format!(
        "it may hold {whose}{note}; to destroy it, run: holystone disk erase {name}; to offer the disk with it: \
         holystone disk adopt {name}"
    );
    next.stuck(State::Quarantined, reason.wait(message));
}

pub fn free_slot(view: &View, next: &mut StepBuilder, state: State) {
    next.step.slot = Slot::Awaited;
    let released = view.volume().filter(|volume| volume.release().is_some());
    let released_at = released.and_then(|volume| volume.status.last_phase_transition_time);
    if view.disk.status.state != State::Bound || next.has_lasted(released_at, PATIENCE) {
        let message = "it waits for its turn; maxConcurrentErasures sets how many disks are worked on at once";
        next.wait(state, Reason::Queued.wait(message));
    }
}

pub fn running_task(next: &mut StepBuilder, state: State, task: &Task) {
    (next.status.state, next.status.progress) = (state, progress(task));
    (next.step.slot, next.step.task) = (Slot::Held, TaskOrder::Keep);
    if task.stalled {
        let message = format!(
            "it has shown no progress for {STALLED_AFTER:?}; look at the disk or the cleaner command, or run: holystone pause"
        );
        next.stuck(state, Reason::Stalled.wait(message));
    }
}

fn progress(task: &Task) -> Option<Progress> {
    let holystone_erase::Progress { done, total, files, files_estimate, .. } = task.progress;
    let (part, whole) =
        if total > 0 { (done, total) } else { (files, files_estimate.unwrap_or(0)) };
    let summary = match (part, whole) {
        (0, _) => return None,
        (_, 0) => format!("{files} files"),
        _ => {
            let percent = u8::try_from(u128::from(part) * 100 / u128::from(whole)).unwrap_or(100);
            let seconds_left = (whole.saturating_sub(part) as f64 / task.rate).ceil();
            Estimate::new(percent.min(100), Duration::try_from_secs_f64(seconds_left).ok())
                .to_string()
        }
    };
    Some(Progress { summary, done_bytes: done, total_bytes: total, files })
}
