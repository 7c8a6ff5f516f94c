//! Follows one namespace by watches, which also give the order of creations and deletions.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow, bail};
use futures::TryStreamExt;
use kube::api::{WatchEvent, WatchParams};
use serde_json::Value;
use tokio::task::JoinSet;

use super::snapshot::{CLAIMS, PODS, REVISIONS, SETS, Snapshot, version};
use crate::common::text;
use crate::fixture::Db;

const RESOURCES: [(&str, &str); 4] =
    [("api/v1", PODS), ("api/v1", CLAIMS), ("apis/apps/v1", REVISIONS), ("apis/apps/v1", SETS)];

pub struct Mirror {
    state: Arc<Mutex<Snapshot>>,
    _watches: JoinSet<()>,
}

impl Mirror {
    /// The namespace must still be empty.
    pub async fn start(db: &Db) -> Result<Self> {
        let (state, mut watches) = (Arc::<Mutex<Snapshot>>::default(), JoinSet::new());
        for (group, resource) in RESOURCES {
            let path = format!("/{group}/namespaces/{}/{resource}", db.namespace);
            let mut from =
                text(&db.cluster.get(&path).await?["metadata"]["resourceVersion"]).to_owned();
            let (client, state) = (db.cluster.client(), state.clone());
            watches.spawn(async move {
                // A watch that ends goes on where it was. If it cannot, the comparison with the live state fails.
                while follow(&client, &path, resource, &mut from, &state).await.is_ok() {}
            });
        }
        Ok(Self { state, _watches: watches })
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.state.lock().map_err(|_| anyhow!("a watch panicked"))?.clone())
    }
}

/// What [`Snapshot::versions`] is when the mirror is up to date.
pub async fn live_versions(db: &Db) -> Result<BTreeSet<u64>> {
    let mut versions = BTreeSet::new();
    for (group, resource) in RESOURCES {
        let list =
            db.cluster.get(&format!("/{group}/namespaces/{}/{resource}", db.namespace)).await?;
        versions.extend(list["items"].as_array().into_iter().flatten().map(version));
    }
    Ok(versions)
}

async fn follow(
    client: &kube::Client,
    path: &str,
    resource: &'static str,
    from: &mut String,
    state: &Mutex<Snapshot>,
) -> Result<()> {
    let request = kube::core::Request::new(path).watch(&WatchParams::default(), from)?;
    let mut events = std::pin::pin!(client.request_events::<Value>(request).await?);
    while let Some(event) = events.try_next().await? {
        let (object, gone) = match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, false),
            WatchEvent::Deleted(object) => (object, true),
            WatchEvent::Bookmark(_) => continue,
            WatchEvent::Error(status) => bail!("{status:?}"),
        };
        *from = version(&object).to_string();
        state.lock().map_err(|_| anyhow!("a watch panicked"))?.observe(resource, object, gone);
    }
    Ok(())
}
