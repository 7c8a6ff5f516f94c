//! A claim that is Terminating under a running pod. Kubernetes cannot revive it, so it is replaced.
//!
//! The volume is Released for a moment while the pod writes to it. A hold with no end keeps every reclaimer away,
//! and stays if the rescue is interrupted.

use anyhow::{Context, Result, bail, ensure};
use holystone_api::fate::{Facts, fate};
use holystone_api::kubernetes::{Claim, Class, Pod, Volume};
use holystone_api::saved::{Namespace, SavedClaim, WholeClaim};
use holystone_api::{Meta, Object, OwnerReference, VolumeEdit, Write, names};
use jiff::Timestamp;
use serde_json::json;

use super::Restorer;
use super::bind::{PATIENCE, PAUSE, send};
use super::candidate::Candidate;
use crate::reclaim::claims;
use crate::statefulset::StatefulSet;

/// Makes the volume safe and removes the old claim, which leaves an ordinary release to restore.
pub async fn release(restorer: &Restorer<'_>, claim: &Claim, volume: &Volume) -> Result<Candidate> {
    let client = &restorer.client;
    let namespace: Namespace =
        client.get("", &restorer.namespace).await?.context("its namespace is gone")?;
    ensure!(
        !namespace.metadata.is_terminating(),
        "namespace {} is being deleted; make sure that {} is held or has the policy Retain, and run this again when \
         the namespace is gone",
        namespace.name(),
        volume.name()
    );
    refuse_foreign_finalizers(&claim.metadata.finalizers)?;
    if !restorer.agreed_rescues.contains(&claim.metadata.uid) {
        restorer.ask(&question(&claim.key()))?;
    }

    let clock = &restorer.client.clock;
    let deadline = clock.instant() + PATIENCE;
    loop {
        let volume: Volume = client.get("", volume.name()).await?.context("its volume is gone")?;
        let whole: Option<WholeClaim> = client.get(&restorer.namespace, claim.name()).await?;
        let left = volume
            .claim()
            .filter(|_| claims::has(claim, &volume))
            .context("its volume has been reclaimed")?;
        let Some(whole) = whole.filter(|whole| whole.metadata.uid == claim.metadata.uid) else {
            let class = restorer.catalogue.class_of(&volume);
            return Ok(Candidate::left_by(left.clone(), &volume, class, clock.now()));
        };
        refuse_foreign_finalizers(&whole.metadata.finalizers)?;
        ensure!(
            outlasts_its_claim(&volume, restorer.catalogue.class_of(&volume), clock.now()),
            "{} is deleted too, and would go with the claim; copy the data out while its pods run",
            volume.name()
        );
        ensure!(clock.instant() < deadline, "claim {} does not go; run this again", claim.key());
        let steps = async {
            send(
                restorer,
                hold(&volume, &SavedClaim::describe(&whole, &namespace.metadata.uid)).write(),
            )
            .await?;
            send(restorer, Some(unblock(&whole))).await
        };
        match steps.await {
            Err(error) if error.is_stale() => clock.sleep(PAUSE).await,
            result => result?,
        }
    }
}

pub fn question(claim: &str) -> String {
    format!(
        "Claim {claim} is Terminating and goes when its pods do, so do not restart them yet. Kubernetes cannot revive \
         it. Replace it with an equal claim on the same volume, while its pods run on?"
    )
}

/// A deleted PV stays only under one of Holystone's finalizers, which cannot be added now.
pub fn outlasts_its_claim(volume: &Volume, class: Option<&Class>, now: Timestamp) -> bool {
    let meta = &volume.metadata;
    let is_kept =
        meta.has_finalizer(names::ERASE_FINALIZER) || meta.has_finalizer(names::RECLAIM_FINALIZER);
    !meta.is_terminating()
        || (is_kept && fate(&Facts::new(volume, class), now).disposal().is_some())
}

fn refuse_foreign_finalizers(finalizers: &[String]) -> Result<()> {
    if let Some(other) = foreign_finalizer(finalizers) {
        bail!(
            "the claim is Terminating and waits for the finalizer {other}; run this again when that is gone"
        );
    }
    Ok(())
}

pub fn foreign_finalizer(finalizers: &[String]) -> Option<&String> {
    let known = [names::PVC_PROTECTION, names::UNDO_FINALIZER];
    finalizers.iter().find(|name| !known.contains(&name.as_str()))
}

/// Lets a deleted claim go although its pods exist. Check for a [`foreign_finalizer`] first.
pub fn unblock(claim: &impl Object) -> Write {
    Write::patch(claim, json!({ "metadata": { "finalizers": null } }))
}

/// The owners for a claim that takes this one's place.
pub fn lasting_owners(claim: &Meta) -> Vec<OwnerReference> {
    let mut owners = claim.owner_references.clone();
    // The pods are about to go, and a StatefulSet's controller adds the owners that its policy calls for.
    owners.retain(|owner| ![Pod::KIND.name, StatefulSet::KIND.name].contains(&&*owner.kind));
    // Setting this takes a permission on the owner.
    owners.iter_mut().for_each(|owner| owner.block_owner_deletion = None);
    owners
}

/// Makes a bound volume safe for its claim to go.
pub fn hold<'a>(volume: &'a Volume, saved: &SavedClaim) -> VolumeEdit<'a> {
    let edit = hold_with_no_end(volume).store(names::SAVED_CLAIM, saved);
    // An agent's volume keeps its policy: the agent honours the hold.
    if volume.is_agents() { edit } else { edit.suspend_policy() }
}

pub fn hold_with_no_end(volume: &Volume) -> VolumeEdit<'_> {
    VolumeEdit::of(volume)
        .annotate(names::RESCUE, Some(volume.own_undo_period().unwrap_or_default()))
        .annotate(names::UNDO_PERIOD, Some("forever"))
}

/// The volume as [`VolumeEdit::end_rescue`] will leave it.
pub fn as_before(volume: &Volume) -> Volume {
    let mut before = volume.clone();
    let annotations = &mut before.metadata.annotations;
    annotations.remove(names::RESCUE);
    match volume.own_undo_period() {
        Some(period) => annotations.insert(names::UNDO_PERIOD.into(), period.into()),
        None => annotations.remove(names::UNDO_PERIOD),
    };
    before
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_is_not_let_go_if_its_deleted_volume_would_go_with_it() {
        let outlasts = |deleted: bool, finalizer: &str, reclaim: &str| {
            let metadata = json!({
                "deletionTimestamp": deleted.then_some("2027-01-01T00:00:00Z"),
                "finalizers": [finalizer],
                "annotations": { names::RECLAIM: reclaim },
            });
            outlasts_its_claim(
                &serde_json::from_value(json!({ "metadata": metadata })).unwrap(),
                None,
                Timestamp::UNIX_EPOCH,
            )
        };
        assert!(outlasts(false, names::PV_PROTECTION, "Retain"));
        assert!(outlasts(true, names::RECLAIM_FINALIZER, "Recycle"));
        assert!(!outlasts(true, names::PV_PROTECTION, "Recycle"));
        assert!(!outlasts(true, names::RECLAIM_FINALIZER, "Retain"));
    }
}
