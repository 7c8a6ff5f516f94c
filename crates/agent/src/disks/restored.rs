//! A disk whose `LocalDisk` is older than what the agent has seen, because the cluster was restored from a backup.

use holystone_api::Write;
use holystone_api::contents::DiskEvent;
use holystone_api::disk::State;
use holystone_api::kubernetes::{ClaimRef, Volume};
use holystone_api::release::ReleaseState;

use crate::host::last_seen::LastSeen;
use crate::step::{StepBuilder, View};
use crate::volume;

pub fn plan(view: &View, next: &mut StepBuilder, seen: &LastSeen) {
    if view.task.is_some() {
        // The task is ended and forgotten first, with nothing written.
        next.status.clone_from(&view.disk.status);
        return;
    }
    // The cache of PVs may still be from before the restore.
    next.step.needs_live_view = view.live.is_none();
    next.sequence_to_pass = Some(seen.sequence);
    // Whatever was decided or begun was for the data of that time.
    next.decision = None;
    let erasure = next.status.erasure.take();
    let volume = view.volume();
    let claim = volume.and_then(Volume::claim);
    let is_released = volume.is_some_and(|volume| volume.release().is_some());
    if seen.state == State::Bound && claim == seen.claim.as_ref() && !is_released {
        (next.status.claim, next.status.state) = (seen.claim.clone(), State::Bound);
        return next.note(DiskEvent::Claimed);
    }
    (next.status.available_since, next.status.reserved_for) = (None, None);
    next.status.claim = claim.or(seen.claim.as_ref()).or(next.status.claim.as_ref()).cloned();
    next.status.damaged |= seen.state == State::Erasing || erasure.is_some_and(|it| it.destroyed);
    if claim.is_some() {
        next.note(DiskEvent::Claimed);
    }
    next.note(DiskEvent::BackupRestored);
    match volume {
        Some(volume) if is_released => {
            let fence = fence_restore(next, volume, seen);
            next.before.extend(fence);
        }
        Some(volume) if claim.is_none() && !volume.is_reserved() => {
            next.before.push(volume::reserve(volume));
        }
        _ => {}
    }
    let whose =
        seen.claim.as_ref().map(|claim| format!(", with the data of claim {}", claim.key()));
    let message = format!(
        "the cluster seems to have been restored from a backup; since then this disk was {:?}{}",
        seen.state,
        whose.unwrap_or_default()
    );
    // The message names a claim that may be another tenant's, so it is not for the bound one.
    next.warn_admin("BackupRestored", message);
}

/// `holystone restore` refuses a release whose erasure has begun. That must hold for data that is not the claim's.
fn fence_restore(next: &StepBuilder, volume: &Volume, seen: &LastSeen) -> Option<Write> {
    let mut release = ReleaseState::of(volume, next.now).ok()??;
    let is_same_name = seen.claim.as_ref().map(ClaimRef::key) == volume.claim().map(ClaimRef::key);
    release.erase_started_at = (!is_same_name || next.status.damaged).then_some(next.now);
    Some(release.store(volume))
}
