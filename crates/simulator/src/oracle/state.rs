//! What must hold at every moment.

use holystone_api::kubernetes::Volume;
use holystone_api::{Object, names};

use super::{Checked, Invariant};
use crate::machines::{Machines, RANGE, disk_of};
use crate::scenario::{POOL_CLASS, TENANT_NAMESPACE};
use crate::world::World;

impl World {
    pub fn check_state(&self) -> Checked {
        let machines = self.machines.lock();
        let originals = self
            .server
            .all::<Volume>()
            .filter(|it| it.metadata.annotation(names::STANDS_IN_FOR).is_none())
            .filter(|it| !it.spec.storage_class_name.is_empty());
        let volumes: Vec<_> = originals.map(|volume| (disk_of(volume), volume)).collect();
        if let Some(id) = repeated(volumes.iter().map(|(id, _)| id)) {
            return Invariant::OneVolumePerDisk.broken(format!("{id} has two PVs"));
        }
        for (id, volume) in &volumes {
            // What a device gains under a claim is that claim's to read, with a warning. A pool adds only clean space.
            let size = match self.oracle.disks.get(id).filter(|_| volume.claim().is_some()) {
                _ if volume.spec.storage_class_name == POOL_CLASS => u64::MAX,
                Some(history) => history.size_offered,
                None => volume.spec.capacity.bytes().unwrap_or(0).div_ceil(RANGE),
            };
            self.check_for_leak(volume, &machines, size)?;
        }
        if let Some(id) = repeated(machines.erasers.iter().filter_map(|eraser| eraser.open_disk()))
        {
            return Invariant::OneEraserPerDisk.broken(format!("{id} has two erasers"));
        }
        if self.scenario.has_moves() {
            self.check_copies(&machines)?;
        }
        // Names are unique in the API, so what counts is what runs.
        let unforced =
            machines.containers.iter().filter(|it| !self.oracle.forced_pods.contains(&it.pod_uid));
        let mut pods: Vec<_> =
            unforced.map(|container| (&container.pod, &container.pod_uid)).collect();
        pods.dedup();
        match repeated(pods.iter().map(|(name, _)| *name)) {
            Some(pod) => Invariant::OnePodPerOrdinal.broken(format!("{pod} runs twice")),
            None => Ok(()),
        }
    }

    /// In the first `size` ranges, and in the root's attributes.
    pub(super) fn check_for_leak(
        &self,
        volume: &Volume,
        machines: &Machines,
        size: u64,
    ) -> Checked {
        let Some(disk) = machines.disks.get(&disk_of(volume)) else { return Ok(()) };
        let claim = self
            .server
            .claim_on(volume)
            .filter(|claim| claim.metadata.namespace == TENANT_NAMESPACE);
        if claim.is_none() && (volume.spec.claim_ref.is_some() || volume.metadata.is_terminating())
        {
            return Ok(());
        }
        let oracle = &self.oracle;
        let entitled = claim.map(|claim| oracle.ancestor(&claim.metadata.uid));
        let is_foreign = |writer: &&String| {
            !oracle.shared.contains(*writer) && Some(oracle.ancestor(writer)) != entitled
        };
        let root = Some(&disk.root).filter(|writer| !writer.is_empty());
        let data = disk.writers_within(size.min(disk.size)).map(|writer| ("data", writer));
        let mut left = data.chain(root.map(|writer| ("root attributes", writer)));
        left.find(|(_, writer)| is_foreign(writer)).map_or(Ok(()), |(what, writer)| {
            let reader = claim.map_or("any claim".into(), Object::key);
            Invariant::NoLeak
                .broken(format!("{} gives {reader} the {what} of {writer}", volume.name()))
        })
    }
}

fn repeated<'a>(mut names: impl Iterator<Item = &'a String> + Clone) -> Option<&'a String> {
    while let Some(name) = names.next() {
        if names.clone().any(|other| other == name) {
            return Some(name);
        }
    }
    None
}
