//! What is in the disk folders right now.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use holystone_api::disk::{DiskKind, DiskSpec, Identity};
use holystone_erase::{Footprint, Kind, RootAttributes};
use holystone_node::permit;

use super::probe::Prober;
use crate::config::{ClassConfig, Config};

#[derive(Debug, Default, PartialEq)]
pub struct Inventory {
    /// In order of preference, for when two lead to the same storage.
    pub entries: Vec<Entry>,
    /// Explanations for what is in a disk folder but is no disk.
    pub strays: BTreeSet<String>,
    /// Folders that could not be read.
    pub errors: Vec<String>,
}

/// A disk in a class's folder.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub class: String,
    pub name: String,
    pub host_path: String,
    pub agent_path: String,
    pub identity: Identity,
    pub size: u64,
    pub footprint: Footprint,
}

impl Entry {
    pub fn spec(&self, node: &str) -> DiskSpec {
        DiskSpec::new(node, self.identity.clone(), &self.class, &self.host_path, &self.agent_path)
    }
}

impl Inventory {
    pub async fn scan(config: &Config, prober: &Prober) -> Self {
        let mut inventory = Self::default();
        for (class_name, class) in &config.classes {
            if let Err(error) = inventory.scan_class(class_name, class, prober).await {
                inventory.errors.push(format!(
                    "cannot read {} for class {class_name}: {error}",
                    class.mount_dir.display()
                ));
            }
        }
        // A mount beats the device under it, and a partition the disk around it: that is how they are being used.
        inventory.entries.sort_by_cached_key(|entry| {
            (
                entry.identity.kind == DiskKind::Device,
                entry.size,
                entry.host_path.clone(),
                entry.class.clone(),
            )
        });
        inventory
    }

    async fn scan_class(
        &mut self,
        class_name: &str,
        class: &ClassConfig,
        prober: &Prober,
    ) -> io::Result<()> {
        let folder = class.mount_dir.clone();
        let list = move || {
            std::fs::read_dir(folder)?
                .map(|found| Ok(found?.file_name()))
                .collect::<io::Result<Vec<_>>>()
        };
        let names = prober
            .run(&class.mount_dir.to_string_lossy(), list)
            .await
            .map_err(io::Error::other)??;
        let is_entry =
            |name: &str| class.name_pattern.matches(name) && !name.starts_with(permit::PREFIX);
        for name in names.iter().filter(|name| is_entry(&name.to_string_lossy())) {
            let path = class.mount_dir.join(name);
            let found = prober.run(&path.clone().to_string_lossy(), move || inspect(&path)).await;
            let found = found.unwrap_or_else(|error| Err(error.to_string()));
            match found.and_then(|disk| {
                entry_of(class_name, class, name.to_str().ok_or("its name is not UTF-8")?, disk)
            }) {
                Ok(entry) => self.entries.push(entry),
                Err(why) => self
                    .strays
                    .extend([format!("{:?} is skipped: {why}", class.host_dir.join(name))]),
            }
        }
        Ok(())
    }

    /// The identities of the other entries that share storage with this disk, if it is here itself.
    pub fn overlapping(&self, identity: &Identity) -> Option<Vec<String>> {
        let own = &self.paths_to(identity).next()?.footprint;
        let others = self
            .entries
            .iter()
            .filter(|entry| entry.identity.id != identity.id && entry.footprint.overlaps(own));
        Some(others.map(|entry| entry.identity.id.clone()).collect())
    }

    pub fn at(&self, host_path: &str) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.host_path == host_path)
    }

    pub fn paths_to(&self, identity: &Identity) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.identity.id == identity.id)
    }
}

fn entry_of(
    class_name: &str,
    class: &ClassConfig,
    name: &str,
    disk: holystone_erase::Disk,
) -> Result<Entry, String> {
    let kind = match disk.kind {
        Kind::Device if disk.size == 0 => Err("the device has no size"),
        Kind::Device => Ok(DiskKind::Device),
        Kind::LinkToFolder => Err("it is a link to a folder; use a bind mount"),
        Kind::Folder if name == "lost+found" => Err("it belongs to the filesystem"),
        _ if class.block => Err("it is a folder, and the class's volumeMode is Block"),
        Kind::MountPoint => Ok(DiskKind::Mount),
        Kind::Folder if class.allow_plain_folders => Ok(DiskKind::Folder),
        Kind::Folder => {
            Err("nothing is mounted there, and the class does not set allowPlainFolders")
        }
    }?;
    let text = |path: PathBuf| path.to_string_lossy().into_owned();
    Ok(Entry {
        class: class_name.to_owned(),
        name: name.to_owned(),
        host_path: text(class.host_dir.join(name)),
        agent_path: text(class.mount_dir.join(name)),
        identity: Identity { kind, id: disk.identity.id, weak: !disk.identity.strong },
        size: disk.size,
        footprint: disk.footprint,
    })
}

fn inspect(path: &Path) -> Result<holystone_erase::Disk, String> {
    match holystone_erase::inspect(path) {
        Ok(holystone_erase::Entry::Disk(disk)) => Ok(disk),
        Ok(holystone_erase::Entry::Other(what)) => Err(format!("it is {what}")),
        Err(error) if error.is_not_found() && path.is_symlink() => {
            Err("it is a link that leads nowhere".into())
        }
        Err(error) if error.is_not_found() => Err("it does not exist".into()),
        Err(error) => Err(error.to_string()),
    }
}

/// The disk's size, or what is at its path instead of it.
pub fn sight(disk: &DiskSpec) -> Result<u64, String> {
    let found = inspect(Path::new(&disk.agent_path))?;
    if found.identity.id == disk.identity.id {
        Ok(found.size)
    } else if found.kind == Kind::Folder && disk.identity.kind == DiskKind::Mount {
        Err("nothing is mounted there".into())
    } else {
        Err(format!("another disk is there ({})", found.identity.id))
    }
}

/// A folder's own attributes, as they are stored on its `LocalDisk`.
pub fn root_attributes(disk: &DiskSpec) -> Option<String> {
    let attributes = RootAttributes::capture(Path::new(&disk.agent_path)).ok()?;
    sight(disk).ok().and(serde_json::to_string(&attributes).ok())
}
