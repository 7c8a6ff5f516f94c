//! `holystone disk`: an admin's decisions. The agent checks each again before it acts.

mod forget;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use holystone_api::disk::{Contents, DecidedAction, Decision, Identity, LocalDisk, State};
use holystone_api::kubernetes::{ClaimRef, Phase, Volume};
use holystone_api::record::request_note;
use holystone_api::{Object, Write, names};
use holystone_runtime::Client;
use serde_json::{Value, json};

use self::forget::{check_out_of_use, forget};
use crate::choice::Targets;
use crate::consent::{Proposal, ask_once_and_run};
use crate::{Person, user};

const WAIT_FOR_AGENT: Duration = Duration::from_secs(30);

pub enum Action {
    Erase,
    /// For this claim alone, or for any.
    Adopt(Option<ClaimRef>),
    Identify,
    Forget,
    Cordon(bool),
}

pub async fn run(
    client: &Client,
    targets: &Targets,
    action: &Action,
    person: &dyn Person,
) -> Result<()> {
    let disks = match targets {
        Targets::Named(names) => try_join_all(names.iter().map(|name| find(client, name))).await?,
        Targets::Matching(choice) => choice.disks(client, person).await?,
    };
    ensure!(
        disks.len() == 1 || !matches!(action, Action::Adopt(Some(_))),
        "--claim goes with one disk"
    );
    let mut checked = Vec::new();
    for disk in disks {
        checked.push(check(client, &disk, action).await.map(|what| Proposal {
            name: disk.name().to_owned(),
            question: what.map(|what| question(&disk, &what)),
            subject: disk,
        }));
    }
    let carry_out = async |disk: &LocalDisk| match action {
        Action::Erase => decide(client, disk, person, DecidedAction::Erase, None).await,
        Action::Adopt(None) => decide(client, disk, person, DecidedAction::Adopt, None).await,
        Action::Adopt(Some(claim)) => {
            decide(client, disk, person, DecidedAction::Adopt, Some(claim.clone())).await?;
            await_reservation(client, disk, claim, person).await
        }
        Action::Identify => identify(client, disk, person).await,
        Action::Forget => forget(client, disk, person).await,
        Action::Cordon(cordoned) => cordon(client, disk, *cordoned, person).await,
    };
    ask_once_and_run(targets, checked, person, carry_out).await
}

/// Fails if the disk is not fit for the action. Returns what the admin must agree to.
async fn check(client: &Client, disk: &LocalDisk, action: &Action) -> Result<Option<String>> {
    Ok(Some(match action {
        Action::Erase => {
            let question = check_decision(disk, DecidedAction::Erase, None)?;
            if disk.status.state == State::Held
                && let Some(volume) = own_volume(client, disk).await?
            {
                holystone_controllers::restore::refuse_if_being_swapped(client, &volume).await?;
            }
            question
        }
        Action::Adopt(claim) => check_decision(disk, DecidedAction::Adopt, claim.as_ref())?,
        Action::Identify => format!(
            "It was {}. Take {} for it, so that its claim gets what is on that disk, and that is erased once it is released",
            disk.spec.identity.id,
            found_instead(disk)?["id"].as_str().unwrap_or_default()
        ),
        Action::Forget => {
            check_out_of_use(client, disk).await?;
            "Forget it, and whatever data it holds".to_owned()
        }
        Action::Cordon(_) => return Ok(None),
    }))
}

/// By the name of the LocalDisk or of its PV.
async fn find(client: &Client, name: &str) -> Result<LocalDisk> {
    let name = name.rsplit('/').next().unwrap_or_default();
    ensure!(!name.is_empty(), "name a disk; `kubectl get localdisks` lists them");
    if let Some(disk) = client.get("", name).await? {
        return Ok(disk);
    }
    let disks = client.list_known::<LocalDisk>(&Default::default()).await?;
    let mut known = disks
        .objects
        .into_iter()
        .filter(|disk| disk.status.persistent_volume.as_deref() == Some(name));
    match (known.next(), known.next()) {
        (Some(disk), None) => Ok(disk),
        (Some(one), Some(other)) => {
            bail!("both {} and {} have had the PV {name}; name the disk", one.name(), other.name())
        }
        (None, _) => bail!("there is no disk {name}; `kubectl get localdisks` lists them"),
    }
}

fn question(disk: &LocalDisk, what: &str) -> String {
    let last_claim =
        disk.status.claim.as_ref().map(|claim| format!(", last claimed by {}", claim.key()));
    let (spec, state) = (&disk.spec, disk.status.state);
    format!(
        "{} on {} is {state:?}{}. {what}?",
        spec.path,
        spec.node,
        last_claim.unwrap_or_default()
    )
}

fn check_decision(
    disk: &LocalDisk,
    action: DecidedAction,
    reserve_for: Option<&ClaimRef>,
) -> Result<String> {
    let name = disk.name();
    let is_bound = disk.status.state == State::Bound;
    match (disk.status.state, action) {
        // After a restore of etcd its agent asks for this.
        (State::Bound, DecidedAction::Adopt)
            if disk.status.contents == Contents::Unexplained && reserve_for.is_none() => {}
        (State::Bound, _) => {
            bail!("{name} is bound to a claim; if its data is no longer needed, delete that first")
        }
        (State::Missing, _) => {
            bail!(
                "{name} is missing; bring it back, or give up its data with: holystone disk forget {name}"
            )
        }
        (State::Erasing, DecidedAction::Erase) => bail!("{name} is being erased already"),
        (State::Available, DecidedAction::Adopt) if disk.status.reserved_for.is_none() => {
            bail!("{name} is on offer already")
        }
        _ => {}
    }
    Ok(match (action, reserve_for) {
        (DecidedAction::Erase, _) => "Destroy all data on it".to_owned(),
        _ if is_bound => "Let the claim that it is bound to now keep this data".to_owned(),
        (DecidedAction::Adopt, Some(claim)) => {
            format!("Give it, with its data, to the claim {}", claim.key())
        }
        (DecidedAction::Adopt, None) => {
            "Offer it, with its data, to any claim in any namespace".to_owned()
        }
    })
}

async fn decide(
    client: &Client,
    disk: &LocalDisk,
    person: &dyn Person,
    action: DecidedAction,
    reserve_for: Option<ClaimRef>,
) -> Result<()> {
    let name = disk.name();
    // The decision names the claim that the admin was shown, so it needs no guard against other changes.
    let claim_uid = disk.status.claim.as_ref().map(|claim| claim.uid.clone()).unwrap_or_default();
    let user = if action == DecidedAction::Erase { user::name(client).await } else { None };
    let decision = json!({
        "metadata": { "annotations": { names::REQUESTED_BY: user.map(|user| request_note(&claim_uid, &user)) } },
        "spec": { "decision": Decision { action, claim_uid, reserve_for } },
    });
    client.write(&Write::patch(disk, decision).at_any_version()).await?;
    person.tell(&format!(
        "The agent on {} will carry it out; follow it with: kubectl get localdisk {name} --watch",
        disk.spec.node
    ))
}

/// Until a PV names the claim, a pod that uses the claim gets it another volume, which is empty.
async fn await_reservation(
    client: &Client,
    disk: &LocalDisk,
    claim: &ClaimRef,
    person: &dyn Person,
) -> Result<()> {
    let (name, key) = (disk.name(), claim.key());
    let deadline = client.clock.instant() + WAIT_FOR_AGENT;
    while client.clock.instant() < deadline {
        let disk = client.get::<LocalDisk>("", name).await?;
        let disk = disk.with_context(|| format!("{name} is gone"))?;
        if let Some(volume) = &disk.status.persistent_volume
            && let Some(volume) = client.get::<Volume>("", volume).await?
            && volume.release().is_none()
            && volume.spec.claim_ref.as_ref().is_some_and(|it| it.key() == key)
        {
            return person.tell(&format!("PV {} is kept for the claim {key}", volume.name()));
        }
        client.clock.sleep(WAIT_FOR_AGENT / 200).await;
    }
    person.warn(&format!(
        "Warning: no PV is kept for the claim {key} yet. Start no pod with it until {name} is Available, or it gets \
         another volume. See: holystone why disk/{name}"
    ));
    Ok(())
}

fn found_instead(disk: &LocalDisk) -> Result<Value> {
    let (name, reported) = (disk.name(), disk.metadata.annotation(names::FOUND_INSTEAD));
    (reported.and_then(|json| serde_json::from_str(json).ok())).with_context(|| {
        format!("no unknown disk is at the path of {name}; see: holystone why disk/{name}")
    })
}

/// The agent then knows the disk by the identifiers that it has reported from its path.
async fn identify(client: &Client, disk: &LocalDisk, person: &dyn Person) -> Result<()> {
    let (name, identifiers) = (disk.name(), found_instead(disk)?["identifiers"].to_string());
    let write = Write::annotate(disk, names::IDENTIFIERS, Some(&identifiers));
    // It names the disk that the admin was shown, so it needs no guard against other changes.
    client.write(&write.at_any_version()).await?;
    person.tell(&format!("{name} identified"))
}

async fn cordon(
    client: &Client,
    disk: &LocalDisk,
    cordoned: bool,
    person: &dyn Person,
) -> Result<()> {
    client.write(&cordoning(disk, cordoned)).await?;
    person.tell(&format!("{} {}", disk.name(), if cordoned { "cordoned" } else { "uncordoned" }))
}

pub(crate) fn cordoning(disk: &LocalDisk, cordoned: bool) -> Write {
    Write::patch(disk, json!({ "spec": { "cordoned": cordoned } })).at_any_version()
}

/// The disk's PV. Fails if that is bound.
async fn own_volume(client: &Client, disk: &LocalDisk) -> Result<Option<Volume>> {
    let Some(name) = &disk.status.persistent_volume else { return Ok(None) };
    let volume = client.get::<Volume>("", name).await?;
    let own = |volume: &Volume| {
        volume.metadata.label(names::NODE) == disk.metadata.label(names::NODE)
            && Identity::of(volume).is_some_and(|identity| identity.id == disk.spec.identity.id)
    };
    let volume = volume.filter(own);
    if let Some(claim) =
        volume.as_ref().filter(|volume| volume.status.phase == Phase::Bound).and_then(Volume::claim)
    {
        bail!(
            "{name} is bound to the claim {}; if its data is no longer needed, delete that first",
            claim.key()
        );
    }
    Ok(volume)
}
