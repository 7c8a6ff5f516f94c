//! The simulator's machines, whose disks have one id each, no health and no links. These items are released.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use holystone_api::Wait;
use holystone_api::disk::{DiskSpec, Identity, LocalDisk};
use holystone_runtime::Error;

use super::Machine;
use super::found::Unseen;
use super::link::Link;
use super::look::Look;
use super::probe::Prober;
use super::scan::{Entry, Scan};
use super::tasks::{Reporter, Work};
use crate::config::Config;

/// Its methods mean what those of the agent's own `Machine` do.
pub trait Host: Send + Sync {
    fn lock_folders(&self, config: &Config) -> Result<(), PathBuf>;

    fn scan<'a>(&'a self, config: &'a Config) -> BoxFuture<'a, Inventory>;

    fn sight<'a>(
        &'a self,
        disk: &'a DiskSpec,
        with_attributes: bool,
    ) -> BoxFuture<'a, Result<Sighting, Error>>;

    fn user<'a>(
        &'a self,
        disk: &'a DiskSpec,
        volumes: Vec<String>,
        must_know_pods: bool,
    ) -> BoxFuture<'a, Result<Option<Wait>, Error>>;

    fn permit<'a>(
        &'a self,
        _disk: &'a DiskSpec,
        _token: Option<String>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        ready(Ok(())).boxed()
    }

    fn start(&self, disk: &DiskSpec, work: Work, reporter: Reporter);
}

/// What a probe of a disk's path found.
pub struct Sighting {
    /// The disk's size, or why it is not at its path.
    pub size: Result<u64, String>,
    pub root_attributes: Option<String>,
}

/// The fields that a simulated machine gives of a scan.
#[derive(Debug, Default, PartialEq)]
pub struct Inventory {
    pub entries: Vec<Entry>,
    pub strays: BTreeSet<String>,
    pub errors: Vec<String>,
}

impl Inventory {
    pub async fn scan(config: &Config, prober: &Prober) -> Self {
        let Scan { entries, strays, errors, .. } = Scan::of(config, prober).await;
        Self { entries, strays, errors }
    }

    pub fn overlapping(&self, identity: &Identity) -> Option<Vec<String>> {
        Scan { entries: self.entries.clone(), ..Scan::default() }.overlapping(identity)
    }

    pub fn at(&self, host_path: &str) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.host_path == host_path)
    }

    pub fn paths_to(&self, identity: &Identity) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.identity.id == identity.id)
    }
}

pub struct Simulated(pub Box<dyn Host>);

impl Machine for Simulated {
    fn lock_folders(&self, config: &Config) -> Result<(), PathBuf> {
        self.0.lock_folders(config)
    }

    fn scan<'a>(&'a self, config: &'a Config) -> BoxFuture<'a, Scan> {
        let convert = |Inventory { entries, strays, errors }| Scan {
            entries,
            strays,
            errors,
            ..Scan::default()
        };
        self.0.scan(config).map(convert).boxed()
    }

    fn look<'a>(
        &'a self,
        disk: &'a LocalDisk,
        _: Arc<Scan>,
        with_attributes: bool,
    ) -> BoxFuture<'a, Look> {
        let convert = |sighting: Result<Sighting, Error>| match sighting {
            Ok(Sighting { size, root_attributes }) => {
                Look { root_attributes, ..Look::bare(size.map_err(Unseen::Missing)) }
            }
            Err(error) => Look::failed(&error),
        };
        self.0.sight(&disk.spec, with_attributes).map(convert).boxed()
    }

    fn reaches<'a>(&'a self, _: &'a str, _: &'a DiskSpec) -> BoxFuture<'a, Result<bool, Error>> {
        ready(Ok(false)).boxed()
    }

    fn set_blocked<'a>(&'a self, _: &'a str, _: Link, _: bool) -> BoxFuture<'a, Result<(), Error>> {
        ready(Ok(())).boxed()
    }

    fn deactivate(&self, _: Vec<(String, String)>) -> BoxFuture<'_, bool> {
        ready(false).boxed()
    }

    fn user<'a>(
        &'a self,
        disk: &'a DiskSpec,
        volumes: Vec<String>,
        must_know_pods: bool,
    ) -> BoxFuture<'a, Result<Option<Wait>, Error>> {
        self.0.user(disk, volumes, must_know_pods)
    }

    fn permit<'a>(
        &'a self,
        disk: &'a DiskSpec,
        token: Option<String>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        self.0.permit(disk, token)
    }

    fn start(&self, disk: &DiskSpec, work: Work, reporter: Reporter) {
        self.0.start(disk, work, reporter);
    }
}
