//! Finds the new volumes. The scheduler does that for a placeholder: a pod that may run where the tenant's pod may.
//!
//! The placeholder ends at once. By then the kubelet has formatted the volumes, and shown that they can be mounted.

use holystone_api::kubernetes::{Claim, Pod};
use holystone_api::moves::{MovedVolume, VolumeMove};
use holystone_api::{Object, Write};
use serde_json::{Value, json};

use super::view::{View, VolumeView};
use crate::reclaim::Flags;
use crate::statefulset::POD_NAME_LABEL;

pub fn temporary_claim(
    view: &View,
    position: usize,
    moved: &MovedVolume,
    old: &VolumeView,
) -> Option<Write> {
    let (claim, whole) = old.claim.as_ref()?;
    let metadata = metadata(view, &view.temporary_claim_name(position));
    let spec = json!({
        "accessModes": claim.spec.access_modes,
        "volumeMode": old.source.as_ref()?.spec.volume_mode,
        "storageClassName": moved.class,
        "resources": { "requests": { "storage": moved.bytes.to_string() } },
        "selector": view.current.spec.class.is_none().then_some(&whole.spec["selector"]),
    });
    Some(Write::create(Claim::KIND, json!({ "metadata": metadata, "spec": spec })))
}

/// Of the tenant's pod it takes only what the scheduler reads.
pub fn placeholder(view: &View, flags: &Flags) -> Write {
    let tenants = &view.example_pod["spec"];
    let (mut volumes, mut mounts, mut devices) = (Vec::new(), Vec::new(), Vec::new());
    for (position, old) in view.volumes.iter().enumerate() {
        let name = view.temporary_claim_name(position);
        volumes.push(json!({ "name": name, "persistentVolumeClaim": { "claimName": name } }));
        if old.source.as_ref().is_some_and(|source| source.spec.volume_mode == "Block") {
            devices.push(json!({ "name": name, "devicePath": format!("/{name}") }));
        } else {
            mounts.push(json!({ "name": name, "mountPath": format!("/{name}") }));
        }
    }
    let container = |name: String, resources: &Value| {
        json!({
            "name": name, "image": flags.recycler_image, "command": ["holystone", "--version"], "resources": resources,
            "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } },
        })
    };
    let mut first = container("volumes".into(), &Value::Null);
    (first["volumeMounts"], first["volumeDevices"]) = (json!(mounts), json!(devices));
    let mut containers = vec![first];
    // On its own node the tenant's pod has its room already.
    if !stays(view) {
        for (position, theirs) in tenants["containers"].as_array().into_iter().flatten().enumerate()
        {
            let [cpu, memory] = ["cpu", "memory"].map(|name| {
                theirs["resources"]["requests"].get(name).cloned().unwrap_or("0".into())
            });
            containers.push(container(
                format!("room-{position}"),
                &json!({ "requests": { "cpu": cpu, "memory": memory } }),
            ));
        }
    }
    let spec = json!({
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "imagePullSecrets": flags.image_pull_secrets(),
        "nodeSelector": tenants["nodeSelector"],
        "tolerations": tenants["tolerations"],
        "affinity": affinity(view),
        "containers": containers,
        "volumes": volumes,
    });
    let metadata = metadata(view, &view.current.placeholder_name());
    Write::create(Pod::KIND, json!({ "metadata": metadata, "spec": spec }))
}

fn metadata(view: &View, name: &str) -> Value {
    let (kind, current) = (VolumeMove::KIND, &view.current.metadata);
    let owner = json!({ "apiVersion": kind.api_version, "kind": kind.name, "name": current.name, "uid": current.uid });
    json!({ "namespace": view.own_namespace, "name": name, "ownerReferences": [owner] })
}

fn stays(view: &View) -> bool {
    view.current.spec.to.as_ref() == Some(&view.current.status.source_node)
}

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn affinity(view: &View) -> Value {
    let (spec, theirs) = (&view.current.spec, &view.example_pod["spec"]["affinity"]);
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let (operator, node) = match &spec.to {
        Some(node) => ("In", node),
        None => ("NotIn", &view.current.status.source_node),
    };
    let mut terms = list(&theirs["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]);
    terms.extend(terms.is_empty().then(|| json!({})));
    for term in &mut terms {
        let own = json!({ "key": "metadata.name", "operator": operator, "values": [node] });
        term["matchFields"] = json!([list(&term["matchFields"]), vec![own]].concat());
    }
    let mut affinity = json!({ "nodeAffinity": { REQUIRED: { "nodeSelectorTerms": terms } } });
    for kind in ["podAffinity", "podAntiAffinity"].into_iter().filter(|_| !stays(view)) {
        let mut terms = list(&theirs[kind][REQUIRED]);
        for term in &mut terms {
            if list(&term["namespaces"]).is_empty() && term["namespaceSelector"].is_null() {
                term["namespaces"] = json!([spec.namespace]);
            }
            // The API server has put these into the selector already.
            (term["matchLabelKeys"], term["mismatchLabelKeys"]) = (Value::Null, Value::Null);
            // The pod that is moved does not keep its successor out of its zone.
            let name = &view.example_pod["metadata"]["labels"][POD_NAME_LABEL];
            if kind == "podAntiAffinity" && name.is_string() && term["labelSelector"].is_object() {
                let others =
                    json!({ "key": POD_NAME_LABEL, "operator": "NotIn", "values": [name] });
                let expressions = &mut term["labelSelector"]["matchExpressions"];
                *expressions = json!([list(expressions), vec![others]].concat());
            }
        }
        affinity[kind] = json!({ REQUIRED: terms });
    }
    affinity
}
