//! Evicting or deleting a replica's pod.

use holystone_api::kubernetes::Pod;
use holystone_api::{Event, Object, Operation, Plan, Write};
use serde_json::{Value, json};

use super::view::{PlacedPod, Replica};
use crate::statefulset::StatefulSet;

const EVICTION: &str = "eviction";

/// Deletes the pod if its disruption budgets allow it; if not, the answer is 429.
pub fn evict(pod: &Pod) -> Write {
    eviction(pod, json!([]))
}

/// Gets the answer that [`evict`] would, and changes nothing.
pub fn try_eviction(pod: &Pod) -> Write {
    eviction(pod, json!(["All"]))
}

pub fn is_eviction(write: &Write) -> bool {
    write.subresource == Some(EVICTION)
}

fn eviction(pod: &Pod, dry_run: Value) -> Write {
    let body = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "name": pod.name(), "namespace": pod.metadata.namespace },
        "deleteOptions": { "preconditions": { "uid": pod.metadata.uid }, "dryRun": dry_run },
    });
    Write { subresource: Some(EVICTION), ..Write::guarded(pod, Operation::Create(body)) }
}

/// Removes a pod that keeps its claims from going. An unscheduled pod does not block them.
pub(super) fn remove(placed: &PlacedPod) -> Option<Write> {
    let pod = &*placed.pod;
    if placed.is_stranded() {
        // No kubelet is left to confirm its end. Kubernetes does the same, a minute later.
        let force = Operation::Delete(json!({ "gracePeriodSeconds": 0 }));
        return (pod.metadata.deletion_grace_period_seconds != Some(0))
            .then(|| Write::guarded(pod, force));
    }
    if placed.node.is_none() || pod.metadata.is_terminating() {
        return None;
    }
    Some(if pod.is_ready() { evict(pod) } else { Write::delete(pod) })
}

/// A pod that was scheduled just as its claims were swapped sits on a node where it can never start.
pub(super) fn remove_if_misplaced(set: &StatefulSet, replica: &Replica) -> Option<Plan> {
    let placed = replica.pod.as_ref().filter(|placed| !placed.has_started())?;
    let (pod, node) = (&*placed.pod, placed.node.as_deref()?);
    if pod.metadata.is_terminating() || !set.controls(pod) {
        return None;
    }
    // The scheduler binds claims before it assigns their pod, and never comes back to one.
    let unusable = replica.claims.iter().find(|held| {
        held.claim.spec.volume_name.is_empty()
            || held.bound.as_ref().is_some_and(|located| !located.admits(node))
    })?;
    // Its successor would be put on the same node.
    if set.spec.template.to_json()["spec"]["nodeName"].is_string() {
        return None;
    }
    let message = format!(
        "pod {} was assigned to node {}, where claim {} has no volume; the pod is recreated and its claims are kept",
        pod.name(),
        node.name(),
        unusable.claim.name(),
    );
    Some(Plan::write(Write::delete(pod)).with_event(Event::warning(set, "PodMisplaced", message)))
}
