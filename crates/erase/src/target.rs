//! Opening a path once, so that every later step acts on the same folder or device.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{Dev, FileType, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use crate::error::Context;
use crate::identity::filesystem_uuid;
use crate::place::Location;
use crate::sysfs::BlockDevice;
use crate::{Control, Error, Identity, Result, Use};

/// How long to wait for something that is busy, as a device is while another program looks at it.
const BRIEF_WAIT: Duration = Duration::from_secs(1);
/// udev holds a shared lock while it handles a device's event, and gives up after this long.
const UDEV_TIMEOUT: Duration = Duration::from_secs(180);

pub enum Target {
    Device(Device),
    Folder(Folder),
}

/// A block device, open for reading and not exclusively.
pub struct Device {
    pub file: File,
    pub path: PathBuf,
    pub sysfs: BlockDevice,
}

/// What is known of it without the mount table, which is slow to read on a node with many disks.
pub struct Folder {
    pub fd: OwnedFd,
    /// With links resolved.
    pub path: PathBuf,
    pub device: Dev,
    pub inode: u64,
    pub is_mount_point: bool,
    pub filesystem: Filesystem,
    /// The number by which the kernel tells the kinds of filesystem apart.
    pub magic: u32,
}

/// The kinds of filesystem that are treated apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filesystem {
    Btrfs,
    Ext,
    Xfs,
    /// It makes up a new UUID at every mount.
    Volatile,
    Other,
}

impl Device {
    /// Fails for a folder, and for a disk whose identity is not `identity`.
    pub fn open_confirmed(path: &Path, identity: &str) -> Result<Self> {
        let target = Target::open(path)?;
        Identity::confirmed(&target, Some(identity))?;
        match target {
            Target::Device(device) => Ok(device),
            Target::Folder(_) => Err(Error::unsuitable(path, "is not a block device")),
        }
    }
}

impl Folder {
    fn new(fd: OwnedFd) -> io::Result<Self> {
        let magic = rustix::fs::fstatfs(&fd)?.f_type as u32;
        let filesystem = match magic {
            0x9123_683E => Filesystem::Btrfs,
            0xEF53 => Filesystem::Ext,
            0x5846_5342 => Filesystem::Xfs,
            // tmpfs, overlayfs and ramfs.
            0x0102_1994 | 0x794C_7630 | 0x8584_58F6 => Filesystem::Volatile,
            _ => Filesystem::Other,
        };
        let Location { path, place, inode, is_mount_point, .. } = Location::of(&fd, &[])?;
        Ok(Self { fd, path, device: place.filesystem, inode, is_mount_point, filesystem, magic })
    }

    /// The devices that its filesystem is on.
    pub fn devices(&self) -> io::Result<Vec<BlockDevice>> {
        if self.filesystem != Filesystem::Btrfs {
            return Ok(Vec::from_iter(BlockDevice::of_filesystem(self.device)?));
        }
        // Its device number is made up, and it may span several devices.
        match filesystem_uuid(self)? {
            Some(uuid) => BlockDevice::listed_in(format!("/sys/fs/btrfs/{uuid}/devices")),
            None => Ok(Vec::new()),
        }
    }
}

impl Target {
    pub fn open(path: &Path) -> Result<Self> {
        Self::try_open(path)?
            .ok_or_else(|| Error::unsuitable(path, "is neither a folder nor a block device"))
    }

    /// Follows links. Gives `None` for any other type of file, without really opening it: that
    /// could block on a FIFO or set off a character device.
    pub fn try_open(path: &Path) -> Result<Option<Self>> {
        let open = format!("open {path:?}");
        let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            .trying_to(&open)?;
        let stat = rustix::fs::fstat(&handle).trying_to(&open)?;
        Ok(match FileType::from_raw_mode(stat.st_mode) {
            FileType::BlockDevice => Some(Self::Device(Device {
                file: reopen(&handle, OFlags::RDONLY).trying_to(&open)?.into(),
                path: path_of(&handle).trying_to(&open)?,
                sysfs: BlockDevice::numbered(stat.st_rdev)
                    .trying_to(format_args!("find {path:?} in /sys"))?,
            })),
            FileType::Directory => {
                let fd = reopen(&handle, OFlags::RDONLY).trying_to(&open)?;
                Some(Self::Folder(Folder::new(fd).trying_to(format_args!("locate {path:?}"))?))
            }
            _ => None,
        })
    }

    /// The device's number, or that of the folder's filesystem.
    pub fn number(&self) -> Dev {
        match self {
            Self::Device(device) => device.sysfs.number,
            Self::Folder(folder) => folder.device,
        }
    }
}

/// A path that leads to this very descriptor's file, whatever has been renamed since.
pub fn proc_path(fd: impl AsFd) -> String {
    format!("/proc/thread-self/fd/{}", fd.as_fd().as_raw_fd())
}

pub fn path_of(fd: impl AsFd) -> io::Result<PathBuf> {
    std::fs::read_link(proc_path(&fd))
}

pub fn reopen(fd: impl AsFd, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(proc_path(&fd), flags | OFlags::CLOEXEC, Mode::empty())
}

/// Keeps other erasers out until the returned descriptor, and every copy of it, is closed.
pub fn lock(fd: impl AsFd) -> Result<OwnedFd> {
    let lock = reopen(fd, OFlags::RDONLY).trying_to("lock the disk")?;
    match patiently(|| rustix::fs::flock(&lock, FlockOperation::NonBlockingLockExclusive)) {
        Err(Errno::WOULDBLOCK) => Err(Error::InUse(Use::Locked)),
        result => result.map(|()| lock).trying_to("lock the disk"),
    }
}

/// Like [`lock`], but waits for udev. Its lock is shared, and an eraser's never is.
pub fn lock_device(device: &Device, control: &Control) -> Result<OwnedFd> {
    let is_free_or_shared = || {
        let probe = reopen(&device.file, OFlags::RDONLY);
        probe.and_then(|fd| rustix::fs::flock(fd, FlockOperation::NonBlockingLockShared)).is_ok()
    };
    let deadline = Instant::now() + UDEV_TIMEOUT;
    loop {
        match lock(&device.file) {
            Err(Error::InUse(_)) if is_free_or_shared() && Instant::now() < deadline => {
                control.proceed()?;
            }
            result => return result,
        }
    }
}

/// Tries again for a short while, as long as the answer is "busy".
pub fn patiently<T>(mut attempt: impl FnMut() -> rustix::io::Result<T>) -> rustix::io::Result<T> {
    let deadline = Instant::now() + BRIEF_WAIT;
    loop {
        match attempt() {
            Err(Errno::BUSY | Errno::WOULDBLOCK) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(20));
            }
            result => return result,
        }
    }
}
