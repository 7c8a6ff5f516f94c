//! The whole block devices of this machine. No data is read, and nothing is claimed.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::Dev;

use crate::error::Context;
use crate::sysfs::{BlockDevice, if_there};
use crate::{Footprint, Identifiers, Kind, Result, mountinfo};

/// How the kernel's names of drives start. The rest are made of other storage, or of memory.
const DRIVES: [&str; 7] = ["nvme", "sd", "vd", "xvd", "mmcblk", "pmem", "dasd"];
/// In the sysfs paths of iSCSI and Fibre Channel disks.
const FABRICS: [&str; 2] = ["/session", "/rport-"];
/// Sectors written and discarded, among the fields of `stat`.
const WRITE_COUNTERS: [usize; 2] = [6, 13];

/// A whole block device, as sysfs and udev describe it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListedDevice {
    /// By the kernel's name, such as `/dev/sdb`.
    pub path: String,
    /// Its links in `/dev/disk`.
    pub links: Vec<String>,
    /// A virtio disk has none.
    pub model: Option<String>,
    /// An NVMe drive has none.
    pub vendor: Option<String>,
    /// In bytes.
    pub size: u64,
    /// Whether the kernel takes it for a spinning disk.
    pub rotational: Option<bool>,
    /// It is neither made of other storage, as a loop device or a logical volume is, nor known to be on a network.
    pub is_local_drive: bool,
}

/// What only a closer look at a [`ListedDevice`] shows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceState {
    /// Its [`Identity::id`](crate::Identity::id).
    pub id: String,
    /// Whether that is [strong](crate::Identity::strong).
    pub is_strong: bool,
    /// All else that tells it from other disks.
    pub identifiers: Identifiers,
    /// A link in `/dev/disk/by-id` that is named after a trusted identifier, and so can lead to no other disk.
    pub stable_link: Option<String>,
    /// The storage that it occupies.
    pub footprint: Footprint,
    /// Whether the kernel knows of any.
    pub has_partitions: bool,
    /// In this mount namespace. [`in_use`](crate::in_use) knows more.
    pub is_mounted: bool,
    /// The kernel's name of a device that is built on it.
    pub holder: Option<String>,
    /// Whether the kernel refuses writes.
    pub is_read_only: bool,
    /// Whether the medium, or the drive on its USB cable, is meant to be taken away.
    pub is_removable: bool,
    /// Changes when it is attached anew, and when this machine writes to it if the kernel keeps count.
    pub generation: Vec<u64>,
}

/// Every device that has storage, or why it cannot be described. None is opened.
pub fn list_devices() -> Result<Vec<Result<ListedDevice>>> {
    let mut links = links_by_device().trying_to("read /dev/disk")?;
    fs::metadata("/sys/block").trying_to("read /sys/block")?;
    let mut devices = BlockDevice::listed_in("/sys/block").trying_to("read /sys/block")?;
    devices.sort_by_key(BlockDevice::name);
    let describe = |device: &BlockDevice| {
        let listed = describe(device, links.remove(&device.number).unwrap_or_default());
        listed.trying_to(format_args!("describe {}", device.name())).transpose()
    };
    Ok(devices.iter().filter_map(describe).collect())
}

impl ListedDevice {
    /// Whether it is a loop device.
    pub fn is_loop(&self) -> bool {
        self.path.starts_with("/dev/loop")
    }

    /// Opens it for reading.
    pub fn state(&self) -> Result<DeviceState> {
        let path = Path::new(&self.path);
        let examined = crate::examine(path)?.ok().filter(|it| it.kind == Kind::Device);
        let examined =
            examined.ok_or_else(|| crate::Error::unsuitable(path, "is not a block device"))?;
        let mounts = mountinfo::read().trying_to("read the mount table")?;
        let footprint = examined.footprint(&mounts)?;
        let read = || -> io::Result<_> {
            let device = BlockDevice::numbered(examined.target.number())?;
            let is_on_usb = device.bus_path()?.is_some_and(|bus| has_part(&bus, "/usb"));
            Ok(DeviceState {
                id: examined.identity.id.clone(),
                is_strong: examined.identity.strong,
                identifiers: examined.identifiers.clone(),
                stable_link: stable_link(&self.links, &examined.identifiers),
                footprint,
                has_partitions: !device.partitions()?.is_empty(),
                is_mounted: mounts.iter().any(|mount| mount.device == device.number),
                holder: device.holders()?.first().map(BlockDevice::name),
                is_read_only: device.number_in("ro")? == Some(1),
                is_removable: device.number_in("removable")? == Some(1) || is_on_usb,
                generation: generation(&device)?,
            })
        };
        read().trying_to(format_args!("look at {path:?}"))
    }
}

/// `None` for an empty drive, and for one path of a multipath NVMe drive, which the kernel hides.
fn describe(device: &BlockDevice, mut links: Vec<String>) -> io::Result<Option<ListedDevice>> {
    let size = device.number_in("size")?.unwrap_or_default().saturating_mul(512);
    if size == 0 || device.number_in("hidden")? == Some(1) {
        return Ok(None);
    }
    links.sort();
    Ok(Some(ListedDevice {
        path: format!("/dev/{}", device.uevent("DEVNAME")?.unwrap_or_else(|| device.name())),
        links,
        model: device.text("device/model")?,
        vendor: device.text("device/vendor")?,
        size,
        rotational: device.number_in("queue/rotational")?.map(|flag| flag == 1),
        is_local_drive: is_local_drive(device)?,
    }))
}

fn is_local_drive(device: &BlockDevice) -> io::Result<bool> {
    let name = device.name();
    let bus = device.bus_path()?.filter(|_| DRIVES.iter().any(|start| name.starts_with(start)));
    let Some(bus) = bus else { return Ok(false) };
    if !name.starts_with("nvme") {
        return Ok(!FABRICS.iter().any(|fabric| has_part(&bus, fabric)));
    }
    // With native multipath, `device` is a subsystem that holds the controllers.
    let folder = Path::new("/sys/devices").join(bus);
    let mut controllers = entries(&folder)?;
    controllers.push(folder);
    let mut transports = Vec::new();
    for controller in controllers {
        transports.extend(if_there(fs::read_to_string(controller.join("transport")))?);
    }
    Ok(!transports.is_empty() && transports.iter().all(|transport| transport.trim() == "pcie"))
}

fn has_part(path: &Path, part: &str) -> bool {
    path.to_string_lossy().contains(part)
}

fn generation(device: &BlockDevice) -> io::Result<Vec<u64>> {
    let stat = device.text("stat")?.unwrap_or_default();
    let counter = |&field: &usize| stat.split_whitespace().nth(field)?.parse().ok();
    let counters = WRITE_COUNTERS.iter().filter_map(counter);
    Ok(counters.chain(device.number_in("diskseq")?).chain([device.number]).collect())
}

/// Other links in by-id are named after a slot, after the disk's contents, or after a drive with several namespaces.
fn stable_link(links: &[String], identifiers: &Identifiers) -> Option<String> {
    let is_stable = |link: &&String| {
        link.strip_prefix("/dev/disk/by-id/").is_some_and(|name| identifiers.is_ending_of(name))
    };
    links.iter().filter(is_stable).min_by_key(|link| link.len()).cloned()
}

fn links_by_device() -> io::Result<HashMap<Dev, Vec<String>>> {
    let mut links: HashMap<Dev, Vec<String>> = HashMap::new();
    for folder in entries(Path::new("/dev/disk"))? {
        for link in entries(&folder)? {
            let node = if_there(link.metadata())?.filter(|it| it.file_type().is_block_device());
            if let (Some(node), Some(link)) = (node, link.to_str()) {
                links.entry(node.rdev()).or_default().push(link.to_owned());
            }
        }
    }
    Ok(links)
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    if_there(fs::read_dir(folder))?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_link_that_is_named_after_the_disk_itself_is_stable() {
        for (id, names, expected) in [
            ("wwid:naa.5000c5a1", &["lvm-pv-uuid-x", "wwn-0x5000c5a1"][..], Some(1)),
            ("serial:S4E7/2", &["nvme-PM983_S4E7", "nvme-PM983_S4E7_2"], Some(1)),
            ("serial:WD%2012", &["ata-WDC_WD_12"], Some(0)),
            ("serial:ZA12", &["scsi-0QEMU_QEMU_HARDDISK_drive-scsi0", "../by-label/ZA12"], None),
            ("serial:local-ssd-0", &["google-local-ssd-0"], None),
        ] {
            let links: Vec<_> = names.iter().map(|it| format!("/dev/disk/by-id/{it}")).collect();
            let links: Vec<_> = links.iter().map(|it| it.replace("by-id/../", "")).collect();
            let expected = expected.map(|at: usize| links[at].clone());
            assert_eq!(stable_link(&links, &Identifiers::of_id(id)), expected, "{id}");
        }
    }

    #[test]
    fn hidden_and_empty_devices_are_not_listed() {
        let listed = |files: &[(&str, &str)]| {
            let (_sysfs, device) = BlockDevice::stand_in(files);
            describe(&device, Vec::new()).unwrap()
        };
        assert_eq!(listed(&[("size", "8"), ("hidden", "1")]), None);
        assert_eq!(listed(&[("size", "0")]), None);
        let device = listed(&[("size", "8"), ("device/model", "X1  ")]).unwrap();
        assert_eq!((device.size, device.model.as_deref()), (4096, Some("X1")));
        assert!(!device.is_local_drive && device.rotational.is_none());
    }
}
