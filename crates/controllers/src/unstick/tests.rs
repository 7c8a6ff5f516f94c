use holystone_api::names::UNSTICK;
use holystone_api::{Plan, Wait};
use serde_json::json;

use super::{View, plan};
use crate::recovery::tests::{annotate, edit, minute, pod, set, waits, writes};
use crate::statefulset::{REVISION_LABEL, RollingUpdate, Strategy};

/// Each pod is a revision and a state: `ready`, or the reason that its container waits with.
fn view(current: &str, update: &str, pods: &[(&str, &str)]) -> View {
    let mut set = set(3, json!({ UNSTICK: "true" }));
    let status = &mut edit(&mut set).status;
    (status.current_revision, status.update_revision) = (current.into(), update.into());
    let member = |(ordinal, (revision, state)): (i64, &(&str, &str))| {
        let mut member = pod(ordinal);
        edit(&mut member).metadata.labels.insert(REVISION_LABEL.into(), revision.to_string());
        if *state != "ready" {
            let status = json!({ "phase": "Pending", "containerStatuses": [{ "state": { "waiting": { "reason": state } } }] });
            edit(&mut member).status = serde_json::from_value(status).unwrap();
        }
        member
    };
    View { set, pods: (0..).zip(pods).map(member).collect(), pause: None }
}

fn reverted() -> View {
    view("a", "a", &[("a", "ready"), ("a", "ready"), ("bad", "ImagePullBackOff")])
}

#[test]
fn the_pod_of_a_reverted_or_corrected_revision_goes() {
    assert_eq!(writes(&plan(&reverted())), ["delete Pod ns/db-2"]);
    let corrected = view("a", "c", &[("a", "ready"), ("a", "ready"), ("bad", "ContainerCreating")]);
    assert_eq!(writes(&plan(&corrected)), ["delete Pod ns/db-2"]);
    assert_eq!(
        writes(&plan(&view("bad", "c", &[("bad", "CrashLoopBackOff")]))),
        ["delete Pod ns/db-0"]
    );
}

#[test]
fn ready_slow_and_up_to_date_pods_are_left_alone() {
    for view in [
        view("a", "a", &[("a", "ready"), ("b", "ready")]),
        view("a", "b", &[("a", "ready"), ("b", "CrashLoopBackOff")]),
        view("a", "b", &[("a", "ContainerCreating")]),
        view("a", "b", &[("a", "ready"), ("a", "CrashLoopBackOff")]),
        view("a", "b", &[("a", "CrashLoopBackOff"), ("b", "CrashLoopBackOff")]),
    ] {
        assert_eq!(plan(&view), Plan::default(), "{view:?}");
    }
}

#[test]
fn on_delete_a_partition_a_stale_status_and_a_foreign_pod_each_stop_it() {
    let changes: [fn(&mut View); 4] = [
        |view| edit(&mut view.set).spec.update_strategy.r#type = Strategy::OnDelete,
        |view| {
            let rolling = RollingUpdate { partition: 3, ..RollingUpdate::default() };
            edit(&mut view.set).spec.update_strategy.rolling_update = Some(rolling);
        },
        |view| edit(&mut view.set).metadata.generation = 2,
        |view| edit(&mut view.set).metadata.uid = "another".into(),
    ];
    for change in changes {
        let mut view = reverted();
        change(&mut view);
        assert_eq!(plan(&view), Plan::default(), "{view:?}");
    }
}

#[test]
fn one_pod_goes_at_a_time() {
    let mut both =
        view("a", "a", &[("a", "ready"), ("bad", "ErrImagePull"), ("bad", "ErrImagePull")]);
    assert_eq!(writes(&plan(&both)), ["delete Pod ns/db-1"]);
    edit(&mut both.pods[1]).metadata.deletion_timestamp = Some(minute(0));
    assert_eq!(waits(&plan(&both)), "AwaitingEarlierPod");
    both.pods.remove(1);
    assert_eq!(waits(&plan(&both)), "AwaitingEarlierPod");
    let starting =
        view("a", "a", &[("a", "ready"), ("a", "ContainerCreating"), ("bad", "ErrImagePull")]);
    assert_eq!(waits(&plan(&starting)), "AwaitingEarlierPod");
}

#[test]
fn it_needs_an_opt_in_and_honours_a_pause() {
    for (value, reason) in [("false", "NotOptedIn"), ("yes", "InvalidPolicy")] {
        let mut view = reverted();
        annotate(&mut edit(&mut view.set).metadata, UNSTICK, value);
        assert_eq!(waits(&plan(&view)), reason);
    }
    assert_eq!(
        waits(&plan(&View { pause: Some(Wait::new("Paused", "")), ..reverted() })),
        "Paused"
    );
}
