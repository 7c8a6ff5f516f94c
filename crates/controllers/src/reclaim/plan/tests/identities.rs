//! What a recycler pod is told about its disk, and how that comes to be known.

use holystone_api::Operation;
use holystone_api::kubernetes::{Pod, Volume};
use holystone_node::{Invocation, Storage};

use super::*;
use crate::reclaim::Template;
use crate::reclaim::inspection::Inspection;
use crate::reclaim::note::Note;

fn note(uid: &str, found: Value) -> Value {
    annotated(json!({ names::STORAGE: json!({ "volumeUID": uid, "found": found }).to_string() }))
}

fn add_neighbour(world: &mut World, name: &str, node: &str, found: Value) {
    let mut volume = note(name, found);
    let spec = json!({ "local": { "path": format!("/mnt/{name}") }, "nodeAffinity": affinity("metadata.name", node) });
    merge(&mut volume, &json!({ "metadata": { "name": name, "uid": name }, "spec": spec }));
    world.neighbours.push(volume);
}

fn invocation(world: &mut World) -> Invocation {
    assert_waits(world, "Erasing");
    let args = world.pod["spec"]["containers"][0]["args"].as_array().unwrap();
    Invocation::parse(args.iter().filter_map(Value::as_str)).unwrap()
}

fn rights(world: &World) -> &Value {
    &world.pod["spec"]["containers"][0]["securityContext"]
}

/// Plays the inspection that the volume wants, by a pod that is made now.
fn inspect(world: &mut World, found: Value) {
    let volume = typed::<Volume>(&world.volume).unwrap();
    let inspection = Inspection::wanted(&volume).unwrap();
    let Operation::Create(pod) = inspection.create_pod(&world.settings, "n1", "").operation else {
        panic!()
    };
    let mut pod: Pod = serde_json::from_value(pod).unwrap();
    pod.metadata.creation_timestamp = Some(world.now);
    let found: Storage = serde_json::from_value(found).unwrap();
    world.apply(&inspection.succeed(&pod, found, world.now).unwrap());
}

fn noted(world: &World) -> Note {
    Note::of(&typed(&world.volume).unwrap()).unwrap()
}

#[test]
fn a_pod_gets_its_own_identity_or_else_those_of_the_nodes_other_volumes() {
    for (own, identity, others) in [
        (note("v1", json!({ "identity": "fs:1" })), Some("fs:1"), &[][..]),
        (note("v1", json!({ "identity": "dev:1", "boot": "b" })), Some("dev:1"), &["fs:2"]),
        (note("copied", json!({ "identity": "fs:1" })), None, &["fs:2"]),
        (json!({}), None, &["fs:2"]),
    ] {
        let mut world = World::released(own);
        add_neighbour(&mut world, "here", "n1", json!({ "identity": "fs:2" }));
        add_neighbour(&mut world, "weak", "n1", json!({ "identity": "dev:3", "boot": "b" }));
        add_neighbour(&mut world, "elsewhere", "n2", json!({ "identity": "fs:1" }));
        let invocation = invocation(&mut world);
        assert_eq!(invocation.identity.as_deref(), identity);
        assert_eq!(invocation.not_identity, others);
        assert_eq!(invocation.guards.identity_boot.is_some(), identity == Some("dev:1"));
        assert!(invocation.reset_root_attributes && invocation.guards.refuse_shared);
    }
}

#[test]
fn a_disk_that_two_volumes_have_noted_or_an_unreadable_note_stops_the_erasure() {
    let mut world = World::released(note("v1", json!({ "identity": "fs:1" })));
    add_neighbour(&mut world, "other", "n1", json!({ "identity": "fs:1" }));
    assert_waits(&mut world, "shares storage with PersistentVolume other");
    world.annotate(names::STORAGE, Some("{"));
    assert_waits(&mut world, "InvalidState");
}

#[test]
fn an_unreadable_note_on_another_volume_of_the_node_stops_the_erasure_until_it_is_removed() {
    let mut world = World::released(json!({}));
    for (name, node) in [("elsewhere", "n2"), ("here", "n1")] {
        add_neighbour(&mut world, name, node, json!("damaged"));
    }
    assert_waits(&mut world, "InvalidState: PersistentVolume here may have the same disk");
    assert!(world.settle().wake_at.is_some());
    merge(&mut world.neighbours[1], &annotated(json!({ names::STORAGE: null })));
    assert_waits(&mut world, "Erasing");
}

#[test]
fn root_attributes_are_noted_only_if_no_tenant_can_have_changed_them() {
    let found =
        json!({ "identity": "fs:1", "rootAttributes": { "uid": 1, "gid": 1, "mode": 448 } });
    for (free_since, is_noted) in
        [(None, false), (Some("2025-01-01T00:00:00Z"), true), (Some("2027-01-01T00:00:00Z"), false)]
    {
        let mut world = World::bound(json!({}));
        if let Some(since) = free_since {
            world.volume["spec"]["claimRef"] = Value::Null;
            world.volume["status"] =
                json!({ "phase": "Available", "lastPhaseTransitionTime": since });
        }
        world.settle();
        inspect(&mut world, found.clone());
        assert_eq!(noted(&world).found.unwrap().root_attributes.is_some(), is_noted);
        assert!(Inspection::wanted(&typed(&world.volume).unwrap()).is_none());
    }
    let mut released = World::released(annotated(json!({ UNDO_PERIOD: "1h" })));
    released.settle();
    assert!(Inspection::wanted(&typed(&released.volume).unwrap()).is_none());
}

#[test]
fn an_earlier_tenants_root_attributes_are_not_noted() {
    for (annotations, claim_ref) in [
        (json!({ names::RECYCLED_FOLDER: "fs:1" }), Value::Null),
        (json!({ names::BOUND_BY_CONTROLLER: "yes" }), Value::Null),
        (json!({}), json!({ "namespace": "db", "name": "data" })),
    ] {
        let mut world = World::bound(annotated(annotations));
        world.volume["spec"]["claimRef"] = claim_ref;
        world.settle();
        inspect(
            &mut world,
            json!({ "identity": "fs:1", "rootAttributes": { "uid": 1, "gid": 1, "mode": 0 } }),
        );
        assert_eq!(noted(&world).found.unwrap().root_attributes, None);
    }
}

/// Noted as `free` before its claim and as `bound` under it, and then released.
fn noted_twice(free: Value, bound: Value) -> World {
    let mut world = World::bound(note("v1", free));
    world.settle();
    inspect(&mut world, bound);
    assert!(Inspection::wanted(&typed(&world.volume).unwrap()).is_none());
    (world.claim, world.volume["status"]["phase"]) = (Value::Null, "Released".into());
    world
}

#[test]
fn each_claims_disk_is_noted_afresh() {
    let attributes = json!({ "uid": 1, "gid": 1, "mode": 448 });
    for (boot, bound, identity) in [
        (None, json!({ "identity": "old" }), "old"),
        (None, json!({ "identity": "mount-point", "bare": true }), "old"),
        (Some("first"), json!({ "identity": "renumbered", "boot": "second" }), "renumbered"),
    ] {
        let free = json!({ "identity": "old", "boot": boot, "rootAttributes": attributes });
        let invocation = invocation(&mut noted_twice(free, bound));
        assert_eq!(invocation.identity.as_deref(), Some(identity));
        assert!(invocation.root_attributes.is_some());
    }
}

#[test]
fn a_disk_that_changed_around_its_binding_waits_for_an_admin() {
    let (one, two) = (json!({ "identity": "fs:1" }), json!({ "identity": "fs:2" }));
    let mut other = noted_twice(two.clone(), one.clone()).volume;
    merge(
        &mut other,
        &json!({ "metadata": { "name": "b" }, "spec": { "local": { "path": "/mnt/b" } } }),
    );
    let mut world = noted_twice(one, two);
    assert_waits(&mut world, "led to fs:1 and then to fs:2");
    world.neighbours.push(other);
    world.annotate(names::STORAGE, None);
    assert_eq!(invocation(&mut world).not_identity, ["fs:1"]);
}

#[test]
fn beside_a_known_device_only_a_path_that_is_seen_to_be_harmless_is_mounted() {
    let device = json!({ "identity": "wwid:2", "device": true });
    for own in [note("v1", json!({ "identity": "fs:1" })), json!({})] {
        for (found, expected) in [
            (Some(json!({ "identity": "fs:1" })), "Erasing"),
            (Some(device.clone()), "ReclaimFailed"),
            (None, "BackOff"),
        ] {
            let mut world = World::released(own.clone());
            world.nodes[0]["status"]["nodeInfo"] = json!({ "kubeletVersion": "v1.34.0" });
            add_neighbour(&mut world, "raw", "n1", device.clone());
            assert_waits(&mut world, "Inspecting");
            match found {
                Some(found) => inspect(&mut world, found),
                None => {
                    let volume = typed::<Volume>(&world.volume).unwrap();
                    world.apply(&Inspection::wanted(&volume).unwrap().fail("quota").unwrap());
                }
            }
            assert_waits(&mut world, expected);
        }
    }
}

#[test]
fn an_image_that_rejects_the_options_has_touched_nothing() {
    let mut world = World::released(json!({}));
    world.settle();
    world.end_pod("Failed", "error: unexpected argument");
    world.pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] = 2.into();
    assert_waits(&mut world, "its image rejected the options");
    assert!(!world.state().touched);
}

#[test]
fn a_bare_mount_point_that_was_noted_does_not_lock_its_disk_out() {
    let refusal = r#"{"outcome":"failed","kind":"Unsuitable","message":"bare","destroyed":false}"#;
    for (bare, kind) in [(true, "Unsuitable"), (false, "Unsuitable"), (true, "WrongIdentity")] {
        let mut world = World::released(note("v1", json!({ "identity": "fs:1", "bare": bare })));
        world.settle();
        world.end_pod("Failed", &refusal.replace("Unsuitable", kind));
        assert_waits(&mut world, "ReclaimFailed");
        assert_eq!(noted(&world).found.is_none(), bare && kind == "Unsuitable");
    }
}

#[test]
fn a_device_that_the_kubelet_mounts_needs_a_fresh_check_for_each_attempt() {
    let device = |identity| json!({ "identity": identity, "device": true });
    let checking = || {
        let mut world = World::released(note("v1", device("wwid:1")));
        world.nodes[0]["status"]["nodeInfo"] = json!({ "kubeletVersion": "v1.34.0" });
        assert_waits(&mut world, "Inspecting");
        world
    };
    let mut world = checking();
    inspect(&mut world, device("wwid:2"));
    assert_waits(&mut world, "ReclaimFailed: expected the disk wwid:1, but found wwid:2");
    assert!(world.temporary_claim.is_null() && !world.state().touched);

    let mut world = checking();
    inspect(&mut world, device("wwid:1"));
    world.pass(60);
    assert_waits(&mut world, "Inspecting");
    inspect(&mut world, device("wwid:1"));
    // It has had its turn since the check began.
    world.running = 32;
    assert_eq!((invocation(&mut world).identity, noted(&world).check), (None, None));

    let mut world = checking();
    world.annotate(UNDO_PERIOD, Some("1h"));
    assert_waits(&mut world, "Held");
    assert_eq!(noted(&world).check, None);
}

#[test]
fn a_pod_is_privileged_only_to_read_an_identity_and_if_the_template_allows() {
    let capabilities = json!({ "add": ["SYS_ADMIN", "LINUX_IMMUTABLE"] });
    let restricted = json!({ "capabilities": { "drop": ["ALL"] } });
    for (privileged, context, expected) in [
        (
            false,
            json!({ "runAsGroup": 1 }),
            json!({ "runAsGroup": 1, "capabilities": capabilities }),
        ),
        (true, json!({}), json!({ "privileged": true })),
        (true, restricted.clone(), restricted),
    ] {
        let found = json!({ "identity": "fs:1", "privileged": privileged });
        let mut world = World::released(note("v1", found));
        let template = json!({ "spec": { "containers": [{ "securityContext": context }] } });
        world.settings.template = Template::parse(&template.to_string()).unwrap().into();
        world.settle();
        assert_eq!(*rights(&world), expected);
    }
}
