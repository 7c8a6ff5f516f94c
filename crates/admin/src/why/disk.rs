//! A LocalDisk: what its agent says, and whether that can still be believed.

use holystone_api::disk::{LocalDisk, State};
use holystone_api::kubernetes::{Phase, Volume};
use holystone_api::policy::Policy;
use holystone_api::release::ReleaseState;
use holystone_api::{Object, Wait};
use jiff::Timestamp;

use super::finalizers::FIND_HOLYSTONE;
use super::finding::{Finding, Verdict};
use super::node::NODE_GONE;
use super::released::restore_command;
use super::world::{PATIENCE, World};

pub fn explain(world: &World, disk: &LocalDisk) -> Finding {
    let Some(node) = world.trouble_on(&disk.spec.node) else { return on_live_node(world, disk) };
    let message =
        format!("{} was {:?} when its agent last wrote", disk.spec.path, disk.status.state);
    let mut finding = Finding::new(disk, Verdict::NeedsPerson, "OutOfReach", message);
    if node.reason == NODE_GONE && !is_bound(world, disk) {
        finding =
            forget(finding, disk, "If the node is gone for good, to give the disk up unerased");
    }
    finding.because([node])
}

pub fn on_live_node(world: &World, disk: &LocalDisk) -> Finding {
    let (spec, status) = (&disk.spec, &disk.status);
    let place = format!("{} on {}", spec.path, spec.node);
    let due = world.volume_of(disk).and_then(|volume| due_since(world, disk, volume));
    if world.has_lasted(due, PATIENCE) {
        let message = format!("{place} still reads {:?}: its agent has not acted", status.state);
        let pods = format!("{FIND_HOLYSTONE} --field-selector spec.nodeName={}", spec.node);
        return Finding::new(disk, Verdict::NeedsPerson, "AgentSilent", message)
            .since(due)
            .remedy("To see whether the agent runs", pods);
    }
    if let Some(wait) = &status.waiting {
        return waiting(world, disk, wait, &place).since(status.since);
    }
    let progress = status.progress.as_ref().map(|progress| format!(" ({})", progress.summary));
    let progress = progress.unwrap_or_default();
    let (verdict, what) = match status.state {
        _ if due.is_some() => (Verdict::Waiting, "is about to be dealt with by its agent".into()),
        State::Available => (Verdict::Fine, "is on offer".into()),
        State::Bound => (Verdict::Fine, "is bound to a claim".into()),
        State::Erasing => (Verdict::Waiting, format!("is being erased{progress}")),
        State::Checking => (Verdict::Waiting, format!("is being checked for data{progress}")),
        _ => (world.patience(status.since), "waits for its agent's next step".into()),
    };
    Finding::new(disk, verdict, &format!("{:?}", status.state), format!("{place} {what}"))
        .since(status.since)
}

/// Since when the agent should have moved the disk on, if it should have.
fn due_since(world: &World, disk: &LocalDisk, volume: &Volume) -> Option<Timestamp> {
    volume.release()?;
    match disk.status.state {
        State::Available | State::Bound => volume.status.last_phase_transition_time,
        State::Held => hold_end(world, disk).filter(|end| *end < world.now),
        _ => None,
    }
}

fn hold_end(world: &World, disk: &LocalDisk) -> Option<Timestamp> {
    let volume = world.volume_of(disk)?;
    let period = Policy::of(volume, world.class_of(volume)).ok()?.undo_period?;
    period.end(ReleaseState::of(volume, world.now).ok()??.released_at)
}

fn waiting(world: &World, disk: &LocalDisk, wait: &Wait, place: &str) -> Finding {
    let (name, status) = (disk.name(), &disk.status);
    let volume = status.persistent_volume.as_deref().unwrap_or(name);
    let whole =
        |verdict| Finding::new(disk, verdict, &wait.reason, format!("{place}: {}", wait.message));
    // Commands are made here, never taken from the message: a failure may quote a tenant's file name.
    let cause = |verdict| {
        let clauses = wait.message.split("; ").filter(|clause| !clause.contains(": holystone "));
        let message = [place].into_iter().chain(clauses).collect::<Vec<_>>();
        Finding { message: message.join("; ").replacen("; ", ": ", 1), ..whole(verdict) }
    };
    let restorable = |finding: Finding| match &status.claim {
        Some(claim) => finding.remedy("To bring the claim back", restore_command(claim)),
        None => finding,
    };
    let erase = format!("holystone disk erase {name}");
    match (wait.reason.as_str(), status.state) {
        (_, State::Quarantined) => quarantined(cause(Verdict::NeedsPerson), disk),
        ("Held", _) => {
            let mut held = cause(Verdict::Kept);
            if hold_end(world, disk).is_some() {
                held.verdict = Verdict::Waiting;
                held.message += ", and then erased";
            }
            restorable(held).risky_remedy("To erase it now", format!("holystone reclaim {volume}"))
        }
        ("Retained", _) => restorable(cause(Verdict::Kept)).risky_remedy("To free the disk", erase),
        ("Reserved", _) => whole(Verdict::Kept),
        ("Cordoned", _) => {
            Finding { message: format!("{place} is cordoned"), ..whole(Verdict::Kept) }
                .remedy("To offer it again", format!("holystone disk uncordon {name}"))
        }
        ("Paused", _) => cause(Verdict::Kept)
            .risky_remedy("To let all erasures go on", "holystone resume".into()),
        ("DiskMissing", _) if is_bound(world, disk) => cause(Verdict::NeedsPerson),
        ("DiskMissing", _) => forget(
            cause(Verdict::NeedsPerson),
            disk,
            "If it is gone for good, to give it up unerased",
        ),
        ("VolumeFailedDelete", _) => {
            let is_released = world.volume_of(disk).is_some_and(|pv| pv.release().is_some());
            let retry = if is_released { format!("holystone reclaim {volume}") } else { erase };
            cause(Verdict::NeedsPerson)
                .risky_remedy("Once the cause is mended, to try again", retry)
        }
        ("Queued" | "EarlierJob", _) => whole(Verdict::Waiting),
        ("InUse" | "ClaimExists" | "JobTerminating", _) => whole(world.patience(status.since)),
        _ => whole(Verdict::NeedsPerson),
    }
}

fn quarantined(finding: Finding, disk: &LocalDisk) -> Finding {
    let name = disk.name();
    let claim = disk.status.claim.as_ref().map_or("NAMESPACE/NAME".into(), |claim| claim.key());
    let adopt = format!("holystone disk adopt {name} --claim {}", crate::text::quoted(&claim));
    let message = format!("{}, so it is quarantined", finding.message);
    Finding { message, ..finding }
        .remedy("To give it, with its data, to one claim", adopt)
        .risky_remedy("To erase it and offer it again", format!("holystone disk erase {name}"))
}

fn forget(finding: Finding, disk: &LocalDisk, purpose: &str) -> Finding {
    finding.risky_remedy(purpose, format!("holystone disk forget {}", disk.name()))
}

fn is_bound(world: &World, disk: &LocalDisk) -> bool {
    world.volume_of(disk).is_some_and(|volume| volume.status.phase == Phase::Bound)
}
