use super::*;

#[test]
fn orphans_are_adopted_as_they_are() {
    let mut world = World::running(json!({}));
    let other = json!([{ "name": "backup", "uid": "other" }]);
    for key in world.objects.keys().cloned().collect::<Vec<_>>() {
        world.patch(&key, json!({ "metadata": { "ownerReferences": other }, "status": {} }));
    }
    world.patch("set/db", json!({ "metadata": { "uid": "second" }, "status": null }));
    assert_eq!(world.settle(), ["patch pod/db-0", "patch pod/db-1", "patch pod/db-2"]);
    assert_eq!(world.owners("pod/db-0"), ["backup", "db"]);
    let revisions = world.all::<Revision>("revision/");
    assert!(revisions.len() == 1 && world.set().controls(&*revisions[0]));
}

#[test]
fn only_a_living_orphan_with_the_name_and_the_labels_is_adopted() {
    let controller = json!([{ "kind": "Job", "name": "j", "uid": "j", "controller": true }]);
    for (difference, words) in [
        (json!({ "labels": { "app": "web" } }), "the selector's labels"),
        (json!({ "ownerReferences": controller }), "Job j controls it"),
        (json!({ "deletionTimestamp": START }), "terminating"),
    ] {
        let mut world = World::new(json!({}));
        for name in ["db-0", "db-x", "db-0-1", "web-0"] {
            let metadata = json!({ "name": name, "labels": { "app": "db" } });
            world.patch(&format!("pod/{name}"), json!({ "metadata": metadata }));
        }
        world.patch("pod/db-0", json!({ "metadata": difference }));
        assert_eq!(world.settle(), [""; 0]);
        world.assert_waits("PodNameTaken", words);
    }
}

#[test]
fn a_pod_that_stops_matching_is_released_and_not_deleted() {
    let expression = json!({ "key": "role", "operator": "NotIn", "values": ["debug"] });
    let mut world = World::running(json!({ "selector": { "matchExpressions": [expression] } }));
    world.patch("pod/db-1", json!({ "metadata": { "labels": { "role": "debug" } } }));
    assert_eq!(world.settle(), ["patch pod/db-1"]);
    assert_eq!((world.owners("pod/db-1").len(), world.set().status.replicas), (0, 2));
}

#[test]
fn a_pod_whose_digits_are_no_ordinal_is_never_deleted() {
    let mut world = World::running(json!({}));
    for name in ["db-01", "db-99999999999"] {
        let mut pod = world.objects["pod/db-1"].clone();
        pod["metadata"]["name"] = name.into();
        world.objects.insert(format!("pod/{name}"), pod);
    }
    world.edit(json!({ "replicas": 0 }));
    assert_eq!(world.turnover(), "-2 -1 -0");
}

#[test]
fn a_wrong_name_label_is_repaired_with_the_index_and_a_wrong_index_alone_is_not() {
    let mut world = World::running(json!({}));
    let labels = world.objects["pod/db-1"]["metadata"]["labels"].clone();
    let relabel = |name: &str| json!({ "metadata": { "labels": { name: "7" } } });
    world.patch("pod/db-1", relabel("apps.kubernetes.io/pod-index"));
    assert_eq!(world.settle(), [""; 0]);
    world.patch("pod/db-1", relabel("statefulset.kubernetes.io/pod-name"));
    assert_eq!(world.settle(), ["patch pod/db-1"]);
    assert_eq!(world.objects["pod/db-1"]["metadata"]["labels"], labels);
}

#[test]
fn a_pod_without_its_storage_gets_claims_and_then_volumes() {
    let mut world = World::running(json!({}));
    world.objects.remove("claim/data-db-1");
    world.patch("pod/db-1", json!({ "spec": { "volumes": [{ "name": "data", "emptyDir": {} }] } }));
    assert_eq!(world.settle(), ["create claim/data-db-1", "patch pod/db-1"]);
    assert_eq!(world.all::<Pod>("pod/db-1")[0].claim_names().collect::<Vec<_>>(), ["data-db-1"]);
}
