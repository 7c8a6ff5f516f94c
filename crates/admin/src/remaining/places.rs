//! Where data is, by the volumes and disks that exist, and by the records of those that have moved on.

use std::collections::{BTreeMap, HashMap, HashSet};

use holystone_api::disk::{Contents, Identity, LocalDisk, State};
use holystone_api::fate::{Facts, Fate, fate};
use holystone_api::kubernetes::{ClaimRef, Volume};
use holystone_api::record::{FullSpec, Level, Outcome};
use holystone_api::recycling::Recycling;
use holystone_api::{Object, names};
use jiff::Timestamp;
use serde::Serialize;

use super::{Question, View};
use crate::text::describe_fate;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Standing {
    Bound,
    Held,
    Retained,
    /// Due to be erased, or left to its provisioner.
    Released,
    Erasing,
    Quarantined,
    /// Its disk or its node is gone.
    Lost,
    /// A record says that it was given up, or that its erasure did not finish.
    NotErased,
    /// Erased, to a lower level than was asked for.
    LowLevel,
}

#[derive(Clone, Debug, Serialize)]
pub struct Place {
    pub claim: Option<ClaimRef>,
    pub state: Standing,
    pub node: Option<String>,
    pub path: Option<String>,
    pub volume: Option<String>,
    pub disk: Option<String>,
    pub record: Option<String>,
    pub level: Option<Level>,
    pub message: String,
}

/// A disk's own account and its PV's can name different claims, and then both count.
pub(super) fn live(view: &View, now: Timestamp) -> Vec<Place> {
    let nodes: HashSet<_> = view.nodes.iter().map(Object::name).collect();
    let by_identity = view
        .disks
        .iter()
        .map(|disk| ((disk.metadata.label(names::NODE), &*disk.spec.identity.id), disk));
    let by_identity: HashMap<_, _> = by_identity.collect();
    let is_lost =
        |disk: &LocalDisk| disk.status.state == State::Missing || !nodes.contains(&*disk.spec.node);
    let (mut places, mut seen) = (Vec::new(), HashSet::new());
    for volume in &view.volumes {
        let id = Identity::of(volume).map(|identity| identity.id).unwrap_or_default();
        let disk = by_identity.get(&(volume.metadata.label(names::NODE), &*id)).copied();
        let Some(mut place) = of_volume(view, volume, disk, now) else { continue };
        let admits = |node| {
            volume.required_nodes().is_none_or(|required| required.admits(node) != Some(false))
        };
        if disk.map_or_else(
            || volume.required_nodes().is_some() && !view.nodes.iter().any(admits),
            is_lost,
        ) {
            (place.state, place.message) = (Standing::Lost, LOST.into());
        }
        seen.insert((place.disk.clone(), place.claim.as_ref().map(|claim| claim.uid.clone())));
        places.push(place);
    }
    for disk in &view.disks {
        let name = Some(disk.name().to_owned());
        let claim = disk.status.claim.clone().or(disk.status.reserved_for.clone());
        let has_data = claim.is_some()
            || matches!(
                disk.status.contents,
                Contents::Used | Contents::Unexplained | Contents::Adopted
            );
        if !has_data
            || seen.contains(&(name.clone(), claim.as_ref().map(|claim| claim.uid.clone())))
        {
            continue;
        }
        let (state, message) = match disk.status.state {
            _ if is_lost(disk) => (Standing::Lost, LOST),
            State::Erasing => (Standing::Erasing, "it is being erased"),
            _ if disk.status.contents == Contents::Adopted => {
                (Standing::Retained, "an admin has the disk offered with its data")
            }
            _ => (
                Standing::Quarantined,
                "the disk has not been erased since, and no PV names the claim",
            ),
        };
        let (node, path) = (Some(disk.spec.node.clone()), Some(disk.spec.path.clone()));
        places.push(Place {
            claim,
            state,
            node,
            path,
            volume: None,
            disk: name,
            record: None,
            level: None,
            message: message.into(),
        });
    }
    places
}

const LOST: &str = "its disk or its node is gone, and it was not erased";

fn of_volume(
    view: &View,
    volume: &Volume,
    disk: Option<&LocalDisk>,
    now: Timestamp,
) -> Option<Place> {
    // While a recycler pod runs, `claimRef` names a temporary claim.
    let recycling = Recycling::stored(volume).ok().flatten();
    if recycling.as_ref().is_some_and(|state| state.erased) {
        return None;
    }
    let claim = recycling.as_ref().map(|state| &state.claim).or(volume.claim())?.clone();
    let class = view.classes.iter().find(|class| class.name() == volume.spec.storage_class_name);
    let fate = fate(&Facts::new(volume, class).with_disk(disk), now);
    let is_erasing = recycling.as_ref().is_some_and(|state| state.attempt.is_some());
    let state = match (disk.map(|disk| disk.status.state), &fate) {
        _ if volume.release().is_none() && recycling.is_none() => Standing::Bound,
        (state, _) if is_erasing || state == Some(State::Erasing) => Standing::Erasing,
        (Some(State::Quarantined), _) => Standing::Quarantined,
        (_, Fate::Hold { .. }) => Standing::Held,
        (_, Fate::Keep(_) | Fate::Unclear(_)) => Standing::Retained,
        _ => Standing::Released,
    };
    let when = if state == Standing::Bound { "once the claim is deleted, " } else { "" };
    Some(Place {
        claim: Some(claim),
        state,
        node: disk.map(|disk| disk.spec.node.clone()),
        path: volume.path().map(str::to_owned),
        volume: Some(volume.name().to_owned()),
        disk: disk.map(|disk| disk.name().to_owned()),
        record: None,
        level: None,
        message: format!("{when}{}", describe_fate(&fate, volume, now)),
    })
}

/// What tells one piece of storage from another.
fn storage(spec: &FullSpec) -> Option<&String> {
    spec.base.disk.as_ref().or(spec.base.volume_uid.as_ref())
}

/// Whether `later` erased the drive that `earlier` was about. A weak identity passes to a disk that comes in its place.
/// `is_weak` is `None` if there is no `LocalDisk` to tell.
fn covers(later: &FullSpec, earlier: &FullSpec, is_weak: Option<bool>) -> bool {
    let is_same_drive = match (&later.details.serial, &earlier.details.serial, is_weak) {
        (Some(one), Some(other), _) => one == other,
        (.., Some(is_weak)) => !is_weak,
        (.., None) => earlier.base.outcome != Outcome::NotErased,
    };
    is_same_drive && later.base.finished_at > earlier.base.finished_at
}

/// The places that only records know of, and how many of the wanted claims' volumes were erased well enough.
pub(super) fn recorded(view: &View, live: &[Place], question: &Question) -> (Vec<Place>, usize) {
    let is_enough =
        |spec: &FullSpec| spec.base.outcome == Outcome::Erased && spec.level() >= question.enough;
    let uid = |claim: &Option<ClaimRef>| claim.as_ref().map(|claim| claim.uid.clone());
    let listed: HashSet<_> = live
        .iter()
        .map(|place| (uid(&place.claim), place.disk.clone().or(place.volume.clone())))
        .collect();
    // A later erasure covers all that was on the storage, whoever it was for.
    let (mut clearings, mut last) = (HashMap::<_, Vec<_>>::new(), BTreeMap::new());
    let mut records: Vec<_> = view.records.iter().collect();
    records.sort_by_key(|(_, spec)| spec.base.finished_at);
    for (name, spec) in records {
        let storage = storage(spec).unwrap_or(name);
        if is_enough(spec) {
            clearings.entry(storage).or_default().push(spec);
        }
        last.insert((storage, uid(&spec.base.claim)), (name, spec));
    }
    let is_weak: HashMap<_, _> =
        view.disks.iter().map(|disk| (disk.name(), disk.spec.identity.weak)).collect();
    let (mut places, mut erased) = (Vec::new(), 0);
    for ((storage, claim_uid), (name, spec)) in last {
        let (base, level) = (spec.base.clone(), spec.level());
        let is_weak = is_weak.get(&**storage).copied();
        let mut clearings = clearings.get(storage).into_iter().flatten();
        if is_enough(spec) || clearings.any(|later| covers(later, spec, is_weak)) {
            erased += usize::from(base.claim.as_ref().is_some_and(question.is_wanted));
            continue;
        }
        if listed.contains(&(claim_uid, base.disk.clone().or(base.persistent_volume.clone()))) {
            continue;
        }
        let (end, method) = (base.finished_at, base.method.unwrap_or_default());
        let (state, message) = match base.outcome {
            Outcome::Erased => (
                Standing::LowLevel,
                format!("erased by {method} at {end:.0}, to the level {level:?}"),
            ),
            outcome => (
                Standing::NotErased,
                format!("{outcome:?} at {end:.0}: {}", base.message.unwrap_or_default()),
            ),
        };
        places.push(Place {
            claim: base.claim,
            state,
            node: base.node,
            path: base.path,
            volume: base.persistent_volume,
            disk: base.disk,
            record: Some(name.clone()),
            level: Some(level),
            message,
        });
    }
    (places, erased)
}
