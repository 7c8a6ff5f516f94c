//! What must hold once a cluster has settled: all that is left waits for an admin, and says so.

use holystone_agent::simulation::Job;
use holystone_api::disk::{Identity, LocalDisk, State};
use holystone_api::kubernetes::{Claim, Phase, Pod, Volume, true_condition};
use holystone_api::policy::Reclaim;
use holystone_api::{Object, names};
use holystone_controllers::statefulset::{StatefulSet, WAITING};

use super::terms::{FOREVER, period};
use super::{Checked, Invariant};
use crate::kubernetes::{is_provisioned, place_of_job};
use crate::machines::{BARE_MOUNT_POINT, Disk, Source, disk_of, is_noted};
use crate::scenario::{AGENT_CLASS, OWN_NAMESPACE, POOL_CLASS};
use crate::world::World;

pub(super) const WAITS_FOR_A_PERSON: [&str; 9] = [
    "Abandoned",
    "Cordoned",
    "DamagedData",
    "DiskShrunk",
    "InUse",
    "InvalidPolicy",
    "Reserved",
    "Retained",
    "UnexplainedData",
];

impl World {
    pub fn check_rest(&self) -> Checked {
        self.check_all_recorded()?;
        self.check_chains()?;
        self.check_pools_at_rest()?;
        if self.scenario.has_moves() {
            self.check_moves_at_rest()?;
        }
        self.server.all().try_for_each(|it| self.check_not_kept_against_prediction(it))?;
        let (server, machines) = (&self.server, self.machines.lock());
        let pods = server
            .all::<Pod>()
            .filter(|pod| {
                pod.metadata.controller().is_none_or(|owner| owner.kind != Job::KIND.name)
            })
            .filter(|pod| {
                let meta = &pod.metadata;
                meta.namespace == OWN_NAMESPACE
                    || meta.is_terminating()
                    || meta.has_finalizer(names::MOVE_FINALIZER)
            });
        let claims = server.all::<Claim>().filter(|claim| {
            // `copies` has looked at the moves that are left.
            let is_moves = self
                .volumes_under_way()
                .any(|(_, it)| it.temporary_claim_uid == claim.metadata.uid);
            (claim.metadata.namespace == OWN_NAMESPACE && !is_moves)
                || (claim.metadata.is_terminating() && !self.is_named_by_a_pod(claim.name()))
        });
        // No agent removes the finished Job of a disk that recovery has retired, or an admin has forgotten.
        let is_orphaned = |job: &Job| {
            let place = server.stored(Job::KIND, &job.key()).and_then(|it| place_of_job(it));
            let mut disks = machines.disks.iter();
            disks.any(|(id, disk)| {
                place == Some((&disk.node, &disk.path))
                    && self.oracle.disks.get(id).is_some_and(|it| it.was_ever_given_up)
            })
        };
        let jobs = server
            .all::<Job>()
            .filter(|job| job.failure().is_none() && !(job.has_succeeded() && is_orphaned(job)));
        let sets = server.all::<StatefulSet>().filter(|set| {
            set.status.ready_replicas != set.replicas()
                && true_condition(&set.status.conditions, WAITING).is_none()
        });
        let volumes = server.all::<Volume>().filter(|volume| self.is_unfinished(volume));
        let objects = (pods.map(Object::reference))
            .chain(claims.map(Object::reference))
            .chain(jobs.map(Object::reference))
            .chain(sets.map(Object::reference))
            .chain(volumes.map(Object::reference));
        let disks =
            machines.disks.iter().filter(|(id, disk)| disk.attached && self.is_forgotten(id, disk));
        let left =
            objects.map(|object| object.to_string()).chain(disks.map(|(id, _)| id.clone())).next();
        left.map_or(Ok(()), |what| Invariant::Settles.broken(format!("{what} is left unfinished")))
    }

    fn is_unfinished(&self, volume: &Volume) -> bool {
        match (volume.status.phase, volume.claim()) {
            _ if volume.metadata.annotation(names::STANDS_IN_FOR).is_some() => true,
            (Phase::Released, _) if has_stopped_provisioner(volume) => false,
            (Phase::Released, Some(claim))
                if ![AGENT_CLASS, POOL_CLASS].contains(&&*volume.spec.storage_class_name) =>
            {
                self.is_overdue(volume) && !self.is_named_by_a_pod(&claim.name)
            }
            (Phase::Available, _) => {
                let is_kept =
                    volume.metadata.finalizers.iter().any(|name| name.starts_with("holystone"));
                let has = |name| volume.metadata.annotation(name).is_some();
                // An erasure that has begun waits until an admin has corrected the policy, or dealt with the disk.
                let is_left_to_admin = self.server.all().any(|LocalDisk { status, .. }| {
                    let reason = status.waiting.as_ref().map(|wait| wait.reason.as_str());
                    status.persistent_volume.as_deref() == Some(volume.name())
                        && status.erasure.is_some()
                        && matches!(reason, Some("InvalidPolicy" | "DiskMissing"))
                });
                // A rescue that was interrupted leaves its hold until `restore` is run again.
                (volume.metadata.is_terminating() && is_kept && !is_left_to_admin)
                    || (has(names::SUSPENDED_POLICY) && !has(names::RESCUE))
            }
            _ => false,
        }
    }

    /// Every undo period that has an end is over by now.
    pub(super) fn is_overdue(&self, volume: &Volume) -> bool {
        let terms = self.terms(volume);
        self.oracle.disks.get(&disk_of(volume)).is_some_and(|history| {
            // A provisioner's volume that was switched to Retain waits for an admin once nothing says why.
            let has_lost_its_terms = is_provisioned(volume)
                && (history.is_edited || volume.metadata.is_terminating())
                && !terms.is_opted_in(history)
                && terms.setting(names::UNDO_PERIOD).is_none()
                && history.promise.at_least.is_zero();
            terms.asks_for_destruction(history)
                && !has_lost_its_terms
                && terms.undo_period() != FOREVER
                && history.promise.must_end()
        })
    }

    fn is_forgotten(&self, id: &str, disk: &Disk) -> bool {
        let volume = self.volume_of(id);
        match disk.source {
            // `pool_rest` has looked at it.
            Source::Pool => false,
            // An inspection may have found another disk, or none, while this one was away.
            Source::Static => volume.is_some_and(|volume| {
                let is_looked_after = volume.metadata.has_finalizer(names::RECLAIM_FINALIZER);
                // A free volume whose disk was away at its inspection is inspected again for its next claim.
                let is_awaiting_claim = volume.claim().is_none()
                    && (volume.metadata.annotation(names::STORAGE))
                        .is_some_and(|note| note.contains(BARE_MOUNT_POINT));
                // Nothing is done for a volume whose policy does not parse.
                let terms = self.terms(volume);
                is_looked_after
                    && terms.setting(names::UNDO_PERIOD).is_none_or(|it| period(it).is_some())
                    && terms.setting(names::RECLAIM) != Some("typo")
                    && volume.release().is_none()
                    && self.oracle.disks.get(id).is_some_and(|history| {
                        // A deleted PV keeps the finalizer for its claim's sake, even with no opt-in.
                        let is_only_kept = volume.metadata.is_terminating()
                            && !terms.asks_for_destruction(history);
                        !history.was_lost_since_binding && !is_only_kept
                    })
                    && !is_noted(volume, disk)
                    && !is_awaiting_claim
            }),
            // The PV of another disk, or of its own earlier identity, has its path.
            Source::Agent
                if self.server.all::<Volume>().any(|other| {
                    other.path() == Some(&disk.path)
                        && Identity::of(other).as_ref() != Some(&disk.identity)
                }) =>
            {
                false
            }
            // Its storage is paid for, with no PV to show for it.
            Source::Provisioner => self.oracle.disks.get(id).is_some_and(|history| {
                volume.is_none() && history.native_policy == Reclaim::Delete && !history.is_edited
            }),
            Source::Agent => !self.server.all::<LocalDisk>().any(|known| {
                let has_failed_job = self.server.all::<Job>().next().is_some();
                known.spec.identity == disk.identity
                    && match (known.status.state, &known.status.waiting) {
                        (_, Some(wait)) if wait.reason == "VolumeFailedDelete" => has_failed_job,
                        (State::Held, _) => volume.is_some_and(|it| !self.is_overdue(it)),
                        (_, Some(wait)) => WAITS_FOR_A_PERSON.contains(&wait.reason.as_str()),
                        (State::Available, None) => {
                            volume.is_some_and(|it| it.spec.claim_ref.is_none())
                        }
                        (State::Bound, None) => {
                            volume.is_some_and(|it| it.status.phase == Phase::Bound)
                        }
                        _ => false,
                    }
            }),
        }
    }

    pub(super) fn is_named_by_a_pod(&self, claim: &str) -> bool {
        let mut scheduled = self.server.all::<Pod>().filter(|pod| !pod.spec.node_name.is_empty());
        scheduled.any(|pod| pod.claim_names().any(|name| name == claim))
    }
}

/// An admin has patched it to Retain after its provisioner was told to delete it.
pub(super) fn has_stopped_provisioner(volume: &Volume) -> bool {
    volume.metadata.annotation(names::HANDED_BACK).is_some()
        && volume.spec.reclaim_policy == Reclaim::Retain
}
