//! How much of the cluster's local storage is lost at once.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use holystone_api::Object;
use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Node, Phase, Volume};

use super::presence::{Located, Pin, backs};

const NODES_NAMED: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// Nodes that are gone or miss a disk, with a bound volume. Unbound PVs of nodes that were retired long ago do not count.
    pub lost: BTreeSet<String>,
    /// The other nodes that have a local volume.
    pub intact: usize,
}

impl Census {
    pub fn take(volumes: &[Arc<Volume>], nodes: &[Arc<Node>], disks: &[Arc<LocalDisk>]) -> Self {
        let mut nodes_by_pin: HashMap<Pin, Vec<Arc<Node>>> = HashMap::new();
        for node in nodes {
            Pin::all_of(node)
                .for_each(|pin| nodes_by_pin.entry(pin).or_default().push(node.clone()));
        }
        let disks_by_volume: HashMap<_, _> =
            disks.iter().map(|disk| (disk.status.persistent_volume.as_deref(), disk)).collect();
        let (mut lost, mut present) = (BTreeSet::new(), BTreeSet::new());
        for volume in volumes {
            let pins = Pin::of_volume(volume);
            let disk = disks_by_volume.get(&Some(volume.name())).copied();
            let located = Located {
                volume: volume.clone(),
                class: None,
                disk: disk.filter(|disk| backs(disk, volume)).cloned(),
                nodes: pins
                    .iter()
                    .filter_map(|pin| nodes_by_pin.get(pin))
                    .flatten()
                    .cloned()
                    .collect(),
            };
            present.extend(located.homes().map(|node| node.name().to_owned()));
            if volume.status.phase == Phase::Bound {
                lost.extend(located.loss().map(|loss| loss.node().to_owned()));
            }
        }
        Self { intact: present.difference(&lost).count(), lost }
    }

    /// What is wrong, if more than `percent` of the storage nodes are lost. One node among others is never too
    /// many, or a small cluster could not recover at all.
    pub fn excess(&self, percent: u8) -> Option<String> {
        let (lost, all) = (self.lost.len(), self.lost.len() + self.intact);
        if lost * 100 <= all * usize::from(percent) || (lost == 1 && self.intact > 0) {
            return None;
        }
        let named: Vec<_> = self.lost.iter().take(NODES_NAMED).map(String::as_str).collect();
        Some(format!(
            "{lost} of {all} storage nodes are gone or miss a disk ({}{}), which is more than \
             --max-lost-nodes-percent={percent}",
            named.join(", "),
            if lost > NODES_NAMED { ", …" } else { "" },
        ))
    }
}
