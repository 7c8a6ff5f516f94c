//! What is true outside the API server: disks, their data, and the programs that have them open.

mod eraser;
mod host;

use std::collections::{BTreeMap, BTreeSet};

use holystone_agent::simulation::SCAN;
use holystone_api::disk::Identity;
use holystone_api::kubernetes::Volume;
use holystone_runtime::Queue;

pub use self::eraser::{Eraser, Runner, erased, failed};
pub use self::host::NodeHost;
use crate::Guard;
use crate::actor::Actor;

/// On a PV that is not an agent's: the disk behind it. Holystone does not read it.
pub const DISK_ANNOTATION: &str = "example.com/disk";

/// The end of the id of a disk that was put in another's place.
pub const INTRUDER: &str = "-intruder";

#[derive(Default)]
pub struct Machines {
    pub disks: BTreeMap<String, Disk>,
    pub containers: Vec<Container>,
    pub erasers: Vec<Eraser>,
    pub switched_off: BTreeSet<String>,
    pub removed_guard: Option<Guard>,
    /// By node.
    folder_locks: BTreeMap<String, Actor>,
    scan_queues: BTreeMap<Actor, Queue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Agent,
    /// An admin writes its PV, and recycler pods empty it.
    Static,
    Provisioner,
}

pub struct Disk {
    pub source: Source,
    pub node: String,
    pub path: String,
    /// Whether it is at its path. A provisioned one is until it is deleted.
    pub attached: bool,
    /// The UIDs of the claims whose data it holds.
    pub data: BTreeSet<String>,
    /// Those whose data an erasure has begun to remove.
    pub remains: BTreeSet<String>,
}

/// A tenant's. It writes when it starts and when it stops.
pub struct Container {
    pub pod: String,
    pub pod_uid: String,
    pub claim_uid: String,
    pub volume: String,
    pub disk: String,
}

impl Disk {
    pub fn new(source: Source, node: &str, path: String) -> Self {
        let (data, remains) = Default::default();
        Self { source, node: node.to_owned(), path, attached: true, data, remains }
    }

    pub fn writers(&self) -> impl Iterator<Item = &String> {
        self.data.iter().chain(&self.remains)
    }

    pub fn is_clean(&self) -> bool {
        self.writers().next().is_none()
    }
}

impl Machines {
    pub fn new(removed_guard: Option<Guard>) -> Self {
        Self { removed_guard, ..Self::default() }
    }

    pub fn disk_at(&self, node: &str, path: &str) -> Option<&String> {
        let is_there = |disk: &Disk| disk.attached && disk.node == node && disk.path == path;
        self.disks.iter().find(|(_, disk)| is_there(disk)).map(|(id, _)| id)
    }

    pub fn runs(&self, pod_uid: &str) -> bool {
        self.containers.iter().any(|container| container.pod_uid == pod_uid)
            || self.erasers.iter().any(|eraser| eraser.pod_uid() == Some(pod_uid))
    }

    /// What the kubelet's folder shows.
    fn pods_using<'a>(&'a self, volume: &'a str) -> impl Iterator<Item = &'a str> {
        let tenants = self.containers.iter().filter(move |container| container.volume == volume);
        let recyclers = self.erasers.iter().filter(move |eraser| eraser.volume == volume);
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
            disk.data.insert(container.claim_uid.clone());
        }
    }

    pub fn attach(&mut self, id: &str, attached: bool) {
        self.disks.get_mut(id).into_iter().for_each(|disk| disk.attached = attached);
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
    }

    fn lacks(&self, guard: Guard) -> bool {
        self.removed_guard == Some(guard)
    }
}

/// The disk that a PV was made for.
pub fn disk_of(volume: &Volume) -> String {
    let named = volume.metadata.annotation(DISK_ANNOTATION).map(str::to_owned);
    named.or_else(|| Some(Identity::of(volume)?.id)).unwrap_or_default()
}
