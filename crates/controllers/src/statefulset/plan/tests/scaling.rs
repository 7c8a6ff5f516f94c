use super::*;

#[test]
fn an_ordered_set_makes_claims_and_then_a_pod_once_the_one_below_is_ready() {
    let mut world = World::new(json!({}));
    assert_eq!(world.settle(), ["create claim/data-db-0", "create pod/db-0"]);
    world.assert_waits("PodNotReady", "pod db-0");
    assert_eq!(world.converge(), "+1 +2");
    assert_eq!(world.set().status.conditions, []);

    world.edit(json!({ "replicas": 0 }));
    assert_eq!(world.settle(), ["delete pod/db-2", "delete pod/db-1", "delete pod/db-0"]);
    world.edit(json!({ "replicas": 1 }));
    assert_eq!(world.settle(), ["create pod/db-0"]);
}

#[test]
fn a_pod_and_its_claims_come_from_the_templates_with_fields_unknown_here() {
    let metadata = json!({ "name": "ignored", "annotations": { "a": "b" }, "finalizers": ["x/y"] });
    let volumes = json!([{ "name": "data", "emptyDir": {} }, { "name": "tmp", "emptyDir": {} }]);
    let spec = json!({ "hostname": "mine", "subdomain": "mine", "volumes": volumes, "novel": [1] });
    let claim = json!({ "name": "data", "labels": { "app": "other", "tier": "fast" } });
    let world = World::running(json!({
        "template": { "metadata": metadata, "spec": spec },
        "volumeClaimTemplates": [{ "metadata": claim, "spec": { "novel": true } }],
    }));

    let mut pod = world.objects["pod/db-1"].clone();
    pod["metadata"]["uid"].take();
    let labels = json!({
        "app": "db",
        "apps.kubernetes.io/pod-index": "1",
        "statefulset.kubernetes.io/pod-name": "db-1",
        "controller-revision-hash": world.set().status.update_revision,
    });
    let owner = json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "set",
        "controller": true, "blockOwnerDeletion": true,
    });
    let metadata = json!({
        "namespace": "ns", "name": "db-1", "generateName": "db-", "uid": null, "labels": labels,
        "annotations": { "a": "b" }, "finalizers": ["x/y"], "ownerReferences": [owner],
    });
    let data = json!({ "name": "data", "persistentVolumeClaim": { "claimName": "data-db-1" } });
    let spec = json!({
        "containers": [{ "image": "v1" }], "novel": [1], "hostname": "db-1", "subdomain": "peers",
        "volumes": [data, volumes[1]],
    });
    assert_eq!((&pod["metadata"], &pod["spec"]), (&metadata, &spec));
    let claim = &world.objects["claim/data-db-1"];
    assert_eq!(claim["metadata"]["labels"], json!({ "app": "db", "tier": "fast" }));
    assert_eq!(claim["spec"], json!({ "novel": true }));
}

#[test]
fn an_unhealthy_pod_halts_ordered_scaling_and_not_parallel_scaling() {
    for (spec, up, down) in [(json!({}), "", ""), (parallel(json!({})), "+3 +4", "-4 -3 -2 -1")] {
        let mut world = World::running(spec);
        world.set_ready(0, false);
        world.edit(json!({ "replicas": 5 }));
        assert_eq!(world.turnover(), up);
        world.edit(json!({ "replicas": 1 }));
        assert_eq!(world.turnover(), down);
        world.assert_waits("PodNotReady", "pod db-0");
    }
}

#[test]
fn an_unready_surplus_pod_goes_only_if_no_lower_one_is_unready() {
    let mut world = World::running(json!({}));
    world.set_ready(1, false);
    world.set_ready(2, false);
    world.edit(json!({ "replicas": 1 }));
    assert_eq!(world.turnover(), "");
    world.assert_waits("PodNotReady", "pod db-1");
    world.set_ready(1, true);
    assert_eq!(world.turnover(), "-2 -1");
}

#[test]
fn a_terminating_pod_is_waited_for_and_counted_but_belongs_to_no_revision() {
    let mut world = World::running(json!({}));
    world.patch("pod/db-2", json!({ "metadata": { "finalizers": ["x/slow"] } }));
    world.edit(json!({ "replicas": 1 }));
    assert_eq!(world.turnover(), "-2");
    world.assert_waits("PodTerminating", "db-2 to go (finalizers: x/slow)");
    let status = &world.set().status;
    assert_eq!([status.replicas, status.ready_replicas, status.available_replicas], [3; 3]);
    assert_eq!([status.current_replicas, status.updated_replicas], [2; 2]);
}

#[test]
fn pods_that_ended_come_back_on_their_claims_even_below_an_unready_one() {
    for spec in [json!({}), parallel(json!({}))] {
        for phase in ["Failed", "Succeeded"] {
            let mut world = World::running(spec.clone());
            world.set_ready(2, false);
            world.patch("pod/db-1", json!({ "status": { "phase": phase } }));
            assert_eq!(world.settle(), ["delete pod/db-1", "create pod/db-1"]);
        }
    }
}

#[test]
fn the_first_ordinal_can_be_set_raised_lowered_and_removed() {
    let mut world = World::new(json!({ "replicas": 2, "ordinals": { "start": 2 } }));
    assert_eq!(world.converge(), "+2 +3");
    for (ordinals, expected) in [
        (json!({ "start": 4 }), "+4 +5 -3 -2"),
        (json!({ "start": 3 }), "+3 -5"),
        (Value::Null, "+0 +1 -4 -3"),
    ] {
        world.edit(json!({ "ordinals": ordinals }));
        assert_eq!(world.converge(), expected);
    }
}

#[test]
fn min_ready_seconds_hold_back_scaling_both_ways_and_set_a_timer() {
    let mut world = World::new(json!({ "replicas": 2, "minReadySeconds": 30 }));
    world.settle();
    world.set_ready(0, true);
    let due = world.now + jiff::SignedDuration::from_secs(30);
    world.pass(29);
    assert_eq!((world.turnover(), world.plan().wake_at), (String::new(), Some(due)));
    world.assert_waits("PodNotAvailable", "30 s");
    assert_eq!((world.set().status.ready_replicas, world.set().status.available_replicas), (1, 0));
    world.pass(1);
    assert_eq!((world.converge(), world.plan().wake_at), ("+1".into(), None));

    world.set_ready(0, true);
    world.edit(json!({ "replicas": 1 }));
    assert_eq!(world.turnover(), "");
    world.pass(30);
    assert_eq!(world.turnover(), "-1");
}

#[test]
fn a_terminating_claim_holds_up_its_own_pod_until_it_is_gone() {
    for (spec, meanwhile) in [(json!({}), ""), (parallel(json!({})), "+2")] {
        let mut world = World::running(spec);
        world.terminate("claim/data-db-1");
        world.objects.retain(|key, _| key != "pod/db-1" && key != "pod/db-2");
        assert_eq!(world.turnover(), meanwhile);
        world.assert_waits("ClaimTerminating", "data-db-1");
        assert_eq!(world.plan().events[0].reason, "FailedCreate");
        world.objects.remove("claim/data-db-1");
        assert_eq!(world.settle(), ["create claim/data-db-1", "create pod/db-1"]);
    }
}

#[test]
fn a_lost_claim_is_made_again_for_a_pending_pod_but_not_under_a_running_one() {
    for spec in [json!({}), parallel(json!({}))] {
        let mut world = World::running(spec);
        world.objects.remove("claim/data-db-1");
        assert_eq!(world.settle(), [""; 0]);
        world.patch("pod/db-1", json!({ "status": { "phase": "Pending" } }));
        assert_eq!(world.settle(), ["create claim/data-db-1"]);
    }
}

#[test]
fn a_plan_is_bounded_whatever_the_number_of_replicas() {
    let rolling = json!({ "rollingUpdate": { "maxUnavailable": "100%" } });
    let mut world = World::running(parallel(json!({ "updateStrategy": rolling })));
    world.edit(json!({ "replicas": i32::MAX }));
    assert_eq!(world.plan().writes().count(), 1000);
}

#[test]
fn a_name_too_long_for_a_label_makes_no_claim_and_says_so() {
    let mut world = World::new(parallel(json!({ "replicas": i32::MAX })));
    world.patch("set/db", json!({ "metadata": { "name": "n".repeat(57) } }));
    let revision = world.plan().writes().next().unwrap().clone();
    world.apply(&revision);
    let plan = world.plan();
    assert_eq!((plan.stages, plan.waiting.unwrap().reason), (vec![], "NameTooLong".into()));
}

#[test]
fn a_terminating_set_only_keeps_its_status() {
    let mut world = World::running(json!({}));
    world.terminate("set/db");
    world.set_image("v2");
    world.objects.remove("pod/db-0");
    world.patch("pod/db-1", json!({ "metadata": { "ownerReferences": [] } }));
    assert!(world.plan().stages.is_empty());
    assert_eq!(world.plan().status.replicas, 1);
}

#[test]
fn a_set_that_is_not_understood_is_left_alone() {
    let selector = json!({ "matchExpressions": [{ "key": "app", "operator": "Resembles" }] });
    for (spec, field) in [
        (json!({ "updateStrategy": { "type": "Recreate" } }), "updateStrategy"),
        (json!({ "podManagementPolicy": "Random" }), "podManagementPolicy"),
        (json!({ "selector": selector }), "selector"),
    ] {
        let mut world = World::running(json!({}));
        world.edit(json!({ "replicas": 1 }));
        world.edit(spec);
        assert_eq!(world.settle(), [""; 0]);
        world.assert_waits("Unsupported", field);
    }
}

#[test]
fn the_conditions_of_others_are_kept_and_a_wait_keeps_its_start() {
    let mut world = World::new(json!({}));
    let theirs = json!({ "type": "Backed", "status": "True", "lastTransitionTime": START });
    world.patch("set/db", json!({ "status": { "conditions": [theirs] } }));
    let theirs = world.set().status.conditions.clone();
    world.settle();
    world.pass(5);
    world.set_ready(0, true);
    world.settle();
    assert_eq!(world.set().status.conditions[1].last_transition_time, START.parse().ok());
    world.converge();
    assert_eq!(world.set().status.conditions, theirs);
}
