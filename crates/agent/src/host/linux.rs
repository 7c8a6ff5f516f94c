//! How a Linux node answers the agent.

use std::path::{Path, PathBuf};

use futures::FutureExt;
use futures::future::BoxFuture;
use holystone_api::Wait;
use holystone_api::disk::DiskSpec;
use holystone_api::reason::Reason;
use holystone_node::{kubelet, permit};
use holystone_runtime::{Error, Queue};
use parking_lot::Mutex;

use super::folder_locks::FolderLocks;
use super::inventory::{self, Inventory};
use super::probe::Prober;
use super::tasks::{Reporter, Work};
use super::wakeups::Wakeups;
use super::{Host, Sighting, worker};
use crate::Settings;
use crate::config::Config;

pub struct Linux {
    settings: Settings,
    prober: Prober,
    folder_locks: Mutex<FolderLocks>,
    wakeups: Wakeups,
}

impl Linux {
    /// A scan is added to `node_queue` whenever a disk folder changes.
    pub fn new(settings: &Settings, node_queue: Queue) -> Self {
        if let Err(error) = kubelet::detach_volumes(&settings.kubelet_dir) {
            tracing::warn!("{error}");
        }
        Self {
            settings: settings.clone(),
            prober: Prober::default(),
            folder_locks: Mutex::default(),
            wakeups: Wakeups::start(node_queue),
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
        let permit = permit::path(disk);
        let look = move || {
            find_user(&path, &settings, &volumes, must_know_pods).or_else(|| find_job_pod(&permit))
        };
        self.prober.run(&disk.agent_path, look).boxed()
    }

    fn permit<'a>(
        &'a self,
        disk: &'a DiskSpec,
        token: Option<String>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        let path = permit::path(disk);
        let write = move || {
            let written = match &token {
                Some(token) => permit::grant(&path, token),
                None => permit::revoke(&path),
            };
            written.map_err(|error| Error::Unknown {
                what: format!("the cleanup Job's permit {path:?}"),
                cause: format!("it cannot be written: {error}"),
            })
        };
        self.prober.run(&disk.agent_path, write).map(Result::flatten).boxed()
    }

    fn start(&self, disk: &DiskSpec, work: Work, reporter: Reporter) {
        tokio::spawn(worker::supervise(disk.agent_path.clone().into(), work, reporter));
    }
}

/// A revoked permit stays for as long as a pod holds it.
fn find_job_pod(permit: &Path) -> Option<Wait> {
    let message = match permit.try_exists() {
        Ok(false) => return None,
        Ok(true) => format!("the pod of an earlier cleanup Job has yet to let go of {permit:?}"),
        Err(error) => format!("cannot tell whether a cleanup Job's pod holds {permit:?}: {error}"),
    };
    Some(Reason::InUse.wait(message))
}

fn find_user(
    path: &Path,
    Settings { kubelet_dir, node_proc, .. }: &Settings,
    volumes: &[String],
    must_know_pods: bool,
) -> Option<Wait> {
    for volume in volumes {
        match kubelet::other_pods_using(kubelet_dir, node_proc, volume, None).as_deref() {
            Ok([pod, ..]) => {
                let message = format!("the pod with UID {pod} may still be writing to {volume}");
                return Some(Reason::InUse.wait(message));
            }
            Err(error) if must_know_pods => {
                let remedy = "mount the kubelet's folder and the node's /proc into the agent, and name them \
                    with --kubelet-dir and --node-proc";
                let message = format!(
                    "cannot tell whether a pod still uses it from {}/pods and {}: {error}; {remedy}",
                    kubelet_dir.display(),
                    node_proc.display()
                );
                return Some(Reason::NoKubeletFolder.wait(message));
            }
            _ => {}
        }
    }
    match holystone_erase::in_use(path) {
        Ok(None) => None,
        Ok(Some(usage)) => {
            let mut message = format!("the device is in use: {usage}");
            if let Ok(Some(command)) = holystone_erase::deactivation_command(path) {
                message += &format!("; if a tenant left that behind, run on the node: {command}");
            }
            Some(Reason::InUse.wait(message))
        }
        Err(error) => {
            Some(Reason::InUse.wait(format!("cannot tell whether the device is in use: {error}")))
        }
    }
}
