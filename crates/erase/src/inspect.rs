//! Finding out what is at a path, without disturbing it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::target::Target;
use crate::{Footprint, Identity, Result, sys};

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
    Ok(match Target::try_open(path)? {
        Some(target) => Entry::Disk(Disk::describe(path, &target)?),
        None if path.is_file() => Entry::Other("a regular file"),
        None => Entry::Other("a pipe, socket or character device"),
    })
}

impl Disk {
    pub(crate) fn describe(path: &Path, target: &Target) -> Result<Self> {
        let (kind, resolved_path, size, footprint) = match target {
            Target::Device(device) => (
                Kind::Device,
                &device.path,
                sys::device_size(&device.file),
                Footprint::of_device(&device.sysfs),
            ),
            Target::Folder(folder) => (
                // Rebuilding the path drops a trailing slash, which would follow the link.
                if path.components().collect::<PathBuf>().is_symlink() {
                    Kind::LinkToFolder
                } else if folder.location.is_mount_point {
                    Kind::MountPoint
                } else {
                    Kind::Folder
                },
                &folder.location.path,
                rustix::fs::fstatvfs(&folder.fd).map(|fs| fs.f_blocks.saturating_mul(fs.f_frsize)),
                Footprint::of_folder(folder),
            ),
        };
        Ok(Self {
            kind,
            resolved_path: resolved_path.clone(),
            size: size.trying_to(format_args!("measure {path:?}"))?,
            identity: Identity::of(target)?,
            footprint: footprint.trying_to(format_args!("find the storage behind {path:?}"))?,
        })
    }
}
