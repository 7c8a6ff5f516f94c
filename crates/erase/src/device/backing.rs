//! Whether writing to a device takes space from something below it.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use crate::sysfs::BlockDevice;
use crate::{Method, Request};

/// How the kernel's names start for disks that a hypervisor, a network or ZFS provides.
const VIRTUAL_DISKS: [&str; 5] = ["vd", "xvd", "rbd", "nbd", "zd"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    /// As far as can be told, each block has its place already.
    Allocated,
    /// An LVM thin volume.
    Thin,
    /// A loop device on a file with holes.
    Sparse,
    /// It may be thin, and that cannot be seen from here.
    Hidden,
}

impl Backing {
    pub fn of(device: &BlockDevice) -> Self {
        Self::look(device).unwrap_or(Self::Hidden)
    }

    fn look(device: &BlockDevice) -> io::Result<Self> {
        let disk = device.whole_disk()?;
        if disk.is_thin()? {
            return Ok(Self::Thin);
        }
        if disk.is_attached_loop()? {
            return of_loop_device(&disk);
        }
        let is_virtual = VIRTUAL_DISKS.iter().any(|start| disk.name().starts_with(start));
        let members = disk.members()?;
        let is_on_thin = members.iter().any(|member| Self::of(member) != Self::Allocated);
        Ok(if is_virtual || is_on_thin || says_it_is_thin(&disk)? {
            Self::Hidden
        } else {
            Self::Allocated
        })
    }

    /// Whether the request leaves the blocks that hold no data unwritten.
    pub fn spares_blank_blocks(self, request: &Request) -> bool {
        let asks_for_writes =
            request.no_offload || matches!(request.method, Method::Shred { passes: 1.. });
        self == Self::Thin || (self == Self::Sparse && !asks_for_writes)
    }

    pub fn caution(self, request: &Request) -> Option<String> {
        let writes_all = matches!(request.method, Method::Zero | Method::Shred { .. });
        self.warning().filter(|_| writes_all && !self.spares_blank_blocks(request))
    }

    /// For work that writes every block.
    pub fn warning(self) -> Option<String> {
        let what = match self {
            Self::Allocated => return None,
            Self::Thin => "it is on a thin volume",
            Self::Sparse => "it is on a sparse file",
            Self::Hidden => "it may be on thin storage",
        };
        Some(format!("{what}, where zeroing every block takes its full size; discard does not"))
    }
}

fn of_loop_device(disk: &BlockDevice) -> io::Result<Backing> {
    let backing = disk.loop_backing()?;
    if let Some(below) = backing.device {
        let is_allocated = Backing::of(&BlockDevice::numbered(below)?) == Backing::Allocated;
        return Ok(if is_allocated { Backing::Allocated } else { Backing::Hidden });
    }
    // In a container, either name may lead nowhere or to another file.
    let names = [disk.try_attribute("loop/backing_file")?.unwrap_or_default(), backing.name];
    let mut files = names.iter().filter_map(|name| std::fs::metadata(OsStr::from_bytes(name)).ok());
    Ok(match files.find(|file| file.ino() == backing.inode && file.dev() == backing.filesystem) {
        Some(file) if file.blocks().saturating_mul(512) < file.len() => Backing::Sparse,
        Some(_) => Backing::Allocated,
        None => Backing::Hidden,
    })
}

/// A SCSI disk can. A SATA drive that merely takes discards does not.
fn says_it_is_thin(disk: &BlockDevice) -> io::Result<bool> {
    let address = disk.bus_path()?.and_then(|path| Some(path.file_name()?.to_str()?.to_owned()));
    let Some(address) = address else { return Ok(false) };
    let is_thin = disk.number_in(&format!("device/scsi_disk/{address}/thin_provisioning"))?;
    Ok(is_thin == Some(1) && disk.text("device/vendor")?.as_deref() != Some("ATA"))
}
