use super::*;
use crate::why::{pod::explain as explain_pod, set::explain as explain_set};

fn why_set(objects: impl IntoIterator<Item = Value>) -> Finding {
    let world = world(bound("a", "n1", "data-pg-0").into_iter().chain(objects));
    explain_set(&world, world.sets.get("db", "pg").unwrap())
}

fn why_pod(objects: impl IntoIterator<Item = Value>) -> Finding {
    let world = world(bound("a", "n1", "data-pg-0").into_iter().chain(objects));
    explain_pod(&world, world.pods.get("db", "pg-0").unwrap())
}

fn crashing(revision: &str) -> Value {
    let container =
        json!({ "name": "main", "state": { "waiting": { "reason": "CrashLoopBackOff" } } });
    let labels = json!({ "controller-revision-hash": revision });
    let status = json!({ "conditions": [], "containerStatuses": [container] });
    with(pod("pg-0"), json!({ "metadata": { "labels": labels }, "status": status }))
}

#[test]
fn a_bad_template_is_undone_and_its_pod_replaced() {
    let (undo, delete) = ("kubectl rollout undo sts/pg -n db", "kubectl delete pod/pg-0 -n db");
    let logs = "kubectl logs pod/pg-0 -n db -c main --previous";
    assert_eq!(commands(&why_set([set("v1", "v2"), crashing("v2")])), [undo, delete, logs]);
    assert_eq!(commands(&why_set([set("v1", "v1"), crashing("v2")])), [delete, logs]);
    assert_eq!(commands(&why_set([set("v1", "v1"), crashing("v1")])), [logs]);
}

#[test]
fn a_rollout_is_not_blamed_for_a_lost_node() {
    let lost =
        bound("a", "n2", "data-pg-0").into_iter().chain([set("v1", "v2"), unschedulable("pg-0")]);
    let finding = why_set(lost);
    assert_eq!(reasons(&finding), "NeedsPerson: Degraded Unschedulable Bound Lost NodeGone");
    assert_eq!(commands(&finding), ["!holystone replace -n db pg-0"]);
}

#[test]
fn a_healthy_set_says_what_holds_its_rollout() {
    let under = |strategy| {
        let set = with(set("v1", "v2"), json!({ "spec": { "updateStrategy": strategy } }));
        reasons(&why_set([set, pod("pg-0")]))
    };
    assert_eq!(under(json!({ "type": "OnDelete" })), "Kept: OnDelete");
    assert_eq!(under(json!({ "rollingUpdate": { "partition": 1 } })), "Kept: Partitioned");
    assert_eq!(under(json!({ "type": "RollingUpdate" })), "Waiting: RollingOut");
    assert_eq!(reasons(&why_set([set("v1", "v1"), pod("pg-0")])), "Fine: Ready");
}

#[test]
fn a_pod_that_is_refused_quotes_the_refusal() {
    let huge = with(set("v1", "v1"), json!({ "spec": { "replicas": i32::MAX } }));
    let finding = why_set([huge, warning("pg", "FailedCreate", "exceeded quota")]);
    assert_eq!(reasons(&finding), "NeedsPerson: Degraded NotCreated");
    assert!(finding.causes[0].message.ends_with("exceeded quota"));
}

#[test]
fn a_slow_start_is_given_time() {
    let unready = |since| {
        let condition = json!({ "type": "Ready", "status": "False", "lastTransitionTime": since });
        reasons(&why_pod([with(pod("pg-0"), json!({ "status": { "conditions": [condition] } }))]))
    };
    assert_eq!(unready(JUST_NOW), "Waiting: NotReady Bound Bound");
    assert_eq!(unready(LONG_AGO), "NeedsPerson: NotReady Bound Bound");
}

#[test]
fn force_is_offered_only_where_the_kubelet_is_silent() {
    let on = |ready| commands(&why_pod([deleted(pod("pg-0"), &[]), node("n1", ready)]));
    assert_eq!(on("True"), ["kubectl describe pod/pg-0 -n db"]);
    assert_eq!(on("Unknown")[0], "!kubectl delete pod/pg-0 -n db --force --grace-period=0");
}

#[test]
fn a_coming_replacement_is_announced_with_a_way_to_stop_it() {
    let annotated = |object, name: &str, value| {
        with(object, json!({ "metadata": { "annotations": { name: value } } }))
    };
    let set = with(set("v1", "v1"), json!({ "spec": { "replicas": 3 } }));
    let [lost, claim] = bound("a", "n2", "data-pg-0");
    let objects = [
        annotated(set, names::REPLACE_LOST_AFTER, "2h"),
        annotated(lost, names::LOST_SINCE, LONG_AGO),
        claim,
        unschedulable("pg-0"),
        pod("pg-1"),
        pod("pg-2"),
    ];
    let others = [bound("b", "n1", "data-pg-1"), bound("c", "n1", "data-pg-2")].concat();
    let finding = why_set(objects.into_iter().chain(others));
    assert!(
        finding.message.contains("fresh claims at 2026-01-01T13:00:00Z"),
        "{}",
        finding.message
    );
    assert_eq!(commands(&finding), ["holystone pause", "!holystone replace -n db pg-0"]);
}

#[test]
fn a_refused_growth_shows_on_a_healthy_set() {
    let wish = json!({ "metadata": { "annotations": { names::CLAIM_SIZE: "data=1Mi" } } });
    let finding = why_set([with(set("v1", "v1"), wish), pod("pg-0")]);
    assert_eq!(reasons(&finding), "NeedsPerson: CannotShrink");
}

#[test]
fn a_quorum_that_starts_in_order_is_named_with_the_way_out_under_each_controller() {
    let way_out = |status| {
        let set = with(set("v1", "v1"), json!({ "spec": { "replicas": 3 }, "status": status }));
        let unready = with(pod("pg-0"), json!({ "status": { "conditions": [] } }));
        let finding = why_set(bound("b", "n1", "data-pg-1").into_iter().chain([set, unready]));
        assert!(finding.message.contains("pg-1 until pg-0 is ready"), "{}", finding.message);
        commands(&finding).remove(0)
    };
    assert_eq!(way_out(json!({})), "kubectl delete sts/pg -n db --cascade=orphan");
    let waiting = json!({ "conditions": [{ "type": "Waiting", "status": "True" }] });
    assert!(way_out(waiting).ends_with("holystone.dev/start-together=true"));
}

#[test]
fn ordinals_count_as_skipped_only_once_the_controller_says_so() {
    let asking = with(
        set("v1", "v1"),
        json!({ "metadata": { "annotations": { names::SKIP_ORDINALS: "0" } } }),
    );
    assert_eq!(reasons(&why_set([asking.clone(), pod("pg-0")])), "NeedsPerson: NotSkipped");
    let skipped = json!([{ "type": "SkippedOrdinals", "status": "True", "message": "0" }]);
    let skipping = with(asking, json!({ "status": { "conditions": skipped } }));
    let with_second = bound("b", "n1", "data-pg-1").into_iter().chain([skipping, pod("pg-1")]);
    assert_eq!(reasons(&why_set(with_second)), "Fine: Ready");
}
