//! A look at one known disk's path, which each of its steps starts with.

use std::fs::Metadata;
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

/// Whether `other` is in the folder `disk`, or is a device that shares its storage.
pub fn reaches(other: &Path, disk: &Path) -> io::Result<bool> {
    // The disk itself has just answered, so a path that does not is not one to it.
    let (Ok(theirs), Ok(ours)) = (other.metadata(), disk.metadata()) else { return Ok(false) };
    if !theirs.file_type().is_block_device() {
        let is_its_root = |it: Metadata| (it.dev(), it.ino()) == (ours.dev(), ours.ino());
        return Ok(other.ancestors().any(|folder| folder.metadata().is_ok_and(is_its_root)));
    }
    let theirs = Footprint::of_device_numbered(theirs.rdev(), &mountinfo::read()?)?;
    Ok(match holystone_erase::inspect(disk).map_err(io::Error::other)? {
        Entry::Disk(ours) => theirs.is_some_and(|theirs| theirs.overlaps(&ours.footprint)),
        Entry::Other(_) => false,
    })
}
