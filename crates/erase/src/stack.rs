//! RAID arrays and volume groups that a tenant made on a device, and that the node then activated.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::error::Context;
use crate::sysfs::BlockDevice;
use crate::target::{Device, Target, lock_device, patiently};
use crate::{Control, Error, Result, Use, sys};

/// A device whose data is due to be erased, and its [`Identity::id`](crate::Identity::id).
pub type Released<'a> = (&'a Path, &'a str);

/// Stops the md arrays and LVM volumes that are built on `disk`, so that it can be erased. No data
/// is changed.
///
/// It is [`Use::Held`] if one of them is open, or reaches a device that is neither `disk` nor one
/// of `others`; or if something else is built on the disk.
pub fn deactivate(disk: Released, others: &[Released], control: &Control) -> Result<()> {
    let open = |(path, identity): Released| Device::open_confirmed(path, identity);
    let device = open(disk)?;
    // udev would otherwise assemble them again, if it is still handling the disk's last change.
    let _lock = lock_device(&device, control)?;
    // One that cannot be opened, or is another disk by now, does not count.
    let others = others.iter().filter_map(|&other| open(other).ok());
    let released: Vec<_> = others.map(|other| other.sysfs).chain([device.sysfs.clone()]).collect();
    let held = |holder: &BlockDevice| {
        Error::InUse(Use::Held { device: device.sysfs.name(), holder: holder.name() })
    };

    let mut layers = Vec::new();
    for holder in built_on(&device.sysfs).trying_to(LOOK)? {
        let layer = Layer::of(&holder).trying_to(LOOK)?.ok_or_else(|| held(&holder))?;
        for part in layer.whole(&holder).trying_to(LOOK)? {
            if !lies_on(&part, &released).trying_to(LOOK)? {
                return Err(held(&holder));
            }
        }
        layers.push((holder, layer));
    }
    for (holder, layer) in layers {
        control.proceed()?;
        match patiently(|| layer.stop(&holder)) {
            Err(Errno::BUSY) => return Err(held(&holder)),
            result => result.trying_to(format_args!("deactivate {}", holder.name()))?,
        }
    }
    Ok(())
}

/// The shell command with which an admin can stop the md arrays and LVM volumes that are built on
/// the device at `path`, if there are any.
pub fn deactivation_command(path: &Path) -> Result<Option<String>> {
    let Target::Device(device) = Target::open(path)? else { return Ok(None) };
    let mut commands = Vec::new();
    for holder in built_on(&device.sysfs).trying_to(LOOK)? {
        let command = match Layer::of(&holder).trying_to(LOOK)? {
            Some(Layer::Array) => format!("mdadm --stop /dev/{}", holder.name()),
            // Not by name: a tenant can give its group the name of one of the node's.
            Some(Layer::Volume { group, .. }) => {
                let parts = [0..6, 6..10, 10..14, 14..18, 18..22, 22..26, 26..GROUP_UUID_LENGTH];
                let uuid = parts.map(|part| &group[part]).join("-");
                format!("vgchange --activate n --select vg_uuid={uuid}")
            }
            None => continue,
        };
        if !commands.contains(&command) {
            commands.push(command);
        }
    }
    Ok((!commands.is_empty()).then(|| commands.join(" && ")))
}

const LOOK: &str = "find what is built on the device";
const GROUP_UUID_LENGTH: usize = 32;

enum Layer {
    Array,
    /// `uuid` is device-mapper's, which starts with that of the volume `group`.
    Volume {
        uuid: String,
        group: String,
    },
}

impl Layer {
    fn of(device: &BlockDevice) -> io::Result<Option<Self>> {
        if device.text("md/array_state")?.is_some() {
            return Ok(Some(Self::Array));
        }
        let uuid = device.text("dm/uuid")?.unwrap_or_default();
        let group = uuid.strip_prefix("LVM-").and_then(|rest| rest.get(..GROUP_UUID_LENGTH));
        let group = group.filter(|group| group.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        Ok(group.map(|group| Self::Volume { uuid: uuid.clone(), group: group.to_owned() }))
    }

    /// The array, or every active volume of the group.
    fn whole(&self, device: &BlockDevice) -> io::Result<Vec<BlockDevice>> {
        let mut all = vec![device.clone()];
        let Self::Volume { group: own, .. } = self else { return Ok(all) };
        for other in BlockDevice::listed_in("/sys/block")? {
            if matches!(Self::of(&other)?, Some(Self::Volume { group, .. }) if group == *own) {
                all.push(other);
            }
        }
        Ok(all)
    }

    /// The kernel answers "busy" if it is open.
    fn stop(&self, device: &BlockDevice) -> rustix::io::Result<()> {
        let errno = |error| Errno::from_io_error(&error).unwrap_or(Errno::NOENT);
        match self {
            Self::Array => {
                sys::stop_array(device.open(OFlags::RDONLY | OFlags::EXCL).map_err(errno)?)
            }
            Self::Volume { uuid, .. } => {
                sys::remove_mapping(File::open("/dev/mapper/control").map_err(errno)?, uuid)
            }
        }
    }
}

/// Everything above the device, each after all that is built on it.
fn built_on(device: &BlockDevice) -> io::Result<Vec<BlockDevice>> {
    let mut ordered = Vec::new();
    for part in device.with_partitions()? {
        for holder in part.holders()? {
            for found in built_on(&holder)?.into_iter().chain([holder]) {
                if !ordered.contains(&found) {
                    ordered.push(found);
                }
            }
        }
    }
    Ok(ordered)
}

fn lies_on(device: &BlockDevice, released: &[BlockDevice]) -> io::Result<bool> {
    let disk = device.whole_disk()?;
    if released.contains(device) || released.contains(&disk) {
        return Ok(true);
    }
    let members = disk.members()?;
    for member in &members {
        if !lies_on(member, released)? {
            return Ok(false);
        }
    }
    Ok(!members.is_empty())
}
