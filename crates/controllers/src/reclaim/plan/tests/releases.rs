//! Before and after a release, up to the start of an attempt or the deletion by a provisioner.

use holystone_api::Wait;

use super::*;

fn suspended_cloud_disk() -> World {
    let mut world = World::released(cloud_disk());
    let volume = typed(&world.volume).unwrap();
    world.apply(&holystone_api::VolumeEdit::of(&volume).suspend_policy().write().unwrap());
    world.volume["metadata"]["finalizers"] = json!([]);
    world
}

#[test]
fn a_volume_that_did_not_opt_in_is_never_written_to() {
    for native in ["Retain", "Recycle", "Delete"] {
        let mut changes = annotated(json!({ RECLAIM: null }));
        changes["spec"]["persistentVolumeReclaimPolicy"] = native.into();
        for mut world in [World::bound(changes.clone()), World::released(changes)] {
            let before = world.volume.clone();
            assert_eq!((world.wait().as_str(), &world.volume), ("", &before));
        }
    }
}

#[test]
fn an_agents_volume_is_left_to_it() {
    let mut world = World::released(json!({ "metadata": { "labels": { names::NODE: "n1" } } }));
    let before = world.volume.clone();
    assert_eq!((world.wait().as_str(), &world.volume), ("", &before));
}

#[test]
fn a_phase_that_lags_behind_a_live_claim_is_not_a_release() {
    let mut world =
        World::bound(json!({ "metadata": { "finalizers": [names::RECLAIM_FINALIZER] } }));
    world.volume["status"]["phase"] = "Released".into();
    assert!(crate::reclaim::plan(&world.view(), world.now).writes.is_empty());
}

#[test]
fn a_deleted_volume_that_was_restored_stays_for_its_claim_without_an_opt_in() {
    let finalizers_after = |finalizers: Value| {
        let mut changes = annotated(json!({ RECLAIM: null }));
        changes["metadata"]["finalizers"] = finalizers;
        changes["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z".into();
        let mut world = World::bound(changes);
        world.settle();
        world.volume["metadata"]["finalizers"].take()
    };
    let (own, stock) = (names::RECLAIM_FINALIZER, names::PV_PROTECTION);
    assert_eq!(finalizers_after(json!([own])), json!([own]));
    assert_eq!(finalizers_after(json!([own, stock])), json!([stock]));
}

#[test]
fn a_provisioners_deleted_volume_that_was_restored_does_not_go_without_its_storage() {
    let mut world = suspended_cloud_disk();
    world.annotate(names::UNDO_PERIOD, None);
    world.annotate(RECLAIM, None);
    world.class = Value::Null;
    let deleted = json!({ "deletionTimestamp": "2020-01-01T00:00:00Z", "finalizers": [names::RECLAIM_FINALIZER] });
    merge(&mut world.volume["metadata"], &deleted);
    world.volume["status"]["phase"] = "Bound".into();
    world.claim = World::bound(json!({})).claim;
    world.claim["metadata"]["finalizers"] = json!([names::UNDO_FINALIZER]);
    world.settle();
    (world.claim, world.volume["status"]["phase"]) = (Value::Null, "Released".into());
    assert_waits(&mut world, "Held");
    assert_eq!(world.volume["metadata"]["finalizers"], json!([names::RECLAIM_FINALIZER]));
}

#[test]
fn a_volume_that_was_opened_or_reserved_by_hand_is_not_erased() {
    for claim in [Value::Null, json!({ "uid": null })] {
        let mut world = World::released(json!({ "spec": { "claimRef": claim } }));
        assert_eq!((world.wait().as_str(), world.created), ("", 0));
    }
}

#[test]
fn a_pod_that_has_ended_or_has_no_node_does_not_block() {
    for pod in
        [json!({ "spec": { "nodeName": "n1" }, "status": { "phase": "Succeeded" } }), json!({})]
    {
        let mut world = World::released(json!({}));
        world.users = vec![pod];
        assert_waits(&mut world, "Erasing");
    }
}

#[test]
fn a_hold_runs_from_the_stored_release() {
    let mut world = World::released(annotated(json!({ UNDO_PERIOD: "1h" })));
    world.settle();
    world.pass(3599);
    assert_eq!(world.settle().wake_at.unwrap().to_string(), "2026-01-01T01:00:00Z");
    assert!(world.temporary_claim.is_null());
    world.pass(1);
    assert_waits(&mut world, "Erasing");
}

#[test]
fn a_hold_outlasts_its_class_for_recycled_and_provisioned_volumes() {
    let class = json!({ "metadata": { "annotations": { UNDO_PERIOD: "1h" } } });
    let mut provisioned = suspended_cloud_disk();
    provisioned.annotate(UNDO_PERIOD, None);
    provisioned.annotate(RECLAIM, Some("Delete"));
    for mut world in [World::released(json!({})), provisioned] {
        world.class = class.clone();
        world.settle();
        world.class = Value::Null;
        let events = crate::reclaim::plan(&world.view(), world.now).events;
        assert_eq!(events[0].reason, "UndoPeriodKept");
        world.pass(3599);
        assert_waits(&mut world, "Held: held until 2026-01-01T01:00:00Z");
        world.pass(1);
        assert!(!world.wait().contains("Held"));
    }
}

#[test]
fn a_longer_undo_period_stops_a_running_recycler_pod() {
    let mut world = World::released(json!({}));
    assert_waits(&mut world, "Erasing");
    world.start_pod();
    world.annotate(UNDO_PERIOD, Some("1h"));
    world.settle();
    assert!(world.pod["metadata"]["deletionTimestamp"].is_string());
    world.end_pod("Failed", "");
    assert_waits(&mut world, "but erasing had begun");
    assert_eq!(world.records[0]["outcome"], "Abandoned");
}

#[test]
fn each_reason_not_to_start_is_named() {
    let cases: [(Change, &str); 12] = [
        (|world| world.annotate(UNDO_PERIOD, Some("soon")), "InvalidPolicy"),
        (|world| world.annotate(names::ABANDONED, Some("lost")), "Retained"),
        (|world| world.annotate(names::RELEASE, Some("{")), "InvalidState"),
        (|world| world.annotate(names::RECYCLING, Some("{")), "InvalidState"),
        (|world| world.pause = Some(Wait::new("Paused", "")), "Paused"),
        (|world| world.running = 32, "--max-recyclers"),
        (|world| world.nodes[0]["status"] = json!({}), "NodeNotReady"),
        (|world| world.nodes.clear(), "no node matches"),
        (|world| world.volume["spec"]["nodeAffinity"] = affinity("zone", "a"), "2 nodes match"),
        (|world| world.volume["spec"]["nodeAffinity"] = Value::Null, "no nodeAffinity"),
        (|world| world.volume["spec"]["local"]["path"] = "/var/lib/".into(), "the node's system"),
        (|world| world.volume["spec"]["accessModes"] = json!(["ReadOnlyMany"]), "no access mode"),
    ];
    for (spoil, words) in cases {
        let mut world = World::released(json!({}));
        spoil(&mut world);
        assert_waits(&mut world, words);
        assert_eq!(world.created, 0, "{words}");
    }
}

#[test]
fn paths_overlap_only_by_whole_folders_on_a_shared_node() {
    let cases = [
        ("/mnt/a/b", Some("n1"), true),
        ("/mnt", None, true),
        ("/mnt/a", Some("n2"), false),
        ("/mnt/ab", Some("n1"), false),
    ];
    for (path, node, overlaps) in cases {
        let mut world = World::released(json!({}));
        let spec = json!({ "hostPath": { "path": path }, "nodeAffinity": node.map(|node| affinity("metadata.name", node)) });
        world.neighbours =
            vec![world.volume.clone(), json!({ "metadata": { "name": "other" }, "spec": spec })];
        assert_waits(
            &mut world,
            if overlaps { "shares storage with PersistentVolume other" } else { "Erasing" },
        );
    }
}

#[test]
fn a_pod_that_outlived_its_claim_blocks_but_one_of_the_next_claim_does_not() {
    let scheduled = json!([{ "type": "PodScheduled", "status": "True", "lastTransitionTime": "2025-06-01T00:00:00Z" }]);
    let pod = json!({ "metadata": { "name": "db" }, "spec": { "nodeName": "n1" }, "status": { "conditions": scheduled } });
    let cases = [
        (None, "InUse"),
        (Some("2025-07-01T00:00:00Z"), "InUse"),
        (Some("2025-05-01T00:00:00Z"), "Erasing"),
    ];
    for (next_claim, words) in cases {
        let mut world = World::released(json!({}));
        world.users = vec![pod.clone()];
        world.claim =
            json!(next_claim.map(
                |created| json!({ "metadata": { "uid": "c2", "creationTimestamp": created } })
            ));
        assert_waits(&mut world, words);
    }
}

#[test]
fn a_network_volume_waits_out_the_longest_grace_period_that_was_seen() {
    let mut world =
        World::bound(json!({ "spec": { "local": null, "nodeAffinity": null, "nfs": {} } }));
    world.users = vec![json!({ "spec": { "terminationGracePeriodSeconds": 600 } })];
    world.settle();
    (world.users, world.claim, world.volume["status"]["phase"]) =
        (Vec::new(), Value::Null, "Released".into());
    assert_waits(&mut world, "GracePeriod: it is erased at 2026-01-01T00:10:00Z");
    world.pass(600);
    assert_waits(&mut world, "Erasing");
}

#[test]
fn a_grace_period_that_cannot_be_read_is_neither_replaced_nor_taken_for_none() {
    let mut world =
        World::bound(json!({ "spec": { "local": null, "nodeAffinity": null, "nfs": {} } }));
    world.annotate(names::LONGEST_GRACE, Some("1h"));
    world.users = vec![json!({ "spec": { "terminationGracePeriodSeconds": 600 } })];
    world.settle();
    (world.users, world.claim, world.volume["status"]["phase"]) =
        (Vec::new(), Value::Null, "Released".into());
    world.settle();
    world.pass(7200);
    assert_waits(&mut world, "InvalidState: holystone.dev/longest-grace");
    world.annotate(names::LONGEST_GRACE, Some("3600"));
    assert_waits(&mut world, "Erasing");
}

#[test]
fn what_the_stock_recycler_would_take_is_converted_early_and_given_back_on_opting_out() {
    let host_path = json!({ "spec": { "local": null, "hostPath": { "path": "/mnt/a" }, "persistentVolumeReclaimPolicy": "Recycle" } });
    assert_waits(&mut World::released(host_path.clone()), "left to the stock recycler");
    let mut world = World::bound(host_path);
    world.settle();
    assert_eq!(policy(&world), "Retain");
    world.annotate(RECLAIM, None);
    world.settle();
    assert_eq!(
        (policy(&world), &world.volume["metadata"]["finalizers"]),
        (&json!("Recycle"), &json!([]))
    );
}

#[test]
fn a_class_reaches_only_the_retained_volumes_that_it_enrolled() {
    let class =
        json!({ "metadata": { "annotations": { RECLAIM: "Recycle" } }, "reclaimPolicy": "Retain" });
    let changes = annotated(json!({ RECLAIM: null }));
    let (mut early, mut late) = (World::released(changes.clone()), World::bound(changes));
    (early.class, late.class) = (class.clone(), class);
    assert_eq!(early.wait(), "");
    late.settle();
    (late.claim, late.volume["status"]["phase"]) = (Value::Null, "Released".into());
    assert_waits(&mut late, "Erasing");
}

#[test]
fn a_provisioned_volume_is_held_then_handed_back_with_its_finalizer() {
    let mut world = suspended_cloud_disk();
    assert_waits(&mut world, "Held");
    world.pass(3600);
    world.pause = Some(Wait::new("Paused", ""));
    assert_waits(&mut world, "Paused");
    assert_eq!(policy(&world), "Retain");
    (world.pause, world.volume["status"]["phase"]) = (None, "Failed".into());
    assert_eq!(world.wait(), "");
    assert_eq!((policy(&world), phase(&world)), (&json!("Delete"), &json!("Released")));
    assert_eq!(world.volume["metadata"]["finalizers"], cloud_disk()["metadata"]["finalizers"]);
}

#[test]
fn a_retained_volume_that_is_rebound_after_it_was_handed_back_is_retained_again() {
    for next_claim in [Value::Null, json!("c2")] {
        let mut world = World::released(cloud_disk());
        world.volume["spec"]["persistentVolumeReclaimPolicy"] = "Retain".into();
        world.annotate(RECLAIM, Some("Delete"));
        world.annotate(UNDO_PERIOD, None);
        world.settle();
        assert_eq!(policy(&world), "Delete");
        world.annotate(RECLAIM, None);
        merge(&mut world.volume, &json!({ "spec": { "claimRef": { "uid": next_claim } } }));
        world.settle();
        assert_eq!(policy(&world), "Retain", "{next_claim}");
    }
}

#[test]
fn a_temporary_copy_never_outlives_a_deletion_that_was_called_off() {
    let deleted = json!({ "deletionTimestamp": "2026-01-01T00:00:00Z", "resourceVersion": "1" });
    let mut world = suspended_cloud_disk();
    world.settle();
    merge(&mut world.volume["metadata"], &deleted);
    world.pass(3600);
    world.settle();
    let writes = |world: &World, manifest: &Value, twin: &Value| {
        let (manifest, twin) = (Some(manifest.clone()), typed(twin));
        let view = crate::reclaim::View { manifest, twin, ..world.view() };
        let writes = crate::reclaim::plan(&view, world.now).writes;
        writes.iter().map(ToString::to_string).collect::<Vec<_>>()
    };
    let mut rebound = world.volume.clone();
    rebound["metadata"]["resourceVersion"] = "later".into();
    rebound["spec"]["claimRef"]["uid"] = "c2".into();
    assert_eq!(
        writes(&world, &world.volume, &Value::Null)[0],
        "create PersistentVolume pv-stand-in"
    );
    assert!(writes(&world, &rebound, &Value::Null).is_empty());

    let copy = json!({ "name": "pv-stand-in", "deletionTimestamp": null, "annotations": { names::STANDS_IN_FOR: "pv" } });
    let mut made = world.volume.clone();
    merge(&mut made["metadata"], &copy);
    world.annotate(RECLAIM, Some("Retain"));
    assert_eq!(writes(&world, &world.volume, &made), ["delete PersistentVolume pv-stand-in"]);
    world.annotate(RECLAIM, None);

    merge(&mut world.volume["metadata"], &copy);
    assert_eq!(writes(&world, &world.volume, &rebound), ["delete PersistentVolume pv-stand-in"]);

    let mut recreated = made;
    let metadata = json!({
        "name": "pv", "deletionTimestamp": world.now, "finalizers": [names::RECLAIM_FINALIZER],
        "annotations": { names::STANDS_IN_FOR: null, names::HANDED_BACK: "c1" },
    });
    merge(
        &mut recreated,
        &json!({ "metadata": metadata, "spec": { "persistentVolumeReclaimPolicy": "Retain" } }),
    );
    assert_eq!(writes(&world, &world.volume, &recreated), ["delete PersistentVolume pv-stand-in"]);
}

#[test]
fn a_provisioner_that_may_have_begun_is_not_raced() {
    let mut world = World::released(cloud_disk());
    assert_waits(&mut world, "NotHeld");
    assert_eq!(policy(&world), "Delete");
}

#[test]
fn delete_is_put_back_only_under_a_bound_and_guarded_claim() {
    let mut world = suspended_cloud_disk();
    world.settle();
    world.claim = World::bound(json!({})).claim;
    let steps = [
        ("Released", json!({ "finalizers": [names::UNDO_FINALIZER] }), "Retain"),
        ("Bound", json!({ "finalizers": [] }), "Retain"),
        (
            "Bound",
            json!({ "finalizers": [names::UNDO_FINALIZER], "deletionTimestamp": world.now }),
            "Retain",
        ),
        ("Bound", json!({ "deletionTimestamp": null }), "Delete"),
    ];
    for (phase, metadata, expected) in steps {
        world.volume["status"]["phase"] = phase.into();
        merge(&mut world.claim["metadata"], &metadata);
        world.settle();
        assert_eq!(policy(&world), expected, "{phase} {metadata}");
    }
}
