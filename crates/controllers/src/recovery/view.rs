//! What the plans are made from.

use std::sync::Arc;

use holystone_api::Wait;
use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Claim, Class, Node, Pod, Volume};

use super::census::Census;
use super::presence::{Located, Loss, missing_disk};
use crate::statefulset::{Ordinal, StatefulSet};

#[derive(Clone, Debug, Default)]
pub struct SetView {
    pub set: Arc<StatefulSet>,
    /// In order: the wanted replicas that have a claim, and the one that is being replaced.
    pub replicas: Vec<Replica>,
    /// Needed only if one of the volumes is lost.
    pub census: Arc<Census>,
    pub pause: Option<Wait>,
}

#[derive(Clone, Debug, Default)]
pub struct Replica {
    pub ordinal: Ordinal,
    pub pod: Option<PlacedPod>,
    /// Those that exist.
    pub claims: Vec<ReplicaClaim>,
}

#[derive(Clone, Debug, Default)]
pub struct ReplicaClaim {
    pub claim: Arc<Claim>,
    /// The volume, if the two are bound to each other.
    pub bound: Option<Located>,
}

#[derive(Clone, Debug, Default)]
pub struct PlacedPod {
    pub pod: Arc<Pod>,
    /// Absent if the pod is not scheduled, or its node is gone.
    pub node: Option<Arc<Node>>,
}

#[derive(Clone, Debug, Default)]
pub struct VolumeView {
    pub located: Located,
    /// The claim, by UID, that the volume refers to, if it still exists.
    pub claim: Option<Arc<Claim>>,
    /// The StatefulSet whose claim that is, by its name.
    pub set: Option<Arc<StatefulSet>>,
    /// The pods that name the claim.
    pub users: Vec<PlacedPod>,
    /// Needed only if the volume is lost.
    pub census: Arc<Census>,
    pub pause: Option<Wait>,
}

#[derive(Clone, Debug)]
pub(super) struct DiskView {
    pub disk: Arc<LocalDisk>,
    /// The nodes that have the name of its node, or that as their hostname label.
    pub nodes: Vec<Arc<Node>>,
    /// This and the rest are needed only if the disk is lost.
    pub class: Option<Arc<Class>>,
    /// At least the PVs that lead to it.
    pub volumes: Vec<Arc<Volume>>,
    pub census: Arc<Census>,
    pub pause: Option<Wait>,
}

impl DiskView {
    pub fn new(disk: Arc<LocalDisk>, nodes: Vec<Arc<Node>>) -> Self {
        Self { disk, nodes, class: None, volumes: Vec::new(), census: Arc::default(), pause: None }
    }

    pub fn loss(&self) -> Option<Loss> {
        if self.nodes.is_empty() {
            return Some(Loss::Node { node: self.disk.spec.node.clone() });
        }
        missing_disk(&self.disk, self.nodes.iter().map(Arc::as_ref))
    }
}

impl PlacedPod {
    pub fn has_started(&self) -> bool {
        let status = &self.pod.status;
        let mut containers =
            status.init_container_statuses.iter().chain(&status.container_statuses);
        !matches!(status.phase.as_str(), "" | "Pending")
            || containers
                .any(|container| container.state.waiting.is_none() || container.restart_count > 0)
    }

    /// Its volumes are mounted on a node that is there, whatever their affinity says.
    pub fn proves_node(&self) -> bool {
        self.node.is_some() && self.has_started()
    }

    pub fn is_stranded(&self) -> bool {
        self.node.is_none() && !self.pod.spec.node_name.is_empty()
    }

    /// A pod whose node is gone reads Ready until it is collected.
    pub fn is_serving(&self) -> bool {
        self.node.is_some() && self.pod.is_ready() && !self.pod.metadata.is_terminating()
    }
}

impl Replica {
    pub fn local_volumes(&self) -> impl Iterator<Item = (&Claim, &Located)> {
        let bound =
            self.claims.iter().filter_map(|held| Some((&*held.claim, held.bound.as_ref()?)));
        bound.filter(|(_, located)| located.is_local())
    }

    pub fn lost_volumes(&self) -> impl Iterator<Item = (&Claim, &Located, Loss)> {
        let node_is_there = self.pod.as_ref().is_some_and(PlacedPod::proves_node);
        self.local_volumes().filter_map(move |(claim, located)| {
            let loss = located.loss().filter(|loss| !(loss.is_node() && node_is_there))?;
            Some((claim, located, loss))
        })
    }

    pub fn loss(&self) -> Option<Loss> {
        self.lost_volumes().next().map(|(_, _, loss)| loss)
    }

    pub fn is_serving(&self) -> bool {
        self.pod.as_ref().is_some_and(PlacedPod::is_serving)
    }
}
