//! Whether a replacement was decided by recovery or by an admin.
//!
//! A tenant can write the note on the set, so it counts only if the PVs agree with it. Recovery abandons them before it
//! deletes a claim, and `holystone replace` copies its note to them.

use std::time::Duration;

use holystone_api::kubernetes::{Claim, Volume};
use holystone_api::names::{ABANDONED, NUDGED, REPLACEMENT_APPROVED};
use holystone_api::{Plan, Write, duration};
use jiff::Timestamp;

use super::replacement::Replacement;
use super::view::{Replica, ReplicaClaim, VolumeView};

/// How long an admin's approval lets claims be deleted. One that was cancelled must not be of use to a tenant later.
const APPROVAL_LIFETIME: Duration = Duration::from_secs(3600);

impl Replacement {
    /// The missing marks by which an admin lets the recovery controller finish this replacement.
    pub fn approve(&self, replica: &Replica) -> Vec<Write> {
        let copy = serde_json::json!(self).to_string();
        let bound = self.old_claims(replica).into_iter().filter_map(|old| old.bound.as_ref());
        let unmarked = bound.filter(|it| self.loss.is_none() && !self.is_copied_to(&it.volume));
        // It names its claims by UID, so it means nothing once the PV has another.
        unmarked
            .map(|it| Write::annotate(&*it.volume, REPLACEMENT_APPROVED, Some(&copy)))
            .map(Write::at_any_version)
            .collect()
    }

    /// Whether the remaining steps may be taken without asking an admin or the guards.
    pub fn is_approved(&self, replica: &Replica, now: Timestamp) -> bool {
        let old = self.old_claims(replica);
        if old.is_empty() {
            // A pod that still ran would have kept its claims.
            return self
                .old_pod(replica)
                .is_none_or(|placed| placed.pod.metadata.is_terminating() || placed.is_stranded());
        }
        if self.loss.is_some() {
            return old.iter().all(|old| self.has_abandoned(old));
        }
        let is_recent = now < duration::after(self.started_at, APPROVAL_LIFETIME);
        let mut bound = old.iter().filter_map(|old| old.bound.as_ref());
        bound.any(|located| self.is_copied_to(&located.volume))
            && (is_recent || old.iter().all(|old| old.claim.metadata.is_terminating()))
    }

    fn has_abandoned(&self, old: &ReplicaClaim) -> bool {
        old.bound.as_ref().map_or(old.claim.metadata.is_terminating(), |located| {
            located.volume.metadata.annotation(ABANDONED) == self.abandonment(&old.claim).as_deref()
        })
    }

    fn is_copied_to(&self, volume: &Volume) -> bool {
        copy_on(volume).is_some_and(|copy| Self { released: self.released, ..copy } == *self)
    }
}

fn copy_on(volume: &Volume) -> Option<Replacement> {
    serde_json::from_str(volume.metadata.annotation(REPLACEMENT_APPROVED)?).ok()
}

/// Removes the approval of a replacement that was cancelled, once it has run out. A later deletion of that claim
/// would count as meant, and its data be left out of a rebind or swap.
pub(super) fn withdraw_unused(view: &VolumeView, now: Timestamp) -> Option<Plan> {
    let volume = &*view.located.volume;
    let claim = view.claim.as_deref().filter(|claim| !claim.metadata.is_terminating())?;
    let end = duration::after(copy_on(volume)?.started_at, APPROVAL_LIFETIME);
    if may_be_replacing(view, |under_way| under_way.gives_up(claim)) {
        return None;
    } else if now < end {
        return Some(Plan::default().until(end));
    }
    let writes =
        vec![stop_deletion(claim, now), Write::annotate(volume, REPLACEMENT_APPROVED, None)];
    Some(Plan { writes, ..Plan::default() })
}

/// Whether the claim's set notes such a replacement, or has a note that cannot be read.
pub(super) fn may_be_replacing(view: &VolumeView, is_it: impl Fn(&Replacement) -> bool) -> bool {
    match view.set.as_deref().map(Replacement::stored) {
        Some(Ok(under_way)) => under_way.as_ref().is_some_and(is_it),
        Some(Err(_)) => true,
        None => false,
    }
}

/// Another leader may yet send the deletion that it planned. The claim's new version makes that fail.
pub(super) fn stop_deletion(claim: &Claim, now: Timestamp) -> Write {
    Write::annotate(claim, NUDGED, Some(&now.to_string()))
}
