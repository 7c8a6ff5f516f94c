//! Names for disks that survive a reboot and that a tenant cannot change.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, PoisonError};

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use rustix::fs::{Dev, OFlags, major, minor};

use crate::error::{Context, is_lack_of_descriptors};
use crate::identifiers::{Identifier, Identifiers, Worth};
use crate::place::Location;
use crate::sysfs::BlockDevice;
use crate::target::{Device, Filesystem, Folder, Target};
use crate::twins::Twins;
use crate::{Error, Identity, Result, mountinfo, sys};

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

impl Identity {
    /// That of `target`, which must be the `expected` one, if any.
    pub(crate) fn confirmed(target: &Target, expected: Option<&str>) -> Result<Self> {
        let identity = Names::of(target)?.identity;
        if expected == Some(&identity.numbered(target.number())) {
            return Ok(identity);
        }
        identity.must_be(expected)
    }

    pub(crate) fn of_device(device: &Device, fd: BorrowedFd) -> Result<Self> {
        Names::of_device(device, fd).map(|names| names.identity)
    }

    pub(crate) fn must_be(self, expected: Option<&str>) -> Result<Self> {
        match expected {
            Some(expected) if expected != self.id => {
                Err(Error::WrongIdentity { expected: expected.to_owned(), found: self.id })
            }
            _ => Ok(self),
        }
    }

    /// Until the next reboot, this tells a disk from its copy too.
    pub(crate) fn numbered(&self, device: Dev) -> String {
        format!("{}#{}:{}", self.id, major(device), minor(device))
    }
}

/// A disk's identity, and all the identifiers that it was chosen from.
pub(crate) struct Names {
    pub identity: Identity,
    pub identifiers: Identifiers,
}

impl Names {
    pub fn of(target: &Target) -> Result<Self> {
        match target {
            Target::Device(device) => Self::of_device(device, device.file.as_fd()),
            Target::Folder(folder) => of_folder(folder).trying_to("identify the folder"),
        }
    }

    fn of_device(device: &Device, fd: BorrowedFd) -> Result<Self> {
        of_block_device(&device.sysfs, Some(fd), &Twins::now)
            .trying_to(format_args!("identify {:?}", device.path))
    }

    fn only(id: String, strong: bool) -> Self {
        let mut identifiers = Identifiers::default();
        identifiers.add(Identifier::of(&id), strong);
        Self { identity: Identity { id, strong }, identifiers }
    }

    fn starting_at(self, offset: u64) -> Self {
        Self {
            identity: Identity { id: format!("{}@{offset}", self.identity.id), ..self.identity },
            identifiers: self.identifiers.starting_at(offset),
        }
    }
}

/// The kernel's name of the device with these identifiers, if it is attached. Loop devices are left
/// out: they are not opened.
pub fn find_device(identifiers: &Identifiers) -> Result<Option<String>> {
    let find = || -> io::Result<_> {
        for device in BlockDevice::listed_in("/sys/class/block")? {
            if !device.whole_disk()?.is_attached_loop()?
                && let Some(names) = if_readable(of_block_device(&device, None, &Twins::now))?
                && identifiers.is_one_device_with(&names.identifiers)
            {
                return Ok(Some(device.name()));
            }
        }
        Ok(None)
    };
    find().trying_to("look through the node's devices")
}

/// Turns any bytes into one printable word, reversibly.
pub fn escape(bytes: &[u8]) -> String {
    const UNPRINTABLE: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'"').add(b'\\').add(b'$');
    percent_encode(bytes, UNPRINTABLE).to_string()
}

/// What a device says of itself, best first, each in the form of an identity.
pub(crate) fn reported_ids(device: &BlockDevice) -> io::Result<Vec<String>> {
    let mut ids = Vec::new();
    if device.number_in("partition")?.is_some() {
        ids.extend(device.uevent("PARTUUID")?.map(|it| format!("part:{}", escape(it.as_bytes()))));
        return Ok(ids);
    }
    for (prefix, attribute) in NAMING_ATTRIBUTES {
        let Some(value) = device.try_attribute(attribute)? else { continue };
        ids.push(match device.text("nsid")? {
            // The namespaces of an NVMe drive share its serial number.
            Some(namespace) if prefix == "serial" => {
                format!("serial:{}/{namespace}", escape(&value))
            }
            _ => format!("{prefix}:{}", escape(&value)),
        });
    }
    Ok(ids)
}

type FindTwins<'a> = &'a dyn Fn() -> io::Result<Arc<Twins>>;

/// `fd` is the device, or any partition of the same disk. Without it a loop device is opened.
fn of_block_device(
    device: &BlockDevice,
    fd: Option<BorrowedFd>,
    twins: FindTwins,
) -> io::Result<Names> {
    if let Some(partition) = device.as_partition()? {
        let mut names = of_block_device(&partition.disk, fd, twins)?.starting_at(partition.start);
        // Older kernels do not show the partition's UUID, so preferring it would rename
        // partitions at a kernel upgrade.
        if !names.identity.strong
            && let Some(identity) = choose(reported_ids(device)?, &mut names.identifiers, twins)?
        {
            names.identity = identity;
        }
        return Ok(names);
    }
    if device.is_attached_loop()? {
        let backing = fd.map_or_else(|| device.loop_backing(), |fd| Ok(sys::loop_backing(fd)?))?;
        return of_loop_device(&backing, twins);
    }
    let mut identifiers = Identifiers::default();
    let mut identity = choose(reported_ids(device)?, &mut identifiers, twins)?;
    if identity.is_none()
        && let Some(below) = below_encryption(device)?
    {
        let below = of_block_device(&below, None, twins)?;
        identifiers.encrypt(below.identifiers);
        identity = Some(Identity { id: format!("crypt:{}", below.identity.id), ..below.identity });
    }
    let place = match (device.try_attribute("dm/name")?, device.bus_path()?) {
        (Some(name), _) => format!("dm-name:{}", escape(&name)),
        (None, Some(path)) => format!("bus:{}", escape(path.as_os_str().as_bytes())),
        (None, None) => format!("name:{}", escape(device.name().as_bytes())),
    };
    identifiers.add(Identifier::of(&place), true);
    Ok(Names { identity: identity.unwrap_or(Identity { id: place, strong: false }), identifiers })
}

/// Adds them all to `identifiers`, and gives the first that is no placeholder and no other device's.
fn choose(
    ids: Vec<String>,
    identifiers: &mut Identifiers,
    twins: FindTwins,
) -> io::Result<Option<Identity>> {
    let mut chosen = None;
    for id in ids {
        let identifier = Identifier::of(&id);
        let is_own = !twins()?.share(&identifier);
        if is_own && identifier.worth != Worth::Placeholder {
            chosen.get_or_insert(Identity { id, strong: identifier.worth == Worth::Unique });
        }
        identifiers.add(identifier, is_own);
    }
    Ok(chosen)
}

/// The device that holds a dm-crypt mapping and nothing else.
fn below_encryption(device: &BlockDevice) -> io::Result<Option<BlockDevice>> {
    let is_encrypted = device.text("dm/uuid")?.is_some_and(|uuid| uuid.starts_with("CRYPT-"));
    Ok(match &device.members()?[..] {
        [below] if is_encrypted && below.holders()?.len() == 1 => Some(below.clone()),
        _ => None,
    })
}

fn of_loop_device(backing: &sys::LoopBacking, twins: FindTwins) -> io::Result<Names> {
    let Identity { id, strong } = if let Some(number) = backing.device {
        of_block_device(&BlockDevice::numbered(number)?, None, twins)?.identity
    } else if backing.name.is_empty() {
        let (major, minor) = (major(backing.filesystem), minor(backing.filesystem));
        Identity { id: format!("{major}:{minor}:{}", backing.inode), strong: false }
    } else {
        Identity { id: format!("{}:{}", escape(&backing.name), backing.inode), strong: true }
    };
    let whole = Names::only(format!("loop:{id}"), strong);
    Ok(if backing.offset == 0 { whole } else { whole.starting_at(backing.offset) })
}

fn of_folder(folder: &Folder) -> io::Result<Names> {
    let Folder { device, inode, filesystem, .. } = *folder;
    let mut names = match filesystem_uuid(folder)? {
        // Each subvolume numbers its inodes by itself.
        Some(uuid) if filesystem == Filesystem::Btrfs => {
            let subvolume = sys::btrfs_subvolume(&folder.fd)?;
            return Ok(Names::only(format!("fs:{uuid}:{subvolume}:{inode}"), true));
        }
        Some(uuid) => Names::only(format!("fs:{uuid}:{inode}"), filesystem != Filesystem::Volatile),
        None => {
            let name = filesystem_name(folder)?;
            Names::only(format!("dev:{name}:{}:{}:{inode}", major(device), minor(device)), false)
        }
    };
    if let Some(device) = BlockDevice::of_filesystem(device)?
        && let Some(below) = if_readable(of_block_device(&device, None, &Twins::now))?
    {
        names.identifiers.rest_on(below.identifiers, inode);
    }
    Ok(names)
}

/// Only the mount table has it, and that is not read again for a filesystem that it has been read for.
fn filesystem_name(folder: &Folder) -> io::Result<String> {
    static NAMES: Mutex<BTreeMap<(Dev, u32), String>> = Mutex::new(BTreeMap::new());
    let (names, key) =
        (|| NAMES.lock().unwrap_or_else(PoisonError::into_inner), (folder.device, folder.magic));
    if let Some(name) = names().get(&key) {
        return Ok(name.clone());
    }
    let location = Location::of(&folder.fd, &mountinfo::read()?)?;
    let name = escape(location.filesystem_type().as_bytes());
    names().extend(location.mount.map(|_| (key, name.clone())));
    Ok(name)
}

pub fn filesystem_uuid(folder: &Folder) -> io::Result<Option<String>> {
    let uuid = if_readable(match folder.filesystem {
        Filesystem::Btrfs => sys::btrfs_uuid(&folder.fd).map_err(Into::into),
        Filesystem::Xfs => sys::xfs_uuid(&folder.fd).map_err(Into::into),
        Filesystem::Ext => {
            sys::filesystem_uuid(&folder.fd).or_else(|_| ext_superblock_uuid(folder))
        }
        _ => sys::filesystem_uuid(&folder.fd).map_err(Into::into),
    })?;
    Ok(uuid.map(u128::from_be_bytes).filter(|&uuid| uuid != 0).map(|uuid| {
        let hex = format!("{uuid:032x}");
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    }))
}

/// For kernels that have no ioctl for it.
fn ext_superblock_uuid(folder: &Folder) -> io::Result<[u8; 16]> {
    const UUID_OFFSET: u64 = 1024 + 0x68;
    let device = BlockDevice::numbered(folder.device)?.open(OFlags::RDONLY)?;
    let mut uuid = [0; 16];
    File::from(device).read_exact_at(&mut uuid, UUID_OFFSET)?;
    Ok(uuid)
}

/// `None` for what this kernel or container does not show. An error that may pass stays one, or the
/// disk would get another identity for a moment.
fn if_readable<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    let may_pass = |error: &io::Error| {
        is_lack_of_descriptors(error)
            || matches!(error.raw_os_error(), Some(libc::EIO | libc::ENOMEM))
    };
    match result {
        Err(error) if may_pass(&error) => Err(error),
        result => Ok(result.ok()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Files<'a> = &'a [(&'a str, &'a str)];

    /// The identity of a stand-in device, or of its partition, on a machine with one other device.
    fn identify(files: Files, other: Files) -> (String, bool) {
        let ((_own, disk), (_other, other)) =
            (BlockDevice::stand_in(files), BlockDevice::stand_in(other));
        let all = [disk.with_partitions().unwrap(), other.with_partitions().unwrap()].concat();
        let names = of_block_device(&all[0], None, &|| Twins::among(&all).map(Arc::new)).unwrap();
        (names.identity.id, names.identity.strong)
    }

    #[test]
    fn the_best_name_is_chosen() {
        let below = [
            ("slaves/a/dev", "8:0"),
            ("slaves/a/serial", "A1"),
            ("slaves/a/holders/top/dev", "9:0"),
        ];
        let plain_crypt =
            [&[("dm/uuid", "CRYPT-PLAIN-data"), ("dm/name", "data")], &below[..]].concat();
        for (files, id, strong) in [
            (&[("wwid", "eui.0025"), ("device/serial", "S1")][..], "wwid:eui.0025", true),
            (&[("device/wwid", "t10.ATA  X1 ")], "wwid:t10.ATA%20%20X1", true),
            (&[("serial", "vol-1")], "serial:vol-1", true),
            (&[("dm/uuid", "LVM-a"), ("dm/name", "data")], "dm:LVM-a", true),
            (&[("dm/uuid", ""), ("dm/name", "data")], "dm-name:data", false),
            (&[("serial", " ")], "name:top", false),
            (&[("device/wwid", "naa.0000000000000000"), ("serial", "S1")], "serial:S1", true),
            (&[("md/uuid", "00000000-0000-0000-0000-000000000000")], "name:top", false),
            (&[("device/serial", "nvme_card"), ("nsid", "2")], "serial:nvme_card/2", false),
            (&plain_crypt, "crypt:serial:A1", true),
            (&plain_crypt[..2], "dm-name:data", false),
        ] {
            assert_eq!(identify(files, &[]), (id.to_owned(), strong));
        }
    }

    #[test]
    fn a_name_that_another_device_has_too_is_passed_over() {
        let batch = |serial| [("wwid", "naa.5000c500a1b2c3d4"), ("serial", serial)];
        assert_eq!(identify(&batch("A1"), &batch("B2")), ("serial:A1".to_owned(), true));
        assert_eq!(identify(&batch("A1"), &batch("A1")), ("name:top".to_owned(), false));
    }

    #[test]
    fn a_partition_is_named_after_its_disk_if_that_has_a_strong_name() {
        let mut files = vec![
            ("top1/dev", "9:1"),
            ("top1/partition", "1"),
            ("top1/start", "2"),
            ("top1/size", "8"),
        ];
        assert_eq!(identify(&files, &[]), ("name:top@1024".to_owned(), false));
        files.push(("top1/uevent", "PARTN=1\nPARTUUID=ab-01"));
        assert_eq!(identify(&files, &[]), ("part:ab-01".to_owned(), true));
        assert_eq!(identify(&files, &files), ("name:top@1024".to_owned(), false));
        files.push(("wwid", "naa.5000c5"));
        assert_eq!(identify(&files, &[]), ("wwid:naa.5000c5@1024".to_owned(), true));
    }
}
