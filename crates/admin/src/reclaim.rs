//! `holystone reclaim`: ends a volume's undo period, or retries a failed erasure.

use anyhow::{Context, Result, bail, ensure};
use holystone_api::kubernetes::{Claim, Class, Volume};
use holystone_api::owner::{Owner, owner};
use holystone_api::recycling::Recycling;
use holystone_api::release::ReleaseState;
use holystone_api::{Write, names};
use holystone_controllers::reclaim::claims;
use holystone_runtime::Client;

use crate::Person;

const CONFLICT_RETRIES: usize = 10;

pub async fn run(client: &Client, name: &str, person: &dyn Person) -> Result<()> {
    let mut asked_for = None;
    for _ in 0..CONFLICT_RETRIES {
        let volume: Volume = client
            .get("", name)
            .await?
            .with_context(|| format!("there is no PersistentVolume {name}"))?;
        let Some(write) = request(client, &volume).await? else {
            return person.tell(&format!("{name} is being erased already."));
        };
        let release = volume.release();
        ensure!(
            *asked_for.get_or_insert(release.clone()) == release,
            "{name} has had another claim since this began"
        );
        match client.write(&write).await {
            Err(error) if error.is_stale() => continue,
            result => result?,
        };
        let claim = volume.claim().map(|claim| claim.key()).unwrap_or_default();
        return person.tell(&format!(
            "{name} is no longer held; the data of claim {claim} will be destroyed."
        ));
    }
    bail!("{name} keeps changing; try again")
}

/// `None` if there is nothing left to ask for.
async fn request(client: &Client, volume: &Volume) -> Result<Option<Write>> {
    let name = &volume.metadata.name;
    if Recycling::stored(volume)?.is_some_and(|state| state.attempt.is_some()) {
        return Ok(None);
    }
    let (Some(mut state), Some(left)) =
        (ReleaseState::of(volume, client.clock.now())?, volume.claim())
    else {
        bail!("{name} is {:?}; only a released volume can be reclaimed", volume.status.phase);
    };
    let claim: Option<Claim> = client.get(&left.namespace, &left.name).await?;
    ensure!(
        !claim.is_some_and(|claim| claims::has(&claim, volume)),
        "{name} is bound to claim {}",
        left.key()
    );

    let class: Option<Class> = match volume.spec.storage_class_name.as_str() {
        "" => None,
        class => client.get("", class).await?,
    };
    let ownership = owner(volume, class.as_ref());
    let policy = ownership.policy.clone()?;
    ensure!(
        volume.metadata.annotation(names::ABANDONED).is_none(),
        "{name} is annotated {}, so nothing erases it",
        names::ABANDONED
    );
    ensure!(
        !volume.is_out_of_reach() && !volume.is_destroyed_by_others(),
        "{name} is in the hands of its provisioner or the stock recycler"
    );
    let agent_erases = policy.opt_in.unwrap_or(volume.spec.reclaim_policy)
        != holystone_api::policy::Reclaim::Retain;
    ensure!(
        ownership.is_reclaimed() || (ownership.owner == Owner::Agent && agent_erases),
        "{name} is retained; to have its data destroyed, annotate it {}=Recycle or =Delete",
        names::RECLAIM
    );
    state.reclaim_requests = state.reclaim_requests.saturating_add(1);
    Ok(Some(state.store(volume)))
}
