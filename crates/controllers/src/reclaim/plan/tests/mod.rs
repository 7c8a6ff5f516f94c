mod attempts;
mod claims;
mod identities;
mod releases;

use holystone_api::names::{self, RECLAIM, UNDO_PERIOD};
use serde_json::{Value, json};

use crate::reclaim::fixtures::{ERASED, World, affinity, merge, typed};

type Change = fn(&mut World);

fn annotated(annotations: Value) -> Value {
    json!({ "metadata": { "annotations": annotations } })
}

/// Changes that make the volume a provisioned one of policy Delete, held for an hour.
fn cloud_disk() -> Value {
    let annotations = json!({ RECLAIM: null, UNDO_PERIOD: "1h", names::PROVISIONED_BY: "cloud" });
    json!({
        "metadata": { "annotations": annotations, "finalizers": ["external-provisioner.volume.kubernetes.io/finalizer"] },
        "spec": { "local": null, "csi": {}, "persistentVolumeReclaimPolicy": "Delete" },
    })
}

#[track_caller]
fn assert_waits(world: &mut World, words: &str) {
    let wait = world.wait();
    assert!(wait.contains(words), "{wait:?} does not say {words:?}");
}

fn policy(world: &World) -> &Value {
    &world.volume["spec"]["persistentVolumeReclaimPolicy"]
}

fn phase(world: &World) -> &Value {
    &world.volume["status"]["phase"]
}
