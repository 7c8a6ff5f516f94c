use holystone_api::kubernetes::{Claim, Class, Volume};
use holystone_api::names;
use serde_json::{Value, from_value, json};

use super::plan::{Verdict, View, belonging_with, judge};
use crate::restore::{Candidate, EarlierData, latest_lost};

const NOW: &str = "2026-01-01T12:00:00Z";

struct Scene {
    volume: Value,
    class: Value,
    claim: Value,
    namespace_uid: &'static str,
    is_releasing: bool,
    is_lost: bool,
    has_old_volume: bool,
}

impl Scene {
    fn new() -> Self {
        let annotations = json!({
            names::RECLAIM: "Recycle",
            names::SAVED_CLAIM: r#"{"uid":"old","namespaceUID":"n1"}"#,
            names::RELEASE: r#"{"volumeUID":"v","claimUID":"old","releasedAt":"2026-01-01T11:30:00Z"}"#,
        });
        let volume = json!({
            "metadata": { "name": "pv", "uid": "v", "annotations": annotations },
            "spec": {
                "storageClassName": "fast", "capacity": { "storage": "1Gi" }, "local": { "path": "/a" },
                "persistentVolumeReclaimPolicy": "Retain",
                "claimRef": { "namespace": "shop", "name": "data", "uid": "old" },
            },
            "status": { "phase": "Released" },
        });
        let class = json!({ "metadata": { "annotations": { names::REBIND: "same-name", names::UNDO_PERIOD: "1h" } } });
        let claim = json!({
            "metadata": { "namespace": "shop", "name": "data", "uid": "new", "creationTimestamp": "2026-01-01T11:59:00Z" },
            "spec": { "storageClassName": "fast", "resources": { "requests": { "storage": "1Gi" } } },
        });
        Self {
            volume,
            class,
            claim,
            namespace_uid: "n1",
            is_releasing: false,
            is_lost: false,
            has_old_volume: true,
        }
    }

    fn with(change: impl FnOnce(&mut Self)) -> Self {
        let mut scene = Self::new();
        change(&mut scene);
        scene
    }

    fn annotate(&mut self, name: &str, value: &str) {
        self.volume["metadata"]["annotations"][name] = value.into();
    }

    fn parts(&self) -> (Candidate, Class, Claim) {
        let volume: Volume = from_value(self.volume.clone()).unwrap();
        let class = from_value(self.class.clone()).unwrap();
        let old = Candidate::of(&volume, Some(&class), NOW.parse().unwrap()).unwrap();
        (old, class, from_value(self.claim.clone()).unwrap())
    }

    /// `rebound`, `ignored`, or the objection.
    fn outcome(&self) -> String {
        let (old, class, claim) = self.parts();
        let namespace = from_value(json!({ "metadata": { "uid": self.namespace_uid } })).unwrap();
        let (whole, left) = (from_value(self.claim.clone()).unwrap(), [old]);
        let view = View {
            name: "data",
            claim: Some((&claim, &whole)),
            own: None,
            left: if self.has_old_volume { &left } else { &[] },
            is_releasing: self.is_releasing,
            namespace: &namespace,
            is_scratch: super::plan::is_for_scratch(&class),
            class_of: &|_| Some(&class),
            is_lost: &|_| self.is_lost,
        };
        match judge(&view, NOW.parse().unwrap()) {
            Verdict::Swap(_) => "rebound".into(),
            Verdict::Refused(why) => why,
            Verdict::NothingToRebind => "ignored".into(),
        }
    }
}

#[test]
fn a_volume_that_is_lost_or_not_the_last_is_not_rebound() {
    assert!(Scene::with(|it| it.is_lost = true).outcome().contains("is gone"));
    assert!(Scene::with(|it| it.is_releasing = true).outcome().contains("not Released yet"));
    let passed_over = Scene::with(|it| it.annotate(names::PASSED_OVER, "old"));
    assert!(passed_over.outcome().contains("has been in use since"));
}

#[test]
fn claims_belong_together_through_any_chain_of_pods() {
    let pod = |claims: [&str; 2]| {
        let volumes = claims.map(|name| json!({ "persistentVolumeClaim": { "claimName": name } }));
        from_value(json!({ "spec": { "volumes": volumes } })).unwrap()
    };
    let pods = [["y", "z"], ["x", "y"], ["a", "b"]].map(pod);
    assert_eq!(belonging_with("x", &pods), ["x", "y", "z"].into());
}

#[test]
fn only_an_equal_and_recent_claim_gets_the_volume() {
    assert_eq!(Scene::new().outcome(), "rebound");
    for (field, value, objection) in [
        ("storageClassName", json!("slow"), "another class"),
        ("volumeMode", json!("Block"), "another volume mode"),
        ("resources", json!({ "requests": { "storage": "2Gi" } }), "more space"),
        ("dataSourceRef", json!({ "name": "backup" }), "data source"),
        ("volumeName", json!("chosen"), "names another volume"),
    ] {
        let outcome = Scene::with(|it| it.claim["spec"][field] = value).outcome();
        assert!(outcome.contains(objection), "{field}: {outcome}");
    }
    let old =
        Scene::with(|it| it.claim["metadata"]["creationTimestamp"] = "2026-01-01T11:49:00Z".into());
    assert_eq!(old.outcome(), "ignored");
}

#[test]
fn data_that_was_given_up_stays_given_up() {
    for (mark, value) in [
        (names::ABANDONED, "its node was lost"),
        (names::REPLACEMENT_APPROVED, r#"{"claims":{"data":"old"}}"#),
        (names::SWAPPED_OUT, "old"),
    ] {
        assert!(
            Scene::with(|it| it.annotate(mark, value)).outcome().contains("given up"),
            "{mark}"
        );
    }
    // These were about a claim that had the volume before.
    for mark in [names::REPLACEMENT_APPROVED, names::SWAPPED_OUT] {
        assert_eq!(Scene::with(|it| it.annotate(mark, "earlier")).outcome(), "rebound", "{mark}");
    }
    assert!(
        Scene::with(|it| it.annotate(names::REBIND, "never"))
            .outcome()
            .contains("does not say same-name")
    );
}

#[test]
fn only_the_class_lets_data_into_a_namespace_that_was_made_again() {
    let mut scene = Scene::with(|it| it.namespace_uid = "n2");
    assert_eq!(scene.outcome(), "rebound");
    scene.class["metadata"]["annotations"] = json!({ names::UNDO_PERIOD: "1h" });
    scene.annotate(names::REBIND, "same-name");
    assert!(scene.outcome().contains("namespace may have been made again"));
    scene.namespace_uid = "n1";
    assert_eq!(scene.outcome(), "rebound");
}

#[test]
fn a_new_claim_is_told_of_held_data_unless_it_was_restored() {
    let (old, _, claim) = Scene::new().parts();
    let left = [old];
    let earlier = EarlierData::of(&claim, None, &left).unwrap();
    assert_eq!(earlier.how_long(), "until 2026-01-01T12:30:00Z");
    assert_eq!(earlier.command, "holystone restore --swap -n shop data");
    let own = from_value(json!({ "metadata": { "annotations": { names::RESTORED_TO: "new" } } }));
    assert_eq!(EarlierData::of(&claim, Some(&own.unwrap()), &left), None);
}

#[test]
fn a_new_claim_with_no_old_volume_holds_back_its_pods_others_unless_it_is_for_scratch() {
    let mut scene = Scene::with(|it| it.has_old_volume = false);
    assert!(scene.outcome().contains("it has no old volume"));
    scene.class["metadata"]["annotations"][names::REBIND] = "never".into();
    assert_eq!(scene.outcome(), "ignored");
}

#[test]
fn of_two_volumes_whose_release_was_noticed_late_the_one_released_last_counts() {
    let left = |name: &str, released: &str, noticed: &str| {
        let scene = Scene::with(|it| {
            it.volume["metadata"]["name"] = name.into();
            it.volume["status"]["lastPhaseTransitionTime"] = released.into();
            let note = json!({ "volumeUID": "v", "claimUID": "old", "releasedAt": noticed });
            it.annotate(names::RELEASE, &note.to_string());
        });
        scene.parts().0
    };
    let both = [
        left("later", "2026-01-01T11:20:00Z", "2026-01-01T11:30:00Z"),
        left("earlier", "2026-01-01T11:10:00Z", "2026-01-01T11:30:01Z"),
    ];
    let latest = latest_lost(&Scene::new().parts().2, None, &both).unwrap();
    assert_eq!(latest.volume.metadata.name, "later");
}

#[test]
fn the_annotation_is_read_in_any_letter_case() {
    assert_eq!(Scene::with(|it| it.annotate(names::REBIND, "Same-Name")).outcome(), "rebound");
    let (old, class, _) = Scene::with(|it| it.annotate(names::REBIND, "Never")).parts();
    assert!(!super::is_annotated(&old.volume, Some(&class)));
}
