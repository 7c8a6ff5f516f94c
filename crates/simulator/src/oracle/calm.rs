//! A calm: every process has seen everything and has nothing to do, so no decision rests on an earlier state.

use holystone_agent::simulation::Job;
use holystone_api::kubernetes::{Pod, Volume};
use holystone_api::names;
use holystone_api::policy::Reclaim;

use super::history::shows_intent;
use super::terms::Terms;
use super::{Checked, Invariant, Late};
use crate::kubernetes::is_provisioned;
use crate::machines::disk_of;
use crate::scenario::OWN_NAMESPACE;
use crate::world::World;

impl World {
    /// However late an edit came, an erasure that it forbids has been stopped by now.
    fn check_running_erasers(&self) -> Checked {
        let machines = self.machines.lock();
        let running = machines.erasers.iter().filter(|eraser| eraser.open.is_some());
        let targets: Vec<_> = running.filter_map(|eraser| machines.target(eraser)).collect();
        drop(machines);
        for id in targets {
            let pause = self.is_paused().then_some("destruction is paused");
            if let Some(reason) = pause.or_else(|| self.reason_to_keep(&id)) {
                return Invariant::StopsErasing
                    .broken(format!("{id} is still being erased, but {reason}"));
            }
        }
        Ok(())
    }

    pub fn note_calm(&mut self) -> Checked {
        self.check_running_erasers()?;
        self.oracle.disks.values_mut().for_each(|disk| disk.is_newly_resized = false);
        let is_erasing = !self.machines.lock().erasers.is_empty()
            || self.server.all::<Job>().any(Job::is_active)
            || self.server.all::<Pod>().any(|pod| {
                let owner = pod.metadata.controller();
                pod.metadata.namespace == OWN_NAMESPACE && owner.is_none_or(|it| it.kind != "Job")
            });
        if is_erasing {
            return Ok(());
        }
        (self.oracle.is_pause_late, self.oracle.is_class_late) = (false, false);
        self.oracle.late_opt_ins.clear();
        for volume in self.server.all::<Volume>() {
            let id = disk_of(volume);
            let disk = self.oracle.disk(&id);
            let terms = Terms { volume, class: self.server.get(&volume.spec.storage_class_name) };
            let is_guarded = !is_provisioned(volume)
                || volume.spec.reclaim_policy == Reclaim::Retain
                || self.server.claim_on(volume).is_some_and(|it| !it.metadata.is_terminating());
            let can_be_saved = is_guarded && !shows_intent(volume);
            disk.late = Late { policy: disk.late.policy && !can_be_saved, binding: false };
            if terms.class.is_some_and(|it| it.metadata.annotation(names::RECLAIM).is_none()) {
                (disk.may_be_enrolled, disk.class_may_have_opted_in) = (false, false);
            }
            let is_looked_after =
                terms.asks_for_destruction(disk) && !terms.is_static_provisioners();
            let is_rescued = volume.metadata.annotation(names::RESCUE).is_some();
            disk.promise.note_calm(terms, can_be_saved && is_looked_after && !is_rescued);
        }
        for volume in self.server.all::<Volume>() {
            self.check_safe_from_provisioner(volume)?;
            if volume.spec.claim_ref.is_none() {
                // A claim gets the whole device, whatever the PV's capacity.
                self.check_for_leak(volume, &self.machines.lock(), u64::MAX)?;
            }
        }
        self.ask_for_predictions();
        Ok(())
    }
}
