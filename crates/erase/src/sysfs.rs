//! What sysfs knows about a block device.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Dev, FileType, Mode, OFlags, major, minor};

use crate::mountinfo::parse_device_number;
use crate::sys::{self, LoopBacking};
use crate::target::reopen;

/// Sysfs counts in these units, whatever the device's own sector size.
const SECTOR: u64 = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlockDevice {
    pub number: Dev,
    folder: PathBuf,
}

/// Where a partition lies on its disk.
pub struct Partition {
    pub disk: BlockDevice,
    pub number: i32,
    pub start: u64,
    pub length: u64,
}

impl BlockDevice {
    pub fn numbered(number: Dev) -> io::Result<Self> {
        Self::at(Path::new(&format!("/sys/dev/block/{}:{}", major(number), minor(number))))
    }

    fn at(link: &Path) -> io::Result<Self> {
        let folder = fs::canonicalize(link)?;
        let number = parse_device_number(fs::read_to_string(folder.join("dev"))?.trim());
        Ok(Self { number: number.ok_or(io::ErrorKind::InvalidData)?, folder })
    }

    /// The devices that a sysfs folder contains or links to.
    pub fn listed_in(folder: impl AsRef<Path>) -> Vec<Self> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::at(&entry.path()).ok()).collect()
    }

    #[cfg(test)]
    pub fn stand_in(folder: &Path) -> Self {
        Self::at(folder).unwrap()
    }

    pub fn name(&self) -> String {
        self.folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The device's place in the hardware, without the name that the kernel gave it at this boot.
    pub fn bus_path(&self) -> Option<PathBuf> {
        let path = fs::canonicalize(self.folder.join("device")).ok()?;
        Some(path.strip_prefix("/sys/devices").unwrap_or(&path).to_owned())
    }

    /// An attribute, trimmed. Absent and blank are the same; any other failure is not.
    pub fn try_attribute(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        match fs::read(self.folder.join(name)) {
            Ok(value) => Ok(Some(value.trim_ascii().to_vec()).filter(|value| !value.is_empty())),
            Err(error) => match error.raw_os_error() {
                // SCSI answers ENXIO or EINVAL for a page that the device does not have.
                Some(libc::ENOENT | libc::ENXIO | libc::EINVAL | libc::EOPNOTSUPP) => Ok(None),
                _ => Err(error),
            },
        }
    }

    pub fn text(&self, name: &str) -> Option<String> {
        String::from_utf8(self.try_attribute(name).ok()??).ok()
    }

    pub fn number_in(&self, name: &str) -> Option<u64> {
        self.text(name)?.parse().ok()
    }

    pub fn uevent(&self, key: &str) -> Option<String> {
        let uevent = String::from_utf8_lossy(&self.try_attribute("uevent").ok()??).into_owned();
        uevent.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix('=')?.to_owned()))
    }

    pub fn as_partition(&self) -> Option<Partition> {
        Some(Partition {
            number: self.number_in("partition")?.try_into().ok()?,
            start: self.number_in("start")?.saturating_mul(SECTOR),
            length: self.number_in("size")?.saturating_mul(SECTOR),
            disk: Self::at(self.folder.parent()?).ok()?,
        })
    }

    pub fn whole_disk(&self) -> Self {
        self.as_partition().map_or_else(|| self.clone(), |partition| partition.disk)
    }

    pub fn partitions(&self) -> Vec<Self> {
        let mut children = Self::listed_in(&self.folder);
        children.retain(|child| child.folder.parent() == Some(&self.folder));
        children
    }

    /// Device-mapper, RAID and cache devices that are built on this one.
    pub fn holders(&self) -> Vec<Self> {
        Self::listed_in(self.folder.join("holders"))
    }

    /// The devices that this one is built on.
    pub fn members(&self) -> Vec<Self> {
        Self::listed_in(self.folder.join("slaves"))
    }

    /// Whether it is an LVM thin volume, or is mapped onto one.
    pub fn is_thin(&self) -> bool {
        let is_pool = |device: &Self| {
            let uuid = device.text("dm/uuid").unwrap_or_default();
            uuid.starts_with("LVM-") && uuid.ends_with("-tpool")
        };
        self.whole_disk().members().iter().any(|member| is_pool(member) || member.is_thin())
    }

    pub fn is_attached_loop(&self) -> bool {
        self.folder.join("loop").exists()
    }

    pub fn loop_backing(&self) -> io::Result<LoopBacking> {
        Ok(sys::loop_backing(self.open(OFlags::RDONLY)?)?)
    }

    /// Opens the device's node in `/dev`, after making sure that it is this device.
    pub fn open(&self, flags: OFlags) -> io::Result<OwnedFd> {
        let path = Path::new("/dev").join(self.uevent("DEVNAME").unwrap_or_else(|| self.name()));
        let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let stat = rustix::fs::fstat(&handle)?;
        if !FileType::from_raw_mode(stat.st_mode).is_block_device() || stat.st_rdev != self.number {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(reopen(&handle, flags)?)
    }
}
