//! Notices that the cluster was restored from a backup, by comparing each `LocalDisk` with the node's journal.

use std::sync::Arc;

use holystone_api::contents::DiskEvent;
use holystone_api::disk::{Contents, DiskSpec, DiskStatus, LocalDisk};
use holystone_api::{Labels, Object, Operation, Write, names};
use holystone_runtime::Error;

use super::Agent;
use crate::host::last_seen::{LastSeen, sequence};

pub const NOT_KEPT: &str = "StateNotKept";

pub enum Age {
    Current,
    /// Only the cache is behind.
    Lagging,
    /// The API server's own object, and the later state that the agent has seen.
    Restored(Arc<LocalDisk>, LastSeen),
}

/// Notes the disk in the journal unless what is there is later.
pub(super) async fn compare(agent: &Agent, disk: &LocalDisk) -> Result<Age, Error> {
    // The controller has just made it, as after `handback`, and knows nothing of an earlier one's count.
    if disk.is_local_path() && sequence(disk) == 0 {
        agent.journal.forget(disk.name()).await;
    }
    match last_seen(agent, disk.name()).await? {
        Some(seen) if seen == LastSeen::of(disk) => Ok(Age::Current),
        Some(seen) if seen.is_later_than(disk) => {
            let live = agent.context.client.get::<LocalDisk>("", disk.name()).await?;
            let Some(live) = live.filter(|live| seen.is_later_than(live)) else {
                return Ok(Age::Lagging);
            };
            let seen = seen.ahead_of(&live);
            warn_unless_kept(agent, agent.journal.store(&live, seen.clone()).await);
            Ok(Age::Restored(live.into(), seen))
        }
        // A request can be withdrawn and made again, and an erased volume is about to be forgotten.
        _ if (disk.is_in_pool() || disk.is_local_path())
            && matches!(disk.status.contents, Contents::Unknown | Contents::Clean) =>
        {
            Ok(Age::Current)
        }
        _ => {
            warn_unless_kept(agent, agent.journal.note(disk).await);
            Ok(Age::Current)
        }
    }
}

/// A new `LocalDisk` carries on from any that the disk had before, which a restore may have removed.
pub(super) async fn creation(
    agent: &Agent,
    spec: &DiskSpec,
    mut status: DiskStatus,
    mut annotations: Labels,
) -> Result<Write, Error> {
    let name = LocalDisk::name_for(&spec.node, &spec.identity);
    if let Some(seen) = last_seen(agent, &name).await? {
        if seen.may_have_data() {
            status.contents = status.contents.after(DiskEvent::KnownBefore);
        }
        let volumes = agent.caches.volumes_by_identity.find(&spec.identity.id)?;
        // With a lower count, it is treated like an object from a backup.
        let is_behind = volumes.iter().any(|volume| seen.contradicts(volume));
        let sequence = seen.sequence.saturating_sub(is_behind.into());
        annotations.insert(names::SEQUENCE.into(), sequence.to_string());
    }
    let mut create = LocalDisk::create(spec, &status);
    if let Operation::Create(body) = &mut create.operation {
        body["metadata"]["annotations"] = serde_json::json!(annotations);
    }
    Ok(create)
}

pub(super) async fn note_removal(agent: &Agent, disk: &LocalDisk) {
    warn_unless_kept(agent, agent.journal.note_removal(disk).await);
}

/// A full system disk must not stop the agent.
fn warn_unless_kept(agent: &Agent, written: std::io::Result<()>) {
    if let Err(error) = written {
        agent.warn(NOT_KEPT, &not_kept(&error));
    }
}

pub fn not_kept(error: &std::io::Error) -> String {
    format!(
        "cannot write to --state-dir ({error}), so a restore of etcd is noticed only while this agent runs"
    )
}

pub(super) async fn last_seen(agent: &Agent, disk: &str) -> Result<Option<LastSeen>, Error> {
    agent.journal.get(disk).await.map_err(|error| Error::Unknown {
        what: format!("what the agent last saw of {disk}"),
        cause: format!(
            "{error}; unless etcd was restored, remove {} on the node",
            agent.journal.path(disk).display()
        ),
    })
}
