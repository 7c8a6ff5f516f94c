//! A VolumeMove.

use holystone_api::kubernetes::Claim;
use holystone_api::moves::{Stage, VolumeMove};
use holystone_api::reason::Reason;
use holystone_api::{Object, names};

use super::code::Code;
use super::finding::{Finding, Verdict, kubectl};
use super::world::World;
use crate::moves::describe;

pub fn explain(world: &World, current: &VolumeMove) -> Finding {
    let status = &current.status;
    let since = status.since.or(current.metadata.creation_timestamp);
    let verdict = match (status.stage, status.waiting.as_ref().map(|wait| wait.kind())) {
        (Stage::Done, _) if status.failure.is_some() => Verdict::NeedsPerson,
        (Stage::Done | Stage::Cancelled, _) => Verdict::Fine,
        (_, Some(Reason::Paused)) => Verdict::Kept,
        (_, Some(Reason::NameTaken | Reason::Refused | Reason::ForeignPod)) => Verdict::NeedsPerson,
        (Stage::Copying | Stage::Checking, None | Some(Reason::AwaitingDisruptionBudget)) => {
            Verdict::Waiting
        }
        _ => world.patience(since),
    };
    let reason = match (&status.waiting, status.stage) {
        (Some(wait), _) => wait.into(),
        (None, Stage::Done) => Code::Moved,
        (None, Stage::Cancelled) => Code::MoveCancelled,
        (None, _) => Code::Moving,
    };
    let mut finding = Finding::new(current, verdict, reason, describe(current)).since(since);
    if verdict == Verdict::NeedsPerson {
        finding = finding.see_whether_holystone_runs();
    }
    match status.stage {
        Stage::Switching | Stage::Done | Stage::Cancelling | Stage::Cancelled => finding,
        _ => finding.remedy("To cancel it", kubectl("delete", current)),
    }
}

/// `None` unless the claim is being moved. It may be Terminating or Pending for that reason alone.
pub fn of_claim(world: &World, claim: &Claim) -> Option<Finding> {
    let is_its = |current: &&VolumeMove| {
        let is_temporary = claim.metadata.has_finalizer(names::MOVE_FINALIZER)
            && claim.name().starts_with(&current.placeholder_name());
        !current.status.stage.has_ended()
            && (is_temporary
                || current.status.volumes.iter().any(|it| it.claim.key() == claim.key()))
    };
    let current = world.moves.all().find(is_its)?;
    Some(
        Finding::new(claim, Verdict::Waiting, Code::Moving, "it is part of a move")
            .decided_by(explain(world, current)),
    )
}
