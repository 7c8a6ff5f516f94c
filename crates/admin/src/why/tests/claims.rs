use super::*;
use crate::why::claim::explain_named;

fn why(objects: impl IntoIterator<Item = Value>) -> Finding {
    explain_named(&world(objects), "db", "data-pg-0")
}

fn late_class() -> Value {
    with(class(), json!({ "volumeBindingMode": "WaitForFirstConsumer" }))
}

#[test]
fn a_shortage_says_what_is_wrong_with_each_volume() {
    let altered = |name, spec| with(free(name, "n1"), json!({ "spec": spec }));
    let claim = with(
        pending("data-pg-0"),
        json!({ "spec": { "selector": { "matchLabels": { "a": "b" } } } }),
    );
    let volumes = [
        altered("small", json!({ "capacity": { "storage": "512Mi" } })),
        altered("block", json!({ "volumeMode": "Block" })),
        altered("read-only", json!({ "accessModes": ["ReadOnlyMany"] })),
        altered("slow", json!({ "storageClassName": "slow" })),
        free("unlabelled", "n1"),
    ];
    let finding = why(volumes.into_iter().chain(bound("taken", "n1", "other")).chain([claim]));
    assert_eq!(reasons(&finding), "NeedsPerson: NoFittingVolume");
    let tally = "(1 bound, 1 of the other volumeMode, 1 outside its selector, 1 too small, \
                 1 without its access modes); the largest free one has 512Mi";
    assert!(finding.message.ends_with(tally), "{}", finding.message);
}

#[test]
fn an_erasure_is_worth_waiting_for_and_a_hold_is_not() {
    let behind = |status| {
        why(managed(released("a", "n1", "gone"), status).into_iter().chain([pending("data-pg-0")]))
    };
    let erasing = behind(json!({ "state": "Erasing" }));
    assert_eq!(reasons(&erasing), "Waiting: NoFittingVolume Released Erasing");
    let held =
        behind(waiting("Held", "Held", "held until later; to erase it now: holystone reclaim a"));
    assert_eq!(reasons(&held), "NeedsPerson: NoFittingVolume Released Held");
    assert_eq!(commands(&held), ["holystone restore -n db gone", "!holystone reclaim a"]);
}

#[test]
fn a_free_volume_on_a_closed_node_does_not_count() {
    let cordoned = with(node("n1", "True"), json!({ "spec": { "unschedulable": true } }));
    let finding = why([cordoned, free("a", "n1"), pending("data-pg-0")]);
    assert_eq!(reasons(&finding), "NeedsPerson: NoFittingVolume OutOfReach NodeCordoned");
    assert_eq!(commands(&finding), ["kubectl uncordon node/n1"]);
}

#[test]
fn late_binding_depends_on_the_pod() {
    let reason = |pod: Option<Value>| {
        reasons(&why([late_class(), free("a", "n1"), pending("data-pg-0")].into_iter().chain(pod)))
    };
    assert_eq!(reason(None), "Waiting: NoConsumer");
    assert_eq!(reason(Some(pod("pg-0"))), "NeedsPerson: SchedulerBypassed");
    assert_eq!(reason(Some(unschedulable("pg-0"))), "NeedsPerson: NoVolumeForPod");
}

#[test]
fn the_class_is_missing_or_its_provisioner_fails() {
    let typo = with(pending("data-pg-0"), json!({ "spec": { "storageClassName": "fats" } }));
    assert_eq!(reasons(&why([typo])), "NeedsPerson: NoStorageClass");
    let cloud = with(class(), json!({ "provisioner": "cloud" }));
    let finding = why([cloud, pending("data-pg-0"), warning("data-pg-0", "Failed", "no quota")]);
    assert!(finding.message.ends_with("cloud to make a volume; last warning: Failed: no quota"));
}

#[test]
fn a_deleted_claim_names_its_pod_and_offers_the_safe_ways_first() {
    let [volume, claim] = bound("a", "n1", "data-pg-0");
    let objects = |pod| [volume.clone(), deleted(claim.clone(), &[names::PVC_PROTECTION]), pod];
    let ended = with(pod("pg-0"), json!({ "status": { "phase": "Succeeded" } }));
    let expected = [
        r#"kubectl patch pv/a -p '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'"#,
        "holystone restore -n db data-pg-0",
        "!kubectl delete pod/pg-0 -n db",
    ];
    assert_eq!(commands(&why(objects(ended))), expected);

    let unheld = why(objects(unschedulable("pg-0")));
    assert_eq!(reasons(&unheld), "NeedsPerson: Finalizer");
    assert!(commands(&unheld).is_empty(), "protection is never removed by hand");
}

#[test]
fn a_replica_that_came_back_empty_is_told_where_its_data_is() {
    let old = with(
        released("old", "n1", "data-pg-0"),
        json!({ "spec": { "persistentVolumeReclaimPolicy": "Retain" } }),
    );
    let finding = why(bound("new", "n1", "data-pg-0").into_iter().chain([old]));
    assert_eq!(reasons(&finding), "Fine: Bound Bound Retained");
    assert_eq!(commands(&finding)[0], "holystone restore -n db data-pg-0 --volume old");
}

#[test]
fn what_cannot_be_read_is_not_taken_for_absent() {
    let mut blind = world(bound("a", "n1", "data-pg-0").into_iter().chain([pending("other")]));
    blind.nodes = Objects::default();
    assert_eq!(reasons(&explain_named(&blind, "db", "data-pg-0")), "Fine: Bound Bound");
    blind.volumes = Objects::default();
    assert_eq!(reasons(&explain_named(&blind, "db", "other")), "Unknown: Pending");
}

#[test]
fn a_recycled_volume_is_saved_by_annotation_although_its_policy_is_retain() {
    let [volume, claim] = bound("a", "n1", "data-pg-0");
    let opted_in = json!({
        "metadata": { "annotations": { names::RECLAIM: "Recycle" } },
        "spec": { "persistentVolumeReclaimPolicy": "Retain" },
    });
    let finding =
        why([with(volume, opted_in), deleted(claim, &[names::PVC_PROTECTION]), pod("pg-0")]);
    assert_eq!(
        commands(&finding)[0],
        "kubectl annotate pv/a --overwrite holystone.dev/reclaim=Retain"
    );
}
