//! A PV whose only job is to keep the static provisioner from publishing a path.

use std::collections::HashSet;
use std::path::Path;

use holystone_api::disk::{Identity, LocalDisk};
use holystone_api::kubernetes::{ClaimRef, Node, Volume};
use holystone_api::policy::Reclaim;
use holystone_api::{Object, Write, names};
use serde_json::json;

use super::plan::Step;
use super::view::View;

pub struct Place<'a> {
    pub node: &'a str,
    pub class: &'a str,
    pub path: &'a str,
    pub identity: Option<&'a Identity>,
}

impl<'a> Place<'a> {
    pub fn of(disk: &'a LocalDisk) -> Self {
        let spec = &disk.spec;
        let identity = Some(&spec.identity);
        Self { node: &spec.node, class: &spec.storage_class, path: &spec.path, identity }
    }
}

pub fn owner_with_uid(node: &Node) -> String {
    format!("{}{}-{}", names::STATIC_PROVISIONER_PREFIX, node.name(), node.metadata.uid)
}

/// The provisioner skips an entry whose PV name is taken, or whose path one of its own PVs has. A later agent finds the
/// placeholder by either of its names, and removes it as a PV that no pod of the node can use.
pub fn create(view: &View, place: &Place, why: &str, taken: &mut HashSet<String>) -> Step {
    let entry = Path::new(place.path).file_name().unwrap_or_default().to_string_lossy();
    let [short, long] =
        holystone_api::static_provisioner::candidate_names(&entry, place.node, place.class);
    let spare = format!("{long}-kept");
    let name = [short, long].into_iter().find(|name| taken.insert(name.clone())).unwrap_or(spare);

    let node = view.nodes.get(place.node).map(|node| &**node);
    let name_only = || format!("{}{}", names::STATIC_PROVISIONER_PREFIX, place.node);
    let note = format!("a placeholder for {} on {}: {why}", place.path, place.node);
    let mut annotations = json!({ names::PROVISIONED_BY: node.map_or_else(name_only, owner_with_uid), names::KEPT: note });
    if let Some(identity) = place.identity {
        annotations[names::DISK_IDENTITY] = json!(identity).to_string().into();
    }
    // With this label the provisioner owns it under `useNodeNameOnly` too.
    let labels = json!({ names::HOSTNAME: names::label_value(place.node) });
    let no_node = json!({ "matchExpressions": [{ "key": names::KEPT, "operator": "Exists" }] });
    // It has no class, so that the node-cleanup controller does not take it for a lost node's.
    let spec = json!({
        "capacity": { "storage": "1" },
        "accessModes": ["ReadWriteOnce"],
        "persistentVolumeReclaimPolicy": Reclaim::Retain,
        "claimRef": ClaimRef::reservation(),
        "local": { "path": place.path },
        "nodeAffinity": { "required": { "nodeSelectorTerms": [no_node] } },
    });
    let metadata = json!({ "name": name, "labels": labels, "annotations": annotations });
    let volume = json!({ "metadata": metadata, "spec": spec });
    Step::new(Write::create(Volume::KIND, volume), format!("created as {note}"))
}
