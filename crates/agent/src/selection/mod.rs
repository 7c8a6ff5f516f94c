//! Decides which of the node's devices a `devices` selector may have, if they prove blank.

pub mod links;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use holystone_api::Object;
use holystone_api::disk::{DiskKind, Identity, LocalDisk};
use holystone_api::kubernetes::{Class, Volume};
use holystone_api::names;
use holystone_erase::{DeviceState, Likeness, ListedDevice};
use holystone_pool::Place;

use crate::config::{Config, DeviceSelector, Pools};
use crate::host::blank::NotBlank;
use crate::host::devices::Listing;
use crate::host::recognition::{Known, first_id};
use crate::host::scan::{Entry, Scan};

/// Something that wants devices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Taker<'a> {
    /// `class` or `pool`.
    pub kind: &'static str,
    pub name: &'a str,
    pub selector: &'a DeviceSelector,
}

impl std::fmt::Display for Taker<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

impl<'a> Taker<'a> {
    fn classes(config: &'a Config) -> Vec<Self> {
        let classes = config.classes.iter();
        let selectors = classes.filter_map(|(name, class)| Some((name, class.devices.as_ref()?)));
        selectors.map(|(name, selector)| Self { kind: "class", name, selector }).collect()
    }

    pub fn all(config: &'a Config, pools: &'a Pools) -> Vec<Self> {
        let selectors =
            pools.iter().filter_map(|(name, pool)| Some((name, pool.devices.as_ref()?)));
        let mut takers = Self::classes(config);
        takers.extend(selectors.map(|(name, selector)| Self { kind: "pool", name, selector }));
        takers
    }

    pub fn class(&self) -> Option<&'a str> {
        (self.kind == "class").then_some(self.name)
    }
}

pub struct View<'a, 't> {
    pub config: &'a Config,
    /// All of the node's, so that a device that two want goes to neither.
    pub takers: &'a [Taker<'t>],
    pub listing: &'a Listing,
    pub scan: &'a Scan,
    /// The node's, of every installation.
    pub disks: &'a [Arc<LocalDisk>],
    /// The PVs with this node's label.
    pub volumes: &'a [Arc<Volume>],
    /// Where each pool that could be listed is, by its name.
    pub pools: &'a BTreeMap<String, Place>,
}

#[derive(Debug, PartialEq)]
pub struct Choice<'a, 't> {
    pub taker: Taker<'t>,
    pub device: &'a ListedDevice,
    pub verdict: Verdict<'a>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict<'a> {
    /// An entry of the class leads to it, or it is in the pool's volume group.
    Taken,
    /// The class took it before, and this link to it is gone.
    Unlinked(links::Change),
    /// It may be taken once it is known to be blank. Nothing has been read yet.
    Candidate(&'a DeviceState),
    PassedOver(Obstacle),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("it is no local drive, so path must name it without a wildcard")]
    NotNamed,
    #[error("{0} selects it too; narrow one of the two selectors")]
    Contested(String),
    #[error("{0} already leads to it")]
    Spoken(String),
    #[error("it has partitions")]
    Partitioned,
    #[error("it is mounted")]
    Mounted,
    #[error("{0} is built on it")]
    Held(String),
    #[error("it is read-only")]
    ReadOnly,
    #[error("it is removable")]
    Removable,
    #[error(
        "it has no serial number or WWID of its own, so it could be mistaken for another disk after a reboot"
    )]
    WeakIdentity,
    #[error("no link in /dev/disk/by-id is named after its serial number or WWID")]
    NoStableLink,
    #[error("its link {0:?} would not be this class's alone; see to hostDir and namePattern")]
    Misfiled(String),
    #[error(transparent)]
    NotBlank(#[from] NotBlank),
}

/// One for each device and each taker whose selector it matches.
pub fn choices<'a, 't>(view: &View<'a, 't>) -> Vec<Choice<'a, 't>> {
    let mut choices = Vec::new();
    for (device, state) in &view.listing.wanted {
        for &taker in view.takers.iter().filter(|taker| taker.selector.matches(device)) {
            let state = state.as_ref().map_err(|cause| NotBlank::Unknown(cause.clone()).into());
            let verdict = state.and_then(|state| judge(view, taker, device, state));
            choices.push(Choice {
                taker,
                device,
                verdict: verdict.unwrap_or_else(Verdict::PassedOver),
            });
        }
    }
    choices
}

fn judge<'a>(
    view: &View,
    taker: Taker,
    device: &ListedDevice,
    state: &'a DeviceState,
) -> Result<Verdict<'a>, Obstacle> {
    // A plain folder only rests on a disk, usually the system's.
    let leads_here = |entry: &&Entry| {
        entry.identity.kind != DiskKind::Folder
            && (entry.identity.id == state.id || entry.footprint.overlaps(&state.footprint))
    };
    let is_own = |entry: &&Entry| taker.class() == Some(&entry.class);
    match view.scan.entries.iter().filter(leads_here).max_by_key(is_own) {
        Some(entry) if is_own(&entry) => return Ok(Verdict::Taken),
        Some(Entry { host_path, class, .. }) => {
            return Err(Obstacle::Spoken(format!("{host_path:?} of class {class}")));
        }
        None => {}
    }
    match view.pools.iter().find(|(_, place)| place.is_on(&state.identifiers)) {
        Some((name, _)) if taker.class().is_none() && name == taker.name => {
            return Ok(Verdict::Taken);
        }
        Some((name, _)) => return Err(Obstacle::Spoken(format!("pool {name}"))),
        None => {}
    }
    // The folder that could not be read may have an entry for it.
    if let Some(error) = view.scan.errors.first() {
        return Err(NotBlank::Unknown(error.clone()).into());
    }
    if !device.is_local_drive && !taker.selector.names(device) {
        return Err(Obstacle::NotNamed);
    }
    // A loop device is named after its file.
    if state.id.starts_with("loop:pvc-") {
        return Err(Obstacle::Spoken("a pool's volume".into()));
    }
    if let Some(disk) = view.disks.iter().find(|disk| may_be(disk, state)) {
        let link = links::again(view, taker, disk, device, state);
        let spoken = || Obstacle::Spoken(format!("LocalDisk {}", disk.name()));
        return link.map(Verdict::Unlinked).ok_or_else(spoken);
    }
    let is_its =
        |it: &&Arc<Volume>| Identity::of(it).is_some_and(|it| first_id(&it.id) == state.id);
    if let Some(volume) = view.volumes.iter().find(is_its) {
        return Err(Obstacle::Spoken(format!("PV {}", volume.name())));
    }
    unfitness(device, state).map_or(Ok(()), Err)?;
    let is_rival = |other: &&Taker| **other != taker && other.selector.matches(device);
    if let Some(other) = view.takers.iter().find(is_rival) {
        return Err(Obstacle::Contested(other.to_string()));
    }
    if let Some(class) = taker.class() {
        links::new(view.config, class, device, state)?;
    }
    Ok(Verdict::Candidate(state))
}

fn may_be(disk: &LocalDisk, state: &DeviceState) -> bool {
    let known = Known::of(disk);
    let device = match disk.spec.identity.kind {
        DiskKind::Device => known.identifiers(),
        DiskKind::Mount => &known.identifiers().of_device_below(),
        DiskKind::Folder => return false,
    };
    first_id(&disk.spec.identity.id) == state.id
        || matches!(device.compare(&state.identifiers), Likeness::Same | Likeness::Alike)
}

fn unfitness(device: &ListedDevice, state: &DeviceState) -> Option<Obstacle> {
    let obstacles = [
        state.has_partitions.then_some(Obstacle::Partitioned),
        state.is_mounted.then_some(Obstacle::Mounted),
        state.holder.clone().map(Obstacle::Held),
        state.is_read_only.then_some(Obstacle::ReadOnly),
        state.is_removable.then_some(Obstacle::Removable),
        (!state.is_strong).then_some(Obstacle::WeakIdentity),
        links::target(device, state).is_none().then_some(Obstacle::NoStableLink),
    ];
    obstacles.into_iter().flatten().next()
}

/// Whether the class says that disks of different nodes can have one serial number.
pub fn has_local_ids(class: Option<&Class>) -> bool {
    let stated = class.and_then(|class| class.metadata.annotation(names::NODE_LOCAL_IDS));
    stated.is_some_and(|it| it.trim().eq_ignore_ascii_case("true"))
}

/// Names one of `disks` that is this device, as another node sees it. `class` is the taker's StorageClass.
pub fn on_another_node(
    node: &str,
    class: Option<&Class>,
    state: &DeviceState,
    disks: &[LocalDisk],
) -> Option<String> {
    let is_it = |disk: &&LocalDisk| {
        disk.spec.node != node
            && !has_local_ids(class)
            && Known::of(disk).identifiers().is_one_device_with(&state.identifiers)
    };
    let disk = disks.iter().find(is_it)?;
    Some(format!("node {} has it, as LocalDisk {}", disk.spec.node, disk.name()))
}
