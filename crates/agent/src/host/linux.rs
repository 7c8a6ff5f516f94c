//! How a Linux node answers the agent.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use holystone_api::disk::{DiskSpec, LocalDisk};
use holystone_api::reason::Reason;
use holystone_api::{Object, Wait};
use holystone_erase::Control;
use holystone_node::kubelet::{self, Mounted};
use holystone_node::permit;
use holystone_runtime::{Error, Queue};
use parking_lot::Mutex;

use super::folder_locks::FolderLocks;
use super::link::Link;
use super::look::{Destination, Look};
use super::probe::Prober;
use super::scan::Scan;
use super::tasks::{Reporter, Work};
use super::wakeups::Wakeups;
use super::{Machine, worker};
use crate::Settings;
use crate::config::Config;

pub struct Linux {
    settings: Settings,
    prober: Prober,
    folder_locks: Mutex<FolderLocks>,
    wakeups: Wakeups,
}

impl Linux {
    /// A scan is added to `node_queue` whenever a disk folder changes, and a free disk to `disk_queue` when its root does.
    pub fn new(settings: &Settings, node_queue: Queue, disk_queue: Queue) -> Self {
        if let Err(error) = kubelet::detach_volumes(&settings.kubelet_dir) {
            tracing::warn!("{error}");
        }
        Self {
            settings: settings.clone(),
            prober: Prober::default(),
            folder_locks: Mutex::default(),
            wakeups: Wakeups::start(node_queue, disk_queue),
        }
    }
}

impl Machine for Linux {
    fn lock_folders(&self, config: &Config) -> Result<(), PathBuf> {
        let folders = config.classes.values().map(|class| class.mount_dir.as_path());
        self.folder_locks.lock().hold(folders).map_err(Path::to_owned)
    }

    fn scan<'a>(&'a self, config: &'a Config) -> BoxFuture<'a, Scan> {
        config.classes.values().for_each(|class| self.wakeups.watch(&class.mount_dir));
        Scan::of(config, &self.prober).boxed()
    }

    fn look<'a>(
        &'a self,
        disk: &'a LocalDisk,
        scan: Arc<Scan>,
        with_attributes: bool,
    ) -> BoxFuture<'a, Look> {
        let (own, wakeups) = (disk.clone(), self.wakeups.clone());
        let look = move || {
            if with_attributes {
                wakeups.watch_root(Path::new(&own.spec.agent_path), own.name());
            }
            Look::at(&own, &scan, with_attributes)
        };
        self.prober
            .run(&disk.spec.agent_path, look)
            .map(|look| look.unwrap_or_else(|error| Look::failed(&error)))
            .boxed()
    }

    fn reaches<'a>(
        &'a self,
        path: &'a str,
        disk: &'a DiskSpec,
    ) -> BoxFuture<'a, Result<bool, Error>> {
        // The agent shares /dev with the node, and sees the rest only through the node's first process.
        let root = if path.starts_with("/dev/") {
            "/".into()
        } else {
            self.settings.node_proc.join("1/root")
        };
        let (other, own) =
            (root.join(path.trim_start_matches('/')), PathBuf::from(&disk.agent_path));
        Box::pin(async move {
            let theirs = self.prober.run(path, move || Destination::of(&other)).await;
            // Another volume's dead mount must not hold up every disk of the node.
            let is_on = move || theirs.unwrap_or_default().is_on(&own);
            let answer = self.prober.run(&disk.agent_path, is_on).await?;
            answer.map_err(|error| unknown(&disk.agent_path, error))
        })
    }

    fn set_blocked<'a>(
        &'a self,
        agent_path: &'a str,
        link: Link,
        block: bool,
    ) -> BoxFuture<'a, Result<(), Error>> {
        let path = PathBuf::from(agent_path);
        let change = self.prober.run(agent_path, move || link.set_blocked(&path, block));
        change.map(move |changed| changed?.map_err(|error| unknown(agent_path, error))).boxed()
    }

    fn deactivate(&self, released: Vec<(String, String)>) -> BoxFuture<'_, bool> {
        let own = released
            .first()
            .map(|(path, _)| format!("what is built on {path}"))
            .unwrap_or_default();
        let stop = move || {
            let disks: Vec<_> =
                released.iter().map(|(path, id)| (Path::new(path), id.as_str())).collect();
            let Some((own, others)) = disks.split_first() else { return false };
            let stopped = holystone_erase::deactivate(*own, others, &Control::default());
            stopped.inspect_err(|error| tracing::debug!("{error}")).is_ok()
        };
        Box::pin(async move { self.prober.run(&own, stop).await.unwrap_or(false) })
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
            let pod =
                |volume: &String| find_pod(&settings, volume, Mounted::AsLocal, must_know_pods);
            volumes
                .iter()
                .find_map(pod)
                .or_else(|| find_device_user(&path))
                .or_else(|| find_job_pod(&permit))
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
        let path = PathBuf::from(&disk.agent_path);
        let perform =
            move |work: &Work, reporter: &Reporter| worker::perform_at(&path, work, reporter);
        tokio::spawn(worker::supervise(perform, work, reporter));
    }
}

fn unknown(path: &str, cause: impl ToString) -> Error {
    Error::Unknown { what: format!("the state of {path:?}"), cause: cause.to_string() }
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

pub(super) fn find_pod(
    Settings { kubelet_dir, node_proc, .. }: &Settings,
    volume: &str,
    mounted: Mounted,
    must_know_pods: bool,
) -> Option<Wait> {
    match kubelet::other_pods_using(kubelet_dir, node_proc, volume, mounted, None).as_deref() {
        Ok([user, ..]) => Some(Reason::InUse.wait(format!("{volume}: {user}"))),
        Err(error) if must_know_pods => {
            let remedy = "mount the kubelet's folder and the node's /proc into the agent, and name them \
                with --kubelet-dir and --node-proc";
            let message = format!(
                "cannot tell whether a pod still uses it from {}/pods and {}: {error}; {remedy}",
                kubelet_dir.display(),
                node_proc.display()
            );
            Some(Reason::NoKubeletFolder.wait(message))
        }
        _ => None,
    }
}

pub(super) fn find_device_user(path: &Path) -> Option<Wait> {
    match holystone_erase::in_use(path) {
        Ok(None) => None,
        Ok(Some(usage)) => Some(match holystone_erase::deactivation_command(path) {
            Ok(Some(command)) => Reason::InUseByNode.wait(format!(
                "the device is in use: {usage}; if a tenant left that behind and nothing else needs it, run on the node: {command}"
            )),
            _ => Reason::InUse.wait(format!("the device is in use: {usage}")),
        }),
        Err(error) => {
            Some(Reason::InUse.wait(format!("cannot tell whether the device is in use: {error}")))
        }
    }
}
