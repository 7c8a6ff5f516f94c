//! Learns from each change what people asked for, and whether they asked in time.

use holystone_agent::simulation::Job;
use holystone_api::crd::Definition;
use holystone_api::kubernetes::{Claim, Class, Pod, Volume};
use holystone_api::policy::Reclaim;
use holystone_api::release::ReleaseState;
use holystone_api::saved::SuspendedPolicy;
use holystone_api::{Object, names};

use super::{Checked, Invariant, Late};
use crate::actor::Actor;
use crate::machines::disk_of;
use crate::scenario::{OWN_NAMESPACE, TENANT_NAMESPACE};
use crate::server::Change;
use crate::world::World;

impl World {
    pub fn observe(&mut self) -> Checked {
        let mut concerns_volumes = false;
        while let Some(change) = self.server.log.get(self.oracle.changes_seen).cloned() {
            self.oracle.changes_seen += 1;
            self.chores = None;
            self.trace.change(&change);
            self.tally.count_change(&change);
            if let Some(volume) = change.new.view() {
                concerns_volumes = true;
                self.volume_changed(&change, volume)?;
            } else if let Some(claim) = change.new.view() {
                self.claim_changed(&change, claim)?;
            } else if let Some(class) = change.new.view() {
                self.class_changed(class);
            } else if change.new.is(Definition::KIND) {
                self.oracle.is_pause_late = true;
            } else if let Some(pod) =
                change.new.view::<Pod>().filter(|_| change.removed && change.by.is_person())
            {
                self.oracle.forced_pods.insert(pod.metadata.uid.clone());
            }
        }
        if concerns_volumes { self.check_state() } else { Ok(()) }
    }

    fn volume_changed(&mut self, change: &Change, new: &Volume) -> Checked {
        let (by, id, old) = (change.by, disk_of(new), change.old_view::<Volume>());
        let class_opts_in = self.server.get(&new.spec.storage_class_name).is_some_and(opts_in);
        let disk = self.oracle.disk(&id);
        let Some(old) = old else {
            // What the controller creates is a copy, on its way to the provisioner.
            if !by.is_controller() {
                (disk.native_policy, disk.may_be_enrolled) =
                    (new.spec.reclaim_policy, class_opts_in);
                disk.late.policy |= new.spec.csi.is_some();
            }
            return self.note_binding(&id, new, by);
        };
        let is_decided = shows_intent(old);
        disk.late.policy |= is_decided && (by.is_person() || change.removed);
        if by == Actor::User {
            disk.is_edited |= old.metadata.is_terminating() == new.metadata.is_terminating()
                || !old.metadata.has_finalizer(names::RECLAIM_FINALIZER)
                || old.claim().is_none();
            // A provisioner is stopped only by a write of the controller's.
            disk.late.policy |= new.spec.csi.is_some() && disk.is_edited;
            // Delete on a PV that still reads Released sets its provisioner off, whoever has it now.
            disk.late.binding |=
                new.spec.csi.is_some() && shows_intent(new) && self.server.claim_on(new).is_some();
            // A patch to Retain says nothing while Retain stands in for another policy.
            if old.spec.reclaim_policy != new.spec.reclaim_policy
                && SuspendedPolicy::stored(new).is_none()
            {
                disk.native_policy = new.spec.reclaim_policy;
            }
        }
        if old.spec.claim_ref == new.spec.claim_ref {
            return Ok(());
        }
        if let Some(claim) = self
            .server
            .claim_on(old)
            .filter(|it| !by.is_person() && it.metadata.namespace == TENANT_NAMESPACE)
        {
            return Invariant::KeepsWhatIsInUse
                .broken(format!("{by} takes {id} from {}", claim.key()));
        }
        disk.heir.take_if(|_| new.spec.claim_ref.is_none());
        if let Some(heir) = new.spec.claim_ref.as_ref().filter(|_| by.is_person()) {
            disk.heir = Some(heir.name.clone());
            disk.late.binding |= is_decided && by == Actor::User;
        }
        self.note_binding(&id, new, by)
    }

    fn note_binding(&mut self, id: &str, volume: &Volume, by: Actor) -> Checked {
        let class_opts_in = self.server.get(&volume.spec.storage_class_name).is_some_and(opts_in);
        let disk = self.oracle.disk(id);
        let Some(claim) =
            volume.claim().filter(|it| it.namespace == TENANT_NAMESPACE && it.uid != disk.claim)
        else {
            return Ok(());
        };
        let earlier = std::mem::replace(&mut disk.claim, claim.uid.clone());
        (disk.is_abandoned, disk.may_be_enrolled) = (false, disk.may_be_enrolled || class_opts_in);
        // Its claim has no finalizer yet, unless restore made it.
        disk.late.policy |= volume.spec.csi.is_some() && !matches!(by, Actor::Restore(_));
        if disk.heir.take().as_ref() == Some(&claim.name) {
            let ancestor = self.oracle.ancestor(&earlier).to_owned();
            self.oracle.ancestors.insert(claim.uid.clone(), ancestor);
        }
        if matches!(by, Actor::Restore(_)) && self.oracle.harmed.contains(&earlier) {
            return Invariant::RestoresWholeData
                .broken(format!("{id} was restored after its erasure had begun"));
        }
        Ok(())
    }

    fn claim_changed(&mut self, change: &Change, claim: &Claim) -> Checked {
        let (uid, by) = (&claim.metadata.uid, change.by);
        if change.removed {
            self.oracle.gone_at.insert(uid.clone(), self.clock.elapsed());
        }
        let (Some(old), Some((id, disk))) = (
            change.old_view::<Claim>(),
            self.oracle.disks.iter_mut().find(|(_, it)| it.claim == *uid),
        ) else {
            return Ok(());
        };
        if change.removed && by == Actor::User {
            (disk.is_edited, disk.late.policy) = (true, true);
        }
        if !by.is_controller() || claim.spec.volume_name.is_empty() {
            return Ok(());
        }
        if claim.metadata.is_terminating()
            && !old.metadata.is_terminating()
            && !self.oracle.to_be_replaced.contains(uid)
        {
            disk.is_abandoned = true;
            if !disk.was_lost {
                return Invariant::KeepsClaims
                    .broken(format!("{} was deleted, but {id} was never lost", claim.key()));
            }
        }
        let machines = self.machines.lock();
        let mut users = machines.containers.iter().filter(|container| container.claim_uid == *uid);
        match users.find(|container| {
            change.removed && !self.oracle.forced_pods.contains(&container.pod_uid)
        }) {
            Some(user)
                if !claim.metadata.has_finalizer(names::PVC_PROTECTION)
                    && old.metadata.has_finalizer(names::PVC_PROTECTION) =>
            {
                Invariant::KeepsClaims.broken(format!(
                    "{} went while {} used it",
                    claim.key(),
                    user.pod
                ))
            }
            _ => Ok(()),
        }
    }

    fn class_changed(&mut self, class: &Class) {
        for volume in
            self.server.all::<Volume>().filter(|it| it.spec.storage_class_name == class.name())
        {
            let disk = self.oracle.disk(&disk_of(volume));
            (disk.is_edited, disk.late.policy) = (true, true);
            disk.may_be_enrolled |= opts_in(class)
                && (volume.release().is_none() || self.server.claim_on(volume).is_some());
        }
    }

    /// Every process has seen everything and has nothing to do, so no decision rests on an earlier state.
    pub fn note_calm(&mut self) {
        let is_erasing = !self.machines.lock().erasers.is_empty()
            || self.server.all::<Job>().next().is_some()
            || self.server.all::<Pod>().any(|pod| pod.metadata.namespace == OWN_NAMESPACE);
        if is_erasing {
            return;
        }
        self.oracle.is_pause_late = false;
        for volume in self.server.all::<Volume>() {
            let disk = self.oracle.disk(&disk_of(volume));
            let is_guarded = volume.spec.csi.is_none()
                || volume.spec.reclaim_policy == Reclaim::Retain
                || self
                    .server
                    .claim_on(volume)
                    .is_some_and(|claim| !claim.metadata.is_terminating());
            let policy = disk.late.policy && (shows_intent(volume) || !is_guarded);
            disk.late = Late { policy, binding: false };
            let class = self.server.get::<Class>(&volume.spec.storage_class_name);
            if class.is_some_and(|class| class.metadata.annotation(names::RECLAIM).is_none()) {
                disk.may_be_enrolled = false;
            }
        }
    }
}

/// Whether anyone who looks at the PV can see that its data may be going.
fn shows_intent(volume: &Volume) -> bool {
    let marks = [names::RECYCLING, names::HANDED_BACK, names::STANDS_IN_FOR];
    let is_provisioners =
        volume.spec.csi.is_some() && volume.spec.reclaim_policy == Reclaim::Delete;
    (is_provisioners && volume.release().is_some())
        || marks.iter().any(|mark| volume.metadata.annotation(mark).is_some())
        || ReleaseState::stored(volume)
            .is_ok_and(|it| it.is_some_and(|it| it.erase_started_at.is_some()))
}

pub(super) fn opts_in(class: &Class) -> bool {
    matches!(class.metadata.annotation(names::RECLAIM), Some("Recycle" | "Delete"))
}
