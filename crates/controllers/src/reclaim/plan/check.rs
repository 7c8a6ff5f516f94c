//! The inspection before an attempt on a device that the kubelet mounts.
//!
//! The recycler pod of such a volume sees only a filesystem, and comes too late: the kubelet formats a device on which
//! it recognises nothing, whoever's data that is.

use std::time::Duration;

use holystone_api::reason::Reason;
use holystone_api::{Event, Plan, duration};

use super::fitness::node_to_inspect_on;
use super::{Case, apply};
use crate::reclaim::note::{Check, Neighbour, Note, remedy};
use crate::reclaim::recycler::is_node_folder;

const VALID_FOR: Duration = Duration::from_secs(60);

pub(super) enum Checked {
    Passed,
    NotYet(Plan),
    Failed { message: String, lasting: bool },
}

pub(super) fn check(case: &Case, note: &Note) -> Checked {
    if !is_needed(case, note) {
        return Checked::Passed;
    }
    let message = "what its path leads to is identified before it is mounted";
    let (identity, is_device) = match &note.check {
        Some(Check::Found { identity, device, at })
            if case.now < duration::after(*at, VALID_FOR) =>
        {
            (identity, *device)
        }
        Some(Check::Failed(cause)) => {
            let message = format!("its disk could not be identified: {cause}");
            return Checked::Failed { message, lasting: false };
        }
        Some(Check::Wanted(_)) => {
            return Checked::NotYet(Plan::wait(Reason::Inspecting.wait(message)));
        }
        Some(Check::Found { .. }) | None => {
            let wanted = note.with_check(Some(Check::Wanted(case.now))).store(case.edit());
            let event = Event::normal(case.volume, super::INSPECTING, message);
            return Checked::NotYet(apply(wanted).with_event(event));
        }
    };
    if !is_device && note.found.as_ref().is_none_or(|noted| !noted.device) {
        // Mounting a folder does no harm, and the recycler pod checks the rest.
        return Checked::Passed;
    }
    let owner = case.neighbours.iter().find(|other| other.identity() == Some(identity));
    let cause = match (&note.found, owner) {
        (Some(noted), _) if noted.identity != *identity => {
            format!("expected the disk {}, but found {identity}", noted.identity)
        }
        (_, Some(owner)) => format!("found the disk of PersistentVolume {}", owner.volume),
        _ => return Checked::Passed,
    };
    Checked::Failed { message: format!("{cause}; {}", remedy(case.volume)), lasting: true }
}

/// A check takes up one of `--max-recyclers`, so it is dropped if the volume now waits for something else.
pub(super) fn drop_if_unused(case: &Case, plan: Plan) -> Plan {
    let is_awaited = plan.waiting.as_ref().is_some_and(|wait| wait.kind() == Reason::Inspecting);
    let note = case.note();
    if note.check.is_none() || is_awaited || !plan.writes.is_empty() {
        return plan;
    }
    Plan { writes: apply(note.with_check(None).store(case.edit())).writes, ..plan }
}

fn is_needed(case: &Case, note: &Note) -> bool {
    let may_be_a_known_device = note.found.as_ref().is_some_and(|noted| noted.device)
        || case.neighbours.iter().filter_map(Neighbour::storage).any(|other| other.device);
    let nodes = case.view.site.iter().flat_map(|site| &site.nodes).cloned().collect::<Vec<_>>();
    let can_be_inspected = node_to_inspect_on(case.volume, &nodes, &case.view.settings).is_some();
    may_be_a_known_device
        && can_be_inspected
        && case.volume.spec.local.is_some()
        && is_node_folder(case.volume)
}
