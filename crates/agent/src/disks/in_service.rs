//! A disk whose PV a claim has, or could get.

use holystone_api::contents::DiskEvent;
use holystone_api::disk::{Contents, DecidedAction, State};
use holystone_api::kubernetes::Volume;
use holystone_api::reason::Reason;
use holystone_api::{Object, Write, names, quantity};

use super::{observe, refresh, vacant};
use crate::host::found::Unseen;
use crate::step::{StepBuilder, View, waits, withdraw};
use crate::volume;

pub fn bound(view: &View, next: &mut StepBuilder, volume: &Volume) {
    next.status.state = State::Bound;
    let size = match &view.size {
        Ok(size) => view.capacity(*size),
        Err(cause) => return waits::unseen(view, next, cause),
    };
    let promised = volume.spec.capacity.bytes().unwrap_or(size);
    if next.status.contents == Contents::Unexplained {
        let message = format!(
            "the disk has changed since the backup from which the cluster was restored, so its claim may find other \
             data or none; if the claim may have what is there, run: holystone disk adopt {}",
            view.disk.name()
        );
        next.stuck(State::Bound, Reason::UnexplainedData.wait(message));
    } else if let Some(fault) = view.fault() {
        waits::fault(next, State::Bound, fault);
    } else if size < promised {
        let (size, promised) = (quantity::format(size), quantity::format(promised));
        let message =
            format!("the disk has shrunk to {size}, but its claim was promised {promised}");
        next.stuck(State::Bound, Reason::DiskShrunk.wait(message));
    } else if let Some(conflict) = view.conflict() {
        waits::conflict(next, State::Bound, conflict);
    } else if let Err(invalid) = view.facts(volume).undo_period() {
        next.stuck(State::Bound, Reason::InvalidPolicy.wait(invalid.to_string()));
    } else if let Some(wait) = view.pool.as_ref().and_then(|pool| pool.waiting.clone()) {
        next.stuck(State::Bound, wait);
    }
    next.after.extend(correction(volume, size.max(promised)));
}

pub fn unbound(view: &View, next: &mut StepBuilder, volume: &Volume) {
    let kept_for = volume.spec.claim_ref.as_ref().filter(|_| !volume.is_reserved());
    if next.status.contents == Contents::Clean && !volume.is_reserved() {
        next.note(DiskEvent::Offered);
    }
    let is_gone = matches!(view.size, Err(Unseen::Missing(_) | Unseen::Unconfirmed(_)));
    let is_unfit = is_gone || !view.is_configured() || view.is_for_another_node(volume);
    // An admin gives data back with a reservation by name, so that one stays through a passing fault.
    let must_go = volume.metadata.is_terminating() || (is_unfit && kept_for.is_none());
    if must_go {
        next.status.state = State::Found;
        // No claim can bind a PV that is being deleted.
        if volume.metadata.is_terminating() && refresh::must_be_replaced(view, volume) {
            next.note(DiskEvent::Withdrawn);
        }
        withdraw::remove(next, volume);
    } else if view.size.is_err() && volume.spec.claim_ref.is_none() {
        next.after.push(volume::reserve(volume));
    }
    let size = match &view.size {
        Err(cause) => return waits::unseen(view, next, cause),
        Ok(_) if must_go => return,
        Ok(size) => *size,
    };
    let is_offered = next.status.contents.is_offered();
    // An admin may adopt a failing disk to save its data.
    let is_failing = view.fault().is_some() && next.status.contents != Contents::Adopted;
    let must_be_reserved = !is_offered
        || is_failing
        || view.class.is_none()
        || next.is_decided(DecidedAction::Erase)
        || next.status.reserved_for.is_some()
        || view.disk.spec.cordoned
        || view.conflict().is_some();
    match kept_for {
        None if volume.is_reserved() => vacant::plan(view, next),
        Some(_) if next.decision.is_some() => next.after.push(volume::reserve(volume)),
        Some(claim) if !is_offered => {
            let message =
                format!("{} is kept, with its data, for the claim {}", volume.name(), claim.key());
            next.wait(State::Retained, Reason::Reserved.wait(message));
        }
        None if next.status.contents == Contents::Used => withdraw::reserve_dirty(next, volume),
        None if must_be_reserved => {
            // Somebody may have filled it, and a folder is quick to check.
            if is_failing && !view.is_device() {
                next.note(DiskEvent::Unwatched);
            }
            next.after.push(volume::reserve(volume));
        }
        _ => {
            next.status.state = State::Available;
            next.status.available_since = observe::available_since(volume);
            if kept_for.is_some() || refresh::plan(view, next, volume).is_continue() {
                next.after.extend(correction(volume, view.capacity(size)));
            }
        }
    }
}

/// The next write that brings the PV up to date.
fn correction(volume: &Volume, capacity: u64) -> Option<Write> {
    let meta = &volume.metadata;
    if volume.spec.capacity.bytes() != Some(capacity) {
        Some(volume::resize(volume, capacity))
    } else if !meta.has_finalizer(names::ERASE_FINALIZER) && !meta.is_terminating() {
        Some(Write::add_finalizer(volume, names::ERASE_FINALIZER))
    } else {
        None
    }
}
