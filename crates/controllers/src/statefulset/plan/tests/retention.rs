use super::*;

fn policy(when_deleted: &str, when_scaled: &str) -> Value {
    let policy = json!({ "whenDeleted": when_deleted, "whenScaled": when_scaled });
    json!({ "persistentVolumeClaimRetentionPolicy": policy })
}

fn owned_by(owners: Value) -> Value {
    json!({ "metadata": { "ownerReferences": owners } })
}

#[test]
fn claims_get_the_owners_of_the_policy_before_their_pods_go() {
    for (policy, wanted, surplus) in [
        (policy("Retain", "Retain"), &[][..], &[][..]),
        (policy("Delete", "Retain"), &["db"], &["db"]),
        (policy("Retain", "Delete"), &[], &["db-2"]),
        (policy("Delete", "Delete"), &["db"], &["db-2"]),
        (policy("Shred", "Shred"), &[], &[]),
    ] {
        for spec in [json!({}), parallel(json!({}))] {
            let mut world = World::running(spec);
            world.edit(policy.clone());
            world.settle();
            world.edit(json!({ "replicas": 2 }));
            assert_eq!(world.settle().last().unwrap(), "delete pod/db-2");
            assert_eq!(world.owners("claim/data-db-1"), wanted, "{policy}");
            assert_eq!(world.owners("claim/data-db-2"), surplus, "{policy}");
        }
    }
}

#[test]
fn a_claim_that_must_be_kept_is_freed_at_once_whatever_the_set_waits_for() {
    let mut world = World::running(policy("Delete", "Delete"));
    world.patch("pod/db-2", json!({ "metadata": { "finalizers": ["x/slow"] } }));
    world.edit(json!({ "replicas": 1 }));
    world.settle();
    assert_eq!(world.owners("claim/data-db-1"), ["db-1"]);

    world.set_ready(0, false);
    world.edit(json!({ "replicas": 3 }));
    world.settle();
    assert_eq!([world.owners("claim/data-db-1"), world.owners("claim/data-db-2")], [["db"]; 2]);

    world.objects.remove("pod/db-2");
    world.edit(policy("Retain", "Retain"));
    assert_eq!(world.settle().len(), 3);
    assert_eq!(world.owners("claim/data-db-2"), [""; 0]);
}

#[test]
fn what_an_earlier_scale_down_left_behind_never_changes() {
    let mut world = World::running(json!({}));
    world.edit(json!({ "replicas": 1 }));
    world.settle();
    world.edit(policy("Delete", "Delete"));
    assert_eq!(world.settle(), ["patch claim/data-db-0"]);
}

#[test]
fn no_pod_is_put_on_a_claim_that_is_about_to_be_collected() {
    let former_set =
        json!([{ "apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "former" }]);
    for (patch, owner) in [(json!({}), "Pod db-2"), (owned_by(former_set), "StatefulSet db")] {
        let mut world = World::running(policy("Delete", "Delete"));
        world.edit(json!({ "replicas": 2 }));
        world.settle();
        world.patch("claim/data-db-2", patch);
        world.edit(json!({ "replicas": 3 }));
        assert_eq!(world.settle(), [""; 0]);
        world.assert_waits("ClaimStale", owner);
        world.objects.remove("claim/data-db-2");
        assert_eq!(world.settle(), ["create claim/data-db-2", "create pod/db-2"]);
    }
}

#[test]
fn a_claim_with_another_controller_loses_our_reference_and_raises_a_warning() {
    let mut world = World::running(policy("Delete", "Delete"));
    let other = json!({ "kind": "Backup", "name": "nightly", "uid": "b", "controller": true });
    world.patch("claim/data-db-2", owned_by(json!([{ "name": "db", "uid": "set" }, other])));
    world.settle();
    assert_eq!(world.plan().events[0].reason, "ConflictingController");
    world.edit(json!({ "replicas": 2 }));
    assert_eq!(world.settle(), ["delete pod/db-2"]);
    assert_eq!(world.owners("claim/data-db-2"), ["nightly"]);
}

#[test]
fn our_plain_reference_becomes_the_controller_and_unrelated_ones_stay() {
    let mut world = World::running(policy("Delete", "Retain"));
    let owners = json!([{ "name": "db", "uid": "set" }, { "name": "backup", "uid": "b" }]);
    world.patch("claim/data-db-0", owned_by(owners));
    world.settle();
    assert_eq!(world.owners("claim/data-db-0"), ["backup", "db"]);
    assert!(world.set().controls(&*world.all::<Claim>("claim/data-db-0")[0]));
}

#[test]
fn orphans_that_are_surplus_are_adopted_and_take_their_claims_along() {
    let mut world = World::running(policy("Retain", "Delete"));
    world.patch("pod/db-2", owned_by(json!([])));
    world.edit(json!({ "replicas": 2 }));
    assert_eq!(world.settle(), ["patch pod/db-2", "patch claim/data-db-2", "delete pod/db-2"]);
}
