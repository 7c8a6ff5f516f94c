//! A pool's store, like a volume group: extents keep what was written to them, whoever gets them next.

use std::collections::{BTreeMap, BTreeSet};

use holystone_agent::simulation::Lookup;
use holystone_api::pool::VolumeName;
use holystone_pool::Inventory;

use super::{Disk, Machines, RANGE, Source, disk_on};
use crate::actor::Actor;

const NO_KEY: &str = "its key is missing";

/// One range of a volume, and whose data can be read in it.
pub type Extent = Vec<String>;

#[derive(Default)]
pub struct Store {
    /// The last one to come back is the first to be used again.
    pub free: Vec<Extent>,
    pub spares: BTreeMap<VolumeName, Vec<Extent>>,
    /// Each is a [`Disk`], which has its extents.
    pub volumes: BTreeSet<VolumeName>,
    /// The encrypted volumes whose key files are out of sight.
    pub missing_keys: BTreeSet<VolumeName>,
    /// One of its drives reports a fault, but still works.
    pub is_failing: bool,
    /// Another program's volume.
    pub foreign: Vec<Extent>,
    /// In extents: the smallest that this has been, and the whole store.
    pub least_foreign: usize,
    pub size: usize,
    /// The one that has the pool's lock, and serves the kubelet.
    pub agent: Option<(Actor, Lookup)>,
}

impl Store {
    pub fn add_spare(&mut self, name: &VolumeName, extents: u64) -> Result<(), &'static str> {
        let left = self.free.len().checked_sub(extents as usize).ok_or("no space is left")?;
        self.spares.insert(name.clone(), self.free.split_off(left));
        Ok(())
    }

    pub fn remove_spare(&mut self, name: &VolumeName) {
        self.free.extend(self.spares.remove(name).unwrap_or_default());
    }
}

impl Machines {
    /// In extents.
    pub fn size_in_store(&self, node: &str, name: &VolumeName) -> Option<u64> {
        let disk = self.disks.get(&pool_disk(node, name));
        disk.filter(|disk| disk.attached).map(|disk| disk.size)
    }

    pub(super) fn inventory(&self, node: &str) -> Option<Inventory> {
        let store = self.stores.get(node)?;
        let bytes = |extents: &Vec<Extent>| extents.len() as u64 * RANGE;
        let sized =
            |name: &VolumeName| Some((name.clone(), self.size_in_store(node, name)? * RANGE));
        Some(Inventory {
            free: bytes(&store.free),
            unit: RANGE,
            volumes: store.volumes.iter().filter_map(sized).collect(),
            spares: store.spares.iter().map(|(name, it)| (name.clone(), bytes(it))).collect(),
            locked: store.missing_keys.iter().map(|name| (name.clone(), NO_KEY.into())).collect(),
            faults: Vec::from_iter(store.is_failing.then(|| "a drive is failing".into())),
            ..Inventory::default()
        })
    }

    pub fn lacks_key(&self, id: &str) -> bool {
        self.stores
            .iter()
            .any(|(node, store)| store.missing_keys.iter().any(|name| pool_disk(node, name) == id))
    }

    /// Makes the spare the volume, or the end of the volume that is there.
    pub(super) fn use_spare(&mut self, node: &str, name: &VolumeName) -> Option<()> {
        let (store, id) = (self.stores.get_mut(node)?, pool_disk(node, name));
        let spare = store.spares.remove(name)?;
        if store.volumes.insert(name.clone()) {
            let mut identity = name.identity();
            identity.id.clone_from(&id);
            let mut disk = Disk::new(Source::Pool, identity, node, name.to_string());
            disk.size = 0;
            self.add(disk);
        }
        let disk = self.disks.get_mut(&id)?;
        spare.into_iter().for_each(|extent| disk.append(extent));
        Some(())
    }

    pub fn remove_from_store(&mut self, node: &str, name: &VolumeName) -> Option<()> {
        let (store, disk) =
            (self.stores.get_mut(node)?, self.disks.get_mut(&pool_disk(node, name))?);
        store.volumes.take(name)?;
        store.missing_keys.remove(name);
        store.free.extend(disk.take_apart());
        Some(())
    }

    /// Whether the node's agent would give the volume to the kubelet now.
    pub fn serves(&self, node: &str, name: &VolumeName) -> bool {
        let agent = self.stores.get(node).and_then(|store| store.agent.as_ref());
        agent.is_some_and(|(_, lookup)| matches!(lookup(name), Ok((_, None))))
            && !self.lacks_key(&pool_disk(node, name))
    }
}

pub fn pool_disk(node: &str, name: &VolumeName) -> String {
    disk_on(node, &name.identity().id)
}
