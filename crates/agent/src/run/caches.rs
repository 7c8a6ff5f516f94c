//! The objects that the agent watches, and which change wakes what.

use std::collections::BTreeSet;
use std::sync::Arc;

use holystone_api::disk::{Contents, Identity, LocalDisk};
use holystone_api::kubernetes::{Class, Node, Volume};
use holystone_api::{Object, names};
use holystone_runtime::{Cache, Context, Error, Index, Pause, Query, Queue};

use super::Scanned;
use super::discovery::SURVEY;
use super::pools::POOLS;
use crate::Settings;
use crate::host::scan::Scan;
use crate::job::{self, Job};

pub struct Caches {
    node_name: String,
    nodes: Cache<Node>,
    pub disks: Cache<LocalDisk>,
    pub volumes: Cache<Volume>,
    pub volumes_by_identity: Index<Volume>,
    pub volumes_by_path: Index<Volume>,
    pub classes: Cache<Class>,
    pub jobs: Cache<Job>,
    pub pause: Pause,
}

impl Caches {
    pub fn new(context: &Context, settings: &Settings) -> Self {
        let label = names::label_value(&settings.node_name);
        let own = Query::default().with_label(names::NODE, &label);
        let own_jobs = Query::namespace(&settings.namespace).with_label(names::HOSTNAME, &label);
        let (disks, volumes) = (context.cache_of(own.clone()), context.cache_of::<Volume>(own));
        Self {
            node_name: settings.node_name.clone(),
            volumes_by_identity: volumes
                .index(|volume| Vec::from_iter(Identity::of(volume).map(|identity| identity.id))),
            volumes_by_path: volumes
                .index(|volume| Vec::from_iter(volume.path().map(str::to_owned))),
            classes: context.cache(),
            nodes: context.cache_of(Query::name(&settings.node_name)),
            jobs: context.cache_of(own_jobs),
            pause: context.pause(),
            disks,
            volumes,
        }
    }

    pub async fn synced(&self) {
        tokio::join!(
            self.disks.synced(),
            self.volumes.synced(),
            self.classes.synced(),
            self.nodes.synced(),
            self.jobs.synced(),
            self.pause.synced()
        );
    }

    pub fn node(&self) -> Option<Arc<Node>> {
        self.nodes.get(&self.node_name).ok().flatten()
    }

    /// Those that are neither pools' volumes nor plain folders in local-path-provisioner's place.
    pub fn whole_disks(&self) -> Result<Vec<Arc<LocalDisk>>, Error> {
        let mut disks = self.disks.all()?;
        disks.retain(|disk| is_whole(disk));
        Ok(disks)
    }

    pub fn wake_pools(&self, pool_queue: &Queue) {
        let queue = pool_queue.clone();
        self.pause.on_change(move || queue.add(POOLS));
        let queue = pool_queue.clone();
        self.disks.on_change(move |old, new| {
            if old.or(new).is_some_and(LocalDisk::is_in_pool) {
                queue.add(POOLS);
            }
        });
        let queue = pool_queue.clone();
        self.volumes.on_change(move |old, new| {
            if new.is_none() && old.and_then(Volume::name_in_pool).is_some() {
                queue.add(POOLS);
            }
        });
    }

    pub fn wake_on_changes(&self, disk_queue: &Queue, node_queue: &Queue, scanned: &Scanned) {
        let (disks, queue, surveys) = (self.disks.clone(), disk_queue.clone(), node_queue.clone());
        let wake_all = move || {
            wake_every_disk(&disks, &queue);
            surveys.add(SURVEY);
        };
        self.pause.on_change(wake_all.clone());
        let wake = wake_all.clone();
        self.classes.on_change(move |_, _| wake());
        self.nodes.on_change(move |old, new| {
            let facts = |node: &Node| (node.metadata.uid.clone(), node.metadata.labels.clone());
            if old.map(facts) != new.map(facts) {
                wake_all();
            }
        });

        let (disks, queue, surveys) = (self.disks.clone(), disk_queue.clone(), node_queue.clone());
        self.disks.on_change(move |old, new| {
            if let Some(disk) = old.or(new) {
                queue.add(disk.name());
            }
            if new.is_none() && old.is_some_and(is_whole) {
                // It may have been given up, and a new disk be the same one. No watch reports the record of that.
                let others = disks.all().unwrap_or_default();
                others.iter().filter(|it| is_new(it)).for_each(|it| queue.add(it.name()));
            }
            let facts = |disk: &LocalDisk| {
                let identifiers = disk.metadata.annotation(names::IDENTIFIERS).map(str::to_owned);
                (disk.spec.path.clone(), disk.spec.storage_class.clone(), identifiers)
            };
            if old.map(facts) != new.map(facts) && old.or(new).is_some_and(is_whole) {
                surveys.add(SURVEY);
            }
        });

        let (queue, surveys, node) =
            (disk_queue.clone(), node_queue.clone(), self.node_name.clone());
        let disks_by_path = self.disks.index(|disk| vec![disk.spec.path.clone()]);
        let scanned = scanned.clone();
        self.volumes.on_change(move |old, new| {
            let mut is_routine = true;
            for volume in old.into_iter().chain(new) {
                let at_path = disks_by_path.find(volume.path().unwrap_or_default());
                let mut concerned: BTreeSet<String> =
                    at_path.iter().flatten().map(|disk| disk.key()).collect();
                concerned.extend(Identity::of(volume).map(|own| LocalDisk::name_for(&node, &own)));
                for disk in concerned {
                    queue.add(disk);
                }
                let scan = scanned.lock().as_ref().map(|(_, scan)| scan.clone());
                is_routine &= volume.name_in_pool().is_some()
                    || volume.is_local_path()
                    || scan.is_some_and(|it| is_in_place(volume, at_path.iter().flatten(), &it));
            }
            // A survey's cost grows with the number of disks, so an ordinary release must not need one.
            let facts = |volume: &Volume| (volume.spec.claim_ref.clone(), volume.status.phase);
            if !is_routine && old.map(facts) != new.map(facts) {
                surveys.add(SURVEY);
            }
        });

        let queue = disk_queue.clone();
        let disks_by_job = self.disks.index(|disk| {
            Vec::from_iter(disk.status.persistent_volume.as_deref().map(job::name_for))
        });
        self.jobs.on_change(move |old, new| {
            let Some(job) = old.or(new) else { return };
            for disk in disks_by_job.find(job.name()).unwrap_or_default() {
                queue.add(disk.name());
            }
        });
    }
}

fn is_whole(disk: &LocalDisk) -> bool {
    !disk.is_in_pool() && !disk.is_local_path()
}

fn is_new(disk: &LocalDisk) -> bool {
    is_whole(disk) && disk.status.contents == Contents::Unknown
}

/// Whether the PV, a `LocalDisk` and the entry at the PV's path are all of one disk and class.
fn is_in_place<'a>(
    volume: &Volume,
    mut at_path: impl Iterator<Item = &'a Arc<LocalDisk>>,
    scan: &Scan,
) -> bool {
    let Some((own, path)) = Identity::of(volume).zip(volume.path()) else { return false };
    let is_its = |identity: &Identity, class: &str| {
        identity.id == own.id && class == volume.spec.storage_class_name
    };
    at_path.any(|disk| is_its(&disk.spec.identity, &disk.spec.storage_class))
        && scan.at(path).any(|entry| is_its(&entry.identity, &entry.class))
}

pub fn wake_every_disk(disks: &Cache<LocalDisk>, queue: &Queue) {
    for disk in disks.all().unwrap_or_default() {
        queue.add(disk.name());
    }
}

#[cfg(test)]
mod tests {
    use holystone_api::disk::{DiskKind, DiskSpec};
    use holystone_runtime::Next;
    use holystone_runtime::mock::Mock;
    use holystone_runtime::simulation::Feed;
    use parking_lot::Mutex;
    use serde_json::json;

    use super::*;

    fn disk(name: &str, contents: &str, version: &str) -> Vec<u8> {
        let identity = Identity { kind: DiskKind::Device, id: name.into(), weak: true };
        let spec = DiskSpec::new("n1", identity, "fast", "/d/a", "/d/a");
        let metadata = json!({ "name": name, "uid": name, "resourceVersion": version });
        json!({ "metadata": metadata, "spec": spec, "status": { "contents": contents } })
            .to_string()
            .into()
    }

    #[tokio::test]
    async fn a_new_disk_is_planned_again_when_another_is_given_up() {
        let (_, context) = Mock::default().start();
        let (caches, queue) = (Caches::new(&context, &Settings::default()), context.queue("disks"));
        for (name, contents) in [("missing", "Used"), ("new", "Unknown"), ("bound", "Used")] {
            Feed::observe(&caches.disks, &disk(name, contents, "2"), false);
        }
        caches.wake_on_changes(&queue, &context.queue("discovery"), &Scanned::default());
        let planned = async || {
            let names = Mutex::new(BTreeSet::new());
            let mut work = std::pin::pin!(queue.run(1, |name| {
                names.lock().insert(name);
                async { Ok::<_, Error>(Next::OnChange) }
            }));
            for _ in 0..10 {
                let _ = futures::poll!(&mut work);
            }
            Vec::from_iter(names.lock().clone())
        };
        planned().await;
        Feed::observe(&caches.disks, &disk("missing", "Used", "3"), true);
        assert_eq!(planned().await, ["missing", "new"]);
    }
}
