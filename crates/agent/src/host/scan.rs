//! What is in the disk folders right now.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use holystone_api::disk::{DiskKind, DiskSpec, Identity};
use holystone_erase::mountinfo::{self, Mount};
use holystone_erase::{Footprint, Health, Kind};

use super::found::Found;
use super::link;
use super::probe::Prober;
use crate::config::{ClassConfig, Config};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scan {
    /// In order of preference, for when two lead to the same storage.
    pub entries: Vec<Entry>,
    /// Explanations for what is in a disk folder but is no disk.
    pub strays: BTreeSet<String>,
    /// Folders that could not be read.
    pub errors: Vec<String>,
    pub details: Details,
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

/// More about the entries, each by its `agent_path`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Details {
    pub(crate) found: HashMap<String, Found>,
    pub(crate) health: HashMap<String, Health>,
    /// The name of the entry's `LocalDisk`.
    pub(crate) owners: HashMap<String, String>,
    /// The name of a `LocalDisk` that may be the entry's.
    pub(crate) possible_owners: HashMap<String, String>,
    index: Index,
}

/// Made at the first look-up, so that a step for one disk costs the same however many there are.
#[derive(Debug, Default)]
struct Index(OnceLock<Positions>);

#[derive(Debug, Default)]
struct Positions {
    by_id: HashMap<String, Vec<usize>>,
    by_host_path: HashMap<String, Vec<usize>>,
    /// For each entry, the others that share storage with it.
    overlaps: Vec<OnceLock<Vec<usize>>>,
}

impl Clone for Index {
    /// A copy is made to be changed.
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for Index {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Entry {
    pub fn spec(&self, node: &str) -> DiskSpec {
        DiskSpec::new(node, self.identity.clone(), &self.class, &self.host_path, &self.agent_path)
    }
}

impl Scan {
    pub async fn of(config: &Config, prober: &Prober) -> Self {
        let mut scan = Self::default();
        let mounts = match mountinfo::read() {
            Ok(mounts) => Arc::new(mounts),
            Err(error) => {
                scan.errors.push(format!("cannot read the mount table: {error}"));
                return scan;
            }
        };
        for (class_name, class) in &config.classes {
            if let Err(error) = scan.scan_class(class_name, class, prober, &mounts).await {
                scan.errors.push(format!(
                    "cannot read {} for class {class_name}: {error}",
                    class.mount_dir.display()
                ));
            }
        }
        scan.note_copies();
        // A mount beats the device under it, and a partition the disk around it: that is how they are being used.
        scan.entries.sort_by_cached_key(|entry| {
            (
                entry.identity.kind == DiskKind::Device,
                entry.size,
                entry.host_path.clone(),
                entry.class.clone(),
            )
        });
        scan
    }

    async fn scan_class(
        &mut self,
        class_name: &str,
        class: &ClassConfig,
        prober: &Prober,
        mounts: &Arc<Vec<Mount>>,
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
            |name: &str| class.name_pattern.matches(name) && !name.starts_with(link::OWN_FILES);
        for name in names.iter().filter(|name| is_entry(&name.to_string_lossy())) {
            let (path, mounts) = (class.mount_dir.join(name), mounts.clone());
            let probe =
                prober.run(&path.clone().to_string_lossy(), move || probe(&path, &mounts)).await;
            let added = probe.unwrap_or_else(|error| Err(error.to_string())).and_then(|probe| {
                self.add(class_name, class, name.to_str().ok_or("its name is not UTF-8")?, probe)
            });
            if let Err(why) = added {
                self.strays.insert(format!("{:?} is skipped: {why}", class.host_dir.join(name)));
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        class_name: &str,
        class: &ClassConfig,
        name: &str,
        probe: Probe,
    ) -> Result<(), String> {
        let Probe { kind, found, footprint, health } = probe;
        match kind {
            Kind::Device if found.size == 0 => Err("the device has no size"),
            Kind::Device => Ok(()),
            Kind::LinkToFolder => Err("it is a link to a folder; use a bind mount"),
            Kind::Folder if name == "lost+found" => Err("it belongs to the filesystem"),
            _ if class.block => Err("it is a folder, and the class's volumeMode is Block"),
            Kind::Folder if !class.allow_plain_folders => {
                Err("nothing is mounted there, and the class does not set allowPlainFolders")
            }
            Kind::MountPoint | Kind::Folder => Ok(()),
        }?;
        let text = |path: PathBuf| path.to_string_lossy().into_owned();
        let agent_path = text(class.mount_dir.join(name));
        self.entries.push(Entry {
            class: class_name.to_owned(),
            name: name.to_owned(),
            host_path: text(class.host_dir.join(name)),
            agent_path: agent_path.clone(),
            identity: found.identity.clone(),
            size: found.size,
            footprint,
        });
        self.details.health.insert(agent_path.clone(), health);
        self.details.found.insert(agent_path, found);
        Ok(())
    }

    /// Finds the filesystems that have one UUID on two devices.
    fn note_copies(&mut self) {
        let mut numbered_ids: HashMap<String, BTreeSet<String>> = HashMap::new();
        for found in self.details.found.values().filter(|it| it.identity.kind != DiskKind::Device) {
            numbered_ids
                .entry(found.identity.id.clone())
                .or_default()
                .insert(found.numbered_id.clone());
        }
        for entry in &mut self.entries {
            if numbered_ids.get(&entry.identity.id).is_some_and(|all| all.len() > 1)
                && let Some(found) = self.details.found.get_mut(&entry.agent_path)
            {
                found.note_copy();
                entry.identity.weak = true;
            }
        }
    }

    /// The identities of the other entries that share storage with this disk, if it is here itself.
    pub fn overlapping(&self, identity: &Identity) -> Option<Vec<String>> {
        let own = *self.positions().by_id.get(&identity.id)?.first()?;
        let footprint = &self.entries.get(own)?.footprint;
        let others = self.positions().overlaps.get(own)?.get_or_init(|| {
            let overlaps = |entry: &Entry| {
                entry.identity.id != identity.id && entry.footprint.overlaps(footprint)
            };
            self.entries
                .iter()
                .enumerate()
                .filter(|(_, entry)| overlaps(entry))
                .map(|(at, _)| at)
                .collect()
        });
        Some(self.pick(Some(others)).map(|entry| entry.identity.id.clone()).collect())
    }

    pub fn at(&self, host_path: &str) -> impl Iterator<Item = &Entry> {
        self.pick(self.positions().by_host_path.get(host_path))
    }

    pub fn paths_to(&self, identity: &Identity) -> impl Iterator<Item = &Entry> {
        self.pick(self.positions().by_id.get(&identity.id))
    }

    pub(crate) fn found(&self, agent_path: &str) -> Option<&Found> {
        self.details.found.get(agent_path)
    }

    /// The name of the `LocalDisk` of what was found at this path, unless something else was there at the scan.
    pub(crate) fn owner_of(&self, agent_path: &str, now: &Found) -> Option<&str> {
        self.found(agent_path).filter(|then| then.identifiers == now.identifiers)?;
        self.details.owners.get(agent_path).map(String::as_str)
    }

    fn pick<'a>(&'a self, positions: Option<&'a Vec<usize>>) -> impl Iterator<Item = &'a Entry> {
        positions.into_iter().flatten().filter_map(|position| self.entries.get(*position))
    }

    fn positions(&self) -> &Positions {
        self.details.index.0.get_or_init(|| {
            let mut positions = Positions::default();
            for (position, entry) in self.entries.iter().enumerate() {
                positions.by_id.entry(entry.identity.id.clone()).or_default().push(position);
                positions.by_host_path.entry(entry.host_path.clone()).or_default().push(position);
                positions.overlaps.push(OnceLock::new());
            }
            positions
        })
    }
}

struct Probe {
    kind: Kind,
    found: Found,
    footprint: Footprint,
    health: Health,
}

fn probe(path: &Path, mounts: &[Mount]) -> Result<Probe, String> {
    let (found, examined, health) = Found::at(path).map_err(|unseen| unseen.cause().to_owned())?;
    let footprint = examined.footprint(mounts).map_err(|error| error.to_string())?;
    Ok(Probe { kind: examined.kind, found, footprint, health })
}
