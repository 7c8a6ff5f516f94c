//! What must hold of data that is moved. A claim that a move has made again counts as the claim that it replaces.

use std::collections::BTreeSet;

use holystone_api::disk::{Identity, LocalDisk, State};
use holystone_api::kubernetes::{Claim, ClaimRef, Volume};
use holystone_api::moves::{MovedVolume, Stage, VolumeMove};
use holystone_api::{Object, names};

use super::commands::reclaim_requests;
use super::{Checked, Invariant};
use crate::machines::{Machines, disk_of};
use crate::scenario::TENANT_NAMESPACE;
use crate::server::Change;
use crate::world::World;

impl World {
    pub(super) fn volumes_under_way(&self) -> impl Iterator<Item = (&VolumeMove, &MovedVolume)> {
        let moves = self.server.all::<VolumeMove>().filter(|it| !it.status.stage.has_ended());
        moves.flat_map(|current| current.status.volumes.iter().map(move |it| (current, it)))
    }

    /// A cancelled move takes its mark off the old volume when it is done with the claim, which can be long before its end.
    pub(super) fn is_replaced_by_a_move(&self, claim_uid: &str) -> bool {
        self.volumes_under_way().any(|(current, moved)| {
            let is_marked =
                |it: &Volume| it.metadata.annotation(names::MOVING) == Some(current.name());
            current.status.has_stopped_pods
                && moved.claim.uid == claim_uid
                && self.server.get(&moved.source).is_none_or(is_marked)
        })
    }

    /// The move's entry, if a move gives the volume to this claim.
    pub(super) fn handed_over(&self, volume: &Volume, claim: &ClaimRef) -> Option<MovedVolume> {
        let is_given = volume.metadata.annotation(names::RESTORED_TO) == Some(&claim.uid);
        let mut entries = self
            .volumes_under_way()
            .filter(|(current, _)| is_given && current.status.has_stopped_pods);
        entries
            .find(|(_, it)| it.source == volume.name() || it.target == volume.name())
            .map(|(_, it)| it.clone())
    }

    /// By the first claim of their line.
    fn writes_of(&self, first_claim: &str, machines: &Machines) -> BTreeSet<usize> {
        let is_its =
            |number: &usize| self.oracle.ancestor(&machines.writes[*number]) == first_claim;
        (0..machines.writes.len()).filter(is_its).collect()
    }

    fn wanted_lines<'a>(&'a self, machines: &'a Machines) -> BTreeSet<&'a str> {
        let lines = machines.writes.iter().map(|claim| self.oracle.ancestor(claim));
        lines.filter(|line| !self.oracle.deleted_lines.contains(*line)).collect()
    }

    pub(super) fn check_copies(&self, machines: &Machines) -> Checked {
        for line in self.wanted_lines(machines) {
            let users =
                machines.containers.iter().filter(|it| self.oracle.ancestor(&it.claim_uid) == line);
            let open: BTreeSet<_> = users.map(|it| &it.disk).collect();
            if open.len() > 1 {
                return Invariant::OneWritableCopy
                    .broken(format!("pods write the data of {line} on {open:?}"));
            }
            let writes = self.writes_of(line, machines);
            if !machines.disks.values().any(|disk| disk.writes.is_superset(&writes)) {
                return Invariant::NeverNoCopy.broken(format!("no disk has all that {line} wrote"));
            }
        }
        Ok(())
    }

    /// A cancelled move has its copy erased, but not one that is held, nor if its source was missing by then.
    pub(super) fn check_copy_may_go(&self, change: &Change, copy: &Volume) -> Checked {
        let is_ordered = change.by.is_controller()
            && change.old_view().is_some_and(|old| reclaim_requests(copy) > reclaim_requests(old));
        let mut moves = self.volumes_under_way();
        let Some((current, moved)) = moves.find(|(_, it)| is_ordered && it.target == copy.name())
        else {
            return Ok(());
        };
        let is_missing = (self.missing_disk_of(&moved.source))
            .is_some_and(|disk| disk.status.since < current.status.since);
        if copy.metadata.annotation(names::UNDO_PERIOD) == Some("forever")
            || (is_missing && current.status.target.copied.is_some())
        {
            return Invariant::NeverNoCopy.broken(format!("{} is to be erased", copy.name()));
        }
        Ok(())
    }

    /// By identity, as the `LocalDisk` of an earlier one can name the same PV.
    fn missing_disk_of(&self, volume: &str) -> Option<&LocalDisk> {
        let identity = Identity::of(self.server.get(volume)?)?;
        self.server.all().find(|LocalDisk { spec, status, .. }| {
            spec.identity == identity && status.state == State::Missing
        })
    }

    pub(super) fn check_moves_at_rest(&self) -> Checked {
        // The old volume stays held until an admin has brought the new one's disk back, or given it up.
        let is_left_to_admin = |current: &VolumeMove, moved: &MovedVolume| {
            current.status.stage == Stage::Switching
                && self.missing_disk_of(&moved.target).is_some()
        };
        let mut under_way = self.volumes_under_way();
        if let Some((current, _)) = under_way.find(|(it, moved)| !is_left_to_admin(it, moved)) {
            return Invariant::Settles.broken(format!(
                "{} is left at {:?}",
                current.name(),
                current.status.stage
            ));
        }
        let machines = self.machines.lock();
        for line in self.wanted_lines(&machines) {
            let writes = self.writes_of(line, &machines);
            let leads_to_it = |claim: &Claim| {
                let volume = self.server.get(&claim.spec.volume_name);
                let disk = volume.and_then(|volume| machines.disks.get(&disk_of(volume)));
                claim.metadata.namespace == TENANT_NAMESPACE
                    && disk.is_some_and(|it| it.writes.is_superset(&writes))
            };
            if !self.server.all().any(leads_to_it) {
                return Invariant::NeverNoCopy
                    .broken(format!("no claim leads to all that {line} wrote"));
            }
        }
        Ok(())
    }
}
