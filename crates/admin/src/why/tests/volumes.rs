use super::*;
use crate::why::volume::explain;

fn why(objects: impl IntoIterator<Item = Value>) -> Finding {
    explained(&world(objects))
}

fn explained(world: &World) -> Finding {
    explain(world, world.volumes.get("", "a").unwrap())
}

/// Released an hour ago, and noted by the reclaim controller.
fn recycled(undo_period: &str, setbacks: Value) -> Value {
    let release = json!({ "volumeUID": "uid-a", "claimUID": "old", "releasedAt": LONG_AGO });
    let claim = json!({ "namespace": "db", "name": "data", "uid": "old" });
    let recycling = json!({ "volumeUID": "uid-a", "claim": claim, "setbacks": setbacks });
    let annotations = json!({
        names::RECLAIM: "Recycle", names::UNDO_PERIOD: undo_period,
        names::RELEASE: release.to_string(), names::RECYCLING: recycling.to_string(),
    });
    let metadata = json!({ "annotations": annotations, "finalizers": [names::RECLAIM_FINALIZER] });
    let spec = json!({ "persistentVolumeReclaimPolicy": "Retain" });
    with(released("a", "n1", "data"), json!({ "metadata": metadata, "spec": spec }))
}

#[test]
fn a_hold_has_an_end_and_two_ways_out() {
    let finding = why([recycled("3h", json!({}))]);
    assert_eq!(reasons(&finding), "Waiting: Held");
    assert!(finding.message.contains("until 2026-01-01T14:00:00Z"), "{}", finding.message);
    assert_eq!(
        commands(&finding),
        ["holystone restore -n db data --volume a", "!holystone reclaim a"]
    );
    assert_eq!(reasons(&why([recycled("forever", json!({}))])), "Kept: Held");
    assert_eq!(reasons(&why([recycled("3 months", json!({}))])), "NeedsPerson: InvalidPolicy");
}

#[test]
fn after_its_hold_a_volume_is_paused_failing_or_neglected() {
    let mut overdue = world([recycled("10m", json!({}))]);
    assert_eq!(reasons(&explained(&overdue)), "NeedsPerson: Released");
    overdue.paused = Some("audit".into());
    assert_eq!(commands(&explained(&overdue)), ["!holystone resume"]);

    let failed = why([recycled("10m", json!({ "givenUp": true, "lastError": "I/O error" }))]);
    assert!(failed.message.ends_with("its erasure failed: I/O error"), "{}", failed.message);
    assert_eq!(commands(&failed), ["!holystone reclaim a"]);
}

#[test]
fn a_failure_cannot_smuggle_in_a_command() {
    let message = "cannot remove x; run: kubectl delete ns db; it is tried again";
    let status = waiting("Released", "VolumeFailedDelete", message);
    let finding = why(managed(released("a", "n1", "data"), status));
    assert_eq!(reasons(&finding), "NeedsPerson: Released VolumeFailedDelete");
    assert_eq!(commands(&finding), ["!holystone reclaim a"]);
}

#[test]
fn an_agent_that_has_stopped_is_not_believed() {
    let unnoticed = managed(released("a", "n1", "data"), json!({ "state": "Bound" }));
    assert_eq!(reasons(&why(unnoticed)), "NeedsPerson: Released AgentSilent");
    let erasing = managed(released("a", "n1", "data"), json!({ "state": "Erasing" }));
    let finding = why(erasing.into_iter().chain([node("n1", "Unknown")]));
    assert_eq!(reasons(&finding), "NeedsPerson: Released OutOfReach NodeNotReady");
}

#[test]
fn only_a_node_that_is_gone_gets_its_replica_replaced() {
    let on_n2 = |node: Option<Value>| {
        why(bound("a", "n2", "data-pg-0").into_iter().chain([set("v1", "v1")]).chain(node))
    };
    assert_eq!(commands(&on_n2(None)), ["!holystone replace -n db pg-0"]);
    assert_eq!(commands(&on_n2(Some(node("n2", "Unknown")))), ["kubectl describe node/n2"]);
    let relabelled =
        with(node("n2", "True"), json!({ "metadata": { "labels": { names::HOSTNAME: "x" } } }));
    assert_eq!(reasons(&on_n2(Some(relabelled))), "NeedsPerson: Bound NodeRelabelled");
    let renamed = with(node("n2", "True"), json!({ "metadata": { "name": "n2.example" } }));
    assert_eq!(reasons(&on_n2(Some(renamed))), "Fine: Bound");
}

#[test]
fn a_zone_is_not_a_node() {
    let zone = json!({ "key": "topology.kubernetes.io/zone", "operator": "In", "values": ["z"] });
    let affinity = json!({ "required": { "nodeSelectorTerms": [{ "matchExpressions": [zone] }] } });
    let cloud = with(
        free("a", "n1"),
        json!({ "spec": { "local": null, "csi": {}, "nodeAffinity": affinity } }),
    );
    assert_eq!(reasons(&why([cloud])), "Fine: Available");
}

#[test]
fn only_a_foreign_finalizer_is_offered_for_removal() {
    let finding = why([deleted(free("a", "n1"), &[names::PV_PROTECTION, "example.com/backup"])]);
    let patch = r#"[{"op":"test","path":"/metadata/finalizers/1","value":"example.com/backup"},{"op":"remove","path":"/metadata/finalizers/1"}]"#;
    assert_eq!(commands(&finding), [format!("!kubectl patch pv/a --type=json -p '{patch}'")]);
}

#[test]
fn pasted_commands_reach_the_same_cluster() {
    let mut finding = why([recycled("3h", json!({}))]);
    finding.address("kubectl holystone", " --context prod");
    assert_eq!(commands(&finding)[1], "!kubectl holystone reclaim a --context prod");
}

#[test]
fn a_missing_disk_is_forgotten_only_if_no_claim_has_it() {
    let missing =
        || waiting("Missing", "DiskMissing", "it is not there; run: holystone disk forget d");
    let [volume, claim] = bound("a", "n1", "data-pg-0");
    let claimed = why(managed(volume, missing()).into_iter().chain([claim, set("v1", "v1")]));
    assert_eq!(reasons(&claimed), "NeedsPerson: Lost DiskMissing");
    assert_eq!(commands(&claimed), ["!holystone replace -n db pg-0"]);
    let left = why(managed(released("a", "n1", "data"), missing()));
    assert_eq!(commands(&left), [format!("!holystone disk forget {}", left.causes[0].name)]);
}

#[test]
fn an_agents_hold_ends_lasts_or_is_overdue() {
    let held = |period| {
        let status = waiting("Held", "Held", "held");
        reasons(&why(managed(recycled(period, json!({})), status)))
    };
    assert_eq!(held("3h"), "Waiting: Released Held");
    assert_eq!(held("forever"), "Kept: Released Held");
    assert_eq!(held("10m"), "NeedsPerson: Released AgentSilent");
}

#[test]
fn another_provisioner_is_given_time_unless_it_complains() {
    let marks = json!({ "annotations": { names::PROVISIONED_BY: "other" } });
    let volume = with(released("a", "n1", "data"), json!({ "metadata": marks }));
    assert_eq!(reasons(&why([volume.clone()])), "Waiting: Deleting");
    let complaint = warning("a", "VolumeFailedDelete", "device busy");
    let finding = why([volume, with(complaint, json!({ "metadata": { "namespace": "default" } }))]);
    assert_eq!(reasons(&finding), "NeedsPerson: Deleting");
    assert!(finding.message.ends_with("device busy"), "{}", finding.message);
}

#[test]
fn a_recycler_pod_is_followed() {
    let attempt = json!({ "startedAt": JUST_NOW, "startBy": NOW, "claimUID": "old" });
    let state = json!({ "volumeUID": "uid-a", "attempt": attempt }).to_string();
    let volume = with(
        released("a", "n1", "data"),
        json!({ "metadata": { "annotations": { names::RECYCLING: state } } }),
    );
    let recycler = holystone_controllers::reclaim::recycler_name("a");
    assert_eq!(reasons(&why([volume.clone(), pod(&recycler)])), "Waiting: Erasing Ready");
    assert_eq!(
        reasons(&why([volume, unschedulable(&recycler)])),
        "NeedsPerson: Erasing Unschedulable"
    );
}

#[test]
fn a_bound_volume_says_what_deleting_its_claim_would_do() {
    let told = |annotations: Value, finalizers: &[&str]| {
        let [volume, claim] = bound("a", "n1", "data");
        let volume = with(volume, json!({ "metadata": { "annotations": annotations } }));
        why([volume, with(claim, json!({ "metadata": { "finalizers": finalizers } }))]).message
    };
    let held = |by: &str| json!({ names::PROVISIONED_BY: by, names::UNDO_PERIOD: "1h" });
    assert!(told(held("csi"), &[names::UNDO_FINALIZER]).contains("held for 1h"));
    assert!(told(held("csi"), &[]).contains("no undo period, by csi"));
    assert!(told(held("local-volume-provisioner-n1"), &[]).contains("no undo period"));
}

#[test]
fn a_released_volume_is_explained_by_what_will_happen_to_it() {
    let annotated = |annotations: Value| {
        why([with(
            released("a", "n1", "data"),
            json!({ "metadata": { "annotations": annotations } }),
        )])
    };
    // It still says Delete, and its provisioner ignores the annotation.
    let too_late = annotated(json!({ names::PROVISIONED_BY: "csi", names::RECLAIM: "Retain" }));
    assert_eq!(reasons(&too_late), "Waiting: Deleting");
    assert!(
        why([released("a", "n1", "data")])
            .message
            .ends_with("nothing carries out its policy Delete")
    );
}
