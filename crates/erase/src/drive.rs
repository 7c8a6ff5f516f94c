//! The hardware below a device or folder, as its label would name it.

use std::io;
use std::path::Path;

use crate::Drive;
use crate::identifiers::serial_in;
use crate::sysfs::BlockDevice;
use crate::target::Target;

/// A hypervisor may say anything, and a report has little room.
const LONGEST_TEXT: usize = 80;
/// Loop devices can be stacked on each other's filesystems.
const DEEPEST_STACK: usize = 8;

impl Drive {
    /// The drive that holds `path`, through partitions, mappings and loop devices. Nothing is known
    /// if there are several, or if it cannot be read.
    pub fn below(path: &Path) -> Self {
        let devices = match Target::open(path) {
            Ok(Target::Device(device)) => vec![device.sysfs],
            Ok(Target::Folder(folder)) => folder.devices().unwrap_or_default(),
            Err(_) => Vec::new(),
        };
        Self::of(devices).unwrap_or_default()
    }

    fn of(mut devices: Vec<BlockDevice>) -> io::Result<Self> {
        for _ in 0..DEEPEST_STACK {
            let [device] = &devices[..] else { break };
            let disk = device.whole_disk()?;
            if disk.is_attached_loop()? {
                let backing = disk.loop_backing()?;
                let below =
                    BlockDevice::of_filesystem(backing.device.unwrap_or(backing.filesystem));
                devices = Vec::from_iter(below?);
                continue;
            }
            devices = disk.members()?;
            if devices.is_empty() {
                let serial = first_of(&disk, &["serial", "device/serial", "device/vpd_pg80"])?;
                return Ok(Self { model: first_of(&disk, &["device/model"])?, serial });
            }
        }
        Ok(Self::default())
    }
}

fn first_of(disk: &BlockDevice, attributes: &[&str]) -> io::Result<Option<String>> {
    for attribute in attributes {
        let value = disk.try_attribute(attribute)?.unwrap_or_default();
        let printable = serial_in(&value).iter().filter(|byte| matches!(byte, b' '..=b'~'));
        let text: String = printable.take(LONGEST_TEXT).map(|&byte| char::from(byte)).collect();
        if !text.is_empty() {
            return Ok(Some(text));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drive_is_named_without_padding_headers_or_control_characters() {
        let files = [("device/model", "ST4000\x1b NM  "), ("device/vpd_pg80", "Z1Z0 ")];
        let (_sysfs, disk) = BlockDevice::stand_in(&files);
        let drive = Drive::of(vec![disk.clone()]).unwrap();
        assert_eq!(
            (drive.model.unwrap(), drive.serial.unwrap()),
            ("ST4000 NM".into(), "Z1Z0".into())
        );
        assert_eq!(Drive::of(vec![disk.clone(), disk]).unwrap(), Drive::default());
    }
}
