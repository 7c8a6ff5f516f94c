//! Putting views together.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::try_join_all;
use holystone_api::Object;
use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Claim, Pod, Volume};
use holystone_api::names::ABANDONED;
use holystone_runtime::Error;

use super::presence::{Located, Pin};
use super::replacement::Replacement;
use super::source::Source;
use super::view::{DiskView, PlacedPod, Replica, ReplicaClaim, SetView, VolumeView};
use crate::statefulset::{Ordinal, StatefulSet};

impl Source<'_> {
    pub async fn set_view(self, namespace: &str, name: &str) -> Result<Option<SetView>, Error> {
        let Some(set) = self.reader.get::<StatefulSet>(namespace, name).await? else {
            return Ok(None);
        };
        let replicas = self.replicas(&set).await?;
        let mut view = SetView { set, replicas, ..SetView::default() };
        if view.replicas.iter().any(|replica| replica.loss().is_some()) {
            view.census = self.census().await?;
        }
        view.pause = self.pause().await?;
        Ok(Some(view))
    }

    /// In order: the wanted replicas that have a claim, and the one that is being replaced.
    pub async fn replicas(self, set: &StatefulSet) -> Result<Vec<Replica>, Error> {
        let claims = self.claims_near(set).await?;
        let with_claims = claims.iter().filter_map(|claim| Some(set.claim_origin(claim.name())?.1));
        let under_way =
            Replacement::stored(set).ok().flatten().map(|replacement| replacement.ordinal);
        let ordinals: BTreeSet<Ordinal> = with_claims
            .filter(|ordinal| set.ordinals().contains(ordinal))
            .chain(under_way)
            .collect();
        try_join_all(ordinals.into_iter().map(|ordinal| self.replica(set, ordinal))).await
    }

    pub async fn replica(self, set: &StatefulSet, ordinal: Ordinal) -> Result<Replica, Error> {
        let namespace = &set.metadata.namespace;
        let mut replica = Replica { ordinal, ..Replica::default() };
        // The pod first: a claim that is still unbound after its pod was assigned will stay so.
        if let Some(pod) = self.reader.get(namespace, &set.pod_name(ordinal)).await? {
            replica.pod = Some(self.place(pod).await?);
        }
        for name in set.claim_names(ordinal) {
            let Some(claim) = self.reader.get::<Claim>(namespace, &name).await? else { continue };
            let volume = self.reader.get::<Volume>("", &claim.spec.volume_name).await?;
            let bound = match volume.filter(|volume| refers_to(volume, &claim)) {
                Some(volume) => Some(self.locate(volume).await?),
                None => None,
            };
            replica.claims.push(ReplicaClaim { claim, bound });
        }
        Ok(replica)
    }

    pub async fn volume_view(self, name: &str) -> Result<Option<VolumeView>, Error> {
        let Some(volume) = self.reader.get::<Volume>("", name).await? else { return Ok(None) };
        let mut view =
            VolumeView { located: self.locate(volume.clone()).await?, ..VolumeView::default() };
        let lost = view.located.absence().is_some();
        let marks = [ABANDONED, holystone_api::names::REPLACEMENT_APPROVED];
        if !lost && marks.iter().all(|mark| volume.metadata.annotation(mark).is_none()) {
            return Ok(Some(view));
        }
        if let Some(reference) = volume.claim() {
            // The set first: its replacement ends only after the claim has gone.
            view.set = self.set_of(&reference.namespace, &reference.name).await?;
            let claim = self.reader.get::<Claim>(&reference.namespace, &reference.name).await?;
            // A claim that is bound to another volume has nothing to do with this one.
            let ours = |claim: &Arc<Claim>| [name, ""].contains(&claim.spec.volume_name.as_str());
            view.claim = claim.filter(|claim| refers_to(&volume, claim)).filter(ours);
        }
        if let Some(claim) = view.claim.as_ref()
            && view.set.is_none()
        {
            let users = self.users(claim).await?;
            view.users = try_join_all(users.into_iter().map(|pod| self.place(pod))).await?;
        }
        if lost {
            view.census = self.census().await?;
        }
        view.pause = self.pause().await?;
        Ok(Some(view))
    }

    pub(super) async fn disk_view(self, name: &str) -> Result<Option<DiskView>, Error> {
        let Some(disk) = self.reader.get::<LocalDisk>("", name).await? else { return Ok(None) };
        let mut nodes = self.nodes(&Pin::Name(disk.spec.node.clone())).await?;
        if nodes.is_empty() {
            nodes = self.nodes(&Pin::hostname(&disk.spec.node)).await?;
        }
        let mut view = DiskView::new(disk, nodes);
        if view.loss().is_some() {
            view.class = self.reader.get("", &view.disk.spec.storage_class).await?;
            view.volumes = self.volumes_near(&view.disk).await?;
            view.census = self.census().await?;
            view.pause = self.pause().await?;
        }
        Ok(Some(view))
    }

    async fn locate(self, volume: Arc<Volume>) -> Result<Located, Error> {
        let class = self.reader.get("", &volume.spec.storage_class_name).await?;
        let disk = self.disk(&volume).await?;
        let mut nodes = Vec::new();
        for pin in Pin::of_volume(&volume) {
            nodes.extend(self.nodes(&pin).await?);
        }
        Ok(Located { volume, class, disk, nodes })
    }

    async fn place(self, pod: Arc<Pod>) -> Result<PlacedPod, Error> {
        Ok(PlacedPod { node: self.reader.get("", &pod.spec.node_name).await?, pod })
    }
}

fn refers_to(volume: &Volume, claim: &Claim) -> bool {
    volume.claim().is_some_and(|reference| reference.uid == claim.metadata.uid)
}
