//! The agent's part in a `VolumeMove`: it sends the old volumes, or receives the new ones. The controller does the rest.

mod carrier;
mod receive;
mod send;
mod volume;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use holystone_api::Object;
use holystone_api::moves::{Pass, VolumeMove};
use holystone_runtime::Cache;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Notify;

pub use self::carrier::Carrier;
pub(super) use self::carrier::Network;
pub use self::volume::OwnVolume;
use super::Agent;

pub type Failure = Box<dyn std::error::Error + Send + Sync>;

const RETRY: Duration = Duration::from_secs(3);
/// For a handshake, and for each message before the data.
const PATIENCE: Duration = Duration::from_secs(60);

/// What the target's agent asks for first on each connection.
#[derive(Deserialize, Serialize)]
struct Request {
    /// The old PV.
    volume: String,
    pass: Pass,
}

#[derive(Deserialize, Serialize)]
enum Answer {
    Ready,
    /// A pod has yet to let go of the volume.
    Busy(String),
    Refused(String),
}

/// One move, as a task of this agent follows it.
struct Task<'a, C> {
    agent: &'a Agent,
    carrier: &'a C,
    moves: Cache<VolumeMove>,
    changes: &'a Notify,
    name: String,
    uid: String,
}

/// Never returns.
pub(super) async fn take_part(agent: &Agent, carrier: Option<impl Carrier>) {
    let Some(carrier) = &carrier else { return std::future::pending().await };
    let (moves, changes) = (agent.context.cache::<VolumeMove>(), Arc::new(Notify::new()));
    let (notify, changes) = (changes.clone(), &*changes);
    moves.on_change(move |_, _| notify.notify_waiters());
    moves.synced().await;
    // A second agent on the node does not get that far, and so cannot report for the first.
    while agent.scanned.lock().is_none() {
        agent.context.client.clock.sleep(RETRY / 3).await;
    }
    let (node, mut running, mut tasks) =
        (&agent.settings.node_name, BTreeSet::new(), FuturesUnordered::new());
    loop {
        let changed = changes.notified();
        for each in moves.all().unwrap_or_default() {
            let (status, uid) = (&each.status, &each.metadata.uid);
            let sends = status.source_node == *node && status.stage.involves_agents();
            let receives = status.target_node == *node
                && (status.stage.involves_agents() || status.target.is_writing);
            for (is_source, is_due) in [(true, sends), (false, receives)] {
                if is_due && running.insert((uid.clone(), is_source)) {
                    let task = Task {
                        agent,
                        carrier,
                        moves: moves.clone(),
                        changes,
                        name: each.name().to_owned(),
                        uid: uid.clone(),
                    };
                    tasks.push(task.run(is_source).boxed_local());
                }
            }
        }
        tokio::select! {
            biased;
            () = changed => {}
            Some(ended) = tasks.next() => drop(running.remove(&ended)),
        }
    }
}

impl<C: Carrier> Task<'_, C> {
    async fn run(self, is_source: bool) -> (String, bool) {
        let result =
            if is_source { send::serve(&self).await } else { receive::follow(&self).await };
        if let Err(error) = result {
            tracing::warn!("VolumeMove {}: {error}", self.name);
        }
        // Also lets the cache catch up.
        self.sleep(RETRY).await;
        (self.uid, is_source)
    }

    async fn read(&self) -> Result<Option<VolumeMove>, Failure> {
        let found = self.agent.context.client.get::<VolumeMove>("", &self.name).await?;
        Ok(found.filter(|it| it.metadata.uid == self.uid))
    }

    fn cached(&self) -> Option<Arc<VolumeMove>> {
        self.moves.get(&self.name).ok()?.filter(|it| it.metadata.uid == self.uid)
    }

    /// Or until the move is gone.
    async fn until(&self, condition: impl Fn(&VolumeMove) -> bool) {
        loop {
            let changed = self.changes.notified();
            if self.cached().is_none_or(|it| condition(&it)) {
                return;
            }
            changed.await;
        }
    }

    async fn sleep(&self, duration: Duration) {
        self.agent.context.client.clock.sleep(duration).await;
    }

    /// `None` if it takes longer.
    async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            result = work => Some(result),
            () = self.sleep(limit) => None,
        }
    }

    async fn say(
        &self,
        connection: &mut C::Connection,
        message: &impl Serialize,
    ) -> Result<(), Failure> {
        let bytes = serde_json::to_vec(message)?;
        connection.write_u16(bytes.len().try_into()?).await?;
        connection.write_all(&bytes).await?;
        Ok(connection.flush().await?)
    }

    async fn hear<T: DeserializeOwned>(
        &self,
        connection: &mut C::Connection,
    ) -> Result<T, Failure> {
        let read = async {
            let mut bytes = vec![0; connection.read_u16().await?.into()];
            connection.read_exact(&mut bytes).await.map(|_| bytes)
        };
        Ok(serde_json::from_slice(
            &self.within(PATIENCE, read).await.ok_or("it does not answer")??,
        )?)
    }
}
