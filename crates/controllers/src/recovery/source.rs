//! Where a view's objects come from: caches, or the API server itself.

use std::sync::Arc;

use holystone_api::disk::{Identity, LocalDisk};
use holystone_api::kubernetes::{Claim, Node, Pod, Volume};
use holystone_api::{Object, Wait, key, names};
use holystone_runtime::{Context, Error, Query};

use super::caches::{Caches, claim_stems, stem_of};
use super::census::Census;
use super::presence::{Pin, backs};
use crate::statefulset::StatefulSet;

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
    context: &'a Context,
    caches: Option<&'a Caches>,
    freshness: Freshness,
}

impl<'a> Source<'a> {
    /// Reads everything from the API server, for a command.
    pub fn live(context: &'a Context) -> Self {
        Self { context, caches: None, freshness: Freshness::LiveWithCensus }
    }

    pub(super) fn new(context: &'a Context, caches: &'a Caches, freshness: Freshness) -> Self {
        Self { context, caches: Some(caches), freshness }
    }

    fn cached(self) -> Option<&'a Caches> {
        self.caches.filter(|_| self.freshness == Freshness::Cached)
    }

    pub(super) async fn get<T: Object>(
        self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<T>>, Error> {
        match self.cached() {
            _ if name.is_empty() => Ok(None),
            Some(_) => self.context.cache::<T>().get(&key(namespace, name)),
            None => Ok(self.context.client.get(namespace, name).await?.map(Arc::new)),
        }
    }

    async fn list<T: Object>(self, query: Query) -> Result<Vec<Arc<T>>, Error> {
        Ok(self.context.client.list(&query).await?.into_iter().map(Arc::new).collect())
    }

    pub async fn pause(self) -> Result<Option<Wait>, Error> {
        let pause = self.context.pause();
        if self.cached().is_some() { pause.cached() } else { pause.live().await }
    }

    pub(super) async fn nodes(self, pin: &Pin) -> Result<Vec<Arc<Node>>, Error> {
        let (label, value) = match pin {
            Pin::Name(name) => return Ok(self.get("", name).await?.into_iter().collect()),
            Pin::Label(label, value) => (label, value),
        };
        let Some(caches) = self.cached() else {
            return self.list(Query::default().with_label(label, value)).await;
        };
        caches.nodes.require_complete("")?;
        if label == names::HOSTNAME {
            return caches.nodes_by_hostname.find(value);
        }
        Ok(caches.nodes.all()?.into_iter().filter(|node| pin.finds(node)).collect())
    }

    pub(super) async fn disk(self, volume: &Volume) -> Result<Option<Arc<LocalDisk>>, Error> {
        let node = volume.metadata.label(names::NODE).filter(|_| Identity::of(volume).is_some());
        let disks = match (node, self.cached()) {
            (None, _) => return Ok(None),
            (_, Some(caches)) => caches.disks_by_volume.find(volume.name())?,
            // By label, because a long node name cannot be read back from the PV.
            (Some(node), None) => self.list(Query::default().with_label(names::NODE, node)).await?,
        };
        Ok(disks.into_iter().find(|disk| backs(disk, volume)))
    }

    /// At least the set's claims.
    pub(super) async fn claims_near(self, set: &StatefulSet) -> Result<Vec<Arc<Claim>>, Error> {
        let Some(caches) = self.cached() else {
            return self.list(Query::namespace(&set.metadata.namespace)).await;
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
            (_, None) => self.list(Query::namespace(namespace)).await?,
        };
        Ok(sets.into_iter().find(|set| set.claim_origin(claim).is_some()))
    }

    pub(super) async fn users(self, claim: &Claim) -> Result<Vec<Arc<Pod>>, Error> {
        if let Some(caches) = self.cached() {
            return caches.pods_by_claim.find(&claim.key());
        }
        let mut pods = self.list::<Pod>(Query::namespace(&claim.metadata.namespace)).await?;
        pods.retain(|pod| pod.claim_names().any(|name| name == claim.name()));
        Ok(pods)
    }

    pub(super) async fn census(self) -> Result<Arc<Census>, Error> {
        let (volumes, disks) = match self.caches {
            Some(caches) if self.freshness < Freshness::LiveWithCensus => return caches.census(),
            Some(caches) => (caches.volumes.all()?, caches.disks.all()?),
            None => match self.list(Query::default()).await {
                // A command also works where the CRDs are not installed.
                Err(error) if error.is_not_found() => {
                    (self.list(Query::default()).await?, Vec::new())
                }
                disks => (self.list(Query::default()).await?, disks?),
            },
        };
        Ok(Arc::new(Census::take(&volumes, &self.list(Query::default()).await?, &disks)))
    }
}
