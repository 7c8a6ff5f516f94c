//! Keeps a PV that has no claim as its class and the configuration would make it now.

use std::ops::ControlFlow;

use holystone_api::Object;
use holystone_api::disk::Contents;
use holystone_api::kubernetes::Volume;

use crate::step::{StepBuilder, View, withdraw};

/// Breaks while the PV is being changed or replaced.
pub fn plan(view: &View, next: &mut StepBuilder, volume: &Volume) -> ControlFlow<()> {
    // Without its PV, a disk that is offered with its data would be quarantined.
    if must_be_replaced(view, volume) && next.status.contents != Contents::Adopted {
        withdraw::remove(next, volume);
        return ControlFlow::Break(());
    }
    let Some(patch) = view.wanted_volume(volume.name()).and_then(|wanted| wanted.update(volume))
    else {
        return ControlFlow::Continue(());
    };
    next.after.push(patch);
    ControlFlow::Break(())
}

pub fn must_be_replaced(view: &View, volume: &Volume) -> bool {
    view.wanted_volume(volume.name()).is_some_and(|wanted| wanted.differs_for_good_from(volume))
}
