//! What becomes of the PV after an erasure. The disk counts as dirty until no claim can bind that PV.

use std::ops::ControlFlow;

use holystone_api::contents::DiskEvent;
use holystone_api::fate::After;
use holystone_api::names;

use super::outcome;
use crate::step::{StepBuilder, View, is_for, withdraw};
use crate::volume;

/// Breaks while the erased claim's PV is still there.
pub fn plan(view: &View, next: &mut StepBuilder) -> ControlFlow<()> {
    let Some(erasure) = next.status.erasure.clone().filter(|erasure| erasure.finished_at.is_some())
    else {
        return ControlFlow::Continue(());
    };
    let event = match view.volume() {
        Some(volume) if is_for(&erasure, volume) => {
            let after = view.fate(volume, true, next.now).disposal().map(|disposal| disposal.after);
            if volume.metadata.is_terminating() {
                mark_erased(next, DiskEvent::Erased);
                withdraw::remove(next, volume);
            } else if after == Some(After::OfferAgain) {
                next.after.push(volume::reserve(volume));
            } else {
                withdraw::remove(next, volume);
            }
            return ControlFlow::Break(());
        }
        Some(volume) if volume.is_reserved() => DiskEvent::Erased,
        Some(_) => return outcome::cancel(view, next, outcome::REBOUND),
        None if erasure.release.is_none() => DiskEvent::Erased,
        None => DiskEvent::ErasedUnwatched,
    };
    mark_erased(next, event);
    next.status.erasure = None;
    ControlFlow::Continue(())
}

fn mark_erased(next: &mut StepBuilder, event: DiskEvent) {
    next.note(event);
    (next.status.claim, next.status.damaged) = (None, false);
    next.annotate(names::ABANDONED, None);
}
