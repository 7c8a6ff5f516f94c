//! All that the agent asks of its machine. [`simulated`] answers in place of [`linux`].

pub mod blank;
pub mod devices;
mod folder_locks;
pub mod folders;
pub mod found;
pub mod last_seen;
pub mod link;
pub mod linux;
pub mod linux_stores;
pub mod look;
pub mod probe;
pub mod recognition;
pub mod scan;
pub mod simulated;
pub mod stores;
pub mod tasks;
mod wakeups;
mod worker;

use std::path::PathBuf;
use std::sync::Arc;

use futures::future::BoxFuture;
use holystone_api::Wait;
use holystone_api::disk::{DiskSpec, LocalDisk};
use holystone_runtime::Error;

use self::link::Link;
use self::look::Look;
use self::scan::Scan;
use self::tasks::{Reporter, Work};
use crate::config::Config;

/// The key with which a host asks for a scan of the disk folders.
pub const SCAN: &str = "scan";

pub trait Machine: Send + Sync {
    /// Keeps other agents off the disk folders. The error is a folder that another one has.
    fn lock_folders(&self, config: &Config) -> Result<(), PathBuf>;

    fn scan<'a>(&'a self, config: &'a Config) -> BoxFuture<'a, Scan>;

    /// `scan` is the last one, which tells copies and other disks' entries apart.
    fn look<'a>(
        &'a self,
        disk: &'a LocalDisk,
        scan: Arc<Scan>,
        with_attributes: bool,
    ) -> BoxFuture<'a, Look>;

    /// Whether a path on the node leads to the disk's storage. It fails if the disk does not answer.
    fn reaches<'a>(
        &'a self,
        path: &'a str,
        disk: &'a DiskSpec,
    ) -> BoxFuture<'a, Result<bool, Error>>;

    fn set_blocked<'a>(
        &'a self,
        agent_path: &'a str,
        link: Link,
        block: bool,
    ) -> BoxFuture<'a, Result<(), Error>>;

    /// Stops the arrays and volume groups on the first of these disks, if they lie on no others and are not open. Each
    /// is its `agent_path` and the id for the eraser. Returns whether they were stopped.
    fn deactivate(&self, released: Vec<(String, String)>) -> BoxFuture<'_, bool>;

    /// What has the disk, or a PV of one of these names.
    fn user<'a>(
        &'a self,
        disk: &'a DiskSpec,
        volumes: Vec<String>,
        must_know_pods: bool,
    ) -> BoxFuture<'a, Result<Option<Wait>, Error>>;

    /// Lets only the pods of the Job with this token erase the disk, or with `None` no pod at all. [`Self::user`]
    /// reports a pod that has yet to stop.
    fn permit<'a>(
        &'a self,
        disk: &'a DiskSpec,
        token: Option<String>,
    ) -> BoxFuture<'a, Result<(), Error>>;

    fn start(&self, disk: &DiskSpec, work: Work, reporter: Reporter);
}
