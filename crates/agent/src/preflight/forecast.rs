//! What becomes of each of the static provisioner's PVs, and of each disk that has none.

use std::collections::BTreeMap;

use holystone_api::fate::{Facts, Fate, Keeping, fate};
use holystone_api::kubernetes::{Class, Volume};
use holystone_api::reason::Reason;
use holystone_api::{Object, names};
use jiff::Timestamp;

use super::{Forecast, Outcome, View};
use crate::config::{ClassConfig, NewDisks};
use crate::host::scan::Entry;
use crate::volume;

/// Whether a disk is clean, or why that cannot be told. It may read a whole device.
pub(super) type Check<'a> = &'a dyn Fn(&Entry) -> Result<bool, String>;

pub(super) fn list(view: &View, now: Timestamp, check: Check) -> Vec<Forecast> {
    let published: Vec<_> = view
        .volumes
        .iter()
        .filter_map(|volume| Some((volume, publisher(view, volume)?, volume.path()?)))
        .filter(|(_, node, _)| view.only_node.as_deref().is_none_or(|only| only == *node))
        .collect();
    let by_path: BTreeMap<_, _> =
        published.iter().map(|(volume, _, path)| (*path, *volume)).collect();
    let forecast = |node: &str, path: &str, volume: Option<&Volume>, (outcome, detail)| Forecast {
        node: node.to_owned(),
        path: path.to_owned(),
        volume: volume.map(Object::key),
        outcome,
        detail,
    };
    let entries = view.scan.iter().flat_map(|scan| &scan.entries);
    let mut forecasts = Vec::new();
    for (volume, node, path) in &published {
        let entry = entries.clone().find(|entry| entry.host_path == *path);
        let rival = entry.and_then(|entry| {
            entries.clone().find(|other| {
                other.host_path != entry.host_path
                    && by_path.contains_key(&*other.host_path)
                    && other.footprint.overlaps(&entry.footprint)
            })
        });
        let outcome = match (coverage(view, volume, node, path), rival) {
            (Err(why), _) => (Outcome::Ignored, why),
            _ if volume.is_agents() => (Outcome::Adopted, "already".into()),
            _ if view.scan.is_some() && entry.is_none() => {
                (Outcome::Ignored, "no disk is at its path; it is taken over when one is".into())
            }
            (_, Some(rival)) => {
                (Outcome::Blocked, format!("it shares storage with the PV at {}", rival.host_path))
            }
            (Ok(class), None) if volume.spec.claim_ref.is_none() => unclaimed(class, entry, check),
            (Ok(_), None) => claimed(view, volume, now),
        };
        forecasts.push(forecast(node, path, Some(volume), outcome));
    }

    let mut placed: Vec<&Entry> =
        entries.clone().filter(|entry| by_path.contains_key(&*entry.host_path)).collect();
    for entry in entries.filter(|entry| !by_path.contains_key(&*entry.host_path)) {
        let Some(class) = view.config.classes.get(&entry.class) else { continue };
        let outcome = match placed.iter().find(|other| other.footprint.overlaps(&entry.footprint)) {
            Some(other) => {
                (Outcome::Ignored, format!("it shares storage with {}", other.host_path))
            }
            None => {
                placed.push(entry);
                unclaimed(class, Some(entry), check)
            }
        };
        forecasts.push(forecast(
            view.only_node.as_deref().unwrap_or_default(),
            &entry.host_path,
            None,
            outcome,
        ));
    }
    forecasts.sort();
    forecasts
}

/// The node that a static provisioner made this PV for. Of one that is gone, the name may end in its UID.
fn publisher<'a>(view: &View, volume: &'a Volume) -> Option<&'a str> {
    let owner = volume.metadata.annotation(names::PROVISIONED_BY)?;
    let owner = owner.strip_prefix(names::STATIC_PROVISIONER_PREFIX)?;
    let path = volume.path()?;
    let mut starts = owner.match_indices('-').filter_map(|(end, _)| owner.get(..end));
    let known = |node: &&str| {
        view.nodes.contains_key(*node) && volume::was_published_for(volume, node, path)
    };
    Some(Some(owner).filter(known).or_else(|| starts.find(known)).unwrap_or(owner))
}

/// The class under which the agent finds this PV, or why it does not.
fn coverage<'a>(
    view: &'a View,
    volume: &Volume,
    node: &str,
    path: &str,
) -> Result<&'a ClassConfig, String> {
    let name = &volume.spec.storage_class_name;
    let node = view.nodes.get(node).ok_or("its Node is gone")?;
    node.metadata
        .label(names::HOSTNAME)
        .ok_or("its Node has no hostname label, so no agent starts there")?;
    let class =
        view.config.classes.get(name).ok_or_else(|| format!("class {name} is not configured"))?;
    let entry = class
        .entry_name(path)
        .ok_or_else(|| format!("hostDir and namePattern of class {name} leave it out"))?;
    let expected = volume::candidate_names(entry, node.name(), name);
    if !expected.contains(&volume.metadata.name) {
        return Err(format!(
            "the agent looks for the name {}; keep this disk out of the folder",
            expected[0]
        ));
    }
    Ok(class)
}

fn unclaimed(class: &ClassConfig, entry: Option<&Entry>, check: Check) -> (Outcome, String) {
    let (outcome, detail) = match (class.new_disks, entry) {
        (NewDisks::Trust, _) => (Outcome::Offered, "unchecked, by newDisks: trust"),
        (NewDisks::Erase, _) => (Outcome::Erased, "and then offered, by newDisks: erase"),
        (NewDisks::Check, None) => (Outcome::Checked, "offered if it is clean, else quarantined"),
        (NewDisks::Check, Some(entry)) => match check(entry) {
            Ok(true) => (Outcome::Offered, "it is clean"),
            Ok(false) => (Outcome::Quarantined, "it holds data that no claim explains"),
            Err(cause) => return (Outcome::Blocked, format!("it cannot be checked: {cause}")),
        },
    };
    (outcome, detail.to_owned())
}

fn claimed(view: &View, volume: &Volume, now: Timestamp) -> (Outcome, String) {
    let claim = volume.spec.claim_ref.as_ref().map(|claim| claim.key()).unwrap_or_default();
    let class: Option<&Class> =
        view.classes.iter().find(|class| class.name() == volume.spec.storage_class_name);
    // As it will be once an agent has taken it over.
    let mut volume = volume.clone();
    volume.metadata.labels.insert(names::NODE.into(), String::new());
    match fate(&Facts::new(&volume, class), now) {
        Fate::Unclear(wait) if wait.kind() != Reason::NoStorageClass => {
            (Outcome::Blocked, wait.message)
        }
        _ if volume.is_reserved() => {
            (Outcome::Checked, "it is reserved by an earlier Holystone".into())
        }
        _ if volume.claim().is_none() => (Outcome::Adopted, format!("stays reserved for {claim}")),
        _ if volume.release().is_none() => (Outcome::Adopted, format!("stays bound to {claim}")),
        Fate::Unclear(_) => {
            (Outcome::Blocked, "it is released, and its StorageClass is gone".into())
        }
        Fate::Keep(Keeping::Unserved(_)) => {
            (Outcome::Blocked, "its policy Recycle needs an opt-in".into())
        }
        Fate::Hold { .. } => {
            (Outcome::Adopted, format!("the data of {claim} is held for its undo period"))
        }
        Fate::Destroy(_) => {
            let job = view.jobs.iter().find(|job| job.is_static_provisioners_for(&volume));
            let after = job
                .filter(|job| job.is_active())
                .map(|job| format!(", once Job {} has ended", job.key()));
            (Outcome::Erased, format!("it was released by {claim}{}", after.unwrap_or_default()))
        }
        _ => (Outcome::Adopted, format!("the data of {claim} stays retained")),
    }
}
