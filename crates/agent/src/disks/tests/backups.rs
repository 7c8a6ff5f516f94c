//! After a restore of etcd.

use super::*;
use crate::host::last_seen::LastSeen;

fn seen(claim_name: &str, claim_uid: &str) -> LastSeen {
    let claim = from(json!({ "namespace": "db", "name": claim_name, "uid": claim_uid }));
    LastSeen {
        uid: None,
        sequence: 7,
        state: State::Bound,
        contents: Contents::Used,
        claim,
        damaged: false,
    }
}

/// The step that follows the one that notices a restore from a backup.
fn after_restore(volume: &Value, seen: LastSeen, decision: Value) -> Step {
    let noticed =
        step(erasing(json!({})), Some(volume.clone()), |view| view.later_state = Some(seen));
    let annotations = noticed.annotations();
    assert_eq!(annotations[names::SEQUENCE], "8");
    let spec = json!({ "annotations": annotations, "decision": decision });
    step_with(spec, json!(noticed.status()), Some(volume.clone()), |_| {})
}

#[test]
fn a_disk_that_was_free_in_a_backup_is_withdrawn_before_that_is_noted() {
    let (offered, free) = (json!({ "contents": "Offered" }), volume("Available", Value::Null));
    let step = step(offered, Some(free), |view| view.later_state = Some(seen("data", "c2")));
    assert_eq!(step.writes(), ["patch PersistentVolume", "patch LocalDisk"]);
    assert_eq!(step.status().contents, Contents::Doubted);
}

#[test]
fn a_release_from_a_backup_is_quarantined_and_can_be_restored_only_whole_and_under_the_same_name() {
    let damaged = LastSeen { state: State::Released, damaged: true, ..seen("data", "c1") };
    for (seen, is_barred) in
        [(seen("data", "c2"), false), (seen("other", "c2"), true), (damaged, true)]
    {
        let owner = seen.claim.clone().unwrap();
        let next = after_restore(&released("c1"), seen.clone(), Value::Null);
        assert!(next.erases().is_none() && next.status().state == State::Quarantined);
        assert_eq!(next.plan.writes[0].body().contains("eraseStartedAt"), is_barred);
        assert!(next.plan.waiting.unwrap().message.contains(&owner.key()));
        let order = json!({ "action": "Erase", "claimUID": owner.uid });
        let ordered = after_restore(&released("c1"), seen, order);
        assert_eq!(ordered.status().erasure.unwrap().claim, Some(owner));
    }
}

#[test]
fn a_claim_from_a_backup_is_warned_unless_it_has_had_the_disk_all_along() {
    let bound = volume("Bound", json!({ "namespace": "db", "name": "data", "uid": "c1" }));
    let doubted = LastSeen { contents: Contents::Unexplained, ..seen("data", "c1") };
    for (seen, is_warned) in
        [(seen("data", "c1"), false), (seen("data", "c2"), true), (doubted, true)]
    {
        let events = after_restore(&bound, seen, Value::Null).plan.events;
        assert_eq!(events.iter().any(|event| event.about.uid == "c1"), is_warned);
    }
    let adopt = json!({ "action": "Adopt", "claimUID": "c2" });
    let confirmed = after_restore(&bound, seen("data", "c2"), adopt);
    assert_eq!((confirmed.status().contents, confirmed.plan.waiting), (Contents::Used, None));
}

#[test]
fn a_restore_is_dealt_with_on_a_live_view_and_with_no_task_running() {
    let status = json!({ "state": "Erasing", "since": NOW });
    let plan = |task| {
        step(status.clone(), Some(released("c1")), |view| {
            (view.later_state, view.live, view.task) = (Some(seen("data", "c2")), None, task)
        })
    };
    let running = plan(task(None));
    assert!(running.task == TaskOrder::End && running.plan.writes.is_empty());
    assert!(plan(None).needs_live_view);
}

#[test]
fn a_cached_pv_from_before_the_restore_does_not_account_for_the_data() {
    let noticed =
        step(json!({ "state": "Held", "contents": "Used" }), Some(released("c1")), |view| {
            view.later_state = Some(seen("data", "c2"))
        });
    let bound = volume("Bound", json!({ "namespace": "db", "name": "data", "uid": "c2" }));
    for cached in [bound, released("c2")] {
        let spec = json!({ "annotations": noticed.annotations() });
        let next = step_with(spec, json!(noticed.status()), Some(cached), |view| view.live = None);
        assert!(next.needs_live_view && next.plan.writes.is_empty(), "{next:?}");
    }
}

#[test]
fn a_job_from_a_backup_gets_no_permit() {
    step(erasing(json!({})), Some(released("c1")), |view| {
        let release = json!({ "volumeUID": "v1", "claimUID": "c1", "releasedAt": NOW });
        let metadata = json!({ "name": "cleanup-pv", "labels": { "pvuuid": "v1" }, "annotations": { names::RELEASE: release.to_string() } });
        view.job = Some(from(json!({ "metadata": metadata })));
        assert!(view.erasing_job().is_some());
        view.later_state = Some(seen("data", "c2"));
        assert!(view.erasing_job().is_none());
    });
}

#[test]
fn a_new_deadline_counts_as_a_change_that_a_backup_can_lack() {
    let held_for = |period: &str, status: Value| {
        let mut volume = released("c1");
        volume["metadata"]["annotations"][names::UNDO_PERIOD] = period.into();
        step(status, Some(volume), |_| {})
    };
    let held = json!(held_for("1h", json!({})).status());
    let counts = |step: Step| step.plan.writes.iter().any(|it| it.body().contains(names::SEQUENCE));
    assert!(!counts(held_for("1h", held.clone())) && counts(held_for("forever", held)));
}
