//! What the server adds to a new object, and the updates that it refuses.

use holystone_api::{Kind, names};
use serde_json::{Value, json};

use super::{Refusal, Stored};
use crate::Guard;
use crate::actor::Actor;

pub fn fill_in(kind: &Kind, json: &mut Value) {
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

pub fn review(
    by: Actor,
    old: &Stored,
    new: &Value,
    removed_guard: Option<Guard>,
) -> Result<(), Refusal> {
    let is_terminating = !old.metadata()["deletionTimestamp"].is_null();
    if is_terminating && finalizers(new).iter().any(|name| !finalizers(&old.json).contains(name)) {
        return Err(Refusal(422, "Invalid"));
    }
    // The chart's policy, as far as the user tries it.
    let opens = !old.json["spec"]["claimRef"].is_null() && new["spec"]["claimRef"].is_null();
    if opens && by == Actor::User && removed_guard != Some(Guard::AdmissionPolicy) {
        return Err(Refusal(403, "Forbidden"));
    }
    Ok(())
}

fn finalizers(json: &Value) -> &[Value] {
    json["metadata"]["finalizers"].as_array().map_or(&[], Vec::as_slice)
}
