use super::*;

fn rolling(settings: Value) -> Value {
    json!({ "updateStrategy": { "rollingUpdate": settings } })
}

#[test]
fn pods_are_replaced_one_by_one_from_the_top_and_then_the_revision_is_current() {
    for spec in [json!({}), parallel(json!({})), rolling(Value::Null)] {
        let mut world = World::running(spec);
        let first = world.set().status.current_revision.clone();
        world.set_image("v2");
        assert_eq!(world.turnover(), "-2 +2");
        let status = world.set().status.clone();
        assert_eq!((status.current_replicas, status.updated_replicas), (2, 1));
        assert_eq!((status.observed_generation, &status.current_revision), (2, &first));
        assert_eq!(world.converge(), "-1 +1 -0 +0");
        assert_eq!(world.images(), ["v2"; 3]);
        assert_eq!(world.set().status.current_revision, status.update_revision);
    }
}

#[test]
fn the_partition_counts_from_the_first_ordinal_and_holds_for_pods_that_come_back() {
    let mut world = World::running(json!({ "ordinals": { "start": 5 } }));
    world.edit(rolling(json!({ "partition": 9 })));
    world.set_image("v2");
    assert_eq!(world.converge(), "");
    world.edit(rolling(json!({ "partition": 2 })));
    assert_eq!(world.converge(), "-7 +7");
    world.objects.retain(|key, _| !key.starts_with("pod/"));
    world.converge();
    assert_eq!(world.images(), ["v1", "v1", "v2"]);
    world.edit(rolling(json!({ "partition": 0 })));
    assert_eq!(world.converge(), "-6 +6 -5 +5");
}

#[test]
fn on_delete_updates_only_what_is_deleted_and_never_completes() {
    let strategy = json!({ "type": "OnDelete", "rollingUpdate": null });
    let mut world = World::running(json!({ "replicas": 2, "updateStrategy": strategy }));
    world.set_image("v2");
    assert_eq!(world.converge(), "");
    for (pod, images) in [("pod/db-0", ["v2", "v1"]), ("pod/db-1", ["v2", "v2"])] {
        world.objects.remove(pod);
        world.converge();
        assert_eq!(world.images(), images);
    }
    assert_ne!(world.set().status.current_revision, world.set().status.update_revision);
}

#[test]
fn max_unavailable_pods_go_together_and_an_ordered_set_brings_them_back_one_by_one() {
    for (limit, ordered, side_by_side) in [
        (json!(2), "-4 -3 +3", "-4 -3 +3 +4"),
        (json!("79%"), "-4 -3 -2 +2", "-4 -3 -2 +2 +3 +4"),
        (json!("1%"), "-4 +4", "-4 +4"),
    ] {
        let spec = rolling(json!({ "maxUnavailable": limit }));
        for (mut spec, expected) in [(spec.clone(), ordered), (parallel(spec), side_by_side)] {
            spec["replicas"] = 5.into();
            let mut world = World::running(spec);
            world.set_image("v2");
            assert_eq!(world.turnover(), expected);
            world.converge();
            assert_eq!(world.images(), ["v2"; 5]);
        }
    }
}

#[test]
fn a_pod_that_was_never_ready_is_replaced_at_no_cost() {
    let mut world = World::new(parallel(json!({ "replicas": 1 })));
    world.settle();
    world.set_image("v2");
    assert_eq!(world.turnover(), "-0 +0");
}

#[test]
fn a_bad_revision_does_not_spread_among_pods_that_are_down() {
    let mut world = World::new(parallel(json!({})));
    world.settle();
    world.set_image("v2");
    assert_eq!(world.turnover(), "-2 +2");
}

#[test]
fn no_healthy_pod_goes_while_the_budget_is_spent() {
    let mut world = World::running(parallel(json!({ "replicas": 5, "minReadySeconds": 300 })));
    world.set_ready(0, false);
    world.set_image("v2");
    assert_eq!(world.turnover(), "-0 +0");
    world.set_ready(0, true);
    world.pass(299);
    assert_eq!(world.turnover(), "");
    world.pass(1);
    assert_eq!(world.turnover(), "-4 +4");
    world.set_ready(4, true);
    assert_eq!(world.turnover(), "");
}

#[test]
fn a_pod_that_is_ready_but_not_yet_available_goes_only_while_all_others_serve() {
    let mut world = World::running(parallel(json!({ "minReadySeconds": 300 })));
    world.edit(rolling(json!({ "partition": 1 })));
    world.set_ready(0, false);
    world.set_ready(2, true);
    world.set_image("v2");
    assert_eq!(world.turnover(), "");
    world.set_ready(0, true);
    assert_eq!(world.turnover(), "-2 +2");
}

#[test]
fn an_ordered_set_that_is_stuck_on_a_superseded_revision_says_what_to_do() {
    let mut world = World::running(json!({}));
    world.set_image("broken");
    world.settle();
    world.set_image("v1");
    assert_eq!(world.turnover(), "");
    world.assert_waits("PodNotReady", "delete it to have it replaced");
}

#[test]
fn no_pod_is_deleted_whose_successor_could_not_be_labelled() {
    let mut world = World::running(json!({}));
    world.set_image("v2");
    let creation = world.plan().writes().next().unwrap().clone();
    let key = world.apply(&creation).replace("create ", "");
    world.patch(&key, json!({ "metadata": { "name": "n".repeat(64) } }));
    assert_eq!(world.turnover(), "");
    world.assert_waits("NameTooLong", "63 characters");
}
