//! What must hold whenever data is destroyed. The policy is read from the manual here, not from the product's code.

use holystone_api::kubernetes::{Class, Volume};
use holystone_api::policy::Reclaim;
use holystone_api::{duration, names};

use super::history::opts_in;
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
        let is_wanted = self.machines.lock().disks.get(id).is_some_and(|disk| {
            disk.writers().any(|writer| !self.oracle.given_up.contains(writer))
        });
        let reason = if by == Actor::Eraser && self.is_paused() && !self.oracle.is_pause_late {
            Some("destruction is paused")
        } else if is_wanted && !history.late.policy && !history.late.binding {
            self.reason_to_keep(id, history)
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

    pub(super) fn reason_to_keep(&self, id: &str, history: &DiskHistory) -> Option<&'static str> {
        let Some(volume) = self.volume_of(id).filter(|volume| volume.claim().is_some()) else {
            return Some("no claim has released it");
        };
        let class = self.server.get::<Class>(&volume.spec.storage_class_name);
        let setting =
            |name| volume.metadata.annotation(name).or_else(|| class?.metadata.annotation(name));
        let is_covered = class
            .is_some_and(|class| opts_in(class) && class.reclaim_policy == Reclaim::Retain)
            && history.may_be_enrolled;
        let is_opted_in = volume.metadata.annotation(names::RECLAIM).is_some() || is_covered;
        if history.is_abandoned {
            return Some("recovery abandoned it");
        } else if matches!(setting(names::RECLAIM), Some("Retain" | "typo")) {
            return Some("its reclaim annotation keeps it");
        } else if history.native_policy == Reclaim::Retain && !is_opted_in {
            return Some("its policy is Retain");
        }
        let period = setting(names::UNDO_PERIOD)
            .filter(|_| !self.oracle.holds_ended.contains(&history.claim))?;
        let end = duration::parse(period).ok().zip(self.oracle.gone_at.get(&history.claim));
        end.is_none_or(|(period, gone_at)| self.clock.elapsed() < *gone_at + period)
            .then_some("it is held")
    }

    pub(super) fn volume_of(&self, id: &str) -> Option<&Volume> {
        self.server.all().find(|volume| disk_of(volume) == id)
    }
}
