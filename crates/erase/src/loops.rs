//! Loop devices that Holystone makes for itself.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::sys::{self, LoopBacking};
use crate::sysfs::if_there;
use crate::target::patiently;

/// Each attachment gets a new device with a random number. A pod that outlives its volume then reaches no other
/// tenant's by the old number, and a setting that outlasts the attachment reaches nobody.
const NUMBERS: Range<u32> = 1000..30_000;
const CONTROL: &str = "/dev/loop-control";

/// It stays attached until [`Self::detach`], whatever becomes of this process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoopDevice {
    number: u32,
}

impl LoopDevice {
    /// `size_limit` shows only the start of the file or device.
    pub fn attach(backing: &Path, size_limit: Option<u64>) -> io::Result<Self> {
        let open = |flags| File::options().read(true).write(true).custom_flags(flags).open(backing);
        // Without O_DIRECT, some kernels turn direct I/O down.
        let file = open(libc::O_DIRECT).or_else(|_| open(0))?;
        let name = backing.file_name().unwrap_or_default().as_bytes();
        let control = File::open(CONTROL)?;
        let mut last_error = Errno::EXIST;
        for _ in 0..100 {
            let device = Self { number: fastrand::u32(NUMBERS) };
            let attach = || {
                let node = File::options().read(true).write(true).open(device.path())?;
                Ok(sys::attach_loop(node, &file, name, size_limit.unwrap_or(0))?)
            };
            match sys::add_loop(&control, device.number) {
                Err(Errno::EXIST) => continue,
                added => added?,
            }
            let attached: io::Result<()> = attach();
            let Err(error) = attached else {
                // Before Linux 6.15 the device's buffered I/O obeys the file's flag, and fails unless it is aligned.
                if !device.is_direct().unwrap_or(true) {
                    rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::empty())?;
                }
                return Ok(device);
            };
            let _ = sys::remove_loop(&control, device.number);
            // Another program took the new device first.
            if error.kind() != io::ErrorKind::ResourceBusy {
                return Err(error);
            }
            last_error = Errno::BUSY;
        }
        Err(last_error.into())
    }

    /// Those on this file or device node, whoever attached them.
    pub fn on(backing: &Path) -> io::Result<Vec<Self>> {
        let file = backing.metadata()?;
        let mut found = Vec::new();
        for (name, on) in attached_loops()? {
            let name = name.to_string_lossy();
            let on = on.ok_or_else(|| io::Error::other(format!("/dev/{name} cannot be read")))?;
            if (on.filesystem, on.inode) == (file.dev(), file.ino()) {
                found.extend(name["loop".len()..].parse().map(|number| Self { number }));
            }
        }
        Ok(found)
    }

    /// Its node in `/dev`.
    pub fn path(&self) -> PathBuf {
        format!("/dev/loop{}", self.number).into()
    }

    /// Whether Holystone attached it.
    pub fn is_own(&self) -> bool {
        NUMBERS.contains(&self.number)
    }

    /// A discard, or a write of zeros, would otherwise give the file's blocks back to its filesystem.
    pub fn refuse_discards(&self) -> io::Result<()> {
        std::fs::write(self.in_sysfs("queue/discard_max_bytes"), "0")
    }

    /// Before Linux 5.19, [`Self::refuse_discards`] has no effect.
    pub fn can_refuse_discards() -> bool {
        std::fs::read_to_string("/proc/sys/kernel/osrelease")
            .is_ok_and(|release| version(&release) >= [5, 19])
    }

    /// Without direct I/O, data is cached twice.
    pub fn is_direct(&self) -> io::Result<bool> {
        Ok(std::fs::read_to_string(self.in_sysfs("loop/dio"))?.trim() == "1")
    }

    /// Follows a file that has grown.
    pub fn resize(&self) -> io::Result<()> {
        Ok(sys::resize_loop(File::open(self.path())?)?)
    }

    /// Fails as busy if it is open. The kernel then detaches it when it is closed.
    pub fn detach(self) -> io::Result<()> {
        let backing = || {
            let on =
                if_there(File::open(self.path()).and_then(|node| Ok(sys::loop_backing(node)?)))?;
            io::Result::Ok(on.map(|on| (on.filesystem, on.inode)))
        };
        let Some(own) = backing()? else { return Ok(()) };
        // For whoever takes the device before it is removed.
        let most = std::fs::read_to_string(self.in_sysfs("queue/discard_max_hw_bytes"));
        if let Some(most) = most.ok().and_then(|text| text.trim().parse::<u64>().ok()) {
            // It must be a multiple of the block size.
            let _ = std::fs::write(
                self.in_sysfs("queue/discard_max_bytes"),
                (most >> 20 << 20).to_string(),
            );
        }
        if_there(File::open(self.path()).and_then(|node| Ok(sys::detach_loop(node)?)))?;
        let control = File::open(CONTROL)?;
        match patiently(|| sys::remove_loop(&control, self.number)) {
            Err(Errno::BUSY) if backing()? == Some(own) => Err(Errno::BUSY.into()),
            Err(Errno::BUSY | Errno::NODEV) => Ok(()),
            removed => Ok(removed?),
        }
    }

    fn in_sysfs(&self, attribute: &str) -> PathBuf {
        format!("/sys/block/loop{}/{attribute}", self.number).into()
    }
}

fn version(release: &str) -> [u32; 2] {
    let mut numbers = release.split(|it: char| !it.is_ascii_digit()).map(str::parse);
    [(); 2].map(|()| numbers.next().and_then(Result::ok).unwrap_or(0))
}

/// Each by its name, with what it is built on where that can be read.
pub(crate) fn attached_loops() -> io::Result<Vec<(OsString, Option<LoopBacking>)>> {
    let mut loops = Vec::new();
    for entry in std::fs::read_dir("/sys/block")? {
        let entry = entry?;
        let name = entry.file_name();
        if !name.as_bytes().starts_with(b"loop") {
            continue;
        }
        match File::open(Path::new("/dev").join(&name)).map(sys::loop_backing) {
            Ok(Ok(backing)) => loops.push((name, Some(backing))),
            Ok(Err(Errno::NXIO)) => {}
            // It is coming or going.
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => {}
            _ if !entry.path().join("loop").try_exists().unwrap_or(true) => {}
            _ => loops.push((name, None)),
        }
    }
    Ok(loops)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_kernels_release_is_read_as_numbers() {
        let releases = ["5.4.0-42-generic", "6.12+deb13\n", ""];
        assert_eq!(releases.map(super::version), [[5, 4], [6, 12], [0, 0]]);
    }
}
