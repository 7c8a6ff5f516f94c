//! The orderings and guards that a cluster cannot be made to show at will.

mod backups;
mod hardware;
mod local_path;
mod pooled;
mod rules;

use std::sync::Arc;
use std::time::Duration;

use holystone_api::disk::{Contents, DiskSpec, LocalDisk, State};
use holystone_api::kubernetes::Volume;
use holystone_api::{Object, Operation, Wait, Write, names};
use holystone_erase::{ErrorKind, Failure, Method, Outcome, Progress};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::Settings;
use crate::config::Config;
use crate::host::found::Unseen;
use crate::host::tasks::{Ending, Task, Work};
use crate::installation::Installation;
use crate::step::{Live, PATIENCE, Slot};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn from<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn identity() -> Value {
    json!({ "kind": "Device", "id": "wwid:1" })
}

fn volume(phase: &str, claim_ref: Value) -> Value {
    let annotations = json!({ names::DISK_IDENTITY: identity().to_string() });
    json!({
        "metadata": {
            "name": "pv", "uid": "v1", "labels": { names::NODE: "n1" }, "annotations": annotations,
            "finalizers": [names::ERASE_FINALIZER],
        },
        "spec": { "capacity": { "storage": "1Gi" }, "persistentVolumeReclaimPolicy": "Delete", "claimRef": claim_ref },
        "status": { "phase": phase },
    })
}

fn released(claim_uid: &str) -> Value {
    volume("Released", json!({ "namespace": "db", "name": "data", "uid": claim_uid }))
}

/// The status of a disk whose erasure for the claim `c1` has begun.
fn erasing(more: Value) -> Value {
    let mut erasure = json!({ "release": { "volumeUID": "v1", "claimUID": "c1" }, "method": "zero", "startedAt": NOW });
    erasure.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    json!({ "state": "Erasing", "contents": "Used", "erasure": erasure })
}

fn task(ending: Option<Ending>) -> Option<Task> {
    Some(Task {
        erases: true,
        progress: Progress::default(),
        rate: 0.0,
        stalled: false,
        has_reported: true,
        ended: ending.map(|ending| (ending, NOW)),
    })
}

/// Plans on a live view in which nothing stands in the way, after `adjust` has had its say.
fn step_with(
    spec: Value,
    status: Value,
    volume: Option<Value>,
    adjust: impl FnOnce(&mut View),
) -> Step {
    let classes = "fast: {hostDir: /d, mountDir: /d, blockCleanerCommand: [/scripts/shred.sh, 2]}\nfresh: {hostDir: /d, mountDir: /d, newDisks: erase}";
    let (config, settings) =
        (Config::from_texts(&[("storageClassMap", classes)]).unwrap().0, Settings::default());
    let mut disk_spec = json!(DiskSpec::new("n1", from(identity()), "fast", "/d/a", "/d/a"));
    disk_spec.as_object_mut().unwrap().extend(spec.as_object().cloned().unwrap_or_default());
    // A test gives the disk's annotations among its spec.
    let mut annotations = disk_spec["annotations"].take();
    annotations[names::SEQUENCE] = "1".into();
    let metadata = json!({ "name": "disk", "annotations": annotations });
    let disk: LocalDisk =
        from(json!({ "metadata": metadata, "spec": disk_spec, "status": status }));
    let mut view = View {
        settings: &settings,
        config: &config,
        installation: &Installation::default(),
        disk: &disk,
        pool: None,
        folder: None,
        found: None,
        found_has_owner: false,
        was_given_up: false,
        rival: None,
        later_state: None,
        size: Ok(1 << 30),
        found_elsewhere: None,
        overlap: None,
        overlapping_entries: None,
        used_disk_is_absent: false,
        known_elsewhere: None,
        root_attributes: None,
        volumes: volume.map(from).into_iter().collect(),
        volumes_by_name: Vec::new(),
        path_taken_by: None,
        user: None,
        node: Some(from(
            json!({ "metadata": { "name": "n1", "labels": { names::HOSTNAME: "n1" } } }),
        )),
        class: Some(from(json!({ "metadata": { "name": "fast" }, "reclaimPolicy": "Delete" }))),
        paused: None,
        job: None,
        task: None,
        stated: Default::default(),
        slot_is_free: true,
        live: Some(Live::default()),
    };
    // As if this agent had made them.
    let made = view.wanted_volume("pv").unwrap().create(1 << 30, Value::Null).body();
    let made: Volume = serde_json::from_str(&made).unwrap();
    for volume in view.volumes.iter_mut().map(Arc::make_mut) {
        let made_from = made.metadata.annotation(names::MADE_FROM).unwrap().to_owned();
        volume.metadata.annotations.insert(names::MADE_FROM.into(), made_from);
        volume.spec.volume_mode.clone_from(&made.spec.volume_mode);
        volume.spec.node_affinity.clone_from(&made.spec.node_affinity);
    }
    adjust(&mut view);
    plan(&view, NOW)
}

fn step(status: Value, volume: Option<Value>, adjust: impl FnOnce(&mut View)) -> Step {
    step_with(Value::Null, status, volume, adjust)
}

impl Step {
    fn writes(&self) -> Vec<String> {
        let verb =
            |write: &Write| write.to_string().split(' ').take(2).collect::<Vec<_>>().join(" ");
        self.plan.writes.iter().map(verb).collect()
    }

    fn status(&self) -> holystone_api::disk::DiskStatus {
        let patch = self
            .plan
            .writes
            .iter()
            .find(|write| write.target.kind == LocalDisk::KIND)
            .map(|write| &write.operation);
        let Some(Operation::Patch(patch)) = patch else {
            panic!("the disk is not written: {self:?}")
        };
        from(patch["status"].clone())
    }

    /// What it writes to the disk's annotations.
    fn annotations(&self) -> Value {
        let own = self.plan.writes.iter().find(|write| write.target.kind == LocalDisk::KIND);
        serde_json::from_str::<Value>(&own.unwrap().body()).unwrap()["metadata"]["annotations"]
            .take()
    }

    fn erases(&self) -> Option<&holystone_erase::Request> {
        if let TaskOrder::Start(Work::Erase(request)) = &self.task { Some(request) } else { None }
    }
}

#[test]
fn a_retained_release_loses_its_enrolment_when_its_class_no_longer_opts_in() {
    let mut volume = released("c1");
    volume["spec"]["persistentVolumeReclaimPolicy"] = "Retain".into();
    volume["metadata"]["annotations"][names::ENROLLED] = "true".into();
    let writes = step(json!({ "state": "Bound" }), Some(volume), |_| {}).plan.writes;
    let patch = writes.last().unwrap().body();
    assert!(patch.contains(&format!("\"{}\":null", names::ENROLLED)), "{patch}");
}

#[test]
fn a_claim_that_came_and_went_within_a_second_still_makes_the_disk_dirty() {
    let mut volume = volume("Available", json!({ "namespace": "db", "name": "data" }));
    volume["status"]["lastPhaseTransitionTime"] = json!(NOW);
    volume["metadata"]["annotations"][names::BOUND_BY_CONTROLLER] = "yes".into();
    for contents in ["Offered", "Adopted"] {
        let offered = json!({ "state": "Available", "contents": contents, "availableSince": NOW });
        let after = step(offered, Some(volume.clone()), |_| {}).status().contents;
        assert_eq!(after, Contents::Used, "{contents}");
    }
}

#[test]
fn a_hold_begins_only_once_the_claim_is_known_to_be_gone() {
    let mut volume = released("c1");
    volume["metadata"]["annotations"][names::UNDO_PERIOD] = "1h".into();
    let begins = |live: Option<bool>| {
        let step = step(json!({ "state": "Bound" }), Some(volume.clone()), |view| {
            view.live = live.map(|claim_exists| Live { claim_exists, ..Live::default() })
        });
        assert_eq!(step.needs_live_view, live.is_none());
        step.plan.writes.iter().any(|write| write.body().contains("releasedAt"))
    };
    assert_eq!([None, Some(true), Some(false)].map(begins), [false, false, true]);
}

#[test]
fn a_volume_says_retain_while_its_data_is_kept_and_has_its_own_policy_otherwise() {
    let policy_written = |phase: &str, spec_policy: &str, annotations: Value| {
        let mut volume = volume(phase, json!({ "uid": "c1" }));
        volume["spec"]["persistentVolumeReclaimPolicy"] = spec_policy.into();
        volume["metadata"]["annotations"] = annotations;
        let writes = step(json!({}), Some(volume), |_| {}).plan.writes;
        let patch = writes.iter().find(|write| write.target.kind == Volume::KIND)?.body();
        let patch: Value = serde_json::from_str(&patch).unwrap();
        patch["spec"]["persistentVolumeReclaimPolicy"].as_str().map(str::to_owned)
    };
    let release = json!({ "volumeUID": "v1", "claimUID": "c1", "releasedAt": NOW }).to_string();
    let promise = r#"{"claimUID":"c1","undoPeriod":"1h","outlastsAnnotations":true}"#;
    for kept in [
        json!({ names::RELEASE: release, names::PROMISE: promise }),
        json!({ names::ABANDONED: "lost" }),
        json!({ names::UNDO_PERIOD: "soon" }),
    ] {
        assert_eq!(policy_written("Released", "Delete", kept).as_deref(), Some("Retain"));
    }
    let mut suspended = json!({ names::SUSPENDED_POLICY: r#"{"policy":"Delete"}"# });
    for phase in ["Released", "Bound"] {
        assert_eq!(policy_written(phase, "Retain", suspended.clone()).as_deref(), Some("Delete"));
    }
    suspended[names::SAVED_CLAIM] = r#"{"uid":"c1"}"#.into();
    assert_eq!(policy_written("Bound", "Retain", suspended), None);
}

#[test]
fn the_dirty_mark_is_written_before_the_volume() {
    let step = step(json!({ "contents": "Clean" }), None, |_| {});
    assert_eq!(step.writes(), ["patch LocalDisk", "create PersistentVolume"]);
    assert_eq!(step.status().contents, Contents::Offered);
}

#[test]
fn only_a_clean_disk_is_offered() {
    for contents in ["Unknown", "Doubted", "Offered", "Adopted", "Used", "Unexplained"] {
        let step = step(json!({ "contents": contents }), None, |_| {});
        assert!(step.writes() == ["patch LocalDisk"] && step.erases().is_none(), "{contents}");
    }
}

#[test]
fn erasing_starts_with_a_live_view_and_then_the_intent() {
    let cached = step(json!({}), Some(released("c1")), |view| view.live = None);
    assert_eq!(cached, Step { needs_live_view: true, task: TaskOrder::Keep, ..Step::default() });
    let live = step(json!({}), Some(released("c1")), |_| {});
    assert_eq!(live.writes(), ["patch PersistentVolume", "patch LocalDisk"]);
    assert!(live.plan.writes[0].body().contains("eraseStartedAt"));
    let request = live.erases().unwrap();
    assert_eq!(
        (request.identity.as_deref(), &request.method),
        (Some("wwid:1"), &Method::Shred { passes: 2 })
    );
}

#[test]
fn each_obstacle_stops_an_erasure_and_is_named() {
    type Obstacle = (&'static str, fn(&mut View));
    let obstacles: [Obstacle; 9] = [
        ("PathTaken", |view| view.path_taken_by = Some("other".into())),
        ("DiskMissing", |view| view.size = Err(Unseen::Missing("gone".into()))),
        ("SharedStorage", |view| view.overlap = Some("/d/b".into())),
        ("SecondVolume", |view| {
            view.volumes.push(Arc::new(from(volume("Bound", json!({ "uid": "c9" })))))
        }),
        ("Paused", |view| view.paused = Some(Wait::new("Paused", ""))),
        ("InUse", |view| view.user = Some(Wait::new("InUse", ""))),
        ("ClaimExists", |view| view.live = Some(Live { claim_exists: true, ..Live::default() })),
        ("NoStorageClass", |view| view.class = None),
        ("Queued", |view| view.slot_is_free = false),
    ];
    for (reason, obstacle) in obstacles {
        let step = step(json!({}), Some(released("c1")), obstacle);
        let has_intent =
            step.plan.writes.iter().any(|write| write.body().contains("eraseStartedAt"));
        assert!(step.erases().is_none() && !has_intent, "{reason}");
        assert_eq!(step.writes()[0], "patch LocalDisk");
        assert_eq!(step.plan.waiting.unwrap().reason, reason);
    }
}

#[test]
fn an_erased_disk_is_clean_only_once_its_volume_cannot_be_bound() {
    let finished = || erasing(json!({ "finishedAt": NOW }));
    let deleting = step(finished(), Some(released("c1")), |_| {});
    assert_eq!(
        (deleting.status().contents, deleting.writes()[1].as_str()),
        (Contents::Used, "delete PersistentVolume")
    );

    let mut terminating = released("c1");
    terminating["metadata"]["deletionTimestamp"] = json!(NOW);
    let letting_go = step(finished(), Some(terminating), |_| {});
    assert_eq!(
        (letting_go.status().contents, letting_go.writes()[1].as_str()),
        (Contents::Clean, "patch PersistentVolume")
    );

    let vanished = step(finished(), None, |_| {});
    assert!(
        matches!(vanished.task, TaskOrder::Start(Work::Check { .. }))
            && vanished.writes() == ["patch LocalDisk"]
    );
}

#[test]
fn neither_success_nor_checkpoint_carries_over_to_the_next_release() {
    let checkpoint = json!({ "identity": "wwid:1", "size": 1, "method": "zero", "pass": { "random": 0 }, "offset": 1 }).to_string();
    let same = step(erasing(json!({ "checkpoint": checkpoint })), Some(released("c1")), |_| {});
    assert!(same.erases().unwrap().resume_from.is_some());
    for earlier in [json!({ "checkpoint": checkpoint }), json!({ "finishedAt": NOW })] {
        let next = step(erasing(earlier), Some(released("c2")), |_| {});
        assert_eq!(
            (&next.erases().unwrap().resume_from, next.status().contents),
            (&None, Contents::Used)
        );
    }
}

#[test]
fn a_checkpoint_is_dropped_when_someone_else_may_have_written() {
    let step = step(erasing(json!({ "checkpoint": "{}" })), Some(released("c1")), |view| {
        view.user = Some(Wait::new("InUse", ""))
    });
    assert_eq!(step.status().erasure.unwrap().checkpoint, None);
}

#[test]
fn a_running_erasure_is_confirmed_live_at_each_report() {
    for has_reported in [false, true] {
        let step = step(erasing(json!({})), Some(released("c1")), |view| {
            (view.task, view.live) = (task(None).map(|task| Task { has_reported, ..task }), None)
        });
        assert_eq!((step.task, step.needs_live_view), (TaskOrder::Keep, has_reported));
    }
}

#[test]
fn a_wait_for_a_turn_is_written_down_once_it_has_lasted() {
    let reason_after = |waited: Duration| {
        let mut volume = released("c1");
        volume["status"]["lastPhaseTransitionTime"] = json!(NOW - waited);
        let step =
            step(json!({ "state": "Bound" }), Some(volume), |view| view.slot_is_free = false);
        assert_eq!(step.slot, Slot::Awaited);
        step.plan.waiting.map(|wait| wait.reason).ok_or(step.plan.wake_at)
    };
    assert_eq!(reason_after(Duration::ZERO), Err(Some(NOW + PATIENCE)));
    assert_eq!(reason_after(PATIENCE), Ok("Queued".into()));
}

#[test]
fn a_running_erasure_is_stopped_without_waiting_for_a_live_view() {
    let mut retained = released("c1");
    retained["spec"]["persistentVolumeReclaimPolicy"] = "Retain".into();
    for volume in
        [Some(retained), Some(released("c2")), Some(volume("Available", Value::Null)), None]
    {
        let step = step(erasing(json!({})), volume.clone(), |view| {
            (view.task, view.live) = (task(None), None)
        });
        assert_eq!((step.task, step.needs_live_view), (TaskOrder::End, false), "{volume:?}");
    }
}

#[test]
fn an_erasure_that_destroyed_nothing_gives_the_release_back_whole() {
    let mut retained = released("c1");
    let state =
        json!({ "volumeUID": "v1", "claimUID": "c1", "releasedAt": NOW, "eraseStartedAt": NOW });
    retained["metadata"]["annotations"] =
        json!({ names::RECLAIM: "Retain", names::RELEASE: state.to_string() });
    let mut failed = erasing(json!({}));
    failed["state"] = "Released".into();
    let whole = step(failed, Some(retained.clone()), |_| {});
    assert_eq!(
        whole.writes(),
        ["create ErasureRecord", "patch PersistentVolume", "patch LocalDisk"]
    );
    assert!(!whole.plan.writes[1].body().contains("eraseStartedAt") && !whole.status().damaged);

    // The same, but the agent died while it ran.
    let interrupted = step(erasing(json!({})), Some(retained), |_| {});
    assert!(
        interrupted.status().damaged
            && interrupted.writes() == ["create ErasureRecord", "patch LocalDisk"]
    );
}

#[test]
fn damage_is_told_to_the_new_claim_before_the_binder_has_seen_it() {
    let claims_told = |volume: Value| {
        let events = step(erasing(json!({})), Some(volume), |_| {}).plan.events;
        let warned = events.into_iter().filter(|event| event.reason == "DataDamaged");
        warned.map(|event| event.about.uid).filter(|uid| uid.starts_with('c')).collect::<Vec<_>>()
    };
    assert_eq!(claims_told(released("c2")), ["c2"]);

    let mut retained = released("c1");
    retained["spec"]["persistentVolumeReclaimPolicy"] = "Retain".into();
    assert!(claims_told(retained).is_empty());
}

#[test]
fn failures_back_off_and_only_the_first_is_recorded() {
    let failure = Failure {
        kind: ErrorKind::VerificationFailed,
        message: "no".into(),
        destroyed: true,
        output: String::new(),
    };
    let ended =
        |view: &mut View| view.task = task(Some(Ending::Erasure(Outcome::Failed(failure.clone()))));
    for (earlier, seconds, records) in [(0, 1, 1), (3, 8, 0), (40, 300, 0)] {
        let known =
            (earlier > 0).then(|| json!({ "message": "no", "count": earlier, "retryAt": NOW }));
        let step = step(erasing(json!({ "failure": known })), Some(released("c1")), ended);
        assert_eq!(
            (step.plan.wake_at, step.writes().len() - 1),
            (Some(NOW + Duration::from_secs(seconds)), records)
        );
        assert!(step.erases().is_none() && step.status().contents == Contents::Used);
    }
}

#[test]
fn a_decision_does_not_reach_a_later_claims_data() {
    let retained = |claim_uid| {
        let mut volume = released(claim_uid);
        volume["spec"]["persistentVolumeReclaimPolicy"] = "Retain".into();
        step_with(
            json!({ "decision": { "action": "Erase", "claimUID": "c1" } }),
            json!({}),
            Some(volume),
            |_| {},
        )
    };
    assert!(retained("c1").erases().is_some());
    let refused = retained("c2");
    assert!(refused.erases().is_none() && refused.status().state == State::Retained);
    assert!(refused.plan.writes[0].body().contains(r#""decision":null"#));
}

#[test]
fn a_disk_at_rest_plans_nothing() {
    for volume in [
        Some(volume("Available", Value::Null)),
        Some(volume("Bound", json!({ "uid": "c1" }))),
        None,
    ] {
        let first = step(json!({ "contents": "Adopted" }), volume.clone(), |_| {});
        let spec = json!({ "annotations": first.annotations() });
        assert_eq!(step_with(spec, json!(first.status()), volume, |_| {}).plan.writes, []);
    }
}

fn reserved() -> Option<Value> {
    Some(volume(
        "Available",
        json!({ "namespace": names::RESERVED_NAMESPACE, "name": names::RESERVED_NAME }),
    ))
}

#[test]
fn an_adopted_disk_is_offered_without_the_binders_mark_of_an_earlier_claim() {
    let adopt = json!({ "decision": { "action": "Adopt" } });
    let adopting = step_with(adopt, json!({ "contents": "Unexplained" }), reserved(), |_| {});
    let patch = adopting.plan.writes.last().unwrap().body();
    assert!(patch.contains(&format!("\"{}\":null", names::BOUND_BY_CONTROLLER)), "{patch}");
}

#[test]
fn a_used_volume_whose_claim_ref_was_cleared_is_reserved_with_its_promise() {
    let mut open = volume("Available", Value::Null);
    open["metadata"]["annotations"][names::PROMISE] =
        r#"{"claimUID":"c1","undoPeriod":"1h"}"#.into();
    let writes = step(json!({ "contents": "Used" }), Some(open), |_| {}).plan.writes;
    let patch = writes.last().unwrap().body();
    assert!(patch.contains(names::RESERVED_NAME) && !patch.contains(names::PROMISE), "{patch}");
}

#[test]
fn a_disk_adopted_for_one_claim_is_never_opened_to_others() {
    let decision = json!({ "decision": { "action": "Adopt", "reserveFor": { "namespace": "db", "name": "heir" } } });
    let adopting = step_with(decision, json!({ "contents": "Unexplained" }), reserved(), |_| {});
    // Its second write failed, so the decision is gone and the PV is still reserved.
    let again = step(json!(adopting.status()), reserved(), |_| {});
    assert!(again.plan.writes[0].body().contains(r#""claimRef":{"name":"heir","namespace":"db"}"#));
    let opened = step(json!(adopting.status()), Some(volume("Available", Value::Null)), |_| {});
    assert!(opened.plan.writes[0].body().contains(names::RESERVED_NAME));
}

#[test]
fn a_clean_disk_that_others_could_write_to_is_checked_again() {
    let uses: [fn(&mut View); 3] = [
        |view| view.user = Some(Wait::new("InUse", "")),
        |view| view.path_taken_by = Some("other".into()),
        |view| view.size = Err(Unseen::Missing("gone".into())),
    ];
    for (contents, volume) in [("Clean", None), ("Offered", reserved())] {
        let status = json!({ "contents": contents });
        let cordoned =
            step_with(json!({ "cordoned": true }), status.clone(), volume.clone(), |_| {});
        for withheld in
            uses.iter().map(|used| step(status.clone(), volume.clone(), used)).chain([cordoned])
        {
            let after = step(json!(withheld.status()), volume.clone(), |_| {});
            assert!(matches!(after.task, TaskOrder::Start(Work::Check { .. })), "{withheld:?}");
        }
    }
}

#[test]
fn a_free_device_that_grew_is_withdrawn_and_checked() {
    let smaller = |contents| json!({ "contents": contents, "sizeBytes": (1 << 30) - 512 });
    for (contents, after) in [("Offered", Contents::Doubted), ("Adopted", Contents::Unexplained)] {
        let step = step(smaller(contents), Some(volume("Available", Value::Null)), |_| {});
        assert_eq!(step.status().contents, after);
        assert!(step.plan.writes[1].body().contains(names::RESERVED_NAME));
    }
    let mut erased = smaller("Used");
    erased["erasure"] = erasing(json!({ "release": null, "finishedAt": NOW }))["erasure"].take();
    for status in [smaller("Clean"), erased] {
        assert!(matches!(step(status, None, |_| {}).task, TaskOrder::Start(Work::Check { .. })));
    }
}

#[test]
fn a_request_to_adopt_does_not_cover_what_the_device_has_gained_since() {
    let adopt = json!({ "decision": { "action": "Adopt" } });
    let smaller = json!({ "contents": "Unexplained", "sizeBytes": 512 });
    let step = step_with(adopt, smaller, reserved(), |_| {});
    assert_eq!(step.writes(), ["patch LocalDisk"]);
    assert_eq!(step.status().state, State::Quarantined);
    assert!(step.plan.events.iter().any(|event| event.reason == "DecisionRefused"));
}

#[test]
fn the_check_of_a_device_that_has_grown_since_is_ignored() {
    let passed = task(Some(Ending::Checked(Ok(true)))).map(|task| Task { erases: false, ..task });
    let status = json!({ "contents": "Doubted", "sizeBytes": 512 });
    let step = step(status, None, |view| view.task = passed);
    let status = step.status();
    assert_eq!((status.contents, status.size_bytes), (Contents::Doubted, Some(512)));
    assert_eq!(step.task, TaskOrder::End);
}

#[test]
fn a_new_disk_is_not_erased_unread_while_a_used_one_is_absent() {
    let erases = |absent| {
        step_with(json!({ "storageClass": "fresh" }), json!({}), None, |view| {
            view.used_disk_is_absent = absent
        })
        .erases()
        .is_some()
    };
    assert_eq!((erases(false), erases(true)), (true, false));
}

#[test]
fn a_retry_can_still_be_stopped_by_the_policy() {
    let decision = json!({ "decision": { "action": "Erase", "claimUID": "c1" } });
    assert!(
        !step_with(decision, json!({}), Some(released("c1")), |_| {})
            .status()
            .erasure
            .unwrap()
            .ordered
    );
}

#[test]
fn a_stalled_erasure_goes_on_but_says_so() {
    let stalled = task(None).map(|task| Task { stalled: true, ..task });
    let step = step(erasing(json!({})), Some(released("c1")), |view| view.task = stalled);
    assert_eq!(
        (step.task, step.plan.waiting.unwrap().reason.as_str()),
        (TaskOrder::Keep, "Stalled")
    );
}

#[test]
fn a_pause_or_a_longer_undo_period_stops_a_running_erasure() {
    let order = |paused: Option<Wait>, undo_period: &str| {
        let mut volume = released("c1");
        volume["metadata"]["annotations"][names::UNDO_PERIOD] = undo_period.into();
        step(erasing(json!({})), Some(volume), |view| {
            (view.task, view.paused) = (task(None), paused)
        })
        .task
    };
    assert_eq!(order(None, "0s"), TaskOrder::Keep);
    assert_eq!(order(Some(Wait::new("Paused", "")), "0s"), TaskOrder::End);
    assert_eq!(order(None, "1h"), TaskOrder::End);
}

#[test]
fn an_order_to_erase_a_bound_disk_is_refused_and_not_kept_for_its_release() {
    let order = json!({ "decision": { "action": "Erase", "claimUID": "c1" } });
    let step = step_with(order, json!({}), Some(volume("Bound", json!({ "uid": "c1" }))), |_| {});
    assert!(step.plan.writes[0].body().contains(r#""decision":null"#));
    assert!(step.plan.events.iter().any(|event| event.reason == "DecisionRefused"));
}

#[test]
fn a_disks_write_names_its_version() {
    let step = step(json!({ "contents": "Clean" }), None, |_| {});
    assert!(step.plan.writes[0].body().contains("resourceVersion"));
}

#[test]
fn a_disks_volume_has_a_fixed_name_so_that_a_repeated_create_fails() {
    let step = step(json!({ "contents": "Clean" }), None, |_| {});
    let names = crate::volume::candidate_names("a", "n1", "fast");
    assert_eq!(step.plan.writes[1].target.name, names[0]);
}

#[test]
fn a_job_of_an_earlier_release_is_removed_and_not_taken_for_this_ones() {
    let is_removed = |claim_uid: &str| {
        let release = json!({ "volumeUID": "v1", "claimUID": claim_uid, "releasedAt": NOW });
        let metadata = json!({
            "name": "cleanup-pv", "labels": { "pvuuid": "v1" },
            "annotations": { names::RELEASE: release.to_string() },
        });
        step(erasing(json!({})), Some(released("c1")), |view| {
            view.job = Some(from(json!({ "metadata": metadata })))
        })
        .writes()
        .contains(&"delete Job".to_owned())
    };
    assert_eq!((is_removed("c1"), is_removed("c0")), (false, true));
}

#[test]
fn a_job_is_told_to_wait_for_the_volumes_pods() {
    let mut config =
        Config::from_texts(&[("storageClassMap", "fast: {hostDir: /d, mountDir: /d}")]).unwrap().0;
    config.use_job_for_cleaning = true;
    let settings = Settings { job_image: "holystone".into(), ..Settings::default() };
    let (config, settings) = (&*Box::leak(Box::new(config)), &*Box::leak(Box::new(settings)));
    let step = step(json!({}), Some(released("c1")), |view| {
        (view.config, view.settings) = (config, settings)
    });
    let job = step.plan.writes.last().unwrap().body();
    assert!(job.contains("--kubelet-dir=") && job.contains("--volume=pv"), "{job}");
}
