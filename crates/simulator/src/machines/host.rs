//! A node, as its agent sees it.

use std::path::PathBuf;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use holystone_agent::simulation::{Config, Entry, Host, Inventory, Reporter, Sighting, Work};
use holystone_api::Wait;
use holystone_api::disk::{DiskKind, DiskSpec, Identity};
use holystone_erase::Footprint;
use holystone_runtime::{Error, Queue};
use parking_lot::Mutex;

use super::{Eraser, Machines, Runner, Source};
use crate::Guard;
use crate::actor::Actor;
use crate::scenario::{AGENT_CLASS, AGENT_FOLDER};

const SIZE: u64 = 10 << 30;

pub struct NodeHost {
    pub machines: Arc<Mutex<Machines>>,
    pub agent: Actor,
    pub node: String,
}

impl NodeHost {
    pub fn waking(self, chores: Queue) -> Self {
        self.machines.lock().scan_queues.insert(self.agent, chores);
        self
    }
}

impl Host for NodeHost {
    fn lock_folders(&self, _: &Config) -> Result<(), PathBuf> {
        let mut machines = self.machines.lock();
        let holder = *machines.folder_locks.entry(self.node.clone()).or_insert(self.agent);
        let is_free = holder == self.agent || machines.lacks(Guard::FolderLock);
        is_free.then_some(()).ok_or_else(|| AGENT_FOLDER.into())
    }

    fn scan<'a>(&'a self, _: &'a Config) -> BoxFuture<'a, Inventory> {
        let machines = self.machines.lock();
        let here = machines.disks.iter().filter(|(_, disk)| {
            disk.source == Source::Agent && disk.attached && disk.node == self.node
        });
        let entries = here.map(|(id, disk)| Entry {
            class: AGENT_CLASS.to_owned(),
            name: disk.path.rsplit('/').next().unwrap_or_default().to_owned(),
            host_path: disk.path.clone(),
            agent_path: disk.path.clone(),
            identity: Identity { kind: DiskKind::Device, id: id.clone(), weak: false },
            size: SIZE,
            footprint: Footprint::default(),
        });
        ready(Inventory { entries: entries.collect(), ..Inventory::default() }).boxed()
    }

    fn sight<'a>(&'a self, disk: &'a DiskSpec, _: bool) -> BoxFuture<'a, Result<Sighting, Error>> {
        let machines = self.machines.lock();
        let size = match machines.disk_at(&self.node, &disk.agent_path) {
            Some(id) if *id == disk.identity.id || machines.lacks(Guard::Identity) => Ok(SIZE),
            Some(id) => Err(format!("another disk is there ({id})")),
            None => Err("it does not exist".to_owned()),
        };
        ready(Ok(Sighting { size, root_attributes: None })).boxed()
    }

    fn user<'a>(
        &'a self,
        _: &'a DiskSpec,
        volumes: Vec<String>,
        _: bool,
    ) -> BoxFuture<'a, Result<Option<Wait>, Error>> {
        let machines = self.machines.lock();
        let pod = volumes.iter().find_map(|volume| machines.pods_using(volume).next());
        let pod = pod.filter(|_| !machines.lacks(Guard::AgentWaitsForPods));
        ready(Ok(pod.map(|pod| Wait::new("InUse", format!("pod {pod} has it"))))).boxed()
    }

    fn start(&self, disk: &DiskSpec, work: Work, reporter: Reporter) {
        let identity = match &work {
            Work::Check { identity } => Some(identity.clone()),
            Work::Erase(request) => request.identity.clone(),
        };
        let runner = Runner::Task { agent: self.agent, work: Box::new(work), reporter };
        let eraser = Eraser { identity, ..Eraser::new(runner, &self.node, &disk.agent_path) };
        self.machines.lock().erasers.push(eraser);
    }
}
