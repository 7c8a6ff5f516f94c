//! A PV with a claim that appears for a quarantined disk: from a backup, by hand, or from another provisioner.

use std::ops::ControlFlow;

use holystone_api::contents::DiskEvent;
use holystone_api::kubernetes::{Phase, Volume};
use holystone_api::{Object, names};

use crate::step::{StepBuilder, View, waits};

/// Breaks unless a claim that exists is bound to the disk, or the PV's fate already says that the data is kept.
pub fn hold_against(view: &View, next: &mut StepBuilder, volume: &Volume) -> ControlFlow<()> {
    let Some(claim) = volume.claim() else { return ControlFlow::Continue(()) };
    if !view.is_quarantined() || view.facts(volume).is_claim_outdated() {
        return ControlFlow::Continue(());
    }
    match &view.live {
        _ if volume.release().is_some() => {
            next.note(DiskEvent::Unaccounted);
            next.annotate(names::CLAIM_IN_BACKUP, Some(&claim.uid));
        }
        None => next.step.needs_live_view = true,
        Some(live) if live.claim_exists && volume.status.phase == Phase::Bound => {
            next.annotate(names::QUARANTINED, None);
            return ControlFlow::Continue(());
        }
        // The binder has yet to say whether it is Bound or Released.
        Some(_) => {}
    }
    next.status.persistent_volume = Some(volume.name().to_owned());
    waits::quarantine(view, next);
    ControlFlow::Break(())
}
