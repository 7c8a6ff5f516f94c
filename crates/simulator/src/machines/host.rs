//! A node, as its agent sees it.

use std::path::PathBuf;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use holystone_agent::simulation::{Config, Entry, Host, Inventory, Reporter, Sighting, Work};
use holystone_api::Wait;
use holystone_api::disk::DiskSpec;
use holystone_erase::Footprint;
use holystone_node::permit;
use holystone_runtime::{Error, Queue};
use parking_lot::Mutex;

use super::{Eraser, Machines, Orders, RANGE, Runner, Source};
use crate::Guard;
use crate::actor::Actor;
use crate::scenario::AGENT_CLASS;

#[derive(Clone)]
pub struct NodeHost {
    pub machines: Arc<Mutex<Machines>>,
    pub agent: Actor,
    pub node: String,
    pub removed_guard: Option<Guard>,
}

impl NodeHost {
    pub fn waking(self, scans: Queue) -> Self {
        self.machines.lock().scan_queues.insert(self.agent, scans);
        self
    }
}

impl Host for NodeHost {
    fn lock_folders(&self, config: &Config) -> Result<(), PathBuf> {
        let locks = &mut self.machines.lock().folder_locks;
        let mut folders: Vec<_> = config.classes.values().map(|it| it.mount_dir.clone()).collect();
        Guard::FolderLock.strip(self.removed_guard, &mut folders);
        for folder in folders {
            if *locks.entry((self.node.clone(), folder.clone())).or_insert(self.agent) != self.agent
            {
                return Err(folder);
            }
        }
        Ok(())
    }

    fn scan<'a>(&'a self, _: &'a Config) -> BoxFuture<'a, Inventory> {
        let machines = self.machines.lock();
        let here = machines
            .disks
            .values()
            .filter(|disk| disk.source == Source::Agent && disk.attached && disk.node == self.node);
        let entries = here.map(|disk| Entry {
            class: AGENT_CLASS.to_owned(),
            name: disk.path.rsplit('/').next().unwrap_or_default().to_owned(),
            host_path: disk.path.clone(),
            agent_path: disk.path.clone(),
            identity: disk.identity.clone(),
            size: disk.size * RANGE,
            footprint: Footprint::default(),
        });
        ready(Inventory { entries: entries.collect(), ..Inventory::default() }).boxed()
    }

    fn sight<'a>(
        &'a self,
        disk: &'a DiskSpec,
        with_attributes: bool,
    ) -> BoxFuture<'a, Result<Sighting, Error>> {
        let machines = self.machines.lock();
        let found = match machines.disk_at(&self.node, &disk.agent_path) {
            Some(found) if found.identity == disk.identity => Ok(found),
            Some(other) => Err(format!("another disk is there ({})", other.identity.id)),
            None => Err("it does not exist".to_owned()),
        };
        let attributes = found.as_ref().ok().and_then(|disk| disk.root_attributes());
        let root_attributes = attributes.filter(|_| with_attributes).map(|json| json.to_string());
        ready(Ok(Sighting { size: found.map(|disk| disk.size * RANGE), root_attributes })).boxed()
    }

    fn user<'a>(
        &'a self,
        disk: &'a DiskSpec,
        mut volumes: Vec<String>,
        _: bool,
    ) -> BoxFuture<'a, Result<Option<Wait>, Error>> {
        let machines = self.machines.lock();
        Guard::AgentWaitsForPods.strip(self.removed_guard, &mut volumes);
        Guard::StoppedPods.strip(self.removed_guard, &mut volumes);
        let pod = volumes.iter().find_map(|volume| machines.pods_using(volume).next());
        let mut running = machines.erasers.iter().filter(|eraser| eraser.open.is_some());
        let job =
            running.find(|it| it.orders.permit == permit::path(disk)).and_then(Eraser::job_uid);
        ready(Ok(pod.or(job).map(|user| Wait::new("InUse", format!("{user} has it"))))).boxed()
    }

    fn permit<'a>(
        &'a self,
        disk: &'a DiskSpec,
        token: Option<String>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        let permits = &mut self.machines.lock().permits;
        match token {
            Some(token) => permits.insert(permit::path(disk), token),
            None => permits.remove(&permit::path(disk)),
        };
        ready(Ok(())).boxed()
    }

    fn start(&self, disk: &DiskSpec, work: Work, reporter: Reporter) {
        let mut orders = Orders::from_work(&work);
        Guard::Identity.strip(self.removed_guard, &mut orders.identity);
        Guard::RootAttributes.strip(self.removed_guard, &mut orders.root_attributes);
        let runner = Runner::Task { agent: self.agent, work: Box::new(work), reporter };
        let eraser = Eraser::new(runner, &self.node, &disk.agent_path, orders);
        self.machines.lock().erasers.push(eraser);
    }
}
