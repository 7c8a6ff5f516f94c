//! What the agent does with a released volume. [`holystone_api::fate`] decides; this carries it out.
//!
//! A volume is kept or held here. An erasure goes through [`start`], [`follow`], [`outcome`] and [`erased`], in the
//! agent itself or in a [`cleanup_job`].

pub mod cleanup_job;
pub mod erased;
pub mod follow;
pub mod notes;
mod outcome;
pub mod start;

use holystone_api::disk::{DecidedAction, DiskStatus, State};
use holystone_api::fate::{Fate, Keeping, held};
use holystone_api::kubernetes::{ClaimRef, Volume};
use holystone_api::reason::Reason;
use holystone_api::release::ReleaseState;
use holystone_api::{Object, Wait, Write, names};
use jiff::Timestamp;

use crate::step::{StepBuilder, View, waits, withdraw};

pub fn plan(view: &View, next: &mut StepBuilder, volume: &Volume) {
    if next.is_decided(DecidedAction::Adopt) {
        return withdraw::remove(next, volume);
    }
    match view.fate(volume, next.is_decided(DecidedAction::Erase), next.now) {
        Fate::Destroy(disposal) => return start::released(view, next, volume, disposal),
        Fate::Hold { until, .. } => hold(view, next, volume, until),
        Fate::Unclear(wait) => next.stuck(State::Released, wait),
        _ if volume.metadata.is_terminating() => withdraw::remove(next, volume),
        Fate::Keep(Keeping::Abandoned) => waits::quarantine(view, next),
        Fate::Keep(Keeping::Quarantined) => {
            next.before.extend(bar_restore(&next.status, volume, next.now));
            waits::quarantine(view, next);
        }
        Fate::Keep(Keeping::Unserved(_)) => {
            let message = format!(
                "reclaim policy Recycle needs an opt-in; to have its data erased, run: kubectl annotate pv {} {}=Recycle",
                volume.name(),
                names::RECLAIM
            );
            next.stuck(State::Released, Reason::VolumeUnsupportedReclaimPolicy.wait(message));
        }
        _ => {
            let disk = view.disk.name();
            let message = format!(
                "its policy is Retain; to erase its data and free the disk, run: holystone disk erase {disk}"
            );
            next.wait(State::Retained, Reason::Retained.wait(message));
        }
    }
    if let Err(cause) = &view.size {
        waits::unseen(view, next, cause);
    }
}

fn hold(view: &View, next: &mut StepBuilder, volume: &Volume, until: Option<Timestamp>) {
    if ReleaseState::stored(volume) == Ok(None)
        && let Ok(Some(release)) = ReleaseState::of(volume, next.now)
    {
        // The phase lags after a restore. A hold that began then would be over before the new claim left.
        let Some(live) = &view.live else {
            next.step.needs_live_view = true;
            return;
        };
        if live.claim_exists {
            next.wait(State::Released, claim_exists());
            return next.poll();
        }
        next.before.push(release.store(volume));
    }
    next.wait(State::Held, held(volume, until));
    if let Some(until) = until {
        next.wake_at(until);
    }
}

/// `holystone restore` refuses a release whose erasure has begun. After a restore of etcd it must also refuse one whose
/// disk holds damaged data, or that of a claim of another name.
fn bar_restore(status: &DiskStatus, volume: &Volume, now: Timestamp) -> Option<Write> {
    let mut release = ReleaseState::of(volume, now).ok()??;
    let is_same_name =
        status.claim.as_ref().map(ClaimRef::key) == volume.claim().map(ClaimRef::key);
    let is_barred = !is_same_name || status.damaged;
    if release.erase_started_at.is_some() == is_barred {
        return None;
    }
    release.erase_started_at = is_barred.then_some(now);
    Some(release.store(volume))
}

fn claim_exists() -> Wait {
    Reason::ClaimExists.wait("the PV is Released, but its claim still exists")
}
