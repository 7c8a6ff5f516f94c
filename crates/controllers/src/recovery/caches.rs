//! The controller's caches, and their indexes.

use std::sync::Arc;

use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Claim, Class, Node, Pod, Volume};
use holystone_api::{Object, names};
use holystone_runtime::{Cache, Context, Error, Index};
use parking_lot::Mutex;

use super::census::Census;
use super::presence::Pin;
use crate::statefulset::{StatefulSet, claim_stems, stem_of};

#[derive(Clone)]
pub(super) struct Caches {
    pub sets: Cache<StatefulSet>,
    pub pods: Cache<Pod>,
    pub claims: Cache<Claim>,
    pub volumes: Cache<Volume>,
    pub classes: Cache<Class>,
    pub nodes: Cache<Node>,
    pub disks: Cache<LocalDisk>,
    pub sets_by_claim_stem: Index<StatefulSet>,
    /// Those with the annotation [`names::REPLACING`], which is the only key.
    pub replacing_sets: Index<StatefulSet>,
    pub claims_by_stem: Index<Claim>,
    pub pods_by_claim: Index<Pod>,
    pub volumes_by_pin: Index<Volume>,
    pub nodes_by_hostname: Index<Node>,
    pub disks_by_volume: Index<LocalDisk>,
    /// By [`names::label_value`] of the name.
    pub disks_by_node: Index<LocalDisk>,
    /// Taking it reads every volume, so it is kept until one of them, a node or a disk changes.
    census: Arc<Mutex<Option<Arc<Census>>>>,
}

impl Caches {
    pub fn new(context: &Context) -> Self {
        let (sets, pods) = (context.cache::<StatefulSet>(), context.cache::<Pod>());
        let (claims, volumes) = (context.cache::<Claim>(), context.cache::<Volume>());
        let (nodes, disks) = (context.cache::<Node>(), context.cache::<LocalDisk>());
        Self {
            sets_by_claim_stem: sets.index(claim_stems),
            replacing_sets: sets.index(|set| {
                let replacing = set.metadata.annotation(names::REPLACING);
                Vec::from_iter(replacing.map(|_| names::REPLACING.to_owned()))
            }),
            claims_by_stem: claims.index(|claim| stem_of(&claim.key()).into_iter().collect()),
            pods_by_claim: pods.index(Pod::claim_keys),
            volumes_by_pin: volumes
                .index(|volume| Pin::of_volume(volume).iter().map(Pin::to_string).collect()),
            nodes_by_hostname: nodes.index(|node| {
                node.metadata.labels.get(names::HOSTNAME).cloned().into_iter().collect()
            }),
            disks_by_volume: disks
                .index(|disk| disk.status.persistent_volume.iter().cloned().collect()),
            disks_by_node: disks.index(|disk| vec![names::label_value(&disk.spec.node)]),
            classes: context.cache(),
            census: Arc::default(),
            sets,
            pods,
            claims,
            volumes,
            nodes,
            disks,
        }
    }

    pub async fn synced(&self) {
        tokio::join!(
            self.sets.synced(),
            self.pods.synced(),
            self.claims.synced(),
            self.volumes.synced(),
            self.classes.synced(),
            self.nodes.synced(),
            self.disks.synced(),
        );
    }

    pub fn census(&self) -> Result<Arc<Census>, Error> {
        let mut kept = self.census.lock();
        if let Some(census) = &*kept {
            return Ok(census.clone());
        }
        self.nodes.require_complete("")?;
        let census = Census::take(&self.volumes.all()?, &self.nodes.all()?, &self.disks.all()?);
        Ok(kept.insert(Arc::new(census)).clone())
    }

    pub fn forget_census(&self) {
        *self.census.lock() = None;
    }
}
