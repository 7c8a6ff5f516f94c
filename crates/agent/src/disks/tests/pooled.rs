//! A pool's volume.

use holystone_api::pool::{PoolVolume, VolumeName};

use super::*;
use crate::step::InPool;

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
            let (volume, size) = (PoolVolume::of(view.disk).unwrap(), view.size.clone());
            view.pool = Some(InPool {
                uid: String::new(),
                volume,
                size,
                attached_as: None,
                fault: None,
                waiting: None,
            });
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
            let (volume, size) = (PoolVolume::of(view.disk).unwrap(), view.size.clone());
            let fault = Some(holystone_api::reason::Reason::KeyMissing.wait("it is missing"));
            view.pool = Some(InPool {
                uid: String::new(),
                volume,
                size,
                attached_as: None,
                fault,
                waiting: None,
            });
        })
    };
    let by_policy = with(Value::Null);
    assert!(by_policy.erases().is_none() && by_policy.plan.waiting.unwrap().reason == "KeyMissing");
    assert!(with(json!({ "action": "Erase", "claimUID": "c1" })).erases().is_some());
}
