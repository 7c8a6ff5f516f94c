//! Gives the agents' disks to the static provisioner.
//!
//! It erases every Released PV of policy Delete, and offers every disk that has no PV. So what must not be erased gets
//! the policy Retain, and what must not be offered gets a reserved PV.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use holystone_api::contents::DiskEvent;
use holystone_api::disk::{Contents, Identity, LocalDisk};
use holystone_api::kubernetes::Volume;
use holystone_api::policy::Reclaim;
use holystone_api::{Object, Write, names};
use jiff::Timestamp;
use serde_json::json;

use super::other_volumes;
use super::placeholder::{self, Place};
use super::plan::{Plan, Step};
use super::protection::{Case, Protection, keep, why_unfit};
use super::view::View;

/// A PV that an agent or the static provisioner made.
pub struct Published<'a> {
    pub volume: &'a Volume,
    pub node: &'a str,
    /// Its owner's name has a Node's UID in it.
    has_uid: bool,
    /// An agent has had it. This stays on the PV, so a later run and a later agent know its disk.
    pub identity: Option<Identity>,
}

/// Those of the nodes that are handed back.
pub fn published(view: &View) -> Vec<Published<'_>> {
    let all = view.volumes.iter().filter_map(|volume| {
        let owner = volume.metadata.annotation(names::PROVISIONED_BY)?;
        let owner = owner.strip_prefix(names::STATIC_PROVISIONER_PREFIX)?;
        // A node's own name can end in a UUID.
        let is_whole = view.nodes.contains_key(owner)
            || volume.metadata.label(names::NODE) == Some(&names::label_value(owner));
        let node = holystone_api::static_provisioner::without_node_uid(owner).filter(|_| !is_whole);
        let (node, has_uid) = (node.unwrap_or(owner), node.is_some());
        Some(Published { volume, node, has_uid, identity: Identity::of(volume) })
    });
    all.filter(|published| view.covers(published.node)).collect()
}

pub fn hand_back(view: &View, published: &[Published], now: Timestamp, plan: &mut Plan) {
    let disks = || {
        view.disks.iter().map(Arc::as_ref).filter(|disk| {
            view.covers(&disk.spec.node) && !disk.is_in_pool() && !disk.is_local_path()
        })
    };
    let by_identity: BTreeMap<_, _> =
        disks().map(|disk| ((&*disk.spec.node, &*disk.spec.identity.id), disk)).collect();
    let mut taken: HashSet<_> = view.volumes.iter().map(|volume| volume.key()).collect();
    // The paths that the provisioner will leave alone.
    let lasting = published.iter().filter(|it| !it.volume.metadata.is_terminating());
    let mut covered: HashSet<_> = lasting.map(|it| (it.node, it.volume.path())).collect();
    // For each disk that has a PV: whether that is kept.
    let mut kept_disks = BTreeMap::<&str, bool>::new();

    for published in published {
        let Published { volume, node, identity, .. } = published;
        let disk = identity.as_ref().and_then(|it| by_identity.get(&(*node, &*it.id)).copied());
        let case = Case { view, volume, disk, now };
        let mut is_kept = volume.metadata.annotation(names::KEPT).is_some();
        if is_agents(volume) {
            let protection = case.protection();
            is_kept = protection.is_some();
            plan.volumes.extend(give_to_provisioner(view, published, protection));
            if volume.metadata.is_terminating() {
                is_kept = true;
                if let Some(path) = volume.path().filter(|_| covered.insert((node, volume.path())))
                {
                    let class = &volume.spec.storage_class_name;
                    let place = Place { node, class, path, identity: identity.as_ref() };
                    let why = format!("{} was deleted, and its disk may hold data", volume.name());
                    plan.preparations.push(placeholder::create(view, &place, &why, &mut taken));
                }
            }
        } else if view.awaits_saving(volume) {
            is_kept = true;
        }
        if let Some(disk) = disk {
            *kept_disks.entry(disk.name()).or_default() |= is_kept;
        }
    }

    for disk in disks() {
        let spec = &disk.spec;
        let is_kept = match (kept_disks.get(disk.name()), why_unfit(disk)) {
            (Some(is_kept), _) => *is_kept,
            (None, None) if disk.status.contents == Contents::Clean => false,
            (None, why) => {
                if covered.insert((&spec.node, Some(&spec.path))) {
                    let why = why.unwrap_or_else(|| "its disk is not known to be clean".into());
                    plan.preparations.push(placeholder::create(
                        view,
                        &Place::of(disk),
                        &why,
                        &mut taken,
                    ));
                }
                true
            }
        };
        plan.leftovers.extend(if is_kept { mark_dirty(disk) } else { Some(forget(disk)) });
    }
}

pub fn is_agents(volume: &Volume) -> bool {
    volume.is_agents() || volume.metadata.has_finalizer(names::ERASE_FINALIZER)
}

fn give_to_provisioner(
    view: &View,
    published: &Published,
    protection: Option<Protection>,
) -> Option<Step> {
    let volume = published.volume;
    let mut edit = other_volumes::unmarked(volume).unlabel();
    if let Some(node) = view.nodes.get(published.node)
        && published.has_uid
    {
        edit = edit.annotate(names::PROVISIONED_BY, Some(&placeholder::owner_with_uid(node)));
    }
    if protection.as_ref().is_none_or(|protection| protection.retained.is_none()) {
        edit = edit.resume_policy();
    }
    let (edit, effect) = match protection {
        Some(protection) => keep(edit, protection),
        None if volume.release().is_some() && volume.native_policy() == Reclaim::Delete => {
            (edit, "given to the provisioner, which will erase it".into())
        }
        None => (edit, "given to the provisioner".into()),
    };
    let effect =
        if volume.metadata.is_terminating() { format!("{effect}; it is deleted") } else { effect };
    Some(Step::new(edit.write()?, effect))
}

/// The provisioner will use the disk, so whatever this says of it would soon be wrong.
fn forget(disk: &LocalDisk) -> Step {
    Step::new(Write::delete(disk), "deleted")
}

/// A `LocalDisk` that stays tells a later agent that the disk is dirty. It must not tell it that it is clean, or to
/// erase it.
pub fn mark_dirty(disk: &LocalDisk) -> Option<Step> {
    let mut status = disk.status.clone();
    status.contents = status.contents.after(DiskEvent::Unwatched);
    status.damaged |= status.erasure.take().is_some_and(|erasure| erasure.destroyed);
    status.progress = None;
    let patch = json!({ "spec": { "decision": null }, "status": status });
    (status != disk.status || disk.spec.decision.is_some()).then(|| {
        Step::new(Write::patch(disk, patch), "stays, as dirty and with no erasure pending")
    })
}
