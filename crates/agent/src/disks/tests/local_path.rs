//! Plain folders in local-path-provisioner's place.

use holystone_api::disk::Identity;
use holystone_api::local_path::{Folder, Setup, Stage};
use holystone_api::pool::Request;
use holystone_api::reason::Reason;

use super::*;
use crate::host::folders::AtPath;
use crate::host::last_seen::LastSeen;
use crate::step::{FolderOrder, InFolder};

const DELETED: [&str; 1] = ["delete LocalDisk"];

/// For a folder that a new claim waits for, unless `contents` says that it has a past.
fn folder_step(
    contents: &str,
    stage: Option<Stage>,
    at_path: AtPath,
    adjust: impl FnOnce(&mut View, &mut InFolder),
) -> Step {
    let identity: Identity = Folder::identity("pv");
    let spec = json!({ "identity": identity, "annotations": { names::FOLDER_STAGE: stage.map_or(String::new(), Stage::name) } });
    step_with(spec, json!({ "contents": contents }), None, |view| {
        let mut folder = Folder::of(view.disk).unwrap();
        folder.request = (contents == "Unknown").then(Request::default);
        (folder.is_wanted, folder.terms.setup) = (true, Setup::Open);
        if at_path == AtPath::Nothing {
            view.size = Err(Unseen::Missing("it does not exist".into()));
        }
        let mut own =
            InFolder { folder, at_path: Some(at_path), off_limits: None, base_is_away: None };
        adjust(view, &mut own);
        view.folder = Some(own);
    })
}

fn stage_of(step: &Step) -> Value {
    step.annotations()[names::FOLDER_STAGE].take()
}

fn reason_of(step: &Step) -> Option<Reason> {
    step.plan.waiting.as_ref().map(Wait::kind)
}

fn unlabelled(path: &str) -> Vec<Volume> {
    vec![from(json!({ "metadata": { "name": "pv" }, "spec": { "hostPath": { "path": path } } }))]
}

#[test]
fn a_folder_is_granted_then_made_and_then_gets_its_pv() {
    let asked = folder_step("Unknown", None, AtPath::Nothing, |_, _| {});
    assert_eq!((stage_of(&asked), asked.folder), (json!("Granted"), None));
    let granted = |at_path| folder_step("Unknown", Some(Stage::Granted), at_path, |_, _| {});
    assert_eq!(granted(AtPath::Nothing).folder, Some(FolderOrder::Make));
    assert_eq!(granted(AtPath::Empty).writes(), ["patch LocalDisk", "create PersistentVolume"]);
}

#[test]
fn a_new_claim_never_gets_data_or_a_path_that_is_anothers() {
    for stage in [None, Some(Stage::Granted)] {
        let refusal = |at_path, adjust: fn(&mut View, &mut InFolder)| {
            let step = folder_step("Unknown", stage, at_path, adjust);
            assert_eq!(
                (step.writes(), stage_of(&step), step.folder),
                (vec!["patch LocalDisk".into()], Value::Null, None)
            );
            reason_of(&step).unwrap()
        };
        assert_eq!(refusal(AtPath::Data, |_, _| {}), Reason::UnexplainedData);
        assert_eq!(
            refusal(AtPath::Nothing, |view, _| view.overlap = Some("/d".into())),
            Reason::SharedStorage
        );
        assert_eq!(
            refusal(AtPath::Empty, |view, _| view.path_taken_by = Some("old".into())),
            Reason::PathTaken
        );
        assert_eq!(
            refusal(AtPath::Nothing, |view, _| view.volumes_by_name = unlabelled("/e")),
            Reason::NameTaken
        );
        assert_eq!(refusal(AtPath::Nothing, |_, own| own.at_path = None), Reason::DiskUnreadable);
    }
}

#[test]
fn an_order_to_erase_does_not_reach_a_folder_that_is_not_holystones() {
    let spec = json!({ "identity": Folder::identity("pv"), "decision": { "action": "Erase" } });
    let step = step_with(spec, json!({}), None, |view| {
        let folder = Folder::of(view.disk).unwrap();
        view.folder = Some(InFolder {
            folder,
            at_path: Some(AtPath::Data),
            off_limits: None,
            base_is_away: None,
        });
        view.volumes_by_name = unlabelled("/d/a");
    });
    assert_eq!((step.erases(), reason_of(&step)), (None, Some(Reason::TakingOver)));
    assert_eq!(step.plan.events[0].reason, "DecisionRefused");
}

#[test]
fn a_withdrawn_request_leaves_nothing_but_what_a_script_made_goes_the_whole_way() {
    let withdrawn = |stage, setup, at_path| {
        folder_step("Unknown", Some(stage), at_path, |_, own| {
            (own.folder.is_wanted, own.folder.terms.setup) = (false, setup)
        })
    };
    let step = withdrawn(Stage::Granted, Setup::Open, AtPath::Empty);
    assert!(step.writes() == DELETED && step.folder == Some(FolderOrder::Remove));
    assert_eq!(
        reason_of(&withdrawn(Stage::Granted, Setup::Script, AtPath::Nothing)),
        Some(Reason::Provisioning)
    );
    assert_eq!(withdrawn(Stage::SetUp, Setup::Script, AtPath::Nothing).writes(), DELETED);
    assert_eq!(
        withdrawn(Stage::SetUp, Setup::Script, AtPath::Data).writes()[1],
        "create PersistentVolume"
    );
}

#[test]
fn teardown_is_allowed_only_while_the_folder_is_known_to_be_empty() {
    assert_eq!(stage_of(&folder_step("Clean", None, AtPath::Empty, |_, _| {})), "Emptied");
    let refilled = folder_step("Clean", Some(Stage::Emptied), AtPath::Data, |_, _| {});
    assert_eq!(refilled.status().state, State::Quarantined);
    assert_eq!(refilled.annotations().get(names::FOLDER_STAGE), Some(&Value::Null));
    for contents in ["Clean", "Used"] {
        let unmounted = folder_step(contents, None, AtPath::Nothing, |_, _| {});
        assert_eq!((unmounted.status().state, stage_of(&unmounted)), (State::Missing, Value::Null));
    }
    let done = folder_step("Clean", Some(Stage::TornDown), AtPath::Empty, |_, _| {});
    assert!(done.writes() == DELETED && done.folder == Some(FolderOrder::Remove));
}

#[test]
fn a_folder_that_is_kept_for_its_teardown_is_not_erased() {
    let spec = json!({ "annotations": { names::KEPT_FOR_TEARDOWN: "why" } });
    let step = step_with(spec, json!({ "contents": "Used" }), Some(released("c1")), |_| {});
    assert!(step.erases().is_none() && step.plan.waiting.unwrap().message.starts_with("why; "));
}

#[test]
fn a_restore_is_held_against_a_pv_that_the_cache_has_yet_to_show() {
    let step = folder_step("Used", None, AtPath::Data, |view, _| {
        let mut restored = released("c1");
        restored["spec"]["hostPath"] = json!({ "path": "/d/a" });
        view.volumes_by_name = vec![from(restored)];
        view.later_state = Some(LastSeen { sequence: 7, ..LastSeen::of(view.disk) });
    });
    assert_eq!(step.annotations()[names::CLAIM_IN_BACKUP], "c1");
}
