//! Gives the agents' disks to the static provisioner.
//!
//! It erases every Released PV of policy Delete, and offers every disk that has no PV. So what must not be erased gets
//! the policy Retain, and what must not be offered gets a reserved PV.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use holystone_api::contents::DiskEvent;
use holystone_api::disk::{Contents, Identity, LocalDisk, State};
use holystone_api::fate::{Facts, Fate, Keeping, fate};
use holystone_api::kubernetes::{ClaimRef, Volume};
use holystone_api::policy::Reclaim;
use holystone_api::reason::Reason;
use holystone_api::{Object, VolumeEdit, Wait, Write, names};
use jiff::Timestamp;
use serde_json::json;

use super::other_volumes::{self, AWAITS_SAVING, HELD_WITH_NO_END, why_always_retained};
use super::placeholder::{self, Place};
use super::plan::{Plan, Step};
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
    volume.metadata.label(names::NODE).is_some()
        || volume.metadata.has_finalizer(names::ERASE_FINALIZER)
}

/// Why the provisioner must not erase a volume, or offer it, or do either.
pub struct Protection {
    retained: Option<String>,
    reserved: Option<String>,
}

pub struct Case<'a> {
    pub view: &'a View,
    pub volume: &'a Volume,
    pub disk: Option<&'a LocalDisk>,
    pub now: Timestamp,
}

impl Case<'_> {
    pub fn protection(&self) -> Option<Protection> {
        let is_unclaimed = self.volume.spec.claim_ref.is_none() || self.volume.is_reserved();
        let facts = Facts::new(self.volume, self.view.class_of(self.volume));
        // A pending `disk erase` is cancelled, and no provisioner is to carry it out.
        let fate = fate(&facts.with_disk(self.disk).with_erase_order(false), self.now);
        let (retained, reserved) = if is_unclaimed {
            (why_always_retained(&fate), self.why_not_offered())
        } else {
            let retained = why_always_retained(&fate).or_else(|| self.why_data_is_kept(&fate));
            (retained.or_else(|| why_unfit(self.disk?)), None)
        };
        (retained.is_some() || reserved.is_some()).then_some(Protection { retained, reserved })
    }

    fn why_data_is_kept(&self, fate: &Fate) -> Option<String> {
        let (view, volume) = (self.view, self.volume);
        match fate {
            Fate::Keep(Keeping::NativeRetain | Keeping::Unserved(_)) => {}
            Fate::Keep(_) => {
                let marks = [Some(&volume.metadata), self.disk.map(|disk| &disk.metadata)];
                let why =
                    marks.into_iter().flatten().find_map(|it| it.annotation(names::ABANDONED));
                return Some(why.unwrap_or("its disk is quarantined").to_owned());
            }
            _ => {}
        }
        if view.awaits_saving(volume) || volume.metadata.annotation(names::RESCUE).is_some() {
            return Some(AWAITS_SAVING.into());
        }
        let claim = volume.claim()?;
        if view.claim_of(volume).is_some_and(|claim| !claim.metadata.is_terminating()) {
            return match fate {
                // As just after a restore. A provisioner goes by the phase alone.
                _ if volume.release().is_some() => {
                    Some("it has a claim, but still reads Released".into())
                }
                Fate::Hold { until: None, .. } => Some(HELD_WITH_NO_END.into()),
                _ => None,
            };
        }
        let why = match fate {
            Fate::Keep(_) => return None,
            Fate::Unclear(_) => "its StorageClass is gone, and with it any undo period",
            Fate::Destroy(_) if view.paused => "all destruction is paused",
            Fate::Destroy(_) if self.disk.is_none() => "nothing is known of its disk",
            Fate::Destroy(_) => return None,
            _ => "it is held for its undo period",
        };
        Some(format!("claim {} left it, and {why}", claim.key()))
    }

    fn why_not_offered(&self) -> Option<String> {
        let Some(disk) = self.disk else { return Some("nothing is known of its disk".into()) };
        let status = &disk.status;
        // A later time on the PV shows that a claim has had it since the agent last looked.
        let is_untouched = status.available_since.is_none()
            || status.available_since == self.volume.status.last_phase_transition_time;
        let is_on_offer = status.contents.is_offered()
            && is_untouched
            && status.reserved_for.is_none()
            && !self.volume.is_reserved();
        why_unfit(disk)
            .or_else(|| (!is_on_offer).then(|| "its disk is not known to be clean".into()))
    }
}

/// What keeps the agent from both erasing and offering a disk. An unknown reason counts.
fn why_unfit(disk: &LocalDisk) -> Option<String> {
    let is_serious = |wait: &&Wait| {
        use Reason::{DiskShrunk, EarlierJob, Held, JobTerminating, Paused, Queued, Reserved};
        !matches!(
            wait.kind(),
            DiskShrunk | EarlierJob | Held | JobTerminating | Paused | Queued | Reserved
        )
    };
    let why = match (disk.status.state, disk.status.waiting.as_ref().filter(is_serious)) {
        (State::Quarantined, _) => "is quarantined".into(),
        (State::Missing, _) => "is missing".into(),
        _ if disk.spec.cordoned => "is cordoned".into(),
        _ if disk.spec.decision.is_some() => "waits for a decision to be carried out".into(),
        (_, Some(wait)) => format!("was waiting ({})", wait.reason),
        _ => return None,
    };
    Some(format!("its disk {why}"))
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

pub fn keep(mut edit: VolumeEdit, protection: Protection) -> (VolumeEdit, String) {
    let mut notes = Vec::new();
    if let Some(why) = protection.retained {
        edit = edit.policy(Reclaim::Retain);
        notes.push(format!("retained: {why}"));
    }
    if let Some(why) = protection.reserved {
        edit = edit.claim(Some(&ClaimRef::reservation()));
        notes.push(format!("reserved: {why}"));
    }
    let note = notes.join("; ");
    (edit.outlive_node().annotate(names::KEPT, Some(&note)), note)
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
