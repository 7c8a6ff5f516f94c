//! Whether a recycler pod would erase this volume's storage, and nothing else.

use std::path::Path;
use std::sync::Arc;

use holystone_api::kubernetes::{Node, Volume};
use holystone_api::{Object, names};

use crate::reclaim::note::Neighbour;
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
        let nodes = admitted(volume, nodes);
        let identity = |volume: &Volume| Neighbour::of(volume)?.identity().map(str::to_owned);
        let own = identity(volume);
        let overlaps = |other: &&Volume| {
            other.path().zip(volume.path()).is_some_and(|(theirs, ours)| are_nested(theirs, ours))
                || (own.is_some() && identity(other) == own)
        };
        let overlapping = others_on(&nodes, volume, volumes).filter(overlaps);
        Self { overlapping: overlapping.map(|other| other.name().to_owned()).collect(), nodes }
    }
}

/// The disks that the other PVs of a volume's node are known to have.
pub(in crate::reclaim) fn neighbours(
    volume: &Volume,
    nodes: &[Arc<Node>],
    volumes: &[Arc<Volume>],
) -> Vec<Neighbour> {
    others_on(&admitted(volume, nodes), volume, volumes).filter_map(Neighbour::of).collect()
}

/// The volume's node, if an inspection pod can run there now.
pub(in crate::reclaim) fn node_to_inspect_on(
    volume: &Volume,
    nodes: &[Arc<Node>],
    settings: &Settings,
) -> Option<String> {
    let site = Site { nodes: admitted(volume, nodes), ..Site::default() };
    let node = site.nodes.first().filter(|_| obstacle(volume, &site, settings).is_none())?;
    (node.is_ready() && !node.status.node_info.kubelet_version.is_empty())
        .then(|| node.name().to_owned())
}

fn admitted(volume: &Volume, nodes: &[Arc<Node>]) -> Vec<Arc<Node>> {
    let Some(required) = volume.required_nodes() else { return Vec::new() };
    nodes.iter().filter(|node| required.admits(node) == Some(true)).cloned().collect()
}

/// The other `local` and `hostPath` volumes that may be on one of these nodes.
fn others_on<'a>(
    nodes: &'a [Arc<Node>],
    volume: &'a Volume,
    volumes: &'a [Arc<Volume>],
) -> impl Iterator<Item = &'a Volume> {
    volumes.iter().map(Arc::as_ref).filter(move |other| {
        let required = other.required_nodes();
        let may_be_on = |node: &Arc<Node>| required.is_none_or(|it| it.admits(node) != Some(false));
        other.name() != volume.name() && other.path().is_some() && nodes.iter().any(may_be_on)
    })
}

pub fn are_nested(one: &str, other: &str) -> bool {
    Path::new(one).starts_with(other) || Path::new(other).starts_with(one)
}

/// Why the volume cannot be served, and what would fix that.
pub(super) fn obstacle(volume: &Volume, site: &Site, settings: &Settings) -> Option<String> {
    if writable_mode(volume).is_none() {
        return Some("it has no access mode that allows writing".into());
    }
    if let Some(cause) = volume.path().and_then(|path| misplaced(volume, path, site, settings)) {
        return Some(cause);
    }
    let other = site.overlapping.iter().min()?;
    let or_forget = match volume.metadata.annotation(names::STORAGE) {
        Some(_) => format!(
            ". If a path led to the wrong disk, fix it and remove {} from its PV; whatever it then leads to may be erased",
            names::STORAGE
        ),
        None => String::new(),
    };
    Some(format!(
        "it shares storage with PersistentVolume {other}, whose data an erasure would destroy too. Remove one of the \
         two only if no claim has it and its data is not needed{or_forget}"
    ))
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
