//! What a pool holds once the cluster has settled, and which claims may still wait.

use holystone_api::Object;
use holystone_api::disk::{LocalDisk, State};
use holystone_api::kubernetes::{Claim, Phase, Pod, Volume};
use holystone_api::pool::PoolVolume;

use super::grants::{granted, is_for};
use super::rest::WAITS_FOR_A_PERSON;
use super::{Checked, Invariant};
use crate::kubernetes::extents_of;
use crate::machines::{disk_of, disk_on, pool_disk};
use crate::scenario::POOL_CLASS;
use crate::world::World;

impl World {
    pub(super) fn check_pools_at_rest(&self) -> Checked {
        if !self.scenario.has_pools() {
            return Ok(());
        }
        if let Some(what) = self.leak() {
            return Invariant::LeaksNoSpace.broken(format!("{what} is left for no reason"));
        }
        if let Some(pod) = self.server.all().find(|pod| self.could_be_placed(pod)) {
            return Invariant::ServesClaims
                .broken(format!("the claims of {} fit, but have no volumes", pod.key()));
        }
        match self.server.all().find(|claim| self.could_grow(claim) == Some(true)) {
            Some(claim) => {
                Invariant::ServesClaims.broken(format!("{} could grow, but has not", claim.key()))
            }
            None => Ok(()),
        }
    }

    fn leak(&self) -> Option<String> {
        if let Some(disk) = self.server.all().find(|disk| !self.has_a_reason(disk)) {
            return Some(format!("LocalDisk {} of {}", disk.name(), id_of(disk)));
        }
        let machines = self.machines.lock();
        machines.stores.iter().find_map(|(node, store)| {
            let volumes = store.volumes.iter().map(|name| pool_disk(node, name));
            let unknown = volumes.filter(|id| self.server.all().all(|disk| id_of(disk) != *id));
            store.spares.keys().map(|name| format!("the spare of {name}")).chain(unknown).next()
        })
    }

    fn has_a_reason(&self, disk: &LocalDisk) -> bool {
        let id = id_of(disk);
        let (volume, size) = (self.volume_of(&id), self.size_of(&id));
        let was_lost = self.oracle.disks.get(&id).is_some_and(|history| history.was_lost);
        let reason = disk.status.waiting.as_ref().map(|wait| wait.reason.as_str());
        match (disk.status.state, reason) {
            (State::Found, Some("Provisioning")) => self.has_partner_that_waits_for_admin(disk),
            _ if size.is_none() => was_lost && reason == Some("DiskMissing"),
            _ if Some(granted(disk)) > size => false,
            (State::Held, _) => volume.is_some_and(|it| !self.is_overdue(it)),
            (State::Bound, None | Some("PoolFull")) => {
                volume.is_some_and(|it| it.status.phase == Phase::Bound)
            }
            (State::Available, None) => volume.is_some_and(|it| it.claim().is_none()),
            // It was found while its class was gone, and was given a class that does not exist.
            (_, Some("NoStorageClass")) => disk.spec.storage_class != POOL_CLASS,
            // Its claim was sent to two nodes, and the other has made the PV.
            (_, Some("NameTaken")) => {
                self.server.all::<Volume>().any(|it| id.contains(&format!(":{}.", it.name())))
            }
            (_, reason) => reason.is_some_and(|reason| WAITS_FOR_A_PERSON.contains(&reason)),
        }
    }

    /// A pod's claims get their space together.
    fn has_partner_that_waits_for_admin(&self, disk: &LocalDisk) -> bool {
        let request = PoolVolume::of(disk).and_then(|volume| volume.request);
        let partners = request.map(|request| request.together).unwrap_or_default();
        // A partner's request is not made while another node has a volume for its claim.
        let name_here =
            |other: &LocalDisk| LocalDisk::name_for(&disk.spec.node, &other.spec.identity);
        let found = self.server.all().filter(|other| partners.contains(&name_here(other)));
        let mut waits = found.filter_map(|other| other.status.waiting.as_ref());
        waits.any(|wait| WAITS_FOR_A_PERSON.contains(&wait.reason.as_str()))
    }

    fn could_be_placed(&self, pod: &Pod) -> bool {
        let (open, nodes) = self.server.to_be_placed(pod).unwrap_or_default();
        // Any `LocalDisk` that is left has a reason, which its claim is told.
        let is_held_up =
            |claim: &&Claim| self.server.all().any(|disk| is_for(disk, &claim.metadata.uid));
        let needed: u64 = open.iter().map(|claim| extents_of(claim)).sum();
        needed > 0
            && !open.iter().any(is_held_up)
            && nodes.iter().any(|node| self.free_on(node) >= needed)
    }

    fn could_grow(&self, claim: &Claim) -> Option<bool> {
        let volume: &Volume = self.server.get(&claim.spec.volume_name)?;
        self.server.claim_on(volume).filter(|bound| *bound == claim)?;
        let disk = self.server.all().find(|disk| id_of(disk) == disk_of(volume))?;
        let lacking = extents_of(claim).saturating_sub(self.size_of(&id_of(disk))?);
        let is_unmet = claim.status.capacity.bytes() < claim.spec.resources.requests.bytes();
        Some(
            is_unmet
                && disk.status.state == State::Bound
                && lacking <= self.free_on(&disk.spec.node),
        )
    }

    /// In extents. A volume that has gone missing keeps its space until an admin gives it up.
    fn free_on(&self, node: &str) -> u64 {
        let disks = self.server.all::<LocalDisk>().filter(|disk| disk.spec.node == node);
        let kept: u64 =
            disks.filter(|disk| self.size_of(&id_of(disk)).is_none()).map(granted).sum();
        let free = self.machines.lock().stores.get(node).map_or(0, |store| store.free.len());
        (free as u64).saturating_sub(kept)
    }

    fn size_of(&self, id: &str) -> Option<u64> {
        self.machines.lock().disks.get(id).filter(|disk| disk.attached).map(|disk| disk.size)
    }
}

fn id_of(disk: &LocalDisk) -> String {
    disk_on(&disk.spec.node, &disk.spec.identity.id)
}
