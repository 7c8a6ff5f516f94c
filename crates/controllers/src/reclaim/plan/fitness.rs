//! Whether a recycler pod would erase this volume's storage, and nothing else.

use std::path::Path;
use std::sync::Arc;

use holystone_api::Object;
use holystone_api::kubernetes::{Node, Volume};

use crate::reclaim::recycler::writable_mode;
use crate::reclaim::{Settings, Site};

/// A volume may be neither one of these nor above one. In a pod they are not recognisable as the node's.
const SYSTEM_FOLDERS: [&str; 9] = [
    "/home",
    "/opt",
    "/root",
    "/run",
    "/var/lib/containerd",
    "/var/lib/docker",
    "/var/lib/etcd",
    "/var/log",
    "/var/run",
];
/// Nor may it be inside one of these.
const SYSTEM_TREES: [&str; 9] =
    ["/bin", "/boot", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr"];

impl Site {
    /// The site of a `hostPath` or `local` volume among all nodes and volumes.
    pub fn on_node(volume: &Volume, nodes: &[Arc<Node>], volumes: &[Arc<Volume>]) -> Self {
        let admitted = |node: &&Arc<Node>| {
            volume.required_nodes().is_some_and(|required| required.admits(node) == Some(true))
        };
        let nodes: Vec<_> = nodes.iter().filter(admitted).cloned().collect();
        let may_be_there = |other: &Volume| {
            let required = other.required_nodes();
            nodes
                .iter()
                .any(|node| required.is_none_or(|required| required.admits(node) != Some(false)))
        };
        let overlaps = |other: &&Arc<Volume>| {
            other.name() != volume.name()
                && other
                    .path()
                    .zip(volume.path())
                    .is_some_and(|(theirs, ours)| are_nested(theirs, ours))
                && may_be_there(other)
        };
        let overlapping =
            volumes.iter().filter(overlaps).map(|other| other.name().to_owned()).collect();
        Self { nodes, overlapping }
    }
}

pub fn are_nested(one: &str, other: &str) -> bool {
    Path::new(one).starts_with(other) || Path::new(other).starts_with(one)
}

/// Why the volume cannot be served, and what would mend that.
pub(super) fn obstacle(volume: &Volume, site: &Site, settings: &Settings) -> Option<String> {
    if writable_mode(volume).is_none() {
        return Some("it has no access mode that allows writing".into());
    }
    if let Some(cause) = volume.path().and_then(|path| misplaced(volume, path, site, settings)) {
        return Some(cause);
    }
    let other = site.overlapping.iter().min()?;
    Some(format!("it shares storage with PersistentVolume {other}; remove one of the two"))
}

fn misplaced(volume: &Volume, path: &str, site: &Site, settings: &Settings) -> Option<String> {
    let is_above = |folder: &str| Path::new(folder).starts_with(path);
    let is_system = !path.starts_with('/')
        || SYSTEM_FOLDERS.into_iter().chain(["/dev", &settings.flags.kubelet_dir]).any(is_above)
        || SYSTEM_TREES.into_iter().any(|tree| are_nested(path, tree));
    match site.nodes.len() {
        _ if is_system => {
            Some(format!("its path {path} is relative or belongs to the node's system"))
        }
        _ if volume.required_nodes().is_none() => Some(format!(
            "it has no nodeAffinity, so the node on which {path} holds its data is not known; add one that names the node"
        )),
        0 => Some("no node matches its nodeAffinity".into()),
        1 => None,
        count => Some(format!(
            "{count} nodes match its nodeAffinity, so the one that holds its data is not known"
        )),
    }
}
