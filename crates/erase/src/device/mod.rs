//! Erasing a block device.

mod backing;
mod command;
mod ends;
mod medium;
pub mod nvme;
mod overwrite;
mod passes;
mod readback;
mod signatures;

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Advice, OFlags};
use rustix::io::Errno;

pub use self::backing::Backing;
pub use self::ends::has_clean_ends;
pub use self::medium::Buffer;
use self::medium::{Direct, Medium};
use crate::error::Context;
use crate::target::{Device, lock_device, patiently, reopen};
use crate::usage::visible_use;
use crate::{
    Action, Check, Control, Error, Finished, Identity, Method, Options, Reach, Report, Request,
    Result, Use, sys,
};

/// The sole right to a device. The lock is needed besides the exclusive descriptor because that
/// has to be closed while an external command runs.
pub struct Claim {
    exclusive: OwnedFd,
    lock: OwnedFd,
}

pub fn claim(device: &Device, identity: &Identity, control: &Control) -> Result<Claim> {
    let refuse_if_used = || visible_use(device)?.map_or(Ok(()), |found| Err(Error::InUse(found)));
    refuse_if_used()?;
    if device.sysfs.number_in("ro").trying_to("tell whether the device is read-only")? == Some(1) {
        return Err(Error::unsuitable(&device.path, "is read-only"));
    }
    refuse_if_absent(device)?;
    let lock = lock_device(device, control)?;
    let exclusive = match patiently(|| reopen(&device.file, OFlags::RDONLY | OFlags::EXCL)) {
        Err(Errno::BUSY) => return Err(Error::InUse(Use::Exclusive)),
        result => result.trying_to(format_args!("claim {:?}", device.path))?,
    };
    // Both may have changed while waiting.
    Identity::of_device(device, exclusive.as_fd())?.must_be(Some(&identity.id))?;
    refuse_if_used()?;
    Ok(Claim { exclusive, lock })
}

pub fn erase(
    device: &Device,
    identity: Identity,
    request: &Request,
    options: Options,
    control: &Control,
) -> Result<Finished> {
    let claim = claim(device, &identity, control)?;
    control.proceed()?;
    // A tenant's unwritten pages would otherwise land on top of the zeros.
    let settle = || forget_partitions(device).and_then(|()| forget_cached_pages(&device.file));
    let open = || Direct::open(device, claim.exclusive.as_fd(), OFlags::RDWR);
    let finished = if let Some(how) = options.drive_erase {
        let (drive, order) = nvme::prepare(device, how)?;
        let medium = open()?;
        nvme::Erasure { drive: &drive, order, medium: &medium, identity, request, control }
            .run(&settle)?
    } else if let Method::Command(argv) = &request.method {
        settle()?;
        drop(claim.exclusive);
        let output = command::run(argv, device, claim.lock, control)?;
        forget_cached_pages(&device.file)?;
        let report = Report { output, ..Report::new(identity, Action::Command, Check::None) };
        return Ok(Finished::new(report, Reach::Unknown));
    } else {
        settle()?;
        write(&open()?, identity, request, control)?
    };
    settle()?;
    Ok(finished)
}

fn write(
    medium: &dyn Medium,
    identity: Identity,
    request: &Request,
    control: &Control,
) -> Result<Finished> {
    if request.method == Method::Signatures {
        return Ok(Finished::new(signatures::erase(medium, identity, control)?, Reach::Unknown));
    }
    let (report, backing) = (passes::erase(medium, identity, request, control)?, medium.backing());
    let is_spared = backing.spares_blank_blocks(request);
    let wrote_all = matches!(report.action, Action::Zero | Action::Shred(_)) && !is_spared;
    let warning = backing.warning().filter(|_| !is_spared && report.action != Action::Discard);
    let reach = if wrote_all { Reach::Overwritten } else { Reach::Unmapped };
    Ok(Finished::new(report, reach).noting(warning))
}

pub fn is_clean(device: &Device, control: &Control) -> Result<bool> {
    refuse_if_absent(device)?;
    let medium = Direct::open(device, device.file.as_fd(), OFlags::RDONLY)?;
    control.update().total = medium.size();
    Ok(readback::find_data_anywhere(&medium, control)?.is_none())
}

/// A detached loop device or an empty drive would pass every check.
fn refuse_if_absent(device: &Device) -> Result<()> {
    match sys::device_size(&device.file).trying_to("measure the device")? {
        0 => Err(Error::unsuitable(&device.path, "has no storage attached")),
        _ => Ok(()),
    }
}

/// Each partition has a cache of its own, and would outlive the table that described it.
fn forget_partitions(device: &Device) -> Result<()> {
    for child in device.sysfs.partitions().trying_to("list the partitions")? {
        let Some(partition) = child.as_partition().trying_to("list the partitions")? else {
            continue;
        };
        match patiently(|| sys::forget_partition(&device.file, partition.number)) {
            Err(Errno::NXIO) => {}
            Err(Errno::BUSY) => {
                return Err(Error::InUse(Use::PartitionOpen { device: child.name() }));
            }
            result => result.trying_to(format_args!("drop the partition {}", child.name()))?,
        }
    }
    Ok(())
}

fn forget_cached_pages(device: &File) -> Result<()> {
    device.sync_all().trying_to("flush the device")?;
    match sys::drop_cached_pages(device) {
        // The ioctl needs CAP_SYS_ADMIN.
        Err(Errno::ACCESS) => rustix::fs::fadvise(device, 0, None, Advice::DontNeed),
        result => result,
    }
    .trying_to("drop the device's cached pages")
}
