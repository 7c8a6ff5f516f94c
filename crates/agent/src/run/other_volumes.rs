//! What else on the node leads to one of the agent's disks: a hand-made PV, another provisioner's, or another
//! installation's disk.

use std::path::Path;
use std::time::{Duration, Instant};

use holystone_api::disk::DiskSpec;
use holystone_api::kubernetes::{Node, NodeAffinity, PathSource, Volume};
use holystone_api::reason::Reason;
use holystone_api::{Meta, Object, Wait, names, object};
use holystone_runtime::{Client, Error, Query};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::Agent;
use crate::step::View;

/// A list is used again for a time in proportion to its length, which bounds the load on the API server.
const REUSE_PER_VOLUME: Duration = Duration::from_millis(30);
const LEAST_REUSE: Duration = Duration::from_secs(1);

/// No more of a PV than says where it leads, so that nothing else can make it undecodable.
#[derive(Clone, Deserialize)]
struct Pointer {
    metadata: Meta,
    #[serde(default)]
    spec: Place,
}
object!(Pointer, Volume::KIND.api_version, Volume::KIND.name, Volume::KIND.plural);

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Place {
    local: Option<PathSource>,
    host_path: Option<PathSource>,
    node_affinity: Option<NodeAffinity>,
}

impl Pointer {
    fn path_on(&self, node: Option<&Node>) -> Option<&str> {
        let required = self.spec.node_affinity.as_ref().and_then(|it| it.required.as_ref());
        let is_elsewhere =
            required.zip(node).is_some_and(|(nodes, node)| nodes.admits(node) == Some(false));
        let source = self.spec.local.as_ref().or(self.spec.host_path.as_ref());
        source.filter(|_| !is_elsewhere).map(|source| source.path.as_str())
    }
}

/// The last list of those on this node, and until when it is used.
#[derive(Default)]
pub struct OtherVolumes(Mutex<Option<(Vec<Pointer>, Instant)>>);

impl OtherVolumes {
    /// A new disk is always judged by a new list.
    pub async fn forget(&self) {
        *self.0.lock().await = None;
    }

    async fn on(&self, client: &Client, node: Option<&Node>) -> Result<Vec<Pointer>, Error> {
        let mut last = self.0.lock().await;
        let now = client.clock.instant();
        if let Some((volumes, _)) = last.as_ref().filter(|(_, until)| now < *until) {
            return Ok(volumes.clone());
        }
        let unlabelled = Query { labels: format!("!{}", names::NODE), ..Query::default() };
        let mut count = 0;
        let is_here = |volume: &Pointer| {
            count += 1;
            volume.path_on(node).is_some()
        };
        let volumes = client.list_matching(&unlabelled, is_here).await?;
        *last = Some((volumes.clone(), now + LEAST_REUSE.max(REUSE_PER_VOLUME * count)));
        Ok(volumes)
    }
}

/// Names one that leads to this disk.
pub(super) async fn find(agent: &Agent, view: &View<'_>) -> Result<Option<Wait>, Error> {
    let (client, disk, node) = (&agent.context.client, &view.disk.spec, view.node.as_deref());
    let reaches = async |path: &str| match agent.host.reaches(path, disk).await {
        // A folder that is not made yet, or whose step says already why it cannot be seen.
        Err(_) if view.size.is_err() => Ok(false),
        answer => answer,
    };
    // Of two installations, the one that has published its disk was the first.
    if view.disk.status.persistent_volume.is_none() {
        for other in agent.caches.whole_disks()? {
            if !agent.installation.looks_after(&other, view.config)
                && reaches(&other.spec.path).await?
            {
                let message = format!(
                    "it shares storage with {:?} of another installation; take one of the two out of its folder",
                    other.spec.path
                );
                return Ok(Some(Reason::SharedStorage.wait(message)));
            }
        }
    }
    let pools = agent.pools.lock().clone();
    for (name, pool) in pools.iter() {
        if let Some(folder) = pool.host_dir()
            && reaches(&folder.to_string_lossy()).await?
        {
            let message = format!(
                "pool {name} is on it; take it out of its folder, or give the pool another"
            );
            return Ok(Some(Reason::SharedStorage.wait(message)));
        }
    }
    for other in agent.other_volumes.on(client, node).await? {
        let Some(path) = other.path_on(node) else { continue };
        let leads_here = Path::new(path).starts_with(&disk.path)
            || super::local_path::is_around(agent, view, path)
            || (other.spec.node_affinity.is_some() && reaches(path).await?);
        if !leads_here {
            continue;
        }
        // It may have gone or been taken over since the list.
        let now = client.get::<Pointer>("", other.name()).await?;
        if now.is_some_and(|it| {
            it.metadata.label(names::NODE).is_none() && it.path_on(node) == Some(path)
        }) {
            return Ok(Some(Reason::PathTaken.wait(format!(
                "PV {} leads to this disk too, by {path:?}, and may hold a claim's data; take the disk out of its \
                 folder, or see whether that PV is still needed with: holystone why pv/{0}",
                other.name()
            ))));
        }
    }
    Ok(None)
}

/// The name of a PV that no agent looks after, and that leads to this device.
pub(super) async fn leading_to(agent: &Agent, device: &DiskSpec) -> Result<Option<String>, Error> {
    let node = agent.caches.node();
    for other in agent.other_volumes.on(&agent.context.client, node.as_deref()).await? {
        if let Some(path) = other.path_on(node.as_deref())
            && agent.host.reaches(path, device).await?
        {
            return Ok(Some(other.key()));
        }
    }
    Ok(None)
}
