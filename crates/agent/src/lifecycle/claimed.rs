//! A disk whose PV is bound or released.

use holystone_api::disk::{DecidedAction, State};
use holystone_api::kubernetes::Volume;
use holystone_api::policy::{Policy, Reclaim};
use holystone_api::release::{Hold, ReleaseState};
use holystone_api::{Object, Wait, Write, names, quantity};
use jiff::Timestamp;

use super::draft::Draft;
use crate::volume;

/// What is to happen to a released volume's data.
pub(super) enum Verdict {
    Erase {
        policy: Policy,
        release: ReleaseState,
    },
    Hold {
        release: ReleaseState,
        until: Option<Timestamp>,
    },
    Keep(State, Wait),
    /// The policy cannot be told, which stops all destruction.
    Unclear(Wait),
}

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
        } else if let Err(invalid) = Policy::of(volume, self.view.class.as_deref()) {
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
        match self.verdict(volume, self.is_decided(DecidedAction::Erase)) {
            Verdict::Erase { policy, release } => {
                return self.start_erasure(&policy, Some((volume, release)));
            }
            Verdict::Hold { release, until } => self.hold(volume, &release, until),
            Verdict::Unclear(wait) => self.stuck(State::Released, wait),
            Verdict::Keep(..) if volume.metadata.is_terminating() => self.remove(volume),
            Verdict::Keep(State::Retained, wait) => self.wait(State::Retained, wait),
            Verdict::Keep(state, wait) => self.stuck(state, wait),
        }
        if let Err(cause) = &self.view.sighting {
            self.missing(cause);
        }
    }

    /// A person's order beats the policy and the undo period.
    pub(super) fn verdict(&self, volume: &Volume, ordered: bool) -> Verdict {
        let class = self.view.class.as_deref();
        let (policy, release) =
            match (Policy::of(volume, class), ReleaseState::of(volume, self.now)) {
                (Ok(policy), Ok(Some(release))) => (policy, release),
                (Err(invalid), _) => {
                    return Verdict::Unclear(Wait::new("InvalidPolicy", invalid.to_string()));
                }
                (_, Err(invalid)) => {
                    return Verdict::Unclear(Wait::new("InvalidPolicy", invalid.to_string()));
                }
                (_, Ok(None)) => {
                    return Verdict::Keep(
                        State::Bound,
                        Wait::new("Bound", "its PV is bound again"),
                    );
                }
            };
        let (disk, name) = (self.view.disk.name(), volume.name());
        match (policy.opt_in, volume.spec.reclaim_policy) {
            _ if ordered => return Verdict::Erase { policy, release },
            _ if self.is_abandoned() => {
                return Verdict::Keep(State::Quarantined, self.quarantine_notice());
            }
            (Some(Reclaim::Retain), _) | (None, Reclaim::Retain) => {
                let message = format!(
                    "its policy is Retain; to free the disk, run: holystone disk erase {disk}"
                );
                return Verdict::Keep(State::Retained, Wait::new("Retained", message));
            }
            (None, Reclaim::Recycle) => {
                let message = format!(
                    "to have policy Recycle served, run: kubectl annotate pv {name} {}=Recycle",
                    names::RECLAIM
                );
                return Verdict::Keep(
                    State::Released,
                    Wait::new("VolumeUnsupportedReclaimPolicy", message),
                );
            }
            _ => {}
        }
        // A class is often deleted only to be made again, and its annotations must not vanish in between.
        if class.is_none() && release.reclaim_requests == 0 {
            let class = &volume.spec.storage_class_name;
            let message = format!(
                "StorageClass {class} is gone, and with it any undo period; create it, or run: holystone reclaim {name}"
            );
            return Verdict::Unclear(Wait::new("NoStorageClass", message));
        }
        match release.hold(policy.undo_period, self.now) {
            Hold::Over => Verdict::Erase { policy, release },
            Hold::Until(end) => Verdict::Hold { release, until: Some(end) },
            Hold::Forever => Verdict::Hold { release, until: None },
        }
    }

    fn hold(&mut self, volume: &Volume, release: &ReleaseState, until: Option<Timestamp>) {
        if ReleaseState::stored(volume).is_ok_and(|stored| stored.is_none()) {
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
        let claim = volume.claim().cloned().unwrap_or_default();
        let end = until.map_or("for ever".to_owned(), |until| format!("until {until:.0}"));
        let message = format!(
            "held {end}; to undo the deletion, run: holystone restore -n {} {}; to erase it now: holystone reclaim {}",
            claim.namespace,
            claim.name,
            volume.name()
        );
        self.wait(State::Held, Wait::new("Held", message));
        until.into_iter().for_each(|until| self.wake_at(until));
    }
}
