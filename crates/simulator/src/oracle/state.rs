//! What must hold at every moment.

use holystone_api::kubernetes::Volume;
use holystone_api::{Object, names};

use super::{Checked, Invariant};
use crate::machines::{Disk, disk_of};
use crate::scenario::TENANT_NAMESPACE;
use crate::world::World;

impl World {
    pub fn check_state(&self) -> Checked {
        let machines = self.machines.lock();
        let originals = self
            .server
            .all::<Volume>()
            .filter(|it| it.metadata.annotation(names::STANDS_IN_FOR).is_none());
        let volumes: Vec<_> = originals.map(|volume| (disk_of(volume), volume)).collect();
        for (id, volume) in &volumes {
            machines.disks.get(id).map_or(Ok(()), |disk| self.check_for_leak(volume, disk))?;
        }
        if let Some(id) = repeated(volumes.iter().map(|(id, _)| id)) {
            return Invariant::OneVolumePerDisk.broken(format!("{id} has two PVs"));
        }
        if let Some(id) =
            repeated(machines.erasers.iter().filter_map(|eraser| eraser.open.as_ref()))
        {
            return Invariant::OneEraserPerDisk.broken(format!("{id} has two erasers"));
        }
        // Names are unique in the API, so what counts is what runs.
        let unforced =
            machines.containers.iter().filter(|it| !self.oracle.forced_pods.contains(&it.pod_uid));
        match repeated(unforced.map(|container| &container.pod)) {
            Some(pod) => Invariant::OnePodPerOrdinal.broken(format!("{pod} runs twice")),
            None => Ok(()),
        }
    }

    fn check_for_leak(&self, volume: &Volume, disk: &Disk) -> Checked {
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
        disk.writers().find(is_foreign).map_or(Ok(()), |writer| {
            let reader = claim.map_or("any claim".into(), Object::key);
            Invariant::NoLeak
                .broken(format!("{} gives {reader} the data of {writer}", volume.name()))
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
