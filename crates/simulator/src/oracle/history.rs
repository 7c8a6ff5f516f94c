//! Learns from each change what people asked for, and whether they asked in time.

use std::time::Duration;

use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Claim, Class, Pod, Volume};
use holystone_api::policy::Reclaim;
use holystone_api::release::ReleaseState;
use holystone_api::saved::SuspendedPolicy;
use holystone_api::{Object, names};

use super::terms::{Terms, opts_in};
use super::{Checked, Invariant};
use crate::actor::Actor;
use crate::kubernetes::is_provisioned;
use crate::machines::{RANGE, disk_of, disk_on};
use crate::scenario::{PROVISIONED_CLASS, TENANT_NAMESPACE};
use crate::server::Change;
use crate::world::World;

impl World {
    pub fn observe(&mut self) -> Checked {
        let mut concerns_volumes = false;
        while let Some(change) = self.server.log.get(self.oracle.changes_seen).cloned() {
            self.oracle.changes_seen += 1;
            self.reactions = None;
            self.trace.change(&change);
            self.tally.count_change(&change);
            self.drop_outdated_predictions(&change);
            if self.scenario.has_pools() {
                self.follow_placement(&change)?;
            }
            if self.scenario.has_swaps() {
                self.follow_swaps(&change);
            }
            if change.by.is_command() {
                self.command_wrote(&change);
            }
            if let Some(volume) = change.new.view() {
                concerns_volumes = true;
                self.check_copy_may_go(&change, volume)?;
                self.volume_changed(&change, volume)?;
                let class = self.server.get(&volume.spec.storage_class_name);
                self.oracle.disk(&disk_of(volume)).promise.note_edit(Terms { volume, class });
            } else if let Some(record) = change.new.view() {
                self.check_record(record)?;
            } else if let Some(claim) = change.new.view() {
                self.claim_changed(&change, claim)?;
            } else if let Some(class) = change.new.view() {
                self.class_changed(&change, class);
            } else if let Some(definition) = change.new.view() {
                self.definition_changed(&change, definition);
            } else if let Some(disk) = change.new.view::<LocalDisk>() {
                let id = disk_on(&disk.spec.node, &disk.spec.identity.id);
                let is_forgotten = change.by.is_command() && !self.is_uninstalled;
                let is_given_up = change.removed && (change.by.is_controller() || is_forgotten);
                let history = self.oracle.disk(&id);
                history.is_given_up = is_given_up || (history.is_given_up && change.removed);
                if is_given_up {
                    history.was_ever_given_up = true;
                    self.oracle.excuse_missing_record(&id);
                }
            } else if let Some(pod) =
                change.new.view::<Pod>().filter(|_| change.by == Actor::User)
                // A move's finalizer keeps the object for a while.
                && (change.removed || pod.metadata.deletion_grace_period_seconds == Some(0))
            {
                self.oracle.forced_pods.insert(pod.metadata.uid.clone());
                let was_kept = |old: &Pod| old.metadata.has_finalizer(names::RECYCLER_FINALIZER);
                if change.removed && change.old_view().is_some_and(was_kept) {
                    self.oracle.vanished_pods.insert(pod.metadata.uid.clone());
                }
            }
        }
        if concerns_volumes { self.check_state() } else { Ok(()) }
    }

    fn volume_changed(&mut self, change: &Change, new: &Volume) -> Checked {
        let (by, id, old) = (change.by, disk_of(new), change.old_view::<Volume>());
        let class = &new.spec.storage_class_name;
        let class_opts_in =
            self.server.get(class).is_some_and(opts_in) || self.oracle.late_opt_ins.contains(class);
        let is_class_late = self.oracle.is_class_late;
        // A recycler's state is on its PV alone.
        if by == Actor::User
            && new.metadata.label(names::NODE).is_none()
            && old.is_some_and(|old| new.metadata.finalizers.len() < old.metadata.finalizers.len())
        {
            self.oracle.excuse_missing_record(&id);
        }
        let disk = self.oracle.disk(&id);
        let Some(old) = old else {
            if is_class_late {
                disk.promise.note_unseen_terms();
            }
            // What the controller creates is a copy, on its way to the provisioner, and `handback` a placeholder.
            if !by.is_controller() && !by.is_command() {
                (disk.native_policy, disk.may_be_enrolled) =
                    (new.spec.reclaim_policy, class_opts_in);
                disk.late.policy |= is_provisioned(new);
            }
            return self.note_binding(&id, new, by);
        };
        // An agent keeps a free PV in step with its class.
        if by.is_agent()
            && new.claim().is_none()
            && old.metadata.annotation(names::MADE_FROM)
                != new.metadata.annotation(names::MADE_FROM)
        {
            disk.native_policy = new.spec.reclaim_policy;
        }
        let is_decided = shows_intent(old);
        disk.late.policy |= is_decided && (by.is_person() || change.removed);
        if by == Actor::User {
            disk.is_edited |= old.metadata.is_terminating() == new.metadata.is_terminating()
                || !old.metadata.has_finalizer(names::RECLAIM_FINALIZER)
                || old.claim().is_none();
            // A provisioner is stopped only by a write of the controller's.
            disk.late.policy |= is_provisioned(new) && disk.is_edited;
            // Delete on a PV that still reads Released sets its provisioner off, whoever has it now.
            disk.late.binding |=
                is_provisioned(new) && shows_intent(new) && self.server.claim_on(new).is_some();
            // This hands it to its provisioner, as on any cluster.
            if is_provisioned(new) && old.spec.reclaim_policy != new.spec.reclaim_policy {
                disk.promise.at_least = Duration::ZERO;
            }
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
        let moved = volume.claim().and_then(|claim| self.handed_over(volume, claim));
        let source = moved.as_ref().and_then(|it| self.server.get(&it.source)).map(disk_of);
        let promise = source.map(|source| self.oracle.disk(&source).promise);
        let machines = self.machines.lock();
        let is_there = (machines.disks.get(id))
            .is_some_and(|it| it.attached && !machines.switched_off.contains(&it.node));
        drop(machines);
        let disk = self.oracle.disk(id);
        // A move's copy is not held. `copies` says whether it may go.
        disk.is_reclaim_requested |= volume.claim().is_some_and(|it| it.name.starts_with("move-"));
        let Some(claim) =
            volume.claim().filter(|it| it.namespace == TENANT_NAMESPACE && it.uid != disk.claim)
        else {
            return Ok(());
        };
        let earlier = std::mem::replace(&mut disk.claim, claim.uid.clone());
        (disk.is_abandoned, disk.may_be_enrolled) = (false, disk.may_be_enrolled || class_opts_in);
        if !by.restores() {
            disk.promise = promise.unwrap_or(disk.promise.for_next_claim());
        }
        (disk.is_reclaim_requested, disk.is_swapped_out) = (false, false);
        (disk.may_lack_record, disk.was_lost_since_binding) = (false, !is_there);
        // Its claim has no finalizer yet, unless restore made it.
        disk.late.policy |= is_provisioned(volume) && !by.restores();
        let inherited =
            disk.heir.take().filter(|heir| *heir == claim.name).map(|_| earlier.clone());
        if let Some(earlier) = moved.map(|it| it.claim.uid).or(inherited) {
            let ancestor = self.oracle.ancestor(&earlier).to_owned();
            // The claim can be deleted while the write that gives it the volume is on its way.
            if self.oracle.deleted_lines.contains(&claim.uid) {
                self.oracle.deleted_lines.insert(ancestor.clone());
            }
            self.oracle.ancestors.insert(claim.uid.clone(), ancestor);
        } else {
            disk.size_offered = volume.spec.capacity.bytes().unwrap_or(0).div_ceil(RANGE);
        }
        if by.restores() && self.oracle.harmed.contains(&earlier) {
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
        let is_replaced = self.is_replaced_by_a_move(uid);
        // A cancelled move takes its finalizer off a claim that it will not make again.
        let is_left_to_user =
            by == Actor::User && !claim.metadata.has_finalizer(names::MOVE_FINALIZER);
        let is_deleted = claim.metadata.is_terminating()
            && change.old_view::<Claim>().is_some_and(|old| !old.metadata.is_terminating());
        if is_deleted && (is_left_to_user || !is_replaced) {
            let line = self.oracle.ancestor(uid).to_owned();
            self.oracle.deleted_lines.insert(line);
        }
        if is_replaced {
            return Ok(());
        }
        let (Some(old), Some((id, disk))) = (
            change.old_view::<Claim>(),
            self.oracle.disks.iter_mut().find(|(_, it)| it.claim == *uid),
        ) else {
            return Ok(());
        };
        if change.removed && by == Actor::User {
            (disk.is_edited, disk.late.policy) = (true, true);
            // Only the claim's finalizer stood between the volume and its provisioner.
            if claim.spec.storage_class_name.as_deref() == Some(PROVISIONED_CLASS) {
                disk.promise.at_least = Duration::ZERO;
            }
        }
        if !(by.is_controller() || by.is_command()) || claim.spec.volume_name.is_empty() {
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

    fn class_changed(&mut self, change: &Change, class: &Class) {
        self.oracle.is_class_late |= change.old.is_some();
        if change.old_view().is_some_and(opts_in) {
            self.oracle.late_opt_ins.insert(class.name().to_owned());
        }
        for volume in
            self.server.all::<Volume>().filter(|it| it.spec.storage_class_name == class.name())
        {
            let disk = self.oracle.disk(&disk_of(volume));
            let before = Terms { volume, class: change.old_view() };
            let after = Terms { volume, class: (!change.removed).then_some(class) };
            disk.is_edited = true;
            disk.class_may_have_opted_in |= before.class.is_some_and(opts_in);
            disk.late.policy |= after.protects_more_than(before, disk);
            disk.promise.note_edit(after);
            disk.may_be_enrolled |= opts_in(class)
                && (volume.release().is_none() || self.server.claim_on(volume).is_some());
        }
    }
}

/// Whether anyone who looks at the PV can see that its data may be going.
pub(super) fn shows_intent(volume: &Volume) -> bool {
    let marks = [names::RECYCLING, names::HANDED_BACK, names::STANDS_IN_FOR];
    let is_provisioners = is_provisioned(volume) && volume.spec.reclaim_policy == Reclaim::Delete;
    (is_provisioners && volume.release().is_some())
        || marks.iter().any(|mark| volume.metadata.annotation(mark).is_some())
        || ReleaseState::stored(volume)
            .is_ok_and(|it| it.is_some_and(|it| it.erase_started_at.is_some()))
}
