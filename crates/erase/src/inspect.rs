//! Finding out what is at a path, without disturbing it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::identity::Names;
use crate::mountinfo::{self, Mount};
use crate::target::Target;
use crate::{Footprint, Health, Identifiers, Identity, Result, sys};

/// What a path leads to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(clippy::large_enum_variant, reason = "nearly every entry is a disk")]
pub enum Entry {
    /// A block device or a folder.
    Disk(Disk),
    /// Anything else, described in words such as "a regular file".
    Other(&'static str),
}

/// A block device or a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    /// What it is.
    pub kind: Kind,
    /// Its path with every link resolved.
    pub resolved_path: PathBuf,
    /// Bytes in the device, or in the folder's whole filesystem.
    pub size: u64,
    /// Which disk it is.
    pub identity: Identity,
    /// The storage that it occupies.
    pub footprint: Footprint,
}

/// The sorts of [`Disk`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    /// A block device, or a link to one.
    Device,
    /// A folder where something is mounted. Bind mounts count.
    MountPoint,
    /// A folder where nothing is mounted.
    Folder,
    /// A symbolic link to a folder or a mount point.
    LinkToFolder,
}

/// Says what is at `path`. It reads no data, takes no lock and opens nothing exclusively.
///
/// A missing path or a dangling link gives an error that [is "not found"](crate::Error::is_not_found).
pub fn inspect(path: &Path) -> Result<Entry> {
    Ok(match examine(path)? {
        Ok(examined) => Entry::Disk(examined.describe()?),
        Err(other) => Entry::Other(other),
    })
}

/// Like [`inspect`], in a time that does not depend on the number of mounts. The inner error says
/// what is there instead of a disk.
pub fn examine(path: &Path) -> Result<Result<Examined, &'static str>> {
    Ok(match Target::try_open(path)? {
        Some(target) => Ok(Examined::new(path, target)?),
        None if path.is_file() => Err("a regular file"),
        None => Err("a pipe, socket or character device"),
    })
}

/// An open block device or folder. A mount stays busy until this is dropped.
pub struct Examined {
    /// What it is.
    pub kind: Kind,
    /// Bytes in the device, or in the folder's whole filesystem.
    pub size: u64,
    /// Which disk it is.
    pub identity: Identity,
    /// All else that tells it from other disks.
    pub identifiers: Identifiers,
    pub(crate) target: Target,
}

impl Examined {
    pub(crate) fn new(path: &Path, target: Target) -> Result<Self> {
        let (kind, size) = match &target {
            Target::Device(device) => (Kind::Device, sys::device_size(&device.file)),
            Target::Folder(folder) => (
                // Rebuilding the path drops a trailing slash, which would follow the link.
                if path.components().collect::<PathBuf>().is_symlink() {
                    Kind::LinkToFolder
                } else if folder.is_mount_point {
                    Kind::MountPoint
                } else {
                    Kind::Folder
                },
                rustix::fs::fstatvfs(&folder.fd).map(|fs| fs.f_blocks.saturating_mul(fs.f_frsize)),
            ),
        };
        let size = size.trying_to(format_args!("measure {path:?}"))?;
        let Names { identity, identifiers } = Names::of(&target)?;
        Ok(Self { kind, size, identity, identifiers, target })
    }

    /// For [`Request::identity`](crate::Request::identity), where a copy may have the same identity.
    /// It holds until the next reboot.
    pub fn numbered_id(&self) -> String {
        self.identity.numbered(self.target.number())
    }

    /// The storage that it occupies. `mounts` is the calling thread's mount table.
    pub fn footprint(&self, mounts: &[Mount]) -> Result<Footprint> {
        match &self.target {
            Target::Device(device) => Footprint::of_device(&device.sysfs, mounts),
            Target::Folder(folder) => Footprint::of_folder(folder, mounts),
        }
        .trying_to(format_args!("find the storage behind {:?}", self.resolved_path()))
    }

    /// Asks the kernel, and any NVMe drive below it. It reads no data.
    pub fn health(&self) -> Result<Health> {
        Health::of(&self.target)
            .trying_to(format_args!("read the health of {:?}", self.resolved_path()))
    }

    pub(crate) fn describe(&self) -> Result<Disk> {
        Ok(Disk {
            kind: self.kind,
            resolved_path: self.resolved_path().to_owned(),
            size: self.size,
            identity: self.identity.clone(),
            footprint: self.footprint(&mountinfo::read().trying_to("read the mount table")?)?,
        })
    }

    fn resolved_path(&self) -> &Path {
        match &self.target {
            Target::Device(device) => &device.path,
            Target::Folder(folder) => &folder.path,
        }
    }
}
