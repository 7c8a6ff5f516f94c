//! Which volumes get space. A grant is stored on the `LocalDisk` before the store is touched, and counts from then on.

use std::collections::BTreeMap;

use holystone_api::reason::Reason;
use holystone_api::{Object, Wait, Write, names, quantity};

use super::{Member, View, unavailable};

#[derive(Default)]
pub(super) struct Verdict {
    /// Makes a grant, or takes one back.
    pub write: Option<Write>,
    pub wait: Option<Wait>,
}

#[derive(Default)]
pub(super) struct Verdicts<'a> {
    pub by_disk: BTreeMap<&'a str, Verdict>,
    /// What each pool has left after these grants. It is negative if another program has taken granted space.
    pub available: BTreeMap<&'a str, i128>,
}

pub(super) fn admit<'a>(view: &View<'a>, members: &'a [Member]) -> Verdicts<'a> {
    let mut verdicts = Verdicts::default();
    for (pool, listed) in view.listings {
        verdicts.available.insert(pool, listed.as_ref().map_or(0, |it| it.free.into()));
    }
    for member in members {
        *verdicts.available.entry(&member.volume.pool).or_default() -= i128::from(member.owed());
    }
    let by_name: BTreeMap<&str, &Member> = members.iter().map(|it| (it.disk.name(), it)).collect();
    // A pod's claims, or one volume that is to grow.
    let mut groups: BTreeMap<Vec<&str>, Vec<&Member>> = BTreeMap::new();
    for member in members.iter().filter(|member| !member.is_running) {
        let name = member.disk.name();
        if member.volume.granted_bytes > member.size().unwrap_or(0) {
            if is_void(view, member, &verdicts) {
                let write = Some(Write::annotate(member.disk, names::GRANTED_BYTES, None));
                verdicts.by_disk.insert(name, Verdict { write, wait: None });
            }
        } else if member.need().is_some() {
            let together = member.volume.request.iter().flat_map(|request| &request.together);
            let mut together: Vec<&str> = together.map(String::as_str).chain([name]).collect();
            together.sort_unstable();
            together.dedup();
            groups.entry(together).or_default().push(member);
        }
    }
    let mut groups = Vec::from_iter(groups);
    // One that a crash left half granted comes first, and then the oldest.
    groups.sort_by_key(|(all, waiting)| {
        let has_begun = all.iter().any(|name| {
            by_name
                .get(name)
                .is_some_and(|it| it.volume.request.is_some() && it.volume.granted_bytes > 0)
        });
        (!has_begun, waiting.iter().map(|it| it.disk.metadata.creation_timestamp).min())
    });
    for (all, waiting) in groups {
        let is_accounted_for = |name: &&str| {
            waiting.iter().any(|it| it.disk.name() == *name)
                || by_name.get(name).is_some_and(|it| it.volume.granted_bytes > 0)
        };
        let wait = match all.iter().find(|name| !is_accounted_for(name)) {
            Some(other) => Some(waits_for(other)),
            None => take_space(view, &waiting, &mut verdicts.available).err(),
        };
        for member in waiting {
            let bytes = member.need().filter(|_| wait.is_none()).map(|bytes| bytes.to_string());
            let write =
                bytes.map(|bytes| Write::annotate(member.disk, names::GRANTED_BYTES, Some(&bytes)));
            verdicts.by_disk.insert(member.disk.name(), Verdict { write, wait: wait.clone() });
        }
    }
    for member in members {
        if let Some(verdict) = await_others(member, &by_name, &verdicts) {
            verdicts.by_disk.insert(member.disk.name(), verdict);
        }
    }
    verdicts
}

/// A pod's grants are written one by one, and a volume ties the pod to its node. So none is made until all are stored,
/// and if another cannot follow, this one is taken back.
fn await_others(
    member: &Member,
    by_name: &BTreeMap<&str, &Member>,
    verdicts: &Verdicts,
) -> Option<Verdict> {
    let is_due = member.is_unmade()
        && !member.is_running
        && member.volume.granted_bytes > 0
        && !verdicts.by_disk.contains_key(member.disk.name());
    if !is_due {
        return None;
    }
    let together = &member.volume.request.as_ref()?.together;
    let mut lacking = together
        .iter()
        .filter(|name| by_name.get(name.as_str()).is_none_or(|it| it.volume.granted_bytes == 0))
        .peekable();
    let wait = Some(waits_for(lacking.peek()?));
    let will_follow = lacking
        .all(|name| verdicts.by_disk.get(name.as_str()).is_some_and(|it| it.write.is_some()));
    let write = (!will_follow).then(|| Write::annotate(member.disk, names::GRANTED_BYTES, None));
    Some(Verdict { write, wait })
}

fn waits_for(other: &str) -> Wait {
    Reason::Provisioning
        .wait(format!("it waits for its pod's other claims; see: holystone why disk/{other}"))
}

/// Whether a grant that is not carried out yet is to be taken back. While its pool cannot be listed, it may have been.
fn is_void(view: &View, member: &Member, verdicts: &Verdicts) -> bool {
    let Some(inventory) = member.inventory else { return false };
    let volume = &member.volume;
    let is_beyond_reach = view.failures.contains_key(&volume.name)
        && (verdicts.available.get(&*volume.pool) < Some(&0) || !inventory.faults.is_empty());
    // A volume that was made and has gone missing keeps its grant, like any other that was made.
    let is_pending = member.is_unmade() || member.size().is_some();
    is_pending && (member.need() != Some(volume.granted_bytes) || is_beyond_reach)
}

fn take_space<'a>(
    view: &View,
    group: &[&'a Member],
    available: &mut BTreeMap<&'a str, i128>,
) -> Result<(), Wait> {
    let mut needs: BTreeMap<&str, u64> = BTreeMap::new();
    for member in group {
        let more = member.need().unwrap_or(0).saturating_sub(member.size().unwrap_or(0));
        let need = needs.entry(&member.volume.pool).or_default();
        *need = need.saturating_add(more);
    }
    for (pool, need) in &needs {
        if let Some(unavailable) = unavailable(view, pool) {
            return Err(unavailable);
        }
        if available.get(pool) < Some(&i128::from(*need)) {
            let whose = if group.len() > 1 { " for the pod's claims together" } else { "" };
            let message = format!(
                "pool {pool} on {} does not have {} free{whose}",
                view.node,
                quantity::format(*need)
            );
            return Err(Reason::PoolFull.wait(message));
        }
    }
    for (pool, need) in needs {
        *available.entry(pool).or_default() -= i128::from(need);
    }
    Ok(())
}
