use holystone_api::Wait;
use holystone_api::names::{RECOVERY_HALTED, REPLACING};

use super::*;

fn halt_reason(view: &SetView) -> String {
    let plan = decide(view, 60);
    assert!(
        writes(&plan).iter().all(|write| write.starts_with("patch PersistentVolume ")),
        "{plan:?}"
    );
    body(&plan, 0)["metadata"]["annotations"][RECOVERY_HALTED].as_str().unwrap().to_owned()
}

#[test]
fn not_ready_alone_triggers_nothing() {
    let mut view = healthy(3);
    first_volume(&mut view, 1).nodes = vec![node("n1", false)];
    assert_eq!(decide(&view, 6000), Plan::default());
}

#[test]
fn the_delay_counts_from_the_note_on_the_volume() {
    let mut view = with_lost(3, &[1]);
    assert_eq!(
        (waits(&decide(&view, 9)), decide(&view, 9).wake_at),
        ("ReplicaLost", Some(minute(10)))
    );
    assert_eq!(writes(&decide(&view, 10)), ["patch StatefulSet ns/db"]);

    edit(&mut first_volume(&mut view, 1).volume).metadata.annotations.clear();
    let plan = decide(&view, 60);
    assert_eq!(writes(&plan), ["patch PersistentVolume pv-data-db-1"]);
    assert_eq!(body(&plan, 0)["metadata"]["annotations"], json!({ LOST_SINCE: minute(60) }));
    assert_eq!(plan.events[0].reason, "ReferencedNodeDeleted");
}

#[test]
fn a_set_beats_its_class_and_a_bad_value_never_falls_back() {
    let verdict = |on_set: Option<&str>, on_class: Option<&str>| {
        let mut view = with_lost(3, &[1]);
        let annotations = |value: Option<&str>| {
            value.map_or(json!({}), |value| json!({ REPLACE_LOST_AFTER: value }))
        };
        view.set = set(3, annotations(on_set));
        first_volume(&mut view, 1).class =
            Some(decode(json!({ "metadata": { "annotations": annotations(on_class) } })));
        decide(&view, 60).waiting.map_or("replaced".to_owned(), |wait| wait.reason)
    };
    assert_eq!(verdict(None, None), "NotOptedIn");
    assert_eq!(verdict(None, Some("1h")), "replaced");
    assert_eq!(verdict(Some("2h"), Some("0")), "ReplicaLost");
    assert_eq!(verdict(Some("never"), Some("0")), "NotOptedIn");
    assert_eq!(verdict(Some("1mo"), Some("0")), "InvalidPolicy");
    assert_eq!(verdict(None, Some("")), "InvalidPolicy");
}

#[test]
fn a_class_cannot_opt_in_for_a_replicas_other_local_claims() {
    let mut view = with_lost(3, &[1]);
    view.set = set(3, json!({}));
    let flags = Flags { storageclass_names: vec!["fast".into()], ..Flags::default() };
    assert_eq!(writes(&plan_set(&view, &flags, minute(1))), ["patch StatefulSet ns/db"]);
    let mut logs = held("logs-db-1", "n1");
    edit(&mut logs.bound.as_mut().unwrap().volume).spec.storage_class_name = "other".into();
    view.replicas[1].claims.push(logs);
    assert_eq!(waits(&plan_set(&view, &flags, minute(1))), "NotOptedIn");
}

#[test]
fn the_only_replica_half_a_set_and_too_many_nodes_are_left_to_a_person() {
    assert_eq!(halt_reason(&with_lost(1, &[0])), "the set's only replica is lost");
    assert_eq!(halt_reason(&with_lost(2, &[0])), "1 of the set's 2 replicas were lost at once");
    assert_eq!(halt_reason(&with_lost(4, &[1, 3])), "2 of the set's 4 replicas were lost at once");

    let mut never_started = with_lost(3, &[0]);
    never_started.replicas.truncate(1);
    assert_eq!(halt_reason(&never_started), "the set's only replica is lost");

    let mut outage = with_lost(3, &[1]);
    outage.census = Arc::new(Census { lost: ["n1".into(), "x".into()].into(), intact: 5 });
    assert!(halt_reason(&outage).starts_with("2 of 7 storage nodes"));
}

#[test]
fn the_last_node_to_return_from_an_outage_is_waited_for() {
    let mut view = with_lost(3, &[2]);
    annotate(
        &mut edit(&mut first_volume(&mut view, 2).volume).metadata,
        RECOVERY_HALTED,
        "all were lost",
    );
    let plan = decide(&view, 6000);
    assert_eq!(waits(&plan), "RecoveryHalted");
    assert!(plan.events[0].message.contains("holystone replace -n ns db-2"));
}

#[test]
fn replicas_on_silent_nodes_do_not_count_as_survivors() {
    let mut view = with_lost(3, &[1]);
    first_volume(&mut view, 0).nodes = vec![node("n0", false)];
    assert_eq!(waits(&decide(&view, 60)), "TooFewReplicasLeft");
}

#[test]
fn a_pod_that_runs_on_a_node_disproves_its_loss() {
    let mut view = with_lost(3, &[1]);
    view.replicas[1].pod.as_mut().unwrap().node = Some(node("relabelled", true));
    assert_eq!(decide(&view, 60), Plan::default());
}

#[test]
fn a_pause_holds_everything_back() {
    let mut view = with_lost(3, &[1]);
    view.pause = Some(Wait::new("Paused", ""));
    assert_eq!(waits(&decide(&view, 60)), "Paused");
}

#[test]
fn the_next_replica_waits_until_the_first_is_ready() {
    let mut view = with_lost(5, &[1, 3]);
    assert_eq!(advance(&mut view).unwrap().ordinal, 1);
    view.replicas[1] = Replica { ordinal: 1, ..Replica::default() };
    assert!(advance(&mut view).unwrap().released);
    assert_eq!(waits(&decide(&view, 60)), "AwaitingReplica");

    view.replicas[1] = healthy(5).replicas.swap_remove(1);
    edit(&mut view.replicas[1].claims[0].claim).metadata.uid = "new".into();
    edit(&mut view.replicas[1].pod.as_mut().unwrap().pod).metadata.uid = "new".into();
    assert_eq!(advance(&mut view), None);
    assert_eq!(advance(&mut view).unwrap().ordinal, 3);
}

#[test]
fn a_replica_that_is_being_replaced_counts_as_lost() {
    let mut view = with_lost(3, &[1]);
    advance(&mut view);
    view.replicas = with_lost(3, &[2]).replicas;
    view.replicas[1] = Replica { ordinal: 1, ..Replica::default() };
    assert_eq!(halt_reason(&view), "2 of the set's 3 replicas were lost at once");
}

#[test]
fn state_of_an_earlier_set_means_nothing_and_unreadable_state_stops_all() {
    let mut view = with_lost(3, &[1]);
    advance(&mut view);
    view.replicas = healthy(3).replicas;
    edit(&mut view.set).metadata.uid = "another".into();
    assert_eq!(decide(&view, 60), Plan::default());
    annotate(&mut edit(&mut view.set).metadata, REPLACING, "{");
    assert_eq!(waits(&decide(&view, 60)), "InvalidState");
}
