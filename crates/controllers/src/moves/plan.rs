//! A move's next step, up to the switch. No I/O.

use std::time::Duration;

use holystone_api::kubernetes::{Pod, Volume};
use holystone_api::moves::{MovedVolume, Pass, Stage};
use holystone_api::names::{MOVE_FINALIZER, MOVING};
use holystone_api::reason::Reason;
use holystone_api::saved::{SavedClaim, WholeClaim};
use holystone_api::{Event, Object, Plan, VolumeEdit, Write, duration, names};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::view::{View, VolumeView, is_ready};
use super::{admit, ending, placing};
use crate::reclaim::Flags;
use crate::recovery::{evict, try_eviction};
use crate::restore::{lacks, rescue, stopping_step};

pub(super) const MOST_FAILURES: u32 = 8;
/// A budget that has closed since it was asked may stay closed for as long as an evicted pod cannot come back.
const LONGEST_EVICTION: Duration = Duration::from_secs(120);
/// Of the target's agent, whose clock may differ.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);
const KEPT_AFTER_THE_END: Duration = Duration::from_secs(24 * 3600);

pub fn plan(view: &View, flags: &Flags, now: Timestamp) -> Plan {
    let current = &view.current;
    match current.status.stage {
        Stage::Requested => begin(view, now),
        Stage::Switching | Stage::Cancelling => ending::plan(view, now),
        Stage::Done | Stage::Cancelled => {
            let end = duration::after(current.status.since.unwrap_or(now), KEPT_AFTER_THE_END);
            if now >= end {
                Plan::write(Write::delete(current))
            } else {
                Plan::default().until(end)
            }
        }
        _ if let Some(cause) = cause_to_cancel(view, now) => {
            let mut plan = enter(view, Stage::Cancelling, json!({ "failure": cause }), now);
            let waiting = current.status.waiting.as_ref();
            // A former leader's marks could land after the move's end. These make their versions outdated.
            if current.status.stage == Stage::Placing
                && waiting.is_none_or(|wait| wait.kind() != Reason::Refused)
            {
                plan.writes.splice(..0, marks(view));
            }
            plan
        }
        Stage::Placing => place(view, flags, now),
        Stage::Copying if current.status.target.copied.is_none() => awaiting_agents(view, now),
        Stage::Copying => begin_to_stop(view, now),
        Stage::Stopping => {
            stop(view).unwrap_or_else(|| enter(view, Stage::Checking, json!({}), now))
        }
        // The source's agent has seen that no pod can write, so one that has not been seen to end does not matter.
        Stage::Checking if is_checked(view) => enter(view, Stage::Switching, json!({}), now),
        Stage::Checking => stop(view).unwrap_or_else(|| awaiting_agents(view, now)),
    }
}

fn is_checked(view: &View) -> bool {
    let target = &view.current.status.target;
    target.copied == Some(Pass::Last) && !target.is_writing
}

fn is_silent(view: &View, now: Timestamp) -> bool {
    let status = &view.current.status;
    status
        .since
        .max(status.target.seen_at)
        .is_some_and(|seen| duration::between(seen, now) > LONGEST_SILENCE)
}

/// The move has its finalizer from its first change to any other object until its last.
pub(super) fn enter(view: &View, stage: Stage, mut status: Value, now: Timestamp) -> Plan {
    let current = &view.current;
    (status["stage"], status["since"], status["waiting"]) = (json!(stage), json!(now), Value::Null);
    let mut finalizers = current.metadata.finalizers.clone();
    finalizers.retain(|name| name != MOVE_FINALIZER);
    finalizers.extend((!stage.has_ended()).then(|| MOVE_FINALIZER.to_owned()));
    let event = match status["failure"].as_str() {
        Some(cause) => Event::warning(current, &format!("{stage:?}"), cause),
        None => Event::normal(current, &format!("{stage:?}"), format!("the move is {stage:?}")),
    };
    Plan::write(Write::patch(
        current,
        json!({ "metadata": { "finalizers": finalizers }, "status": status }),
    ))
    .with_event(event)
}

fn begin(view: &View, now: Timestamp) -> Plan {
    match admit(view) {
        Ok(volumes) => {
            let (namespace, node) = (
                view.namespace.as_ref().map(|it| &it.metadata.uid),
                view.source_node.as_ref().map(Object::name),
            );
            enter(
                view,
                Stage::Placing,
                json!({ "volumes": volumes, "namespaceUID": namespace, "sourceNode": node }),
                now,
            )
        }
        Err(cause) => {
            enter(view, Stage::Cancelled, json!({ "failure": format!("{cause:#}") }), now)
        }
    }
}

pub(super) fn pairs(view: &View) -> impl Iterator<Item = (&MovedVolume, &VolumeView)> {
    view.current.status.volumes.iter().zip(&view.volumes)
}

pub(super) fn is_bound_to(volume: Option<&Volume>, claim_uid: &str) -> bool {
    volume.and_then(Volume::claim).is_some_and(|claim| claim.uid == claim_uid)
}

fn cause_to_cancel(view: &View, now: Timestamp) -> Option<String> {
    let (current, status) = (&view.current, &view.current.status);
    if current.metadata.is_terminating() {
        return Some("it was deleted".into());
    } else if !view.has_its_namespace() {
        return Some("its namespace was deleted".into());
    } else if status.target.failures >= MOST_FAILURES {
        return Some(format!(
            "the copy keeps failing: {}",
            status.target.problem.as_deref().unwrap_or_default()
        ));
    }
    if status.stage == Stage::Checking && !is_checked(view) && is_silent(view, now) {
        return Some(format!("the agent on {} does not answer", status.target_node));
    }
    let is_placed = status.stage != Stage::Placing;
    // Once the copy is checked, the move does without the source's node.
    let source = (!is_checked(view)).then_some((&status.source_node, &view.source_node));
    for (name, node) in source.into_iter().chain([(&status.target_node, &view.target_node)]) {
        // While the pods run, a node may take its time to come back.
        if !name.is_empty()
            && (node.is_none() || (status.has_stopped_pods && !is_ready(node.as_ref())))
        {
            return Some(format!("node {name} is down or gone"));
        }
    }
    let has_lasted =
        status.since.is_some_and(|since| duration::between(since, now) > LONGEST_EVICTION);
    if let Some(pod) = view
        .users()
        .find(|pod| status.stage == Stage::Stopping && has_lasted && !pod.metadata.is_terminating())
    {
        return Some(format!("pod {} cannot be evicted", pod.name()));
    }
    for (moved, seen) in pairs(view) {
        let claim = seen.claim.as_ref().map(|(claim, _)| &claim.metadata);
        if !claim.is_some_and(|it| {
            it.uid == moved.claim.uid && (status.has_stopped_pods || !it.is_terminating())
        }) {
            return Some(format!("claim {} was deleted", moved.claim.key()));
        }
        let source = seen
            .source
            .as_ref()
            .filter(|it| is_bound_to(Some(it), &moved.claim.uid) && !it.metadata.is_terminating());
        let is_own =
            |marker: Option<&str>| marker.map_or(!is_placed, |name| name == current.name());
        if !source.is_some_and(|it| is_own(it.metadata.annotation(MOVING))) {
            return Some(format!(
                "{} was deleted, or taken by another claim or move",
                moved.source
            ));
        }
        let has_target =
            seen.temporary_claim.as_ref().is_some_and(|it| !it.metadata.is_terminating())
                && is_bound_to(
                    seen.target.as_ref().filter(|it| !it.metadata.is_terminating()),
                    &moved.temporary_claim_uid,
                );
        let is_going = seen.temporary_claim.as_ref().is_some_and(|it| it.metadata.is_terminating());
        if is_going || (is_placed && !has_target) {
            return Some(format!(
                "the new volume for {}, or its temporary claim, was deleted",
                moved.claim.key()
            ));
        }
    }
    None
}

/// Notes the new volumes that the temporary claims have got.
pub(super) fn note_targets(view: &View) -> Option<Write> {
    let mut volumes = view.current.status.volumes.clone();
    for (moved, seen) in volumes.iter_mut().zip(&view.volumes) {
        if let Some(claim) = seen
            .temporary_claim
            .as_ref()
            .filter(|it| it.status.phase == "Bound" && moved.target.is_empty())
        {
            (moved.target, moved.temporary_claim_uid) =
                (claim.spec.volume_name.clone(), claim.metadata.uid.clone());
        }
    }
    (volumes != view.current.status.volumes)
        .then(|| view.current.report(json!({ "volumes": volumes })))
}

/// The old volume's mark comes first. Only the move that it names adds or removes the claim's finalizer.
fn marks(view: &View) -> Vec<Write> {
    let (name, mut writes) = (view.current.name(), Vec::new());
    for (moved, seen) in pairs(view) {
        let Some(source) = &seen.source else { continue };
        let is_anothers = source.metadata.annotation(MOVING).is_some_and(|mark| mark != name);
        if is_anothers || !is_bound_to(Some(source), &moved.claim.uid) {
            continue;
        }
        writes.extend(VolumeEdit::of(source).annotate(MOVING, Some(name)).write());
        if let Some((claim, _)) = &seen.claim
            && claim.metadata.uid == moved.claim.uid
            && !claim.metadata.is_terminating()
            && !claim.metadata.has_finalizer(MOVE_FINALIZER)
        {
            writes.push(Write::add_finalizer(claim, MOVE_FINALIZER));
        }
    }
    writes
}

fn place(view: &View, flags: &Flags, now: Timestamp) -> Plan {
    let mut writes = marks(view);
    for (position, (moved, seen)) in pairs(view).enumerate() {
        // The temporary claim is made without it, so that one which a former leader makes too late can go with the move.
        let unguarded =
            seen.temporary_claim.iter().filter(|it| !it.metadata.has_finalizer(MOVE_FINALIZER));
        writes.extend(unguarded.map(|claim| Write::add_finalizer(claim, MOVE_FINALIZER)));
        if seen.temporary_claim.is_none() {
            writes.extend(placing::temporary_claim(view, position, moved, seen));
        }
    }
    writes.extend(view.placeholder.is_none().then(|| placing::placeholder(view, flags)));
    writes.extend(note_targets(view));
    let Some(pod) = view.placeholder.as_ref().filter(|_| writes.is_empty()) else {
        return Plan { writes, ..Plan::default() };
    };
    let cancel = |cause: String| enter(view, Stage::Cancelling, json!({ "failure": cause }), now);
    if pod.status.phase == "Failed" {
        return cancel(format!(
            "its placeholder has failed on {}: {} {}",
            pod.spec.node_name, pod.status.reason, pod.status.message
        ));
    }
    let targets: Vec<_> = view.volumes.iter().filter_map(|seen| seen.target.as_ref()).collect();
    if pod.status.phase != "Succeeded" || targets.len() < view.volumes.len() {
        let refusal = pod
            .status
            .conditions
            .iter()
            .find(|it| it.r#type == "PodScheduled" && it.status == "False");
        return Plan::wait(match refusal {
            Some(refusal) => Reason::NoTarget.wait(&refusal.message),
            None => Reason::Provisioning
                .wait(format!("pod {} has yet to get the new volumes", pod.key())),
        });
    }
    match targets.iter().find(|target| !target.is_agents()) {
        Some(target) => cancel(format!("no agent of Holystone looks after {}", target.name())),
        None => enter(view, Stage::Copying, json!({ "targetNode": pod.spec.node_name }), now),
    }
}

fn awaiting_agents(view: &View, now: Timestamp) -> Plan {
    let status = &view.current.status;
    let silent = |node| {
        Some(Reason::AwaitingAgent.wait(format!("the agent on {node} has yet to take its part")))
    };
    let waiting = match &status.target.problem {
        _ if status.source.address.is_empty() || !is_ready(view.source_node.as_ref()) => {
            silent(&status.source_node)
        }
        Some(problem) => Some(Reason::CopyFailed.wait(problem)),
        None if !status.target.is_writing
            || is_silent(view, now)
            || !is_ready(view.target_node.as_ref()) =>
        {
            silent(&status.target_node)
        }
        None => None,
    };
    Plan {
        waiting,
        writes: Vec::from_iter(view.placeholder.as_ref().map(Write::delete)),
        ..Plan::default()
    }
}

/// The budgets are asked first, as a deleted claim would keep a pod that ends meanwhile from coming back.
fn begin_to_stop(view: &View, now: Timestamp) -> Plan {
    if let Some(wait) = &view.paused {
        return Plan::wait(wait.clone());
    }
    if let Some(pod) = view.users().find(|pod| pod.metadata.controller().is_none()) {
        return Plan::wait(
            Reason::ForeignPod
                .wait(format!("pod {} has no owner to make it again; delete it", pod.name())),
        );
    }
    let mut volumes = view.current.status.volumes.clone();
    for (moved, seen) in volumes.iter_mut().zip(&view.volumes) {
        moved.successor =
            seen.claim.as_ref().map(|(_, whole)| successor(whole).to_string()).unwrap_or_default();
    }
    let mut plan =
        enter(view, Stage::Stopping, json!({ "hasStoppedPods": true, "volumes": volumes }), now);
    plan.writes
        .splice(..0, view.users().filter(|pod| !pod.metadata.is_terminating()).map(try_eviction));
    plan
}

fn successor(claim: &WholeClaim) -> Value {
    let (mut saved, meta) = (SavedClaim::describe(claim, ""), &claim.metadata);
    // These name the old volume's class and provisioner.
    saved.annotations.retain(|name, _| {
        !name.starts_with("volume.kubernetes.io/")
            && !name.starts_with("volume.beta.kubernetes.io/")
    });
    json!({
        "metadata": {
            "namespace": meta.namespace, "name": meta.name, "labels": saved.labels, "annotations": saved.annotations,
            "ownerReferences": rescue::lasting_owners(meta),
        },
        "spec": { "accessModes": claim.spec["accessModes"], "volumeMode": claim.spec["volumeMode"], "resources": claim.spec["resources"] },
    })
}

/// Holds the old volume with no end, unless that is done.
pub(super) fn hold(view: &View, seen: &VolumeView) -> Option<Write> {
    let source =
        seen.source.as_ref().filter(|it| it.metadata.annotation(names::RESCUE).is_none())?;
    let saved = SavedClaim::describe(&seen.claim.as_ref()?.1, &view.current.status.namespace_uid);
    rescue::hold(source, &saved).write()
}

/// `None` once no pod can write, nor start.
fn stop(view: &View) -> Option<Plan> {
    let remove = |pod: &Pod| {
        if pod.spec.node_name.is_empty() || pod.has_ended() {
            Write::delete(pod)
        } else {
            evict(pod)
        }
    };
    let (keep_names, removals): (Vec<_>, Vec<_>) =
        view.users().partition(|pod| lacks(pod, MOVE_FINALIZER));
    let mut writes: Vec<_> = view.volumes.iter().filter_map(|seen| hold(view, seen)).collect();
    writes.extend(keep_names.into_iter().map(|pod| Write::add_finalizer(pod, MOVE_FINALIZER)));
    let claims = view
        .volumes
        .iter()
        .flat_map(|seen| &seen.claim)
        .filter(|(claim, _)| !claim.metadata.is_terminating());
    writes.extend(claims.map(|(claim, _)| Write::delete(claim)));
    writes
        .extend(removals.into_iter().filter_map(|pod| stopping_step(pod, MOVE_FINALIZER, remove)));
    if !writes.is_empty() {
        return Some(Plan { writes, ..Plan::default() });
    }
    let pod = view.users().find(|pod| !pod.has_ended())?;
    Some(Plan::wait(Reason::AwaitingPodEnd.wait(format!("pod {} has yet to stop", pod.key()))))
}
