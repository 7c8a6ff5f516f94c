//! What must hold whenever data is destroyed.

use std::time::Duration;

use holystone_api::kubernetes::Volume;
use holystone_api::names;

use super::terms::Terms;
use super::{Checked, DiskHistory, Invariant};
use crate::actor::Actor;
use crate::machines::{Source, disk_of};
use crate::scenario::TENANT_NAMESPACE;
use crate::world::World;

impl World {
    pub fn check_destruction(&mut self, id: &str, by: Actor) -> Checked {
        // What a provisioner does unasked leaves no sign for `restore` to go by.
        let is_ordered = by == Actor::Eraser
            || self
                .volume_of(id)
                .is_some_and(|it| it.metadata.annotation(names::HANDED_BACK).is_some());
        let disk = self.oracle.disk(id);
        if !disk.late.binding {
            let claim = disk.claim.clone();
            self.oracle.harmed.extend(is_ordered.then_some(claim));
            self.check_unused(id, by)?;
        }
        self.excuse_network_writers(id);
        let Some(history) = self.oracle.disks.get(id) else { return Ok(()) };
        if self.is_wanted(id) {
            if self.machines.lock().lacks_key(id) {
                return Invariant::KeepsLockedVolumes
                    .broken(format!("{id} is erased without its key"));
            }
            self.check_swapped_out_data_may_go(id, history)?;
            if !history.late.binding && self.is_within(history.promise.at_least, history) {
                return Invariant::KeepsPromises
                    .broken(format!("{id} is destroyed before its undo period is over"));
            }
            self.check_not_sooner_than_predicted(id)?;
        }
        let reason = if by == Actor::Eraser && self.is_paused() && !self.oracle.is_pause_late {
            Some("destruction is paused")
        } else if !history.late.policy && !history.late.binding {
            self.reason_to_keep(id)
        } else {
            None
        };
        reason.map_or(Ok(()), |reason| {
            Invariant::KeepsWhatIsRetained.broken(format!("{id} is destroyed, but {reason}"))
        })
    }

    /// The manual states this limit: what a forced pod writes to a network volume from now on may stay.
    fn excuse_network_writers(&mut self, id: &str) {
        let machines = self.machines.lock();
        if machines.disks.get(id).is_some_and(|disk| disk.source == Source::Provisioner) {
            let forced = machines
                .containers
                .iter()
                .filter(|it| it.disk == id && self.oracle.forced_pods.contains(&it.pod_uid));
            self.oracle.shared.extend(forced.map(|container| container.claim_uid.clone()));
        }
    }

    fn check_unused(&self, id: &str, by: Actor) -> Checked {
        let claim = self.volume_of(id).and_then(|volume| self.server.claim_on(volume));
        if let Some(claim) = claim.filter(|claim| claim.metadata.namespace == TENANT_NAMESPACE) {
            return Invariant::KeepsWhatIsInUse
                .broken(format!("{id} is destroyed, but is bound to {}", claim.metadata.name));
        }
        // Whether a provisioner waits for pods is its own affair. On a network volume, nothing shows a forced pod.
        let machines = self.machines.lock();
        let is_local =
            machines.disks.get(id).is_some_and(|disk| disk.source != Source::Provisioner);
        let mut users =
            machines.containers.iter().filter(|it| it.disk == id && by == Actor::Eraser);
        match users.find(|it| is_local || !self.oracle.forced_pods.contains(&it.pod_uid)) {
            Some(user) => Invariant::KeepsWhatIsInUse
                .broken(format!("{id} is destroyed, but {} has it open", user.pod)),
            None => Ok(()),
        }
    }

    /// By what its PV and class say now, and by what its claim was promised.
    pub(super) fn reason_to_keep(&self, id: &str) -> Option<&'static str> {
        let history = self.oracle.disks.get(id).filter(|_| self.is_wanted(id))?;
        let Some(volume) = self.volume_of(id).filter(|volume| volume.claim().is_some()) else {
            return Some("no claim has released it");
        };
        let terms = self.terms(volume);
        let period = terms.undo_period().max(history.promise.at_least);
        terms.retention(history).or(self.is_within(period, history).then_some("it is held"))
    }

    fn is_wanted(&self, id: &str) -> bool {
        self.machines
            .lock()
            .disks
            .get(id)
            .is_some_and(|disk| disk.writers().any(|writer| !self.oracle.given_up.contains(writer)))
    }

    /// Whether a hold of this length would still run.
    pub(super) fn is_within(&self, period: Duration, history: &DiskHistory) -> bool {
        let gone_at = self.oracle.gone_at.get(&history.claim);
        let passed = gone_at.map_or(Duration::ZERO, |gone_at| self.clock.elapsed() - *gone_at);
        passed < period && !history.is_reclaim_requested
    }

    pub(super) fn terms<'a>(&'a self, volume: &'a Volume) -> Terms<'a> {
        Terms { volume, class: self.server.get(&volume.spec.storage_class_name) }
    }

    pub(super) fn volume_of(&self, id: &str) -> Option<&Volume> {
        self.server.all().find(|volume| disk_of(volume) == id)
    }
}
