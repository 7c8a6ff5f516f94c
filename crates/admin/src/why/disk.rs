//! Explains a LocalDisk from its status, unless its agent has stopped updating that.

use holystone_api::disk::{LocalDisk, State};
use holystone_api::fate::Fate;
use holystone_api::kubernetes::{Phase, Volume};
use holystone_api::reason::Reason;
use holystone_api::{Object, Wait, names};
use jiff::Timestamp;

use super::code::Code;
use super::finding::{FIND_HOLYSTONE, Finding, Verdict};
use super::released::restore_command;
use super::world::{PATIENCE, World};

pub fn explain(world: &World, disk: &LocalDisk) -> Finding {
    let Some(node) = world.trouble_on(&disk.spec.node) else { return on_live_node(world, disk) };
    let message =
        format!("{} was {:?} when its agent last wrote", disk.spec.path, disk.status.state);
    let mut finding = Finding::new(disk, Verdict::NeedsPerson, Code::OutOfReach, message);
    if node.reason == Reason::NodeGone && !is_bound(world, disk) {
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
        return Finding::new(disk, Verdict::NeedsPerson, Code::AgentSilent, message)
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
    Finding::new(disk, verdict, Code::Disk(status.state), format!("{place} {what}"))
        .since(status.since)
}

/// Since when the agent should have moved the disk on, if it should have.
fn due_since(world: &World, disk: &LocalDisk, volume: &Volume) -> Option<Timestamp> {
    volume.release()?;
    match disk.status.state {
        State::Available | State::Bound => volume.status.last_phase_transition_time,
        State::Held => world.hold_end(volume).filter(|end| *end < world.now),
        _ => None,
    }
}

/// The agent's message is shown whole or not at all. Commands are never taken from it, as a failure may quote a
/// tenant's file name.
fn waiting(world: &World, disk: &LocalDisk, wait: &Wait, place: &str) -> Finding {
    let (name, status, volume) = (disk.name(), &disk.status, world.volume_of(disk));
    let saying =
        |verdict, what: &str| Finding::new(disk, verdict, wait, format!("{place}: {what}"));
    let quoting = |verdict| saying(verdict, &wait.message);
    let restorable = |finding: Finding| match &status.claim {
        Some(claim) => finding.remedy("To bring the claim back", restore_command(claim)),
        None => finding,
    };
    let erase = format!("holystone disk erase {name}");
    let reclaim =
        format!("holystone reclaim {}", status.persistent_volume.as_deref().unwrap_or(name));
    match wait.kind() {
        Reason::UnexplainedData | Reason::DamagedData | Reason::Abandoned | Reason::Other
            if status.state == State::Quarantined =>
        {
            quarantined(quoting(Verdict::NeedsPerson), disk)
        }
        Reason::Held => {
            let held = match volume.and_then(|volume| world.fate(volume)) {
                Some(Fate::Hold { until: Some(_), .. } | Fate::Destroy(_)) => {
                    saying(Verdict::Waiting, "held")
                }
                Some(_) => saying(Verdict::Kept, "held"),
                None => quoting(Verdict::Kept),
            };
            restorable(held).risky_remedy("To erase it now", reclaim)
        }
        Reason::Retained => restorable(saying(Verdict::Kept, "its policy is Retain"))
            .risky_remedy("To free the disk", erase),
        Reason::Reserved => quoting(Verdict::Kept),
        Reason::Cordoned => saying(Verdict::Kept, "cordoned")
            .remedy("To offer it again", format!("holystone disk uncordon {name}")),
        Reason::Paused => saying(Verdict::Kept, &world.pause().as_ref().unwrap_or(wait).message)
            .risky_remedy("To let all erasures go on", "holystone resume".into()),
        Reason::DiskMissing | Reason::IdentityChanged => {
            let mut finding = quoting(Verdict::NeedsPerson);
            if disk.metadata.annotation(names::FOUND_INSTEAD).is_some() {
                let identify = format!("holystone disk identify {name}");
                finding = finding.risky_remedy("If the disk at its path is the same one", identify);
            }
            if is_bound(world, disk) {
                return finding;
            }
            forget(finding, disk, "If it is gone for good, to give it up unerased")
        }
        Reason::VolumeFailedDelete => {
            let is_released = volume.is_some_and(|volume| volume.release().is_some());
            let retry = if is_released { reclaim } else { erase };
            quoting(Verdict::NeedsPerson)
                .risky_remedy("Once the cause is fixed, to try again", retry)
        }
        Reason::Queued | Reason::EarlierJob | Reason::Provisioning => quoting(Verdict::Waiting),
        Reason::TakingOver | Reason::TearingDown => {
            let warning = world.last_warning(disk).unwrap_or_default();
            saying(world.patience(status.since), &format!("{}{warning}", wait.message))
        }
        Reason::InUse | Reason::InUseByNode | Reason::ClaimExists | Reason::JobTerminating => {
            quoting(world.patience(status.since))
        }
        _ => quoting(Verdict::NeedsPerson),
    }
}

fn quarantined(finding: Finding, disk: &LocalDisk) -> Finding {
    let name = disk.name();
    let claim = disk.status.claim.as_ref().map_or("NAMESPACE/NAME".into(), |claim| claim.key());
    let adopt = format!("holystone disk adopt {name} --claim {}", crate::text::quoted(&claim));
    let message = format!("quarantined at {}", finding.message);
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
