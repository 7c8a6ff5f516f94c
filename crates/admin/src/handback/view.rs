//! All that a hand-back is decided on, read live.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use holystone_agent::Job;
use holystone_api::crd::{Definition, LOCAL_DISKS};
use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Claim, Class, Node, Pod, Volume};
use holystone_api::{Meta, Object, names, object};
use holystone_controllers::reclaim::claims;
use holystone_runtime::{Client, Query};
use serde::Deserialize;

use super::blockers::Workload;

/// The name in deploy/chart/policies/claim-size.yaml.
const CLAIM_SIZE_POLICY: &str = "holystone-claim-size";

#[derive(Default)]
pub struct View {
    pub only_node: Option<String>,
    pub volumes: Vec<Volume>,
    pub disks: Vec<LocalDisk>,
    /// These three by their keys.
    pub claims: BTreeMap<String, Claim>,
    pub classes: BTreeMap<String, Class>,
    pub nodes: BTreeMap<String, Node>,
    pub workloads: Vec<Workload>,
    pub recyclers: Vec<Pod>,
    pub cleanup_jobs: Vec<Job>,
    pub sets: Vec<Set>,
    pub claim_size_policy: Option<PolicyBinding>,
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
    /// An object that cannot be decoded is an error: it may be all that tells of a disk's data.
    pub async fn read(client: &Client, only_node: Option<&str>) -> Result<Self> {
        let all = Query::default();
        let labelled = |label: &str| Query { labels: label.into(), ..Query::default() };
        // Pods first, so that nothing read later can be older than the last write of a pod that seems gone.
        let workloads = client.list(&all).await?;
        let definition: Option<Definition> = client.get("", LOCAL_DISKS).await?;
        let view = Self {
            only_node: only_node.map(str::to_owned),
            workloads,
            volumes: client.list(&all).await?,
            // After the volumes, so that a claim that is not listed is gone, and not yet to come.
            claims: by_key(client.list(&all).await?),
            disks: if definition.is_some() { client.list(&all).await? } else { Vec::new() },
            classes: by_key(client.list(&all).await?),
            nodes: by_key(client.list(&all).await?),
            recyclers: client.list(&labelled(names::ATTEMPT)).await?,
            cleanup_jobs: client.list(&labelled("pvuuid")).await?,
            sets: client.list(&all).await?,
            claim_size_policy: client.get("", CLAIM_SIZE_POLICY).await?,
            paused: definition.is_some_and(|it| it.metadata.annotation(names::PAUSED).is_some()),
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
        self.classes.get(&volume.spec.storage_class_name)
    }

    /// The claim that has the volume, whatever the phase says.
    pub fn claim_of(&self, volume: &Volume) -> Option<&Claim> {
        self.claims.get(&volume.claim()?.key()).filter(|claim| claims::has(claim, volume))
    }

    /// Whether only Holystone's finalizer stands between a deleted claim and the loss of its data.
    pub fn awaits_saving(&self, volume: &Volume) -> bool {
        self.claim_of(volume).is_some_and(|claim| {
            claim.metadata.is_terminating() && claim.metadata.has_finalizer(names::UNDO_FINALIZER)
        })
    }
}

fn by_key<T: Object>(objects: Vec<T>) -> BTreeMap<String, T> {
    objects.into_iter().map(|object| (object.key(), object)).collect()
}
