//! A small cluster as JSON, for the tests of `why` and `status`.

mod claims;
mod volumes;
mod workloads;

use holystone_api::disk::{Identity, LocalDisk};
use holystone_api::{Object, names};
use serde_json::{Value, json};

use super::objects::Objects;
use super::{Finding, World};

pub const NOW: &str = "2026-01-01T12:00:00Z";
pub const JUST_NOW: &str = "2026-01-01T11:59:55Z";
pub const LONG_AGO: &str = "2026-01-01T11:00:00Z";

/// Everything is known, and there is a ready node `n1` and a class `fast` unless the objects replace them.
pub fn world(objects: impl IntoIterator<Item = Value>) -> World {
    fn fill<T: Object>(store: &mut Objects<T>, objects: &[Value]) {
        let own = objects.iter().filter(|object| object["kind"] == T::KIND.name);
        store.add(own.map(|object| serde_json::from_value(object.clone()).unwrap()));
        store.mark_complete("");
    }
    let all: Vec<_> = [node("n1", "True"), class()].into_iter().chain(objects).collect();
    let mut world = World { now: NOW.parse().unwrap(), ..World::default() };
    fill(&mut world.volumes, &all);
    fill(&mut world.classes, &all);
    fill(&mut world.nodes, &all);
    fill(&mut world.disks, &all);
    fill(&mut world.claims, &all);
    fill(&mut world.selectors, &all);
    fill(&mut world.pods, &all);
    fill(&mut world.sets, &all);
    fill(&mut world.warnings, &all);
    world
}

/// Merges `changes` into `object`.
pub fn with(mut object: Value, changes: Value) -> Value {
    let Value::Object(changes) = changes else { return changes };
    for (key, change) in changes {
        object[&key] = with(object[&key].take(), change);
    }
    object
}

fn object(kind: &str, namespace: &str, name: &str, rest: Value) -> Value {
    let metadata = json!({
        "namespace": namespace, "name": name, "uid": format!("uid-{name}"), "creationTimestamp": LONG_AGO,
    });
    with(json!({ "kind": kind, "metadata": metadata }), rest)
}

pub fn node(name: &str, ready: &str) -> Value {
    let status = json!({ "conditions": [{ "type": "Ready", "status": ready }] });
    let metadata = json!({ "labels": { names::HOSTNAME: name } });
    object("Node", "", name, json!({ "metadata": metadata, "status": status }))
}

pub fn class() -> Value {
    let fields = json!({ "provisioner": names::NO_PROVISIONER, "reclaimPolicy": "Delete" });
    object("StorageClass", "", "fast", fields)
}

pub fn free(name: &str, node: &str) -> Value {
    let pin = json!({ "key": names::HOSTNAME, "operator": "In", "values": [node] });
    let spec = json!({
        "storageClassName": "fast", "capacity": { "storage": "1Gi" }, "volumeMode": "Filesystem",
        "persistentVolumeReclaimPolicy": "Delete", "accessModes": ["ReadWriteOnce"],
        "local": { "path": format!("/mnt/{name}") },
        "nodeAffinity": { "required": { "nodeSelectorTerms": [{ "matchExpressions": [pin] }] } },
    });
    let status = json!({ "phase": "Available", "lastPhaseTransitionTime": LONG_AGO });
    object("PersistentVolume", "", name, json!({ "spec": spec, "status": status }))
}

pub fn released(name: &str, node: &str, claim: &str) -> Value {
    let claim = json!({ "namespace": "db", "name": claim, "uid": "old" });
    with(
        free(name, node),
        json!({ "spec": { "claimRef": claim }, "status": { "phase": "Released" } }),
    )
}

pub fn pending(name: &str) -> Value {
    let spec = json!({
        "storageClassName": "fast", "volumeMode": "Filesystem", "accessModes": ["ReadWriteOnce"],
        "resources": { "requests": { "storage": "1Gi" } },
    });
    object(
        "PersistentVolumeClaim",
        "db",
        name,
        json!({ "spec": spec, "status": { "phase": "Pending" } }),
    )
}

/// A volume and its claim.
pub fn bound(name: &str, node: &str, claim: &str) -> [Value; 2] {
    let to_claim = json!({ "claimRef": { "uid": format!("uid-{claim}") } });
    let status = json!({ "phase": "Bound", "capacity": { "storage": "1Gi" } });
    [
        with(released(name, node, claim), json!({ "spec": to_claim, "status": status })),
        with(pending(claim), json!({ "spec": { "volumeName": name }, "status": status })),
    ]
}

/// The volume as an agent's, and its disk.
pub fn managed(volume: Value, status: Value) -> [Value; 2] {
    let name = volume["metadata"]["name"].as_str().unwrap();
    let identity = json!({ "kind": "Mount", "id": name });
    let disk =
        LocalDisk::name_for("n1", &serde_json::from_value::<Identity>(identity.clone()).unwrap());
    let spec = json!({
        "node": "n1", "storageClass": "fast", "path": format!("/mnt/{name}"), "agentPath": "/", "identity": identity,
    });
    let known = json!({
        "persistentVolume": name, "sizeBytes": 1 << 30, "since": JUST_NOW, "claim": volume["spec"]["claimRef"],
    });
    let disk =
        object("LocalDisk", "", &disk, json!({ "spec": spec, "status": with(known, status) }));
    let marks = json!({
        "labels": { names::NODE: "n1" }, "annotations": { names::DISK_IDENTITY: identity.to_string() },
    });
    [with(volume, json!({ "metadata": marks })), disk]
}

pub fn waiting(state: &str, reason: &str, message: &str) -> Value {
    json!({ "state": state, "waiting": { "reason": reason, "message": message } })
}

/// Ready on `n1`, with the claim `data-NAME`.
pub fn pod(name: &str) -> Value {
    let volumes = json!([{ "persistentVolumeClaim": { "claimName": format!("data-{name}") } }]);
    let owner = json!({ "uid": "uid-pg", "controller": true });
    let fields = json!({
        "metadata": { "labels": { "app": "pg", "controller-revision-hash": "v1" }, "ownerReferences": [owner] },
        "spec": { "nodeName": "n1", "volumes": volumes },
        "status": { "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] },
    });
    object("Pod", "db", name, fields)
}

pub fn unschedulable(name: &str) -> Value {
    let refusal = json!({ "type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/1 nodes" });
    let status = json!({ "phase": "Pending", "conditions": [refusal] });
    with(pod(name), json!({ "spec": { "nodeName": "" }, "status": status }))
}

/// `pg`, with one replica.
pub fn set(current_revision: &str, update_revision: &str) -> Value {
    let spec = json!({
        "selector": { "matchLabels": { "app": "pg" } },
        "volumeClaimTemplates": [{ "metadata": { "name": "data" } }],
    });
    let status = json!({ "currentRevision": current_revision, "updateRevision": update_revision });
    object("StatefulSet", "db", "pg", json!({ "spec": spec, "status": status }))
}

fn deleted(object: Value, finalizers: &[&str]) -> Value {
    with(object, json!({ "metadata": { "deletionTimestamp": LONG_AGO, "finalizers": finalizers } }))
}

pub fn warning(about: &str, reason: &str, message: &str) -> Value {
    let about = json!({ "uid": format!("uid-{about}") });
    object(
        "Event",
        "db",
        reason,
        json!({ "involvedObject": about, "reason": reason, "message": message }),
    )
}

pub fn reasons(finding: &Finding) -> String {
    let links: Vec<_> = finding.chain().iter().map(|link| link.reason.to_string()).collect();
    format!("{:?}: {}", finding.verdict, links.join(" "))
}

/// Those that risk data start with `!`.
fn commands(finding: &Finding) -> Vec<String> {
    let remedies = finding.chain().into_iter().flat_map(|link| &link.remedies);
    remedies.map(|it| format!("{}{}", if it.risks_data { "!" } else { "" }, it.command)).collect()
}
