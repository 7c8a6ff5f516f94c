//! Where a file lies in its filesystem, whichever mount it is reached through.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dev, Mode, OFlags, StatxAttributes, StatxFlags, makedev};

use crate::mountinfo::Mount;
use crate::target::path_of;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub filesystem: Dev,
    /// From the top of the filesystem.
    pub path: PathBuf,
}

impl Place {
    /// The place that `mount` shows at `path`.
    pub fn through(mount: &Mount, path: &Path) -> Option<Self> {
        let below = path.strip_prefix(&mount.mount_point).ok()?;
        Some(Self { filesystem: mount.device, path: mount.root.join(below) })
    }

    /// Whether `other` is this place or lies below it.
    pub fn contains(&self, other: &Self) -> bool {
        self.filesystem == other.filesystem && other.path.starts_with(&self.path)
    }

    pub fn is_whole_filesystem(&self) -> bool {
        self.path == Path::new("/")
    }
}

pub struct Location {
    /// As this process sees it, with links resolved.
    pub path: PathBuf,
    pub place: Place,
    pub inode: u64,
    pub is_mount_point: bool,
    /// Unknown in a chroot, whose own mount is left out of the table.
    pub mount: Option<Mount>,
}

impl Location {
    pub fn at(path: &Path, mounts: &[Mount]) -> io::Result<Self> {
        Self::of(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, mounts)
    }

    pub fn of(fd: impl AsFd, mounts: &[Mount]) -> io::Result<Self> {
        let wanted = StatxFlags::MNT_ID | StatxFlags::INO;
        let stat = rustix::fs::statx(&fd, c"", AtFlags::EMPTY_PATH, wanted)?;
        if !StatxFlags::from_bits_retain(stat.stx_mask).contains(StatxFlags::MNT_ID) {
            return Err(io::Error::new(io::ErrorKind::Unsupported, "Linux 5.8 or later is needed"));
        }
        let path = path_of(&fd)?;
        // An ID is used again, so in an older table it may be another mount's.
        let is_its =
            |mount: &&Mount| mount.id == stat.stx_mnt_id && path.starts_with(&mount.mount_point);
        let mount = mounts.iter().find(is_its);
        let place = mount.and_then(|mount| Place::through(mount, &path)).unwrap_or_else(|| Place {
            filesystem: makedev(stat.stx_dev_major, stat.stx_dev_minor),
            path: path.clone(),
        });
        let is_mount_point = stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT);
        Ok(Self { path, place, inode: stat.stx_ino, is_mount_point, mount: mount.cloned() })
    }

    pub fn filesystem_type(&self) -> &str {
        self.mount.as_ref().and_then(|mount| mount.filesystem_type.to_str()).unwrap_or("unknown")
    }
}
