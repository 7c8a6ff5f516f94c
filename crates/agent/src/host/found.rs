//! What is at one path right now.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use holystone_api::disk::{DiskKind, Identity};
use holystone_erase::{Condition, Error, Examined, Fault, Health, Identifiers, Kind};
use rustix::fs::{major, minor};

use super::link::Link;

const REMOVED: &str = "the device that it was mounted from is gone";

#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    /// As the kernel gives it now, which need not be what its `LocalDisk` is named after.
    pub identity: Identity,
    pub identifiers: Identifiers,
    /// Tells it from a copy too, until the next reboot.
    pub numbered_id: String,
    /// Another filesystem in the disk folders has the same UUID.
    pub has_copy: bool,
    pub size: u64,
    pub faults: Vec<Fault>,
    pub link: Link,
}

/// Why a disk is not seen at its path.
#[derive(Clone, Debug, PartialEq)]
pub enum Unseen {
    /// It is known not to be there. Only this makes a disk Missing.
    Missing(String),
    /// A disk is there that may be this one under other identifiers.
    Unconfirmed(String),
    /// Looking failed.
    Unreadable(String),
}

impl Unseen {
    pub fn cause(&self) -> &str {
        let (Self::Missing(cause) | Self::Unconfirmed(cause) | Self::Unreadable(cause)) = self;
        cause
    }
}

impl Found {
    /// Also gives the open disk, and its health with the figures that change all the time.
    pub fn at(path: &Path) -> Result<(Self, Examined, Health), Unseen> {
        let link = Link::read(path).map_err(|error| unseen(path, &error, "it does not exist"))?;
        let examined = match holystone_erase::examine(&link.follow(path)) {
            Ok(examined) => examined.map_err(|what| Unseen::Missing(format!("it is {what}")))?,
            Err(error) => return Err(failure(path, &link, &error)),
        };
        let health = examined.health().map_err(|error| failure(path, &link, &error))?;
        if health.faults.iter().any(|fault| fault.condition == Condition::Removed) {
            return Err(Unseen::Missing(REMOVED.into()));
        }
        let kind = match examined.kind {
            Kind::Device => DiskKind::Device,
            Kind::MountPoint => DiskKind::Mount,
            Kind::Folder | Kind::LinkToFolder => DiskKind::Folder,
        };
        let identity = &examined.identity;
        let found = Self {
            identity: Identity { kind, id: identity.id.clone(), weak: !identity.strong },
            identifiers: examined.identifiers.clone(),
            numbered_id: examined.numbered_id(),
            has_copy: false,
            size: examined.size,
            faults: health.faults.clone(),
            link,
        };
        Ok((found, examined, health))
    }

    pub fn note_copy(&mut self) {
        (self.has_copy, self.identity.weak) = (true, true);
        self.identifiers.distrust_filesystem();
    }

    /// A warning, if the entry leads to its device by the kernel's name.
    pub fn unstable_link(&self, host_path: &str) -> Option<String> {
        let name =
            self.link.kernel_name(host_path).filter(|_| self.identity.kind == DiskKind::Device)?;
        Some(format!(
            "{host_path:?} leads to its disk by the name {name:?}, which may be another disk's after a reboot; \
             link it by a path in /dev/disk/by-id"
        ))
    }

    /// What an erasure or a check must insist on.
    pub fn id_for_eraser(&self) -> &str {
        if self.identity.weak { &self.numbered_id } else { &self.identity.id }
    }
}

/// An error from deep inside says nothing about the path, so that is looked at by itself.
fn failure(path: &Path, link: &Link, error: &Error) -> Unseen {
    match link.follow(path).metadata() {
        _ if holystone_erase::is_mounted_from_removed_device(path) => {
            Unseen::Missing(REMOVED.into())
        }
        Ok(node) if has_no_device(&node) => Unseen::Missing("no device is behind it".into()),
        Ok(_) => Unseen::Unreadable(error.to_string()),
        Err(error) => unseen(path, &error, "it is a link that leads nowhere"),
    }
}

/// A device that is offline cannot be opened either, but the kernel still lists it.
fn has_no_device(node: &Metadata) -> bool {
    let listed = format!("/sys/dev/block/{}:{}", major(node.rdev()), minor(node.rdev()));
    node.file_type().is_block_device()
        && Path::new("/sys/dev/block").is_dir()
        && matches!(Path::new(&listed).try_exists(), Ok(false))
}

fn unseen(path: &Path, error: &io::Error, absent: &str) -> Unseen {
    let folder = path.parent().unwrap_or(path);
    match error.kind() {
        io::ErrorKind::NotFound if folder.is_dir() => Unseen::Missing(absent.to_owned()),
        // As when its class was taken out of the chart's values.
        io::ErrorKind::NotFound => {
            Unseen::Unreadable(format!("the agent has no folder {folder:?}"))
        }
        _ if holystone_erase::is_mounted_from_removed_device(path) => {
            Unseen::Missing(REMOVED.into())
        }
        _ => Unseen::Unreadable(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_absent_entry_in_a_folder_that_is_there_is_missing() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("gone", folder.path().join("dangling")).unwrap();
        std::os::unix::fs::symlink("circle", folder.path().join("circle")).unwrap();
        let is_missing =
            |name| matches!(Found::at(&folder.path().join(name)), Err(Unseen::Missing(_)));
        assert_eq!(
            ["a", "dangling", "circle", "unmounted/a"].map(is_missing),
            [true, true, false, false]
        );
    }
}
