//! What a command says will become of a volume is what happens to it, unless somebody changes something.

use std::time::Duration;

use holystone_api::disk::{LocalDisk, State};
use holystone_api::kubernetes::{Claim, Phase, Pod, Volume};
use holystone_api::{Object, duration, names};
use holystone_runtime::Clock;
use jiff::Timestamp;

use super::rest::has_stopped_provisioner;
use super::terms::FOREVER;
use super::{Checked, Invariant};
use crate::actor::Actor;
use crate::machines::disk_of;
use crate::server::Change;
use crate::tally::Count;
use crate::world::World;

pub struct Prediction {
    command: &'static str,
    disk: String,
    claim: String,
    made_at: Duration,
    /// From then, or from the claim's end if that is later.
    kept_for: Duration,
}

impl World {
    pub fn lacks_prediction(&self, volume: &Volume) -> bool {
        self.predictions_for(&disk_of(volume)).next().is_none()
    }

    pub fn note_prediction(
        &mut self,
        command: &'static str,
        volume: &str,
        from: Option<Timestamp>,
    ) {
        let Some(disk) = self.server.get(volume).map(disk_of) else { return };
        let kept_for = from.map_or(FOREVER, |from| duration::between(self.clock.now(), from));
        self.trace.note(Actor::User, || {
            format!("hears from {command}: {disk} is kept {}", how_long(kept_for))
        });
        self.tally.count(Count::Predictions);
        let (claim, made_at) = (self.oracle.disk(&disk).claim.clone(), self.clock.elapsed());
        self.oracle.predictions.push(Prediction { command, disk, claim, made_at, kept_for });
    }

    /// Tenants may come and go. Any other change by an admin, a move, and recovery's giving a volume up, is an edit.
    pub(super) fn drop_outdated_predictions(&mut self, change: &Change) {
        let is_tenants =
            change.new.is(Pod::KIND) || (change.new.is(Claim::KIND) && !change.removed);
        let is_abandoned = !change.new.metadata()["annotations"][names::ABANDONED].is_null();
        let is_moved = self.volumes_under_way().next().is_some();
        if is_abandoned
            || is_moved
            || ((change.by.is_person() || change.by.is_command()) && !is_tenants)
        {
            self.oracle.predictions.clear();
        }
    }

    pub(super) fn check_not_sooner_than_predicted(&self, id: &str) -> Checked {
        let is_early =
            |it: &&Prediction| self.time_since(it) + Duration::from_millis(1) < it.kept_for;
        self.predictions_for(id).find(is_early).map_or(Ok(()), |it| it.broken("is destroyed"))
    }

    /// At rest. An erasure may have failed or be waiting, but it must not be out of the question.
    pub(super) fn check_not_kept_against_prediction(&self, volume: &Volume) -> Checked {
        let is_kept = |disk: &LocalDisk| {
            disk.status.persistent_volume.as_deref() == Some(volume.name())
                && matches!(disk.status.state, State::Held | State::Retained)
        };
        let is_left = match volume.claim().filter(|_| volume.status.phase == Phase::Released) {
            Some(_) if volume.metadata.label(names::NODE).is_some() => {
                self.server.all().any(is_kept)
            }
            // `why` says both: that it is Retain, and that its provisioner has been told.
            Some(_) if has_stopped_provisioner(volume) => false,
            // A provisioner can have deleted the storage and left the PV.
            Some(claim) => {
                !self.is_named_by_a_pod(&claim.name)
                    && self
                        .machines
                        .lock()
                        .disks
                        .get(&disk_of(volume))
                        .is_some_and(|it| it.attached)
            }
            None => false,
        };
        let id = disk_of(volume);
        let due = self.predictions_for(&id).find(|it| is_left && it.kept_for != FOREVER);
        due.map_or(Ok(()), |it| it.broken("is never destroyed"))
    }

    fn predictions_for(&self, id: &str) -> impl Iterator<Item = &Prediction> {
        let claim = self.oracle.disks.get(id).map(|history| &history.claim);
        self.oracle.predictions.iter().filter(move |it| it.disk == id && Some(&it.claim) == claim)
    }

    fn time_since(&self, Prediction { claim, made_at, .. }: &Prediction) -> Duration {
        let gone_at = self.oracle.gone_at.get(claim);
        gone_at.map_or(Duration::ZERO, |gone_at| self.clock.elapsed() - *made_at.max(gone_at))
    }
}

impl Prediction {
    fn broken(&self, outcome: &str) -> Checked {
        let Self { command, disk, kept_for, .. } = self;
        let said = format!("{command} said that it is kept {}", how_long(*kept_for));
        Invariant::TruePredictions.broken(format!("{disk} {outcome}, but {said}"))
    }
}

fn how_long(time: Duration) -> String {
    if time == FOREVER { "for good".into() } else { format!("for {time:.0?}") }
}
