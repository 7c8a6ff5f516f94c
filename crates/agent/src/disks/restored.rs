//! A disk whose `LocalDisk` is older than what the agent has seen, because the cluster was restored from a backup.

use holystone_api::contents::DiskEvent;
use holystone_api::disk::{Contents, State};
use holystone_api::kubernetes::Volume;
use holystone_api::names;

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
    next.count_change_after(seen.sequence);
    // Whatever was decided or begun was for the data of that time.
    (next.decision, next.status.erasure) = (None, None);
    (next.status.claim, next.status.damaged) = (seen.claim.clone(), seen.damaged);
    (next.status.available_since, next.status.reserved_for) = (None, None);
    // A local-path folder's PV may be in no cache yet.
    let uncached = view.named_volume_at_path().filter(|_| view.folder.is_some());
    let volume = view.volume().or(uncached);
    let claim = volume.and_then(Volume::claim);
    if let Some(claim) = claim {
        next.note(DiskEvent::Claimed);
        let has_had_it_all_along = (seen.state, seen.contents) == (State::Bound, Contents::Used)
            && seen.claim.as_ref() == Some(claim)
            && volume.is_some_and(|volume| volume.release().is_none());
        if has_had_it_all_along {
            next.status.state = State::Bound;
            return;
        }
        next.annotate(names::CLAIM_IN_BACKUP, Some(&claim.uid));
    } else if let Some(open) = volume.filter(|volume| !volume.is_reserved()) {
        next.before.push(volume::reserve(open));
    }
    next.note(DiskEvent::BackupRestored);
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
