//! A released volume, up to the moment that something may be destroyed.

use holystone_api::kubernetes::{Pod, true_condition};
use holystone_api::owner::Owner;
use holystone_api::policy::Reclaim;
use holystone_api::recycling::Recycling;
use holystone_api::release::{Hold, ReleaseState};
use holystone_api::{Object, Plan, names};

use super::{Case, apply, hand_back, retries};

pub(super) fn plan(case: &Case, recycling: Option<Recycling>) -> Plan {
    let let_go = || case.edit().finalizer(names::RECLAIM_FINALIZER, false);
    match case.ownership.owner {
        Owner::Nobody | Owner::Agent => apply(let_go()),
        Owner::Keeper => keep(case),
        _ if case.volume.is_destroyed_by_others() => {
            let rival = if case.volume.has_stock_recycler() {
                "the stock recycler"
            } else {
                "its provisioner"
            };
            let message = format!(
                "it was released before Holystone could switch it to Retain, so it is left to {rival}"
            );
            Plan { writes: apply(let_go()).writes, ..case.warn("NotHeld", message) }
        }
        Owner::Provisioner | Owner::Recycler | Owner::Remover => {
            match ReleaseState::of(case.volume, case.now) {
                Ok(Some(release)) => reclaim(case, release, recycling),
                Ok(None) => Plan::default(),
                Err(error) => case.warn("InvalidState", error.to_string()),
            }
        }
    }
}

fn keep(case: &Case) -> Plan {
    let mut edit = case.edit().suspend_policy();
    // With its policy in doubt the object stays, unless a provisioner may be deleting the storage already.
    if case.ownership.policy.is_ok() || case.volume.is_destroyed_by_others() {
        edit = edit.finalizer(names::RECLAIM_FINALIZER, false);
    }
    let wait = match &case.ownership.policy {
        Err(invalid) => {
            case.warn("InvalidPolicy", format!("{invalid}; until then its data is kept"))
        }
        Ok(policy) if policy.opt_in == Some(Reclaim::Retain) => {
            case.tell("Retained", format!("its data is kept, as {} is Retain", names::RECLAIM))
        }
        Ok(_) => case
            .tell("Retained", format!("its data is kept, as it is annotated {}", names::ABANDONED)),
    };
    Plan { writes: apply(edit).writes, ..wait }
}

fn reclaim(case: &Case, release: ReleaseState, recycling: Option<Recycling>) -> Plan {
    let mut noted = case.edit().suspend_policy().finalizer(names::RECLAIM_FINALIZER, true);
    if matches!(ReleaseState::stored(case.volume), Ok(None)) {
        noted = noted.store(names::RELEASE, &release);
    }
    if let Some(write) = noted.write() {
        return Plan::write(write);
    }
    match case.ownership.hold(&release, case.now) {
        Hold::Over => {}
        Hold::Forever => return held(case, "with no end"),
        Hold::Until(end) => return held(case, &format!("until {end:.0}")).until(end),
    }
    if let Some(pause) = &case.view.pause {
        return case.tell(&pause.reason, &pause.message);
    }
    if let Some(pod) = case.view.users.iter().find(|pod| may_still_write(case, pod)) {
        return case.warn(
            "InUse",
            format!(
                "pod {} still has this volume; it is reclaimed when that pod is gone",
                pod.key()
            ),
        );
    }
    match case.ownership.owner {
        Owner::Provisioner => hand_back::plan(case, release),
        _ => retries::plan(case, release, recycling),
    }
}

fn held(case: &Case, how_long: &str) -> Plan {
    let claim = case.volume.claim().cloned().unwrap_or_default();
    let restore = format!("holystone restore -n {} {}", claim.namespace, claim.name);
    case.tell(
        "Held",
        format!(
            "its data is kept {how_long}; `{restore}` brings the claim back, `{}` ends the hold",
            case.reclaim_command()
        ),
    )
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
