//! From the start of an attempt to a volume that is offered, removed or Failed.

use holystone_api::Wait;
use holystone_api::release::ReleaseState;

use super::*;
use crate::reclaim::plan::after_error;
use crate::reclaim::{Template, plan, recycler_name};

const FAILED: &str =
    r#"{"outcome":"failed","kind":"Io","message":"disk on fire","destroyed":true}"#;

fn erasing(changes: Value) -> World {
    let mut world = World::released(changes);
    world.settle();
    world.start_pod();
    world
}

fn release(world: &World) -> ReleaseState {
    ReleaseState::stored(&typed(&world.volume).unwrap()).unwrap().unwrap()
}

#[test]
fn the_volume_opens_only_after_its_pod_and_claim_are_gone_and_the_run_is_recorded() {
    let mut world = erasing(json!({}));
    assert_waits(&mut world, "Erasing");
    world.end_pod("Succeeded", ERASED);
    while !world.volume["spec"]["claimRef"].is_null() {
        assert!(world.volume["spec"]["claimRef"]["uid"].is_string());
        // One write of each plan, as if it crashed each time. A record that is repeated meets the first.
        let writes = plan(&world.view(), world.now).writes;
        world.apply(&writes[world.records.len().min(writes.len() - 1)]);
    }
    assert!(world.pod.is_null() && world.temporary_claim.is_null());
    assert_eq!(
        (&world.records[0]["outcome"], &world.records[0]["claim"]["uid"]),
        (&json!("Erased"), &json!("c1"))
    );
    assert!(world.volume["metadata"]["annotations"].get(names::RECYCLING).is_none());
}

#[test]
fn delete_removes_the_volume_only_after_erasing_it_even_if_it_was_deleted_first() {
    for deleted in [None, Some("2026-01-01T00:00:00Z")] {
        let metadata = json!({
            "annotations": { RECLAIM: "Delete" }, "deletionTimestamp": deleted, "finalizers": [names::RECLAIM_FINALIZER],
        });
        let mut world = erasing(json!({ "metadata": metadata }));
        world.end_pod("Succeeded", ERASED);
        world.settle();
        assert_eq!((&world.volume, world.records.len()), (&Value::Null, 1));
    }
}

#[test]
fn failures_back_off_then_fail_the_volume_until_an_admin_asks_again() {
    let mut world = erasing(json!({}));
    world.end_pod("Failed", FAILED);
    assert_waits(&mut world, "BackOff: it is tried again at 2026-01-01T00:00:05Z");
    world.pass(5);
    world.settle();
    world.end_pod("Failed", FAILED);
    world.settle();
    world.pass(9999);
    assert_waits(&mut world, "disk on fire; to try again, run: holystone reclaim pv");
    assert_eq!((phase(&world), world.records.len()), (&json!("Failed"), 2));
    assert_eq!(world.volume["spec"]["claimRef"]["uid"], "c1");

    let asked = ReleaseState { reclaim_requests: 1, ..release(&world) };
    world.annotate(names::RELEASE, Some(&asked.to_annotation()));
    assert_waits(&mut world, "Erasing");
    assert_eq!(world.state().setbacks.failures, 0);
}

#[test]
fn counts_mean_nothing_for_the_next_release() {
    let mut world = erasing(json!({}));
    world.end_pod("Failed", FAILED);
    world.settle();
    world.volume["spec"]["claimRef"]["uid"] = "c2".into();
    assert_waits(&mut world, "Erasing");
    assert_eq!((world.state().setbacks.failures, world.state().claim.uid.as_str()), (0, "c2"));
}

#[test]
fn success_takes_both_the_phase_and_the_report() {
    for (phase, message) in [("Succeeded", ""), ("Succeeded", FAILED), ("Failed", ERASED)] {
        let mut world = erasing(json!({}));
        world.end_pod(phase, message);
        assert_waits(&mut world, "BackOff");
    }
}

#[test]
fn an_unknown_pod_is_replaced_and_its_result_ignored() {
    let mut world = World::released(json!({}));
    world.pod = json!({ "metadata": { "name": recycler_name("pv"), "uid": "unknown" } });
    world.end_pod("Succeeded", ERASED);
    assert_waits(&mut world, "Erasing");
    assert_eq!(
        world.pod["metadata"]["labels"][names::ATTEMPT],
        world.temporary_claim["metadata"]["uid"]
    );
}

#[test]
fn an_unknown_claim_is_never_deleted() {
    let mut world = World::released(json!({}));
    let unknown = json!({ "metadata": { "uid": "unknown" }, "spec": { "volumeName": "other" } });
    world.temporary_claim = unknown.clone();
    assert_waits(&mut world, "NameTaken");
    world.pass(120);
    assert_waits(&mut world, "BackOff");
    assert_eq!(world.temporary_claim, unknown);
}

#[test]
fn each_deadline_names_its_flag() {
    let mut world = World::released(json!({}));
    assert_eq!(world.settle().wake_at.unwrap().to_string(), "2026-01-01T00:02:00Z");
    world.pod["status"]["conditions"] = json!([{ "type": "PodScheduled", "message": "no room" }]);
    world.pass(120);
    assert_waits(&mut world, "--recycler-start-timeout: no room");

    // Five minutes, and 30 s for each of two GiB.
    let mut world = erasing(json!({}));
    world.pass(359);
    assert_waits(&mut world, "Erasing");
    world.pass(1);
    assert_waits(&mut world, "RecyclerStopping");
    world.end_pod("Failed", "");
    assert_waits(&mut world, "did not finish in 360s; raise --recycler-minimum-timeout");
}

#[test]
fn a_deleted_pod_blocks_the_volume_until_it_has_stopped() {
    let mut world = erasing(json!({}));
    world.pod["metadata"]["deletionTimestamp"] = json!(world.now);
    assert_waits(&mut world, "RecyclerStopping");
    // As the pod collector leaves a lost node's pod.
    world.pod["status"]["phase"] = "Failed".into();
    assert_waits(&mut world, "RecyclerStopping");
    world.end_pod("Failed", "");
    assert_waits(&mut world, "after: the recycler pod was deleted");
}

#[test]
fn a_pod_that_vanishes_fails_the_volume_with_no_retry() {
    for is_deleted_first in [false, true] {
        let mut world = erasing(json!({}));
        world.pod["metadata"]["deletionTimestamp"] = json!(is_deleted_first.then_some(world.now));
        world.settle();
        world.pod = Value::Null;
        assert_waits(&mut world, "ReclaimFailed: the recycler pod vanished");

        // Not even a request starts another while its kubelet could still start it in time.
        let asked = ReleaseState { reclaim_requests: 1, ..release(&world) };
        world.annotate(names::RELEASE, Some(&asked.to_annotation()));
        assert_waits(&mut world, "BackOff: it is tried again at 2026-01-01T00:02:00Z");
        world.pass(120);
        assert_waits(&mut world, "Erasing");
    }
}

#[test]
fn a_pause_or_a_change_of_mind_stops_the_pod_and_costs_no_retry() {
    let interruptions: [(Change, &str); 3] = [
        (|world| world.pause = Some(Wait::new("Paused", "")), "Paused"),
        (|world| world.annotate(RECLAIM, Some("Retain")), "Retained"),
        (|world| world.annotate(UNDO_PERIOD, Some("1mo")), "InvalidPolicy"),
    ];
    for (interrupt, reason) in interruptions {
        let mut world = erasing(json!({}));
        interrupt(&mut world);
        assert_waits(&mut world, "RecyclerStopping");
        world.end_pod("Failed", FAILED);
        assert_waits(&mut world, reason);
        assert_eq!(
            (world.state().setbacks.failures, &world.records[0]["outcome"]),
            (0, &json!("Abandoned"))
        );
        assert!(release(&world).erase_started_at.is_some());
    }
}

#[test]
fn refusals_are_retried_without_end_and_leave_the_claim_restorable() {
    let mut world = World::released(json!({}));
    for _ in 0..5 {
        let refused = loop {
            let writes = plan(&world.view(), world.now).writes;
            if writes[0].target.kind.name == "Pod" {
                break writes;
            }
            world.apply(&writes[0]);
        };
        world.apply(&after_error(&world.view(), &refused, "forbidden", world.now).writes[0]);
        assert_waits(&mut world, "after: forbidden");
        assert_eq!(release(&world).erase_started_at, None);
        world.pass(300);
    }
    assert!(world.records.is_empty());
}

#[test]
fn where_erasure_and_cleanup_both_fail_the_erasures_error_comes_first() {
    let mut world = erasing(json!({}));
    world.end_pod("Failed", FAILED);
    world.apply(&plan(&world.view(), world.now).writes[0]);
    let reported = after_error(&world.view(), &[], "cannot delete", world.now).waiting.unwrap();
    assert!(reported.message.starts_with("the recycler pod failed: disk on fire"), "{reported:?}");
}

#[test]
fn a_cleanup_that_hangs_says_what_it_waits_for() {
    let mut world = erasing(json!({}));
    world.temporary_claim["metadata"]["finalizers"] = json!(["example.com/backup"]);
    world.end_pod("Succeeded", ERASED);
    assert!(world.settle().events.is_empty());
    world.pass(30);
    assert!(world.settle().events[0].message.contains("example.com/backup"));
    assert_eq!(phase(&world), "Bound");
}

#[test]
fn the_pod_and_claim_of_a_volume_that_was_forced_out_are_removed() {
    let mut world = erasing(json!({}));
    world.volume = Value::Null;
    assert_waits(&mut world, "RecyclerStopping");
    world.end_pod("Failed", "");
    world.settle();
    assert!(world.pod.is_null() && world.temporary_claim.is_null());
}

#[test]
fn a_template_chooses_the_image_but_not_what_is_erased() {
    let mut changes = annotated(json!({ names::ERASE_METHOD: "shred" }));
    changes["spec"]["volumeMode"] = "Block".into();
    let mut world = World::released(changes);
    let template = "metadata: {labels: {holystone.dev/attempt: x}}\nspec: {tolerations: [], containers: [{name: a, image: b}]}";
    world.settings.template = Template::parse(template).unwrap().into();
    assert_waits(&mut world, "Erasing");
    let (spec, container) = (&world.pod["spec"], &world.pod["spec"]["containers"][0]);
    assert_eq!(
        (&container["name"], &container["image"], &spec["tolerations"]),
        (&json!("erase"), &json!("b"), &json!([]))
    );
    assert_eq!(container["volumeDevices"][0]["devicePath"], container["args"][0]);
    assert!(container["args"].as_array().unwrap().contains(&json!("--method=shred:3")));
    assert_ne!(world.pod["metadata"]["labels"][names::ATTEMPT], "x");
}

#[test]
fn what_a_pod_states_outlasts_it_and_reaches_the_record() {
    let mut world = erasing(annotated(json!({ names::FREE_SPACE: "zero" })));
    let args = world.pod["spec"]["containers"][0]["args"].as_array().unwrap();
    assert!(args.contains(&json!("--free-space=zero")));
    let stated = r#"{"method":"remove+zero","level":"Unmapped","serial":"S1","#;
    world.end_pod("Succeeded", &ERASED.replacen('{', stated, 1));
    world.settle();
    let said = ["method", "level", "serial", "cause"].map(|field| &world.records[0][field]);
    assert_eq!(said, ["remove+zero", "Unmapped", "S1", "Released"]);
    assert!(world.volume["metadata"]["annotations"][names::RECYCLER_STATED].is_null());
}

#[test]
fn every_volume_name_gives_its_own_valid_pod_name() {
    let long = "a.".repeat(126);
    let names = ["a.b".to_owned(), "a-b".into(), format!("{long}1"), format!("{long}2")]
        .map(|name| recycler_name(&name));
    assert!(names.iter().all(|name| name.len() <= 63 && !name.contains('.')), "{names:?}");
    assert!(names[0] != names[1] && names[2] != names[3]);
}
