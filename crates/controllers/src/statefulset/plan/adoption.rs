//! Which pods and revisions a set adopts, and which pods it releases.

use holystone_api::{Object, OwnerReference, Write};
use serde_json::json;

use super::View;

pub fn writes(view: &View) -> Vec<Write> {
    let set = &*view.set;
    let mut writes = Vec::new();
    for revision in &view.revisions {
        let labels = &revision.metadata.labels;
        if revision.metadata.controller().is_none() && set.spec.selector.matches(labels) {
            writes.push(set_owners(&**revision, &adopted(&**revision, set)));
        }
    }
    for pod in view.pods.iter().map(|pod| &**pod) {
        let orphan = pod.metadata.controller().is_none() && !pod.metadata.is_terminating();
        if orphan && set.selects(pod) {
            writes.push(set_owners(pod, &adopted(pod, set)));
        } else if set.controls(pod) && !set.selects(pod) {
            writes.push(set_owners(pod, &owners_besides(pod, set)));
        }
    }
    writes
}

pub fn controller_reference<T: Object>(owner: &T) -> OwnerReference {
    OwnerReference {
        api_version: T::KIND.api_version.into(),
        kind: T::KIND.name.into(),
        name: owner.name().into(),
        uid: owner.meta().uid.clone(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    }
}

pub fn set_owners(object: &impl Object, owners: &[OwnerReference]) -> Write {
    Write::patch(object, json!({ "metadata": { "ownerReferences": owners } }))
}

fn adopted(object: &impl Object, owner: &impl Object) -> Vec<OwnerReference> {
    let mut owners = owners_besides(object, owner);
    owners.push(controller_reference(owner));
    owners
}

fn owners_besides(object: &impl Object, owner: &impl Object) -> Vec<OwnerReference> {
    let owners = object.meta().owner_references.iter();
    owners.filter(|other| other.uid != owner.meta().uid).cloned().collect()
}
