use std::sync::Arc;

use holystone_api::names::*;
use holystone_api::names::{LOST_SINCE, REPLACING};
use holystone_api::{Object, Operation};
use holystone_controllers::reclaim::recycler_name;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::plan::{Plan, plan};
use super::view::View;

const NODE_UID: &str = "0b5e6f1c-1111-2222-3333-444455556666";
const NOW: &str = "2026-01-01T12:00:00Z";

/// One node with one disk on offer. Each object is JSON, and `null` if it does not exist.
#[derive(Clone)]
struct World(Value);

/// A JSON merge patch.
fn merge(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else { return *target = patch.clone() };
    if !target.is_object() {
        *target = json!({});
    }
    for (name, value) in fields {
        match value {
            Value::Null => drop(target.as_object_mut().unwrap().remove(name)),
            _ => merge(&mut target[name], value),
        }
    }
}

impl World {
    fn offered() -> Self {
        let identity = json!({ "kind": "Mount", "id": "fs-1" });
        let owner = format!("{STATIC_PROVISIONER_PREFIX}n1-{}", NODE_UID.replace('1', "9"));
        Self(json!({
            "Node": { "metadata": { "name": "n1", "uid": NODE_UID } },
            "StorageClass": { "metadata": { "name": "fast" }, "reclaimPolicy": "Delete" },
            "PersistentVolume": {
                "metadata": {
                    "name": "pv", "uid": "v1", "labels": { NODE: "n1" }, "finalizers": [ERASE_FINALIZER],
                    "annotations": { PROVISIONED_BY: owner, DISK_IDENTITY: identity.to_string() },
                },
                "spec": { "storageClassName": "fast", "persistentVolumeReclaimPolicy": "Delete", "local": { "path": "/d/a" } },
                "status": { "phase": "Available" },
            },
            "LocalDisk": {
                "metadata": { "name": "disk" },
                "spec": { "node": "n1", "storageClass": "fast", "path": "/d/a", "agentPath": "/d/a", "identity": identity },
                "status": { "state": "Available", "contents": "Offered" },
            },
        }))
    }

    fn bound() -> Self {
        let claim = json!({ "namespace": "db", "name": "data", "uid": "c1" });
        Self::offered()
            .volume(json!({ "spec": { "claimRef": claim }, "status": { "phase": "Bound" } }))
            .with("PersistentVolumeClaim", json!({ "metadata": claim }))
            .disk(json!({ "state": "Bound", "contents": "Used" }))
    }

    fn released() -> Self {
        let released = json!({ "status": { "phase": "Released" } });
        Self::bound().with("PersistentVolumeClaim", Value::Null).volume(released)
    }

    /// The PV is a CSI driver's, and there is no `LocalDisk`.
    fn foreign(self) -> Self {
        let annotations = json!({ PROVISIONED_BY: "csi", DISK_IDENTITY: null });
        let metadata = json!({ "labels": null, "finalizers": [RECLAIM_FINALIZER], "annotations": annotations });
        self.volume(json!({ "metadata": metadata })).with("LocalDisk", Value::Null)
    }

    fn suspended(self) -> Self {
        let retain = json!({ "spec": { "persistentVolumeReclaimPolicy": "Retain" } });
        self.volume(retain).annotated(SUSPENDED_POLICY, r#"{"policy":"Delete"}"#)
    }

    fn claim_deleted(self) -> Self {
        let metadata = json!({ "deletionTimestamp": NOW, "finalizers": [UNDO_FINALIZER] });
        self.with("PersistentVolumeClaim", json!({ "metadata": metadata }))
    }

    fn with(mut self, kind: &str, patch: Value) -> Self {
        merge(&mut self.0, &json!({ kind: patch }));
        self
    }

    fn volume(self, patch: Value) -> Self {
        self.with("PersistentVolume", patch)
    }

    fn annotated(self, name: &str, value: &str) -> Self {
        self.volume(json!({ "metadata": { "annotations": { name: value } } }))
    }

    fn disk(self, status: Value) -> Self {
        self.with("LocalDisk", json!({ "status": status }))
    }

    fn all<T: DeserializeOwned>(&self, kinds: &[&str]) -> Vec<T> {
        let present = kinds.iter().filter_map(|kind| self.0.get(kind));
        present.map(|object| serde_json::from_value(object.clone()).unwrap()).collect()
    }

    fn keyed<T: Object>(&self) -> std::collections::BTreeMap<String, Arc<T>> {
        self.all::<Arc<T>>(&[T::KIND.name]).into_iter().map(|it| (it.key(), it)).collect()
    }

    fn plan(&self) -> Plan {
        let view = View {
            only_node: self.0["only"].as_str().map(str::to_owned),
            volumes: self.all(&["PersistentVolume", "placeholder"]),
            disks: self.all(&["LocalDisk"]),
            claims: self.keyed(),
            classes: self.keyed(),
            nodes: self.keyed(),
            workloads: self.all(&["Pod"]),
            recyclers: self.all(&["Pod"]),
            cleanup_jobs: self.all(&["Job"]),
            sets: self.all(&["StatefulSet"]),
            claim_size_policy: self.all(&["ValidatingAdmissionPolicyBinding"]).pop(),
            paused: self.0["paused"] == true,
        };
        plan(&view, NOW.parse().unwrap())
    }

    /// Applies the first `limit` writes of each plan until none is left.
    fn settle(mut self, limit: usize) -> Value {
        for _ in 0..20 {
            let plan = self.plan();
            assert_eq!(plan.blockers, [""; 0]);
            if plan.steps().next().is_none() {
                return self.0;
            }
            for write in plan.steps().flat_map(|step| &step.writes).take(limit) {
                self = match &write.operation {
                    Operation::Create(body) => self.with("placeholder", body.clone()),
                    Operation::Patch(patch) => self.with(write.target.kind.name, patch.clone()),
                    _ => self.with(write.target.kind.name, Value::Null),
                };
            }
        }
        panic!("it does not settle: {:#?}", self.plan());
    }

    /// The end state, which must be the same if the command is interrupted after every write.
    #[track_caller]
    fn handed_back(self) -> Value {
        let end = self.clone().settle(usize::MAX);
        assert_eq!(self.settle(1), end);
        end
    }
}

fn policy(end: &Value) -> &Value {
    &end["PersistentVolume"]["spec"]["persistentVolumeReclaimPolicy"]
}

fn note(volume: &Value) -> &str {
    volume["metadata"]["annotations"][KEPT].as_str().unwrap_or_default()
}

fn released_at(time: &str) -> String {
    json!({ "volumeUID": "v1", "claimUID": "c1", "releasedAt": time }).to_string()
}

#[test]
fn a_volume_in_service_goes_to_the_present_nodes_provisioner() {
    let overdue = World::released()
        .annotated(UNDO_PERIOD, "1h")
        .annotated(RELEASE, &released_at("2026-01-01T10:00:00Z"));
    let bound = World::bound().annotated(UNDO_PERIOD, "1h").annotated(LOST_SINCE, NOW);
    for world in [World::offered(), bound, World::released(), overdue] {
        let before = world.0["PersistentVolume"]["spec"].clone();
        let end = world.handed_back();
        let (volume, metadata) = (&end["PersistentVolume"], &end["PersistentVolume"]["metadata"]);
        assert_eq!((&volume["spec"], note(volume)), (&before, ""));
        assert_eq!((&metadata["labels"], &metadata["finalizers"]), (&json!({}), &json!([])));
        let owner = format!("{STATIC_PROVISIONER_PREFIX}n1-{NODE_UID}");
        assert_eq!(metadata["annotations"][PROVISIONED_BY], owner);
        assert!(metadata["annotations"][LOST_SINCE].is_null());
        assert!(end["LocalDisk"].is_null() && end["placeholder"].is_null());
    }
}

#[test]
fn an_owner_without_a_uid_stays_so() {
    let owner = format!("{STATIC_PROVISIONER_PREFIX}n1");
    let end = World::offered().annotated(PROVISIONED_BY, &owner).handed_back();
    assert_eq!(end["PersistentVolume"]["metadata"]["annotations"][PROVISIONED_BY], owner);
}

#[test]
fn what_the_agent_would_not_erase_is_retained() {
    let held = World::released().annotated(UNDO_PERIOD, "1h");
    let in_use = json!({ "waiting": { "reason": "InUse", "message": "" } });
    let abandoned = json!({ "metadata": { "annotations": { ABANDONED: "given up" } } });
    let cases = [
        (held.clone(), "held"),
        (held.clone().annotated(RELEASE, &released_at("2026-01-01T11:30:00Z")), "held"),
        (held.volume(json!({ "status": { "phase": "Bound" } })), "held"),
        (World::released().annotated(RELEASE, "{"), "cannot be read"),
        (World::released().with("paused", true.into()), "paused"),
        (World::released().with("StorageClass", Value::Null), "StorageClass is gone"),
        (World::released().with("LocalDisk", Value::Null), "nothing is known"),
        (World::released().with("LocalDisk", abandoned), "given up"),
        (World::released().disk(in_use), "InUse"),
        (World::bound().disk(json!({ "state": "Missing" })), "missing"),
        (World::bound().with("LocalDisk", json!({ "spec": { "cordoned": true } })), "cordoned"),
        (World::bound().annotated(UNDO_PERIOD, "1mo"), "1mo"),
        (World::bound().annotated(RESCUE, ""), "waits to be saved"),
        (World::bound().claim_deleted(), "waits to be saved"),
        (World::offered().annotated(RECLAIM, "Retain"), "is Retain"),
    ];
    for (world, words) in cases {
        let had_disk = world.0["LocalDisk"].is_object();
        let end = world.handed_back();
        assert!(
            policy(&end) == "Retain" && note(&end["PersistentVolume"]).contains(words),
            "{words}: {end}"
        );
        assert_eq!(end["LocalDisk"].is_object(), had_disk, "{words}");
        assert_ne!(end["PersistentVolumeClaim"]["metadata"]["finalizers"], json!([UNDO_FINALIZER]));
    }
}

#[test]
fn an_agents_suspended_policy_comes_back_unless_the_data_is_still_kept() {
    let released = |time| {
        World::released().annotated(UNDO_PERIOD, "1h").annotated(RELEASE, &released_at(time))
    };
    let just_restored = World::bound().volume(json!({ "status": { "phase": "Released" } }));
    let cases = [
        (released("2026-01-01T11:30:00Z"), "Retain"),
        (released("2026-01-01T10:00:00Z"), "Delete"),
        (World::released().annotated(RECLAIM, "Retain"), "Retain"),
        (World::bound(), "Delete"),
        (just_restored, "Retain"),
    ];
    for (world, expected) in cases {
        let end = world.suspended().handed_back();
        assert_eq!(policy(&end), expected, "{end}");
        assert!(end["PersistentVolume"]["metadata"]["annotations"][SUSPENDED_POLICY].is_null());
    }
}

#[test]
fn what_a_claim_was_promised_counts_and_stays_on_the_volume() {
    let (period, retain) =
        (r#"{"claimUID":"c1","undoPeriod":"1h"}"#, r#"{"claimUID":"c1","retain":true}"#);
    let classless = World::bound().with("StorageClass", Value::Null);
    let cases = [
        (World::released(), period, "Retain"),
        (World::released(), "{", "Retain"),
        (classless.clone(), retain, "Retain"),
        (classless.foreign(), retain, "Retain"),
        (World::bound(), period, "Delete"),
    ];
    for (world, promise, expected) in cases {
        let end = world.annotated(PROMISE, promise).handed_back();
        assert_eq!(policy(&end), expected, "{end}");
        assert_eq!(end["PersistentVolume"]["metadata"]["annotations"][PROMISE], promise);
    }
}

#[test]
fn a_claim_that_is_deleted_midway_is_still_saved() {
    let end = World(World::bound().handed_back()).claim_deleted().handed_back();
    assert_eq!(policy(&end), "Retain");
}

#[test]
fn what_the_agent_would_not_offer_is_reserved() {
    let offered = World::offered;
    let owners = json!({ "metadata": { "ownerReferences": [{ "kind": "Node" }] } });
    let decided = json!({ "spec": { "decision": { "action": "Erase" } } });
    for world in [
        offered().disk(json!({ "contents": "Used" })).volume(owners),
        offered().disk(json!({ "availableSince": NOW })),
        offered().disk(json!({ "contents": "Adopted", "reservedFor": { "name": "a" } })),
        offered().disk(json!({ "state": "Missing" })),
        offered().with("LocalDisk", decided),
        offered().with("LocalDisk", Value::Null),
    ] {
        let end = world.handed_back();
        let (volume, disk) = (&end["PersistentVolume"], &end["LocalDisk"]);
        assert_eq!(volume["spec"]["claimRef"]["namespace"], RESERVED_NAMESPACE, "{end}");
        assert!(volume["metadata"]["ownerReferences"][0].is_null());
        assert!(disk["status"]["contents"] != "Offered" && disk["spec"]["decision"].is_null());
    }
}

#[test]
fn a_dirty_disk_with_no_lasting_pv_gets_a_placeholder() {
    let bare = World::offered().volume(Value::Null);
    let erasure = json!({ "method": "zero", "startedAt": NOW, "ordered": true, "destroyed": true });
    let deleted = json!({ "metadata": { "deletionTimestamp": NOW } });
    for world in [
        bare.clone(),
        bare.clone().disk(json!({ "state": "Quarantined", "contents": "Unexplained" })),
        bare.clone().disk(json!({ "state": "Erasing", "contents": "Used", "erasure": erasure })),
        bare.clone()
            .disk(json!({ "state": "Missing", "contents": "Clean" }))
            .with("Node", Value::Null),
        World::bound().volume(deleted.clone()),
        World::released().volume(deleted),
    ] {
        let end = world.handed_back();
        let placeholder = &end["placeholder"];
        assert_eq!(
            placeholder["metadata"]["name"],
            holystone_api::static_provisioner::candidate_names("a", "n1", "fast")[0]
        );
        assert_eq!(placeholder["spec"]["local"]["path"], "/d/a");
        assert_eq!(placeholder["spec"]["claimRef"]["namespace"], RESERVED_NAMESPACE);
        assert!(end["LocalDisk"].is_object() && end["LocalDisk"]["status"]["erasure"].is_null());
    }
    let clean = bare.disk(json!({ "contents": "Clean" })).handed_back();
    assert!(clean["placeholder"].is_null() && clean["LocalDisk"].is_null());
}

#[test]
fn a_placeholder_takes_the_longer_name_while_the_deleted_pv_has_the_short_one() {
    let [short, long] = holystone_api::static_provisioner::candidate_names("a", "n1", "fast");
    let deleted = json!({ "metadata": { "name": short, "deletionTimestamp": NOW } });
    assert_eq!(
        World::bound().volume(deleted).handed_back()["placeholder"]["metadata"]["name"],
        long
    );
}

#[test]
fn another_provisioners_policy_comes_back_only_where_it_destroys_nothing() {
    let stale_phase = json!({ "status": { "phase": "Released" } });
    let cases = [
        (World::bound().foreign(), "Delete"),
        (World::bound().foreign().suspended(), "Delete"),
        (World::offered().foreign().suspended(), "Delete"),
        (World::bound().foreign().suspended().volume(stale_phase), "Retain"),
        (World::released().foreign().suspended(), "Retain"),
        (World::bound().foreign().claim_deleted(), "Retain"),
        (World::bound().foreign().annotated(RECLAIM, "Retain"), "Retain"),
        (World::bound().foreign().annotated(RECLAIM, "Retian"), "Retain"),
        (World::bound().foreign().annotated(WAS_RETAIN, "true"), "Retain"),
        (World::bound().foreign().suspended().annotated(WAS_RETAIN, "true"), "Retain"),
    ];
    for (world, expected) in cases {
        let end = world.handed_back();
        let metadata = &end["PersistentVolume"]["metadata"];
        assert_eq!(policy(&end), expected, "{end}");
        assert!(
            metadata["finalizers"] == json!([])
                && metadata["annotations"][SUSPENDED_POLICY].is_null()
        );
    }
}

fn recycling(phase: &str) -> World {
    let metadata = json!({ "namespace": "db", "name": recycler_name("pv"), "annotations": { RECYCLES: "pv" } });
    let pod =
        json!({ "metadata": metadata, "spec": { "nodeName": "n1" }, "status": { "phase": phase } });
    World::bound()
        .foreign()
        .suspended()
        .volume(json!({ "spec": { "claimRef": { "name": recycler_name("pv") } } }))
        .with("PersistentVolumeClaim", json!({ "metadata": metadata }))
        .with("Pod", pod)
        .with("Pod", json!({ "metadata": { "labels": { ATTEMPT: "1" }, "finalizers": [RECYCLER_FINALIZER] } }))
}

#[test]
fn a_finished_recycler_goes_but_a_claim_that_imitates_its_claim_stays() {
    let state =
        json!({ "volumeUID": "v1", "claim": { "uid": "c0" }, "attempt": { "claimUID": "c1" } });
    let end = recycling("Failed").annotated(RECYCLING, &state.to_string()).handed_back();
    assert!(end["Pod"].is_null() && end["PersistentVolumeClaim"].is_null());
    assert!(policy(&end) == "Retain" && note(&end["PersistentVolume"]).contains("partly erased"));
    assert!(recycling("Failed").handed_back()["PersistentVolumeClaim"].is_object());
}

#[test]
fn what_would_mislead_or_refuse_is_removed() {
    let job = json!({ "metadata": { "labels": { "pv": "pv" } }, "status": { "succeeded": 1 } });
    let end = World::released()
        .with("Job", job)
        .with("StatefulSet", json!({ "metadata": { "annotations": { REPLACING: "{}" } } }))
        .with("ValidatingAdmissionPolicyBinding", json!({ "metadata": {} }))
        .handed_back();
    assert!(end["Job"].is_null() && end["ValidatingAdmissionPolicyBinding"].is_null());
    assert_eq!(end["StatefulSet"]["metadata"]["annotations"], json!({}));
}

#[test]
fn an_admin_is_not_told_to_wait_for_a_job_whose_volume_is_bound_again() {
    let job = json!({ "metadata": { "labels": { "pv": "pv" } } });
    let bound = json!({ "status": { "phase": "Bound" } });
    let blockers =
        World::released().with("Job", job).with("PersistentVolume", bound).plan().blockers;
    assert!(matches!(&blockers[..], [only] if only.contains("delete the Job now")), "{blockers:?}");
}

#[test]
fn whatever_of_holystone_runs_is_in_the_way() {
    let pod = |container: Value| {
        World::offered()
            .with("Pod", json!({ "spec": { "nodeName": "n1", "containers": [container] } }))
    };
    let agent = pod(json!({ "command": ["/usr/local/bin/holystone", "agent"] }));
    let controller = pod(json!({ "image": "team/holystone:1", "args": ["controller"] }));
    let cases = [
        (agent.clone(), true),
        (agent.clone().with("only", "n1".into()), true),
        (agent.clone().with("only", "n2".into()), false),
        (agent.with("Pod", json!({ "status": { "phase": "Failed" } })), false),
        (controller.clone(), true),
        (controller.with("only", "n1".into()), false),
        (pod(json!({ "command": ["holystone", "erase"] })), true),
        (pod(json!({ "command": ["holystone", "handback"] })), false),
        (pod(json!({ "image": "consul", "args": ["agent"] })), false),
        (recycling("Running"), true),
        (World::released().with("Job", json!({ "metadata": { "labels": { "pv": "pv" } } })), true),
    ];
    for (world, blocks) in cases {
        assert_eq!(world.plan().blockers.len(), usize::from(blocks), "{}", world.0["Pod"]);
    }
}

#[test]
fn one_nodes_handback_leaves_the_rest_alone() {
    for world in [World::bound().claim_deleted(), World::released().foreign().suspended()] {
        assert_eq!(world.with("only", "n2".into()).plan().steps().count(), 0);
    }
    assert_eq!(
        policy(&World::bound().claim_deleted().with("only", "n1".into()).handed_back()),
        "Retain"
    );
}

#[test]
fn a_plain_folder_goes_to_local_path_provisioner_and_is_retained_while_it_is_held() {
    let handed_back = |world: World| {
        let identity = holystone_api::local_path::Folder::identity("pv");
        let world = world
            .annotated(PROVISIONED_BY, holystone_api::local_path::PROVISIONER)
            .annotated(holystone_api::names::LOCAL_PATH, r#"{"provisioner":"lp"}"#)
            .with("LocalDisk", json!({ "spec": { "identity": identity } }));
        let end = world.handed_back();
        let metadata = &end["PersistentVolume"]["metadata"];
        assert_eq!(metadata["annotations"][PROVISIONED_BY], "lp");
        assert!(metadata["labels"][NODE].is_null() && end["LocalDisk"].is_null(), "{end}");
        policy(&end).clone()
    };
    assert_eq!(handed_back(World::bound()), "Delete");
    assert_eq!(handed_back(World::released()), "Delete");
    assert_eq!(
        handed_back(World::released().annotated(holystone_api::names::UNDO_PERIOD, "1h")),
        "Retain"
    );
}
