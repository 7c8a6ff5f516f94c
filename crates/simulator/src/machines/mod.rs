//! What is true outside the API server: disks, their data, and the programs that have them open.

mod carrier;
mod disk;
mod eraser;
mod host;
mod store;
mod store_calls;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use futures::channel::mpsc::UnboundedSender;
use holystone_agent::simulation::SCAN;
use holystone_runtime::Queue;

pub use self::carrier::Wire;
pub use self::disk::{
    DISK_ANNOTATION, Disk, INTRUDER, RANGE, Source, disk_of, disk_on, disk_with, is_noted, known_as,
};
pub use self::eraser::{BARE_MOUNT_POINT, Eraser, Exit, Mishap, Orders, Runner, erased, failed};
pub use self::host::NodeHost;
pub use self::store::{Store, pool_disk};
pub use self::store_calls::{Listing, StoreCall, StoreStep};
use crate::actor::Actor;

#[derive(Default)]
pub struct Machines {
    pub disks: BTreeMap<String, Disk>,
    pub containers: Vec<Container>,
    pub erasers: Vec<Eraser>,
    /// By node.
    pub stores: BTreeMap<String, Store>,
    pub listings: Vec<Listing>,
    pub store_calls: Vec<StoreCall>,
    pub switched_off: BTreeSet<String>,
    /// The claim of each write that a container has made.
    pub writes: Vec<String>,
    /// So many of the next rounds of copying lose data, and report no error.
    pub lossy_rounds: u8,
    /// By address.
    listeners: BTreeMap<String, UnboundedSender<carrier::Socket>>,
    /// By node and folder.
    folder_locks: BTreeMap<(String, PathBuf), Actor>,
    /// The token in each permit file.
    permits: BTreeMap<PathBuf, String>,
    scan_queues: BTreeMap<Actor, Queue>,
}

/// A tenant's, one for each volume of its pod. It writes when it starts and when it stops.
pub struct Container {
    pub pod: String,
    pub pod_uid: String,
    pub claim_uid: String,
    pub volume: String,
    pub disk: String,
}

impl Machines {
    pub fn add(&mut self, disk: Disk) {
        self.disks.insert(disk.identity.id.clone(), disk);
    }

    pub fn disk_at(&self, node: &str, path: &str) -> Option<&Disk> {
        self.disks.values().find(|disk| disk.attached && disk.node == node && disk.path == path)
    }

    pub fn has_working_agent(&self, node: &str) -> bool {
        self.folder_locks.keys().any(|(locked, _)| locked == node)
            || self.stores.get(node).is_some_and(|store| store.agent.is_some())
    }

    pub fn runs(&self, pod_uid: &str) -> bool {
        self.containers.iter().any(|container| container.pod_uid == pod_uid)
            || self.erasers.iter().any(|eraser| eraser.pod_uid() == Some(pod_uid))
    }

    /// What the kubelet's folder shows.
    fn pods_using<'a>(&'a self, volume: &'a str) -> impl Iterator<Item = &'a str> {
        let tenants = self.containers.iter().filter(move |container| container.volume == volume);
        let recyclers = self.erasers.iter().filter(move |eraser| eraser.orders.volume == volume);
        tenants.map(|container| &*container.pod_uid).chain(recyclers.filter_map(Eraser::pod_uid))
    }

    pub fn start_container(&mut self, container: Container) {
        self.write(&container);
        self.containers.push(container);
    }

    /// By the UID of a pod or Job.
    pub fn stop(&mut self, uid: &str) {
        let stopped: Vec<_> = self.containers.extract_if(.., |it| it.pod_uid == uid).collect();
        stopped.iter().for_each(|container| self.write(container));
        self.erasers.retain(|eraser| eraser.pod_uid().or(eraser.job_uid()) != Some(uid));
    }

    fn write(&mut self, container: &Container) {
        if let Some(disk) = self.disks.get_mut(&container.disk).filter(|disk| disk.attached) {
            disk.write(&container.claim_uid);
            disk.writes.insert(self.writes.len());
            self.writes.push(container.claim_uid.clone());
        }
    }

    fn take_lossy_round(&mut self) -> bool {
        let is_lossy = self.lossy_rounds > 0;
        self.lossy_rounds = self.lossy_rounds.saturating_sub(1);
        is_lossy
    }

    pub fn attach(&mut self, id: &str, attached: bool) {
        self.disks.get_mut(id).into_iter().for_each(|disk| disk.attached = attached);
        self.wake_agents();
    }

    pub fn wake_agents(&self) {
        self.scan_queues.values().for_each(|queue| queue.add(SCAN));
    }

    pub fn switch_off(&mut self, node: &str) {
        let disks = &self.disks;
        self.containers.retain(|it| disks.get(&it.disk).is_some_and(|disk| disk.node != node));
        self.erasers.retain(|eraser| eraser.node != node);
        self.switched_off.insert(node.to_owned());
    }

    /// The kernel ends a dead process's threads and frees its locks.
    pub fn clear_up_after(&mut self, process: Actor) {
        self.erasers.retain(
            |eraser| !matches!(eraser.runner, Runner::Task { agent, .. } if agent == process),
        );
        self.folder_locks.retain(|_, holder| *holder != process);
        self.scan_queues.remove(&process);
        self.listings.retain(|listing| listing.agent != process);
        self.store_calls.retain(|call| call.agent != process);
        for store in self.stores.values_mut() {
            store.agent.take_if(|(agent, _)| *agent == process);
        }
    }
}
