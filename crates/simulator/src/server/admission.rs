//! What the server adds to a new object, and the updates that it refuses.

use holystone_api::disk::Identity;
use holystone_api::{Kind, names};
use serde_json::{Value, json};

use super::{Refusal, Stored};
use crate::machines::{DISK_ANNOTATION, disk_on};

pub fn fill_in(kind: &Kind, json: &mut Value) {
    let identity = json["metadata"]["annotations"][names::DISK_IDENTITY].as_str();
    // A placeholder of `handback`'s has no class, and leads to no disk.
    if let Some(Ok(identity)) = identity.map(serde_json::from_str::<Identity>)
        && json["spec"]["storageClassName"].is_string()
    {
        let node = json["metadata"]["labels"][names::NODE].as_str().unwrap_or_default();
        json["metadata"]["annotations"][DISK_ANNOTATION] = disk_on(node, &identity.id).into();
    }
    let protection = match kind.name {
        "PersistentVolume" => Some(names::PV_PROTECTION),
        "PersistentVolumeClaim" => Some(names::PVC_PROTECTION),
        "Pod" => None,
        "StatefulSet" => return json["metadata"]["generation"] = 1.into(),
        _ => return,
    };
    // The Job controller's pods have ended when they appear.
    if json["status"]["containerStatuses"].is_null() {
        json["status"] = json!({ "phase": "Pending" });
    }
    if let Some(protection) = protection {
        let mut all = finalizers(json).to_vec();
        all.push(protection.into());
        json["metadata"]["finalizers"] = all.into();
        if json["spec"]["volumeMode"].is_null() {
            json["spec"]["volumeMode"] = "Filesystem".into();
        }
    }
}

pub fn review(old: &Stored, new: &Value) -> Result<(), Refusal> {
    let is_terminating = !old.metadata()["deletionTimestamp"].is_null();
    if is_terminating && finalizers(new).iter().any(|name| !finalizers(&old.json).contains(name)) {
        return Err(Refusal(422, "Invalid"));
    }
    Ok(())
}

fn finalizers(json: &Value) -> &[Value] {
    json["metadata"]["finalizers"].as_array().map_or(&[], Vec::as_slice)
}
