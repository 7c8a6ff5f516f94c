//! Decides what a node's pools make, grow and remove, with no I/O. All that happens to a volume in between is
//! [`crate::disks`]'s.

mod admission;
mod status;
pub mod strays;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use holystone_api::disk::{Contents, DiskSpec, DiskStatus, LocalDisk, State};
use holystone_api::kubernetes::Volume;
use holystone_api::pool::{LocalPool, PoolVolume, VolumeName};
use holystone_api::reason::Reason;
use holystone_api::{Object, Wait, Write, names};
use holystone_pool::{Absence, Inventory, Place};
use serde_json::json;

use crate::config::Pools;
use crate::host::found::Unseen;
use crate::host::last_seen::LastSeen;
use crate::host::stores::Change;
use crate::installation::Installation;
use crate::step::InPool;

pub type Listings = BTreeMap<String, Result<Inventory, Absence>>;

pub struct View<'a> {
    pub node: &'a str,
    pub installation: &'a Installation,
    pub config: &'a Pools,
    /// For each configured pool. They are newer than the end of every change that is not `running`.
    pub listings: &'a Listings,
    pub objects: &'a [Arc<LocalPool>],
    /// All of the node's. One that cannot be decoded makes this incomplete.
    pub disks: &'a [Arc<LocalDisk>],
    pub disks_are_complete: bool,
    pub volumes: &'a [Arc<Volume>],
    pub running: &'a HashSet<VolumeName>,
    /// Why the last change to a volume failed.
    pub failures: &'a BTreeMap<VolumeName, String>,
    pub paused: Option<Wait>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    /// To `LocalDisk`s, in order.
    pub writes: Vec<Write>,
    /// Each with its pool. None rests on one of the writes.
    pub changes: Vec<(String, VolumeName, Change)>,
    /// Volumes that have no `LocalDisk`. An empty class is for the caller to choose.
    pub found: Vec<(DiskSpec, DiskStatus)>,
    /// By the name of the `LocalDisk`.
    pub reports: BTreeMap<String, InPool>,
    /// To `LocalPool`s.
    pub status_writes: Vec<Write>,
}

/// One volume's object, beside what its pool holds of it.
struct Member<'a> {
    disk: &'a LocalDisk,
    volume: PoolVolume,
    /// `None` if its pool is not configured or cannot be listed.
    inventory: Option<&'a Inventory>,
    published: Option<&'a Volume>,
    is_running: bool,
}

impl Member<'_> {
    fn size(&self) -> Option<u64> {
        self.inventory?.volumes.get(&self.volume.name).copied()
    }

    fn is_absent(&self) -> bool {
        self.inventory.is_some() && self.size().is_none()
    }

    /// Whether it is asked for, and nothing shows that it was ever made. Its request stays for a moment after it has its PV.
    fn is_unmade(&self) -> bool {
        self.volume.request.is_some() && self.is_absent() && self.published.is_none()
    }

    /// What was granted, and has yet to be taken from the store.
    fn owed(&self) -> u64 {
        let spare = self.inventory.and_then(|it| it.spares.get(&self.volume.name)).unwrap_or(&0);
        self.volume.granted_bytes.saturating_sub(self.size().unwrap_or(0).saturating_add(*spare))
    }

    /// The size in the pool to which it is to be made or grown.
    fn need(&self) -> Option<u64> {
        let (volume, status) = (&self.volume, &self.disk.status);
        let may_change = match self.size() {
            None => volume.request.is_some(),
            Some(_) => status.state == State::Bound && status.erasure.is_none(),
        };
        let unit = self.inventory.map_or(1, |inventory| inventory.unit);
        let bytes = volume.wanted_bytes.saturating_add(volume.name.overhead());
        let bytes = bytes.checked_next_multiple_of(unit).unwrap_or(u64::MAX);
        (may_change && volume.wanted_bytes > 0 && Some(bytes) > self.size()).then_some(bytes)
    }
}

pub fn plan(view: &View) -> Outcome {
    let mut outcome = Outcome::default();
    let published: BTreeMap<_, _> =
        view.volumes.iter().filter_map(|it| Some((it.name_in_pool()?, &**it))).collect();
    let members = members(view, &published);
    let mut verdicts = admission::admit(view, &members);
    for member in &members {
        let Member { disk, volume, .. } = member;
        let mut verdict = verdicts.by_disk.remove(disk.name()).unwrap_or_default();
        let may_go = is_erased(disk) && member.published.is_none();
        let mut change =
            |change| outcome.changes.push((volume.pool.clone(), volume.name.clone(), change));
        let write = correction(view, member).or(verdict.write);
        match member.need().filter(|need| *need == volume.granted_bytes) {
            _ if member.is_running || member.inventory.is_none() => {}
            _ if write.is_some() || verdict.wait.is_some() => {}
            Some(bytes) if member.is_absent() => change(Change::Make(bytes)),
            Some(bytes) => change(Change::Grow(bytes)),
            None if may_go && member.is_absent() => outcome.writes.push(Write::delete(*disk)),
            // After a restore of etcd, the pause is all that protects a volume which the journal has missed.
            None if may_go && view.paused.is_some() => verdict.wait.clone_from(&view.paused),
            None if may_go => change(Change::Remove),
            None => {}
        }
        outcome.writes.extend(write);
        outcome.reports.insert(disk.key(), report(view, member, verdict.wait));
    }
    if view.disks_are_complete {
        strays::plan(view, &members, &published, &mut outcome);
    }
    outcome.status_writes = status::writes(view, &members, &verdicts.available);
    outcome
}

/// Whether the volume's object, read live, and the node's journal bear out a change that was planned on a cache.
pub fn is_still_wanted(change: Change, live: Option<&LocalDisk>, seen: Option<&LastSeen>) -> bool {
    let volume = live.and_then(PoolVolume::of);
    match change {
        Change::Make(bytes) => {
            volume.is_some_and(|it| it.request.is_some() && it.granted_bytes == bytes)
        }
        Change::Grow(bytes) => volume.is_some_and(|it| it.granted_bytes == bytes),
        // An object from a backup of etcd says nothing of what the volume holds now.
        Change::Remove => live
            .is_some_and(|disk| is_erased(disk) && !seen.is_some_and(|it| it.is_later_than(disk))),
        Change::RemoveSpare => true,
    }
}

/// Why no pod may have the volume now.
pub fn reason_to_withhold(disk: &LocalDisk) -> Option<String> {
    let status = &disk.status;
    // Until its object says that a claim has it, a volume that went missing would be made again, empty.
    let is_withheld = status.contents == Contents::Unknown
        || status.erasure.is_some()
        || matches!(status.state, State::Erasing | State::Quarantined);
    is_withheld.then(|| {
        format!("the volume is {:?}; see: holystone why disk/{}", status.state, disk.name())
    })
}

fn is_erased(disk: &LocalDisk) -> bool {
    disk.status.contents == Contents::Clean && disk.status.erasure.is_none()
}

fn members<'a>(view: &View<'a>, published: &BTreeMap<VolumeName, &'a Volume>) -> Vec<Member<'a>> {
    let mut members = Vec::new();
    for disk in view.disks {
        let Some(volume) = PoolVolume::of(disk) else { continue };
        if view.config.contains_key(&volume.pool) || !view.installation.is_anothers(&disk.metadata)
        {
            let inventory = view.listings.get(&volume.pool).and_then(|listed| listed.as_ref().ok());
            members.push(Member {
                disk,
                published: published.get(&volume.name).copied(),
                is_running: view.running.contains(&volume.name),
                volume,
                inventory,
            });
        }
    }
    members
}

/// Follows a pool or an installation that was renamed, a volume that an admin moved to another pool, and the class of a
/// PV that has come back.
fn correction(view: &View, member: &Member) -> Option<Write> {
    let Member { disk, volume, published, .. } = member;
    let is_configured = view.config.contains_key(&volume.pool);
    if is_configured && view.installation.is_anothers(&disk.metadata) {
        return Some(Write::annotate(*disk, names::INSTALLATION, view.installation.name()));
    }
    let class = published.map_or("", |volume| &volume.spec.storage_class_name);
    if !class.is_empty() && class != disk.spec.storage_class {
        return Some(Write::patch(*disk, json!({ "spec": { "storageClass": class } })));
    }
    if is_configured && !member.is_absent() {
        return None;
    }
    let mut listed = view.listings.iter().filter_map(|(pool, it)| Some((pool, it.as_ref().ok()?)));
    let (pool, inventory) = listed.find(|(_, it)| it.volumes.contains_key(&volume.name))?;
    let old_pool = view.objects.iter().find(|object| object.spec.pool == volume.pool);
    let is_renamed = old_pool.and_then(|it| place_of(it)).is_some_and(|it| it.is(&inventory.place));
    // A copy in another pool was not erased with it, and is quarantined once this object has gone.
    let is_done_with = disk.status.contents == Contents::Clean || disk.status.erasure.is_some();
    if is_done_with && !is_renamed {
        return None;
    }
    let DiskSpec { path, agent_path, .. } = DiskSpec::in_pool(view.node, "", pool, &volume.name);
    Some(Write::patch(*disk, json!({ "spec": { "path": path, "agentPath": agent_path } })))
}

/// Where the pool was last seen.
pub fn place_of(pool: &LocalPool) -> Option<Place> {
    serde_json::from_str(pool.status.place.as_deref()?).ok()
}

/// Why the pool makes no volumes.
fn unavailable(view: &View, pool: &str) -> Option<Wait> {
    let (Some(config), Some(listed)) = (view.config.get(pool), view.listings.get(pool)) else {
        let message = format!("the agent of {} has no pool {pool}; add it to `pools`", view.node);
        return Some(Reason::PoolUnavailable.wait(message));
    };
    let cause = match listed {
        Ok(inventory) if inventory.faults.is_empty() => return None,
        Ok(inventory) => format!("{}; repair or replace the disk", inventory.faults.join("; ")),
        Err(Absence::Unreadable(cause)) => cause.clone(),
        Err(Absence::Missing { cause, .. }) => format!(
            "{cause}; bring it back or, to go on with whatever is there now, run: kubectl delete localpool {}",
            LocalPool::name_for(view.node, pool)
        ),
    };
    Some(Reason::PoolUnavailable.wait(format!(
        "pool {pool} on {}, in the {}, is unavailable: {cause}",
        view.node, config.location
    )))
}

fn report(view: &View, member: &Member, refusal: Option<Wait>) -> InPool {
    let PoolVolume { pool, name, .. } = &member.volume;
    let (mut attached_as, mut fault) = (None, None);
    let size = match view.listings.get(pool) {
        None => Err(Unseen::Unreadable(format!("the agent has no pool {pool}"))),
        Some(Err(Absence::Unreadable(cause))) => Err(Unseen::Unreadable(cause.clone())),
        Some(Err(Absence::Missing { cause, attached_as: device })) => {
            attached_as.clone_from(device);
            Err(Unseen::Missing(cause.clone()))
        }
        Some(Ok(inventory)) => {
            fault = inventory.locked.get(name).map(|cause| Reason::KeyMissing.wait(cause));
            // A missing key comes first, as only that keeps the policy from erasing the volume.
            if fault.is_none() && !inventory.faults.is_empty() {
                fault = Some(crate::step::failing(&inventory.faults.join("; ")));
            }
            let size = member.size().map(|size| size.saturating_sub(name.overhead()));
            size.ok_or_else(|| Unseen::Missing("its pool has no such volume".into()))
        }
    };
    let failure = view
        .failures
        .get(name)
        .map(|cause| Reason::ProvisioningFailed.wait(format!("{cause}; it is tried again")));
    let (uid, volume) = (member.disk.metadata.uid.clone(), member.volume.clone());
    InPool { uid, volume, size, attached_as, fault, waiting: refusal.or(failure) }
}
