//! The signs by which the kernel and an NVMe drive show that a disk is failing.

use std::io;
use std::path::Path;

use rustix::fs::{Dev, OFlags, StatVfsMountFlags, major, minor};
use rustix::io::Errno;

use crate::sysfs::BlockDevice;
use crate::target::{Folder, Target};
use crate::{mountinfo, sys};

/// Of an NVMe controller or a SCSI device. One that is being reset comes back by itself.
const DEAD_STATES: [&str; 6] =
    ["dead", "deleting", "deleting (no IO)", "deleted", "offline", "transport-offline"];
/// The bits of the NVMe health log's first byte.
const NVME_WARNINGS: [(Condition, &str); 6] = [
    (Condition::Degraded, "has too few spare blocks"),
    (Condition::Degraded, "is too hot or too cold"),
    (Condition::Degraded, "is no longer reliable"),
    (Condition::ReadOnly, "has made itself read-only"),
    (Condition::Degraded, "has lost its protection against power cuts"),
    (Condition::Degraded, "has unreliable persistent memory"),
];
/// A filesystem is full with less room than this, unless that is over a hundredth of it.
const LEAST_ROOM: u64 = 1 << 20;

/// What is known of a disk's health.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// The worst first. None holds a figure, so they stay the same while a fault lasts.
    pub faults: Vec<Fault>,
    /// Of the most worn NVMe drive below it.
    pub drive: Option<DriveLog>,
    /// The errors that ext4 has met since its last `fsck`.
    pub filesystem_errors: Option<u64>,
}

/// One thing that is wrong with a disk.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// What it means for the data.
    pub condition: Condition,
    /// Such as `nvme0n1 is no longer reliable`.
    pub description: String,
}

/// The sorts of [`Fault`], the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Condition {
    /// The device below a mounted filesystem is gone.
    Removed,
    /// It cannot be read or written.
    Inaccessible,
    /// Some data is, or may be, damaged.
    DataLoss,
    /// It can only be read.
    ReadOnly,
    /// It works, but may not for long.
    Degraded,
    /// Its filesystem has no room or no inodes left.
    Full,
}

/// Figures from an NVMe drive's health log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DriveLog {
    /// Of its rated life. It can pass 100, which is no failure.
    pub percent_used: u8,
    /// Of its spare blocks.
    pub percent_spare: u8,
    /// Its temperature.
    pub kelvin: u16,
    /// Reads and writes that it could not complete.
    pub media_errors: u64,
}

impl Health {
    pub(crate) fn of(target: &Target) -> io::Result<Self> {
        let mut health = Self::default();
        match target {
            Target::Device(device) => health.look_at_device(&device.sysfs, true)?,
            Target::Folder(folder) => health.look_at_folder(folder)?,
        }
        health.faults.sort_by_key(|fault| fault.condition);
        Ok(health)
    }

    fn add(&mut self, condition: Condition, description: impl Into<String>) {
        self.faults.push(Fault { condition, description: description.into() });
    }

    fn look_at_folder(&mut self, folder: &Folder) -> io::Result<()> {
        if is_removed(folder.device) {
            self.add(Condition::Removed, "the device that it was mounted from is gone");
        }
        // After a shutdown ext4 still answers most calls from its cache.
        if rustix::fs::fgetxattr(&folder.fd, "user.holystone", &mut [0; 0]) == Err(Errno::IO) {
            self.add(Condition::Inaccessible, "its filesystem has shut down");
        }
        let space = rustix::fs::fstatvfs(&folder.fd)?;
        if space.f_flag.contains(StatVfsMountFlags::RDONLY) {
            self.add(Condition::ReadOnly, "it is mounted read-only");
        }
        let [room, size] =
            [space.f_bavail, space.f_blocks].map(|it| it.saturating_mul(space.f_frsize));
        if room < LEAST_ROOM.min(size / 100) {
            self.add(Condition::Full, "its filesystem is full");
        } else if space.f_files > 0 && space.f_favail == 0 {
            self.add(Condition::Full, "its filesystem has no inodes left");
        }
        for device in folder.devices()? {
            self.filesystem_errors = device.ext4_errors()?;
            if self.filesystem_errors > Some(0) {
                let name = device.name();
                self.add(
                    Condition::DataLoss,
                    format!("ext4 on {name} has met errors, and needs fsck"),
                );
            }
            self.look_at_device(&device, true)?;
        }
        Ok(())
    }

    /// `is_needed` is false below RAID or multipath, which may do without the device.
    fn look_at_device(&mut self, device: &BlockDevice, is_needed: bool) -> io::Result<()> {
        let (disk, mut signs) = (device.whole_disk()?, Vec::new());
        if let Some(state) = disk.text("device/state")?.filter(|it| DEAD_STATES.contains(&&**it)) {
            signs.push((Condition::Inaccessible, format!("is {state}")));
        }
        if device.number_in("size")? == Some(0) {
            signs.push((Condition::Inaccessible, "has no size".into()));
        }
        if device.number_in("ro")? == Some(1) {
            signs.push((Condition::ReadOnly, "is read-only".into()));
        }
        let missing_members = disk.number_in("md/degraded")?;
        let is_redundant = missing_members.is_some()
            || disk.text("dm/uuid")?.is_some_and(|uuid| uuid.starts_with("mpath-"));
        if missing_members > Some(0) || disk.has_lost_a_member()? {
            let condition =
                if is_redundant { Condition::Degraded } else { Condition::Inaccessible };
            signs.push((condition, "has lost one of its devices".into()));
        }
        // The log needs CAP_SYS_ADMIN, and a cloud's drive may have none.
        if disk.text("nsid")?.is_some()
            && let Ok(log) = disk.open(OFlags::RDONLY).and_then(sys::nvme_health_log)
        {
            let (warnings, drive) = read_nvme_log(&log);
            signs.extend(warnings.map(|(condition, text)| (condition, text.to_owned())));
            self.drive = self.drive.into_iter().chain([drive]).max_by_key(|it| it.percent_used);
        }
        for (condition, text) in signs {
            let condition = if is_needed { condition } else { Condition::Degraded };
            self.add(condition, format!("{} {text}", disk.name()));
        }
        for member in disk.members()? {
            self.look_at_device(&member, is_needed && !is_redundant)?;
        }
        Ok(())
    }
}

fn read_nvme_log(log: &[u8; 512]) -> (impl Iterator<Item = (Condition, &'static str)>, DriveLog) {
    let bits = log[0];
    let warnings = (0..).zip(NVME_WARNINGS).filter(move |(bit, _)| bits >> bit & 1 == 1);
    let media_errors = u128::from_le_bytes(sys::field(log, 160));
    let drive = DriveLog {
        kelvin: u16::from_le_bytes(sys::field(log, 1)),
        percent_spare: log[3],
        percent_used: log[5],
        media_errors: media_errors.try_into().unwrap_or(u64::MAX),
    };
    (warnings.map(|(_, warning)| warning), drive)
}

/// Whether a filesystem is mounted at `path` whose device is gone. It does not touch the mount.
pub fn is_mounted_from_removed_device(path: &Path) -> bool {
    let mounts = mountinfo::read().unwrap_or_default();
    mounts.iter().rfind(|mount| mount.mount_point == path).is_some_and(|it| is_removed(it.device))
}

/// Only where sysfs shows other devices, as a sandbox may hide them all.
fn is_removed(filesystem: Dev) -> bool {
    let (all, major, minor) = (Path::new("/sys/dev/block"), major(filesystem), minor(filesystem));
    major != 0
        && all.join(format!("{major}:{minor}")).try_exists().is_ok_and(|exists| !exists)
        && all.read_dir().is_ok_and(|mut devices| devices.next().is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nvme_log_is_read_at_the_offsets_of_the_specification() {
        let mut log = [0; 512];
        log[..6].copy_from_slice(&[0b1001, 0x43, 0x01, 7, 10, 103]);
        log[160..162].copy_from_slice(&[1, 1]);
        let (warnings, drive) = read_nvme_log(&log);
        assert_eq!(warnings.collect::<Vec<_>>(), [NVME_WARNINGS[0], NVME_WARNINGS[3]]);
        let expected =
            DriveLog { percent_used: 103, percent_spare: 7, kelvin: 323, media_errors: 257 };
        assert_eq!(drive, expected);
    }

    #[test]
    fn a_dead_member_degrades_an_array_and_breaks_any_other_device() {
        for (attribute, expected) in
            [("md/degraded", Condition::Degraded), ("dm/uuid", Condition::Inaccessible)]
        {
            let files = [
                (attribute, "0"),
                ("slaves/sda/dev", "8:0"),
                ("slaves/sda/device/state", "offline"),
            ];
            let (_sysfs, device) = BlockDevice::stand_in(&files);
            let mut health = Health::default();
            health.look_at_device(&device, true).unwrap();
            assert_eq!(
                health.faults,
                [Fault { condition: expected, description: "sda is offline".into() }]
            );
        }
    }
}
