//! Taking a PV away from claims. Each write is guarded, so a claim that binds the PV meanwhile wins.

use holystone_api::kubernetes::Volume;
use holystone_api::reason::Reason;
use holystone_api::{Object, Write, names};

use super::{PATIENCE, StepBuilder};
use crate::volume;

/// The next of the two writes that remove a PV.
pub fn remove(next: &mut StepBuilder, volume: &Volume) {
    let meta = &volume.metadata;
    if !meta.is_terminating() {
        next.after.push(Write::delete(volume));
    } else if meta.has_finalizer(names::ERASE_FINALIZER) {
        next.after.push(Write::remove_finalizer(volume, names::ERASE_FINALIZER));
    } else if next.has_lasted(meta.deletion_timestamp, PATIENCE) {
        let message =
            format!("{} is deleted, but waits for the finalizers {:?}", meta.name, meta.finalizers);
        next.stuck(next.status.state, Reason::VolumeTerminating.wait(message));
    }
}

pub fn reserve_dirty(next: &mut StepBuilder, volume: &Volume) {
    let message =
        format!("{} was open to claims with old data on it, and is now reserved", volume.name());
    next.warn("DirtyVolume", message);
    next.after.push(volume::reserve(volume));
}
