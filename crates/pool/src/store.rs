//! What the two stores have in common.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use holystone_api::pool::VolumeName;

use crate::{Absence, Place};

const SPARE_ENDING: &str = ".new";

/// Where a pool keeps its volumes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Folder { on_host: PathBuf, in_agent: PathBuf },
    VolumeGroup(String),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder { on_host, .. } => write!(f, "folder {}", on_host.display()),
            Self::VolumeGroup(name) => write!(f, "volume group {name}"),
        }
    }
}

/// What a store holds at one moment, in bytes. Other programs' files and volumes are not in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    pub free: u64,
    /// Every size is a multiple of it.
    pub unit: u64,
    pub volumes: BTreeMap<VolumeName, u64>,
    pub spares: BTreeMap<VolumeName, u64>,
    /// What is wrong with the disks below it.
    pub faults: Vec<String>,
    /// The encrypted volumes that cannot be opened, and why.
    pub locked: BTreeMap<VolumeName, String>,
    /// The volumes that somebody has made snapshots of, and the name of one each.
    pub snapshots: BTreeMap<VolumeName, String>,
    pub place: Place,
}

impl Inventory {
    /// Returns whether that is the name of a volume or of a spare.
    pub(crate) fn add(&mut self, name: &str, bytes: u64) -> bool {
        let (list, name) = match name.strip_suffix(SPARE_ENDING) {
            Some(name) => (&mut self.spares, name),
            None => (&mut self.volumes, name),
        };
        name.parse().map(|name| list.insert(name, bytes)).is_ok()
    }
}

pub fn spare_name(name: &VolumeName) -> String {
    format!("{name}{SPARE_ENDING}")
}

/// The caller makes the calls that change or count space one at a time.
pub trait Store: Send + Sync {
    /// `known` is where it was last seen.
    fn list(&self, known: Option<&Place>) -> Result<Inventory, Absence>;

    /// `None` if there is no such volume.
    fn size(&self, name: &VolumeName) -> io::Result<Option<u64>>;

    /// Gives the new spare's file or device.
    fn add_spare(&self, name: &VolumeName, bytes: u64) -> io::Result<PathBuf>;

    /// Whether a new spare can hold what an earlier user of the space wrote.
    fn spares_are_dirty(&self) -> bool;

    /// Makes the spare the volume. There must be none of that name.
    fn promote_spare(&self, name: &VolumeName) -> io::Result<()>;

    /// Adds the spare's space to the end of the volume.
    fn append_spare(&self, name: &VolumeName) -> io::Result<()>;

    /// If there is one.
    fn remove_spare(&self, name: &VolumeName) -> io::Result<()>;

    /// If there is one.
    fn remove(&self, name: &VolumeName) -> io::Result<()>;

    /// `false` if there is no such volume. Fails as busy if destroying it would harm something else.
    fn may_destroy(&self, name: &VolumeName) -> io::Result<bool> {
        Ok(self.size(name)?.is_some())
    }

    /// The volume's file, or its device once that is active.
    fn path(&self, name: &VolumeName) -> PathBuf;

    /// The volume's device, if it has one now.
    fn device(&self, name: &VolumeName) -> io::Result<Option<PathBuf>>;

    /// Gives the volume a device of its whole size. With `keep_space`, discards cannot give its space away.
    fn open(&self, name: &VolumeName, keep_space: bool) -> io::Result<PathBuf>;

    /// Fails as busy if the device is in use.
    fn close(&self, name: &VolumeName) -> io::Result<()>;

    fn add_device(&self, _device: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
