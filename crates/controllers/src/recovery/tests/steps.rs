use holystone_api::Wait;

use super::*;

fn terminate(claim: &mut ReplicaClaim) {
    edit(&mut claim.claim).metadata.deletion_timestamp = Some(minute(60));
}

#[test]
fn all_local_claims_are_marked_before_any_is_deleted_and_network_claims_stay() {
    let mut view = with_lost(3, &[1]);
    let (mut logs, mut shared) = (held("logs-db-1", "n1"), held("shared-db-1", "n1"));
    give_disk(logs.bound.as_mut().unwrap(), "Bound", false);
    lose_node(logs.bound.as_mut().unwrap());
    edit(&mut shared.bound.as_mut().unwrap().volume).spec.local = None;
    view.replicas[1].claims.extend([logs, shared]);
    advance(&mut view);

    let plan = decide(&view, 60);
    let expected = [
        "patch PersistentVolume pv-data-db-1",
        "patch PersistentVolume pv-logs-db-1",
        "patch LocalDisk disk",
        "delete PersistentVolumeClaim ns/data-db-1",
        "delete PersistentVolumeClaim ns/logs-db-1",
        "delete Pod ns/db-1",
    ];
    assert_eq!(writes(&plan), expected);
    assert_eq!(body(&plan, 0)["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    assert_eq!(body(&plan, 1)["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    assert_eq!(body(&plan, 3)["preconditions"]["uid"], "uid-data-db-1");
    assert_eq!(body(&plan, 5)["gracePeriodSeconds"], 0);
}

#[test]
fn a_return_or_a_pause_calls_it_off_until_the_first_claim_is_deleted() {
    let mut begun = with_lost(3, &[1]);
    advance(&mut begun);
    assert_eq!(advance(&mut SetView { replicas: healthy(3).replicas, ..begun.clone() }), None);
    assert_eq!(
        advance(&mut SetView { pause: Some(Wait::new("Paused", "")), ..begun.clone() }),
        None
    );

    let marks = decide(&begun, 60).writes;
    let mut too_late = SetView { replicas: healthy(3).replicas, ..begun };
    mark_volumes(&mut too_late, &marks);
    terminate(&mut too_late.replicas[1].claims[0]);
    assert_eq!(writes(&decide(&too_late, 60)).last().unwrap(), "evict Pod ns/db-1");
    too_late.pause = Some(Wait::new("Paused", ""));
    assert_eq!(waits(&decide(&too_late, 60)), "Paused");
}

#[test]
fn a_ready_pod_on_a_missing_disk_is_evicted_before_its_claim_goes() {
    let mut view = healthy(3);
    let located = first_volume(&mut view, 1);
    give_disk(located, "Missing", false);
    annotate(&mut edit(&mut located.volume).metadata, LOST_SINCE, &minute(0).to_string());
    advance(&mut view);
    assert_eq!(
        writes(&decide(&view, 60))[2..],
        ["evict Pod ns/db-1", "delete PersistentVolumeClaim ns/data-db-1"]
    );
}

#[test]
fn a_persons_replacement_abandons_nothing_and_asks_the_budget_even_for_an_unready_pod() {
    let mut view = healthy(1);
    let replica = &mut view.replicas[0];
    edit(&mut replica.pod.as_mut().unwrap().pod).status.conditions.clear();
    let claims = replica.local_volumes().map(|(claim, _)| claim);
    let replacement = Replacement::new(&view.set, replica, claims, None, minute(0));
    let (approval, begin) = (replacement.approve(replica), replacement.begin(&view.set));
    mark_volumes(&mut view, &approval);
    store(&mut view, &begin);
    assert_eq!(
        writes(&decide(&view, 0)),
        ["evict Pod ns/db-0", "delete PersistentVolumeClaim ns/data-db-0"]
    );

    terminate(&mut view.replicas[0].claims[0]);
    assert_eq!(writes(&decide(&view, 0)), ["delete Pod ns/db-0"]);
    view.replicas[0].pod = None;
    assert_eq!(waits(&decide(&view, 0)), "AwaitingClaimRemoval");
}

#[test]
fn a_new_claim_of_the_same_name_is_never_deleted() {
    let mut view = with_lost(3, &[1]);
    advance(&mut view);
    view.replicas[1] = Replica { pod: None, ..healthy(3).replicas.swap_remove(1) };
    edit(&mut view.replicas[1].claims[0].claim).metadata.uid = "new".into();
    advance(&mut view);
    assert_eq!(waits(&decide(&view, 60)), "AwaitingReplica");
}

#[test]
fn fresh_volumes_that_are_lost_too_are_looked_at_again_after_their_delay() {
    let mut view = with_lost(3, &[1]);
    advance(&mut view);
    view.replicas[1] = Replica { pod: None, ..with_lost(3, &[1]).replicas.swap_remove(1) };
    edit(&mut view.replicas[1].claims[0].claim).metadata.uid = "new".into();
    let released = decide(&view, 5);
    store(&mut view, &released);
    let waiting = decide(&view, 5);
    assert_eq!((waits(&waiting), waiting.wake_at), ("AwaitingReplica", Some(minute(10))));
}

#[test]
fn a_pod_on_the_wrong_node_is_deleted_alone_and_only_before_it_has_started() {
    let mut view = healthy(3);
    view.replicas[1].pod.as_mut().unwrap().node = Some(node("n2", true));
    assert_eq!(decide(&view, 0), Plan::default());
    edit(&mut view.replicas[1].pod.as_mut().unwrap().pod).status.phase = "Pending".into();
    assert_eq!(writes(&decide(&view, 0)), ["delete Pod ns/db-1"]);
    view.set = set(3, json!({}));
    assert_eq!(decide(&view, 0), Plan::default());
}
