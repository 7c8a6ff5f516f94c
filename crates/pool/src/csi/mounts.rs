//! The mounts at the paths that the kubelet names.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use holystone_erase::mountinfo;
use rustix::fs::{
    AtFlags, CWD, Dev, FileType, StatVfsMountFlags, StatxAttributes, StatxFlags, makedev,
};
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags};

use crate::errors::{Context, if_there};

/// The device whose filesystem or node is mounted there, if anything is.
pub fn device_at(path: &Path) -> io::Result<Option<Dev>> {
    let found = rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::TYPE);
    let found = if_there(found.trying_to(format_args!("look at {path:?}")))?;
    Ok(found.filter(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)).map(|it| {
        if FileType::from_raw_mode(it.stx_mode.into()).is_block_device() {
            makedev(it.stx_rdev_major, it.stx_rdev_minor)
        } else {
            makedev(it.stx_dev_major, it.stx_dev_minor)
        }
    }))
}

pub fn number_of(device: &Path) -> io::Result<Dev> {
    Ok(device.metadata().trying_to(format_args!("look at {device:?}"))?.rdev())
}

/// Where the device is mounted for a pod. The staging path can show more than once, so it is known by its last part.
pub fn target_of(device: Dev, staging_path: &Path) -> io::Result<Option<PathBuf>> {
    for mount in mountinfo::read()? {
        let is_its_filesystem =
            mount.device == device && mount.mount_point.file_name() != staging_path.file_name();
        let may_be_its_node = mount.filesystem_type == "devtmpfs" && mount.root != Path::new("/");
        if is_its_filesystem || (may_be_its_node && device_at(&mount.mount_point)? == Some(device))
        {
            return Ok(Some(mount.mount_point));
        }
    }
    Ok(None)
}

pub fn bind(source: &Path, target: &Path) -> io::Result<()> {
    let made = if source.is_dir() {
        std::fs::create_dir_all(target)
    } else {
        std::fs::File::options().append(true).create(true).open(target).map(drop)
    };
    made.trying_to(format_args!("create {target:?}"))?;
    rustix::mount::mount_bind(source, target)
        .trying_to(format_args!("mount {source:?} at {target:?}"))
}

pub fn is_read_only(path: &Path) -> io::Result<bool> {
    Ok(rustix::fs::statvfs(path)?.f_flag.contains(StatVfsMountFlags::RDONLY))
}

pub fn make_read_only(target: &Path) -> io::Result<()> {
    // A remount clears the flags that it does not name. These have the same bits in both sets.
    let present = MountFlags::from_bits_truncate(rustix::fs::statvfs(target)?.f_flag.bits() as _);
    let kept = present & (MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC);
    rustix::mount::mount_remount(target, kept | MountFlags::BIND | MountFlags::RDONLY, "")
        .trying_to(format_args!("make {target:?} read-only"))
}

/// It does not look first, because a filesystem that has shut down answers every look with an error.
pub fn unmount(path: &Path) -> io::Result<()> {
    loop {
        match rustix::mount::unmount(path, UnmountFlags::NOFOLLOW) {
            Ok(()) => {}
            Err(Errno::INVAL | Errno::NOENT) => return Ok(()),
            Err(error) => return Err(error).trying_to(format_args!("unmount {path:?}")),
        }
    }
}

/// Never what is in a folder.
pub fn remove_target(path: &Path) -> io::Result<()> {
    let removed =
        if path.is_dir() { std::fs::remove_dir(path) } else { std::fs::remove_file(path) };
    if_there(removed).map(drop).trying_to(format_args!("remove {path:?}"))
}
