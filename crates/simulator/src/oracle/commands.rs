//! What an admin's commands have allowed or forbidden.

use holystone_api::crd::{Definition, LOCAL_DISKS};
use holystone_api::disk::{DecidedAction, LocalDisk};
use holystone_api::kubernetes::{Claim, Volume};
use holystone_api::names;
use holystone_api::record::{ErasureRecord, Outcome};
use holystone_api::release::ReleaseState;
use holystone_controllers::recovery::Replacement;

use crate::machines::{disk_of, disk_on};
use crate::server::Change;
use crate::world::World;

impl World {
    pub(super) fn command_wrote(&mut self, change: &Change) {
        if let Some((old, new)) = change.old_view::<Volume>().zip(change.new.view()) {
            let disk = self.oracle.disk(&disk_of(new));
            disk.is_edited = true;
            disk.is_reclaim_requested |= reclaim_requests(new) > reclaim_requests(old);
        } else if let Some(disk) = change.new.view() {
            self.disk_decided(change, disk);
        } else if let Some(Ok(Some(replacement))) = change.new.view().map(Replacement::stored) {
            let claims = self.server.all::<Claim>().filter(|claim| replacement.gives_up(claim));
            self.oracle.to_be_replaced.extend(claims.map(|claim| claim.metadata.uid.clone()));
        }
    }

    fn disk_decided(&mut self, change: &Change, known: &LocalDisk) {
        let (mut machines, id) =
            (self.machines.lock(), &disk_on(&known.spec.node, &known.spec.identity.id));
        let Some(disk) = machines.disks.get_mut(id) else { return };
        let writers = disk.writers_within(disk.largest_size).chain([&disk.root]).cloned();
        if change.removed && !self.is_uninstalled {
            // A forgotten disk comes back as a new one, whose root is taken as it is. A record keeps its data.
            let is_recorded = self.server.all().any(|ErasureRecord { spec, .. }| {
                spec.outcome == Outcome::NotErased
                    && spec.identity.as_ref() == Some(&known.spec.identity.id)
            });
            let is_erased = self.scenario.erases_new_disks && !is_recorded;
            self.oracle.given_up.extend(writers.filter(|_| is_erased));
            return disk.root.clear();
        }
        let before = change.old_view::<LocalDisk>().and_then(|old| old.spec.decision.as_ref());
        let Some(decision) = known.spec.decision.as_ref().filter(|it| Some(*it) != before) else {
            return;
        };
        // The admin was shown one claim, and has not decided on a later one's data.
        let last_claim = known.status.claim.as_ref().map_or("", |claim| &claim.uid);
        let is_current = decision.claim_uid == last_claim;
        let decided_on = match decision.action {
            DecidedAction::Adopt => &mut self.oracle.shared,
            DecidedAction::Erase => &mut self.oracle.given_up,
        };
        decided_on.extend(writers.filter(|_| is_current).chain([decision.claim_uid.clone()]));
    }

    /// Once `pause` has succeeded, that holds whatever becomes of the annotation.
    pub fn is_paused(&self) -> bool {
        self.has_pause_succeeded() || self.server.get(LOCAL_DISKS).is_some_and(says_paused)
    }

    pub(super) fn definition_changed(&mut self, change: &Change, new: &Definition) {
        let was_paused = self.has_pause_succeeded() || change.old_view().is_some_and(says_paused);
        self.oracle.is_pause_late |= says_paused(new) && !was_paused;
    }

    fn has_pause_succeeded(&self) -> bool {
        let last = self.oracle.last_pause_command;
        last.is_some_and(|(command, pauses)| pauses && self.oracle.succeeded.contains(&command))
    }
}

pub(super) fn reclaim_requests(volume: &Volume) -> u32 {
    ReleaseState::stored(volume).ok().flatten().map_or(0, |it| it.reclaim_requests)
}

fn says_paused(definition: &Definition) -> bool {
    definition.metadata.annotation(names::PAUSED).is_some()
}
