//! `holystone reclaim`: ends a volume's undo period, or retries a failed erasure.

use anyhow::{Context, Result, bail, ensure};
use holystone_api::fate::{Facts, Fate, Keeping, forecast};
use holystone_api::kubernetes::{Claim, ClaimRef, Class, Volume};
use holystone_api::reason::Reason;
use holystone_api::record::request_note;
use holystone_api::recycling::Recycling;
use holystone_api::release::ReleaseState;
use holystone_api::{Object, Write, names};
use holystone_controllers::reclaim::claims;
use holystone_controllers::recovery::read_disk;
use holystone_runtime::{Client, Reader};
use serde_json::json;

use crate::errors::{is_forbidden, lacks_crds};
use crate::text::describe_fate;
use crate::{Person, user};

const CONFLICT_RETRIES: usize = 10;

pub async fn run(client: &Client, name: &str, person: &dyn Person) -> Result<()> {
    let (mut agreed_to, user) = (None, user::name(client).await);
    for _ in 0..CONFLICT_RETRIES {
        let volume: Volume = (client.get("", name).await?)
            .with_context(|| format!("there is no PersistentVolume {name}"))?;
        if Recycling::stored(&volume)?.is_some_and(|state| state.attempt.is_some()) {
            return person.tell(&format!("{name} is being erased already."));
        }
        let now = client.clock.now();
        let (Some(mut state), Some(left)) = (ReleaseState::of(&volume, now)?, volume.claim())
        else {
            bail!("{name} is {:?}; only a released volume can be reclaimed", volume.status.phase);
        };
        let fate = read_fate(client, &volume, left).await?;
        check(&volume, &fate)?;
        let claim = left.key();
        if let Some(release) = &agreed_to {
            ensure!(*release == state.release, "{name} has had another claim since this began");
        } else {
            let question = format!(
                "Claim {claim} has left {name}; {}. Destroy it now, for good?",
                describe_fate(&fate, &volume, now)
            );
            ensure!(person.agrees(&question)?, "nothing was changed");
            agreed_to = Some(state.release.clone());
        }
        state.reclaim_requests = state.reclaim_requests.saturating_add(1);
        let requester = user.as_deref().map(|user| request_note(&left.uid, user));
        let notes =
            json!({ names::RELEASE: state.to_annotation(), names::REQUESTED_BY: requester });
        match client
            .write(&Write::patch(&volume, json!({ "metadata": { "annotations": notes } })))
            .await
        {
            Err(error) if error.is_stale() => continue,
            result => result?,
        };
        return person.tell(&format!(
            "{name} is no longer held; the data of claim {claim} will be destroyed."
        ));
    }
    bail!("{name} keeps changing; try again")
}

async fn read_fate(client: &Client, volume: &Volume, left: &ClaimRef) -> Result<Fate> {
    let reader = Reader::live(client);
    let claim = reader.get::<Claim>(&left.namespace, &left.name).await?;
    ensure!(
        !claim.is_some_and(|claim| claims::has(&claim, volume)),
        "{} is bound to claim {}",
        volume.name(),
        left.key()
    );
    let class = reader.get::<Class>("", &volume.spec.storage_class_name).await?;
    let disk = match read_disk(reader, volume).await {
        // The agent checks its disk itself, and keeps the data if that says so.
        Err(error) if is_forbidden(&error) || lacks_crds(&error) => None,
        disk => disk?,
    };
    let facts = Facts::new(volume, class.as_deref()).with_disk(disk.as_deref());
    Ok(forecast(&facts, None, client.clock.now()))
}

/// Fails unless a request would have the data destroyed.
fn check(volume: &Volume, fate: &Fate) -> Result<()> {
    let name = volume.name();
    match fate {
        Fate::Hold { .. } | Fate::Destroy(_) => Ok(()),
        Fate::Unclear(wait) if wait.kind() == Reason::NoStorageClass => Ok(()),
        Fate::Unclear(wait) => bail!("{}", wait.message),
        Fate::Keep(Keeping::Abandoned) => {
            bail!("{name} is annotated {}, so nothing erases it", names::ABANDONED)
        }
        Fate::Keep(Keeping::NativeRetain | Keeping::AnnotatedRetain | Keeping::Unserved(_))
            if !volume.is_out_of_reach() =>
        {
            bail!(
                "{name} is retained; to have its data destroyed, annotate it {}=Recycle or =Delete",
                names::RECLAIM
            )
        }
        Fate::Keep(_) if !volume.is_out_of_reach() => {
            bail!("{name} is kept; see: holystone why pv/{name}")
        }
        _ => bail!("{name} is in the hands of its provisioner or the stock recycler"),
    }
}
