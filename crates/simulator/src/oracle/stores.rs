//! What must hold before each step that changes a pool's store.

use holystone_api::pool::VolumeName;
use holystone_runtime::Clock;

use super::{Checked, Invariant};
use crate::machines::{StoreStep, pool_disk};
use crate::tally::Count;
use crate::world::World;

impl World {
    pub fn check_store_step(&mut self, node: &str, name: &VolumeName, step: StoreStep) -> Checked {
        let (id, machines) = (pool_disk(node, name), self.machines.lock());
        let exists = machines.size_in_store(node, name).is_some();
        let spare = machines.stores.get(node).and_then(|store| store.spares.get(name)).cloned();
        drop(machines);
        // A stalled controller can still ask for the volume of a claim that is long gone.
        let has_claim = !self.oracle.gone_at.contains_key(name.stem().trim_start_matches("pvc-"));
        let has_pv = self.volume_of(&id).is_some();
        match step {
            StoreStep::Zero(extent)
                if spare.is_some_and(|it| it.get(extent).is_some_and(|it| !it.is_empty())) =>
            {
                self.tally.count(Count::DirtyExtentsZeroed)
            }
            StoreStep::Promote if self.oracle.disk(&id).was_used && (has_claim || has_pv) => {
                return Invariant::NeverMadeAgain
                    .broken(format!("{id} has been used, and is made again"));
            }
            StoreStep::Promote => {
                self.oracle.disk(&id).made_at = self.clock.now();
                self.tally.count(Count::VolumesMade);
            }
            StoreStep::Append => self.tally.count(Count::VolumesGrown),
            StoreStep::Remove if exists => {
                self.tally.count(Count::VolumesRemoved);
                if let Some(reason) = self.reason_not_to_remove(&id) {
                    return Invariant::RemovesOnlyErased
                        .broken(format!("{id} is removed, but {reason}"));
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether its erasure came too soon was judged when that ran.
    fn reason_not_to_remove(&self, id: &str) -> Option<&'static str> {
        let machines = self.machines.lock();
        if machines.containers.iter().any(|container| container.disk == id) {
            Some("a pod has it open")
        } else if self.volume_of(id).is_some_and(|volume| self.server.claim_on(volume).is_some()) {
            Some("it is bound")
        } else if !machines.disks.get(id)?.is_clean() {
            Some("it holds data")
        } else if !self.is_recorded_as_erased(id, self.oracle.disks.get(id)?.made_at) {
            Some("no record says that it was erased")
        } else {
            None
        }
    }
}
