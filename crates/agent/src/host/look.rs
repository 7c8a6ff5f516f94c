//! A look at one known disk's path, which each of its steps starts with.

use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use holystone_api::disk::{DiskKind, LocalDisk};
use holystone_erase::{Entry, Footprint, RootAttributes, mountinfo};

use super::found::{Found, Unseen};
use super::recognition::Known;
use super::scan::Scan;

pub struct Look {
    pub size: Result<u64, Unseen>,
    /// What is at its path, be it this disk or another.
    pub found: Option<Found>,
    /// The device that it is, if it is attached but not at its path.
    pub attached_as: Option<String>,
    pub root_attributes: Option<String>,
}

impl Look {
    pub fn bare(size: Result<u64, Unseen>) -> Self {
        Self { size, found: None, attached_as: None, root_attributes: None }
    }

    pub fn failed(error: &impl ToString) -> Self {
        Self::bare(Err(Unseen::Unreadable(error.to_string())))
    }

    pub fn at(disk: &LocalDisk, scan: &Scan, with_attributes: bool) -> Self {
        let (path, known) = (Path::new(&disk.spec.agent_path), Known::of(disk));
        let mut look = match Found::at(path) {
            Ok((mut found, ..)) => {
                let is_its_copy =
                    |other: &Found| other.has_copy && other.identity.id == found.identity.id;
                if scan.found(&disk.spec.agent_path).is_some_and(is_its_copy) {
                    found.note_copy();
                }
                let size = known.confirm(&found, scan).map(|()| found.size);
                Self { found: Some(found), ..Self::bare(size) }
            }
            Err(unseen) => Self::bare(Err(unseen)),
        };
        match (&look.size, &look.found) {
            (Ok(_), Some(found)) if with_attributes => {
                look.root_attributes = root_attributes(path, found)
            }
            (Err(Unseen::Missing(_)), found) => {
                let device = match disk.spec.identity.kind {
                    DiskKind::Device => known.identifiers().clone(),
                    // It may only have failed to be mounted.
                    DiskKind::Mount
                        if found.as_ref().is_none_or(|it| it.identity.kind == DiskKind::Folder) =>
                    {
                        known.identifiers().of_device_below()
                    }
                    _ => return look,
                };
                match holystone_erase::find_device(&device) {
                    Ok(name) => look.attached_as = name.map(|name| format!("/dev/{name}")),
                    Err(error) => look.size = Err(Unseen::Unreadable(error.to_string())),
                }
            }
            _ => {}
        }
        look
    }
}

/// As they are stored on its `LocalDisk`.
fn root_attributes(path: &Path, found: &Found) -> Option<String> {
    let attributes = RootAttributes::capture(path).ok()?;
    let is_still_there = Found::at(path).ok()?.0.numbered_id == found.numbered_id;
    serde_json::to_string(&attributes).ok().filter(|_| is_still_there)
}

/// Where a path on the node leads. It is found apart from any look at a disk, so that a failure is laid to the right one.
#[derive(Default)]
pub enum Destination {
    /// The path cannot be followed.
    #[default]
    Nowhere,
    /// By its number.
    Device(u64),
    /// The device and inode of the folder, and of each one above it.
    Folder(Vec<(u64, u64)>),
}

impl Destination {
    pub fn of(path: &Path) -> Self {
        match path.metadata() {
            Err(_) => Self::Nowhere,
            Ok(found) if found.file_type().is_block_device() => Self::Device(found.rdev()),
            Ok(_) => {
                let folders = path.ancestors().filter_map(|folder| folder.metadata().ok());
                Self::Folder(folders.map(|it| (it.dev(), it.ino())).collect())
            }
        }
    }

    /// Whether it is in the folder `disk`, or is a device that shares its storage.
    pub fn is_on(&self, disk: &Path) -> io::Result<bool> {
        // A path that does not answer is not one to this disk, but only if the disk itself does.
        let ours = disk.metadata()?;
        let theirs = match self {
            Self::Nowhere => return Ok(false),
            Self::Folder(folders) => return Ok(folders.contains(&(ours.dev(), ours.ino()))),
            Self::Device(number) => Footprint::of_device_numbered(*number, &mountinfo::read()?)?,
        };
        Ok(match holystone_erase::inspect(disk).map_err(io::Error::other)? {
            Entry::Disk(ours) => theirs.is_some_and(|theirs| theirs.overlaps(&ours.footprint)),
            Entry::Other(_) => false,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_that_does_not_answer_is_not_said_to_be_out_of_reach() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("disk/inside")).unwrap();
        let reaches = |other: &str, disk: &str| {
            Destination::of(&root.path().join(other)).is_on(&root.path().join(disk)).ok()
        };
        assert_eq!(reaches("disk/inside", "disk"), Some(true));
        assert_eq!([reaches("", "disk"), reaches("gone", "disk")], [Some(false); 2]);
        assert_eq!([reaches("disk", "gone"), reaches("gone", "gone")], [None; 2]);
    }
}
