//! All that the agent asks of its machine. The simulator answers in place of [`linux`].

mod folder_locks;
pub mod inventory;
pub mod last_seen;
pub mod linux;
pub mod probe;
pub mod tasks;
mod wakeups;
mod worker;

use std::path::PathBuf;

use futures::future::BoxFuture;
use holystone_api::Wait;
use holystone_api::disk::DiskSpec;
use holystone_runtime::Error;

use self::inventory::Inventory;
use self::tasks::{Reporter, Work};
use crate::config::Config;

/// The key with which a host asks for a scan of the disk folders.
pub const SCAN: &str = "scan";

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

    /// Lets only the pods of the Job with this token erase the disk, or with `None` no pod at all. [`Self::user`]
    /// reports a pod that has yet to stop.
    fn permit<'a>(
        &'a self,
        _disk: &'a DiskSpec,
        _token: Option<String>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async { Ok(()) })
    }

    fn start(&self, disk: &DiskSpec, work: Work, reporter: Reporter);
}

/// What a probe of a disk's path found.
pub struct Sighting {
    /// The disk's size, or why it is not at its path.
    pub size: Result<u64, String>,
    pub root_attributes: Option<String>,
}
