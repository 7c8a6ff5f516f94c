//! The plans as plain functions. The builders serve the tests of `growth` and `unstick` too.

mod approval;
mod disks;
mod guards;
mod presence;
mod steps;
mod volumes;

use std::sync::Arc;

use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Claim, Node, Pod, Volume};
use holystone_api::names::{LOST_SINCE, REPLACE_LOST_AFTER};
use holystone_api::{Meta, Object, Plan, names};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::statefulset::StatefulSet;

pub fn decode<T: DeserializeOwned>(object: Value) -> Arc<T> {
    Arc::new(serde_json::from_value(object).unwrap())
}

pub fn edit<T: Clone>(object: &mut Arc<T>) -> &mut T {
    Arc::make_mut(object)
}

pub fn annotate(metadata: &mut Meta, name: &str, value: &str) {
    metadata.annotations.insert(name.into(), value.into());
}

pub fn minute(minute: i64) -> Timestamp {
    Timestamp::from_second(minute * 60).unwrap()
}

pub fn writes(plan: &Plan) -> Vec<String> {
    let describe = |write| match is_eviction(write) {
        true => format!("evict {}", write.target),
        false => write.to_string(),
    };
    plan.writes.iter().map(describe).collect()
}

/// The reason of a plan that does nothing but wait.
pub fn waits(plan: &Plan) -> &str {
    assert_eq!(writes(plan), [""; 0]);
    &plan.waiting.as_ref().expect("a reason to wait").reason
}

/// `ns/db`, with the claim template `data` of 10Gi.
pub fn set(replicas: usize, annotations: Value) -> Arc<StatefulSet> {
    let spec =
        json!({ "storageClassName": "fast", "resources": { "requests": { "storage": "10Gi" } } });
    decode(json!({
        "metadata": { "namespace": "ns", "name": "db", "uid": "set", "annotations": annotations },
        "spec": {
            "replicas": replicas,
            "selector": { "matchLabels": { "app": "db" } },
            "volumeClaimTemplates": [{ "metadata": { "name": "data" }, "spec": spec }],
        },
    }))
}

/// Ready on node `n<ordinal>`.
pub fn pod(ordinal: i64) -> Arc<Pod> {
    let owner = json!({ "kind": "StatefulSet", "name": "db", "uid": "set", "controller": true });
    decode(json!({
        "metadata": { "namespace": "ns", "name": format!("db-{ordinal}"), "uid": format!("pod{ordinal}"), "ownerReferences": [owner] },
        "spec": { "nodeName": format!("n{ordinal}") },
        "status": { "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] },
    }))
}

pub fn claim(name: &str) -> Arc<Claim> {
    decode(json!({
        "metadata": { "namespace": "ns", "name": name, "uid": format!("uid-{name}") },
        "spec": { "volumeName": format!("pv-{name}"), "storageClassName": "fast", "resources": { "requests": { "storage": "10Gi" } } },
        "status": { "phase": "Bound", "capacity": { "storage": "10Gi" } },
    }))
}

/// The local volume of [`claim`], by another provisioner.
pub fn volume(claim: &str, hostname: &str) -> Arc<Volume> {
    let term = json!({ "matchExpressions": [{ "key": names::HOSTNAME, "operator": "In", "values": [hostname] }] });
    decode(json!({
        "metadata": { "name": format!("pv-{claim}"), "uid": format!("uid-pv-{claim}") },
        "spec": {
            "storageClassName": "fast",
            "capacity": { "storage": "10Gi" },
            "persistentVolumeReclaimPolicy": "Delete",
            "local": { "path": "/mnt/a" },
            "claimRef": { "namespace": "ns", "name": claim, "uid": format!("uid-{claim}") },
            "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } },
        },
        "status": { "phase": "Bound" },
    }))
}

fn node(name: &str, ready: bool) -> Arc<Node> {
    decode(json!({
        "metadata": { "name": name, "labels": { names::HOSTNAME: name } },
        "status": { "conditions": [{ "type": "Ready", "status": if ready { "True" } else { "Unknown" } }] },
    }))
}

fn located(claim: &str, hostname: &str) -> Located {
    Located {
        volume: volume(claim, hostname),
        nodes: vec![node(hostname, true)],
        ..Located::default()
    }
}

/// Makes it one of the agent's, on a disk in that state.
fn give_disk(located: &mut Located, state: &str, weak: bool) {
    let identity = json!({ "kind": "Mount", "id": "fs:1", "weak": weak });
    let spec = json!({ "node": located.nodes[0].name(), "storageClass": "fast", "path": "/mnt/a", "agentPath": "/mnt/a", "identity": identity });
    let status = json!({ "state": state, "persistentVolume": located.volume.name() });
    located.disk = Some(decode::<LocalDisk>(
        json!({ "metadata": { "name": "disk" }, "spec": spec, "status": status }),
    ));
    annotate(&mut edit(&mut located.volume).metadata, names::DISK_IDENTITY, &identity.to_string());
    let node = located.nodes[0].name().to_owned();
    edit(&mut located.volume).metadata.labels.insert(names::NODE.into(), node);
}

/// Its node was seen to be gone at minute 0.
fn lose_node(located: &mut Located) {
    located.nodes.clear();
    annotate(&mut edit(&mut located.volume).metadata, LOST_SINCE, &minute(0).to_string());
}

fn held(name: &str, hostname: &str) -> ReplicaClaim {
    ReplicaClaim { claim: claim(name), bound: Some(located(name, hostname)) }
}

/// A set that opted in with a delay of ten minutes, with a node per replica.
fn healthy(replicas: usize) -> SetView {
    let replica = |ordinal| {
        let hostname = format!("n{ordinal}");
        let pod = PlacedPod { pod: pod(ordinal), node: Some(node(&hostname, true)) };
        Replica {
            ordinal,
            pod: Some(pod),
            claims: vec![held(&format!("data-db-{ordinal}"), &hostname)],
        }
    };
    let set = set(replicas, json!({ REPLACE_LOST_AFTER: "10m" }));
    SetView { replicas: set.wanted().map(replica).collect(), set, ..SetView::default() }
}

fn with_lost(replicas: usize, lost: &[usize]) -> SetView {
    let mut view = healthy(replicas);
    for ordinal in lost {
        view.replicas[*ordinal].pod.as_mut().unwrap().node = None;
        lose_node(first_volume(&mut view, *ordinal));
    }
    view
}

fn first_volume(view: &mut SetView, ordinal: usize) -> &mut Located {
    view.replicas[ordinal].claims[0].bound.as_mut().unwrap()
}

fn decide(view: &SetView, now: i64) -> Plan {
    plan_set(view, &Flags::default(), minute(now))
}

fn body(plan: &Plan, write: usize) -> Value {
    serde_json::from_str(&plan.writes[write].body()).unwrap()
}

fn apply_annotations(metadata: &mut Meta, write: &holystone_api::Write) {
    let body: Value = serde_json::from_str(&write.body()).unwrap();
    for (name, value) in body["metadata"]["annotations"].as_object().unwrap() {
        match value.as_str() {
            Some(value) => annotate(metadata, name, value),
            None => drop(metadata.annotations.remove(name)),
        }
    }
}

/// Applies the writes that are to the annotations of the set's PVs.
fn mark_volumes(view: &mut SetView, writes: &[holystone_api::Write]) {
    let claims = view.replicas.iter_mut().flat_map(|replica| &mut replica.claims);
    for located in claims.filter_map(|held| held.bound.as_mut()) {
        let own = located.volume.reference();
        for write in writes.iter().filter(|write| write.target == own) {
            apply_annotations(&mut edit(&mut located.volume).metadata, write);
        }
    }
}

/// Applies the plan's one write, which must be to the set's annotations, and returns what is then under way.
fn store(view: &mut SetView, plan: &Plan) -> Option<Replacement> {
    assert_eq!(writes(plan), ["patch StatefulSet ns/db"]);
    apply_annotations(&mut edit(&mut view.set).metadata, &plan.writes[0]);
    Replacement::stored(&view.set).unwrap()
}

/// Plans when the delay is long over, and stores the result.
fn advance(view: &mut SetView) -> Option<Replacement> {
    let plan = decide(view, 60);
    store(view, &plan)
}
