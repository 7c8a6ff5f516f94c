//! Builds a set's pods and claims, and repairs a pod that no longer matches the set.

use holystone_api::kubernetes::{Claim, Pod};
use holystone_api::{Object, Operation, Write};
use serde_json::{Map, Value, json};

use super::adoption::controller_reference;
use super::{Revision, retention};
use crate::statefulset::{
    ClaimTemplate, Ordinal, POD_INDEX_LABEL, POD_NAME_LABEL, REVISION_LABEL, StatefulSet,
};

pub fn create_pod(set: &StatefulSet, ordinal: Ordinal, revision: &Revision) -> Write {
    let name = set.pod_name(ordinal);
    let mut template = fields(revision.template.to_json());
    let mut metadata = take_fields(&mut template, "metadata");
    let mut labels = take_fields(&mut metadata, "labels");
    labels.extend(identity_labels(set, ordinal));
    labels.insert(REVISION_LABEL.into(), revision.name().into());
    metadata.retain(|field, _| field == "annotations" || field == "finalizers");
    metadata.extend(fields(json!({
        "namespace": set.metadata.namespace,
        "name": name,
        "generateName": format!("{}-", set.name()),
        "labels": labels,
        "ownerReferences": [controller_reference(set)],
    })));

    let mut spec = take_fields(&mut template, "spec");
    let templates = &set.spec.volume_claim_templates;
    let own = spec.get("volumes").and_then(Value::as_array).into_iter().flatten();
    let own = own.filter(|volume| templates.iter().all(|claim| volume["name"] != claim.name()));
    let claimed = templates.iter().map(|template| claim_volume(set, template, ordinal));
    let volumes: Value = claimed.chain(own.cloned()).collect();
    spec.insert("volumes".into(), volumes);
    spec.insert("hostname".into(), name.into());
    spec.insert("subdomain".into(), set.spec.service_name.as_str().into());
    Write::create(Pod::KIND, json!({ "metadata": metadata, "spec": spec }))
}

pub fn create_claim(set: &StatefulSet, template: &ClaimTemplate, ordinal: Ordinal) -> Write {
    let mut metadata = template.metadata.clone();
    let mut labels = take_fields(&mut metadata, "labels");
    labels.extend(fields(json!(set.spec.selector.match_labels)));
    let owners = metadata.remove("ownerReferences").map(serde_json::from_value);
    let owners = retention::first_owners(set, owners.and_then(Result::ok).unwrap_or_default());
    metadata.extend(fields(json!({
        "namespace": set.metadata.namespace,
        "name": set.claim_name(template, ordinal),
        "labels": labels,
        "ownerReferences": owners,
    })));
    Write::create(Claim::KIND, json!({ "metadata": metadata, "spec": template.spec }))
}

/// Whether the pod has a volume for each of its claims.
pub fn storage_matches(set: &StatefulSet, pod: &Pod, ordinal: Ordinal) -> bool {
    set.spec.volume_claim_templates.iter().all(|template| {
        let volume = pod.spec.volumes.iter().find(|volume| volume.name == template.name());
        let source = volume.and_then(|volume| volume.persistent_volume_claim.as_ref());
        source.is_some_and(|source| source.claim_name == set.claim_name(template, ordinal))
    })
}

/// Corrects the pod's labels and volumes. The API server refuses a change of volumes, and that error alerts
/// the set's owner, who must decide whether the pod holds data elsewhere.
pub fn repair(set: &StatefulSet, pod: &Pod, ordinal: Ordinal) -> Option<Write> {
    let mut patch = Map::new();
    if pod.metadata.label(POD_NAME_LABEL) != Some(pod.name()) {
        patch.insert("metadata".into(), json!({ "labels": identity_labels(set, ordinal) }));
    }
    if !storage_matches(set, pod, ordinal) {
        let volumes = set.spec.volume_claim_templates.iter().map(|template| {
            let mut volume = fields(claim_volume(set, template, ordinal));
            volume.insert("$retainKeys".into(), json!(["name", "persistentVolumeClaim"]));
            volume
        });
        patch.insert("spec".into(), json!({ "volumes": volumes.collect::<Vec<_>>() }));
    }
    (!patch.is_empty()).then(|| Write::guarded(pod, Operation::StrategicPatch(patch.into())))
}

fn identity_labels(set: &StatefulSet, ordinal: Ordinal) -> Map<String, Value> {
    fields(json!({ POD_NAME_LABEL: set.pod_name(ordinal), POD_INDEX_LABEL: ordinal.to_string() }))
}

fn claim_volume(set: &StatefulSet, template: &ClaimTemplate, ordinal: Ordinal) -> Value {
    let source = json!({ "claimName": set.claim_name(template, ordinal) });
    json!({ "name": template.name(), "persistentVolumeClaim": source })
}

fn fields(object: Value) -> Map<String, Value> {
    match object {
        Value::Object(fields) => fields,
        _ => Map::new(),
    }
}

fn take_fields(object: &mut Map<String, Value>, name: &str) -> Map<String, Value> {
    fields(object.remove(name).unwrap_or_default())
}
