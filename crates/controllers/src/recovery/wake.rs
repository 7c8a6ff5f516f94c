//! Which sets, volumes and disks each change wakes.

use std::sync::Arc;

use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Node, Volume};
use holystone_api::names::REPLACING;
use holystone_api::{Object, names};
use holystone_runtime::{Context, Error, Queue};

use super::caches::Caches;
use super::presence::{Pin, is_gone};
use crate::statefulset::{claim_stems, stem_of};

/// An index fails only until its cache has synced, and then every object in it is announced.
#[derive(Clone)]
pub(super) struct Queues {
    pub sets: Queue,
    pub volumes: Queue,
    pub disks: Queue,
    caches: Caches,
}

impl Queues {
    pub fn listen(context: &Context, caches: &Caches) -> Self {
        let (sets, volumes) = (context.queue("recovery-sets"), context.queue("recovery-volumes"));
        let disks = context.queue("recovery-disks");
        let queues = Self { sets, volumes, disks, caches: caches.clone() };

        let this = queues.clone();
        caches.sets.on_change(move |old, new| {
            if let Some(set) = new {
                this.sets.add(set.key());
            }
            let [before, after] =
                [old, new].map(|set| set.map(|set| set.metadata.annotation(REPLACING)));
            if before != after {
                let stems = old.or(new).into_iter().flat_map(claim_stems);
                let claims = stems
                    .flat_map(|stem| this.caches.claims_by_stem.find(&stem).unwrap_or_default());
                claims.for_each(|claim| this.add_volume_named(&claim.spec.volume_name));
            }
        });
        let this = queues.clone();
        caches.pods.on_change(move |old, new| {
            let Some(pod) = new.or(old) else { return };
            for claim in pod.claim_keys() {
                this.add_set_of(&claim);
                if let (None, Ok(Some(claim))) = (new, this.caches.claims.get(&claim)) {
                    this.add_volume_named(&claim.spec.volume_name);
                }
            }
        });
        let this = queues.clone();
        caches.claims.on_change(move |old, new| {
            let Some(claim) = new.or(old) else { return };
            this.add_set_of(&claim.key());
            this.add_volume_named(&claim.spec.volume_name);
        });
        let this = queues.clone();
        caches.volumes.on_change(move |old, new| {
            if old.map(|old| old.status.phase) != new.map(|new| new.status.phase) {
                this.caches.forget_census();
            }
            if let Some(volume) = new.or(old) {
                this.add_volume(volume);
            }
            if let (Some(gone), None) = (old, new) {
                this.add_disks(this.caches.disks_by_volume.find(gone.name()));
                this.add_disks_of(gone.metadata.label(names::NODE).unwrap_or_default());
            }
        });
        let this = queues.clone();
        caches.nodes.on_change(move |old, new| this.node_changed(old, new));
        let this = queues.clone();
        caches.disks.on_change(move |old, new| {
            new.inspect(|disk| this.disks.add(disk.name()));
            let [before, after] = [old, new].map(|disk| disk.map(is_gone));
            if before != after {
                this.caches.forget_census();
            }
            // After missed events, only the time shows that it was missing, as a live read may have seen it.
            if before != after || old.map(|it| it.status.since) != new.map(|it| it.status.since) {
                let name = new.or(old).and_then(|disk| disk.status.persistent_volume.as_deref());
                if let Some(Ok(Some(volume))) = name.map(|name| this.caches.volumes.get(name)) {
                    this.add_volume(&volume);
                }
            }
        });
        let this = queues.clone();
        caches.classes.on_change(move |old, new| {
            let class = new.or(old).map(Object::name);
            let volumes = this.caches.volumes.all().unwrap_or_default();
            let of_class = volumes
                .iter()
                .filter(|volume| Some(volume.spec.storage_class_name.as_str()) == class);
            of_class.for_each(|volume| this.add_volume(volume));
            this.add_disks(this.caches.disks.all());
        });
        let this = queues.clone();
        context.pause().on_change(move || {
            this.add_disks(this.caches.disks.all());
            this.caches
                .sets
                .all()
                .unwrap_or_default()
                .iter()
                .for_each(|set| this.sets.add(set.key()));
            this.caches
                .volumes
                .all()
                .unwrap_or_default()
                .iter()
                .for_each(|volume| this.add_volume(volume));
        });
        queues
    }

    fn node_changed(&self, old: Option<&Node>, new: Option<&Node>) {
        if Node::change_concerns_volumes(old, new) {
            self.caches.forget_census();
            for pin in old.into_iter().chain(new).flat_map(Pin::all_of) {
                let volumes = self.caches.volumes_by_pin.find(&pin.to_string()).unwrap_or_default();
                volumes.iter().for_each(|volume| self.add_volume(volume));
            }
            // A replacement waits for its pod's node too, to which no volume need be pinned.
            for set in self.caches.replacing_sets.find(REPLACING).unwrap_or_default() {
                self.sets.add(set.key());
            }
            for node in old.into_iter().chain(new) {
                self.add_disks_of(node.name());
                self.add_disks_of(node.metadata.label(names::HOSTNAME).unwrap_or_default());
            }
        }
    }

    fn add_disks_of(&self, node: &str) {
        self.add_disks(self.caches.disks_by_node.find(&names::label_value(node)));
    }

    fn add_disks(&self, found: Result<Vec<Arc<LocalDisk>>, Error>) {
        found.iter().flatten().for_each(|disk| self.disks.add(disk.name()));
    }

    fn add_volume(&self, volume: &Volume) {
        if volume.is_on_a_node() {
            self.volumes.add(volume.name());
        }
        if let Some(claim) = volume.claim() {
            self.add_set_of(&claim.key());
        }
    }

    fn add_volume_named(&self, name: &str) {
        if !name.is_empty() {
            self.volumes.add(name);
        }
    }

    fn add_set_of(&self, claim_key: &str) {
        let sets =
            stem_of(claim_key).and_then(|stem| self.caches.sets_by_claim_stem.find(&stem).ok());
        sets.into_iter().flatten().for_each(|set| self.sets.add(set.key()));
    }
}
