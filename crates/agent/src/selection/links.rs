//! The links by which a selected disk becomes an entry of its class's folder.

use std::path::{Path, PathBuf};

use holystone_api::disk::{DiskKind, LocalDisk};
use holystone_api::names;
use holystone_erase::{DeviceState, Likeness, ListedDevice};

use super::{Obstacle, Taker, View};
use crate::config::Config;
use crate::host::recognition::Known;
use crate::host::scan::{Entry, Scan};

/// Tells these links from an admin's, which are never made or removed. Both are in PVs' paths.
const PREFIX: &str = "selected-";
const LOOP_PREFIX: &str = "selected-loop-";

#[derive(Debug, PartialEq)]
pub struct Change {
    pub host_path: String,
    pub agent_path: PathBuf,
    /// `None` removes the link.
    pub target: Option<PathBuf>,
}

/// A loop device has nothing better than its number.
pub fn target<'a>(device: &'a ListedDevice, state: &'a DeviceState) -> Option<&'a str> {
    if device.is_loop() { Some(&device.path) } else { state.stable_link.as_deref() }
}

pub fn new(
    config: &Config,
    class: &str,
    device: &ListedDevice,
    state: &DeviceState,
) -> Result<Change, Obstacle> {
    let target = target(device, state).ok_or(Obstacle::NoStableLink)?;
    let name = match target.rsplit_once('/') {
        Some((_, name)) if !device.is_loop() => format!("{PREFIX}{name}"),
        _ => loop_name(&state.id),
    };
    change(config, class, &name, target).ok_or(Obstacle::Misfiled(name))
}

/// For a disk that was taken before, as when its folder does not outlast a reboot.
pub(super) fn again(
    view: &View,
    taker: Taker,
    disk: &LocalDisk,
    device: &ListedDevice,
    state: &DeviceState,
) -> Option<Change> {
    let class = taker.class().filter(|class| *class == disk.spec.storage_class)?;
    let name = view.config.classes.get(class)?.entry_name(&disk.spec.path)?;
    let is_proven = disk.spec.identity.kind == DiskKind::Device
        && state.is_strong
        && Known::of(disk).identifiers().compare(&state.identifiers) == Likeness::Same;
    let is_vacant = view.scan.at(&disk.spec.path).next().is_none();
    change(view.config, class, name, target(device, state)?)
        .filter(|_| name.starts_with(PREFIX) && is_proven && is_vacant)
}

/// Removes the links to loop devices whose numbers have passed to other files.
pub fn misleading(scan: &Scan) -> Vec<Change> {
    let misleads = |entry: &&Entry| {
        entry.name.starts_with(LOOP_PREFIX) && entry.name != loop_name(&entry.identity.id)
    };
    let removal = |entry: &Entry| Change {
        host_path: entry.host_path.clone(),
        agent_path: entry.agent_path.clone().into(),
        target: None,
    };
    scan.entries.iter().filter(misleads).map(removal).collect()
}

fn loop_name(id: &str) -> String {
    format!("{LOOP_PREFIX}{}", names::digest(&[id]))
}

/// `None` unless this class, and no other, would find the link.
fn change(config: &Config, class: &str, name: &str, target: &str) -> Option<Change> {
    let own = config.classes.get(class)?;
    let host_path = own.host_dir.join(name).to_str()?.to_owned();
    let finders = config.classes.iter().filter(|(_, it)| it.entry_name(&host_path).is_some());
    // udev owns what is in /dev.
    let is_own = finders.map(|(name, _)| name).eq([class]) && !own.host_dir.starts_with("/dev");
    let (agent_path, target) = (own.mount_dir.join(name), Some(Path::new(target).to_owned()));
    is_own.then_some(Change { host_path, agent_path, target })
}
