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

use crate::choice::Targets;
use crate::consent::{Proposal, ask_once_and_run};
use crate::errors::{is_forbidden, lacks_crds};
use crate::stale::{ATTEMPTS, write_unless_stale};
use crate::text::describe_fate;
use crate::{Person, user};

/// A released volume, as it was read.
#[derive(Clone)]
struct Request {
    volume: Volume,
    state: ReleaseState,
    left_by: ClaimRef,
    fate: Fate,
}

pub async fn run(client: &Client, targets: &Targets, person: &dyn Person) -> Result<()> {
    let names = match targets {
        Targets::Named(names) => names.clone(),
        Targets::Matching(choice) => {
            Vec::from_iter(choice.released_volumes(client, false, person).await?)
        }
    };
    ensure!(!names.is_empty(), "no released volume matches; see: holystone restore --list");
    let (user, mut checked) = (user::name(client).await, Vec::new());
    for name in names {
        checked.push(read(client, &name).await.map(|request| {
            let question = request.as_ref().map(|Request { volume, left_by, fate, .. }| {
                let fate = describe_fate(fate, volume, client.clock.now());
                format!(
                    "Claim {} has left {name}; {fate}. Destroy it now, for good?",
                    left_by.key()
                )
            });
            Proposal { name: name.clone(), question, subject: (name, request) }
        }));
    }
    let carry_out = async |(name, request): &(String, Option<Request>)| {
        let news = match send(client, request.clone(), user.as_deref()).await? {
            Some(claim) => {
                format!("is no longer held; the data of claim {} will be destroyed", claim.key())
            }
            None => "is being erased already".to_owned(),
        };
        person.tell(&format!("{name} {news}."))
    };
    ask_once_and_run(targets, checked, person, carry_out).await
}

/// `None` if it is being erased already.
async fn read(client: &Client, name: &str) -> Result<Option<Request>> {
    let volume: Volume = (client.get("", name).await?)
        .with_context(|| format!("there is no PersistentVolume {name}"))?;
    if Recycling::stored(&volume)?.is_some_and(|state| state.attempt.is_some()) {
        return Ok(None);
    }
    let (Some(state), Some(left_by)) =
        (ReleaseState::of(&volume, client.clock.now())?, volume.claim().cloned())
    else {
        bail!("{name} is {:?}; only a released volume can be reclaimed", volume.status.phase);
    };
    if let Some(other) = volume.metadata.annotation(names::MOVING) {
        bail!(
            "{name} may be the only whole copy until its move has ended; see: holystone why move/{other}"
        );
    }
    holystone_controllers::restore::refuse_if_being_swapped(client, &volume).await?;
    let fate = read_fate(client, &volume, &left_by).await?;
    check(&volume, &fate)?;
    Ok(Some(Request { volume, state, left_by, fate }))
}

/// Returns the claim whose data will be destroyed, or `None` if it is being erased already.
async fn send(
    client: &Client,
    mut request: Option<Request>,
    user: Option<&str>,
) -> Result<Option<ClaimRef>> {
    for _ in 0..ATTEMPTS {
        let Some(Request { volume, mut state, left_by, .. }) = request else { return Ok(None) };
        state.reclaim_requests = state.reclaim_requests.saturating_add(1);
        let requester = user.map(|user| request_note(&left_by.uid, user));
        let notes =
            json!({ names::RELEASE: state.to_annotation(), names::REQUESTED_BY: requester });
        let write = Write::patch(&volume, json!({ "metadata": { "annotations": notes } }));
        if write_unless_stale(client, &write).await? {
            return Ok(Some(left_by));
        }
        request = read(client, volume.name()).await?;
        ensure!(
            request.as_ref().is_none_or(|again| again.state.release == state.release),
            "{} has had another claim since this began",
            volume.name()
        );
    }
    bail!("the volume keeps changing; try again")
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
