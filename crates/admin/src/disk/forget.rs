//! `holystone disk forget`: gives a disk up, with whatever data it holds.

use anyhow::{Result, bail, ensure};
use holystone_api::disk::{Contents, LocalDisk, State};
use holystone_api::kubernetes::{Node, Volume};
use holystone_api::reason::Reason;
use holystone_api::record::{ErasureRecord, Outcome};
use holystone_api::{Object, Write, names};
use holystone_ledger::{COMMANDS, Ledger};
use holystone_node::{Cause, Evidence, Subject, record};
use holystone_runtime::{Client, Query};

use super::own_volume;
use crate::stale::{ATTEMPTS, write_unless_stale};
use crate::{Person, user};

pub async fn check_out_of_use(client: &Client, disk: &LocalDisk) -> Result<()> {
    let name = disk.name();
    let is_out_of_sight = disk.status.waiting.as_ref().is_some_and(|wait| {
        matches!(
            wait.kind(),
            Reason::NotConfigured | Reason::IdentityChanged | Reason::DiskUnreadable
        )
    });
    let gone = disk.status.state == State::Missing
        || client.get::<Node>("", &disk.spec.node).await?.is_none();
    // No scan would find it again, and no new claim gets a folder with data.
    let is_idle_folder = disk.is_local_path() && disk.status.state != State::Erasing;
    ensure!(
        gone || is_out_of_sight || is_idle_folder,
        "{name} is still there; take it out of its folder first, or cordon or erase it"
    );
    own_volume(client, disk).await.map(drop)
}

/// Done here rather than by the agent, because the disk's node may be gone too.
pub async fn forget(client: &Client, disk: &LocalDisk, person: &dyn Person) -> Result<()> {
    let name = disk.name();
    // Its PV may know of a claim that its agent never saw, so the record is written while that is there.
    let volume = own_volume(client, disk).await?;
    let claim = volume.as_ref().and_then(Volume::claim).cloned().or(disk.status.claim.clone());
    let is_clean = claim.is_none() && was_left_clean(client, disk).await?;
    let now = client.clock.now();
    let evidence = Evidence::NotErased("forgotten by an admin's decision".into());
    let (subject, cause) =
        (Subject { claim, ..Subject::of_disk(disk) }, Cause::DiskForget(user::name(client).await));
    let record = record(&subject, &evidence, cause, now..now, &[&disk.metadata.uid, "forgotten"]);
    if !is_clean && let Some(why) = Ledger::named(COMMANDS).write(client, &record).await? {
        person.warn(&format!("Warning: the record was written unsigned: {why}"));
    }
    remove_volume(client, disk).await?;
    remove_disk(client, disk).await?;
    person.tell(&match is_clean {
        true => format!("{name} forgotten. It held no data, so there is nothing to record."),
        false => format!(
            "{name} forgotten. If it comes back, it is checked for data before it is offered."
        ),
    })
}

/// For a disk that no claim is known to have. One that has gone missing is Doubted, whatever it was before.
async fn was_left_clean(client: &Client, disk: &LocalDisk) -> Result<bool> {
    if disk.status.contents != Contents::Doubted {
        return Ok(matches!(disk.status.contents, Contents::Clean | Contents::Offered));
    }
    let own_node = Query::default().with_label(names::NODE, &names::label_value(&disk.spec.node));
    let is_its = |record: &ErasureRecord| record.spec.disk.as_deref() == Some(disk.name());
    let records = client.list_matching(&own_node, is_its).await?;
    let last = records.iter().map(|record| &record.spec).max_by_key(|spec| spec.finished_at);
    Ok(last.is_some_and(|it| it.outcome == Outcome::Erased && it.data_may_remain == Some(false)))
}

async fn remove_volume(client: &Client, disk: &LocalDisk) -> Result<()> {
    for _ in 0..ATTEMPTS {
        let write = match own_volume(client, disk).await? {
            Some(volume) if !volume.metadata.is_terminating() => Write::delete(&volume),
            Some(volume) if volume.metadata.has_finalizer(names::ERASE_FINALIZER) => {
                Write::remove_finalizer(&volume, names::ERASE_FINALIZER)
            }
            _ => return Ok(()),
        };
        write_unless_stale(client, &write).await?;
    }
    bail!("the disk's PV keeps changing; try again")
}

/// Unless a claim has got it since the admin was asked. Its agent would lose what it knows of it from before that claim.
async fn remove_disk(client: &Client, disk: &LocalDisk) -> Result<()> {
    for _ in 0..ATTEMPTS {
        let latest = client.get::<LocalDisk>("", disk.name()).await?;
        let Some(latest) = latest.filter(|it| it.metadata.uid == disk.metadata.uid) else {
            return Ok(());
        };
        own_volume(client, &latest).await?;
        if write_unless_stale(client, &Write::delete(&latest)).await? {
            return Ok(());
        }
    }
    bail!("the disk keeps changing; try again")
}
