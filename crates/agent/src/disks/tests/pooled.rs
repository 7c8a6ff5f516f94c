//! A pool's volume.

use holystone_api::pool::{PoolVolume, VolumeName};
use holystone_api::reason::Reason;

use super::*;
use crate::step::InPool;

fn put_in_pool(view: &mut View, fault: Option<Wait>) {
    let (uid, volume, size) =
        (String::new(), PoolVolume::of(view.disk).unwrap(), view.size.clone());
    view.pool = Some(InPool { uid, volume, size, attached_as: None, fault, waiting: None });
}

#[test]
fn an_erased_volume_is_not_marked_as_used_by_a_cached_pv() {
    let spec = json!({ "identity": "pvc-1.block".parse::<VolumeName>().unwrap().identity() });
    let step = step_with(spec, json!({ "contents": "Clean" }), Some(released("c1")), |view| {
        (view.size, view.live) = (Err(Unseen::Missing("removed".into())), None);
        put_in_pool(view, None);
    });
    assert!(step.needs_live_view && step.plan.writes.is_empty(), "{step:?}");
}

#[test]
fn a_volume_whose_pv_the_cache_has_yet_to_show_is_not_erased() {
    let name: VolumeName = "pvc-1.block".parse().unwrap();
    let is_erased = |pv_on: &str| {
        let mut pv = volume("Bound", json!({ "namespace": "db", "name": "data", "uid": "c1" }));
        pv["metadata"]["annotations"][names::DISK_IDENTITY] =
            json!(name.identity()).to_string().into();
        pv["metadata"]["labels"][names::NODE] = pv_on.into();
        let spec = json!({ "identity": name.identity(), "decision": { "action": "Erase" } });
        let step = step_with(spec, json!({ "contents": "Unexplained" }), None, |view| {
            put_in_pool(view, None);
            view.volumes_by_name = vec![from(pv)];
        });
        matches!(step.task, TaskOrder::Start(Work::Erase(_)))
    };
    assert!(!is_erased("n1"));
    assert!(is_erased("n2"), "that PV leads to another node's volume");
}

#[test]
fn only_an_admin_erases_a_volume_whose_key_is_missing() {
    let name: VolumeName = "pvc-1.block.luks".parse().unwrap();
    let with = |decision: Value| {
        let spec = json!({ "identity": name.identity(), "decision": decision });
        step_with(spec, json!({ "contents": "Used" }), Some(released("c1")), |view| {
            put_in_pool(view, Some(Reason::KeyMissing.wait("it is missing")));
        })
    };
    let by_policy = with(Value::Null);
    assert!(by_policy.erases().is_none() && by_policy.plan.waiting.unwrap().reason == "KeyMissing");
    assert!(with(json!({ "action": "Erase", "claimUID": "c1" })).erases().is_some());
}

#[test]
fn the_request_for_a_volume_is_removed_with_its_first_use() {
    let identity = "pvc-1.block".parse::<VolumeName>().unwrap().identity();
    let spec = json!({ "identity": identity, "annotations": { names::REQUEST: "{}" } });
    let bound = volume("Bound", json!({ "uid": "c1" }));
    let step = step_with(spec, json!({}), Some(bound), |view| put_in_pool(view, None));
    assert_eq!(step.annotations().get(names::REQUEST), Some(&Value::Null));
}
