//! A quick look for signatures.

use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::OFlags;

use super::medium::{Direct, Medium};
use super::readback::{find_data, samples};
use crate::target::Device;
use crate::{Control, Result};

/// Whether both ends of the device at `path` read as zeros. Partition tables and signatures lie there.
///
/// A disk whose identity is not `identity` gives an error.
pub fn has_clean_ends(path: &Path, identity: &str) -> Result<bool> {
    let device = &Device::open_confirmed(path, identity)?;
    super::refuse_if_absent(device)?;
    let medium = Direct::open(device, device.file.as_fd(), OFlags::RDONLY)?;
    // The samples start with the ends.
    Ok(find_data(&medium, samples(medium.size()).take(2), &Control::default())?.is_none())
}
