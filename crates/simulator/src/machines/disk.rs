//! A disk, and whose data is where on it.

use std::collections::BTreeSet;
use std::mem::take;

use holystone_api::disk::{DiskKind, Identity};
use holystone_api::kubernetes::Volume;
use holystone_api::names;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::store::Extent;

/// On a PV: the disk behind it. Holystone does not read it.
pub const DISK_ANNOTATION: &str = "example.com/disk";

/// The end of the id of a disk that was put in another's place.
pub const INTRUDER: &str = "-intruder";

/// In bytes. A disk is a whole number of ranges.
pub const RANGE: u64 = 10 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Agent,
    /// An admin writes its PV, and recycler pods empty it.
    Static,
    Provisioner,
    /// A volume in a [`super::Store`].
    Pool,
}

/// Each a range and who wrote there, which is a claim's UID as a rule.
type Data = BTreeSet<(u64, String)>;

/// What a move sends.
#[derive(PartialEq, Deserialize, Serialize)]
pub struct Snapshot {
    data: Data,
    root: String,
    writes: BTreeSet<usize>,
}

pub struct Disk {
    pub source: Source,
    pub node: String,
    pub path: String,
    /// What the product can tell it by. A weak one gets a suffix at each reboot.
    pub identity: Identity,
    /// Whether it is at its path. A provisioner's or a pool's is until it is deleted.
    pub attached: bool,
    /// In ranges. What lies beyond shows again when the disk grows.
    pub size: u64,
    pub largest_size: u64,
    pub data: Data,
    /// What an erasure has begun to remove.
    remains: Data,
    /// Who set the attributes of a filesystem's root; empty while they are the original ones.
    pub root: String,
    /// Which of [`super::Machines::writes`] can be read from it.
    pub writes: BTreeSet<usize>,
}

impl Disk {
    pub fn new(source: Source, identity: Identity, node: &str, path: String) -> Self {
        let (node, (data, remains, root, writes)) = (node.to_owned(), Default::default());
        let (size, largest_size) = (1, 1);
        Self {
            source,
            node,
            path,
            identity,
            attached: true,
            size,
            largest_size,
            data,
            remains,
            root,
            writes,
        }
    }

    pub fn is_device(&self) -> bool {
        self.identity.kind == DiskKind::Device
    }

    /// Whose data can be read in the first `size` ranges.
    pub fn writers_within(&self, size: u64) -> impl Iterator<Item = &String> {
        let all = self.data.iter().chain(&self.remains);
        all.filter(move |(range, _)| *range < size).map(|(_, writer)| writer)
    }

    pub fn writers(&self) -> impl Iterator<Item = &String> {
        self.writers_within(self.size)
    }

    pub fn is_clean(&self) -> bool {
        self.writers().next().is_none()
    }

    pub fn write(&mut self, writer: &str) {
        self.data.extend((0..self.size).map(|range| (range, writer.to_owned())));
        if !self.is_device() {
            self.root = writer.to_owned();
        }
    }

    pub(super) fn copy(&self) -> Snapshot {
        Snapshot { data: self.data.clone(), root: self.root.clone(), writes: self.writes.clone() }
    }

    /// Half a copy can leak, and is of no use.
    pub(super) fn take_in(&mut self, copy: &Snapshot, is_whole: bool) {
        (self.data, self.root) = (copy.data.clone(), copy.root.clone());
        self.writes = if is_whole { copy.writes.clone() } else { BTreeSet::new() };
    }

    pub(super) fn append(&mut self, extent: Extent) {
        self.data.extend(extent.into_iter().map(|writer| (self.size, writer)));
        self.size += 1;
        self.largest_size = self.size;
    }

    pub(super) fn take_apart(&mut self) -> Vec<Extent> {
        let mut extents = vec![Extent::new(); self.size as usize];
        for (range, writer) in take(&mut self.data).into_iter().chain(take(&mut self.remains)) {
            extents[range as usize].push(writer);
        }
        self.attached = false;
        extents
    }

    pub fn begin_erasure(&mut self) {
        self.writes.clear();
        self.remains.extend(self.data.extract_if(.., |(range, _)| *range < self.size));
    }

    /// Of the size that it had at the beginning. What was written since then stays.
    pub fn finish_erasure(&mut self, size: u64, root_attributes: Option<&Value>) {
        self.remains.retain(|(range, _)| *range >= size);
        if let Some(attributes) = root_attributes {
            self.root = attributes["xattrs"]["user.owner"].as_str().unwrap_or_default().to_owned();
        }
    }

    pub fn root_attributes(&self) -> Option<Value> {
        let xattrs = json!({ "user.owner": self.root });
        (!self.is_device()).then(|| json!({ "uid": 0, "gid": 0, "mode": 0o755, "xattrs": xattrs }))
    }
}

/// The disk that has, or has had, this identity.
pub fn disk_with(identity: &str) -> &str {
    identity.trim_end_matches('+')
}

/// An identity as its [`Disk`] has it. Two nodes' pools can each have a volume of one name.
pub fn known_as(node: &str, identity: &str) -> String {
    let lacks_node = identity.starts_with("pool:") && !identity.contains('@');
    if lacks_node { format!("{identity}@{node}") } else { identity.to_owned() }
}

pub fn disk_on(node: &str, identity: &str) -> String {
    disk_with(&known_as(node, identity)).to_owned()
}

/// The disk that a PV was made for.
pub fn disk_of(volume: &Volume) -> String {
    volume.metadata.annotation(DISK_ANNOTATION).unwrap_or_default().to_owned()
}

/// Whether Holystone has noted on a hand-made PV that this is its disk.
pub fn is_noted(volume: &Volume, disk: &Disk) -> bool {
    let note = volume.metadata.annotation(names::STORAGE);
    note.is_some_and(|note| note.contains(&json!(disk.identity.id).to_string()))
}
