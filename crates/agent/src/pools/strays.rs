//! What is in a pool, and has no object.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use holystone_api::Object;
use holystone_api::disk::{Contents, DiskSpec, DiskStatus};
use holystone_api::kubernetes::{Class, Volume};
use holystone_api::policy::{Policy, Reclaim, UndoPeriod};
use holystone_api::pool::{PoolClass, VolumeName};

use super::{Member, Outcome, View};
use crate::host::stores::Change;

/// A volume with no object is quarantined. A spare has never held a claim's data, and is removed.
pub(super) fn plan(
    view: &View,
    members: &[Member],
    published: &BTreeMap<VolumeName, &Volume>,
    outcome: &mut Outcome,
) {
    let mut known: HashSet<String> =
        view.disks.iter().map(|disk| disk.spec.identity.id.clone()).collect();
    let in_work: HashSet<_> = members
        .iter()
        .filter(|it| it.need() == Some(it.volume.granted_bytes))
        .map(|it| &it.volume.name)
        .collect();
    for (pool, inventory) in view.listings {
        let Ok(inventory) = inventory else { continue };
        for name in inventory.volumes.keys().filter(|name| known.insert(name.identity().id)) {
            let volume = published.get(name);
            let class = volume.map_or("", |volume| &volume.spec.storage_class_name);
            let has_claim = volume.is_some_and(|volume| volume.claim().is_some());
            let contents = if has_claim { Contents::Used } else { Contents::Unexplained };
            outcome.found.push((
                DiskSpec::in_pool(view.node, class, pool, name),
                DiskStatus { contents, ..DiskStatus::default() },
            ));
        }
        for name in inventory
            .spares
            .keys()
            .filter(|name| !in_work.contains(name) && !view.running.contains(name))
        {
            outcome.changes.push((pool.clone(), name.clone(), Change::RemoveSpare));
        }
    }
}

/// Nothing says which class a volume with no PV had. So of those that could have made it, it gets the one that keeps
/// released data longest.
pub fn class_for(pool: &str, name: &VolumeName, classes: &[(PoolClass, Arc<Class>)]) -> String {
    let mut fitting = Vec::new();
    for (class, terms) in classes {
        let Ok(parameters) = class.parameters() else { continue };
        if parameters.pool == pool && parameters.encrypted == name.encrypted {
            // A value that does not parse stops all erasure. Only `forever` is sure to outlast its correction.
            let policy = Policy::of_class(Some(terms)).unwrap_or(Policy {
                undo_period: Some(UndoPeriod::For(Duration::MAX)),
                ..Policy::default()
            });
            let retains = policy.opt_in.unwrap_or(terms.reclaim_policy) == Reclaim::Retain;
            let has_its_filesystem =
                name.content.filesystem().is_none() || parameters.filesystem == name.content;
            fitting.push((has_its_filesystem, retains, policy.undo_period, Reverse(class.name())));
        }
    }
    match fitting.into_iter().max() {
        Some((.., Reverse(class))) => class.to_owned(),
        None if name.encrypted => format!("{pool}-encrypted"),
        None => pool.to_owned(),
    }
}
