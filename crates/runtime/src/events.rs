//! Publishes Kubernetes Events in the background, so that a slow or refused one never holds up the work.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use holystone_api::{Event, Kind, Reference, Write, names};
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use crate::simulation::Link;
use crate::{Client, Error};

const EVENT: Kind = Kind { api_version: "v1", name: "Event", plural: "events" };
const QUEUE_LENGTH: usize = 1024;
const MESSAGE_LIMIT: usize = 1024;
/// Per object and reason: a burst, then one event per refill period.
const BURST: f64 = 25.0;
const REFILL: Duration = Duration::from_secs(30);
/// The API server's default lifetime of an event.
const MEMORY: Duration = Duration::from_secs(3600);
const REMEMBERED: usize = 4096;

enum Request {
    Publish { event: Event, only_if_changed: bool },
    Flush(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Events(mpsc::Sender<Request>);

impl Events {
    /// `source` is the component that `kubectl describe` shows them as coming from.
    pub fn start(client: &Client, source: &str) -> Self {
        let (sender, requests) = mpsc::channel(QUEUE_LENGTH);
        let publisher = Publisher {
            client: client.with_own_limit(1),
            source: source.into(),
            recent: HashMap::new(),
        };
        if let Link::Network(_) = client.link {
            tokio::spawn(publisher.run(requests));
        }
        Self(sender)
    }

    /// For something that happened.
    pub fn publish(&self, event: Event) {
        self.send(event, false);
    }

    /// For a state: nothing is sent if the object's last event with this reason said the same.
    pub fn publish_if_changed(&self, event: Event) {
        self.send(event, true);
    }

    /// Waits until everything published so far has been sent.
    pub async fn flush(&self) {
        let (done, wait) = oneshot::channel();
        if self.0.send(Request::Flush(done)).await.is_ok() {
            let _ = wait.await;
        }
    }

    fn send(&self, event: Event, only_if_changed: bool) {
        if self.0.try_send(Request::Publish { event, only_if_changed }).is_err() {
            tracing::debug!("the event queue is full; an event was dropped");
        }
    }
}

struct Publisher {
    client: Client,
    source: String,
    recent: HashMap<(Reference, String), Recent>,
}

struct Recent {
    message: String,
    at: Instant,
    allowance: f64,
}

impl Publisher {
    async fn run(mut self, mut requests: mpsc::Receiver<Request>) {
        while let Some(request) = requests.recv().await {
            match request {
                Request::Flush(done) => drop(done),
                Request::Publish { event, only_if_changed }
                    if self.admit(&event, only_if_changed) =>
                {
                    self.publish(event).await;
                }
                Request::Publish { .. } => {}
            }
        }
    }

    fn admit(&mut self, event: &Event, only_if_changed: bool) -> bool {
        if self.recent.len() >= REMEMBERED {
            let mut times: Vec<Instant> = self.recent.values().map(|recent| recent.at).collect();
            let median = *times.select_nth_unstable(REMEMBERED / 2).1;
            self.recent.retain(|_, recent| recent.at > median);
        }
        let key = (event.about.clone(), event.reason.clone());
        let last = self.recent.get(&key).filter(|last| last.at.elapsed() < MEMORY);
        let allowance = last.map_or(BURST, |last| {
            BURST.min(last.allowance + last.at.elapsed().div_duration_f64(REFILL))
        });
        if only_if_changed && last.is_some_and(|last| last.message == event.message) {
            return false;
        }
        log(event);
        if allowance < 1.0 {
            return false;
        }
        self.recent.insert(
            key,
            Recent {
                message: event.message.clone(),
                at: Instant::now(),
                allowance: allowance - 1.0,
            },
        );
        !self.client.is_dry_run()
    }

    async fn publish(&mut self, event: Event) {
        if let Err(error) = self.client.write(&self.creation(&event, Timestamp::now())).await {
            tracing::debug!("{error}");
            if !matches!(error, Error::Api { .. }) {
                self.recent.remove(&(event.about, event.reason));
            }
        }
    }

    fn creation(&self, Event { about, warning, reason, message }: &Event, now: Timestamp) -> Write {
        let namespace = if about.namespace.is_empty() { "default" } else { &about.namespace };
        let name = format!("{}.{:x}", names::shortened(&about.name, 200), now.as_nanosecond());
        let involved = json!({
            "apiVersion": about.kind.api_version,
            "kind": about.kind.name,
            "namespace": about.namespace,
            "name": about.name,
            "uid": about.uid,
        });
        let event = json!({
            "metadata": { "name": name, "namespace": namespace },
            "involvedObject": involved,
            "type": if *warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message[..message.floor_char_boundary(MESSAGE_LIMIT)],
            "source": { "component": self.source },
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        Write::create(&EVENT, event)
    }
}

fn log(Event { about, warning, reason, message }: &Event) {
    if *warning {
        tracing::warn!(reason, "{about}: {message}");
    } else {
        tracing::info!(reason, "{about}: {message}");
    }
}
