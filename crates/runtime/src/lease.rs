//! Leader election through a Lease. It saves duplicate work; safety rests on guarded writes alone.

use std::time::Duration;

use holystone_api::{Meta, Object, Write, object};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout_at};

use crate::{Client, Error};

#[derive(Clone, Deserialize)]
struct Lease {
    metadata: Meta,
    #[serde(default)]
    spec: LeaseSpec,
}
object!(Lease, "coordination.k8s.io/v1", "Lease", "leases");

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LeaseSpec {
    holder_identity: String,
    lease_duration_seconds: u64,
    lease_transitions: i32,
}

#[derive(Clone)]
pub struct Election {
    client: Client,
    namespace: String,
    name: String,
    identity: String,
    duration: Duration,
    /// The lease's version, and when it was first seen. Expiry is counted on this clock, never on another host's.
    observed: Option<(String, Instant)>,
}

#[derive(Debug, thiserror::Error)]
#[error("lost the lease {0}")]
pub struct Lost(String);

impl Election {
    pub fn new(client: &Client, namespace: &str, name: &str, duration: Duration) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "holystone".into());
        Self {
            client: client.with_own_limit(1),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            identity: format!("{host}_{:016x}", fastrand::u64(..)),
            duration: duration.max(Duration::from_secs(1)),
            observed: None,
        }
    }

    /// Waits to become the leader, then runs `work` until it ends or the lease cannot be kept. After a loss it can
    /// be called again.
    pub async fn lead<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Lost> {
        tracing::info!("waiting for the lease {}/{}", self.namespace, self.name);
        let acquired = self.next_hold().await;
        tracing::info!("leading as {}", self.identity);
        let from_thread = self.keep_from_own_thread(acquired);
        let kept = async {
            match from_thread.await {
                Ok(lost) => lost,
                // The thread could not start, and has logged why.
                Err(_) => self.keep(acquired).await,
            }
        };
        tokio::select! {
            biased;
            lost = kept => Err(lost),
            output = work => Ok(output),
        }
    }

    /// Lets another replica take over at once.
    pub async fn step_down(&self) -> Result<(), Error> {
        match self.read().await? {
            Some(lease) if lease.spec.holder_identity == self.identity => {
                let free = json!({ "spec": { "holderIdentity": "", "leaseDurationSeconds": 1 } });
                self.client.write(&Write::patch(&lease, free)).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    /// The work has one thread, and a long pass on it must not delay a renewal. Dropping the receiver ends the renewals.
    fn keep_from_own_thread(&self, acquired: Instant) -> oneshot::Receiver<Lost> {
        let ((mut sender, receiver), mut election) = (oneshot::channel(), self.clone());
        let renew = move || -> Result<(), Box<dyn std::error::Error>> {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            election.client = runtime.block_on(election.client.with_own_connections())?;
            runtime.block_on(async {
                tokio::select! {
                    biased;
                    () = sender.closed() => {}
                    lost = election.keep(acquired) => drop(sender.send(lost)),
                }
            });
            Ok(())
        };
        let warn = |error: &dyn std::fmt::Display| {
            tracing::warn!("the lease is renewed without a thread of its own: {error}")
        };
        let thread = std::thread::Builder::new().name("lease".into());
        if let Err(error) = thread.spawn(move || renew().unwrap_or_else(|error| warn(&error))) {
            warn(&error);
        }
        receiver
    }

    async fn keep(&mut self, mut held_since: Instant) -> Lost {
        loop {
            sleep(self.retry_period()).await;
            // Gives up well before a rival may take over.
            match timeout_at(held_since + self.duration * 2 / 3, self.next_hold()).await {
                Ok(renewed) => held_since = renewed,
                Err(_) => return Lost(holystone_api::key(&self.namespace, &self.name)),
            }
        }
    }

    /// Tries until the lease is taken or renewed, and returns when that try began.
    async fn next_hold(&mut self) -> Instant {
        loop {
            let began = Instant::now();
            match self.try_to_hold().await {
                Ok(true) => return began,
                Err(error) if error.code() != Some(409) => tracing::warn!("{error}"),
                _ => {}
            }
            sleep(self.retry_period().mul_f64(1.0 + fastrand::f64() / 5.0)).await;
        }
    }

    async fn try_to_hold(&mut self) -> Result<bool, Error> {
        let now = format!("{:.6}", jiff::Timestamp::now());
        let seconds = self.duration.as_secs_f64().ceil() as u64;
        let mut spec = json!({ "holderIdentity": self.identity, "leaseDurationSeconds": seconds, "renewTime": now });
        let write = match self.read().await? {
            Some(lease) if lease.spec.holder_identity == self.identity => {
                Write::patch(&lease, json!({ "spec": spec }))
            }
            Some(lease) if !self.is_free(&lease) => return Ok(false),
            Some(lease) => {
                spec["acquireTime"] = now.into();
                spec["leaseTransitions"] = lease.spec.lease_transitions.saturating_add(1).into();
                Write::patch(&lease, json!({ "spec": spec }))
            }
            None => {
                spec["acquireTime"] = now.into();
                let metadata = json!({ "namespace": self.namespace, "name": self.name });
                Write::create(Lease::KIND, json!({ "metadata": metadata, "spec": spec }))
            }
        };
        self.client.write(&write).await.map(|_| true)
    }

    fn is_free(&mut self, lease: &Lease) -> bool {
        let version = &lease.metadata.resource_version;
        self.observed.take_if(|(seen, _)| seen != version);
        let (_, since) = self.observed.get_or_insert_with(|| (version.clone(), Instant::now()));
        lease.spec.holder_identity.is_empty()
            || since.elapsed().as_secs() >= lease.spec.lease_duration_seconds
    }

    async fn read(&self) -> Result<Option<Lease>, Error> {
        self.client.get(&self.namespace, &self.name).await
    }

    fn retry_period(&self) -> Duration {
        self.duration * 2 / 15
    }
}
