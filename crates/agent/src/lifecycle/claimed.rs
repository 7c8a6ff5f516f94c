//! A disk whose PV is bound or released.

use holystone_api::disk::{DecidedAction, State};
use holystone_api::fate::{Facts, Fate, Keeping, fate, held};
use holystone_api::kubernetes::Volume;
use holystone_api::release::ReleaseState;
use holystone_api::{Object, Wait, Write, names, quantity};
use jiff::Timestamp;

use super::draft::Draft;
use crate::volume;

pub(super) fn claim_exists() -> Wait {
    Wait::new("ClaimExists", "the PV is Released, but its claim still exists")
}

impl Draft<'_> {
    pub(super) fn bound(&mut self, volume: &Volume) {
        self.status.state = State::Bound;
        let size = match &self.view.sighting {
            Ok(size) => volume::capacity(*size),
            Err(cause) => return self.missing(cause),
        };
        let promised = volume.spec.capacity.bytes().unwrap_or(size);
        if size < promised {
            let (size, promised) = (quantity::format(size), quantity::format(promised));
            let message =
                format!("the disk has shrunk to {size}, but its claim was promised {promised}");
            self.stuck(State::Bound, Wait::new("DiskShrunk", message));
        } else if let Some(conflict) = self.view.conflict() {
            self.await_end_of(conflict, State::Bound);
        } else if let Err(invalid) = Facts::new(volume, self.view.class.as_deref()).undo_period() {
            self.stuck(State::Bound, Wait::new("InvalidPolicy", invalid.to_string()));
        }
        self.maintain(volume, size.max(promised));
    }

    /// Keeps a PV that is in service up to date, one write at a time.
    pub(super) fn maintain(&mut self, volume: &Volume, capacity: u64) {
        self.after.extend(if volume.spec.capacity.bytes() != Some(capacity) {
            Some(volume::resize(volume, capacity))
        } else if !volume.metadata.has_finalizer(names::ERASE_FINALIZER)
            && !volume.metadata.is_terminating()
        {
            Some(Write::add_finalizer(volume, names::ERASE_FINALIZER))
        } else {
            None
        });
    }

    pub(super) fn released(&mut self, volume: &Volume) {
        if self.is_decided(DecidedAction::Adopt) {
            return self.remove(volume);
        }
        let (disk, name) = (self.view.disk.name(), volume.name());
        match self.fate(volume, self.is_decided(DecidedAction::Erase)) {
            Fate::Destroy(disposal) => return self.start_erasure(disposal.how, Some(volume)),
            Fate::Hold { until, .. } => self.hold(volume, until),
            Fate::Unclear(wait) => self.stuck(State::Released, wait),
            _ if volume.metadata.is_terminating() => self.remove(volume),
            Fate::Keep(Keeping::Abandoned) => {
                self.stuck(State::Quarantined, self.quarantine_notice())
            }
            Fate::Keep(Keeping::Unserved(_)) => {
                let message = format!(
                    "reclaim policy Recycle needs an opt-in; run: kubectl annotate pv {name} {}=Recycle",
                    names::RECLAIM
                );
                self.stuck(State::Released, Wait::new("VolumeUnsupportedReclaimPolicy", message));
            }
            _ => {
                let message = format!(
                    "its policy is Retain; to free the disk, run: holystone disk erase {disk}"
                );
                self.wait(State::Retained, Wait::new("Retained", message));
            }
        }
        if let Err(cause) = &self.view.sighting {
            self.missing(cause);
        }
    }

    pub(super) fn fate(&self, volume: &Volume, ordered: bool) -> Fate {
        fate(&self.view.facts(volume).with_erase_order(ordered), self.now)
    }

    fn hold(&mut self, volume: &Volume, until: Option<Timestamp>) {
        if ReleaseState::stored(volume).is_ok_and(|stored| stored.is_none())
            && let Ok(Some(release)) = ReleaseState::of(volume, self.now)
        {
            // The phase lags after a restore. A hold that began then would be over before the new claim left.
            let Some(live) = &self.view.live else {
                self.step.needs_live_view = true;
                return;
            };
            if live.claim_exists {
                self.wait(State::Released, claim_exists());
                return self.poll();
            }
            self.before.push(release.store(volume));
        }
        self.wait(State::Held, held(volume, until));
        if let Some(until) = until {
            self.wake_at(until);
        }
    }
}
