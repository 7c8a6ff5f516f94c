//! Names for disks that survive a reboot and that a tenant cannot change.

use std::fmt;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use rustix::fs::{OFlags, major, minor};
use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::sysfs::BlockDevice;
use crate::target::{Device, Folder, Target};
use crate::{Error, Result, sys};

/// Attributes that name a disk, best first. Identities are stored, so neither the order nor the
/// prefixes may change.
const NAMING_ATTRIBUTES: [(&str, &str); 7] = [
    ("dm", "dm/uuid"),
    ("md", "md/uuid"),
    ("wwid", "wwid"),
    ("wwid", "device/wwid"),
    ("serial", "serial"),
    ("serial", "device/serial"),
    ("serial", "device/vpd_pg80"),
];

/// Filesystems that make up a new UUID at every mount.
const VOLATILE_FILESYSTEMS: [&str; 4] = ["tmpfs", "devtmpfs", "ramfs", "overlay"];

/// Which disk this is. It does not depend on the disk's path, size or contents.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    /// Printable ASCII with no spaces, such as `wwid:eui.0025388b91c1b2a4`.
    pub id: String,
    /// A weak identity may change at a reboot, or pass to another disk.
    pub strong: bool,
}

impl fmt::Display for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.id)
    }
}

impl Identity {
    pub(crate) fn of(target: &Target) -> Result<Self> {
        match target {
            Target::Device(device) => Self::of_device(device, device.file.as_fd()),
            Target::Folder(folder) => of_folder(folder).trying_to("identify the folder"),
        }
    }

    pub(crate) fn of_device(device: &Device, fd: BorrowedFd) -> Result<Self> {
        of_block_device(&device.sysfs, fd).trying_to(format_args!("identify {:?}", device.path))
    }

    pub(crate) fn must_be(self, expected: Option<&str>) -> Result<Self> {
        match expected {
            Some(expected) if expected != self.id => {
                Err(Error::WrongIdentity { expected: expected.to_owned(), found: self.id })
            }
            _ => Ok(self),
        }
    }

    fn starting_at(self, offset: u64) -> Self {
        Self { id: format!("{}@{offset}", self.id), ..self }
    }
}

/// Turns any bytes into one printable word, reversibly.
pub fn escape(bytes: &[u8]) -> String {
    const UNPRINTABLE: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'"').add(b'\\').add(b'$');
    percent_encode(bytes, UNPRINTABLE).to_string()
}

/// `fd` is the device, or any partition of the same disk.
fn of_block_device(device: &BlockDevice, fd: BorrowedFd) -> io::Result<Identity> {
    if let Some(partition) = device.as_partition() {
        // Older kernels do not show the partition's UUID, so preferring it would rename
        // partitions at a kernel upgrade.
        let disk = of_block_device(&partition.disk, fd)?;
        return Ok(match device.uevent("PARTUUID").filter(|_| !disk.strong) {
            Some(uuid) => {
                Identity { id: format!("part:{}", escape(uuid.as_bytes())), strong: true }
            }
            None => disk.starting_at(partition.start),
        });
    }
    if device.is_attached_loop() {
        return of_loop_device(fd);
    }
    for (prefix, attribute) in NAMING_ATTRIBUTES {
        if let Some(value) = device.try_attribute(attribute)? {
            return Ok(Identity { id: format!("{prefix}:{}", escape(&value)), strong: true });
        }
    }
    let id = match (device.try_attribute("dm/name")?, device.bus_path()) {
        (Some(name), _) => format!("dm-name:{}", escape(&name)),
        (None, Some(path)) => format!("bus:{}", escape(path.as_os_str().as_bytes())),
        (None, None) => format!("name:{}", escape(device.name().as_bytes())),
    };
    Ok(Identity { id, strong: false })
}

fn of_loop_device(fd: BorrowedFd) -> io::Result<Identity> {
    let backing = sys::loop_backing(fd)?;
    let whole = if let Some(number) = backing.device {
        let device = BlockDevice::numbered(number)?;
        of_block_device(&device, device.open(OFlags::RDONLY)?.as_fd())?
    } else if backing.name.is_empty() {
        let (major, minor) = (major(backing.filesystem), minor(backing.filesystem));
        Identity { id: format!("{major}:{minor}:{}", backing.inode), strong: false }
    } else {
        Identity { id: format!("{}:{}", escape(&backing.name), backing.inode), strong: true }
    };
    let whole = Identity { id: format!("loop:{}", whole.id), ..whole };
    Ok(if backing.offset == 0 { whole } else { whole.starting_at(backing.offset) })
}

fn of_folder(folder: &Folder) -> io::Result<Identity> {
    let (filesystem_type, inode) = (folder.location.filesystem_type(), folder.location.inode);
    let Some(uuid) = filesystem_uuid(folder) else {
        let device = rustix::fs::fstat(&folder.fd)?.st_dev;
        let filesystem_type = escape(filesystem_type.as_bytes());
        let id = format!("dev:{filesystem_type}:{}:{}:{inode}", major(device), minor(device));
        return Ok(Identity { id, strong: false });
    };
    let id = match filesystem_type {
        // Each subvolume numbers its inodes by itself.
        "btrfs" => format!("fs:{uuid}:{}:{inode}", sys::btrfs_subvolume(&folder.fd)?),
        _ => format!("fs:{uuid}:{inode}"),
    };
    Ok(Identity { id, strong: !VOLATILE_FILESYSTEMS.contains(&filesystem_type) })
}

pub fn filesystem_uuid(folder: &Folder) -> Option<String> {
    let uuid = match folder.location.filesystem_type() {
        "btrfs" => sys::btrfs_uuid(&folder.fd).ok(),
        "xfs" => sys::xfs_uuid(&folder.fd).ok(),
        "ext2" | "ext3" | "ext4" => {
            sys::filesystem_uuid(&folder.fd).or_else(|_| ext_superblock_uuid(folder)).ok()
        }
        _ => sys::filesystem_uuid(&folder.fd).ok(),
    };
    let hex = format!("{:032x}", uuid.map(u128::from_be_bytes).filter(|&uuid| uuid != 0)?);
    Some([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}

/// For kernels that have no ioctl for it.
fn ext_superblock_uuid(folder: &Folder) -> io::Result<[u8; 16]> {
    const UUID_OFFSET: u64 = 1024 + 0x68;
    let device = BlockDevice::numbered(folder.location.place.filesystem)?.open(OFlags::RDONLY)?;
    let mut uuid = [0; 16];
    File::from(device).read_exact_at(&mut uuid, UUID_OFFSET)?;
    Ok(uuid)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The identity of `device` in a stand-in for sysfs that holds these files.
    fn identify(device: &str, files: &[(&str, &str)]) -> (String, bool) {
        let sysfs = tempfile::tempdir().unwrap();
        for (name, value) in files.iter().chain(&[("dev", "8:0"), ("sda1/dev", "8:1")]) {
            let path = sysfs.path().join("sda").join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{value}\n")).unwrap();
        }
        let device = BlockDevice::stand_in(&sysfs.path().join(device));
        let identity = of_block_device(&device, File::open(&sysfs).unwrap().as_fd()).unwrap();
        (identity.id, identity.strong)
    }

    #[test]
    fn the_best_name_is_chosen() {
        for (files, id, strong) in [
            (&[("wwid", "eui.01"), ("device/serial", "S")][..], "wwid:eui.01", true),
            (&[("device/wwid", "t10.ATA  X ")], "wwid:t10.ATA%20%20X", true),
            (&[("serial", "vol-1")], "serial:vol-1", true),
            (&[("dm/uuid", "LVM-a"), ("dm/name", "data")], "dm:LVM-a", true),
            (&[("dm/uuid", ""), ("dm/name", "data")], "dm-name:data", false),
            (&[("serial", " ")], "name:sda", false),
        ] {
            assert_eq!(identify("sda", files), (id.to_owned(), strong));
        }
    }

    #[test]
    fn a_partition_is_named_after_its_disk_if_that_has_a_strong_name() {
        let mut files = vec![("sda1/partition", "1"), ("sda1/start", "2"), ("sda1/size", "8")];
        assert_eq!(identify("sda/sda1", &files), ("name:sda@1024".to_owned(), false));
        files.push(("sda1/uevent", "PARTN=1\nPARTUUID=ab-01"));
        assert_eq!(identify("sda/sda1", &files), ("part:ab-01".to_owned(), true));
        files.push(("wwid", "naa.5"));
        assert_eq!(identify("sda/sda1", &files), ("wwid:naa.5@1024".to_owned(), true));
    }
}
