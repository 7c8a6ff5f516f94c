//! The switch, and its opposite: each claim gets one volume, and all else is let go. No I/O.

use holystone_api::disk::State;
use holystone_api::kubernetes::{Claim, ClaimRef, Phase, Pod, Volume};
use holystone_api::moves::{MovedVolume, Stage};
use holystone_api::names::{MOVE_FINALIZER, MOVING};
use holystone_api::policy::Reclaim;
use holystone_api::reason::Reason;
use holystone_api::release::ReleaseState;
use holystone_api::{Object, Plan, VolumeEdit, Wait, Write, names, quantity};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::plan::{MOST_FAILURES, enter, hold, is_bound_to, note_targets, pairs};
use super::view::{View, VolumeView, is_ready};
use crate::restore::rescue::{as_before, foreign_finalizer, unblock};
use crate::restore::{Candidate, hand_over, lacks, stopping_step};

pub fn plan(view: &View, now: Timestamp) -> Plan {
    let status = &view.current.status;
    // The mark is removed last, so a volume without it is done with, or is another move's.
    let is_marked =
        |source: &Volume| source.metadata.annotation(MOVING) == Some(view.current.name());
    let own: Vec<_> =
        pairs(view).filter(|(_, seen)| seen.source.as_ref().is_none_or(is_marked)).collect();
    let mut unsettled = own.iter().filter_map(|(moved, seen)| settle_claim(view, moved, seen, now));
    if let Some(first) = unsettled.next() {
        return unsettled.fold(first, |mut all, next| {
            all.writes.extend(next.writes);
            Plan { waiting: all.waiting.or(next.waiting), ..all }
        });
    }
    let is_stopped = |pod: &&Pod| {
        pod.metadata.has_finalizer(MOVE_FINALIZER)
            && pod.claim_names().any(|name| own.iter().any(|(it, _)| it.claim.name == name))
    };
    let mut writes: Vec<_> = view
        .pods
        .iter()
        .filter(is_stopped)
        .map(|pod| Write::remove_finalizer(pod, MOVE_FINALIZER))
        .collect();
    // A node that has lost power counts as Ready for a while, so its agent must show that it is there.
    if writes.is_empty()
        && is_ready(view.target_node.as_ref())
        && let Some((_, seen)) = own.iter().find(|(_, it)| is_on_target(it) && !is_confirmed(it))
    {
        return Plan::wait(awaiting_confirmation(&status.target_node, seen));
    }
    if writes.is_empty() {
        writes.extend(own.iter().filter_map(|(moved, seen)| let_source_go(view, moved, seen)));
    }
    writes.extend(
        view.placeholder.iter().filter(|pod| !pod.metadata.is_terminating()).map(Write::delete),
    );
    writes.extend(note_targets(view));
    if !writes.is_empty() {
        return Plan { writes, ..Plan::default() };
    }
    // What it wrote after an erasure would be left for the next tenant.
    if status.target.is_writing && view.target_node.is_some() {
        return Plan::wait(
            Reason::AwaitingAgent
                .wait(format!("the agent on {} has yet to stop writing", status.target_node)),
        );
    }
    if let Some(plan) = pairs(view).find_map(|(moved, seen)| let_target_go(view, moved, seen, now))
    {
        return plan;
    }
    let is_held = |seen: &VolumeView| {
        seen.source.as_ref().is_some_and(|it| it.metadata.annotation(names::RESCUE).is_some())
    };
    match (status.stage, view.volumes.iter().position(|seen| !is_on_target(seen))) {
        (Stage::Cancelling, _) => enter(view, Stage::Cancelled, json!({}), now),
        (_, Some(position)) => {
            let claim = view.current.spec.claims.get(position).map_or("", String::as_str);
            enter(
                view,
                Stage::Cancelled,
                json!({ "failure": format!("claim {claim} or its new volume was deleted during the switch") }),
                now,
            )
        }
        _ if view.volumes.iter().any(is_held) => {
            let failure = format!(
                "node {} went down during the switch, so the old volumes stay held; see: holystone restore --list",
                status.target_node
            );
            enter(view, Stage::Done, json!({ "failure": failure }), now)
        }
        _ => enter(view, Stage::Done, json!({}), now),
    }
}

fn is_on_target(seen: &VolumeView) -> bool {
    seen.claim
        .as_ref()
        .is_some_and(|(claim, _)| is_bound_to(seen.target.as_ref(), &claim.metadata.uid))
}

fn is_confirmed(seen: &VolumeView) -> bool {
    let known = seen
        .disk
        .as_ref()
        .filter(|disk| disk.status.state == State::Bound)
        .and_then(|disk| disk.status.claim.as_ref());
    is_on_target(seen) && known.is_some_and(|claim| is_bound_to(seen.target.as_ref(), &claim.uid))
}

fn awaiting_confirmation(node: &str, seen: &VolumeView) -> Wait {
    let until = match seen.disk.as_ref().filter(|disk| disk.status.state == State::Missing) {
        Some(disk) => format!("the new disk is back; see: holystone why disk/{}", disk.name()),
        None => format!("the agent on {node} has seen the switch"),
    };
    Reason::AwaitingAgent.wait(format!("the old volumes stay held until {until}"))
}

/// The volume that the claim is to have, and the claim that has it until then. A new volume that was taken away at
/// the last moment leaves the old one.
fn destination<'a>(
    view: &View,
    moved: &'a MovedVolume,
    seen: &'a VolumeView,
) -> Option<(&'a Volume, &'a str)> {
    let is_ours = |target: &&Volume| {
        let is_given = |claim: &ClaimRef| {
            claim.key() == moved.claim.key()
                && target.metadata.annotation(names::RESTORED_TO) == Some(&claim.uid)
        };
        is_bound_to(Some(target), &moved.temporary_claim_uid)
            || target.claim().is_some_and(is_given)
    };
    let is_back = !is_bound_to(seen.source.as_ref(), &moved.claim.uid) && seen.source.is_some();
    match seen.target.as_ref().filter(is_ours) {
        Some(target) if view.current.status.stage == Stage::Switching && !is_back => {
            Some((target, &moved.temporary_claim_uid))
        }
        _ => Some((seen.source.as_ref()?, &moved.claim.uid)),
    }
}

/// `None` once the claim has its volume, or is not to be made again.
fn settle_claim(
    view: &View,
    moved: &MovedVolume,
    seen: &VolumeView,
    now: Timestamp,
) -> Option<Plan> {
    let claim = seen.claim.as_ref().map(|(claim, _)| claim);
    let old = claim.filter(|claim| claim.metadata.uid == moved.claim.uid);
    let is_replaced = view.current.status.has_stopped_pods
        && view.has_its_namespace()
        && old.is_none_or(|it| it.metadata.is_terminating());
    let Some((volume, holder)) = destination(view, moved, seen).filter(|_| is_replaced) else {
        let guarded = old.filter(|old| old.metadata.has_finalizer(MOVE_FINALIZER))?;
        return Some(Plan::write(Write::remove_finalizer(guarded, MOVE_FINALIZER)));
    };
    let left_by = volume.claim()?;
    if left_by.uid != holder {
        // The binder looks at a claim when it changes, or else every 15 s.
        let given = claim.filter(|claim| claim.metadata.uid == left_by.uid)?;
        let is_bound = given.status.phase == "Bound" && volume.status.phase == Phase::Bound;
        let mark = (!is_bound).then(|| format!("{now:.0}"));
        let nudge = (given.metadata.annotation(names::NUDGED) != mark.as_deref())
            .then(|| Write::annotate(given, names::NUDGED, mark.as_deref()));
        let waiting = (!is_bound)
            .then(|| Reason::Binding.wait(format!("claim {} has yet to be Bound", given.key())));
        return (nudge.is_some() || !is_bound).then(|| Plan {
            writes: Vec::from_iter(nudge),
            waiting,
            ..Plan::default()
        });
    }
    // An admin can have ended its hold.
    Candidate::left_by(left_by.clone(), volume, None, now).keep.ok()?;
    Some(match (old, claim) {
        (Some(old), _) => {
            let others: Vec<_> = old
                .metadata
                .finalizers
                .iter()
                .filter(|it| *it != MOVE_FINALIZER)
                .cloned()
                .collect();
            if let Some(finalizer) = foreign_finalizer(&others) {
                return Some(Plan::wait(
                    Reason::AwaitingClaimRemoval
                        .wait(format!("claim {} waits for the finalizer {finalizer}", old.key())),
                ));
            }
            Plan {
                writes: hold(view, seen)
                    .into_iter()
                    .chain([unblock(old), creation(moved, volume)])
                    .collect(),
                ..Plan::default()
            }
        }
        (None, None) => Plan::write(creation(moved, volume)),
        (None, Some(new))
            if new.spec.volume_name == volume.name() && !new.metadata.is_terminating() =>
        {
            let new = ClaimRef { uid: new.metadata.uid.clone(), ..moved.claim.clone() };
            Plan {
                writes: Vec::from_iter(
                    with_protection(hand_over(volume, &new), volume, seen).write(),
                ),
                ..Plan::default()
            }
        }
        (None, Some(rival)) => free_the_name(view, rival),
    })
}

/// For a claim that something else has made under the name. Only one that has no volume is deleted.
fn free_the_name(view: &View, rival: &Claim) -> Plan {
    let is_empty = rival.spec.volume_name.is_empty();
    let users = || view.users().filter(|pod| pod.claim_names().any(|name| name == rival.name()));
    // A StatefulSet makes the claim yet again unless its pod has ended, and keeps its name.
    let mut writes = Vec::new();
    for pod in users() {
        let may_go = is_empty && pod.spec.node_name.is_empty();
        if may_go || pod.metadata.is_terminating() || lacks(pod, MOVE_FINALIZER) {
            writes.extend(stopping_step(pod, MOVE_FINALIZER, Write::delete));
        }
    }
    if writes.is_empty() && !rival.metadata.is_terminating() && is_empty {
        return Plan::write(Write::delete(rival));
    }
    // The pods that this move keeps would hold it up for ever.
    if rival.metadata.is_terminating()
        && rival.metadata.has_finalizer(names::PVC_PROTECTION)
        && users().all(|pod| pod.metadata.is_terminating() && pod.has_ended())
    {
        return Plan::write(Write::remove_finalizer(rival, names::PVC_PROTECTION));
    }
    let waiting = Reason::NameTaken.wait(format!(
        "something else has made claim {} again, without the data; the move goes on once that claim and its pod are deleted, so \
         first save what was written to it",
        rival.key()
    ));
    Plan { writes, ..Plan::wait(waiting) }
}

/// What was set on the old PV itself, or promised to its claim, goes with the data.
fn with_protection<'a>(
    mut edit: VolumeEdit<'a>,
    volume: &Volume,
    seen: &VolumeView,
) -> VolumeEdit<'a> {
    let Some(source) = seen.source.as_ref().filter(|it| it.name() != volume.name()).map(as_before)
    else {
        return edit;
    };
    // Another class may have no use for the rest.
    let is_same_class = source.spec.storage_class_name == volume.spec.storage_class_name;
    for key in [
        names::UNDO_PERIOD,
        names::PROMISE,
        names::REBIND,
        names::RECLAIM,
        names::ERASE_METHOD,
        names::FREE_SPACE,
    ] {
        let protects = |value: &&str| {
            [names::UNDO_PERIOD, names::PROMISE].contains(&key)
                || value.eq_ignore_ascii_case("Retain")
        };
        if let Some(value) =
            source.metadata.annotation(key).filter(|value| is_same_class || protects(value))
        {
            edit = edit.annotate(key, Some(value));
        }
    }
    let is_retained = source.native_policy() == Reclaim::Retain
        && source.metadata.annotation(names::ENROLLED).is_none();
    if is_retained && volume.native_policy() != Reclaim::Retain {
        edit.policy(Reclaim::Retain)
    } else {
        edit
    }
}

fn creation(moved: &MovedVolume, volume: &Volume) -> Write {
    let described = serde_json::from_str::<serde_json::Map<String, Value>>(&moved.successor)
        .unwrap_or_default();
    let mut spec = described.get("spec").and_then(Value::as_object).cloned().unwrap_or_default();
    spec.insert("volumeName".into(), volume.name().into());
    spec.insert("storageClassName".into(), json!(volume.spec.storage_class_name));
    let asked = spec
        .get("resources")
        .and_then(|it| quantity::parse(it["requests"]["storage"].as_str()?).ok());
    if asked > volume.spec.capacity.bytes() {
        spec.insert(
            "resources".into(),
            json!({ "requests": { "storage": volume.spec.capacity.storage } }),
        );
    }
    Write::create(Claim::KIND, json!({ "metadata": described.get("metadata"), "spec": spec }))
}

/// From then on it is like any other volume. While the only other copy is out of reach, it stays held with no end.
fn let_source_go(view: &View, moved: &MovedVolume, seen: &VolumeView) -> Option<Write> {
    let source = seen.source.as_ref()?;
    let mut edit = VolumeEdit::of(source).forget(&[MOVING]);
    let is_left = view.current.status.stage == Stage::Switching
        && is_bound_to(Some(source), &moved.claim.uid);
    if is_left {
        edit = edit.annotate(names::SWAPPED_OUT, Some(&moved.claim.uid));
    }
    if view.current.status.has_stopped_pods && (!is_left || is_confirmed(seen)) {
        edit = edit.end_rescue();
    }
    edit.write()
}

/// Whether the old volume's data may be lost. A disk that cannot be read any more shows only in failed passes.
fn is_source_in_doubt(view: &View, seen: &VolumeView) -> bool {
    let status = &view.current.status;
    let is_missing = seen.disk.as_ref().is_some_and(|disk| disk.status.state == State::Missing);
    seen.source.is_none()
        || !is_ready(view.source_node.as_ref())
        || (status.stage == Stage::Cancelling && is_missing)
        || status.target.failures >= MOST_FAILURES
}

/// A new volume that no tenant's claim has got is erased without its undo period.
fn let_target_go(
    view: &View,
    moved: &MovedVolume,
    seen: &VolumeView,
    now: Timestamp,
) -> Option<Plan> {
    let is_needed = view.current.status.target.copied.is_some() && is_source_in_doubt(view, seen);
    let unused =
        seen.target.as_ref().filter(|it| is_bound_to(Some(it), &moved.temporary_claim_uid));
    // Without its source it is the best copy that is left.
    if let Some(target) = unused.filter(|_| is_needed)
        && let Some(hold) =
            VolumeEdit::of(target).annotate(names::UNDO_PERIOD, Some("forever")).write()
    {
        return Some(Plan::write(hold));
    }
    match &seen.temporary_claim {
        Some(claim) if !claim.metadata.is_terminating() => {
            return Some(Plan::write(Write::delete(claim)));
        }
        Some(claim) if claim.metadata.has_finalizer(MOVE_FINALIZER) => {
            return Some(Plan::write(Write::remove_finalizer(claim, MOVE_FINALIZER)));
        }
        _ => {}
    }
    let target = unused.filter(|_| view.current.status.stage == Stage::Cancelling)?;
    let meta = &target.metadata;
    // Nothing was copied to one that is no agent's, so what is on it is not the move's to destroy.
    if meta.annotation(names::UNDO_PERIOD) == Some("forever") || !target.is_agents() {
        return None;
    }
    match ReleaseState::of(target, now).ok()? {
        None => Some(Plan::wait(
            Reason::AwaitingClaimRemoval.wait(format!("{} has yet to be released", target.name())),
        )),
        Some(state) if state.reclaim_requests > 0 => None,
        Some(mut state) => {
            state.reclaim_requests = 1;
            let mut edit = VolumeEdit::of(target).store(names::RELEASE, &state);
            // Its class or its policy may say Retain.
            if meta.annotation(names::RECLAIM).is_none() {
                edit = edit.annotate(names::RECLAIM, Some("Delete"));
            }
            edit.write().map(Plan::write)
        }
    }
}
