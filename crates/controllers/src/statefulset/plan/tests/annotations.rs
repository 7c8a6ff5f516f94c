//! `skip-ordinals` and `start-together`.

use holystone_api::names::{SKIP_ORDINALS, START_TOGETHER};

use super::*;

impl World {
    fn annotate(&mut self, name: &str, value: Option<&str>) {
        self.patch("set/db", json!({ "metadata": { "annotations": { name: value } } }));
    }

    fn lose_all_pods(&mut self) {
        self.objects.retain(|key, _| !key.starts_with("pod/"));
        for claim in self.all::<Claim>("claim/") {
            self.patch(
                &format!("claim/{}", claim.name()),
                json!({ "spec": { "volumeName": "pv" } }),
            );
        }
    }
}

#[test]
fn a_skipped_replica_goes_once_its_successor_is_available_and_comes_back_the_same_way() {
    let mut world = World::running(json!({}));
    world.annotate(SKIP_ORDINALS, Some("1"));
    assert_eq!(world.turnover(), "+3");
    assert_eq!(world.converge(), "-1");
    assert!(world.objects.contains_key("claim/data-db-1"));
    assert_eq!(world.set().status.replicas, 3);

    world.annotate(SKIP_ORDINALS, None);
    assert_eq!(world.converge(), "+1 -3");
    assert_eq!(world.set().status.conditions, []);
}

#[test]
fn a_broken_replica_can_be_skipped() {
    let mut world = World::running(json!({}));
    world.set_ready(1, false);
    world.annotate(SKIP_ORDINALS, Some("1"));
    assert_eq!(world.converge(), "+3 -1");
}

#[test]
fn a_new_set_never_has_its_skipped_replicas() {
    let mut world = World::new(parallel(json!({})));
    world.annotate(SKIP_ORDINALS, Some("0, 2"));
    assert_eq!(world.converge(), "+1 +3 +4");
}

#[test]
fn a_rollout_passes_over_skipped_ordinals_and_its_partition_counts_replicas() {
    let mut world =
        World::new(json!({ "updateStrategy": { "rollingUpdate": { "partition": 1 } } }));
    world.annotate(SKIP_ORDINALS, Some("0,3"));
    assert_eq!(world.converge(), "+1 +2 +4");
    world.set_image("v2");
    assert_eq!(world.converge(), "-4 +4 -2 +2");
    assert_eq!(world.images(), ["v1", "v2", "v2"]);
}

#[test]
fn a_mistyped_list_changes_nothing_and_lost_pods_still_come_back() {
    let policy = json!({ "persistentVolumeClaimRetentionPolicy": { "whenScaled": "Delete" } });
    let mut world = World::new(policy);
    world.annotate(SKIP_ORDINALS, Some("1"));
    assert_eq!(world.converge(), "+0 +2 +3");
    world.annotate(SKIP_ORDINALS, Some("1;2"));
    assert_eq!(world.settle(), [""; 0]);
    world.assert_waits(Reason::INVALID_ANNOTATION, "such as 1,4");
    world.objects.remove("pod/db-3");
    assert_eq!(world.converge(), "+3");

    world.edit(json!({ "replicas": 2 }));
    assert_eq!(world.settle(), [""; 0]);
    world.annotate(SKIP_ORDINALS, Some("1,2"));
    assert_eq!(world.converge(), "-2");
}

#[test]
fn replicas_that_have_volumes_start_together_and_new_ones_in_order() {
    let mut world = World::running(json!({}));
    world.lose_all_pods();
    world.edit(json!({ "replicas": 5 }));
    assert_eq!(world.turnover(), "+0");
    world.annotate(START_TOGETHER, Some("yes"));
    assert_eq!(world.turnover(), "");
    world.assert_waits(Reason::INVALID_ANNOTATION, "true or false");

    world.annotate(START_TOGETHER, Some("True"));
    assert_eq!(world.turnover(), "+1 +2");
    world.patch("pod/db-2", json!({ "status": { "phase": "Failed" } }));
    assert_eq!(world.turnover(), "-2 +2");
    (0..3).for_each(|ordinal| world.set_ready(ordinal, true));
    assert_eq!(world.turnover(), "+3");
}

#[test]
fn starting_together_leaves_a_rollout_one_pod_at_a_time() {
    let mut world = World::running(json!({}));
    world.annotate(START_TOGETHER, Some("true"));
    world.lose_all_pods();
    world.converge();
    world.set_image("v2");
    assert_eq!(world.turnover(), "-2 +2");
}
