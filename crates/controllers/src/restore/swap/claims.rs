//! Removes the claims whose names the old data needs. Their volumes are held first.

use anyhow::{Context, Result, ensure};
use holystone_api::kubernetes::{Claim, Volume};
use holystone_api::saved::{Namespace, SavedClaim, WholeClaim};
use holystone_api::{Object, Write, names};
use serde_json::Value;

use super::note::Pair;
use crate::restore::bind::send;
use crate::restore::{Candidate, Restorer, rescue};

pub fn refuse_unless_replaceable(
    restorer: &Restorer,
    claim: &Claim,
    old: &Candidate,
) -> Result<()> {
    ensure!(claim.metadata.uid != old.claim.uid, "claim {} has not been deleted", claim.key());
    if let Some(finalizer) = rescue::foreign_finalizer(&claim.metadata.finalizers) {
        anyhow::bail!("claim {} has the finalizer {finalizer}, and would not go", claim.key());
    }
    restorer.catalogue.volume_of(claim).map_or(Ok(()), |it| refuse_unless_it_stays(restorer, it))
}

fn refuse_unless_it_stays(restorer: &Restorer, volume: &Volume) -> Result<()> {
    let (class, now) = (restorer.catalogue.class_of(volume), restorer.client.clock.now());
    ensure!(
        rescue::outlasts_its_claim(volume, class, now),
        "{} is deleted, and its data would go with its claim",
        volume.name()
    );
    Ok(())
}

/// The claims that have these names and are not for the old volumes. Their volumes are added to the pairs.
pub async fn in_the_way(
    restorer: &Restorer<'_>,
    waiting: &mut [(&mut Pair, Candidate)],
) -> Result<Vec<WholeClaim>> {
    let mut claims = Vec::new();
    for (pair, old) in waiting {
        let claim = restorer.client.get(&restorer.namespace, &pair.left_by.name).await?;
        let Some(claim): Option<WholeClaim> = claim else { continue };
        let volume = volume_name(&claim).to_owned();
        if volume == pair.volume && !claim.metadata.is_terminating() {
            continue;
        }
        if !volume.is_empty() && volume != pair.volume && !pair.replaced.contains(&volume) {
            pair.replaced.push(volume);
        }
        // With no description of the old claim, this one's labels keep it in its application.
        old.saved.get_or_insert_with(|| SavedClaim {
            spec: Value::Null,
            ..SavedClaim::describe(&claim, "")
        });
        claims.push(claim);
    }
    Ok(claims)
}

/// From then on no pod is scheduled or started with it.
pub async fn delete(restorer: &Restorer<'_>, claim: &WholeClaim) -> Result<()> {
    let step = async || {
        if let Some(claim) = read_and_hold(restorer, claim).await?
            && !claim.metadata.is_terminating()
        {
            restorer.client.write(&Write::delete(&claim)).await?;
        }
        Ok(true)
    };
    restorer.until_done(claim.name(), step).await
}

/// For a deleted claim whose pods have stopped. They still exist, so its protection would not let it go.
pub async fn let_go(restorer: &Restorer<'_>, claim: &WholeClaim) -> Result<()> {
    let step = async || {
        let Some(claim) = read_and_hold(restorer, claim).await? else { return Ok(true) };
        if let Some(finalizer) = rescue::foreign_finalizer(&claim.metadata.finalizers) {
            anyhow::bail!("claim {} waits for the finalizer {finalizer}", claim.key());
        }
        restorer.client.write(&rescue::unblock(&claim)).await?;
        Ok(true)
    };
    restorer.until_done(claim.name(), step).await
}

/// The claim as it is now, once its volume is safe. `None` if it is gone.
async fn read_and_hold(restorer: &Restorer<'_>, known: &WholeClaim) -> Result<Option<WholeClaim>> {
    let (client, uid) = (&restorer.client, &known.metadata.uid);
    let claim = client.get::<WholeClaim>(&restorer.namespace, known.name()).await?;
    let Some(claim) = claim.filter(|claim| claim.metadata.uid == *uid) else { return Ok(None) };
    let volume = client.get::<Volume>("", volume_name(&claim)).await?;
    if let Some(volume) = volume.filter(|it| it.claim().is_some_and(|bound| bound.uid == *uid)) {
        refuse_unless_it_stays(restorer, &volume)?;
        let namespace: Namespace =
            client.get("", &restorer.namespace).await?.context("the namespace is gone")?;
        let saved = SavedClaim::describe(&claim, &namespace.metadata.uid);
        let edit = rescue::hold(&volume, &saved).annotate(names::SWAPPED_OUT, Some(uid));
        send(restorer, edit.write()).await?;
    }
    Ok(Some(claim))
}

fn volume_name(claim: &WholeClaim) -> &str {
    claim.spec["volumeName"].as_str().unwrap_or_default()
}
