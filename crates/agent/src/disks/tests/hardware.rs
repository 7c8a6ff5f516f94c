//! Disks that cannot be read, change their identifiers or are in use by the node.

use super::*;
use crate::host::recognition::tests::device;

fn bound() -> Option<Value> {
    Some(volume("Bound", json!({ "uid": "c1" })))
}

#[test]
fn only_positive_evidence_makes_a_disk_missing() {
    let cause = || "cause".to_owned();
    for (unseen, is_missing) in [
        (Unseen::Missing(cause()), true),
        (Unseen::Unconfirmed(cause()), false),
        (Unseen::Unreadable(cause()), false),
    ] {
        for volume in [bound(), Some(released("c1")), Some(volume("Available", Value::Null)), None]
        {
            // It may have been Missing before it became unknown.
            let step =
                step(json!({ "state": "Missing" }), volume, |view| view.size = Err(unseen.clone()));
            assert_eq!(step.status().state == State::Missing, is_missing, "{step:?}");
            assert!(step.erases().is_none() && step.plan.waiting.is_some());
            // It can come back with no scan that shows a change.
            assert!(!is_missing || step.plan.wake_at.is_some(), "{step:?}");
        }
    }
}

#[test]
fn a_free_disk_that_cannot_be_read_is_reserved_and_needs_no_check_afterwards() {
    let (offered, free) = (json!({ "contents": "Offered" }), volume("Available", Value::Null));
    let unread =
        step(offered, Some(free), |view| view.size = Err(Unseen::Unreadable("EMFILE".into())));
    assert!(unread.plan.writes[1].body().contains(names::RESERVED_NAME));
    let again = step(json!(unread.status()), reserved(), |_| {});
    assert!(again.plan.writes[1].body().contains(r#""claimRef":null"#));
}

#[test]
fn the_eraser_is_given_the_present_id_and_for_a_weak_one_the_device_too() {
    for (weak, expected) in [(false, "serial:A1"), (true, "serial:A1#8:0")] {
        let mut found = device("serial:A1", json!({ "trusted": { "serial": "A1" } }));
        found.identity.weak = weak;
        let step = step(json!({}), Some(released("c1")), |view| view.found = Some(found));
        assert_eq!(step.erases().unwrap().identity.as_deref(), Some(expected));
        assert_eq!(step.plan.writes[1].body().contains(r#""identity":{"weak":true}"#), weak);
    }
}

#[test]
fn only_a_disk_that_nobody_knows_is_put_up_for_identifying() {
    for has_owner in [false, true] {
        let step = step(json!({}), bound(), |view| {
            view.size = Err(Unseen::Missing("another disk is there".into()));
            (view.found, view.found_has_owner) = (Some(device("serial:B2", json!({}))), has_owner);
        });
        let written = step.plan.writes[0].body();
        assert_eq!(written.contains(names::FOUND_INSTEAD), !has_owner);
        assert!(!written.contains(names::IDENTIFIERS));
    }
}

#[test]
fn what_is_built_on_a_disk_is_stopped_only_for_a_release_or_an_admins_order() {
    let stops = |spec: Value, volume: Option<Value>| {
        step_with(spec, json!({}), volume, |view| view.user = Some(Wait::new("InUseByNode", "")))
            .deactivate
    };
    assert!(stops(Value::Null, Some(released("c1"))));
    assert!(stops(json!({ "decision": { "action": "Erase" } }), None));
    assert!(!stops(json!({ "storageClass": "fresh" }), None));
}

#[test]
fn an_erasure_that_goes_on_after_its_device_has_shrunk_counts_only_for_the_smaller_size() {
    let mut status = erasing(json!({}));
    (status["state"], status["sizeBytes"]) = (json!("Missing"), json!(2_u64 << 30));
    let resumed = step(status, Some(released("c1")), |view| view.size = Ok(1 << 30));
    assert!(resumed.erases().is_some());
    assert_eq!(resumed.status().size_bytes, Some(1 << 30));
}

#[test]
fn a_device_that_is_seen_smaller_once_its_erasure_has_ended_counts_only_for_that_size() {
    let mut status = erasing(json!({ "finishedAt": "2026-01-01T00:00:00Z" }));
    status["sizeBytes"] = json!(2_u64 << 30);
    let seen = step(status, Some(released("c1")), |view| view.size = Ok(1 << 30));
    assert_eq!(seen.status().size_bytes, Some(1 << 30));
}

#[test]
fn a_claim_that_came_and_went_unseen_voids_an_order_and_does_not_set_the_roots_attributes() {
    let mut given_back = volume("Available", json!({ "namespace": "db", "name": "data" }));
    given_back["metadata"]["annotations"][names::BOUND_BY_CONTROLLER] = "yes".into();
    let order = json!({ "decision": { "action": "Erase" } });
    let used = step_with(order, json!({ "contents": "Offered" }), Some(given_back.clone()), |_| {});
    assert!(used.plan.events.iter().any(|event| event.reason == "DecisionRefused"), "{used:?}");

    let status = json!({ "contents": "Clean", "rootAttributes": "original" });
    let seen =
        step(status, Some(given_back), |view| view.root_attributes = Some("a tenant's".into()));
    assert_eq!(seen.status().root_attributes.as_deref(), Some("original"));
}

#[test]
fn a_disk_that_is_first_seen_under_a_claim_does_not_keep_that_claims_extended_attributes() {
    let bound = volume("Bound", json!({ "namespace": "db", "name": "data", "uid": "claim" }));
    let found = json!({ "uid": 0, "gid": 0, "mode": 0o755, "xattrs": { "user.secret": "61" } });
    let seen = step(json!({ "contents": "Used" }), Some(bound), |view| {
        view.root_attributes = Some(found.to_string());
    });
    let noted = seen.status().root_attributes.clone().unwrap();
    assert!(noted.contains("mode") && !noted.contains("user.secret"), "{noted}");
}
