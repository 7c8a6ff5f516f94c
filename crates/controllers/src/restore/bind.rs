//! Creates the claim and binds the old volume to it. No other claim can get the volume in between.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use holystone_api::kubernetes::{Claim, ClaimRef, Phase, Volume};
use holystone_api::saved::WholeClaim;
use holystone_api::{Object, OwnerReference, Reference, VolumeEdit, Write, names};
use holystone_runtime::{Client, Error};
use serde::Deserialize;
use serde_json::{Value, json};

use super::candidate::Candidate;
use super::{Restorer, rescue};
use crate::reclaim::claims;

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const PAUSE: Duration = Duration::from_millis(150);
const LONGEST_NUDGE_DELAY: Duration = Duration::from_secs(2);

pub async fn bind(restorer: &Restorer<'_>, candidate: &Candidate, name: &str) -> Result<Claim> {
    let client = &restorer.client;
    let present = client.get::<Claim>(&restorer.namespace, name).await?;
    let is_own = present.is_none();
    let claim = match present {
        None => client.write_and_read(&creation(restorer, candidate, name, &[])).await?,
        // Left by a restore that was interrupted, or made by hand for this volume.
        Some(claim)
            if claim.spec.volume_name == candidate.volume.name()
                && !claim.metadata.is_terminating() =>
        {
            ensure!(
                claim.metadata.uid != candidate.claim.uid,
                "claim {} has not been deleted",
                claim.key()
            );
            claim
        }
        Some(other) => bail!(name_taken(&other, candidate)),
    };
    let outcome = take_volume(restorer, candidate, &claim).await;
    let Err(cause) = outcome.context("the restore is not finished; run this command again")? else {
        return Ok(claim);
    };
    // Otherwise the new claim would bind to the emptied volume, and look restored.
    let is_withdrawn =
        is_own && client.write(&Write::delete(&claim).at_any_version()).await.is_ok();
    let rest = if is_withdrawn { "" } else { "; the claim exists, but without the old data" };
    bail!("claim {} was not restored from {}: {cause}{rest}", claim.key(), candidate.volume.name())
}

pub fn creation(
    restorer: &Restorer<'_>,
    candidate: &Candidate,
    name: &str,
    owners: &[OwnerReference],
) -> Write {
    let (volume, saved) = (&candidate.volume, candidate.saved.clone().unwrap_or_default());
    let mut spec = saved.spec;
    if !spec.is_object() {
        spec = json!({
            "accessModes": volume.spec.access_modes,
            "storageClassName": volume.spec.storage_class_name,
            "volumeMode": volume.spec.volume_mode,
            "resources": { "requests": { "storage": volume.spec.capacity.storage } },
        });
    }
    spec["volumeName"] = volume.name().into();
    // Guarded from the start, so that the native policy can go back without waiting for the controller.
    let is_guarded = restorer.catalogue.facts(&rescue::as_before(volume)).guards_claim();
    let metadata = json!({
        "namespace": restorer.namespace,
        "name": name,
        "labels": saved.labels,
        "annotations": saved.annotations,
        "ownerReferences": owners,
        "finalizers": Vec::from_iter(is_guarded.then_some(names::UNDO_FINALIZER)),
    });
    Write::create(Claim::KIND, json!({ "metadata": metadata, "spec": spec }))
}

fn name_taken(other: &Claim, candidate: &Candidate) -> String {
    let (namespace, name, volume) =
        (&other.metadata.namespace, other.name(), candidate.volume.name());
    format!(
        "another claim is named {namespace}/{name} now, as when a StatefulSet has made a new one, and it is left alone. \
         To get the old data beside it, run: holystone restore -n {namespace} {old} --volume {volume} --as {name}-restored. \
         To use the old data in its place, run: holystone restore -n {namespace} {old} --volume {volume} --swap",
        old = candidate.claim.name
    )
}

/// The one write that decides between a restore and an erasure. The inner error says why the erasure won.
async fn take_volume(
    restorer: &Restorer<'_>,
    chosen: &Candidate,
    claim: &Claim,
) -> Result<Result<(), String>> {
    let meta = claim.metadata.clone();
    let restored = ClaimRef { namespace: meta.namespace, name: meta.name, uid: meta.uid };
    let clock = &restorer.client.clock;
    let deadline = clock.instant() + PATIENCE;
    loop {
        let volume: Option<Volume> = restorer.client.get("", chosen.volume.name()).await?;
        let Some(volume) =
            volume.filter(|volume| volume.metadata.uid == chosen.volume.metadata.uid)
        else {
            return Ok(Err("the volume has been erased or removed".into()));
        };
        // After a lost reply. claimRef alone would not tell: the binder also gives an emptied volume to this claim.
        if volume.metadata.annotation(names::RESTORED_TO) == Some(&restored.uid) {
            return Ok(Ok(()));
        }
        let class = restorer.catalogue.class_of(&volume);
        if let Err(cause) =
            Candidate::left_by(chosen.claim.clone(), &volume, class, clock.now()).keep
        {
            return Ok(Err(cause));
        }
        match send(restorer, hand_over(&volume, &restored).write()).await {
            Err(error)
                if clock.instant() < deadline && (error.is_stale() || !error.is_refusal()) =>
            {
                clock.sleep(PAUSE).await
            }
            result => return Ok(Ok(result?)),
        }
    }
}

/// Gives the volume, with its data, to this very claim.
pub fn hand_over<'a>(volume: &'a Volume, claim: &ClaimRef) -> VolumeEdit<'a> {
    VolumeEdit::of(volume)
        .claim(Some(claim))
        .annotate(names::RESTORED_TO, Some(&claim.uid))
        .forget(&[names::RELEASE, names::RECYCLING, names::SAVED_CLAIM])
}

/// Both forms from one read, so that they are of the same version.
pub async fn read_claim(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<Option<(Claim, WholeClaim)>, Error> {
    let reference = Reference::named(Claim::KIND, namespace, name);
    let Some(json) = client.get_as::<Value>(&reference).await? else { return Ok(None) };
    let unknown = |error: serde_json::Error| Error::Unknown {
        what: reference.to_string(),
        cause: error.to_string(),
    };
    let claim = Claim::deserialize(&json).map_err(unknown)?;
    Ok(Some((claim, WholeClaim::deserialize(&json).map_err(unknown)?)))
}

pub async fn send(restorer: &Restorer<'_>, write: Option<Write>) -> Result<(), Error> {
    match write {
        Some(write) => restorer.client.write(&write).await.map(drop),
        None => Ok(()),
    }
}

/// Whether an earlier run was interrupted after its [`take_volume`].
pub fn is_unsettled(claim: &Claim, volume: &Volume) -> bool {
    let meta = &volume.metadata;
    meta.annotation(names::RESTORED_TO) == Some(&claim.metadata.uid)
        && (claim.status.phase != "Bound" || meta.annotation(names::RESCUE).is_some())
}

/// Waits until the claim is Bound, and only then puts the volume's policy back.
pub async fn settle(restorer: &Restorer<'_>, claim: &Claim, volume: &str) -> Result<()> {
    let client = &restorer.client;
    let clock = &restorer.client.clock;
    let deadline = clock.instant() + PATIENCE;
    let (mut next_nudge, mut delay) = (clock.instant(), PAUSE);
    loop {
        let volume: Volume =
            client.get("", volume).await?.with_context(|| format!("{volume} is gone"))?;
        // The binder looks at a claim when it changes, or else every 15 s. Each change can make its own write fail.
        let current: Claim = if clock.instant() >= next_nudge {
            (next_nudge, delay) = (clock.instant() + delay, (delay * 2).min(LONGEST_NUDGE_DELAY));
            let nudge = Write::annotate(claim, names::NUDGED, Some(&clock.now().to_string()));
            client.write_and_read(&nudge.at_any_version()).await?
        } else {
            let current = client.get::<Claim>(&claim.metadata.namespace, claim.name()).await?;
            let current = current.filter(|it| it.metadata.uid == claim.metadata.uid);
            current.with_context(|| format!("claim {} was deleted again", claim.key()))?
        };
        ensure!(
            claims::has(&current, &volume),
            "{} was taken from claim {}",
            volume.name(),
            claim.key()
        );
        ensure!(!current.metadata.is_terminating(), "claim {} was deleted again", claim.key());
        if current.status.phase == "Bound" && volume.status.phase == Phase::Bound {
            match send(restorer, put_back(restorer, &volume, &current)).await {
                Err(error) if error.is_stale() => {}
                result => break result?,
            }
        }
        ensure!(
            clock.instant() < deadline,
            "{} is safely reserved for claim {}, but not Bound yet; is kube-controller-manager running?",
            volume.name(),
            claim.key()
        );
        clock.sleep(PAUSE).await;
    }
    client.write(&Write::annotate(claim, names::NUDGED, None).at_any_version()).await?;
    Ok(())
}

fn put_back(restorer: &Restorer<'_>, volume: &Volume, claim: &Claim) -> Option<Write> {
    let before = rescue::as_before(volume);
    let facts = restorer.catalogue.facts(&before);
    let edit = VolumeEdit::of(volume).end_rescue();
    let is_unguarded = facts.guards_claim() && !claim.metadata.has_finalizer(names::UNDO_FINALIZER);
    if facts.must_stay_suspended(restorer.client.clock.now()) || is_unguarded {
        return edit.write();
    }
    edit.resume_policy().write()
}
