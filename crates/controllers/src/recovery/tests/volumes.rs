use holystone_api::Wait;
use holystone_api::kubernetes::Phase;
use holystone_api::names::{POLICY_BEFORE_ABANDONED, RECOVERY_HALTED};
use holystone_api::policy::Reclaim;

use super::*;

/// One of the agent's, bound to a claim of no set, in a class with a delay of ten minutes.
fn lone_claim() -> VolumeView {
    let mut located = located("cache", "n1");
    give_disk(&mut located, "Bound", false);
    lose_node(&mut located);
    located.class =
        Some(decode(json!({ "metadata": { "annotations": { REPLACE_LOST_AFTER: "10m" } } })));
    VolumeView { located, claim: Some(claim("cache")), ..VolumeView::default() }
}

fn released() -> VolumeView {
    let mut view = VolumeView { claim: None, ..lone_claim() };
    edit(&mut view.located.volume).status.phase = Phase::Released;
    view
}

fn marked(mut view: VolumeView, name: &str, value: &str) -> VolumeView {
    annotate(&mut edit(&mut view.located.volume).metadata, name, value);
    view
}

fn decide(view: &VolumeView, now: i64) -> Plan {
    plan_volume(view, &Flags::default(), minute(now))
}

fn deletes_volume(plan: &Plan) -> bool {
    writes(plan).contains(&"delete PersistentVolume pv-cache".to_owned())
}

#[test]
fn a_lone_claim_goes_after_its_classs_delay() {
    assert_eq!(waits(&decide(&lone_claim(), 9)), "ClaimLost");
    let expected = [
        "patch PersistentVolume pv-cache",
        "patch LocalDisk disk",
        "delete PersistentVolumeClaim ns/cache",
    ];
    assert_eq!(writes(&decide(&lone_claim(), 10)), expected);
}

#[test]
fn a_lone_claim_is_kept_by_each_guard() {
    let mut unasked = lone_claim();
    unasked.located.class = None;
    assert_eq!((waits(&decide(&unasked, 60)), decide(&unasked, 60).events), ("NotOptedIn", vec![]));
    assert_eq!(
        waits(&decide(&marked(lone_claim(), RECOVERY_HALTED, "outage"), 60)),
        "RecoveryHalted"
    );
    assert_eq!(
        waits(&decide(&VolumeView { pause: Some(Wait::new("Paused", "")), ..lone_claim() }, 60)),
        "Paused"
    );
    let of_set = VolumeView { set: Some(set(3, json!({}))), ..lone_claim() };
    assert_eq!(waits(&decide(&of_set, 60)), "ReferencedNodeDeleted");
    let mut member = pod(1);
    edit(&mut member)
        .metadata
        .labels
        .insert(crate::statefulset::POD_NAME_LABEL.into(), "db-1".into());
    let used =
        |node| VolumeView { users: vec![PlacedPod { pod: member.clone(), node }], ..lone_claim() };
    assert_eq!(waits(&decide(&used(None), 60)), "UsedByStatefulSet");
    assert_eq!(decide(&used(Some(node("relabelled", true))), 60), Plan::default());
}

#[test]
fn an_outage_halts_lone_claims_and_retirement() {
    let census = Arc::new(Census { lost: ["n1".into(), "n2".into()].into(), intact: 1 });
    let plan = decide(&VolumeView { census: census.clone(), ..lone_claim() }, 60);
    assert_eq!(writes(&plan), ["patch PersistentVolume pv-cache"]);
    assert!(body(&plan, 0)["metadata"]["annotations"][RECOVERY_HALTED].is_string());
    assert_eq!(waits(&decide(&VolumeView { census, ..released() }, 60)), "RecoveryHalted");
}

#[test]
fn a_node_that_returns_in_time_undoes_the_marks() {
    let mut view =
        marked(marked(lone_claim(), names::ABANDONED, "x"), POLICY_BEFORE_ABANDONED, "Delete");
    edit(&mut view.located.volume).spec.reclaim_policy = Reclaim::Retain;
    annotate(&mut edit(view.located.disk.as_mut().unwrap()).metadata, names::ABANDONED, "x");
    view.located.nodes = vec![node("n1", true)];
    let plan = decide(&view, 60);
    // The claim first, so that a deletion that is still on its way cannot follow the marks.
    let expected = [
        "patch PersistentVolumeClaim ns/cache",
        "patch LocalDisk disk",
        "patch PersistentVolume pv-cache",
    ];
    assert_eq!(writes(&plan), expected);
    assert_eq!(body(&plan, 2)["spec"]["persistentVolumeReclaimPolicy"], "Delete");

    edit(view.claim.as_mut().unwrap()).metadata.deletion_timestamp = Some(minute(59));
    assert_eq!(body(&decide(&view, 60), 0)["metadata"]["annotations"], json!({ LOST_SINCE: null }));
}

#[test]
fn retirement_leaves_a_record_and_lets_the_finalizer_go_last() {
    assert_eq!(waits(&decide(&released(), 9)), "NodeGone");
    let plan = decide(&released(), 10);
    let record = &body(&plan, 0)["spec"];
    assert_eq!(
        (&record["outcome"], &record["claim"]["name"]),
        (&json!("NotErased"), &json!("cache"))
    );
    assert_eq!(writes(&plan)[1..], ["patch LocalDisk disk", "delete PersistentVolume pv-cache"]);

    let mut deleted = released();
    let metadata = &mut edit(&mut deleted.located.volume).metadata;
    (metadata.deletion_timestamp, metadata.finalizers) =
        (Some(minute(10)), vec![names::ERASE_FINALIZER.into()]);
    deleted.located.class = None;
    let last = decide(&deleted, 11);
    assert_eq!(last.writes[0].target, plan.writes[0].target);
    assert_eq!(body(&last, 2)["metadata"]["finalizers"], json!([]));
}

#[test]
fn retirement_spares_what_is_retained_held_or_lately_abandoned() {
    let mut retained = released();
    edit(&mut retained.located.volume).spec.reclaim_policy = Reclaim::Retain;
    assert_eq!(waits(&decide(&retained, 6000)), "Retained");
    assert_eq!(
        waits(&decide(&marked(released(), names::UNDO_PERIOD, "1mo"), 6000)),
        "InvalidPolicy"
    );
    assert_eq!(
        waits(&decide(&VolumeView { pause: Some(Wait::new("Paused", "")), ..released() }, 60)),
        "Paused"
    );

    let held = marked(released(), names::UNDO_PERIOD, "2h");
    assert!(!deletes_volume(&decide(&held, 119)) && deletes_volume(&decide(&held, 120)));
    let abandoned =
        marked(marked(retained, names::ABANDONED, "x"), POLICY_BEFORE_ABANDONED, "Delete");
    assert!(
        !deletes_volume(&decide(&abandoned, 24 * 60 - 1))
            && deletes_volume(&decide(&abandoned, 24 * 60))
    );
}

#[test]
fn an_abandoned_volume_says_retain_to_any_provisioner() {
    let agents = body(&decide(&lone_claim(), 10), 0);
    assert_eq!(agents["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    assert!(agents["metadata"]["annotations"][names::SUSPENDED_POLICY].is_string());

    // `handback` leaves the disk's identity on a PV that it gives to the static provisioner.
    let mut handed_back = lone_claim();
    edit(&mut handed_back.located.volume).metadata.labels.remove(names::NODE);
    let patch = body(&decide(&handed_back, 10), 0);
    assert_eq!(patch["metadata"]["annotations"][POLICY_BEFORE_ABANDONED], "Delete");
}

#[test]
fn retirement_honours_an_undo_period_that_was_removed() {
    let promise = json!({ "claimUID": "uid-cache", "undoPeriod": "2h" }).to_string();
    let held = marked(released(), names::PROMISE, &promise);
    assert!(!deletes_volume(&decide(&held, 119)) && deletes_volume(&decide(&held, 120)));
}

/// Released, on a Ready node whose agent misses its disk.
fn on_missing_disk(weak: bool) -> VolumeView {
    let mut view = released();
    view.located.nodes = vec![node("n1", true)];
    give_disk(&mut view.located, "Missing", weak);
    view
}

#[test]
fn the_released_volume_of_a_missing_disk_is_retired_only_by_its_classs_opt_in() {
    for weak in [false, true] {
        let mut view = on_missing_disk(weak);
        assert_eq!(waits(&decide(&view, 9)), "DiskMissing");
        let plan = decide(&view, 10);
        assert_eq!(body(&plan, 0)["spec"]["outcome"], "NotErased");
        assert_eq!(
            writes(&plan)[1..],
            ["patch LocalDisk disk", "delete PersistentVolume pv-cache"]
        );

        let held = marked(view.clone(), names::UNDO_PERIOD, "2h");
        assert!(!deletes_volume(&decide(&held, 119)) && deletes_volume(&decide(&held, 120)));
        let mut silent = view.clone();
        silent.located.nodes = vec![node("n1", false)];
        assert!(!deletes_volume(&decide(&silent, 60)));
        view.located.class = None;
        assert_eq!(decide(&marked(view, names::ABANDONED, "x"), 6000), Plan::default());
    }
}

#[test]
fn a_missing_disk_with_a_weak_identity_costs_no_claim() {
    let view = VolumeView { claim: Some(claim("cache")), ..on_missing_disk(true) };
    let plan = decide(&view, 6000);
    assert_eq!(writes(&plan), ["patch PersistentVolume pv-cache"]);
    assert_eq!(body(&plan, 0)["metadata"]["annotations"], json!({ LOST_SINCE: null }));
}

#[test]
fn an_abandoned_volume_frees_its_path_and_leaves_the_rest_of_its_day_to_its_disk() {
    let plan = decide(&marked(on_missing_disk(false), names::ABANDONED, "x"), 10);
    assert!(deletes_volume(&plan));
    let marks = json!({ names::ABANDONED: "x", names::KEPT_UNTIL: minute(24 * 60) });
    assert_eq!(body(&plan, 1)["metadata"]["annotations"], marks);
}

#[test]
fn advice_to_delete_says_that_it_gives_data_up() {
    let unasked = |mut view: VolumeView| {
        view.located.class = None;
        view
    };
    let retained = marked(released(), names::RECLAIM, "Retain");
    let halted = marked(lone_claim(), RECOVERY_HALTED, "outage");
    for view in [unasked(lone_claim()), unasked(released()), retained, halted] {
        let message = decide(&view, 60).waiting.unwrap().message;
        let (warning, _) = message.split_once("delete ").unwrap();
        assert!(warning.contains("to give") && warning.contains("data"), "{message}");
    }
}

#[test]
fn the_approval_of_a_cancelled_replacement_is_removed_after_an_hour() {
    let claims = json!({ "data-db-0": "uid-data-db-0" });
    let note = json!({ "setUID": "set", "ordinal": 0, "startedAt": minute(0), "claims": claims });
    let view = VolumeView {
        located: located("data-db-0", "n0"),
        claim: Some(claim("data-db-0")),
        set: Some(set(1, json!({}))),
        ..VolumeView::default()
    };
    let cancelled = marked(view, names::REPLACEMENT_APPROVED, &note.to_string());
    let early = decide(&cancelled, 59);
    assert_eq!((early.writes.len(), early.wake_at), (0, Some(minute(60))));
    assert_eq!(
        writes(&decide(&cancelled, 60)),
        ["patch PersistentVolumeClaim ns/data-db-0", "patch PersistentVolume pv-data-db-0"]
    );

    let noted = Some(set(1, json!({ names::REPLACING: note.to_string() })));
    assert!(decide(&VolumeView { set: noted, ..cancelled.clone() }, 60).writes.is_empty());
    let mut deleted = cancelled;
    edit(deleted.claim.as_mut().unwrap()).metadata.deletion_timestamp = Some(minute(1));
    assert!(decide(&deleted, 60).writes.is_empty());
}
