//! Where a view's objects come from: caches, or the API server itself.

use std::sync::Arc;

use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Claim, Node, Pod, Volume};
use holystone_api::{Object, Wait, key, names};
use holystone_runtime::{Context, Error, Query, Reader};

use super::caches::Caches;
use super::census::Census;
use super::presence::{Pin, backs};
use crate::statefulset::{StatefulSet, claim_stems, stem_of};

/// How far a view can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Freshness {
    Cached,
    /// All but the census.
    Live,
    /// The census's nodes too, which takes a list of them all.
    LiveWithCensus,
}

#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub(super) reader: Reader<'a>,
    caches: Option<&'a Caches>,
    freshness: Freshness,
}

impl<'a> Source<'a> {
    /// Reads everything from the API server, for a command.
    pub fn live(context: &'a Context) -> Self {
        Self {
            reader: Reader::live(&context.client),
            caches: None,
            freshness: Freshness::LiveWithCensus,
        }
    }

    pub(super) fn new(context: &'a Context, caches: &'a Caches, freshness: Freshness) -> Self {
        let reader = match freshness {
            Freshness::Cached => Reader::cached(context),
            _ => Reader::live(&context.client),
        };
        Self { reader, caches: Some(caches), freshness }
    }

    fn cached(self) -> Option<&'a Caches> {
        self.caches.filter(|_| self.freshness == Freshness::Cached)
    }

    pub async fn pause(self) -> Result<Option<Wait>, Error> {
        self.reader.pause().await
    }

    pub(super) async fn nodes(self, pin: &Pin) -> Result<Vec<Arc<Node>>, Error> {
        match (pin, self.cached()) {
            (Pin::Name(name), _) => Ok(self.reader.get("", name).await?.into_iter().collect()),
            (Pin::Label(label, value), Some(caches)) if label == names::HOSTNAME => {
                caches.nodes.require_complete("")?;
                caches.nodes_by_hostname.find(value)
            }
            (Pin::Label(label, value), _) => {
                self.reader.list(&Query::default().with_label(label, value)).await
            }
        }
    }

    pub(super) async fn disk(self, volume: &Volume) -> Result<Option<Arc<LocalDisk>>, Error> {
        let Some(caches) = self.cached() else { return read_disk(self.reader, volume).await };
        if !volume.is_agents() {
            return Ok(None);
        }
        let disks = caches.disks_by_volume.find(volume.name())?;
        Ok(disks.into_iter().find(|disk| backs(disk, volume)))
    }

    /// At least the PVs that lead to the disk.
    pub(super) async fn volumes_near(self, disk: &LocalDisk) -> Result<Vec<Arc<Volume>>, Error> {
        let node = names::label_value(&disk.spec.node);
        let mut volumes = match self.cached() {
            Some(caches) => caches.volumes_by_pin.find(&node)?,
            None => self.reader.list(&Query::default().with_label(names::NODE, &node)).await?,
        };
        // Its label may have been taken off.
        let named = disk.status.persistent_volume.as_deref().unwrap_or_default();
        volumes.extend(self.reader.get("", named).await?);
        Ok(volumes)
    }

    /// At least the set's claims.
    pub(super) async fn claims_near(self, set: &StatefulSet) -> Result<Vec<Arc<Claim>>, Error> {
        let Some(caches) = self.cached() else {
            return self.reader.list(&Query::namespace(&set.metadata.namespace)).await;
        };
        let found = claim_stems(set).into_iter().map(|stem| caches.claims_by_stem.find(&stem));
        Ok(found.collect::<Result<Vec<_>, _>>()?.concat())
    }

    pub(super) async fn set_of(
        self,
        namespace: &str,
        claim: &str,
    ) -> Result<Option<Arc<StatefulSet>>, Error> {
        let sets = match (stem_of(&key(namespace, claim)), self.cached()) {
            (None, _) => return Ok(None),
            (Some(stem), Some(caches)) => {
                caches.sets.require_complete(namespace)?;
                caches.sets_by_claim_stem.find(&stem)?
            }
            (_, None) => self.reader.list(&Query::namespace(namespace)).await?,
        };
        Ok(sets.into_iter().find(|set| set.claim_origin(claim).is_some()))
    }

    pub(super) async fn users(self, claim: &Claim) -> Result<Vec<Arc<Pod>>, Error> {
        if let Some(caches) = self.cached() {
            return caches.pods_by_claim.find(&claim.key());
        }
        let mut pods =
            self.reader.list::<Pod>(&Query::namespace(&claim.metadata.namespace)).await?;
        pods.retain(|pod| pod.all_claim_names().any(|name| name == claim.name()));
        Ok(pods)
    }

    pub(super) async fn census(self) -> Result<Arc<Census>, Error> {
        let all = &Query::default();
        let (volumes, disks) = match self.caches {
            Some(caches) if self.freshness < Freshness::LiveWithCensus => return caches.census(),
            Some(caches) => (caches.volumes.all()?, caches.disks.all()?),
            None => (self.reader.list(all).await?, self.reader.list_if_installed(all).await?),
        };
        Ok(Arc::new(Census::take(&volumes, &self.reader.list(all).await?, &disks)))
    }
}

/// The disk behind an agent's volume.
pub async fn read_disk(
    reader: Reader<'_>,
    volume: &Volume,
) -> Result<Option<Arc<LocalDisk>>, Error> {
    // By label, because a long node name cannot be read back from the PV.
    let Some(node) = volume.metadata.label(names::NODE) else { return Ok(None) };
    let disks = reader.list::<LocalDisk>(&Query::default().with_label(names::NODE, node)).await?;
    Ok(disks.into_iter().find(|disk| backs(disk, volume)))
}
