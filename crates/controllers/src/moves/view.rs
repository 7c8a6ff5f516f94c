//! All that a move's next step is decided on, read live.

use std::sync::Arc;

use holystone_api::disk::{Contents, LocalDisk};
use holystone_api::kubernetes::{Claim, Class, Node, Pod, Volume};
use holystone_api::moves::{Stage, VolumeMove};
use holystone_api::saved::{Namespace, WholeClaim};
use holystone_api::{Object, Wait};
use holystone_runtime::{Client, Error, Query, Reader};
use serde_json::Value;

use crate::recovery::read_disk;
use crate::restore::{must_go, read_claim};

#[derive(Clone, Default)]
pub struct View {
    pub current: VolumeMove,
    pub own_namespace: String,
    pub namespace: Option<Namespace>,
    /// In the order of the move's claims.
    pub volumes: Vec<VolumeView>,
    /// Those that name one of the claims.
    pub pods: Vec<Pod>,
    /// The whole of the first of them, while the new volumes are placed.
    pub example_pod: Value,
    /// Their other claims that are tied to a node, until the move is admitted.
    pub left_behind: Vec<String>,
    /// The disks that are offered with their data, until the move is admitted.
    pub adopted: Vec<LocalDisk>,
    pub placeholder: Option<Pod>,
    pub source_node: Option<Node>,
    pub target_node: Option<Node>,
    pub paused: Option<Wait>,
}

#[derive(Clone, Default)]
pub struct VolumeView {
    /// The one that has the name now.
    pub claim: Option<(Claim, WholeClaim)>,
    pub source: Option<Volume>,
    /// The source's until the move is admitted and when it is cancelled; the target's during the switch.
    pub disk: Option<Arc<LocalDisk>>,
    /// The new volume's, until the move is admitted.
    pub class: Option<Class>,
    pub temporary_claim: Option<Claim>,
    pub target: Option<Volume>,
}

/// Whether it is on one node's own disk.
pub fn is_local(volume: &Volume) -> bool {
    volume.is_agents() || (volume.path().is_some() && volume.required_nodes().is_some())
}

pub(super) fn is_ready(node: Option<&Node>) -> bool {
    node.is_some_and(Node::is_ready)
}

impl View {
    pub async fn read(
        client: &Client,
        current: VolumeMove,
        own_namespace: &str,
    ) -> Result<Self, Error> {
        let mut view = Self { current, own_namespace: own_namespace.to_owned(), ..Self::default() };
        let (spec, status) = (view.current.spec.clone(), view.current.status.clone());
        view.namespace = client.get("", &spec.namespace).await?;
        for position in 0..spec.claims.len() {
            view.volumes.push(view.read_volume(client, position).await?);
        }
        if view.namespace.is_some() {
            view.pods = client
                .list_matching(&Query::namespace(&spec.namespace), |pod| spec.is_used_by(pod))
                .await?;
        }
        let (mut source_node, mut target_node) = (status.source_node, status.target_node);
        if status.stage == Stage::Requested {
            let disk = view.volumes.first().and_then(|first| first.disk.as_ref());
            source_node = disk.map(|disk| disk.spec.node.clone()).unwrap_or_default();
            target_node = spec.to.unwrap_or_default();
            let is_open = |it: &LocalDisk| {
                it.status.contents == Contents::Adopted && it.status.reserved_for.is_none()
            };
            view.adopted = client.list_matching(&Query::default(), is_open).await?;
            view.left_behind = view.read_left_behind(client).await?;
        } else {
            view.placeholder = client.get(own_namespace, &view.current.placeholder_name()).await?;
        }
        view.source_node = client.get("", &source_node).await?;
        view.target_node = client.get("", &target_node).await?;
        match (status.stage, view.pods.iter().min_by_key(|pod| pod.has_ended())) {
            (Stage::Placing, Some(pod)) => {
                view.example_pod = client.get_as(&pod.reference()).await?.unwrap_or_default()
            }
            (Stage::Copying, _) => view.paused = Reader::live(client).pause().await?,
            _ => {}
        }
        Ok(view)
    }

    async fn read_volume(&self, client: &Client, position: usize) -> Result<VolumeView, Error> {
        let (spec, mut view) = (&self.current.spec, VolumeView::default());
        let name = &spec.claims[position];
        if self.namespace.is_some() {
            view.claim = read_claim(client, &spec.namespace, name).await?;
        }
        if let Some(moved) = self.current.status.volumes.get(position) {
            view.source = client.get("", &moved.source).await?;
            view.temporary_claim =
                client.get(&self.own_namespace, &self.temporary_claim_name(position)).await?;
            view.target = client.get("", &moved.target).await?;
            let relied_on = match self.current.status.stage {
                Stage::Switching => view.target.as_ref(),
                Stage::Cancelling => view.source.as_ref(),
                _ => None,
            };
            if let Some(volume) = relied_on {
                view.disk = read_disk(Reader::live(client), volume).await?;
            }
        } else if let Some((claim, _)) = &view.claim
            && let Some(source) = client.get::<Volume>("", &claim.spec.volume_name).await?
        {
            view.disk = read_disk(Reader::live(client), &source).await?;
            view.class = client
                .get("", spec.class.as_ref().unwrap_or(&source.spec.storage_class_name))
                .await?;
            view.source = Some(source);
        }
        Ok(view)
    }

    async fn read_left_behind(&self, client: &Client) -> Result<Vec<String>, Error> {
        let (spec, mut found) = (&self.current.spec, Vec::new());
        for name in self
            .users()
            .flat_map(Pod::claim_names)
            .filter(|name| spec.claims.iter().all(|it| it != name))
        {
            let claim = client.get::<Claim>(&spec.namespace, name).await?.unwrap_or_default();
            if client
                .get("", &claim.spec.volume_name)
                .await?
                .is_some_and(|volume| is_local(&volume))
            {
                found.push(name.to_owned());
            }
        }
        Ok(found)
    }

    /// The pods that must go before the switch.
    pub fn users(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(|pod| must_go(pod))
    }

    pub(super) fn temporary_claim_name(&self, position: usize) -> String {
        format!("{}-{position}", self.current.placeholder_name())
    }

    /// A later namespace of its name may be another tenant's.
    pub(super) fn has_its_namespace(&self) -> bool {
        let meta = self.namespace.as_ref().map(|namespace| &namespace.metadata);
        meta.is_some_and(|meta| {
            meta.uid == self.current.status.namespace_uid && !meta.is_terminating()
        })
    }
}
