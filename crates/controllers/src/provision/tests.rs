use std::sync::Arc;

use holystone_api::disk::{DiskSpec, LocalDisk};
use holystone_api::kubernetes::Volume;
use holystone_api::pool::{DRIVER, LocalPool, PoolClass, PoolVolume};
use holystone_api::{Plan, names};
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::claim::PoolClaim;
use super::request::{Asked, View, plan};
use super::run::{keys_of_claim, keys_of_disk};
use super::{Hold, Supply, capacity};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn from<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn class() -> Arc<PoolClass> {
    let class = json!({
        "metadata": { "name": "fast" }, "provisioner": DRIVER, "parameters": { "pool": "p" },
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    from(class)
}

fn claim(uid: &str, node: Option<&str>) -> (Arc<PoolClaim>, Arc<PoolClass>) {
    let annotations = node.map_or(json!({}), |node| json!({ names::SELECTED_NODE: node }));
    let spec =
        json!({ "storageClassName": "fast", "resources": { "requests": { "storage": "1Gi" } } });
    (
        from(
            json!({ "metadata": { "name": "data", "uid": uid, "annotations": annotations }, "spec": spec }),
        ),
        class(),
    )
}

fn pool(node: &str, free: &str) -> LocalPool {
    from(
        json!({ "metadata": { "name": node }, "spec": { "node": node, "pool": "p" }, "status": { "free": free } }),
    )
}

fn view(node: &str) -> View {
    View {
        claim: Some(claim("c1", Some(node))),
        pool: Some(Arc::new(pool(node, "9Gi"))),
        ..View::default()
    }
}

/// What the controller asked of node `n1`, as its agent has left it.
fn asked(granted: u64, waiting: Option<&str>) -> Asked {
    let mut disk: Value = serde_json::from_str(&plan(&view("n1"), NOW).writes[0].body()).unwrap();
    disk["metadata"]["annotations"][names::GRANTED_BYTES] = granted.to_string().into();
    disk["status"]["waiting"] =
        json!(waiting.map(|reason| json!({ "reason": reason, "message": "" })));
    let disk: Arc<LocalDisk> = from(disk);
    Asked { volume: PoolVolume::of(&disk).unwrap(), disk, node_exists: true }
}

fn done(plan: Plan) -> Vec<String> {
    plan.writes
        .iter()
        .map(|write| write.to_string().split(' ').take(2).collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn a_claim_goes_back_to_the_scheduler_only_once_its_node_can_make_nothing() {
    let with = |asked| done(plan(&View { disks: vec![asked], ..view("n1") }, NOW));
    assert_eq!(
        with(asked(0, Some("PoolFull"))),
        ["delete LocalDisk", "patch PersistentVolumeClaim"]
    );
    assert!(with(asked(1, Some("PoolFull"))).is_empty() && with(asked(0, None)).is_empty());
}

#[test]
fn a_request_whose_claim_is_gone_is_deleted_unless_it_has_been_granted() {
    let with = |claim, asked| done(plan(&View { claim, disks: vec![asked], ..view("n1") }, NOW));
    assert_eq!(with(None, asked(0, None)), ["delete LocalDisk"]);
    assert_eq!(with(None, asked(1, None)), ["patch LocalDisk"]);
    assert_eq!(with(Some(claim("namesake", Some("n1"))), asked(0, None)), ["delete LocalDisk"]);
}

#[test]
fn a_tenant_who_changes_the_node_gets_no_second_volume() {
    let mut granted = asked(1, None);
    granted.volume.wanted_bytes = 0;
    assert!(plan(&View { disks: vec![granted.clone()], ..view("n2") }, NOW).writes.is_empty());
    let on_lost_node = Asked { node_exists: false, ..granted };
    assert_eq!(
        done(plan(&View { disks: vec![on_lost_node], ..view("n2") }, NOW)),
        ["create LocalDisk"]
    );
}

#[test]
fn a_request_on_an_earlier_node_is_deleted_once_its_claim_is_bound_elsewhere() {
    let (mut bound, class) = claim("c1", Some("n2"));
    Arc::make_mut(&mut bound).spec.volume_name = "pvc-c1".into();
    let claim = Some((bound, class));
    let with =
        |asked| done(plan(&View { claim: claim.clone(), disks: vec![asked], ..view("n2") }, NOW));
    assert_eq!(with(asked(0, None)), ["delete LocalDisk"]);
    assert!(with(asked(1, None)).is_empty(), "that one may be what it is bound to");
}

#[test]
fn a_claim_is_told_when_its_nodes_agent_does_not_answer() {
    let mut asked = asked(0, None);
    Arc::make_mut(&mut asked.disk).metadata.creation_timestamp = Some(NOW);
    let view = View { disks: vec![asked], ..view("n1") };
    let early = plan(&view, NOW);
    assert!(early.events.is_empty());
    assert!(plan(&view, early.wake_at.unwrap()).events[0].message.contains("has not answered"));
}

#[test]
fn a_volume_that_names_no_claim_still_leads_to_the_one_that_waits_for_it() {
    let spec = DiskSpec::in_pool("n1", "fast", "p", &"pvc-c1.ext4".parse().unwrap());
    let keys = keys_of_disk(&from(json!({ "metadata": {}, "spec": spec })));
    let leads_to = |uid| keys_of_claim(&claim(uid, None).0).iter().any(|key| keys.contains(key));
    assert!(leads_to("c1") && !leads_to("c2"));
}

#[test]
fn a_claim_waits_briefly_for_its_pods_other_claims() {
    let apart = View { others: vec![claim("c2", None)], apart_since: Some(NOW), ..view("n1") };
    assert!(apart.is_apart() && plan(&apart, NOW).writes.is_empty());
    assert_eq!(
        done(plan(&apart, NOW + SignedDuration::from_secs(10))),
        ["patch PersistentVolumeClaim"]
    );
}

#[test]
fn no_capacity_is_published_for_a_node_that_is_gone_and_its_empty_pool_goes() {
    let (pool, classes) = (pool("n1", "9Gi"), [class()]);
    let node = from(json!({ "metadata": { "labels": { names::HOSTNAME: "n1" } } }));
    let with = |node, classes, has_volumes| {
        done(capacity::plan(&capacity::View {
            namespace: "h",
            pool: &pool,
            node,
            classes,
            published: &[],
            has_volumes,
        }))
    };
    assert_eq!(with(Some(&node), &classes, false), ["create CSIStorageCapacity"]);
    assert!(with(Some(&node), &[], false).is_empty() && with(None, &classes, true).is_empty());
    assert_eq!(with(None, &classes, false), ["delete LocalPool"]);
}

#[test]
fn a_shortage_names_the_holds_that_end_first_and_are_enough_on_one_node() {
    let hold = |node: &str, name: &str, period: &str| {
        let spec = DiskSpec::in_pool(node, "fast", "p", &format!("{name}.block").parse().unwrap());
        let disk = from(json!({ "metadata": {}, "spec": spec, "status": { "sizeBytes": 2 } }));
        let metadata = json!({ "name": name, "labels": { names::NODE: node }, "annotations": { names::UNDO_PERIOD: period } });
        let volume: Volume = from(json!({
            "metadata": metadata,
            "spec": { "claimRef": { "uid": "c" }, "persistentVolumeReclaimPolicy": "Delete" },
            "status": { "phase": "Released" },
        }));
        Hold::of(&disk, &volume, Some(&Default::default()), NOW).unwrap()
    };
    let holds = [hold("n1", "pvc-1", "3h"), hold("n1", "pvc-2", "1h"), hold("n2", "pvc-3", "2h")];
    let pools = [pool("n1", "1"), pool("n2", "2")];
    let supply = Supply::of("p", &pools, &holds);
    let needed = |bytes| {
        supply.shortage(bytes).map(|shortage| (shortage.wait.reason, shortage.held.join(" ")))
    };
    assert_eq!(needed(2), None);
    for (bytes, reason, held) in [
        (3, "VolumesHeld", "pvc-2"),
        (4, "VolumesHeld", "pvc-3"),
        (5, "VolumesHeld", "pvc-2 pvc-1"),
        (6, "PoolFull", ""),
    ] {
        assert_eq!(needed(bytes), Some((reason.to_owned(), held.to_owned())));
    }
}
