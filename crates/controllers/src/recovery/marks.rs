//! What recovery writes on PVs and disks, and takes off them again.

use std::sync::Arc;

use holystone_api::kubernetes::{Claim, Volume};
use holystone_api::names::ABANDONED;
use holystone_api::names::{LOST_SINCE, POLICY_BEFORE_ABANDONED, RECOVERY_HALTED};
use holystone_api::policy::Reclaim;
use holystone_api::{Event, Object, Plan, VolumeEdit, Wait, Write};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::presence::{Located, Loss};

/// Starts the delay and, with a reason to halt, leaves the volume to an admin until it is found again. Without that
/// mark, the last node to come back from an outage would have its volumes replaced as soon as the others are there.
pub(super) fn note_loss(located: &Located, halt: Option<&str>, now: Timestamp) -> Option<Write> {
    let mut notes = Map::new();
    if located.lost_since().is_none() {
        notes.insert(LOST_SINCE.into(), json!(now));
    }
    if let Some(reason) = halt
        && halted(&located.volume).is_none()
    {
        notes.insert(RECOVERY_HALTED.into(), reason.into());
    }
    annotate(&located.volume, notes)
}

/// For a volume that is not lost.
pub(super) fn forget_loss(located: &Located) -> Option<Write> {
    let settled = [LOST_SINCE].into_iter().chain((!located.is_silent()).then_some(RECOVERY_HALTED));
    let present = settled.filter(|name| located.volume.metadata.annotation(name).is_some());
    annotate(&located.volume, present.map(|name| (name.into(), Value::Null)).collect())
}

pub(super) fn halted(volume: &Volume) -> Option<&str> {
    volume.metadata.annotation(RECOVERY_HALTED)
}

/// Keeps every reclaimer from the volume's data. `reason` must differ from one attempt to the next, so that a
/// [`unabandon`] that was planned for an earlier one fails.
pub(super) fn abandon(located: &Located, reason: &str) -> Vec<Write> {
    let volume = &*located.volume;
    let edit = VolumeEdit::of(volume).annotate(ABANDONED, Some(reason));
    // A provisioner ignores the mark, and would erase the disk when it comes back. So would one that has replaced the
    // agent by then.
    let edit = match volume.spec.reclaim_policy {
        Reclaim::Retain => edit,
        _ if located.is_agents() => edit.suspend_policy(),
        policy => {
            edit.annotate(POLICY_BEFORE_ABANDONED, json!(policy).as_str()).policy(Reclaim::Retain)
        }
    };
    let is_marked = volume.metadata.annotation(ABANDONED) == Some(reason);
    let on_volume = if is_marked { None } else { edit.write() };
    on_volume.into_iter().chain(abandon_disk(located, reason)).collect()
}

pub(super) fn abandon_disk(located: &Located, reason: &str) -> Option<Write> {
    let disk = located.disk.as_deref()?;
    (disk.metadata.annotation(ABANDONED) != Some(reason))
        .then(|| Write::annotate(disk, ABANDONED, Some(reason)))
}

/// Undoes [`abandon`]. The PV's mark goes last, as it is the one that leads here after a crash.
pub(super) fn unabandon(located: &Located) -> Vec<Write> {
    let volume = &*located.volume;
    let disk = located.disk.as_deref().filter(|disk| disk.metadata.annotation(ABANDONED).is_some());
    let annotations = json!({ ABANDONED: null, POLICY_BEFORE_ABANDONED: null });
    let spec = json!({ "persistentVolumeReclaimPolicy": original_policy(volume) });
    let patch = json!({ "metadata": { "annotations": annotations }, "spec": spec });
    let on_disk = disk.map(|disk| Write::annotate(disk, ABANDONED, None));
    on_disk.into_iter().chain([Write::patch(volume, patch)]).collect()
}

/// The volume and its disk as [`unabandon`] would leave them.
pub(super) fn unmarked(located: &Located) -> Located {
    let mut unmarked = located.clone();
    let volume = Arc::make_mut(&mut unmarked.volume);
    volume.spec.reclaim_policy = original_policy(volume);
    volume.metadata.annotations.remove(ABANDONED);
    if let Some(disk) = &mut unmarked.disk {
        Arc::make_mut(disk).metadata.annotations.remove(ABANDONED);
    }
    unmarked
}

fn original_policy(volume: &Volume) -> Reclaim {
    let saved = volume.metadata.annotation(POLICY_BEFORE_ABANDONED);
    saved
        .and_then(|policy| serde_json::from_value(policy.into()).ok())
        .unwrap_or(volume.spec.reclaim_policy)
}

pub(super) fn tell_owner(claim: &Claim, loss: &Loss) -> Event {
    // The first is the node-cleanup controller's word for it, which people alert on.
    let reason = if loss.is_node() { "ReferencedNodeDeleted" } else { "DiskMissing" };
    Event::warning(claim, reason, format!("volume {} is lost: {loss}", claim.spec.volume_name))
}

/// A wait that only an admin, or the return of what was lost, can end.
pub(crate) fn ask_for_admin(about: &impl Object, wait: Wait) -> Plan {
    let event = Event::warning(about, &wait.reason, &wait.message);
    Plan::wait(wait).with_event(event)
}

/// A wait that ends by itself.
pub(crate) fn report(about: &impl Object, wait: Wait) -> Plan {
    let event = Event::normal(about, &wait.reason, &wait.message);
    Plan::wait(wait).with_event(event)
}

fn annotate(volume: &Volume, annotations: Map<String, Value>) -> Option<Write> {
    (!annotations.is_empty())
        .then(|| Write::patch(volume, json!({ "metadata": { "annotations": annotations } })))
}
