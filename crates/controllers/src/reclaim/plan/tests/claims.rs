//! The plan for claims.

use holystone_api::saved::SavedClaim;
use holystone_api::{Plan, Write};

use super::*;
use crate::reclaim::claims::{View, plan};

fn plan_for(world: &World, metadata: Value) -> Plan {
    let mut claim = world.claim.clone();
    merge(&mut claim["metadata"], &metadata);
    let description = Some(SavedClaim { uid: "c1".into(), ..SavedClaim::default() });
    plan(
        &View {
            claim: typed(&claim).unwrap(),
            volume: typed(&world.volume),
            description,
            ..View::default()
        },
        world.now,
    )
}

fn deleted(finalizers: &[&str]) -> Value {
    json!({ "deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": finalizers })
}

#[test]
fn a_claim_is_guarded_only_while_its_volume_needs_it() {
    let bodies = |plan: Plan| plan.writes.iter().map(Write::body).collect::<String>();
    let mut world = World::bound(cloud_disk());
    assert!(bodies(plan_for(&world, json!({}))).contains(names::UNDO_FINALIZER));
    world.annotate(UNDO_PERIOD, None);
    assert_eq!(plan_for(&world, json!({})), Plan::default());
    assert!(
        bodies(plan_for(&world, json!({ "finalizers": [names::UNDO_FINALIZER] })))
            .contains(r#""finalizers":[]"#)
    );
}

#[test]
fn a_claim_that_is_being_restored_keeps_its_guard_unless_it_is_deleted() {
    let mut world = World::bound(cloud_disk());
    world.volume["spec"]["claimRef"]["uid"] = "the claim before".into();
    let guarded = json!({ "finalizers": [names::UNDO_FINALIZER] });
    assert_eq!(plan_for(&world, guarded), Plan::default());
    assert_eq!(plan_for(&world, deleted(&[names::UNDO_FINALIZER])).writes.len(), 1);
}

#[test]
fn the_volume_is_made_safe_before_the_claim_goes_and_not_while_pods_keep_it() {
    let mut world = World::bound(cloud_disk());
    assert!(
        plan_for(&world, deleted(&[names::UNDO_FINALIZER, names::PVC_PROTECTION]))
            .writes
            .is_empty()
    );
    let writes = plan_for(&world, deleted(&[names::UNDO_FINALIZER])).writes;
    assert_eq!(writes[1].target.name, "data");
    world.apply(&writes[0]);
    assert_eq!(policy(&world), "Retain");
    // A stale view of the claim, not yet deleted, must not undo that.
    world.claim["metadata"]["finalizers"] = json!([names::UNDO_FINALIZER]);
    world.settle();
    assert_eq!(policy(&world), "Retain");
}

#[test]
fn an_agents_volume_gets_the_description_and_says_retain_only_if_it_is_to_be_held() {
    let mut world = World::bound(cloud_disk());
    world.volume["metadata"]["labels"] = json!({ names::NODE: "n1" });
    world.settle();
    for (period, expected) in [("0s", "Delete"), ("1h", "Retain")] {
        world.annotate(UNDO_PERIOD, Some(period));
        world.apply(&plan_for(&world, deleted(&[names::UNDO_FINALIZER])).writes[0]);
        assert_eq!(policy(&world), expected);
    }
    assert!(SavedClaim::stored(&typed(&world.volume).unwrap(), "c1").is_some());
}

#[test]
fn a_pending_claim_is_told_of_holds_only_if_they_are_the_cause() {
    let mut world = World::released(annotated(json!({ UNDO_PERIOD: "1h" })));
    world.settle();
    let spare =
        json!({ "spec": { "capacity": { "storage": "1Gi" } }, "status": { "phase": "Available" } });
    let is_told = |size: &str| {
        let claim = typed(&json!({ "spec": { "resources": { "requests": { "storage": size } } } }))
            .unwrap();
        let unbound = [&world.volume, &spare].into_iter().filter_map(typed).collect();
        !plan(&View { claim, unbound, ..View::default() }, world.now).events.is_empty()
    };
    assert_eq!(["1Gi", "2Gi", "3Gi"].map(is_told), [false, true, false]);
}

#[test]
fn a_pending_claim_is_told_of_the_first_hold_that_fits_and_what_ending_it_costs() {
    let held = [("small", "1Gi", "1h"), ("large", "3Gi", "2h"), ("middle", "2Gi", "3h")];
    let unbound = held.map(|(name, size, period)| {
        let mut world = World::released(annotated(json!({ UNDO_PERIOD: period })));
        world.settle();
        world.volume["metadata"]["name"] = name.into();
        world.volume["spec"]["capacity"]["storage"] = size.into();
        typed(&world.volume).unwrap()
    });
    for (size, first) in [("1Mi", "small"), ("1Gi", "small"), ("2Gi", "large"), ("3Gi", "large")] {
        let claim = json!({ "spec": { "resources": { "requests": { "storage": size } } } });
        let view =
            View { claim: typed(&claim).unwrap(), unbound: unbound.to_vec(), ..View::default() };
        let message = plan(&view, World::released(json!({})).now).waiting.unwrap().message;
        let advice = format!("destroys the held data, with: holystone reclaim {first}");
        assert!(message.ends_with(&advice), "{size}: {message}");
    }
}

#[test]
fn one_write_enrols_a_bound_volume() {
    let mut world = World::bound(json!({
        "metadata": { "annotations": { RECLAIM: null } },
        "spec": { "persistentVolumeReclaimPolicy": "Retain" },
    }));
    world.class = annotated(json!({ RECLAIM: "Recycle", UNDO_PERIOD: "1h" }));
    world.class["reclaimPolicy"] = "Retain".into();
    let next = |world: &World| crate::reclaim::plan(&world.view(), world.now).writes;
    let [write] = &next(&world)[..] else { panic!("expected one write") };
    for part in [names::ENROLLED, names::PROMISE, "Recycle", names::RECLAIM_FINALIZER] {
        assert!(write.body().contains(part), "{} lacks {part}", write.body());
    }
    world.apply(write);
    assert!(next(&world).is_empty());
}
