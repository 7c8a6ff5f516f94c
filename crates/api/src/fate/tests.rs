use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::disk::LocalDisk;
use crate::kubernetes::{Class, Phase, Volume};
use crate::names::*;
use crate::{Event, Operation};

const RELEASED_AT: Timestamp = Timestamp::constant(1_800_000_000, 0);
const HOUR: Duration = Duration::from_secs(3600);

/// One volume of class `fast`, bound to the claim `c1`.
#[derive(Clone, Debug)]
struct Scene {
    volume: Volume,
    class: Option<Class>,
}

impl Scene {
    fn new(source: &str, native: &str, annotations: Value) -> Self {
        let volume = json!({
            "metadata": { "name": "pv", "uid": "v1", "annotations": annotations },
            "spec": { source: {}, "storageClassName": "fast", "persistentVolumeReclaimPolicy": native, "claimRef": { "uid": "c1" } },
            "status": { "phase": "Bound" },
        });
        let class = json!({ "metadata": { "name": "fast" }, "reclaimPolicy": "Delete" });
        Self {
            volume: serde_json::from_value(volume).unwrap(),
            class: serde_json::from_value(class).unwrap(),
        }
    }

    fn of_agent(native: &str, annotations: Value) -> Self {
        let mut scene = Self::new("local", native, annotations);
        scene.volume.metadata.labels.insert(NODE.into(), "n1".into());
        scene
    }

    /// One for each executor, with `annotation` on its class and noted.
    fn of_each_executor(annotation: &str, value: &str) -> [Self; 4] {
        let mut scenes = [
            Self::of_agent("Delete", json!({})),
            Self::new("local", "Retain", json!({ RECLAIM: "Recycle" })),
            Self::new("csi", "Delete", json!({})),
            Self::new("csi", "Delete", json!({ RECLAIM: "Delete" })),
        ];
        for scene in &mut scenes {
            scene.annotate_class(annotation, Some(value));
            assert_eq!(scene.note(), []);
        }
        scenes
    }

    fn facts(&self) -> Facts<'_> {
        Facts::new(&self.volume, self.class.as_ref())
    }

    fn fate(&self) -> Fate {
        fate(&self.facts(), RELEASED_AT)
    }

    /// How long the hold has left to run, or `None` if it has no end.
    fn hold(&self) -> Option<Duration> {
        match self.fate() {
            Fate::Hold { until, .. } => until.map(|end| crate::duration::between(RELEASED_AT, end)),
            Fate::Destroy(_) => Some(Duration::ZERO),
            other => panic!("{other:?} for {self:?}"),
        }
    }

    fn annotate(&mut self, name: &str, value: Option<&str>) {
        set(&mut self.volume.metadata.annotations, name, value);
    }

    fn annotate_class(&mut self, name: &str, value: Option<&str>) {
        set(&mut self.class.as_mut().unwrap().metadata.annotations, name, value);
    }

    /// Applies the notes until they are up to date, and returns the events.
    fn note(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        for _ in 0..3 {
            let Some(plan) = self.facts().update_notes() else { return events };
            let Operation::Patch(patch) = &plan.writes[0].operation else { panic!("{plan:?}") };
            for (name, value) in patch["metadata"]["annotations"].as_object().unwrap() {
                self.annotate(name, value.as_str());
            }
            events.extend(plan.events);
        }
        panic!("the notes do not settle: {self:?}");
    }

    /// As the claim's guard and the binder leave it.
    fn release(&mut self) {
        let native = self.volume.spec.reclaim_policy;
        if self.facts().is_suspended_on_release(RELEASED_AT) && native != Reclaim::Retain {
            self.annotate(SUSPENDED_POLICY, Some(&json!({ "policy": native }).to_string()));
            self.volume.spec.reclaim_policy = Reclaim::Retain;
        }
        self.volume.status.phase = Phase::Released;
        self.store_release(json!({}));
    }

    fn store_release(&mut self, more: Value) {
        let mut state = json!({ "volumeUID": "v1", "claimUID": "c1", "releasedAt": RELEASED_AT });
        state.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
        self.annotate(RELEASE, Some(&state.to_string()));
    }

    fn bind_to(&mut self, claim_uid: &str) {
        self.volume.spec.claim_ref.as_mut().unwrap().uid = claim_uid.into();
        self.volume.status.phase = Phase::Bound;
    }
}

fn set(annotations: &mut crate::Labels, name: &str, value: Option<&str>) {
    match value {
        Some(value) => annotations.insert(name.into(), value.into()),
        None => annotations.remove(name),
    };
}

fn destroyed(by: Executor, after: After) -> Fate {
    Fate::Destroy(Disposal { by, how: None, treatment: Treatment::default(), after })
}

fn left(to: Other) -> Fate {
    Fate::LeftToOthers { to, opted_in: false }
}

#[test]
fn an_interrupted_rescue_keeps_a_static_provisioners_volume() {
    let suspended = json!({ "policy": "Delete", "finalizers": [] }).to_string();
    let notes = json!({ PROVISIONED_BY: "local-volume-provisioner-n1", crate::names::SUSPENDED_POLICY: suspended });
    assert_eq!(Scene::new("local", "Retain", notes).fate(), Fate::Keep(Keeping::NativeRetain));
}

#[test]
fn each_volume_has_the_fate_that_its_annotations_choose() {
    use {After::*, Executor::*, Keeping::*};
    let static_provisioner = "local-volume-provisioner-n1";
    let cases = [
        (Scene::of_agent("Delete", json!({})), destroyed(Agent, RemovePv)),
        (Scene::of_agent("Retain", json!({ RECLAIM: "Recycle" })), destroyed(Agent, OfferAgain)),
        (Scene::of_agent("Retain", json!({})), Fate::Keep(NativeRetain)),
        (Scene::of_agent("Delete", json!({ RECLAIM: "Retain" })), Fate::Keep(AnnotatedRetain)),
        (Scene::of_agent("Delete", json!({ ABANDONED: "lost" })), Fate::Keep(Abandoned)),
        (Scene::of_agent("Recycle", json!({})), Fate::Keep(Unserved(Reclaim::Recycle))),
        (Scene::new("local", "Retain", json!({})), Fate::Keep(NativeRetain)),
        (Scene::new("local", "Delete", json!({})), Fate::Keep(Unserved(Reclaim::Delete))),
        (Scene::new("hostPath", "Delete", json!({})), left(Other::Binder)),
        (Scene::new("nfs", "Recycle", json!({})), left(Other::StockRecycler)),
        (Scene::new("csi", "Delete", json!({})), left(Other::Provisioner)),
        (Scene::new("csi", "Delete", json!({ RECLAIM: "Retain" })), Fate::Keep(AnnotatedRetain)),
        (
            Scene::new("csi", "Delete", json!({ UNDO_PERIOD: "0" })),
            destroyed(Provisioner, RemovePv),
        ),
        (Scene::new("csi", "Retain", json!({ RECLAIM: "Delete" })), destroyed(Recycler, RemovePv)),
        (
            Scene::new("nfs", "Recycle", json!({ UNDO_PERIOD: "0" })),
            destroyed(Recycler, OfferAgain),
        ),
        (
            Scene::new(
                "local",
                "Delete",
                json!({ PROVISIONED_BY: static_provisioner, UNDO_PERIOD: "1h" }),
            ),
            left(Other::StaticProvisioner),
        ),
    ];
    for (mut scene, expected) in cases {
        assert_eq!(scene.fate(), expected, "bound: {scene:?}");
        scene.release();
        assert_eq!(scene.fate(), expected, "released: {scene:?}");
    }
}

#[test]
fn a_release_that_came_before_the_switch_to_retain_is_not_held() {
    let mut scene = Scene::new("csi", "Delete", json!({ UNDO_PERIOD: "1h" }));
    scene.volume.status.phase = Phase::Released;
    assert_eq!(scene.fate(), Fate::LeftToOthers { to: Other::Provisioner, opted_in: true });
}

#[test]
fn an_undo_period_outlasts_its_class_and_its_annotation_and_one_event_says_so() {
    let accidents: [fn(&mut Scene); 2] =
        [|scene| scene.class = None, |scene| scene.annotate_class(UNDO_PERIOD, None)];
    for accident in accidents {
        for is_released in [false, true] {
            for mut scene in Scene::of_each_executor(UNDO_PERIOD, "24h") {
                if is_released {
                    scene.release();
                }
                accident(&mut scene);
                assert_eq!(scene.hold(), Some(24 * HOUR), "{scene:?}");
                let [event] = &scene.note()[..] else { panic!("{scene:?}") };
                assert!(event.message.contains("(24h)"), "{event:?}");
                assert!(scene.facts().guards_claim() && scene.note().is_empty());
                scene.release();
                assert_eq!(scene.hold(), Some(24 * HOUR), "{scene:?}");
                assert!(fate(&scene.facts(), RELEASED_AT + 24 * HOUR).is_due(), "{scene:?}");
            }
        }
    }
}

#[test]
fn a_value_that_is_written_out_or_a_reclaim_shortens_a_hold() {
    for mut scene in Scene::of_each_executor(UNDO_PERIOD, "24h") {
        scene.release();
        scene.annotate_class(UNDO_PERIOD, Some("2h"));
        assert_eq!((scene.note(), scene.hold()), (vec![], Some(2 * HOUR)));
        scene.class = None;
        assert_eq!(scene.hold(), Some(2 * HOUR));
        scene.annotate(UNDO_PERIOD, Some("1h"));
        assert_eq!(scene.hold(), Some(HOUR));
        scene.store_release(json!({ "reclaimRequests": 1 }));
        assert_eq!(scene.hold(), Some(Duration::ZERO));
    }
}

#[test]
fn removing_a_volumes_own_period_does_not_uncover_a_shorter_one_of_its_class() {
    for mut scene in Scene::of_each_executor(UNDO_PERIOD, "1h") {
        scene.annotate(UNDO_PERIOD, Some("48h"));
        scene.note();
        scene.annotate(UNDO_PERIOD, None);
        assert_eq!((scene.note().len(), scene.hold()), (1, Some(48 * HOUR)));
        scene.annotate_class(UNDO_PERIOD, Some("72h"));
        assert_eq!(scene.hold(), Some(72 * HOUR));
    }
}

#[test]
fn a_promise_passes_to_a_restored_claim_and_to_no_other() {
    let mut scene = Scene::of_agent("Delete", json!({ UNDO_PERIOD: "1h 30m" }));
    scene.note();
    scene.annotate(UNDO_PERIOD, None);
    scene.bind_to("c2");
    let mut restored = scene.clone();
    restored.annotate(RESTORED_TO, Some("c2"));
    restored.note();
    assert_eq!(restored.hold(), Some(HOUR * 3 / 2));
    assert_eq!(scene.hold(), Some(Duration::ZERO));
    scene.note();
    assert_eq!(scene.volume.metadata.annotation(PROMISE), None);
}

#[test]
fn a_promise_stands_when_its_claim_binds_the_volume_again() {
    for mut scene in Scene::of_each_executor(UNDO_PERIOD, "1h") {
        scene.annotate_class(UNDO_PERIOD, None);
        scene.bind_to("");
        scene.note();
        scene.bind_to("c1");
        assert_eq!(scene.hold(), Some(HOUR), "{scene:?}");
    }
}

#[test]
fn a_rescues_endless_hold_is_not_promised() {
    let mut scene = Scene::of_agent("Delete", json!({ UNDO_PERIOD: "forever", RESCUE: "" }));
    scene.note();
    scene.annotate(UNDO_PERIOD, None);
    assert_eq!(scene.hold(), Some(Duration::ZERO));
    // An interrupted rescue leaves its mark.
    scene.annotate_class(UNDO_PERIOD, Some("1h"));
    scene.note();
    scene.class = None;
    assert_eq!(scene.hold(), Some(HOUR));
}

#[test]
fn an_opt_in_that_is_withdrawn_during_a_rescue_does_not_outlast_the_class() {
    let mut scene = Scene::new("local", "Retain", json!({}));
    scene.class.as_mut().unwrap().reclaim_policy = Reclaim::Retain;
    scene.annotate_class(RECLAIM, Some("Recycle"));
    scene.annotate_class(UNDO_PERIOD, Some("1h"));
    scene.note();
    scene.annotate(RESCUE, Some(""));
    scene.annotate(UNDO_PERIOD, Some("forever"));
    let without_class = |scene: &Scene| Scene { class: None, ..scene.clone() }.fate();
    scene.note();
    assert!(matches!(without_class(&scene), Fate::Hold { .. }));
    scene.annotate_class(RECLAIM, None);
    scene.note();
    assert_eq!(without_class(&scene), Fate::Keep(Keeping::NativeRetain));
}

#[test]
fn retain_outlasts_its_class_and_its_removal_after_the_release() {
    let [agents, _, provisioners, _] = Scene::of_each_executor(RECLAIM, "Retain");
    for scene in [agents, provisioners] {
        let (mut classless, mut released, mut bound) = (scene.clone(), scene.clone(), scene);
        classless.class = None;
        released.release();
        released.annotate_class(RECLAIM, None);
        for scene in [&mut classless, &mut released] {
            assert_eq!((scene.note().len(), scene.hold()), (1, None), "{scene:?}");
            scene.annotate(RECLAIM, Some("Delete"));
            assert_eq!(scene.hold(), Some(Duration::ZERO), "{scene:?}");
        }
        bound.annotate_class(RECLAIM, None);
        assert_eq!((bound.note(), bound.volume.metadata.annotation(PROMISE)), (vec![], None));
    }
}

#[test]
fn a_retain_that_has_outlasted_its_class_is_not_ended_by_a_class_that_says_nothing() {
    let [mut scene, ..] = Scene::of_each_executor(RECLAIM, "Retain");
    scene.annotate_class(RECLAIM, None);
    let silent_class = scene.class.take();
    scene.note();
    scene.class = silent_class;
    assert_eq!((scene.note(), scene.hold()), (vec![], None));
}

#[test]
fn removing_a_released_volumes_own_retain_does_not_uncover_its_classs_opt_in() {
    for mut scene in Scene::of_each_executor(RECLAIM, "Delete") {
        scene.release();
        scene.annotate(RECLAIM, Some("Retain"));
        scene.note();
        scene.annotate(RECLAIM, None);
        scene.note();
        assert!(!scene.fate().is_due(), "{scene:?}");
    }
}

#[test]
fn a_volume_that_opted_in_through_a_class_that_is_gone_is_held_until_that_is_back() {
    let mut scene = Scene::new("local", "Delete", json!({}));
    scene.annotate_class(RECLAIM, Some("Recycle"));
    scene.annotate_class(UNDO_PERIOD, Some("1h"));
    scene.note();
    let class = scene.class.take();
    scene.note();
    scene.release();
    assert_eq!(scene.hold(), None);
    scene.class = class;
    assert_eq!(scene.hold(), Some(HOUR));
}

#[test]
fn the_erase_method_of_a_class_that_is_gone_still_applies() {
    let mut scene = Scene::of_agent("Delete", json!({ UNDO_PERIOD: "1h" }));
    scene.annotate_class(ERASE_METHOD, Some("shred"));
    scene.note();
    scene.class = None;
    scene.note();
    assert_eq!(scene.fate().disposal().unwrap().how, Some(EraseMethod::Shred));
}

#[test]
fn a_drives_erase_and_free_space_are_inherited_and_outlast_their_class() {
    use crate::policy::{DriveErase, FreeSpace};
    let asked = |scene: &Scene| scene.fate().disposal().unwrap().treatment;
    let in_class = |own| {
        let mut scene = Scene::of_agent("Delete", own);
        scene.annotate_class(ERASE_METHOD, Some("nvme-sanitize"));
        scene.annotate_class(FREE_SPACE, Some("discard"));
        scene
    };
    let mut scene = in_class(json!({ UNDO_PERIOD: "1h" }));
    scene.note();
    scene.class = None;
    scene.note();
    let (drive_erase, free_space) = (Some(DriveErase::NvmeSanitize), Some(FreeSpace::Discard));
    assert_eq!(asked(&scene), Treatment { drive_erase, free_space });
    let own = asked(&in_class(json!({ ERASE_METHOD: "zero" })));
    assert_eq!(own, Treatment { drive_erase: None, free_space });
    assert!(matches!(in_class(json!({ FREE_SPACE: "trim" })).fate(), Fate::Unclear(_)));
}

#[test]
fn what_cannot_be_read_stops_destruction() {
    let damaged_period = r#"{"claimUID":"c1","undoPeriod":"soon"}"#;
    for (name, value) in
        [(PROMISE, "{"), (PROMISE, damaged_period), (RELEASE, "{"), (UNDO_PERIOD, "7 months")]
    {
        for mut scene in Scene::of_each_executor(UNDO_PERIOD, "0s") {
            scene.release();
            scene.annotate_class(UNDO_PERIOD, None);
            scene.annotate(name, Some(value));
            assert!(matches!(scene.fate(), Fate::Unclear(_)), "{scene:?}");
        }
    }
}

#[test]
fn an_agents_volume_waits_for_a_missing_class_of_which_nothing_was_noted() {
    let mut scene = Scene::of_agent("Delete", json!({}));
    scene.class = None;
    assert!(matches!(scene.fate(), Fate::Unclear(wait) if wait.kind() == Reason::NoStorageClass));
}

#[test]
fn a_longer_period_applies_while_a_recycler_pod_runs_but_not_once_it_has_finished() {
    let mut scene = Scene::new("local", "Retain", json!({ RECLAIM: "Recycle", UNDO_PERIOD: "1h" }));
    scene.release();
    scene.store_release(json!({ "releasedAt": RELEASED_AT - HOUR, "eraseStartedAt": RELEASED_AT }));
    let mut state =
        json!({ "volumeUID": "v1", "claim": { "uid": "c1" }, "attempt": { "claimUID": "t1" } });
    scene.annotate(RECYCLING, Some(&state.to_string()));
    scene.bind_to("t1");
    assert_eq!(scene.hold(), Some(Duration::ZERO));
    scene.annotate(UNDO_PERIOD, Some("3h"));
    assert_eq!(scene.hold(), Some(2 * HOUR));
    state["erased"] = true.into();
    scene.annotate(RECYCLING, Some(&state.to_string()));
    assert_eq!(scene.hold(), Some(Duration::ZERO));
}

#[test]
fn an_order_to_erase_beats_retain_only_for_the_claim_that_it_names() {
    let mut scene = Scene::of_agent("Retain", json!({}));
    scene.release();
    let is_due = |claim_uid: &str| {
        let spec = json!({
            "node": "n1", "storageClass": "fast", "path": "/a", "agentPath": "/a",
            "identity": { "kind": "Device", "id": "wwid:1" },
            "decision": { "action": "Erase", "claimUID": claim_uid },
        });
        let disk: LocalDisk =
            serde_json::from_value(json!({ "metadata": {}, "spec": spec })).unwrap();
        fate(&scene.facts().with_disk(Some(&disk)), RELEASED_AT).is_due()
    };
    assert_eq!((is_due("c1"), is_due("c0")), (true, false));
}

#[test]
fn nothing_ends_the_hold_of_a_volume_that_is_being_moved() {
    let mut scene = Scene::of_agent("Delete", json!({ names::MOVING: "move" }));
    scene.release();
    scene.store_release(json!({ "reclaimRequests": 1 }));
    assert!(matches!(scene.fate(), Fate::Hold { until: None, .. }));
    scene.annotate(names::MOVING, None);
    assert!(scene.fate().is_due());
}
