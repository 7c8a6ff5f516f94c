//! All that the agent asks of its machine, and how a Linux node answers.

use std::path::{Path, PathBuf};

use futures::FutureExt;
use futures::future::BoxFuture;
use holystone_api::Wait;
use holystone_api::disk::DiskSpec;
use holystone_runtime::{Error, Queue, kubelet};
use parking_lot::Mutex;

use crate::config::Config;
use crate::folder_locks::FolderLocks;
use crate::inventory::{self, Inventory};
use crate::probe::Prober;
use crate::tasks::{Reporter, Work};
use crate::wakeups::Wakeups;
use crate::{Settings, worker};

pub trait Host: Send + Sync {
    /// Keeps other agents off the disk folders. The error is a folder that another one has.
    fn lock_folders(&self, config: &Config) -> Result<(), PathBuf>;

    fn scan<'a>(&'a self, config: &'a Config) -> BoxFuture<'a, Inventory>;

    fn sight<'a>(
        &'a self,
        disk: &'a DiskSpec,
        with_attributes: bool,
    ) -> BoxFuture<'a, Result<Sighting, Error>>;

    /// What has the disk, or a PV of one of these names.
    fn user<'a>(
        &'a self,
        disk: &'a DiskSpec,
        volumes: Vec<String>,
        must_know_pods: bool,
    ) -> BoxFuture<'a, Result<Option<Wait>, Error>>;

    fn start(&self, disk: &DiskSpec, work: Work, reporter: Reporter);
}

pub struct Sighting {
    /// The disk's size, or why it is not at its path.
    pub size: Result<u64, String>,
    pub root_attributes: Option<String>,
}

pub struct Linux {
    settings: Settings,
    prober: Prober,
    folder_locks: Mutex<FolderLocks>,
    wakeups: Wakeups,
}

impl Linux {
    /// A scan is added to `chores` whenever a disk folder changes.
    pub fn new(settings: &Settings, chores: Queue) -> Self {
        Self {
            settings: settings.clone(),
            prober: Prober::default(),
            folder_locks: Mutex::default(),
            wakeups: Wakeups::start(chores),
        }
    }
}

impl Host for Linux {
    fn lock_folders(&self, config: &Config) -> Result<(), PathBuf> {
        let folders = config.classes.values().map(|class| class.mount_dir.as_path());
        self.folder_locks.lock().hold(folders).map_err(Path::to_owned)
    }

    fn scan<'a>(&'a self, config: &'a Config) -> BoxFuture<'a, Inventory> {
        config.classes.values().for_each(|class| self.wakeups.watch(&class.mount_dir));
        Inventory::scan(config, &self.prober).boxed()
    }

    fn sight<'a>(
        &'a self,
        disk: &'a DiskSpec,
        with_attributes: bool,
    ) -> BoxFuture<'a, Result<Sighting, Error>> {
        let spec = disk.clone();
        let look = move || Sighting {
            size: inventory::sight(&spec),
            root_attributes: with_attributes.then(|| inventory::root_attributes(&spec)).flatten(),
        };
        self.prober.run(&disk.agent_path, look).boxed()
    }

    fn user<'a>(
        &'a self,
        disk: &'a DiskSpec,
        volumes: Vec<String>,
        must_know_pods: bool,
    ) -> BoxFuture<'a, Result<Option<Wait>, Error>> {
        let (path, settings) = (PathBuf::from(&disk.agent_path), self.settings.clone());
        let look = move || find_user(&path, &settings, &volumes, must_know_pods);
        self.prober.run(&disk.agent_path, look).boxed()
    }

    fn start(&self, disk: &DiskSpec, work: Work, reporter: Reporter) {
        tokio::spawn(worker::supervise(disk.agent_path.clone().into(), work, reporter));
    }
}

fn find_user(
    path: &Path,
    Settings { kubelet_dir, node_proc, .. }: &Settings,
    volumes: &[String],
    must_know_pods: bool,
) -> Option<Wait> {
    for volume in volumes {
        match kubelet::pods_using(kubelet_dir, node_proc, volume).as_deref() {
            Ok([pod, ..]) => {
                let message = format!("the pod with UID {pod} may still be writing to {volume}");
                return Some(Wait::new("InUse", message));
            }
            Err(error) if must_know_pods => {
                let remedy = "mount the kubelet's folder and the node's /proc into the agent, and name them \
                    with --kubelet-dir and --node-proc";
                let message = format!(
                    "cannot tell whether a pod still uses it from {}/pods and {}: {error}; {remedy}",
                    kubelet_dir.display(),
                    node_proc.display()
                );
                return Some(Wait::new("NoKubeletFolder", message));
            }
            _ => {}
        }
    }
    match holystone_erase::in_use(path) {
        Ok(usage) => {
            usage.map(|usage| Wait::new("InUse", format!("the device is in use: {usage}")))
        }
        Err(error) => {
            Some(Wait::new("InUse", format!("cannot tell whether the device is in use: {error}")))
        }
    }
}
