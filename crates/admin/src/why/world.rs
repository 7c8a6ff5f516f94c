//! What was read from the cluster. Whatever could not be read is unknown, not absent.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::Duration;

use holystone_api::disk::{Identity, LocalDisk};
use holystone_api::fate::{Facts, Fate, fate, forecast};
use holystone_api::kubernetes::{Claim, Class, Node, Pod, Volume};
use holystone_api::moves::VolumeMove;
use holystone_api::pool::{LocalPool, PoolClass};
use holystone_api::reason::Reason;
use holystone_api::release::ReleaseState;
use holystone_api::{Meta, Object, Wait, duration, key, object};
use holystone_controllers::provision::Hold;
use holystone_controllers::statefulset::{Selector, StatefulSet};
use jiff::Timestamp;
use serde::Deserialize;

use super::finding::Verdict;
use super::objects::{Objects, Refers};
use super::services::Services;
use super::supply::Surveys;
use super::volume::is_released;

/// How long a controller may take to react before it is thought not to run.
pub const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct World {
    pub now: Timestamp,
    pub volumes: Objects<Volume>,
    pub classes: Objects<Class>,
    pub nodes: Objects<Node>,
    pub disks: Objects<LocalDisk>,
    pub pools: Objects<LocalPool>,
    /// Read only if a class is a pool's.
    pub pool_classes: Objects<PoolClass>,
    pub moves: Objects<VolumeMove>,
    pub claims: Objects<Claim>,
    pub selectors: Objects<ClaimSelector>,
    pub pods: Objects<Pod>,
    pub sets: Objects<StatefulSet>,
    pub warnings: Objects<Warning>,
    /// `None` if they were not read.
    pub services: Option<Services>,
    pub lacks_crds: bool,
    /// The reason given to `holystone pause`.
    pub paused: Option<String>,
    /// Why some objects are unknown.
    pub gaps: BTreeSet<String>,
    /// Filled as claims are explained, so all objects must have been read by then.
    pub surveys: Surveys,
    pub pool_holds: OnceLock<Vec<Hold>>,
}

impl World {
    pub fn has_lasted(&self, since: Option<Timestamp>, period: Duration) -> bool {
        since.is_some_and(|since| duration::between(since, self.now) > period)
    }

    /// For something that a controller should end within moments.
    pub fn patience(&self, since: Option<Timestamp>) -> Verdict {
        if self.has_lasted(since, PATIENCE) { Verdict::NeedsPerson } else { Verdict::Waiting }
    }

    pub fn pause(&self) -> Option<Wait> {
        let reason = self.paused.as_ref()?;
        Some(Reason::Paused.wait(format!("all destruction is paused ({reason})")))
    }

    pub fn class_of(&self, volume: &Volume) -> Option<&Class> {
        self.classes.get("", &volume.spec.storage_class_name)
    }

    pub fn facts<'a>(&'a self, volume: &'a Volume) -> Facts<'a> {
        Facts::new(volume, self.class_of(volume)).with_disk(self.disk_of(volume))
    }

    /// What becomes of the volume's data. `None` if that depends on something that could not be read.
    pub fn fate(&self, volume: &Volume) -> Option<Fate> {
        let facts = self.facts(volume);
        let claim = if is_released(volume) { None } else { Some(self.claim_of(volume)?) };
        let is_known = (self.class_of(volume).is_some() || self.classes.is_complete(""))
            && (!facts.is_agents() || self.disk_of(volume).is_some() || self.disks.is_complete(""));
        is_known.then(|| forecast(&facts, claim, self.now))
    }

    /// When the hold of a noted release ends, or ended.
    pub fn hold_end(&self, volume: &Volume) -> Option<Timestamp> {
        let released_at = ReleaseState::stored(volume).ok()??.released_at;
        match fate(&self.facts(volume), released_at) {
            Fate::Hold { until, .. } => until,
            _ => None,
        }
    }

    pub fn disk_of(&self, volume: &Volume) -> Option<&LocalDisk> {
        let (node, identity) = (self.node_name(volume)?, Identity::of(volume)?);
        self.disks.get("", &LocalDisk::name_for(&node, &identity))
    }

    pub fn volume_of(&self, disk: &LocalDisk) -> Option<&Volume> {
        let volume = self.volumes.get("", disk.status.persistent_volume.as_ref()?)?;
        Identity::of(volume).filter(|identity| identity.id == disk.spec.identity.id).map(|_| volume)
    }

    /// The claim, by UID, that the volume refers to, not a later one of its name.
    pub fn claim_of(&self, volume: &Volume) -> Option<&Claim> {
        let bound = volume.claim()?;
        let claim = self.claims.get(&bound.namespace, &bound.name);
        claim.filter(|claim| claim.metadata.uid == bound.uid)
    }

    pub fn claims_of_set<'a>(&'a self, set: &'a StatefulSet) -> impl Iterator<Item = &'a Claim> {
        set.spec.volume_claim_templates.iter().flat_map(move |template| {
            let near =
                self.claims.starting_with(&set.metadata.namespace, &set.claim_stem(template));
            let origin =
                |claim: &Claim| set.claim_origin(claim.name()).map(|(origin, _)| origin.name());
            near.filter(move |claim| origin(claim) == Some(template.name()))
        })
    }

    pub fn users<'a>(&'a self, claim: &'a Claim) -> impl Iterator<Item = &'a Pod> {
        self.pods.referring_to(&claim.key())
    }

    /// Its latest warning event, as a clause to add to a message.
    pub fn last_warning(&self, object: &impl Object) -> Option<String> {
        let latest = self.warnings_of(object.meta()).max_by_key(|event| event.last_seen())?;
        Some(format!("; last warning: {}: {}", latest.reason, latest.message.trim()))
    }

    /// The latest message of a warning that it has had more than once.
    pub fn repeated_warning(&self, object: &impl Object, reason: &str) -> Option<&str> {
        let own: Vec<_> =
            self.warnings_of(object.meta()).filter(|event| event.reason == reason).collect();
        let latest = own.iter().max_by_key(|event| event.last_seen())?;
        (own.len() > 1 || latest.count > 1).then(|| latest.message.trim())
    }

    fn warnings_of(&self, meta: &Meta) -> impl Iterator<Item = &Warning> + use<'_> {
        let namespace = if meta.namespace.is_empty() { "default" } else { &meta.namespace };
        self.warnings.referring_to(&key(namespace, &meta.uid))
    }
}

/// By the key in its `claimRef`.
impl Refers for Volume {
    fn referents(&self) -> Vec<String> {
        self.spec.claim_ref.iter().map(|claim| claim.key()).collect()
    }
}

/// By the keys of its claims.
impl Refers for Pod {
    fn referents(&self) -> Vec<String> {
        self.all_claim_names().map(|claim| key(&self.metadata.namespace, &claim)).collect()
    }
}

/// By its own namespace and the UID of its subject.
impl Refers for Warning {
    fn referents(&self) -> Vec<String> {
        vec![key(&self.metadata.namespace, &self.involved_object.uid)]
    }
}

/// The part of a claim that only matters while it is Pending.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ClaimSelector {
    metadata: Meta,
    pub spec: SelectorSpec,
}
object!(ClaimSelector, "v1", "PersistentVolumeClaim", "persistentvolumeclaims");

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct SelectorSpec {
    pub selector: Selector,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Warning {
    metadata: Meta,
    involved_object: Meta,
    reason: String,
    message: String,
    count: i64,
    #[serde(deserialize_with = "holystone_api::time::optional")]
    last_timestamp: Option<Timestamp>,
}
object!(Warning, "v1", "Event", "events");

impl Warning {
    fn last_seen(&self) -> Option<Timestamp> {
        self.last_timestamp.or(self.metadata.creation_timestamp)
    }
}
