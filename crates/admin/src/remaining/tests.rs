use holystone_api::names;
use holystone_ledger::Key;
use holystone_runtime::mock::Mock;
use serde_json::{Value, json};

use super::Standing::*;
use super::*;

fn from<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn claim(namespace: &str) -> Value {
    json!({ "namespace": namespace, "name": "data", "uid": namespace })
}

fn disk(state: &str, claim: Value, weak: bool) -> LocalDisk {
    let identity = json!({ "kind": "Device", "id": "x", "weak": weak });
    from(json!({
        "metadata": { "name": "d", "labels": { names::NODE: "n1" } },
        "spec": { "node": "n1", "storageClass": "fast", "path": "/a", "agentPath": "/a", "identity": identity },
        "status": { "state": state, "contents": if state == "Available" { "Offered" } else { "Used" }, "claim": claim },
    }))
}

fn volume(phase: &str, policy: &str, namespace: &str, undo_period: &str) -> Volume {
    let annotations = json!({ names::DISK_IDENTITY: r#"{"kind":"Device","id":"x"}"#, names::UNDO_PERIOD: undo_period });
    from(json!({
        "metadata": { "name": "pv", "labels": { names::NODE: "n1" }, "annotations": annotations },
        "spec": { "storageClassName": "fast", "persistentVolumeReclaimPolicy": policy, "claimRef": claim(namespace) },
        "status": { "phase": phase },
    }))
}

fn view(volume: Option<Volume>, disk: LocalDisk) -> View {
    View {
        volumes: volume.into_iter().collect(),
        disks: vec![disk],
        classes: vec![from(json!({ "metadata": { "name": "fast" } }))],
        nodes: vec![from(json!({ "metadata": { "name": "n1" } }))],
        ..View::default()
    }
}

fn ask(view: &View, enough: Level) -> Answer {
    answer(view, &Question { is_wanted: &|claim| claim.namespace == "shop", enough }, at(100))
}

fn states(view: &View) -> Vec<Standing> {
    ask(view, Level::Unmapped).places.iter().map(|place| place.state).collect()
}

/// Each is an outcome, a method and a namespace, oldest first.
fn with_records(view: View, records: &[(&str, &str, &str)]) -> View {
    let spec = |(second, &(outcome, method, namespace))| {
        let spec = json!({
            "outcome": outcome, "method": method, "claim": claim(namespace), "disk": "d",
            "startedAt": at(second), "finishedAt": at(second),
        });
        (format!("r{second}"), from(spec))
    };
    View { records: (0..).zip(records).map(spec).collect(), ..view }
}

#[test]
fn data_that_exists_is_listed_once_with_its_state() {
    for (volume, state, expected) in [
        (Some(volume("Bound", "Delete", "shop", "0s")), "Bound", Bound),
        (Some(volume("Released", "Delete", "shop", "1h")), "Held", Held),
        (Some(volume("Released", "Retain", "shop", "0s")), "Retained", Retained),
        (Some(volume("Released", "Delete", "shop", "0s")), "Released", Released),
        (Some(volume("Released", "Delete", "shop", "0s")), "Erasing", Erasing),
        (Some(volume("Bound", "Delete", "shop", "0s")), "Missing", Lost),
        (Some(volume("Bound", "Delete", "bank", "0s")), "Quarantined", Quarantined),
        (None, "Quarantined", Quarantined),
    ] {
        let mut view = with_records(
            view(volume, disk(state, claim("shop"), false)),
            &[("Failed", "zero", "shop")],
        );
        assert_eq!(states(&view), [expected], "{state}");
        view.nodes.clear();
        assert_eq!(states(&view), [Lost], "{state}");
    }
    let answer = ask(&view(None, disk("Quarantined", Value::Null, false)), Level::None);
    assert!(answer.places.is_empty() && answer.unattributed == 1);
}

#[test]
fn a_record_leaves_a_place_until_a_later_erasure_goes_far_enough() {
    let after = |weak, records: &[_]| {
        with_records(view(None, disk("Available", Value::Null, weak)), records)
    };
    let (removed, given_up) = (("Erased", "remove", "shop"), ("NotErased", "", "shop"));
    let zeroed = ("Erased", "zero", "bank");
    assert_eq!(states(&after(false, &[zeroed, removed])), [LowLevel]);
    assert_eq!(states(&after(false, &[removed, ("Erased", "signatures", "bank")])), [LowLevel]);
    assert_eq!(states(&after(false, &[("Abandoned", "zero", "shop")])), [NotErased]);
    assert_eq!(states(&after(true, &[given_up, zeroed])), [NotErased]);
    for records in [
        [removed, zeroed],
        [given_up, zeroed],
        [("Failed", "zero", "shop"), ("Erased", "zero", "shop")],
    ] {
        let answer = ask(&after(false, &records), Level::Unmapped);
        assert!(answer.places.is_empty() && answer.erased == 1, "{answer:?}");
        assert_eq!(ask(&after(false, &records), Level::Overwritten).places.len(), 1);
    }
}

#[test]
fn the_erasure_of_a_disk_that_came_in_anothers_place_does_not_count() {
    let with = |weak, serials: [Option<&str>; 2]| {
        let records = [("Erased", "signatures", "shop"), ("Erased", "zero", "bank")];
        let mut view = with_records(view(None, disk("Available", Value::Null, weak)), &records);
        for ((_, spec), serial) in view.records.iter_mut().zip(serials) {
            spec.details.serial = serial.map(str::to_owned);
        }
        states(&view)
    };
    assert_eq!(with(true, [None, None]), [LowLevel]);
    assert_eq!(with(true, [Some("a"), Some("a")]), []);
    assert_eq!(with(false, [Some("a"), Some("b")]), [LowLevel]);
}

#[test]
fn a_disk_that_is_adopted_for_a_claim_has_its_data() {
    let mut adopted = disk("Available", Value::Null, false);
    adopted.status.contents = holystone_api::disk::Contents::Adopted;
    adopted.status.reserved_for = from(claim("shop"));
    assert_eq!(states(&view(None, adopted)), [Retained]);
}

#[test]
fn it_can_tell_only_as_far_back_as_the_last_pruning() {
    let head = |started, pruned_until| Head {
        pruned_until,
        ..Head::start("c", None, &Key::generate().unwrap(), at(started))
    };
    let since = |heads| ask(&View { heads, ..View::default() }, Level::None).complete_since;
    assert_eq!(since(vec![]), None);
    assert_eq!(since(vec![head(5, None), head(9, None)]), Some(at(5)));
    assert_eq!(since(vec![head(5, Some(at(20))), head(9, Some(at(12)))]), Some(at(20)));
}

#[tokio::test]
async fn a_damaged_recycling_note_is_an_error_as_it_may_name_the_claim() {
    let metadata = json!({ "name": "pv7", "annotations": { names::RECYCLING: "{" } });
    let spec = json!({ "claimRef": claim("holystone") });
    let missed = vec![json!({ "kind": "PersistentVolume", "metadata": metadata, "spec": spec })];
    let (_, context) = Mock { missed, ..Mock::default() }.start();
    let question =
        Question { is_wanted: &|claim| claim.namespace == "shop", enough: Level::Unmapped };
    let error = read(&context.client, &question).await.unwrap_err();
    assert!(error.to_string().contains("pv7"), "{error}");
}
