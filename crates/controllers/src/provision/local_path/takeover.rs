//! Makes one of local-path-provisioner's PVs an agent's. Only its metadata changes, so its pods notice nothing.
//!
//! The PV gets a `LocalDisk` first, and the node's label once the agent has noted which folder is at its path.

use std::sync::Arc;

use holystone_api::disk::{DiskSpec, LocalDisk};
use holystone_api::kubernetes::{Node, Volume};
use holystone_api::local_path::{Folder, PROVISIONER, Terms};
use holystone_api::reason::Reason;
use holystone_api::{Event, Object, Operation, Plan, VolumeEdit, Write, names};
use serde_json::json;

const NOT_TAKEN: &str = "NotTakenOver";

pub struct View<'a> {
    pub provisioner: &'a str,
    pub volume: &'a Volume,
    /// The `LocalDisk`s that are named after it.
    pub disks: &'a [Arc<LocalDisk>],
    /// At least those that its affinity admits.
    pub nodes: &'a [Arc<Node>],
    /// Why Holystone starts nothing new.
    pub standby: Option<&'a str>,
}

/// Whether this provisioner made it, or Holystone in its place.
pub fn is_of(volume: &Volume, provisioner: &str) -> bool {
    match Terms::of(&volume.metadata).filter(|_| volume.is_local_path()) {
        Some(terms) => terms.provisioner == provisioner,
        None => volume.metadata.annotation(names::PROVISIONED_BY) == Some(provisioner),
    }
}

pub fn plan(view: &View) -> Plan {
    let (volume, meta) = (view.volume, &view.volume.metadata);
    let is_labelled = meta.label(names::NODE).is_some();
    // One with no claim was opened by an admin, data and all. The others are the reclaim controller's to finish.
    let is_left_alone = volume.claim().is_none()
        || volume.must_be_retained_again()
        || [names::RECYCLING, names::STANDS_IN_FOR]
            .iter()
            .any(|name| meta.annotation(name).is_some())
        || (meta.is_terminating() && !meta.has_finalizer(names::ERASE_FINALIZER));
    if is_left_alone || (is_labelled && !view.disks.is_empty()) {
        return Plan::default();
    }
    let refuse = |cause: &str| Plan::default().with_event(Event::warning(volume, NOT_TAKEN, cause));
    let (node, path) = match place(view) {
        Ok(place) => place,
        // The recovery controller speaks of a node that is gone.
        Err(_) if is_labelled => return Plan::default(),
        Err(cause) => return refuse(cause),
    };
    if let Some(cause) = view.standby.filter(|_| !volume.is_local_path()) {
        return refuse(cause);
    }
    let mut terms = Terms::default();
    view.provisioner.clone_into(&mut terms.provisioner);
    (terms.bytes, terms.is_local) =
        (volume.spec.capacity.bytes().unwrap_or(0), volume.spec.local.is_some());
    let Some(disk) = view.disks.iter().find(|disk| disk.spec.node == node) else {
        let spec = DiskSpec::new(
            node,
            Folder::identity(volume.name()),
            &volume.spec.storage_class_name,
            path,
            path,
        );
        let noted = meta
            .annotation(names::IDENTIFIERS)
            .map_or(json!({}), |noted| json!({ names::IDENTIFIERS: noted }));
        return Plan::write(Folder::create(&spec, &terms, noted));
    };
    let Some(wait) = &disk.status.waiting else { return Plan::default() };
    let noted = disk.metadata.annotation(names::IDENTIFIERS);
    if wait.kind() != Reason::TakingOver || disk.spec.path != path || noted.is_none() {
        return refuse(&format!("on node {node}: {}", wait.message));
    }
    let edit = VolumeEdit::of(volume)
        .annotate(names::PROVISIONED_BY, Some(PROVISIONER))
        .store(names::LOCAL_PATH, &terms)
        .store(names::DISK_IDENTITY, &Folder::identity(volume.name()))
        .annotate(names::IDENTIFIERS, noted)
        .forget(&[names::KEPT, names::HANDED_BACK, names::WAS_RETAIN])
        .finalizer(names::RECLAIM_FINALIZER, false)
        .finalizer(names::ERASE_FINALIZER, true);
    let mut write = edit.write().unwrap_or_else(|| Write::patch(volume, json!({})));
    if let Operation::Patch(patch) = &mut write.operation {
        patch["metadata"]["labels"] = json!({ names::NODE: names::label_value(node) });
    }
    Plan::write(write).with_event(Event::normal(
        volume,
        "TakenOver",
        format!("the agent of node {node} looks after it now"),
    ))
}

/// Its node and its path there.
fn place<'a>(view: &View<'a>) -> Result<(&'a str, &'a str), &'static str> {
    let path = view.volume.path().ok_or("it is neither a hostPath nor a local volume")?;
    let selector = view.volume.required_nodes().ok_or(
        "it is on no one node, as with a sharedFileSystemPath, which Holystone does not serve",
    )?;
    let mut labels = selector.node_selector_terms.iter().flat_map(|term| &term.match_expressions);
    if labels.any(|label| label.key != names::HOSTNAME) {
        return Err(
            "it was made with a nodeAffinityKey, but Holystone ties a folder to one node, by its hostname",
        );
    }
    let mut nodes = view.nodes.iter().filter(|node| selector.admits(node) == Some(true));
    match (nodes.next(), nodes.next()) {
        (Some(node), None) => Ok((node.name(), path)),
        (None, _) => Err("its node does not exist"),
        _ => Err("its affinity admits more than one node"),
    }
}
