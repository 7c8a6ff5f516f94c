//! Uncached I/O on a device, behind a trait so that tests can supply a device that lies.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, OFlags};

use super::Backing;
use crate::error::Context;
use crate::target::{Device, reopen};
use crate::{Result, sys};

/// A multiple of every sector size. Requests start at a multiple of it.
pub const BLOCK: u64 = 64 << 10;
/// Large enough for the cost of a request not to matter.
pub const REQUEST: u64 = 4 << 20;

/// Work that a device can do without being sent the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offload {
    Discard,
    WriteZeroes,
}

pub trait Medium: Sync {
    fn size(&self) -> u64;
    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write(&self, buffer: &[u8], offset: u64) -> io::Result<()>;
    fn backing(&self) -> Backing;
    fn supports(&self, offload: Offload) -> bool;
    fn offload(&self, offload: Offload, range: Range<u64>) -> io::Result<()>;
    fn flush(&self) -> io::Result<()>;

    /// Whether writing where it holds no data takes space from a pool that other volumes need.
    fn is_thin(&self) -> bool {
        self.backing() == Backing::Thin
    }
}

/// The same calls, with errors that say what failed and where.
impl dyn Medium + '_ {
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.read(buffer, offset).trying_to(format_args!("read at byte {offset}"))
    }

    pub fn write_at(&self, buffer: &[u8], offset: u64) -> Result<()> {
        self.write(buffer, offset).trying_to(format_args!("write at byte {offset}"))
    }

    pub fn sync(&self) -> Result<()> {
        self.flush().trying_to("flush the device")
    }
}

pub struct Direct<'a> {
    device: &'a Device,
    file: File,
    size: u64,
    backing: Backing,
}

impl<'a> Direct<'a> {
    pub fn open(device: &'a Device, fd: BorrowedFd, access: OFlags) -> Result<Self> {
        let file = reopen(fd, access | OFlags::DIRECT)
            .trying_to(format_args!("open {:?} for direct I/O", device.path))?;
        let size = sys::device_size(&file).trying_to("measure the device")?;
        let sector = rustix::fs::ioctl_blksszget(&file).trying_to("read the sector size")?;
        // Part of a sector at the end can be neither written nor read, by anyone.
        let size = size - size.checked_rem(sector.into()).unwrap_or(0);
        // Not knowing this must stop an erasure, which could otherwise leave data in the pool.
        let is_thin = device.sysfs.is_thin().trying_to("tell whether the device is thin")?;
        let backing = if is_thin { Backing::Thin } else { Backing::of(&device.sysfs) };
        Ok(Self { device, file: file.into(), size, backing })
    }
}

impl Medium for Direct<'_> {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset)
    }

    fn write(&self, buffer: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(buffer, offset)
    }

    fn backing(&self) -> Backing {
        self.backing
    }

    fn supports(&self, offload: Offload) -> bool {
        let limit = match offload {
            Offload::Discard => "queue/discard_max_bytes",
            Offload::WriteZeroes => "queue/write_zeroes_max_bytes",
        };
        let bytes = self.device.sysfs.whole_disk().and_then(|disk| disk.number_in(limit));
        bytes.is_ok_and(|bytes| bytes > Some(0))
    }

    fn offload(&self, offload: Offload, range: Range<u64>) -> io::Result<()> {
        Ok(match offload {
            Offload::Discard => sys::discard(&self.file, range),
            // The same command, but it lets the device unmap.
            Offload::WriteZeroes if self.backing == Backing::Sparse => {
                let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                rustix::fs::fallocate(&self.file, mode, range.start, range.end - range.start)
            }
            Offload::WriteZeroes => sys::zero_out(&self.file, range),
        }?)
    }

    fn flush(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}

/// Memory that is aligned for direct I/O. It starts as zeros.
pub struct Buffer(Vec<u8>);

impl Buffer {
    pub fn new(capacity: u64) -> Self {
        Self(vec![0; (capacity + BLOCK) as usize])
    }

    /// As many bytes as `range` has, which must be within the capacity.
    pub fn sized_for(&mut self, range: &Range<u64>) -> &mut [u8] {
        let start = self.0.as_ptr().addr().wrapping_neg() % BLOCK as usize;
        &mut self.0[start..][..(range.end - range.start) as usize]
    }
}

/// Splits a range into pieces of at most `length` bytes.
pub fn pieces(range: Range<u64>, length: u64) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    range.step_by(length as usize).map(move |start| start..end.min(start + length))
}

/// One block of `range`, chosen at random.
pub fn random_block(range: &Range<u64>) -> Range<u64> {
    let start =
        range.start + fastrand::u64(..(range.end - range.start).div_ceil(BLOCK).max(1)) * BLOCK;
    start..range.end.min(start + BLOCK)
}
