use holystone_api::Meta;
use holystone_api::disk::LocalDisk;
use holystone_api::moves::{MovedVolume, Pass, Stage};
use holystone_api::names::{self, MOVE_FINALIZER, MOVING};
use holystone_api::reason::Reason;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::plan::plan;
use super::view::{View, VolumeView};
use crate::reclaim::Flags;
use crate::statefulset::POD_NAME_LABEL;

const NOW: &str = "2027-01-01T00:00:00Z";

fn parse<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

fn claim(uid: &str, volume: &str, is_deleted: bool) -> Value {
    let metadata = json!({
        "namespace": "db", "name": "data", "uid": uid, "finalizers": [MOVE_FINALIZER], "deletionTimestamp": is_deleted.then_some(NOW),
    });
    json!({ "metadata": metadata, "spec": { "volumeName": volume }, "status": { "phase": "Bound" } })
}

/// Its pods have stopped, and its last pass has ended.
fn checked() -> View {
    let volume = |name: &str, claim: Value, notes: Value| {
        let metadata =
            json!({ "name": name, "labels": { names::NODE: name }, "annotations": notes });
        Some(parse(
            json!({ "metadata": metadata, "spec": { "claimRef": claim }, "status": { "phase": "Bound" } }),
        ))
    };
    let node = |name| {
        Some(parse(
            json!({ "metadata": { "name": name }, "status": { "conditions": [{ "type": "Ready", "status": "True" }] } }),
        ))
    };
    let old = json!({ "namespace": "db", "name": "data", "uid": "old" });
    let moved = MovedVolume {
        claim: parse(old.clone()),
        source: "source".into(),
        target: "target".into(),
        temporary_claim_uid: "temporary".into(),
        successor: json!({ "metadata": { "namespace": "db", "name": "data" } }).to_string(),
        ..MovedVolume::default()
    };
    let status = json!({
        "stage": "Checking", "since": NOW, "namespaceUID": "db", "sourceNode": "a", "targetNode": "b", "hasStoppedPods": true,
        "volumes": [moved], "source": { "address": "a:1" }, "target": { "copied": "Last" },
    });
    let mut view = View {
        current: parse(
            json!({ "metadata": { "name": "m" }, "spec": { "namespace": "db", "claims": ["data"] }, "status": status }),
        ),
        namespace: Some(parse(json!({ "metadata": { "uid": "db" } }))),
        volumes: vec![VolumeView {
            source: volume(
                "source",
                old,
                json!({ MOVING: "m", names::RESCUE: "", names::UNDO_PERIOD: "forever" }),
            ),
            temporary_claim: Some(parse(claim("temporary", "target", false))),
            target: volume(
                "target",
                json!({ "namespace": "own", "name": "move", "uid": "temporary" }),
                json!({}),
            ),
            ..VolumeView::default()
        }],
        source_node: node("a"),
        target_node: node("b"),
        ..View::default()
    };
    set_claim(&mut view, claim("old", "source", true));
    view
}

fn set_claim(view: &mut View, claim: Value) {
    view.volumes[0].claim = Some((parse(claim.clone()), parse(claim)));
}

/// Its writes, or else why it waits.
fn next(stage: Stage, change: impl FnOnce(&mut View)) -> String {
    let mut view = checked();
    view.current.status.stage = stage;
    change(&mut view);
    let plan = plan(&view, &Flags::default(), NOW.parse::<Timestamp>().unwrap());
    let writes: Vec<_> =
        plan.writes.iter().map(|write| format!("{write} {}", write.body())).collect();
    writes.join("\n") + &plan.waiting.map(|wait| wait.reason).unwrap_or_default()
}

#[test]
fn it_switches_only_after_the_last_pass_with_both_copies_in_place() {
    assert!(next(Stage::Checking, |_| {}).contains(r#""stage":"Switching""#));
    assert!(
        next(Stage::Checking, |view| view.source_node = None).contains(r#""stage":"Switching""#)
    );
    let waits: [fn(&mut View); 2] = [
        |view| view.current.status.target.copied = Some(Pass::First),
        |view| view.current.status.target.is_writing = true,
    ];
    for change in waits {
        assert!(!next(Stage::Checking, change).contains("stage"));
    }
    let cancels: [fn(&mut View); 6] = [
        |view| view.current.metadata.deletion_timestamp = NOW.parse().ok(),
        |view| view.target_node = Some(parse(json!({}))),
        |view| view.namespace = Some(parse(json!({ "metadata": { "uid": "another" } }))),
        |view| view.volumes[0].target = None,
        |view| view.volumes[0].temporary_claim = None,
        |view| set_claim(view, claim("another", "source", false)),
    ];
    for change in cancels {
        assert!(next(Stage::Checking, change).contains(r#""stage":"Cancelling""#));
    }
}

#[test]
fn the_claim_is_made_again_for_one_volume_and_never_in_another_tenants_namespace() {
    assert!(next(Stage::Switching, |_| {}).contains(r#""volumeName":"target""#));
    assert!(next(Stage::Cancelling, |_| {}).contains(r#""volumeName":"source""#));
    assert!(
        next(Stage::Switching, |view| view.volumes[0].target = None)
            .contains(r#""volumeName":"source""#)
    );
    for stage in [Stage::Switching, Stage::Cancelling] {
        assert!(
            !next(stage, |view| view.namespace =
                Some(parse(json!({ "metadata": { "uid": "another" } }))))
            .contains("create")
        );
        assert_eq!(
            next(stage, |view| set_claim(view, claim("rival", "empty", false))),
            "NameTaken"
        );
    }
}

#[test]
fn the_old_volume_stays_held_while_the_new_one_is_out_of_reach() {
    let switched = |view: &mut View| {
        set_claim(view, claim("new", "target", false));
        let target = view.volumes[0].target.as_mut().unwrap();
        target.spec.claim_ref =
            Some(parse(json!({ "namespace": "db", "name": "data", "uid": "new" })));
        target.metadata.annotations.insert(names::RESTORED_TO.into(), "new".into());
    };
    assert_eq!(next(Stage::Switching, switched), "AwaitingAgent");
    let with_disk = |view: &mut View, state: &str| {
        switched(view);
        let spec = json!({ "node": "b", "storageClass": "", "path": "", "agentPath": "", "identity": { "kind": "Mount", "id": "" } });
        let status = json!({ "state": state, "claim": { "uid": "new" } });
        view.volumes[0].disk =
            Some(parse(json!({ "metadata": { "name": "b-1" }, "spec": spec, "status": status })));
    };
    let mut missing = checked();
    missing.current.status.stage = Stage::Switching;
    with_disk(&mut missing, "Missing");
    let wait = plan(&missing, &Flags::default(), NOW.parse().unwrap()).waiting.unwrap();
    assert!(wait.message.ends_with("holystone why disk/b-1"), "{wait:?}");
    let confirmed = next(Stage::Switching, |view| with_disk(view, "Bound"));
    assert!(confirmed.contains(names::RESCUE), "{confirmed}");
    let without_node = next(Stage::Switching, |view| {
        switched(view);
        view.target_node = None;
    });
    assert!(
        without_node.contains(MOVING) && !without_node.contains(names::RESCUE),
        "{without_node}"
    );
}

#[test]
fn a_cancelled_move_touches_no_other_moves_claim_and_releases_nothing_that_is_written() {
    let anothers = |view: &mut View| {
        drop(
            view.volumes[0]
                .source
                .as_mut()
                .unwrap()
                .metadata
                .annotations
                .insert(MOVING.into(), "other".into()),
        )
    };
    assert!(next(Stage::Cancelling, anothers).starts_with("delete"));
    let while_written = next(Stage::Cancelling, |view| {
        anothers(view);
        view.current.status.target.is_writing = true;
    });
    assert_eq!(while_written, "AwaitingAgent");
}

#[test]
fn the_old_volumes_own_protection_goes_with_the_data() {
    let handed_over = next(Stage::Switching, |view| {
        set_claim(view, claim("new", "target", false));
        view.volumes[0]
            .source
            .as_mut()
            .unwrap()
            .metadata
            .annotations
            .insert(names::RESCUE.into(), "30d".into());
    });
    assert!(handed_over.contains(r#"undo-period":"30d""#), "{handed_over}");
}

#[test]
fn a_deleted_claim_of_the_same_name_is_not_kept_by_the_stopped_pods() {
    let freed = next(Stage::Switching, |view| {
        let mut rival = claim("rival", "", true);
        rival["metadata"]["finalizers"] = json!([names::PVC_PROTECTION]);
        set_claim(view, rival);
        view.pods.clear();
    });
    assert!(
        freed.starts_with("patch PersistentVolumeClaim") && freed.contains("finalizers"),
        "{freed}"
    );
}

#[test]
fn deleting_a_temporary_claim_cancels_a_move_that_is_still_placing() {
    let cancelled = next(Stage::Placing, |view| {
        view.volumes[0].temporary_claim = Some(parse(claim("temporary", "", true)));
    });
    assert!(cancelled.contains("temporary claim, was deleted"), "{cancelled}");
}

#[test]
fn a_pending_pod_has_ended_before_the_claim_that_its_set_made_goes() {
    let with_pod = |metadata: Value, phase: &str| {
        next(Stage::Switching, |view| {
            set_claim(view, claim("rival", "", false));
            let volumes = json!([{ "persistentVolumeClaim": { "claimName": "data" } }]);
            let mut pod = json!({ "metadata": metadata, "spec": { "volumes": volumes }, "status": { "phase": phase } });
            pod["metadata"]["labels"] = json!({ POD_NAME_LABEL: "db-0" });
            view.pods = vec![parse(pod)];
        })
    };
    let deleted = json!({ "finalizers": [MOVE_FINALIZER], "deletionTimestamp": NOW });
    assert!(with_pod(json!({}), "Pending").contains(MOVE_FINALIZER));
    let kept = with_pod(json!({ "finalizers": [MOVE_FINALIZER] }), "Pending");
    assert!(kept.starts_with("delete Pod") && !kept.contains("PersistentVolumeClaim"), "{kept}");
    let pending = with_pod(deleted.clone(), "Pending");
    assert!(pending.contains("Failed") && !pending.contains("PersistentVolumeClaim"), "{pending}");
    assert!(with_pod(deleted, "Failed").starts_with("delete PersistentVolumeClaim"));
}

#[test]
fn a_move_sets_its_marks_before_it_is_cancelled_unless_they_are_refused() {
    let unmarked = |view: &mut View| {
        view.current.metadata.deletion_timestamp = NOW.parse().ok();
        view.volumes[0].source.as_mut().unwrap().metadata.annotations.remove(MOVING);
    };
    assert!(next(Stage::Placing, unmarked).starts_with("patch PersistentVolume source"));
    let refused = next(Stage::Placing, |view| {
        unmarked(view);
        view.current.status.waiting = Some(Reason::Refused.wait("by a webhook"));
    });
    assert!(refused.starts_with("patch VolumeMove") && refused.contains("Cancelling"), "{refused}");
}

/// Cancelled, with nothing left but the released copy.
fn with_released_copy(change: impl FnOnce(&mut View)) -> String {
    next(Stage::Cancelling, |view| {
        let seen = &mut view.volumes[0];
        seen.source.as_mut().unwrap().metadata.annotations.remove(MOVING);
        seen.target.as_mut().unwrap().status.phase = parse(json!("Released"));
        seen.temporary_claim = None;
        change(view);
    })
}

#[test]
fn a_cancelled_moves_copy_is_held_if_its_source_may_be_lost() {
    let doubts: [fn(&mut View); 4] = [
        |view| view.source_node = None,
        |view| view.volumes[0].source = None,
        |view| view.current.status.target.failures = 8,
        |view| {
            let identity = json!({ "kind": "Mount", "id": "fs:1", "weak": false });
            let spec = json!({ "node": "a", "storageClass": "fast", "path": "/a", "agentPath": "/a", "identity": identity });
            let disk = json!({ "metadata": {}, "spec": spec, "status": { "state": "Missing" } });
            view.volumes[0].disk = Some(parse::<LocalDisk>(disk).into());
        },
    ];
    for doubt in doubts {
        let held = with_released_copy(|view| {
            view.current.status.has_stopped_pods = false;
            view.volumes[0].claim = None;
            doubt(view);
        });
        assert!(held.starts_with("patch PersistentVolume target"), "{held}");
        assert!(held.contains("forever") && !held.contains(names::RELEASE), "{held}");
    }
}

#[test]
fn a_cancelled_move_has_only_its_own_copy_erased() {
    let erased = with_released_copy(|_| {});
    assert!(erased.contains(names::RELEASE), "{erased}");
    assert!(erased.contains(&format!(r#""{}":"Delete""#, names::RECLAIM)), "{erased}");
    let spared: [fn(&mut Meta); 2] = [
        |target| target.labels.clear(),
        |target| _ = target.annotations.insert(names::UNDO_PERIOD.into(), "forever".into()),
    ];
    for change in spared {
        let end = with_released_copy(|view| {
            change(&mut view.volumes[0].target.as_mut().unwrap().metadata);
        });
        assert!(end.contains(r#""stage":"Cancelled""#), "{end}");
    }
}

#[test]
fn the_last_pass_waits_until_the_pods_have_ended() {
    let with_pod = |phase: &str| {
        next(Stage::Stopping, |view| {
            let metadata = json!({ "finalizers": [MOVE_FINALIZER], "deletionTimestamp": NOW });
            let pod = json!({ "metadata": metadata, "spec": { "nodeName": "a" }, "status": { "phase": phase } });
            view.pods = vec![parse(pod)];
        })
    };
    assert_eq!(with_pod("Running"), "AwaitingPodEnd");
    assert!(with_pod("Succeeded").contains(r#""stage":"Checking""#));
}

#[test]
fn the_claim_is_deleted_only_in_the_version_that_was_read() {
    let stopping = next(Stage::Stopping, |view| set_claim(view, claim("old", "source", false)));
    assert!(
        stopping.starts_with("delete PersistentVolumeClaim")
            && stopping.contains("resourceVersion"),
        "{stopping}"
    );
}
