//! A released volume, up to the moment that something may be destroyed.

use holystone_api::fate::{Executor, Fate, Keeping, Other, held};
use holystone_api::kubernetes::{Pod, true_condition};
use holystone_api::reason::Reason;
use holystone_api::recycling::Recycling;
use holystone_api::release::ReleaseState;
use holystone_api::{Object, Plan, Wait, names};

use super::{Case, apply, provisioner, retries};

pub(super) fn plan(case: &Case, recycling: Option<Recycling>) -> Plan {
    let let_go = || case.edit().finalizer(names::RECLAIM_FINALIZER, false);
    let retain = |why: String| Plan {
        writes: apply(let_go().suspend_policy()).writes,
        ..case.tell(Reason::Retained, format!("its data is kept, as {why}"))
    };
    match &case.fate {
        Fate::Hold { .. } | Fate::Destroy(_) => reclaim(case, recycling),
        Fate::Keep(Keeping::AnnotatedRetain) => retain(format!("{} is Retain", names::RECLAIM)),
        Fate::Keep(Keeping::Abandoned) => retain(format!("it is annotated {}", names::ABANDONED)),
        Fate::Unclear(wait) => {
            // The PV stays until that is fixed, unless a provisioner may be deleting the storage already.
            let edit = if case.volume.is_destroyed_by_others() { let_go() } else { case.edit() };
            Plan { writes: apply(edit.suspend_policy()).writes, ..unclear(case, wait) }
        }
        Fate::LeftToOthers { to, opted_in: true } => {
            let other =
                if *to == Other::StockRecycler { "the stock recycler" } else { "its provisioner" };
            let message = format!(
                "it was released before Holystone could switch it to Retain, so it is left to {other}"
            );
            Plan { writes: apply(let_go()).writes, ..case.warn(Reason::NotHeld, message) }
        }
        _ => apply(let_go()),
    }
}

pub(super) fn unclear(case: &Case, wait: &Wait) -> Plan {
    case.warn(wait.kind(), format!("{}; until then its data is kept", wait.message))
}

fn reclaim(case: &Case, recycling: Option<Recycling>) -> Plan {
    let Ok(Some(release)) = ReleaseState::of(case.volume, case.now) else { return Plan::default() };
    let mut noted = case.edit().suspend_policy().finalizer(names::RECLAIM_FINALIZER, true);
    if matches!(ReleaseState::stored(case.volume), Ok(None)) {
        noted = noted.store(names::RELEASE, &release);
    }
    if let Some(write) = noted.write() {
        return Plan::write(write);
    }
    if let Fate::Hold { until, .. } = case.fate {
        return Plan { wake_at: until, ..case.report(held(case.volume, until), false) };
    }
    if let Some(pause) = &case.view.pause {
        return case.report(pause.clone(), false);
    }
    if let Some(pod) = case.view.users.iter().find(|pod| may_still_write(case, pod)) {
        let message = format!(
            "pod {} still has this volume; it is reclaimed when that pod is gone",
            pod.key()
        );
        return case.warn(Reason::InUse, message);
    }
    match case.fate.executor() {
        Some(Executor::Provisioner) => provisioner::plan(case, release),
        Some(Executor::Recycler) => retries::plan(case, release, recycling),
        _ => Plan::default(),
    }
}

/// A pod outlives its claim only if the claim's finalizer was forced. One that was scheduled after a new claim took
/// the name, as in a StatefulSet, has another volume.
fn may_still_write(case: &Case, pod: &Pod) -> bool {
    let scheduled = true_condition(&pod.status.conditions, "PodScheduled")
        .and_then(|condition| condition.last_transition_time);
    let has_successor = case.view.claim.as_ref().is_some_and(|successor| {
        scheduled.is_none_or(|scheduled| Some(scheduled) >= successor.metadata.creation_timestamp)
    });
    !pod.spec.node_name.is_empty() && !pod.has_ended() && !has_successor
}
