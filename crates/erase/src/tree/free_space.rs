//! Zeroing or discarding the free blocks of a filesystem that has been emptied.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::device::{Backing, Buffer};
use crate::error::Context;
use crate::place::Location;
use crate::sysfs::BlockDevice;
use crate::target::{Filesystem, Folder};
use crate::{Control, Error, Finished, FreeSpace, Reach, Report, Result, sys};

const LARGEST_WRITE: u64 = 4 << 20;
const SMALLEST_WRITE: u64 = 1 << 10;
/// Written pages count towards a container's memory until they are flushed.
const FLUSH_AFTER: u64 = 32 << 20;
/// A filesystem may refuse a file, or a discard that cannot be interrupted, of a larger size.
const STRETCH: u64 = 256 << 30;
/// More than a device discards at once, so that its middle is not on an edge.
const PROBE: u64 = 4 << 20;
const PROBE_BYTE: u8 = 0xA5;
const SECTOR: u64 = 4096;

pub struct Treated {
    how: FreeSpace,
    /// A block that was written, freed and discarded then read as zeros on the device.
    is_proven: bool,
    notes: Vec<Option<String>>,
}

/// What the filesystem and its devices allow.
struct Means {
    can_zero: bool,
    can_discard: bool,
    backing: Backing,
}

impl Means {
    fn of(folder: &Folder) -> io::Result<Self> {
        let devices = folder.devices()?;
        let mut can_discard = !devices.is_empty();
        for device in &devices {
            can_discard &= device.whole_disk()?.number_in("queue/discard_max_bytes")? > Some(0);
        }
        let backing = devices.first().map_or(Backing::Hidden, Backing::of);
        // Other filesystems may compress the zeros, or write them elsewhere.
        let is_plain = matches!(folder.filesystem, Filesystem::Ext | Filesystem::Xfs);
        // A sparse file loses the old blocks by a discard. A thin pool would only hand them on.
        let would_fill = backing == Backing::Thin || (backing == Backing::Sparse && can_discard);
        Ok(Self { can_zero: is_plain && !would_fill, can_discard, backing })
    }
}

/// Refuses before anything is removed.
pub fn check(folder: &Folder, location: &Location, how: FreeSpace) -> Result<()> {
    let means = Means::of(folder).trying_to("look at the filesystem's devices")?;
    let reason = if !location.place.is_whole_filesystem() {
        "shares its filesystem, whose free space is not its own; do without free-space"
    } else if how == FreeSpace::Zero
        && !matches!(folder.filesystem, Filesystem::Ext | Filesystem::Xfs)
    {
        "is neither ext4 nor XFS, which free-space zero needs"
    } else if !means.can_zero && !means.can_discard {
        "takes no discards, and its free space cannot safely be zeroed; do without free-space"
    } else {
        return Ok(());
    };
    Err(Error::unsuitable(&folder.path, reason))
}

pub fn caution(folder: &Folder, how: FreeSpace) -> Option<String> {
    let means = Means::of(folder).ok()?;
    means
        .backing
        .warning()
        .filter(|_| means.can_zero && (how == FreeSpace::Zero || !means.can_discard))
}

pub fn treat(folder: &Folder, asked: FreeSpace, control: &Control) -> Result<Treated> {
    let means = Means::of(folder).trying_to("look at the filesystem's devices")?;
    let is_proven = means.can_discard && discard(folder, control)?;
    let doubt = "the device was not seen to discard to zeros";
    if !means.can_zero || (is_proven && asked == FreeSpace::Discard) {
        let spared = "zeros would fill the thin storage below, so its free space was discarded";
        let notes = vec![
            (asked == FreeSpace::Zero).then(|| spared.into()),
            (!is_proven).then(|| doubt.into()),
        ];
        return Ok(Treated { how: FreeSpace::Discard, is_proven, notes });
    }
    zero(folder, control)?;
    // This gives thin storage its blocks back.
    let is_proven = means.can_discard && discard(folder, control)?;
    let reserve = format!("{doubt}, so the free blocks that no file can get may hold data");
    let notes = vec![(!is_proven).then_some(reserve), means.backing.warning()];
    Ok(Treated { how: FreeSpace::Zero, is_proven, notes })
}

impl Treated {
    pub fn after(self, report: Report) -> Finished {
        let method = format!("{}+{}", report.action, self.how);
        let reach = if self.is_proven { Reach::Unmapped } else { Reach::Unlinked };
        self.notes.into_iter().fold(Finished { report, method, reach }, Finished::noting)
    }
}

/// It has no name, so a crash leaves nothing behind.
fn scratch_file(folder: &Folder) -> Result<File> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let file = rustix::fs::openat(&folder.fd, c".", flags, Mode::empty());
    Ok(file.trying_to("create a file over the free space")?.into())
}

/// Closing a file would free its blocks only some time later.
fn free(folder: &Folder, files: &[File]) -> Result<()> {
    files.iter().try_for_each(|file| file.set_len(0)).trying_to("free the blocks again")?;
    rustix::fs::syncfs(&folder.fd).trying_to("flush the filesystem")
}

fn size_of(folder: &Folder) -> Result<u64> {
    let counts = rustix::fs::fstatvfs(&folder.fd).trying_to("measure the filesystem")?;
    Ok(counts.f_blocks.saturating_mul(counts.f_frsize))
}

fn zero(folder: &Folder, control: &Control) -> Result<()> {
    let size = size_of(folder)?;
    control.update().total = size;
    let (mut files, mut written, mut flushed) = (Vec::new(), 0, 0);
    let mut length = control.request_size(LARGEST_WRITE);
    let zeros = vec![0; length as usize];
    while length >= SMALLEST_WRITE && written < size {
        if written >= files.len() as u64 * STRETCH {
            files.push(scratch_file(folder)?);
        }
        let Some(mut file) = files.last() else { break };
        control.throttle(length)?;
        match file.write(&zeros[..length as usize]) {
            Ok(count @ 1..) => written += count as u64,
            Err(error) if error.kind() != io::ErrorKind::StorageFull => {
                return Err(Error::io("zero the free space", error));
            }
            _ => length /= 2,
        }
        if written - flushed >= FLUSH_AFTER {
            file.sync_data().trying_to("flush the zeros")?;
            flushed = written;
        }
        control.update().done = written;
    }
    files.iter().try_for_each(File::sync_data).trying_to("flush the zeros")?;
    control.update().done = size;
    free(folder, &files)
}

/// Returns whether discarded blocks were seen to read as zeros.
fn discard(folder: &Folder, control: &Control) -> Result<bool> {
    let (size, files) = (size_of(folder)?, [scratch_file(folder)?, scratch_file(folder)?]);
    let probe = Probe::write(folder, &files[0]);
    if folder.filesystem == Filesystem::Xfs {
        // XFS frees a removed file's blocks in the background, or when it runs out of space.
        match rustix::fs::fallocate(&files[1], FallocateFlags::empty(), 0, size) {
            Ok(()) | Err(Errno::NOSPC) => {}
            Err(error) => return Err(Error::io("have the removed files' blocks freed", error)),
        }
    }
    free(folder, &files)?;
    // The last stretch has no end: the size leaves out the filesystem's own blocks.
    let last =
        if folder.filesystem == Filesystem::Btrfs { 0 } else { size.saturating_sub(1) / STRETCH };
    for index in 0..=last {
        control.proceed()?;
        let end = if index == last { u64::MAX } else { (index + 1) * STRETCH };
        sys::trim(&folder.fd, index * STRETCH..end).trying_to("discard the free space")?;
    }
    Ok(probe.is_some_and(|probe| probe.reads_as(0)))
}

/// A place on the device that a file has just been seen at.
struct Probe {
    device: File,
    offset: u64,
}

impl Probe {
    /// `None` if the device cannot be read, or the filesystem does not say where its files are.
    fn write(folder: &Folder, mut file: &File) -> Option<Self> {
        let [device]: [BlockDevice; 1] = folder.devices().ok()?.try_into().ok()?;
        let device = device.open(OFlags::RDONLY | OFlags::DIRECT).ok()?.into();
        file.write_all(&vec![PROBE_BYTE; PROBE as usize]).and_then(|()| file.sync_all()).ok()?;
        let offset = (sys::first_extent(file).ok()?? + PROBE / 2) / SECTOR * SECTOR;
        Some(Self { device, offset }).filter(|probe| probe.reads_as(PROBE_BYTE))
    }

    fn reads_as(&self, byte: u8) -> bool {
        let mut buffer = Buffer::new(SECTOR);
        let found = buffer.sized_for(&(0..SECTOR));
        self.device.read_exact_at(found, self.offset).is_ok() && found.iter().all(|&it| it == byte)
    }
}
