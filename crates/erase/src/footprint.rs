//! The storage that a disk occupies, to tell when two paths lead to the same bytes.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::Dev;

use crate::error::is_lack_of_descriptors;
use crate::identifiers::{Identifier, Worth};
use crate::identity::reported_ids;
use crate::loops::attached_loops;
use crate::mountinfo::{self, Mount};
use crate::place::{Location, Place};
use crate::sys::LoopBacking;
use crate::sysfs::{BlockDevice, if_there};
use crate::target::Folder;
use crate::twins::Twins;

const EVERYTHING: Range<u64> = 0..u64::MAX;

/// The storage that a disk occupies. It holds device numbers, so compare only footprints that
/// were taken at about the same time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// Bytes that are wholly this disk's, as seen at each layer.
    owns: Vec<Extent>,
    /// Bytes of which it uses some unknown part, as a folder does of its filesystem's device.
    rests_on: Vec<Extent>,
    folder: Option<Place>,
    /// The files behind any loop devices in these layers.
    backing_files: Vec<Place>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Extent {
    store: Store,
    bytes: Range<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Store {
    Device(Dev),
    /// A drive's WWID and serial number, which are the same on every path to it.
    Drive(Vec<String>),
    File {
        filesystem: Dev,
        inode: u64,
    },
}

impl Footprint {
    /// Whether erasing one of the two could destroy data in the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.covers_part_of(other) || other.covers_part_of(self)
    }

    /// Whether both are folders of one filesystem, and so draw on the same free space.
    pub fn shares_filesystem(&self, other: &Self) -> bool {
        matches!((&self.folder, &other.folder), (Some(a), Some(b)) if a.filesystem == b.filesystem)
    }

    /// That of the device with this number, which is not opened. `None` if there is none.
    pub fn of_device_numbered(number: u64, mounts: &[Mount]) -> io::Result<Option<Self>> {
        BlockDevice::of_filesystem(number)?
            .map(|device| Self::of_device(&device, mounts))
            .transpose()
    }

    /// The whole devices that could share this device's bytes: those below it, loop devices on any of those, and all if
    /// its drive has a second path. Tracing each of the rest would make the cost grow with their number.
    pub(crate) fn neighbours(&self) -> io::Result<Vec<BlockDevice>> {
        let mut own = Vec::new();
        for extent in &self.owns {
            match &extent.store {
                Store::Device(number) => {
                    own.extend(BlockDevice::numbered(*number)?.with_partitions()?)
                }
                Store::Drive(ids) => {
                    let twins = Twins::now()?;
                    if ids.iter().any(|id| twins.share(&Identifier::of(id))) {
                        return BlockDevice::listed_in("/sys/block");
                    }
                }
                Store::File { .. } => {}
            }
        }
        let mut numbers: HashSet<Dev> = own.iter().map(|device| device.number).collect();
        let mut names: HashSet<OsString> = own.iter().map(|device| device.name().into()).collect();
        let mut loops = attached_loops()?;
        // A loop device can be built on another, so each find is a reason to look through the rest again.
        while let Some(position) = loops.iter().position(|(_, backing)| {
            backing.as_ref().is_none_or(|backing| {
                let file = Store::File { filesystem: backing.filesystem, inode: backing.inode };
                backing.device.is_some_and(|device| numbers.contains(&device))
                    || self.owns.iter().any(|extent| extent.store == file)
            })
        }) {
            let (name, _) = loops.swap_remove(position);
            for device in BlockDevice::listed_if("/sys/block", |other| other == name)? {
                let parts = if_there(device.with_partitions())?.unwrap_or_default();
                numbers.extend(parts.iter().map(|part| part.number));
            }
            names.insert(name);
        }
        BlockDevice::listed_if("/sys/block", |name| names.contains(name))
    }

    pub(crate) fn covers_part_of(&self, other: &Self) -> bool {
        let is_owned = |theirs: &Extent| {
            self.owns.iter().any(|ours| {
                ours.store == theirs.store
                    && ours.bytes.start < theirs.bytes.end
                    && theirs.bytes.start < ours.bytes.end
            })
        };
        let is_inside = |theirs| self.folder.as_ref().is_some_and(|ours| ours.contains(theirs));
        other.owns.iter().chain(&other.rests_on).any(is_owned)
            || other.folder.iter().chain(&other.backing_files).any(is_inside)
    }

    /// Whether `device` is this disk or one of the layers below it.
    pub(crate) fn passes_through(&self, device: &BlockDevice) -> bool {
        self.owns.iter().any(|extent| extent.store == Store::Device(device.number))
    }

    pub(crate) fn of_device(device: &BlockDevice, mounts: &[Mount]) -> io::Result<Self> {
        let mut footprint = Self::default();
        footprint.own(device, EVERYTHING, mounts)?;
        Ok(footprint)
    }

    pub(crate) fn of_folder(folder: &Folder, mounts: &[Mount]) -> io::Result<Self> {
        let mut location = Location::of(&folder.fd, mounts)?;
        // It was mounted after the table was read.
        if location.mount.is_none() {
            location = Location::of(&folder.fd, &mountinfo::read()?)?;
        }
        let mut footprint = Self { folder: Some(location.place), ..Self::default() };
        folder.devices()?.iter().try_for_each(|device| footprint.rest_on(device, mounts))?;
        Ok(footprint)
    }

    fn own(&mut self, device: &BlockDevice, bytes: Range<u64>, mounts: &[Mount]) -> io::Result<()> {
        self.owns.push(Extent { store: Store::Device(device.number), bytes: bytes.clone() });
        if let Some(partition) = device.as_partition()? {
            let bytes = shift(&bytes, partition.start, partition.length);
            return self.own(&partition.disk, bytes, mounts);
        }
        if device.is_attached_loop()? {
            return self.own_backing(device, &bytes, mounts);
        }
        let ids = reported_ids(device)?;
        let is_wwid =
            |id: &String| id.starts_with("wwid:") && Identifier::of(id).worth == Worth::Unique;
        if ids.iter().any(is_wwid) {
            self.owns.push(Extent { store: Store::Drive(ids), bytes });
        }
        device.members()?.iter().try_for_each(|member| self.rest_on(member, mounts))
    }

    fn own_backing(
        &mut self,
        device: &BlockDevice,
        bytes: &Range<u64>,
        mounts: &[Mount],
    ) -> io::Result<()> {
        let backing = match device.loop_backing() {
            Ok(backing) => backing,
            Err(error) if is_lack_of_descriptors(&error) => return Err(error),
            // Without access to /dev, as in an unprivileged pod, the lower layers stay unknown.
            Err(_) => return Ok(()),
        };
        let bytes = shift(bytes, backing.offset, backing.size_limit.unwrap_or(u64::MAX));
        if let Some(number) = backing.device {
            return self.own(&BlockDevice::numbered(number)?, bytes, mounts);
        }
        let store = Store::File { filesystem: backing.filesystem, inode: backing.inode };
        self.owns.push(Extent { store, bytes });
        self.backing_files.push(place_of_backing_file(device, &backing, mounts));
        let below = BlockDevice::of_filesystem(backing.filesystem)?;
        below.map_or(Ok(()), |device| self.rest_on(&device, mounts))
    }

    fn rest_on(&mut self, device: &BlockDevice, mounts: &[Mount]) -> io::Result<()> {
        let lower = Self::of_device(device, mounts)?;
        self.rests_on.extend(lower.owns.into_iter().chain(lower.rests_on));
        self.backing_files.extend(lower.backing_files);
        Ok(())
    }
}

/// Where `bytes` of a window at `start` lie in the layer below.
fn shift(bytes: &Range<u64>, start: u64, length: u64) -> Range<u64> {
    start.saturating_add(bytes.start)..start.saturating_add(bytes.end.min(length))
}

fn place_of_backing_file(device: &BlockDevice, backing: &LoopBacking, mounts: &[Mount]) -> Place {
    let path = device.try_attribute("loop/backing_file").ok().flatten().unwrap_or_default();
    match Location::at(Path::new(&OsString::from_vec(path)), mounts) {
        Ok(found) if found.inode == backing.inode => found.place,
        // The file is out of this namespace's sight, so only its filesystem is known.
        _ => Place { filesystem: backing.filesystem, path: PathBuf::from("/") },
    }
}
