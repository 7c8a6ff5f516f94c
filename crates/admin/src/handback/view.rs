//! All that `handback` decides on, read live.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Claim, Class, Node, Pod, Volume};
use holystone_api::{Meta, Object, names, object};
use holystone_controllers::reclaim::claims;
use holystone_node::job::{self, Job};
use holystone_runtime::pause::Switch;
use holystone_runtime::{Client, Query, Reader};
use serde::Deserialize;

use crate::workload::Workload;

/// The name in deploy/chart/policies/claim-size.yaml.
const CLAIM_SIZE_POLICY: &str = "holystone-claim-size";

#[derive(Default)]
pub struct View {
    pub only_node: Option<String>,
    pub volumes: Vec<Arc<Volume>>,
    pub disks: Vec<Arc<LocalDisk>>,
    /// These three by their keys.
    pub claims: BTreeMap<String, Arc<Claim>>,
    pub classes: BTreeMap<String, Arc<Class>>,
    pub nodes: BTreeMap<String, Arc<Node>>,
    pub workloads: Vec<Arc<Workload>>,
    pub recyclers: Vec<Arc<Pod>>,
    pub cleanup_jobs: Vec<Arc<Job>>,
    pub sets: Vec<Arc<Set>>,
    pub claim_size_policy: Option<Arc<PolicyBinding>>,
    pub paused: bool,
}

#[derive(Clone, Deserialize)]
pub struct Set {
    pub metadata: Meta,
}
object!(Set, "apps/v1", "StatefulSet", "statefulsets");

#[derive(Clone, Deserialize)]
pub struct PolicyBinding {
    metadata: Meta,
}
object!(
    PolicyBinding,
    "admissionregistration.k8s.io/v1",
    "ValidatingAdmissionPolicyBinding",
    "validatingadmissionpolicybindings"
);

impl View {
    /// An object that cannot be decoded is an error: it may be the only record that a disk holds data.
    pub async fn read(client: &Client, only_node: Option<&str>) -> Result<Self> {
        let (reader, all) = (Reader::live(client), Query::default());
        let labelled = |label: &str| Query { labels: label.into(), ..Query::default() };
        // Pods first, so that nothing read later can be older than the last write of a pod that seems gone.
        let workloads = reader.list(&all).await?;
        let view = Self {
            only_node: only_node.map(str::to_owned),
            workloads,
            volumes: reader.list(&all).await?,
            // After the volumes, so that a claim that is not listed is gone, and not yet to come.
            claims: by_key(reader.list(&all).await?),
            disks: reader.list_if_installed(&all).await?,
            classes: by_key(reader.list(&all).await?),
            nodes: by_key(reader.list(&all).await?),
            recyclers: reader.list(&labelled(names::ATTEMPT)).await?,
            cleanup_jobs: reader.list(&labelled(job::VOLUME_UID)).await?,
            sets: reader.list(&all).await?,
            claim_size_policy: reader.get("", CLAIM_SIZE_POLICY).await?,
            paused: Switch::read(reader).await?.reason().is_some(),
        };
        if let Some(node) = only_node {
            let has_disks = view.disks.iter().any(|disk| disk.spec.node == node);
            ensure!(has_disks || view.nodes.contains_key(node), "there is no Node {node}");
        }
        Ok(view)
    }

    pub fn covers(&self, node: &str) -> bool {
        self.only_node.as_deref().is_none_or(|only| only == node)
    }

    pub fn class_of(&self, volume: &Volume) -> Option<&Class> {
        self.classes.get(&volume.spec.storage_class_name).map(Arc::as_ref)
    }

    /// The claim that has the volume, whatever the phase says.
    pub fn claim_of(&self, volume: &Volume) -> Option<&Claim> {
        self.claims
            .get(&volume.claim()?.key())
            .map(Arc::as_ref)
            .filter(|claim| claims::has(claim, volume))
    }

    /// Whether only Holystone's finalizer stands between a deleted claim and the loss of its data.
    pub fn awaits_saving(&self, volume: &Volume) -> bool {
        self.claim_of(volume).is_some_and(|claim| {
            claim.metadata.is_terminating() && claim.metadata.has_finalizer(names::UNDO_FINALIZER)
        })
    }
}

fn by_key<T: Object>(objects: Vec<Arc<T>>) -> BTreeMap<String, Arc<T>> {
    objects.into_iter().map(|object| (object.key(), object)).collect()
}
