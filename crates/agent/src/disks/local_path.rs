//! The two ends of a plain folder's life: it is made or taken over, and it is removed once it is erased.

use std::ops::ControlFlow;

use holystone_api::contents::DiskEvent;
use holystone_api::disk::{Contents, State};
use holystone_api::kubernetes::Volume;
use holystone_api::local_path::{Setup, Stage};
use holystone_api::pool::Request;
use holystone_api::reason::Reason;
use holystone_api::{Object, Wait, Write, names};
use serde_json::{Value, json};

use super::{identity, pooled};
use crate::host::folders::AtPath;
use crate::step::{FolderOrder, InFolder, StepBuilder, View, waits, withdraw};
use crate::volume::FolderPv;

/// Breaks until the folder has had a PV with the node's label, and while its PV lacks that. Nothing is erased meanwhile.
pub fn begin(view: &View, next: &mut StepBuilder) -> ControlFlow<()> {
    let Some(own) = view.folder.as_ref().filter(|_| view.volume().is_none()) else {
        return ControlFlow::Continue(());
    };
    match (view.named_volume_at_path(), &own.folder.request) {
        // The cache is behind, and wakes the disk.
        (Some(volume), _) if volume.is_agents() => {
            next.status.clone_from(&view.disk.status);
            return ControlFlow::Break(());
        }
        (Some(_), _) => await_takeover(view, next, own),
        _ if next.status.contents != Contents::Unknown => return ControlFlow::Continue(()),
        (None, Some(request)) => provide(view, next, own, request),
        // Its PV went before it was taken over, so the folder never was Holystone's.
        (None, None) => forget(view, next),
    }
    if next.decision.take().is_some() {
        next.warn(
            "DecisionRefused",
            "it was not carried out: the folder is not Holystone's yet".into(),
        );
    }
    ControlFlow::Break(())
}

/// The controller labels the PV once the folder is noted.
fn await_takeover(view: &View, next: &mut StepBuilder, own: &InFolder) {
    match (&own.off_limits, &view.size) {
        (Some(wait), _) => next.stuck(State::Found, wait.clone()),
        (None, Ok(_)) => {
            note(view, next);
            let message = format!(
                "it waits for the local-path controller to take PV {} over",
                own.folder.volume
            );
            next.wait(State::Found, Reason::TakingOver.wait(message));
        }
        // Not Missing, as nothing says yet that a folder of Holystone's is lost.
        (None, Err(unseen)) => next.stuck(State::Found, unusable(view, unseen.cause())),
    }
    // The PV is in no cache.
    next.poll();
}

fn provide(view: &View, next: &mut StepBuilder, own: &InFolder, request: &Request) {
    let folder = &own.folder;
    let is_script_due = folder.terms.setup == Setup::Script && folder.stage != Some(Stage::SetUp);
    if folder.stage.is_some() && is_script_due {
        let message = "it waits for the local-path controller to run the setup script";
        return next.wait(State::Found, Reason::Provisioning.wait(message));
    }
    let obstacle = obstacle(view, own);
    if !folder.is_wanted {
        // What a script has made gets its PV, and so its teardown.
        let is_made = folder.is_noted || folder.stage == Some(Stage::SetUp);
        let is_lost = own.at_path == Some(AtPath::Nothing) || !view.volumes_by_name.is_empty();
        if !is_made || is_lost {
            let is_its_own =
                folder.stage.is_some() && view.conflict().is_none() && own.at_path.is_some();
            next.step.folder = is_its_own.then_some(FolderOrder::Remove);
            return forget(view, next);
        }
    }
    if let Some(wait) = obstacle {
        next.stuck(State::Found, wait);
        return next.poll();
    }
    if folder.stage.is_none() {
        next.annotate(names::INSTALLATION, view.installation.name());
        return next.annotate(names::FOLDER_STAGE, Some(&Stage::Granted.name()));
    }
    match &view.size {
        Ok(_) => {
            note(view, next);
            match new_volume(view, own, pooled::bound_to(&request.claim)) {
                Ok(create) => next.after.push(create),
                Err(wait) => next.stuck(State::Found, wait),
            }
        }
        Err(_) if !folder.is_noted && folder.terms.setup != Setup::Script => {
            next.step.folder = Some(FolderOrder::Make);
            next.wake_at(next.now);
        }
        Err(unseen) => {
            let cause = format!("it was set up, but {}; delete the claim", unseen.cause());
            next.stuck(State::Found, unusable(view, &cause));
        }
    }
}

/// Why a new claim must not get this path.
fn obstacle(view: &View, own: &InFolder) -> Option<Wait> {
    let folder = &own.folder;
    let is_filled_by_setup = folder.stage == Some(Stage::SetUp);
    let at_path = match (own.at_path, &view.size) {
        (Some(AtPath::Data), _) if !is_filled_by_setup => Some(Reason::UnexplainedData.wait(format!(
            "{:?} exists and holds data, so no new claim gets it; move that away, or give the claim another name",
            view.disk.spec.path
        ))),
        (None, Err(unseen)) => Some(unusable(view, unseen.cause())),
        _ => None,
    };
    let namesake = view.volumes_by_name.first().map(name_taken);
    own.off_limits.clone().or(view.conflict()).or(at_path).or(namesake).or(own.base_is_away.clone())
}

/// For a folder that no claim can get. Continues where it is treated like a whole disk.
pub fn end(view: &View, next: &mut StepBuilder) -> ControlFlow<()> {
    let Some(own) = &view.folder else { return ControlFlow::Continue(()) };
    let stage = own.folder.stage;
    let is_filled = view.size.is_ok() && own.at_path == Some(AtPath::Data);
    if next.status.contents == Contents::Clean && is_filled && stage != Some(Stage::TornDown) {
        next.note(DiskEvent::CheckFoundData);
    }
    if next.status.contents != Contents::Clean {
        next.annotate(names::FOLDER_STAGE, None);
        return ControlFlow::Continue(());
    }
    (next.status.state, next.decision) = (State::Erasing, None);
    // A teardown that has begun may have removed the folder.
    let is_removed = stage == Some(Stage::Emptied) && own.at_path == Some(AtPath::Nothing);
    if let Some(volume) = view.volume() {
        withdraw::remove(next, volume);
    } else if stage == Some(Stage::TornDown) {
        let is_its_own = view.size.is_ok() && view.conflict().is_none();
        next.step.folder = is_its_own.then_some(FolderOrder::Remove);
        forget(view, next);
    } else if let Some(conflict) = view.conflict() {
        next.annotate(names::FOLDER_STAGE, None);
        waits::conflict(next, State::Found, conflict);
    } else if let Err(unseen) = &view.size
        && !is_removed
    {
        next.annotate(names::FOLDER_STAGE, None);
        waits::unseen(view, next, unseen);
    } else {
        next.annotate(names::FOLDER_STAGE, Some(&Stage::Emptied.name()));
        let message =
            "it is erased, and waits for the local-path controller to run any teardown script";
        next.wait(State::Erasing, view.paused.clone().unwrap_or(Reason::TearingDown.wait(message)));
    }
    ControlFlow::Break(())
}

pub fn new_volume(view: &View, own: &InFolder, claim_ref: Value) -> Result<Write, Wait> {
    let disk = &view.disk.spec;
    if let Some(other) = view.volumes_by_name.first() {
        return Err(name_taken(other));
    }
    let no_class = || {
        Reason::NoStorageClass
            .wait(format!("StorageClass {} does not exist; create it", disk.storage_class))
    };
    let no_node =
        || Reason::NoNode.wait(format!("there is no Node {} with a hostname label", disk.node));
    let identifiers = view.found.as_ref().map(|found| json!(found.identifiers).to_string());
    let volume = FolderPv {
        folder: &own.folder,
        disk,
        identifiers: identifiers.as_deref(),
        node: view.node.as_deref().ok_or_else(no_node)?,
        class: view.class.as_deref().ok_or_else(no_class)?,
    };
    volume.create(claim_ref).ok_or_else(no_node)
}

fn note(view: &View, next: &mut StepBuilder) {
    identity::note(view, next);
    next.annotate(names::INSTALLATION, view.installation.name());
}

/// The deletion is guarded by the version that was seen, so the step changes nothing else.
fn forget(view: &View, next: &mut StepBuilder) {
    next.instead = Some(Write::delete(view.disk));
}

fn name_taken(other: &Volume) -> Wait {
    Reason::NameTaken.wait(format!("there is another PV {}", other.name()))
}

fn unusable(view: &View, cause: &str) -> Wait {
    Reason::DiskUnreadable.wait(format!("cannot use {:?}: {cause}", view.disk.spec.path))
}
