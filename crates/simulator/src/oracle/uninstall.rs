//! What a static provisioner would do in the agents' place: erase each released PV of policy Delete, and publish each
//! disk that has no PV.

use std::collections::BTreeMap;

use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Claim, Pod, Volume};
use holystone_api::policy::Reclaim;
use holystone_api::{Meta, Object, names};

use super::{Checked, Invariant};
use crate::machines::{Disk, RANGE, Source, disk_of, disk_with};
use crate::scenario::AGENT_CLASS;
use crate::world::World;

impl World {
    /// At a calm this holds even with no `handback`.
    pub(super) fn check_safe_from_provisioner(&self, volume: &Volume) -> Checked {
        let id = disk_of(volume);
        let is_exposed = volume.spec.storage_class_name == AGENT_CLASS
            && volume.release().is_some()
            && volume.spec.reclaim_policy == Reclaim::Delete
            && self.oracle.disks.get(&id).is_some_and(|it| !it.late.policy && !it.late.binding);
        match is_exposed.then(|| self.reason_to_keep(&id)).flatten() {
            Some(reason) => Invariant::SurvivesUninstall
                .broken(format!("{} has the policy Delete, but {reason}", volume.name())),
            None => Ok(()),
        }
    }

    /// By disk, in ranges.
    pub fn sizes_seen_by_agents(&self) -> BTreeMap<String, u64> {
        let size = |disk: &LocalDisk| {
            let id = disk_with(&disk.spec.identity.id).to_owned();
            Some((id, disk.status.size_bytes? / RANGE))
        };
        self.server.all().filter_map(size).collect()
    }

    /// `handback` cannot know of growth that no agent has seen.
    pub fn check_handed_back(&self, seen_sizes: &BTreeMap<String, u64>) -> Checked {
        let server = &self.server;
        server.all().try_for_each(|volume| self.check_safe_from_provisioner(volume))?;
        for (id, disk) in &self.machines.lock().disks {
            let is_claims = |it: &&String| self.oracle.gone_at.contains_key(*it);
            let size = seen_sizes.get(id).map_or(disk.size, |seen| disk.size.min(*seen));
            let left = disk
                .writers_within(size)
                .filter(is_claims)
                .find(|it| !self.oracle.shared.contains(*it));
            if let Some(writer) = left.filter(|_| self.would_be_published(id, disk)) {
                return Invariant::SurvivesUninstall
                    .broken(format!("{id} has the data of {writer}, and no PV"));
            }
        }
        let mut objects = (server.all::<Volume>().map(Object::meta))
            .chain(server.all::<Claim>().map(Object::meta))
            .chain(server.all::<Pod>().map(Object::meta));
        let is_kept = |it: &&Meta| it.finalizers.iter().any(|name| name.starts_with("holystone"));
        objects.find(is_kept).map_or(Ok(()), |Meta { name, .. }| {
            Invariant::Settles.broken(format!("{name} still has a finalizer of Holystone's"))
        })
    }

    fn would_be_published(&self, id: &str, disk: &Disk) -> bool {
        let is_on_node = |volume: &Volume| {
            volume.metadata.label(names::HOSTNAME) == Some(&disk.node)
                || disk_of(volume).starts_with(id)
        };
        let is_given_up = self.oracle.disks.get(id).is_some_and(|it| it.is_given_up);
        disk.source == Source::Agent
            && disk.attached
            && !is_given_up
            && !self.server.all().any(|it: &Volume| it.path() == Some(&disk.path) && is_on_node(it))
    }
}
