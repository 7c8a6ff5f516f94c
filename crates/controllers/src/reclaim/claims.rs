//! What to do about one claim: guard it so that its deletion can be undone, or say why it finds no volume.

use std::sync::Arc;

use holystone_api::fate::Facts;
use holystone_api::kubernetes::{Claim, Class, Volume};
use holystone_api::reason::Reason;
use holystone_api::recycling::Recycling;
use holystone_api::saved::SavedClaim;
use holystone_api::{Event, Object, Plan, VolumeEdit, Write, names};
use jiff::Timestamp;

use super::stock::Stock;

#[derive(Clone, Debug, Default)]
pub struct View {
    pub claim: Arc<Claim>,
    /// The volume that it names.
    pub volume: Option<Arc<Volume>>,
    /// That volume's class, or the claim's own if it names none.
    pub class: Option<Arc<Class>>,
    /// Needed once [`is_ready_to_go`].
    pub description: Option<SavedClaim>,
    /// For a claim that names no volume: the Available and released volumes of its class.
    pub unbound: Vec<Arc<Volume>>,
}

pub fn plan(view: &View, now: Timestamp) -> Plan {
    let claim = &*view.claim;
    let bound = view.volume.as_deref().filter(|volume| has(claim, volume));
    let guarded = bound.and_then(|volume| {
        let facts = Facts::new(volume, view.class.as_deref());
        // A temporary claim holds nothing to bring back. The PV tells, as a tenant could dress a claim up as one.
        let is_temporary = matches!(Recycling::stored(volume), Ok(Some(_)));
        (facts.guards_claim() && !is_temporary).then_some((volume, facts))
    });
    let release = || Write::remove_finalizer(claim, names::UNDO_FINALIZER);
    match (guarded, claim.metadata.has_finalizer(names::UNDO_FINALIZER), &view.description) {
        // `restore` guards a claim before it has its volume.
        (None, true, _) if bound.is_some() || claim.metadata.is_terminating() => {
            Plan::write(release())
        }
        (None, false, _) => {
            let class = view.class.as_deref();
            explain_pending(claim, class, &Stock::take(&view.unbound, class, now))
                .unwrap_or_default()
        }
        (Some(_), false, _) if !claim.metadata.is_terminating() => {
            Plan::write(Write::add_finalizer(claim, names::UNDO_FINALIZER))
        }
        (Some((volume, facts)), true, Some(description)) if is_ready_to_go(claim) => {
            let saved = VolumeEdit::of(volume).store(names::SAVED_CLAIM, description);
            let safe =
                if facts.is_suspended_on_release(now) { saved.suspend_policy() } else { saved };
            Plan {
                writes: safe.write().into_iter().chain([release()]).collect(),
                ..Plan::default()
            }
        }
        _ => Plan::default(),
    }
}

/// Whether the volume is bound to this very claim.
pub fn has(claim: &Claim, volume: &Volume) -> bool {
    volume.claim().is_some_and(|bound| bound.uid == claim.metadata.uid)
        && (claim.spec.volume_name.is_empty() || claim.spec.volume_name == volume.name())
}

/// Not while pods keep it Terminating: that is when an admin patches the PV to Retain, and it must show.
pub fn is_ready_to_go(claim: &Claim) -> bool {
    let meta = &claim.metadata;
    meta.is_terminating()
        && meta.has_finalizer(names::UNDO_FINALIZER)
        && !meta.has_finalizer(names::PVC_PROTECTION)
}

pub(super) fn is_looking_for_volume(claim: &Claim) -> bool {
    claim.spec.volume_name.is_empty() && !claim.metadata.is_terminating()
}

pub(super) fn explain_pending(claim: &Claim, class: Option<&Class>, stock: &Stock) -> Option<Plan> {
    if !is_looking_for_volume(claim)
        || class.is_some_and(|class| class.provisioner != names::NO_PROVISIONER)
        || stock.has_free(claim)
    {
        return None;
    }
    let (end, first) = stock.first_hold(claim)?;
    let how_long =
        if end == Timestamp::MAX { "with no end".into() } else { format!("until {end:.0}") };
    let message = format!(
        "every free volume that fits is held for its undo period, {first} {how_long}; \
         an admin can end that hold, which destroys the held data, with: holystone reclaim {first}"
    );
    Some(Plan::wait(Reason::VolumesHeld.wait(&message)).with_event(Event::warning(
        claim,
        "VolumesHeld",
        message,
    )))
}
