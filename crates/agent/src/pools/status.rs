//! Keeps each `LocalPool` up to date.

use std::collections::BTreeMap;

use holystone_api::disk::State;
use holystone_api::pool::{LocalPool, PoolStatus};
use holystone_api::reason::Reason;
use holystone_api::{Wait, Write, names, quantity};
use serde_json::json;

use super::{Member, View, unavailable};

/// Other programs change a shared filesystem's free space all the time. Less than this part of it is not worth a write.
const NOISE: u64 = 100;

pub(super) fn writes(
    view: &View,
    members: &[Member],
    available: &BTreeMap<&str, i128>,
) -> Vec<Write> {
    let mut writes = Vec::new();
    for pool in view.config.keys() {
        let object = view.objects.iter().find(|object| object.spec.pool == *pool);
        let stored = object.map(|object| object.status.clone()).unwrap_or_default();
        let status =
            status(view, pool, members, available.get(&**pool).copied().unwrap_or(0), stored);
        match object {
            None => {
                writes.push(LocalPool::create(view.node, pool, view.installation.name(), &status))
            }
            Some(object)
                if object.status == status && !view.installation.is_anothers(&object.metadata) => {}
            Some(object) => {
                let metadata =
                    json!({ "annotations": { names::INSTALLATION: view.installation.name() } });
                writes.push(Write::patch(
                    &**object,
                    json!({ "metadata": metadata, "status": status }),
                ));
            }
        }
    }
    for object in view.objects {
        let pool = &object.spec.pool;
        if view.config.contains_key(pool) || view.installation.is_anothers(&object.metadata) {
            continue;
        }
        let waiting = unavailable(view, pool);
        if members.iter().all(|member| member.volume.pool != *pool) {
            writes.push(Write::delete(&**object));
        } else if object.status.waiting != waiting {
            writes.push(Write::patch(&**object, json!({ "status": { "waiting": waiting } })));
        }
    }
    writes
}

/// While the pool cannot be listed, its last figures and its place stay.
fn status(
    view: &View,
    pool: &str,
    members: &[Member],
    available: i128,
    stored: PoolStatus,
) -> PoolStatus {
    let mut status = stored.clone();
    status.store =
        view.config.get(pool).map(|config| config.location.to_string()).unwrap_or_default();
    status.waiting = unavailable(view, pool);
    let Some(Ok(inventory)) = view.listings.get(pool) else { return status };
    status.place = Some(json!(inventory.place).to_string());

    let (mut held, mut erasing) = (0, 0);
    for member in members.iter().filter(|member| member.volume.pool == pool) {
        let (disk, size) = (&member.disk.status, member.size().unwrap_or(0));
        let is_due = matches!(disk.state, State::Released | State::Erasing);
        match disk.waiting.as_ref().map(Wait::kind) {
            _ if disk.state == State::Held => held += size,
            Some(Reason::Paused) if is_due => held += size,
            reason if is_due && reason.is_none_or(ends_by_itself) => erasing += size,
            _ => {}
        }
    }
    let size =
        inventory.free + inventory.volumes.values().chain(inventory.spares.values()).sum::<u64>();
    let free = u64::try_from(available).unwrap_or(0);
    let used = size.saturating_sub(free + held + erasing);
    [status.used, status.held, status.erasing] = [used, held, erasing].map(quantity::format);
    let is_noise =
        quantity::parse(&stored.free).is_ok_and(|before| before.abs_diff(free) <= free / NOISE);
    if status != stored || !is_noise {
        [status.size, status.free] = [size, free].map(quantity::format);
    }
    status
}

/// Space that waits for an admin is not promised to claims as soon to be free.
fn ends_by_itself(reason: Reason) -> bool {
    matches!(reason, Reason::Queued | Reason::InUse | Reason::InUseByNode | Reason::ClaimExists)
}
