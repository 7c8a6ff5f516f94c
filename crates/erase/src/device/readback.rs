//! Reading a device to find bytes that are not zero.

use std::ops::Range;

use super::medium::{BLOCK, Buffer, Medium, REQUEST, pieces, random_block};
use crate::{Control, Error, Result, Verification};

/// Partition tables, superblocks and RAID labels lie within this distance of an end.
const END: u64 = 1 << 20;
const SAMPLES: u64 = 1024;
/// On a small device, the samples stop short of becoming a full read.
const MIN_STRIDE: u64 = 4 << 20;

static ZEROS: [u8; BLOCK as usize] = [0; BLOCK as usize];

/// The offset of a byte that is not zero, among those that `verification` reads.
pub fn look_for_data(
    medium: &dyn Medium,
    verification: Verification,
    control: &Control,
) -> Result<Option<u64>> {
    match verification {
        Verification::Sampled => find_data(medium, samples(medium.size()), control),
        Verification::Full => find_data_anywhere(medium, control),
    }
}

/// The offset of the first byte that is not zero. Counts towards the progress.
pub fn find_data_anywhere(medium: &dyn Medium, control: &Control) -> Result<Option<u64>> {
    let requests = pieces(0..medium.size(), control.request_size(REQUEST));
    let counted = requests.inspect(|range| control.update().done += range.end - range.start);
    find_data(medium, counted, control)
}

/// Both ends, and one random block from each of many equal stretches.
pub fn samples(size: u64) -> impl Iterator<Item = Range<u64>> {
    let stride = (size / SAMPLES).next_multiple_of(BLOCK).max(MIN_STRIDE);
    let ends = [0..size.min(END), size.saturating_sub(END) / BLOCK * BLOCK..size];
    ends.into_iter().chain(pieces(0..size, stride).map(|stretch| random_block(&stretch)))
}

/// The offset of the first byte in `ranges` that is not zero.
pub fn find_data(
    medium: &dyn Medium,
    ranges: impl IntoIterator<Item = Range<u64>>,
    control: &Control,
) -> Result<Option<u64>> {
    let mut buffer = Buffer::new(REQUEST);
    for range in ranges.into_iter().flat_map(|range| pieces(range, REQUEST)) {
        control.throttle(range.end - range.start)?;
        let bytes = buffer.sized_for(&range);
        medium.read_at(bytes, range.start)?;
        if !is_zero(bytes) {
            return Ok(bytes.iter().position(|&byte| byte != 0).map(|at| range.start + at as u64));
        }
    }
    Ok(None)
}

pub fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(ZEROS.len()).all(|chunk| chunk == &ZEROS[..chunk.len()])
}

pub fn not_zero(offset: u64) -> Error {
    Error::VerificationFailed(format!("byte {offset} does not read as zero"))
}
