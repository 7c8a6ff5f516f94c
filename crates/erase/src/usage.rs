//! Whether something is using a block device.

use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use rustix::fs::{Dev, OFlags};
use rustix::io::Errno;

use crate::error::{Context, is_lack_of_descriptors};
use crate::mountinfo::Mount;
use crate::sysfs::{BlockDevice, if_there};
use crate::target::{Device, Target, reopen};
use crate::{Footprint, Result, Use, mountinfo};

/// Says why the block device at `path` is in use, if it is. A folder never is.
///
/// This claims the device for an instant, in which a `mount` or `mkfs` would fail. Do not call it
/// on a disk that is being handed to a pod.
pub fn in_use(path: &Path) -> Result<Option<Use>> {
    let Target::Device(device) = &Target::open(path)? else { return Ok(None) };
    if let Some(found) = visible_use(device)? {
        return Ok(Some(found));
    }
    match reopen(&device.file, OFlags::RDONLY | OFlags::EXCL) {
        Err(Errno::BUSY) => Ok(Some(Use::Exclusive)),
        result => result.map(|_| None).trying_to(format_args!("claim {:?}", device.path)),
    }
}

/// The uses that can be found without claiming the device itself.
pub fn visible_use(device: &Device) -> Result<Option<Use>> {
    let mounts = mountinfo::read().trying_to("read the mount table")?;
    let swaps = swap_devices().trying_to("read the list of swap space")?;
    for part in device.sysfs.with_partitions().trying_to("list the partitions")?.iter().rev() {
        let is_on_part = |mount: &&Mount| {
            mount.device == part.number
                || (mount.filesystem_type == "btrfs"
                    && device_at(Path::new(&mount.source)) == Some(part.number))
        };
        if let Some(mount) = mounts.iter().find(is_on_part) {
            return Ok(Some(Use::Mounted { device: part.name(), at: mount.mount_point.clone() }));
        }
        if swaps.contains(&part.number) {
            return Ok(Some(Use::Swap { device: part.name() }));
        }
        if let Some(holder) = part.holders().trying_to("list what is built on the device")?.first()
        {
            return Ok(Some(Use::Held { device: part.name(), holder: holder.name() }));
        }
    }
    use_through_other_device(&device.sysfs, &mounts)
        .trying_to("look for devices that share the storage")
}

/// A loop device does not claim what it is built on, and neither does a second path to a disk.
/// The kubelet keeps a loop device on every raw block volume that a pod is using.
fn use_through_other_device(device: &BlockDevice, mounts: &[Mount]) -> io::Result<Option<Use>> {
    let footprint = Footprint::of_device(device, mounts)?;
    let disk = device.whole_disk()?;
    for other in footprint.neighbours()? {
        let theirs = if_there(Footprint::of_device(&other, mounts))?;
        if other == disk || !theirs.is_some_and(|it| footprint.covers_part_of(&it)) {
            continue;
        }
        if other.is_attached_loop()?
            && !footprint.passes_through(&other)
            && let Some(number) = if_there(other.loop_backing())?.and_then(|it| it.device)
            && let Some(backing) = if_there(BlockDevice::numbered(number))?
        {
            return Ok(Some(Use::Held { device: backing.name(), holder: other.name() }));
        }
        match other.open(OFlags::RDONLY | OFlags::EXCL) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                return Ok(Some(Use::Aliased { alias: other.name() }));
            }
            Err(error) if is_lack_of_descriptors(&error) => return Err(error),
            // A path to the disk that has failed cannot be opened by anyone else either.
            _ => {}
        }
    }
    Ok(None)
}

fn swap_devices() -> io::Result<Vec<Dev>> {
    // The file is absent from a kernel without swap.
    let table = if_there(std::fs::read("/proc/swaps"))?.unwrap_or_default();
    Ok(table
        .split(|&byte| byte == b'\n')
        .filter_map(|line| line.split(u8::is_ascii_whitespace).next())
        .filter_map(|path| device_at(Path::new(&mountinfo::unescape(path))))
        .collect())
}

fn device_at(path: &Path) -> Option<Dev> {
    let metadata = path.metadata().ok()?;
    metadata.file_type().is_block_device().then(|| metadata.rdev())
}
