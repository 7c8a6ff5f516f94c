//! A proxy in front of the API server that logs requests and injects faults.

mod faults;
mod relay;
mod request;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio_util::sync::{CancellationToken, DropGuard};

use faults::{Effect, Rule};
pub use faults::{Fault, Moment, Stop};
use relay::Relay;
pub use request::{Match, Request};

use crate::cluster::credentials::{connect, write_kubeconfig};
use crate::network::{Endpoint, Port, loopback, serve};
use crate::{Cluster, lock};

/// A plain-HTTP proxy on loopback, from [`Cluster::proxy`]. It stops when dropped.
///
/// Give its [`kubeconfig`](Self::kubeconfig) to a process on the host or in a node. Pods cannot
/// reach it, and it does not carry `exec` or `port-forward`.
pub struct Proxy {
    relay: Arc<Relay>,
    kubeconfig: PathBuf,
    _stop: DropGuard,
}

impl Proxy {
    pub(crate) async fn start(
        cluster: &Cluster,
        identity: &Path,
        stop: CancellationToken,
    ) -> Result<Self> {
        let relay = Arc::new(Relay { upstream: connect(identity).await?, state: Mutex::default() });
        let port = Port::reserve()?;
        let address = loopback(port.number);
        let listener = Endpoint { namespaces: None, address }.listen()?;
        let proxy = Self {
            relay: relay.clone(),
            kubeconfig: cluster.temp_dir()?.join("kubeconfig"),
            _stop: stop.clone().drop_guard(),
        };
        write_kubeconfig(
            &proxy.kubeconfig,
            json!({"server": format!("http://{address}")}),
            json!({}),
        )?;
        cluster.share_port(port.number, &stop)?;
        // A client that outlives this proxy must not come to reach another, so the port stays
        // reserved.
        cluster.keep_reserved(port);
        serve(listener, &stop, move |stream| {
            let relay = relay.clone();
            let service = service_fn(move |request| relay.clone().handle(request));
            async move {
                Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service).await?)
            }
        });
        Ok(proxy)
    }

    /// The kubeconfig that leads through this proxy.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A client that goes through this proxy.
    pub async fn client(&self) -> Result<kube::Client> {
        connect(&self.kubeconfig).await
    }

    /// The matching requests so far, in the order of their arrival.
    pub fn requests(&self, which: &Match) -> Vec<Request> {
        lock(&self.relay.state)
            .log
            .iter()
            .filter(|request| which.matches(request))
            .cloned()
            .collect()
    }

    /// Stops the `nth` matching request from now, counted from 1, and every matching one after it.
    ///
    /// To crash a process between two writes: wait until the stop is reached, kill the process,
    /// then drop the stop.
    pub fn stop_at(&self, which: Match, nth: usize, moment: Moment) -> Stop {
        let resumed = CancellationToken::new();
        Stop {
            fault: self.add(which, Effect::Stop { nth, moment, resumed: resumed.clone() }),
            resumed,
        }
    }

    /// Answers matching requests with `status` in place of the API server. A 429 comes with
    /// `Retry-After: 1`.
    pub fn reject(&self, which: Match, status: u16) -> Fault {
        self.reject_times(which, status, usize::MAX)
    }

    /// Like [`reject`](Self::reject), for the next `times` matching requests only.
    pub fn reject_times(&self, which: Match, status: u16, times: usize) -> Fault {
        self.add(which, Effect::Reject { status, times })
    }

    /// Holds back the events of open and new watches of a plural, such as `pods`, so that the
    /// client's cache goes stale. They are delivered in order when the fault is dropped.
    pub fn hold_watches(&self, resource: &str) -> Fault {
        self.add(Match::watches().resource(resource), Effect::HoldEvents)
    }

    /// Breaks the open watches of a plural, with any events held back, and returns how many there
    /// were.
    pub fn cut_watches(&self, resource: &str) -> usize {
        let state = lock(&self.relay.state);
        let open = state
            .watches
            .iter()
            .filter(|(watch, cut)| watch.resource() == resource && !cut.is_cancelled());
        open.map(|(_, cut)| cut.cancel()).count()
    }

    fn add(&self, which: Match, effect: Effect) -> Fault {
        let (rule, fault) = Rule::new(which, effect);
        lock(&self.relay.state).rules.push(rule);
        fault
    }
}
