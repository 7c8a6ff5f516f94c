//! One stretch of one pass over a device: as much as gets done before a deadline.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use super::medium::{BLOCK, Buffer, Medium, Offload, REQUEST, pieces, random_block};
use super::readback::is_zero;
use crate::error::Context;
use crate::{Control, Error, Result};

/// A second request keeps the device busy while the first is being prepared.
const WRITERS: usize = 2;
/// An offloaded request cannot be interrupted, so each should take under a second.
const WRITE_ZEROES_REQUEST: u64 = 128 << 20;
const DISCARD_REQUEST: u64 = 1 << 30;
/// Bytes written between markers. Each costs a hard disk a few rotations.
const MARKER_STRIDE: u64 = 256 << 20;
pub const MARKER_BYTE: u8 = 0xA5;

/// Samples of a mostly blank device would read as zeros even if it ignored every request. So
/// markers are written and read back first, and have to be gone afterwards.
pub struct Stretch<'a> {
    pub medium: &'a dyn Medium,
    pub control: &'a Control,
    pub deadline: Instant,
}

impl Stretch<'_> {
    /// Writes from `offset` on. Even on failure, everything before the new `offset` is written.
    pub fn write(&self, offset: &mut u64, random: bool) -> Result<()> {
        let (size, length) = (self.medium.size(), self.control.request_size(REQUEST));
        let (next, first_gap) = (AtomicU64::new(*offset), AtomicU64::new(size));
        let stop = AtomicBool::new(false);
        let writer = || {
            let mut buffer = Buffer::new(length);
            // The bytes need only defeat compression and deduplication: zeros follow them.
            let mut generator = fastrand::Rng::new();
            while !stop.load(Relaxed) {
                let start = next.fetch_add(length, Relaxed);
                if start >= size {
                    break;
                }
                let bytes = buffer.sized_for(&(start..size.min(start + length)));
                if random {
                    generator.fill(bytes);
                }
                let written = self.write_one(bytes, start);
                if written.is_err() || Instant::now() >= self.deadline {
                    stop.store(true, Relaxed);
                }
                written.inspect_err(|_| _ = first_gap.fetch_min(start, Relaxed))?;
            }
            Ok(())
        };
        let result = std::thread::scope(|scope| {
            let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, writer).ok();
            let others: Vec<_> = (1..WRITERS).filter_map(spawn).collect();
            let join = |other: std::thread::ScopedJoinHandle<_>| {
                other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            others.into_iter().map(join).fold(writer(), Result::and)
        });
        *offset = next.into_inner().min(first_gap.into_inner());
        result
    }

    fn write_one(&self, bytes: &[u8], start: u64) -> Result<()> {
        self.control.throttle(bytes.len() as u64)?;
        let range = start..start + bytes.len() as u64;
        let is_marked =
            start % MARKER_STRIDE < bytes.len() as u64 || range.end == self.medium.size();
        let marker = is_marked.then(|| random_block(&range));
        if let Some(marker) = &marker {
            self.plant(marker)?;
        }
        self.medium.write_at(bytes, start)?;
        if let Some(marker) = &marker {
            let within = (marker.start - start) as usize..(marker.end - start) as usize;
            self.expect(&bytes[within], marker.start)?;
        }
        self.control.update().done += bytes.len() as u64;
        Ok(())
    }

    /// Like [`write`](Self::write), but only over the blocks that hold data, and all of them are
    /// read back. The others are left alone, so a thin volume takes no new space from its pool.
    pub fn write_over_data(&self, offset: &mut u64, random: bool) -> Result<()> {
        let length = self.control.request_size(REQUEST);
        let (mut old, mut new) = (Buffer::new(length), Buffer::new(length));
        for range in pieces(*offset..self.medium.size(), length) {
            self.control.throttle(range.end - range.start)?;
            let found = old.sized_for(&range);
            let start = range.start;
            self.medium.read_at(found, start)?;
            for data in blocks_with_data(found, start) {
                let bytes = new.sized_for(&data);
                if random {
                    fastrand::fill(bytes);
                }
                self.control.throttle(2 * bytes.len() as u64)?;
                self.store(bytes, data.start)?;
            }
            *offset = range.end;
            self.control.update().done += range.end - range.start;
            if Instant::now() >= self.deadline {
                break;
            }
        }
        Ok(())
    }

    /// Has the device clear itself from `offset` on.
    pub fn offload(&self, offset: &mut u64, offload: Offload) -> Result<()> {
        let length = match offload {
            Offload::Discard => DISCARD_REQUEST,
            Offload::WriteZeroes => self.control.request_size(WRITE_ZEROES_REQUEST),
        };
        for range in pieces(*offset..self.medium.size(), length) {
            let covered = range.end - range.start;
            self.control.throttle(if offload == Offload::Discard { BLOCK } else { covered })?;
            self.clear_marked(offload, &range)?;
            *offset = range.end;
            self.control.update().done += covered;
            if Instant::now() >= self.deadline {
                break;
            }
        }
        Ok(())
    }

    fn clear_marked(&self, offload: Offload, range: &Range<u64>) -> Result<()> {
        // A device skips the edges of a range that is not aligned to its own, larger blocks.
        let first = range.start..range.end.min(range.start + BLOCK);
        let last = (range.end - 1) / BLOCK * BLOCK..range.end;
        let markers = [first, random_block(range), last];
        markers.iter().try_for_each(|marker| self.plant(marker))?;
        self.medium
            .offload(offload, range.clone())
            .trying_to(format_args!("clear from byte {}", range.start))?;
        let mut zeros = Buffer::new(BLOCK);
        markers.iter().try_for_each(|marker| self.expect(zeros.sized_for(marker), marker.start))
    }

    pub fn plant(&self, marker: &Range<u64>) -> Result<()> {
        let mut buffer = Buffer::new(BLOCK);
        let bytes = buffer.sized_for(marker);
        bytes.fill(MARKER_BYTE);
        self.store(bytes, marker.start)
    }

    /// Writes, and reads back.
    fn store(&self, bytes: &[u8], start: u64) -> Result<()> {
        self.medium.write_at(bytes, start)?;
        self.expect(bytes, start)
    }

    fn expect(&self, written: &[u8], start: u64) -> Result<()> {
        let length = written.len() as u64;
        let mut buffer = Buffer::new(length);
        let found = buffer.sized_for(&(0..length));
        self.medium.read_at(found, start)?;
        if found == written {
            return Ok(());
        }
        let same =
            found.iter().zip(written).take_while(|(found, written)| found == written).count();
        let offset = start + same as u64;
        Err(Error::VerificationFailed(format!("the device left byte {offset} as it was")))
    }
}

/// The runs of blocks that are not all zeros, in `bytes` that were read at `start`.
fn blocks_with_data(bytes: &[u8], mut start: u64) -> Vec<Range<u64>> {
    let mut runs: Vec<Range<u64>> = Vec::new();
    for block in bytes.chunks(BLOCK as usize) {
        let end = start + block.len() as u64;
        if !is_zero(block) {
            match runs.last_mut() {
                Some(run) if run.end == start => run.end = end,
                _ => runs.push(start..end),
            }
        }
        start = end;
    }
    runs
}
