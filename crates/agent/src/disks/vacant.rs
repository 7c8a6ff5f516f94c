//! A disk that no claim can get: it is checked, erased, quarantined or offered.

use std::time::Duration;

use holystone_api::contents::DiskEvent;
use holystone_api::disk::{Contents, DecidedAction, State};
use holystone_api::reason::Reason;
use holystone_api::{Object, Wait};

use super::offer::{is_withheld, offer};
use super::{local_path, pooled};
use crate::config::NewDisks;
use crate::host::tasks::{Ending, Work};
use crate::release;
use crate::step::{Slot, StepBuilder, TaskOrder, View, path_taken_by, waits};

const RETRY_AFTER: Duration = Duration::from_secs(10);

pub fn plan(view: &View, next: &mut StepBuilder) {
    next.status.available_since = None;
    if pooled::plan(view, next).is_break() || local_path::end(view, next).is_break() {
        return;
    }
    if let Err(cause) = &view.size {
        return waits::unseen(view, next, cause);
    }
    if let Some(other) = &view.known_elsewhere {
        let message = format!(
            "LocalDisk {} of node {} has the same identity, so newDisks does not apply",
            other.name(),
            other.spec.node
        );
        next.warn("DiskKnown", message);
    }
    if let Some(conflict) = view.conflict().or_else(|| other_volume_at_path(view)) {
        // Whoever else leads to it may have data on it.
        if view.rival.is_some() {
            next.note(DiskEvent::KnownBefore);
        }
        return waits::conflict(next, State::Found, conflict);
    }
    if next.is_decided(DecidedAction::Erase) {
        return release::start::unclaimed(view, next);
    }
    if next.is_decided(DecidedAction::Adopt) {
        return offer(view, next, DiskEvent::Adopted);
    }
    let new_disks = view.new_disks();
    match next.status.contents {
        Contents::Clean => offer(view, next, DiskEvent::Offered),
        _ if view.is_abandoned() => waits::quarantine(view, next),
        // Its PV has been in view all along.
        Contents::Offered | Contents::Adopted if view.volume().is_some() => {
            offer(view, next, DiskEvent::Offered)
        }
        Contents::Unknown if new_disks == NewDisks::Trust => offer(view, next, DiskEvent::Offered),
        Contents::Unknown if new_disks == NewDisks::Erase && view.class.is_some() => {
            release::start::unclaimed(view, next)
        }
        // A PV that is gone may have been claimed unseen.
        Contents::Unknown | Contents::Doubted | Contents::Offered => check(view, next),
        Contents::Adopted | Contents::Used | Contents::Unexplained => waits::quarantine(view, next),
    }
}

fn other_volume_at_path(view: &View) -> Option<Wait> {
    Some(path_taken_by(view.named_volume_at_path()?.name()))
}

fn check(view: &View, next: &mut StepBuilder) {
    if is_withheld(view, next) {
        return;
    }
    let is_device = view.is_device();
    match view.task.as_ref().map(|task| (task, &task.ended)) {
        Some((task, None)) if !task.erases => waits::running_task(next, State::Checking, task),
        // Its end wakes the disk.
        Some((_, None)) => {}
        Some((_, Some((Ending::Checked(Ok(true)), _)))) => next.note(DiskEvent::CheckFoundNothing),
        Some((_, Some((Ending::Checked(Ok(false)), _)))) => {
            next.note(DiskEvent::CheckFoundData);
            waits::quarantine(view, next);
        }
        Some((_, Some((Ending::Checked(Err(cause)), at))))
            if !next.has_lasted(Some(*at), RETRY_AFTER) =>
        {
            next.step.task = TaskOrder::Keep;
            let message = format!("{cause}; it is tried again");
            next.stuck(State::Checking, Reason::CheckFailed.wait(message));
        }
        _ if is_device && !view.slot_is_free => waits::free_slot(view, next, State::Checking),
        _ => {
            next.status.state = State::Checking;
            next.step.slot = if is_device { Slot::Held } else { Slot::Unneeded };
            next.step.task = TaskOrder::Start(Work::Check { identity: view.id_for_eraser() });
        }
    }
}
