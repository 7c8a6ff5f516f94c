//! Quarantine, free PVs that follow their class, and a free disk's root.

use holystone_api::policy::Reclaim;

use super::*;

#[test]
fn a_released_volume_that_appears_for_a_quarantined_disk_erases_nothing() {
    for contents in ["Used", "Unexplained", "Adopted"] {
        let quarantined = step(json!({ "contents": contents }), None, |_| {});
        // Its state does not show the quarantine while it is away.
        let mut status = json!(quarantined.status());
        status["state"] = "Missing".into();
        let spec = json!({ "annotations": quarantined.annotations() });
        let met = step_with(spec, status, Some(released("c1")), |_| {});
        let spec = json!({ "annotations": met.annotations() });
        let later = step_with(spec, json!(met.status()), Some(released("c1")), |_| {});
        assert!(met.erases().is_none() && later.erases().is_none(), "{contents}");
        assert_eq!(later.plan.waiting.unwrap().reason, "UnexplainedData");
    }
}

#[test]
fn a_quarantine_ends_only_with_a_claim_that_exists() {
    let state_with = |phase, claim_exists| {
        let quarantined = json!({ "state": "Quarantined", "contents": "Unexplained" });
        let live = Some(Live { claim_exists, ..Live::default() });
        step(quarantined, Some(volume(phase, json!({ "uid": "c1" }))), |view| view.live = live)
            .status()
            .state
    };
    assert_eq!(state_with("Bound", true), State::Bound);
    assert_eq!([state_with("Bound", false), state_with("Pending", true)], [State::Quarantined; 2]);
}

#[test]
fn a_free_volume_takes_its_classs_new_policy_before_it_is_opened_and_a_bound_one_does_not() {
    let retain = |view: &mut View| {
        Arc::make_mut(view.class.as_mut().unwrap()).reclaim_policy = Reclaim::Retain
    };
    for (volume, follows) in [
        (Some(volume("Available", Value::Null)), true),
        (reserved(), true),
        (Some(volume("Bound", json!({ "uid": "c1" }))), false),
    ] {
        let writes = step(json!({ "contents": "Offered" }), volume, retain).plan.writes;
        let last = writes.last().unwrap().body();
        assert_eq!(last.contains(r#""persistentVolumeReclaimPolicy":"Retain""#), follows, "{last}");
        assert!(!last.contains("claimRef"));
    }
}

#[test]
fn a_free_volume_of_another_mode_is_replaced_with_no_check() {
    let block =
        |view: &mut View| Arc::make_mut(&mut view.volumes[0]).spec.volume_mode = "Block".into();
    let (offered, mut free) = (json!({ "contents": "Offered" }), volume("Available", Value::Null));
    assert_eq!(
        step(offered.clone(), Some(free.clone()), block).writes()[1],
        "delete PersistentVolume"
    );
    assert_eq!(step(json!({ "contents": "Adopted" }), Some(free.clone()), block).writes().len(), 1);

    free["metadata"]["deletionTimestamp"] = json!(NOW);
    assert_eq!(step(offered.clone(), Some(free.clone()), block).status().contents, Contents::Clean);
    free["metadata"]["annotations"][names::BOUND_BY_CONTROLLER] = "yes".into();
    assert_eq!(step(offered, Some(free), block).status().contents, Contents::Used);
}

#[test]
fn a_free_volume_is_withdrawn_while_its_class_is_gone_and_stays_clean() {
    let (offered, free) = (json!({ "contents": "Offered" }), volume("Available", Value::Null));
    let withdrawn = step(offered.clone(), Some(free), |view| view.class = None);
    assert!(withdrawn.plan.writes[1].body().contains(names::RESERVED_NAME));
    assert_eq!(
        step(offered, reserved(), |view| view.class = None).status().contents,
        Contents::Offered
    );
}

#[test]
fn only_a_change_to_a_free_disks_root_is_kept_and_only_after_a_live_read() {
    let stored = |volume: Value, live: bool| {
        let step =
            step(json!({ "contents": "Offered", "rootAttributes": "old" }), Some(volume), |view| {
                (view.root_attributes, view.live) = (Some("new".into()), live.then(Live::default));
            });
        (!step.needs_live_view).then(|| step.status().root_attributes.unwrap())
    };
    let free = volume("Available", Value::Null);
    assert_eq!((stored(free.clone(), false), stored(free, true)), (None, Some("new".into())));
    assert_eq!(stored(volume("Bound", json!({ "uid": "c1" })), true), Some("old".into()));
}

#[test]
fn a_disk_that_was_given_up_is_not_new_and_a_tenants_attributes_on_it_are_data() {
    let returned = |xattrs: Value| {
        step_with(json!({ "storageClass": "fresh" }), json!({}), None, |view| {
            let attributes = json!({ "uid": 0, "gid": 0, "mode": 0o755, "xattrs": xattrs });
            (view.was_given_up, view.root_attributes) = (true, Some(attributes.to_string()));
        })
    };
    let labelled = returned(json!({ "security.selinux": "label" }));
    assert!(matches!(labelled.task, TaskOrder::Start(Work::Check { .. })));
    let status = returned(json!({ "user.secret": "x" })).status();
    assert!(
        status.state == State::Quarantined && !status.root_attributes.unwrap().contains("secret")
    );
}

#[test]
fn an_adopted_disk_still_names_whose_data_it_has() {
    let claim = json!({ "namespace": "db", "name": "data", "uid": "c1" });
    let status = json!({ "state": "Quarantined", "contents": "Used", "claim": claim });
    let adopt = json!({ "decision": { "action": "Adopt", "claimUID": "c1" } });
    let status = step_with(adopt, status, None, |_| {}).status();
    assert_eq!((status.contents, status.claim), (Contents::Adopted, from(claim)));
}
