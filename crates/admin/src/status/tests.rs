use holystone_api::names;
use serde_json::{Value, json};

use super::report::{Filter, compile};
use crate::why::tests::*;

fn mixed() -> Vec<Value> {
    let progress =
        json!({ "summary": "42%, 3m 20s left", "doneBytes": 42, "totalBytes": 100, "files": 0 });
    let erasure = json!({ "method": "zero", "startedAt": LONG_AGO });
    let erasing = json!({ "state": "Erasing", "progress": progress, "erasure": erasure });
    let [_, quarantined] =
        managed(free("q", "n1"), waiting("Quarantined", "UnexplainedData", "data"));
    let mut objects = vec![free("far", "n2"), node("n2", "True"), quarantined];
    objects.extend(managed(free("f", "n1"), json!({ "state": "Available" })));
    objects.extend(managed(released("e", "n1", "one"), erasing));
    objects
        .extend(managed(released("h", "n1", "two"), waiting("Held", "Held", "held until later")));
    objects.extend(managed(released("r", "n1", "three"), waiting("Retained", "Retained", "kept")));
    objects.extend(bound("b", "n1", "data-pg-0"));
    objects
}

#[test]
fn each_disk_counts_once() {
    let report = compile(&world(mixed()), &Filter::default());
    assert_eq!(report.needs_person.len(), 1);
    let counts = report.capacity.iter().map(|it| {
        [it.free, it.bound, it.held, it.erasing, it.retained, it.unusable].map(|it| it.count)
    });
    assert_eq!(counts.collect::<Vec<_>>(), [[1; 6], [1, 0, 0, 0, 0, 0]]);
    let erasure = report.volumes.iter().find_map(|entry| entry.erasure.as_ref()).unwrap();
    assert_eq!((erasure.percent, erasure.seconds_left), (Some(42), Some(200)));
}

#[test]
fn a_volume_on_a_dead_node_is_not_free() {
    let report = compile(&world([free("a", "n1"), node("n1", "Unknown")]), &Filter::default());
    assert_eq!((report.capacity[0].free.count, report.capacity[0].unusable.count), (0, 1));
}

#[test]
fn one_cause_is_one_problem() {
    let objects =
        bound("a", "n2", "data-pg-0").into_iter().chain([set("v1", "v1"), unschedulable("pg-0")]);
    let report = compile(&world(objects), &Filter::default());
    let problems: Vec<_> = report.needs_person.iter().map(reasons).collect();
    assert_eq!(problems, ["NeedsPerson: Degraded Unschedulable Bound Lost NodeGone"]);
}

#[test]
fn a_dead_node_is_one_problem_however_many_idle_disks_it_has() {
    let objects = [free("a", "n1"), free("b", "n1"), node("n1", "Unknown")];
    let report = compile(&world(objects), &Filter::default());
    assert_eq!(report.needs_person.len(), 1);
}

#[test]
fn filters_narrow_problems_and_capacity_alike() {
    let shown = |filter| {
        let report = compile(&world(mixed()), &filter);
        (report.needs_person.len(), report.volumes.len())
    };
    assert_eq!(shown(Filter { nodes: Some(["n2".into()].into()), ..Filter::default() }), (0, 1));
    assert_eq!(shown(Filter { class: Some("slow".into()), ..Filter::default() }), (0, 0));
    assert_eq!(shown(Filter { namespace: "web".into(), ..Filter::default() }), (0, 2));
}

#[test]
fn pending_claims_that_the_same_volumes_fit_share_one_look_at_them() {
    let asking = |name: &str, size: &str| {
        with(pending(name), json!({ "spec": { "resources": { "requests": { "storage": size } } } }))
    };
    let held = (0..30).flat_map(|n| {
        managed(released(&format!("h{n}"), "n1", &format!("c{n}")), waiting("Held", "Held", ""))
    });
    let claims = (0..20).map(|n| asking(&format!("c{n}"), &format!("{}Mi", n + 1)));
    let kept = json!({ "spec": { "claimRef": { "namespace": "db", "name": "lucky" } } });
    let others = [asking("large", "2Gi"), asking("lucky", "1Mi"), with(free("kept", "n1"), kept)];
    let world = world(held.chain(claims).chain(others));
    let report = compile(&world, &Filter::default());
    assert_eq!(world.surveys.count(), 3);
    let said = |name: &str| &report.needs_person.iter().find(|it| it.name == name).unwrap().message;
    assert!(said("c19").ends_with("fits 20Mi Filesystem (31 not on offer)"), "{}", said("c19"));
    assert!(said("large").contains("31 too small"), "{}", said("large"));
    assert!(said("lucky").starts_with("kept fits it"), "{}", said("lucky"));
}

#[test]
fn a_claim_that_was_made_again_shows_the_held_data_of_the_last_one() {
    let undo = json!({ "metadata": { "annotations": { names::UNDO_PERIOD: "forever" } } });
    let old = managed(with(released("h", "n1", "data"), undo), waiting("Held", "Held", ""));
    let report =
        compile(&world(old.into_iter().chain(bound("b", "n1", "data"))), &Filter::default());
    let commands: Vec<_> = report.earlier_data.iter().map(|it| &it.command).collect();
    assert_eq!(commands, ["holystone restore --swap -n db data"]);
    assert_eq!(report.needs_person, []);
}

#[test]
fn a_pod_that_has_long_waited_for_a_missing_claim_needs_a_person() {
    let problems = |pod| {
        let report = compile(&world([pod]), &Filter::default());
        report.needs_person.iter().map(reasons).collect::<Vec<_>>()
    };
    assert_eq!(problems(unschedulable("web")), ["NeedsPerson: Unschedulable NotFound"]);
    let new = with(unschedulable("web"), json!({ "metadata": { "creationTimestamp": JUST_NOW } }));
    assert_eq!(problems(new), [""; 0]);
}

fn problems(world: &crate::why::World) -> Vec<String> {
    let report = compile(world, &Filter::default());
    report.needs_person.iter().map(|it| format!("{} {}", it.short_name(), it.reason)).collect()
}

#[test]
fn a_disk_that_waits_to_be_checked_is_not_being_erased() {
    let reserved = json!({ "spec": { "claimRef": { "namespace": names::RESERVED_NAMESPACE, "name": names::RESERVED_NAME } } });
    for status in [
        json!({ "state": "Checking" }),
        waiting("Checking", "Queued", ""),
        waiting("Found", "Queued", ""),
    ] {
        let objects = managed(with(free("a", "n1"), reserved.clone()), status);
        for objects in [&objects[..], &objects[1..]] {
            let report = compile(&world(objects.to_vec()), &Filter::default());
            assert_eq!(report.volumes[0].r#use, super::Use::Unusable, "{objects:?}");
        }
    }
}

#[test]
fn a_resize_that_keeps_failing_needs_a_person() {
    let growing = |conditions: Value, failures: u32| {
        let [volume, claim] = bound("a", "n1", "data");
        let larger = json!({ "spec": { "resources": { "requests": { "storage": "2Gi" } } }, "status": { "conditions": conditions } });
        let event =
            with(warning("data", "VolumeResizeFailed", "no room"), json!({ "count": failures }));
        problems(&world([volume, with(claim, larger), event]))
    };
    let holds = |name: &str| json!([{ "type": name, "status": "True" }]);
    assert_eq!(growing(holds("NodeResizeError"), 1), ["pvc/data ResizeFailing"]);
    assert_eq!(growing(holds("Resizing"), 5), ["pvc/data ResizeFailing"]);
    assert_eq!(growing(holds("Resizing"), 1), [""; 0]);
    assert_eq!(growing(holds("FileSystemResizePending"), 5), [""; 0]);
}

#[test]
fn a_key_or_value_that_has_no_effect_needs_a_person() {
    let marked = |object, part: &str, key: &str, value: &str| {
        problems(&world([with(object, json!({ "metadata": { part: { key: value } } }))]))
    };
    assert_eq!(marked(class(), "annotations", names::UNDO_PERIOD, "7d"), [""; 0]);
    assert_eq!(marked(class(), "annotations", names::UNDO_PERIOD, "7"), ["sc/fast InvalidPolicy"]);
    assert_eq!(
        marked(class(), "annotations", "holystone.dev/undo_period", "1h"),
        ["sc/fast IgnoredKey"]
    );
    assert_eq!(marked(free("a", "n1"), "labels", names::UNDO_PERIOD, "1h"), ["pv/a IgnoredKey"]);
    assert!(
        marked(set("v1", "v1"), "annotations", names::UNDO_PERIOD, "1h")
            .contains(&"sts/pg IgnoredKey".into())
    );
}

#[test]
fn an_agent_or_controller_that_does_not_run_needs_a_person() {
    let running = |command: &str, ready: &str| {
        let spec = json!({ "containers": [{ "command": ["holystone", command] }] });
        let status = json!({ "conditions": [{ "type": "Ready", "status": ready }] });
        serde_json::from_value(with(pod(command), json!({ "spec": spec, "status": status })))
            .unwrap()
    };
    let with_pods = |installation: &str, pods| {
        let guarded = with(
            free("a", "n1"),
            json!({ "metadata": { "finalizers": [names::ERASE_FINALIZER] } }),
        );
        let [volume, disk] = managed(guarded, json!({ "state": "Available" }));
        let disk = with(
            disk,
            json!({ "metadata": { "annotations": { names::INSTALLATION: installation } } }),
        );
        let mut world = world([volume, disk]);
        world.services = Some(crate::why::services::Services { pods, ..Default::default() });
        problems(&world)
    };
    let (chart, outside_pods) = ("storage:agent/holystone", "default/:/etc/provisioner/config");
    assert_eq!(
        with_pods(chart, vec![running("agent", "True"), running("controller", "True")]),
        [""; 0]
    );
    assert_eq!(
        with_pods(chart, vec![running("agent", "False"), running("controller", "False")]),
        ["pod/controller ControllerNotRunning", "node/n1 AgentNotRunning"]
    );
    assert_eq!(with_pods(chart, vec![]), ["node/n1 AgentNotRunning"]);
    assert_eq!(with_pods(outside_pods, vec![]), [""; 0]);
}
