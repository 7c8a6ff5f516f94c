//! What sysfs knows about a block device.

use std::ffi::OsStr;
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

    /// `None` for a filesystem that is on no device, or whose device is gone.
    pub fn of_filesystem(number: Dev) -> io::Result<Option<Self>> {
        if_there(Self::numbered(number))
    }

    /// The devices that a sysfs folder contains or links to.
    pub fn listed_in(folder: impl AsRef<Path>) -> io::Result<Vec<Self>> {
        Self::listed_if(folder, |_| true)
    }

    /// The same, of those whose names are wanted.
    pub fn listed_if(
        folder: impl AsRef<Path>,
        is_wanted: impl Fn(&OsStr) -> bool,
    ) -> io::Result<Vec<Self>> {
        let mut devices = Vec::new();
        for entry in if_there(fs::read_dir(folder))?.into_iter().flatten() {
            let entry = entry?;
            if is_wanted(&entry.file_name()) {
                devices.extend(if_there(Self::at(&entry.path()))?);
            }
        }
        Ok(devices)
    }

    /// A device called `top` in a folder that stands in for sysfs, and has these files.
    #[cfg(test)]
    pub fn stand_in(files: &[(&str, &str)]) -> (tempfile::TempDir, Self) {
        let sysfs = tempfile::tempdir().unwrap();
        for (name, value) in files.iter().chain(&[("dev", "9:0")]) {
            let path = sysfs.path().join("top").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{value}\n")).unwrap();
        }
        let device = Self::at(&sysfs.path().join("top")).unwrap();
        (sysfs, device)
    }

    pub fn name(&self) -> String {
        self.folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The device's place in the hardware, without the name that the kernel gave it at this boot.
    pub fn bus_path(&self) -> io::Result<Option<PathBuf>> {
        let path = if_there(fs::canonicalize(self.folder.join("device")))?;
        Ok(path.map(|path| path.strip_prefix("/sys/devices").unwrap_or(&path).to_owned()))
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

    pub fn text(&self, name: &str) -> io::Result<Option<String>> {
        Ok(self.try_attribute(name)?.map(|value| String::from_utf8_lossy(&value).into_owned()))
    }

    pub fn number_in(&self, name: &str) -> io::Result<Option<u64>> {
        Ok(self.text(name)?.and_then(|text| text.parse().ok()))
    }

    pub fn uevent(&self, key: &str) -> io::Result<Option<String>> {
        let uevent = self.text("uevent")?.unwrap_or_default();
        let value = |line: &str| Some(line.strip_prefix(key)?.strip_prefix('=')?.to_owned());
        Ok(uevent.lines().find_map(value))
    }

    /// `None` unless ext4 is mounted from it.
    pub fn ext4_errors(&self) -> io::Result<Option<u64>> {
        self.number_in(&format!("/sys/fs/ext4/{}/errors_count", self.name()))
    }

    pub fn as_partition(&self) -> io::Result<Option<Partition>> {
        let Some(number) = self.number_in("partition")? else { return Ok(None) };
        let bytes = |name| match self.number_in(name)? {
            Some(sectors) => Ok(sectors.saturating_mul(SECTOR)),
            None => Err(io::Error::from(io::ErrorKind::InvalidData)),
        };
        Ok(Some(Partition {
            number: number.try_into().map_err(io::Error::other)?,
            start: bytes("start")?,
            length: bytes("size")?,
            disk: Self::at(&self.folder.join(".."))?,
        }))
    }

    pub fn whole_disk(&self) -> io::Result<Self> {
        Ok(self.as_partition()?.map_or_else(|| self.clone(), |partition| partition.disk))
    }

    pub fn partitions(&self) -> io::Result<Vec<Self>> {
        // The kernel names a partition after its disk.
        let own = self.name();
        Self::listed_if(&self.folder, |name| name.as_encoded_bytes().starts_with(own.as_bytes()))
    }

    /// Its partitions, and then the device itself.
    pub fn with_partitions(&self) -> io::Result<Vec<Self>> {
        Ok([self.partitions()?, vec![self.clone()]].concat())
    }

    /// Device-mapper, RAID and cache devices that are built on this one.
    pub fn holders(&self) -> io::Result<Vec<Self>> {
        Self::listed_in(self.folder.join("holders"))
    }

    /// The devices that this one is built on.
    pub fn members(&self) -> io::Result<Vec<Self>> {
        Self::listed_in(self.folder.join("slaves"))
    }

    /// The link to a member stays when that is unplugged.
    pub fn has_lost_a_member(&self) -> io::Result<bool> {
        let links = if_there(fs::read_dir(self.folder.join("slaves")))?;
        Ok(links.map_or(0, Iterator::count) > self.members()?.len())
    }

    /// Whether it is an LVM thin volume, or is mapped onto one.
    pub fn is_thin(&self) -> io::Result<bool> {
        for member in self.whole_disk()?.members()? {
            let uuid = member.text("dm/uuid")?.unwrap_or_default();
            if (uuid.starts_with("LVM-") && uuid.ends_with("-tpool")) || member.is_thin()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn is_attached_loop(&self) -> io::Result<bool> {
        Ok(if_there(fs::metadata(self.folder.join("loop")))?.is_some())
    }

    pub fn loop_backing(&self) -> io::Result<LoopBacking> {
        Ok(sys::loop_backing(self.open(OFlags::RDONLY)?)?)
    }

    /// Opens the device's node in `/dev`, after making sure that it is this device.
    pub fn open(&self, flags: OFlags) -> io::Result<OwnedFd> {
        let path = Path::new("/dev").join(self.uevent("DEVNAME")?.unwrap_or_else(|| self.name()));
        let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let stat = rustix::fs::fstat(&handle)?;
        if !FileType::from_raw_mode(stat.st_mode).is_block_device() || stat.st_rdev != self.number {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(reopen(&handle, flags)?)
    }
}

/// Devices go at any moment, and a folder in sysfs holds more than devices. Other errors stay errors.
pub fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    let is_absent = |error: &io::Error| {
        matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
            || matches!(error.raw_os_error(), Some(libc::ENODEV | libc::ENXIO))
    };
    match result {
        Err(error) if is_absent(&error) => Ok(None),
        result => result.map(Some),
    }
}
