use holystone_api::Wait;
use holystone_api::disk::{Contents, State};
use holystone_api::names::{ABANDONED, FOUND_AT, KEPT_UNTIL};

use super::*;
use crate::recovery::disk_plan::plan_disk;
use crate::recovery::view::DiskView;

const REMOVAL: &str = "delete LocalDisk disk";

fn with_volume() -> Located {
    let mut located = located("cache", "n1");
    give_disk(&mut located, "Available", false);
    located
}

/// With no PV, in a class with a delay of ten minutes. Its node was seen to be gone at minute 0.
fn left_behind(contents: Contents) -> DiskView {
    let mut disk = with_volume().disk.unwrap();
    edit(&mut disk).status.contents = contents;
    annotate(&mut edit(&mut disk).metadata, LOST_SINCE, &minute(0).to_string());
    let class = json!({ "metadata": { "annotations": { REPLACE_LOST_AFTER: "10m" } } });
    DiskView { class: Some(decode(class)), ..DiskView::new(disk, Vec::new()) }
}

fn missing(contents: Contents) -> DiskView {
    let mut view = DiskView { nodes: vec![node("n1", true)], ..left_behind(contents) };
    edit(&mut view.disk).status.state = State::Missing;
    view
}

fn marked(mut view: DiskView, name: &str, value: &str) -> DiskView {
    annotate(&mut edit(&mut view.disk).metadata, name, value);
    view
}

fn decide(view: &DiskView, now: i64) -> Plan {
    plan_disk(view, &Flags::default(), minute(now))
}

#[test]
fn it_goes_after_the_delay_with_a_record_if_it_may_hold_data() {
    for lost in [left_behind, missing] {
        assert_eq!(decide(&lost(Contents::Offered), 9).wake_at, Some(minute(10)));
        assert_eq!(writes(&decide(&lost(Contents::Offered), 10)), [REMOVAL]);
        for dirty in [lost(Contents::Doubted), marked(lost(Contents::Used), ABANDONED, "x")] {
            let plan = decide(&dirty, 10);
            assert_eq!(body(&plan, 0)["spec"]["outcome"], "NotErased");
            assert_eq!(writes(&plan)[1..], [REMOVAL]);
        }
    }
}

#[test]
fn the_delay_counts_from_a_note_that_a_return_removes() {
    let mut view = left_behind(Contents::Offered);
    let back = DiskView { nodes: vec![node("n1", false)], ..view.clone() };
    assert_eq!(body(&decide(&back, 60), 0)["metadata"]["annotations"], json!({ LOST_SINCE: null }));
    edit(&mut view.disk).metadata.annotations.clear();
    let note = json!({ LOST_SINCE: minute(60) });
    assert_eq!(body(&decide(&view, 60), 0)["metadata"]["annotations"], note);

    let mut again = missing(Contents::Doubted);
    edit(&mut again.disk).status.since = Some(minute(55));
    assert_eq!(decide(&again, 60).wake_at, Some(minute(65)));
}

#[test]
fn each_guard_keeps_it() {
    let view = left_behind(Contents::Offered);
    assert_eq!(decide(&DiskView { class: None, ..view.clone() }, 60), Plan::default());
    let pause = Some(Wait::new("Paused", ""));
    assert_eq!(waits(&decide(&DiskView { pause, ..view.clone() }, 60)), "Paused");
    let census = Arc::new(Census { lost: ["n1".into(), "n2".into()].into(), intact: 1 });
    assert_eq!(waits(&decide(&DiskView { census, ..view.clone() }, 60)), "RecoveryHalted");
    let kept = marked(view.clone(), KEPT_UNTIL, &minute(90).to_string());
    assert_eq!(decide(&kept, 60).wake_at, Some(minute(90)));
    let for_ever = marked(view, LOST_SINCE, "9999-12-31T23:59:59Z");
    assert_eq!(waits(&decide(&for_ever, 60)), "NodeGone");
}

#[test]
fn its_own_volume_keeps_it_and_its_successors_does_not() {
    let mut view = DiskView { volumes: vec![with_volume().volume], ..missing(Contents::Clean) };
    assert_eq!(decide(&view, 60), Plan::default());
    let other = json!({ "kind": "Mount", "id": "fs:2" }).to_string();
    annotate(&mut edit(&mut view.volumes[0]).metadata, names::DISK_IDENTITY, &other);
    assert_eq!(writes(&decide(&view, 60)), [REMOVAL]);
}

#[test]
fn data_that_nobody_gave_up_is_left_to_an_admin() {
    let mut quarantined = marked(left_behind(Contents::Used), ABANDONED, "x");
    edit(&mut quarantined.disk).status.state = State::Quarantined;
    let mut shared = missing(Contents::Doubted);
    edit(&mut shared.disk).status.overlaps = vec!["part:1".into()];
    let undecided = [Contents::Unexplained, Contents::Adopted, Contents::Used].map(missing);
    for view in undecided.into_iter().chain([quarantined, shared]) {
        let plan = decide(&view, 6000);
        assert_eq!(waits(&plan), "Retained");
        assert!(plan.events[0].message.contains("to give its data up unerased"));
    }
}

#[test]
fn a_disk_that_is_elsewhere_on_its_node_is_not_lost() {
    assert!(missing(Contents::Doubted).loss().is_some());
    assert_eq!(marked(missing(Contents::Doubted), FOUND_AT, "/dev/sdc").loss(), None);
}
