//! Zeroing only the places by which a device's contents are recognised.

use std::ops::Range;

use super::medium::{BLOCK, Buffer, Medium, REQUEST, pieces};
use super::readback::{find_data, not_zero};
use crate::{Action, Check, Control, Identity, Report, Result};

/// Covers partition tables, superblocks, LVM and ZFS labels, and LUKS headers with their keys.
const HEAD: u64 = 16 << 20;
/// Covers the backup GPT, and RAID and ZFS labels.
const TAIL: u64 = 4 << 20;
/// Btrfs keeps spare superblocks at 64 MiB and 256 GiB, and Ceph spare labels at the others.
const SPARE_COPIES: [u64; 6] = [64 << 20, 1 << 30, 10 << 30, 100 << 30, 256 << 30, 1000 << 30];

pub fn erase(medium: &dyn Medium, identity: Identity, control: &Control) -> Result<Report> {
    let ranges = ranges(medium.size());
    let bytes = ranges.iter().map(|range| range.end - range.start).sum();
    control.update().total = bytes;
    control.begin_destruction()?;
    let mut zeros = Buffer::new(REQUEST);
    for range in ranges.iter().flat_map(|it| pieces(it.clone(), control.request_size(REQUEST))) {
        control.throttle(range.end - range.start)?;
        medium.write_at(zeros.sized_for(&range), range.start)?;
        control.update().done += range.end - range.start;
    }
    medium.sync()?;
    match find_data(medium, ranges, control)? {
        Some(offset) => Err(not_zero(offset)),
        None => {
            Ok(Report { bytes, ..Report::new(identity, Action::Signatures, Check::Signatures) })
        }
    }
}

fn ranges(size: u64) -> Vec<Range<u64>> {
    let head = 0..size.min(HEAD);
    let tail = (size.saturating_sub(TAIL) / BLOCK * BLOCK).max(head.end)..size;
    let copies = SPARE_COPIES.into_iter().filter(|&start| start < tail.start);
    copies.map(|start| start..start + BLOCK).chain([head, tail.clone()]).collect()
}
