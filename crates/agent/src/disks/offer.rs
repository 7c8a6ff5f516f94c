//! Opens a disk's PV to claims, after the disk has been marked dirty.

use holystone_api::contents::DiskEvent;
use holystone_api::disk::{Contents, DiskStatus, State};
use holystone_api::reason::Reason;
use holystone_api::{Object, Wait, Write, names};
use serde_json::{Value, json};

use super::{identity, local_path, pooled, refresh};
use crate::step::{StepBuilder, View, waits};
use crate::volume;

/// Whether something keeps even a clean disk from being offered. If so, the step says what.
pub fn is_withheld(view: &View, next: &mut StepBuilder) -> bool {
    let (name, class) = (view.disk.name(), &view.disk.spec.storage_class);
    if view.disk.spec.cordoned {
        let message = format!("to offer it again, run: holystone disk uncordon {name}");
        next.wait(State::Cordoned, Reason::Cordoned.wait(message));
    } else if !view.is_configured() {
        let message = format!(
            "class {class} no longer covers it; configure that, or give up any data on it with: holystone disk forget {name}"
        );
        next.wait(State::Found, Reason::NotConfigured.wait(message));
    } else if let Some(user) = &view.user {
        next.stuck(State::Found, user.clone());
        next.poll();
    }
    if next.status.waiting.is_some() {
        next.note(DiskEvent::Unwatched);
    } else if view.class.is_none() {
        // A class is changed by deleting it, which is no reason to read its disks through again.
        let message = format!("StorageClass {class} does not exist; create it");
        next.stuck(State::Found, Reason::NoStorageClass.wait(message));
    }
    next.status.waiting.is_some()
}

pub fn offer(view: &View, next: &mut StepBuilder, event: DiskEvent) {
    // A task's result must not outlive the offer, so the task is ended and forgotten first.
    if is_withheld(view, next) || view.task.is_some() {
        return;
    }
    let contents = next.status.contents.after(event);
    if let Some(fault) = view.fault().filter(|_| contents != Contents::Adopted) {
        return waits::fault(next, State::Found, fault);
    }
    if view.volume().is_some_and(|volume| refresh::plan(view, next, volume).is_break()) {
        return;
    }
    let kept_for = match next.decision {
        Some(decision) => decision.reserve_for.clone(),
        None if contents == Contents::Adopted => next.status.reserved_for.clone(),
        None => None,
    };
    let claim_ref = match &kept_for {
        Some(claim) => json!({ "namespace": claim.namespace, "name": claim.name }),
        None => Value::Null,
    };
    let write = match view.volume() {
        Some(volume) => {
            // The binder's mark from an earlier claim would count as a new one's.
            let marks = json!({ names::ABANDONED: null, names::BOUND_BY_CONTROLLER: null });
            let metadata = json!({ "annotations": marks });
            let spec =
                json!({ "claimRef": claim_ref, "capacity": { "storage": next.status.capacity } });
            Write::patch(volume, json!({ "metadata": metadata, "spec": spec }))
        }
        None => match new_volume(view, claim_ref) {
            Ok(Some(write)) => write,
            Ok(None) => return,
            Err(wait) => return next.stuck(State::Found, wait),
        },
    };
    if view.volume().is_none() {
        next.step.fallback = Some(DiskStatus { state: State::Found, ..next.status.clone() });
    }
    if next.status.persistent_volume.is_none() {
        identity::warn_of_kernel_name(view, next);
    }
    next.annotate(names::ABANDONED, None);
    next.decision = None;
    let status = &mut next.status;
    (status.state, status.contents) = (State::Available, contents);
    (status.damaged, status.reserved_for) = (false, kept_for);
    // An adopted disk still has its last claim's data.
    if contents != Contents::Adopted {
        status.claim = None;
    }
    status.persistent_volume = Some(write.target.name.clone());
    next.after.push(write);
}

/// `None` for a disk that is withheld or missing.
fn new_volume(view: &View, claim_ref: Value) -> Result<Option<Write>, Wait> {
    if let Some(pool) = &view.pool {
        return pooled::new_volume(view, pool, claim_ref).map(Some);
    }
    if let Some(folder) = &view.folder {
        return local_path::new_volume(view, folder, claim_ref).map(Some);
    }
    let disk = &view.disk.spec;
    let (Some((_, entry)), Ok(size)) = (view.entry(), &view.size) else { return Ok(None) };
    let candidates = volume::candidate_names(entry, &disk.node, &disk.storage_class);
    let is_free = |name: &&String| view.volumes_by_name.iter().all(|taken| taken.name() != *name);
    let Some(name) = candidates.iter().find(is_free) else {
        let message = format!("other PVs have the names {candidates:?}; rename the disk's entry");
        return Err(Reason::NameTaken.wait(message));
    };
    let Some(wanted) = view.wanted_volume(name) else {
        return Err(
            Reason::NoNode.wait(format!("there is no Node {} with a hostname label", disk.node))
        );
    };
    Ok(Some(wanted.create(*size, claim_ref)))
}
