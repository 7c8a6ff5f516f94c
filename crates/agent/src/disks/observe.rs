//! Brings a disk's status up to date with what is seen, before anything is decided.

use std::ops::ControlFlow;

use holystone_api::contents::DiskEvent;
use holystone_api::disk::{Contents, DecidedAction};
use holystone_api::kubernetes::{Phase, Volume};
use holystone_api::{Object, names, quantity};
use holystone_erase::RootAttributes;
use jiff::Timestamp;

use crate::step::{StepBuilder, View, is_for};

pub fn probe(view: &View, next: &mut StepBuilder) {
    if view.size.is_err() {
        return;
    }
    if view.was_given_up || view.known_elsewhere.is_some() {
        next.note(DiskEvent::KnownBefore);
    }
    let status = &mut next.status;
    if let Some(overlaps) = &view.overlapping_entries {
        status.overlaps.clone_from(overlaps);
    }
    if view.root_attributes.is_none() || view.root_attributes == status.root_attributes {
        return;
    }
    let has_had_a_tenant = !matches!(status.contents, Contents::Unknown | Contents::Clean)
        || view.volume().is_some_and(|volume| volume.claim().is_some());
    if status.root_attributes.is_none()
        && has_had_a_tenant
        && let Some(plain) = view.root_attributes.as_deref().and_then(without_a_tenants)
    {
        status.root_attributes = Some(plain);
        if status.contents == Contents::Doubted {
            next.note(DiskEvent::Unaccounted);
        }
        return;
    }
    // While no claim has had the disk, a change is an admin's. The PV is read after the attributes to be sure of that.
    let is_free = match view.volume() {
        Some(volume) => {
            // One that names a claim without its UID may have been used, and then given back by hand.
            (volume.spec.claim_ref.is_none() || volume.is_reserved())
                && matches!(status.contents, Contents::Clean | Contents::Offered)
        }
        None => status.contents == Contents::Clean,
    };
    if status.root_attributes.is_none() || is_free {
        next.step.needs_live_view |= status.root_attributes.is_some() && view.live.is_none();
        status.root_attributes.clone_from(&view.root_attributes);
    }
}

/// What is left of a root's attributes without those that an earlier tenant may have set, if it has any such.
fn without_a_tenants(json: &str) -> Option<String> {
    let found: RootAttributes = serde_json::from_str(json).ok()?;
    let plain = found.clone().into_plain();
    serde_json::to_string(&plain).ok().filter(|_| plain != found)
}

/// What a shrunken device gains back during or after its erasure may not be erased, and must count as growth.
pub fn shrinking(view: &View, next: &mut StepBuilder) {
    if view.is_device()
        && next.status.erasure.is_some()
        && let (Ok(size), Some(noted)) = (&view.size, &mut next.status.size_bytes)
    {
        *noted = (*noted).min(*size);
    }
}

/// Notes the disk's size, to which its `contents` refers. Breaks while a check of a smaller device is stopped.
pub fn size(view: &View, next: &mut StepBuilder) -> ControlFlow<()> {
    // An erasure may have measured the device before it grew, so that is dealt with afterwards.
    let (Ok(size), None) = (view.size.clone(), &next.status.erasure) else {
        return ControlFlow::Continue(());
    };
    let is_device = view.is_device();
    // A pool adds only clean space.
    let is_unchecked = |before: &u64| is_device && view.pool.is_none() && *before < size;
    if let Some(before) = next.status.size_bytes.filter(is_unchecked) {
        if view.task.is_some() {
            return ControlFlow::Break(());
        }
        next.note(DiskEvent::Grew);
        if next.decision.take_if(|it| it.action == DecidedAction::Adopt).is_some() {
            let why = "the device has grown, and the added space may hold other data";
            refuse(next, DecidedAction::Adopt, why);
        }
        // A free PV is withdrawn until the device has been checked, but a claim cannot be kept from its own.
        if view.volume().is_some_and(|it| it.spec.claim_ref.is_some() && !it.is_reserved()) {
            let (before, size) = (quantity::format(before), quantity::format(size));
            let message = format!(
                "the device grew from {before} to {size}; the added space was not checked, and may hold old data"
            );
            next.warn("DiskGrew", message);
        }
    }
    let capacity = Some(quantity::format(view.capacity(size)));
    // A filesystem's size can waver, which is not worth a write.
    if is_device || next.status.capacity != capacity {
        (next.status.capacity, next.status.size_bytes) = (capacity, Some(size));
    }
    ControlFlow::Continue(())
}

/// Marks the disk dirty if a claim has, or has had, its PV.
pub fn claims(view: &View, next: &mut StepBuilder, volume: &Volume) {
    let status = &mut next.status;
    status.persistent_volume = Some(volume.name().to_owned());
    if view.facts(volume).is_claim_outdated() {
        return;
    }
    let erasure = status.erasure.as_ref();
    let is_erased = erasure.is_some_and(|it| it.finished_at.is_some() && is_for(it, volume));
    let was_claimed_unseen =
        status.available_since.zip(available_since(volume)).is_some_and(|(then, now)| then != now);
    // That time is in whole seconds. The binder's mark stays until the agent reserves the PV.
    let was_bound = status.contents.is_offered()
        && volume.metadata.annotation(names::BOUND_BY_CONTROLLER).is_some();
    if (volume.claim().is_some() && !is_erased) || was_claimed_unseen || was_bound {
        status.claim = volume.claim().cloned();
        (status.available_since, status.reserved_for) = (None, None);
        next.note(DiskEvent::Claimed);
        // With no UID to tell that claim by, a decision from before it would still seem current.
        if volume.claim().is_none()
            && let Some(decision) = next.decision.take()
        {
            refuse(next, decision.action, "a claim has had the disk since");
        }
    }
}

pub fn available_since(volume: &Volume) -> Option<Timestamp> {
    volume.status.last_phase_transition_time.filter(|_| volume.status.phase == Phase::Available)
}

/// Drops an outdated erase or adopt request, so that it cannot apply to a later claim's data.
pub fn decision(view: &View, next: &mut StepBuilder) {
    let Some(decision) = next.decision else { return };
    let volume = view.volume();
    let last_claim = next.status.claim.as_ref().map_or("", |claim| &claim.uid);
    let is_bound = volume.is_some_and(|it| it.claim().is_some() && it.release().is_none());
    let is_on_offer =
        volume.is_some_and(|it| it.spec.claim_ref.is_none()) && next.status.contents.is_offered();
    let is_confirmation = decision.action == DecidedAction::Adopt
        && next.status.contents == Contents::Unexplained
        && decision.claim_uid == last_claim;
    if is_bound && is_confirmation {
        (next.decision, next.status.damaged) = (None, false);
        return next.note(DiskEvent::Claimed);
    }
    let why = if view.size.is_err() {
        "the disk is not seen at its path"
    } else if is_bound {
        "the disk is bound to a claim"
    } else if decision.claim_uid != last_claim {
        "another claim has had the disk since"
    } else if decision.action == DecidedAction::Adopt && is_on_offer {
        "the disk is on offer already"
    } else {
        return;
    };
    next.decision = None;
    refuse(next, decision.action, why);
}

fn refuse(next: &mut StepBuilder, action: DecidedAction, why: &str) {
    next.warn("DecisionRefused", format!("{action:?} was not carried out: {why}"));
}
