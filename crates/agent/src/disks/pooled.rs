//! The two ends of a pool volume's life: it gets its PV once it is made, and is not offered again once it is erased.

use std::ops::ControlFlow;

use holystone_api::disk::{Contents, DecidedAction, State};
use holystone_api::kubernetes::ClaimRef;
use holystone_api::reason::Reason;
use holystone_api::{Object, Plan, Wait, Write, duration};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::step::{InPool, PATIENCE, Step, StepBuilder, View, withdraw};
use crate::volume;

/// For a new volume that nothing holds up. Its status is written only once it has its PV, so that its claim waits less.
pub fn first_step(view: &View, now: Timestamp) -> Option<Step> {
    let (pool, disk) = (view.pool.as_ref()?, view.disk);
    let request = pool.volume.request.as_ref()?;
    if view.volume().is_some() || disk.spec.decision.is_some() || disk.status.erasure.is_some() {
        return None;
    }
    let plan = if view.size.is_ok() {
        Plan::write(new_volume(view, pool, bound_to(&request.claim)).ok()?)
    } else {
        let quiet_until = duration::after(disk.metadata.creation_timestamp?, PATIENCE);
        let is_quiet = pool.waiting.as_ref().is_none_or(|wait| wait.kind() == Reason::Provisioning);
        (is_quiet && now < quiet_until).then(|| Plan::default().until(quiet_until))?
    };
    Some(Step { plan, ..Step::default() })
}

/// For a volume that no claim can get. Continues where it is treated like a whole disk.
pub fn plan(view: &View, next: &mut StepBuilder) -> ControlFlow<()> {
    let Some(pool) = &view.pool else { return ControlFlow::Continue(()) };
    if next.status.contents == Contents::Clean {
        // Its pool removes it, and then its `LocalDisk`.
        (next.status.state, next.decision) = (State::Erasing, None);
        if let Some(volume) = view.volume() {
            withdraw::remove(next, volume);
        } else if let Some(wait) = pool.waiting.clone() {
            match wait.kind() {
                Reason::Paused => next.wait(State::Erasing, wait),
                _ => next.stuck(State::Erasing, wait),
            }
        } else if let Err(cause) = &view.size
            && next.has_lasted(view.disk.status.since, PATIENCE)
        {
            let message =
                format!("it is erased, but cannot be removed from its pool: {}", cause.cause());
            next.wait(State::Erasing, Reason::PoolUnavailable.wait(message));
        }
        return ControlFlow::Break(());
    }
    let request = pool.volume.request.as_ref().filter(|_| view.volume().is_none());
    let Some(request) = request.filter(|_| next.status.contents == Contents::Unknown) else {
        return ControlFlow::Continue(());
    };
    match (&view.size, pool.waiting.clone()) {
        (Ok(_), _) if next.is_decided(DecidedAction::Erase) => return ControlFlow::Continue(()),
        (Ok(_), _) => {
            // It is new, so there is nothing to adopt.
            next.decision = None;
            if let Err(wait) = new_volume(view, pool, bound_to(&request.claim)) {
                next.stuck(State::Found, wait);
                next.poll();
            }
        }
        (Err(_), Some(wait)) if matches!(wait.kind(), Reason::Provisioning | Reason::PoolFull) => {
            next.wait(State::Found, wait)
        }
        (Err(_), Some(wait)) => next.stuck(State::Found, wait),
        (Err(_), None) => {
            let message = "it is being made; in a volume group, all of its space is zeroed first";
            next.wait(State::Found, Reason::Provisioning.wait(message));
        }
    }
    ControlFlow::Break(())
}

pub fn bound_to(ClaimRef { namespace, name, uid }: &ClaimRef) -> Value {
    json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name, "uid": uid })
}

pub fn new_volume(view: &View, pool: &InPool, claim_ref: Value) -> Result<Write, Wait> {
    let (disk, name) = (&view.disk.spec, view.disk.name());
    let give_up = format!("to give this volume up, run: holystone disk erase {name}");
    if let Some(other) = view.volumes_by_name.first() {
        return Err(
            Reason::NameTaken.wait(format!("there is another PV {}; {give_up}", other.name()))
        );
    }
    let Some(class) = view.class.as_deref() else {
        let message =
            format!("StorageClass {} does not exist; create it or, {give_up}", disk.storage_class);
        return Err(Reason::NoStorageClass.wait(message));
    };
    let no_node =
        || Reason::NoNode.wait(format!("there is no Node {} with a hostname label", disk.node));
    let place = volume::PoolPv {
        volume: &pool.volume,
        node: view.node.as_deref().ok_or_else(no_node)?,
        class,
        config: view.config,
        installation: view.installation,
    };
    place.create(view.size.clone().unwrap_or(0), claim_ref).ok_or_else(no_node)
}
