//! A PersistentVolume.

use holystone_api::Object;
use holystone_api::disk::State;
use holystone_api::fate::{self, Fate};
use holystone_api::kubernetes::{Claim, Phase, Volume};
use holystone_api::reason::Reason;
use holystone_api::recycling::Recycling;

use super::code::Code;
use super::finding::{Finding, Named, Verdict, kubectl};
use super::world::World;
use super::{claim, disk, finalizers, released};
use crate::text::describe_fate;

/// Also while it is being recycled, when a temporary claim may have it.
pub fn is_released(volume: &Volume) -> bool {
    volume.release().is_some() || matches!(Recycling::stored(volume), Ok(Some(_)))
}

/// Whether a tenant's claim has it.
pub fn is_taken(volume: &Volume) -> bool {
    volume.claim().is_some() && !is_released(volume)
}

pub fn explain(world: &World, volume: &Volume) -> Finding {
    if is_released(volume) {
        return released::explain(world, volume);
    }
    match (volume.claim(), world.claim_of(volume)) {
        (None, _) => unbound(world, volume),
        (_, Some(claim)) if volume.metadata.is_terminating() => {
            let related = match claim.metadata.is_terminating() {
                true => claim::terminating(world, claim),
                false => claim::in_use(world, claim),
            };
            bound(world, volume).because([related])
        }
        (Some(left), None) if world.claims.is_complete(&left.namespace) => {
            let message =
                format!("claim {} is gone, which the binder has yet to notice", left.key());
            Finding::new(volume, Verdict::Waiting, Code::Releasing, message)
        }
        _ => bound(world, volume),
    }
}

/// Follows the disk and the node but not the claim, whose own explanation calls this.
pub fn bound(world: &World, volume: &Volume) -> Finding {
    let claim = volume.claim().cloned().unwrap_or_default();
    let place = world.node_name(volume).map(|node| format!(" on {node}")).unwrap_or_default();
    let mut message = format!("it is bound to claim {}{place}", claim.key());
    let fate = world.fate(volume);
    if let Some(fate) = &fate {
        message += &format!("; if that is deleted, {}", describe_fate(fate, volume, world.now));
    }
    let mut finding = Finding::new(volume, Verdict::Fine, Code::Bound, &message);
    if volume.metadata.is_terminating() {
        let message = format!(
            "it is deleted, but stays and works for as long as claim {} exists",
            claim.key()
        );
        finding = Finding::new(volume, Verdict::NeedsPerson, Code::Terminating, message)
            .since(volume.metadata.deletion_timestamp);
        finding = claim::offer_retain(world, finding, volume).risky_remedy(
            "To let it go",
            kubectl("delete", &Named::new::<Claim>(&claim.namespace, &claim.name)),
        );
    }
    finding.fate = fate;
    let on_disk = || {
        let disk = world.disk_of(volume).filter(|disk| disk.status.waiting.is_some())?;
        Some(disk::on_live_node(world, disk))
    };
    let Some(trouble) = world.node_trouble(volume).or_else(on_disk) else {
        return match fate::fate(&world.facts(volume), world.now) {
            Fate::Unclear(wait) if wait.kind() == Reason::InvalidPolicy => {
                let invalid = Finding::new(volume, Verdict::NeedsPerson, &wait, &wait.message);
                Finding { fate: finding.fate, ..invalid }
            }
            _ => finding,
        };
    };
    if trouble.reason == Reason::NodeGone || trouble.reason == Reason::DiskMissing {
        finding = offer_fresh_volumes(world, Finding { reason: Code::Lost, ..finding }, volume);
    }
    finding.because([trouble])
}

fn offer_fresh_volumes(world: &World, finding: Finding, volume: &Volume) -> Finding {
    let Some(claim) = world.claim_of(volume) else { return finding };
    let namespace = &claim.metadata.namespace;
    let mut sets = world.sets.within(namespace);
    match sets.find_map(|set| Some(set.pod_name(set.claim_origin(claim.name())?.1))) {
        Some(pod) => finding.risky_remedy(
            "If the data is gone for good, to start the replica on empty volumes",
            format!("holystone replace -n {namespace} {pod}"),
        ),
        None => finding.risky_remedy(
            "If the data is gone for good, to give the claim up",
            kubectl("delete", claim),
        ),
    }
}

fn unbound(world: &World, volume: &Volume) -> Finding {
    if let Some(disk) = world.disk_of(volume) {
        let cause = disk::explain(world, disk);
        if !cause.is_fine() || disk.status.state != State::Available {
            let message = "no claim can use it";
            return Finding::new(volume, Verdict::Waiting, Code::Withheld, message)
                .decided_by(cause);
        }
    }
    if volume.metadata.is_terminating() {
        return finalizers::explain(world, volume);
    }
    let (verdict, reason, message) = match &volume.spec.claim_ref {
        Some(_) if volume.is_reserved() => (
            Verdict::Kept,
            Code::Withheld,
            "Holystone keeps it from every claim until it is clean".into(),
        ),
        Some(claim) => (
            Verdict::Kept,
            Reason::Reserved.into(),
            format!("it is kept for claim {}", claim.key()),
        ),
        None if volume.status.phase == Phase::Available => {
            (Verdict::Fine, Code::Available, "it is open to any claim that it fits".into())
        }
        None => (
            world.patience(volume.status.last_phase_transition_time),
            Code::Pending,
            "kube-controller-manager has yet to offer it".into(),
        ),
    };
    let finding = Finding::new(volume, verdict, reason, message);
    match world.node_trouble(volume) {
        Some(node) if node.reason == Reason::NodeGone => finding
            .risky_remedy("If the node is gone for good, to remove it", kubectl("delete", volume))
            .because([node]),
        trouble => finding.because(trouble),
    }
}
