//! A look at one known disk's path, which each of its steps starts with.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use holystone_api::disk::{DiskKind, LocalDisk};
use holystone_erase::{Entry, RootAttributes};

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
            (Err(Unseen::Missing(_)), _) if disk.spec.identity.kind == DiskKind::Device => {
                match holystone_erase::find_device(known.identifiers()) {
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

/// Whether `other` is the same folder as `disk`, or a device that shares its storage.
pub fn reaches(other: &Path, disk: &Path) -> holystone_erase::Result<bool> {
    // The disk itself has just answered, so a path that does not is not one to it.
    let (Ok(theirs), Ok(ours)) = (other.metadata(), disk.metadata()) else { return Ok(false) };
    if !theirs.file_type().is_block_device() {
        return Ok((theirs.dev(), theirs.ino()) == (ours.dev(), ours.ino()));
    }
    Ok(match (holystone_erase::inspect(other)?, holystone_erase::inspect(disk)?) {
        (Entry::Disk(theirs), Entry::Disk(ours)) => theirs.footprint.overlaps(&ours.footprint),
        _ => false,
    })
}
