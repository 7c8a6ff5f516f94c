//! Opens a disk's PV to claims, after the disk has been marked dirty.

use holystone_api::contents::DiskEvent;
use holystone_api::disk::{Contents, DiskStatus, State};
use holystone_api::reason::Reason;
use holystone_api::{Object, Wait, Write, names};
use serde_json::{Value, json};

use crate::step::{StepBuilder, View};
use crate::volume::{self, NewVolume};

/// Whether something keeps even a clean disk from being offered. If so, the step says what.
pub fn is_withheld(view: &View, next: &mut StepBuilder) -> bool {
    let (name, class) = (view.disk.name(), &view.disk.spec.storage_class);
    if view.disk.spec.cordoned {
        let message = format!("to offer it again, run: holystone disk uncordon {name}");
        next.wait(State::Cordoned, Reason::Cordoned.wait(message));
    } else if view.entry().is_none() {
        let message = format!(
            "class {class} no longer covers it; configure that, or run: holystone disk forget {name}"
        );
        next.wait(State::Found, Reason::NotConfigured.wait(message));
    } else if view.class.is_none() {
        let message = format!("StorageClass {class} does not exist; create it");
        next.stuck(State::Found, Reason::NoStorageClass.wait(message));
    } else if let Some(user) = &view.user {
        next.stuck(State::Found, user.clone());
        next.poll();
    }
    if next.status.waiting.is_some() {
        next.note(DiskEvent::Unwatched);
    }
    next.status.waiting.is_some()
}

pub fn offer(view: &View, next: &mut StepBuilder, event: DiskEvent) {
    // A task's result must not outlive the offer, so the task is ended and forgotten first.
    if is_withheld(view, next) || view.task.is_some() {
        return;
    }
    let contents = next.status.contents.after(event);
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
            let metadata = json!({ "annotations": { names::ABANDONED: null } });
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
    next.annotate(names::ABANDONED, None);
    next.decision = None;
    let status = &mut next.status;
    (status.state, status.contents) = (State::Available, contents);
    (status.claim, status.damaged, status.reserved_for) = (None, false, kept_for);
    status.persistent_volume = Some(write.target.name.clone());
    next.after.push(write);
}

/// `None` for a disk that is withheld or missing.
fn new_volume(view: &View, claim_ref: Value) -> Result<Option<Write>, Wait> {
    let (disk, config) = (&view.disk.spec, view.config);
    let (Some((class_config, entry)), Some(class), Ok(size)) =
        (view.entry(), &view.class, &view.size)
    else {
        return Ok(None);
    };
    let node = view.node.as_deref();
    let Some((node, hostname)) = node.zip(node.and_then(|it| it.metadata.label(names::HOSTNAME)))
    else {
        let message = format!("there is no Node {} with a hostname label", disk.node);
        return Err(Reason::NoNode.wait(message));
    };
    let candidates = volume::candidate_names(entry, &disk.node, &disk.storage_class);
    let is_free = |name: &&String| view.volumes_by_name.iter().all(|taken| taken.name() != *name);
    let Some(name) = candidates.iter().find(is_free) else {
        let message = format!("other PVs have the names {candidates:?}; rename the disk's entry");
        return Err(Reason::NameTaken.wait(message));
    };
    let size = *size;
    let volume =
        NewVolume { name, disk, size, node, hostname, class, class_config, config, claim_ref };
    Ok(Some(volume.create()))
}
