//! Loopback ports: finding free ones, reading from them, and joining them across network
//! namespaces.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpSocket;
use tokio_util::sync::CancellationToken;

use crate::namespaces::Namespaces;

/// Above Kubernetes' own ports, and below those that the kernel gives to outgoing connections.
const PORTS: Range<u16> = 20000..30000;
const HTTP_TIMEOUT: Duration = Duration::from_secs(30);

/// A free port that no other lab on this machine will pick while this value lives.
pub(crate) struct Port {
    pub number: u16,
    _claim: UnixDatagram,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let claim = |number| {
            // An abstract socket is a machine-wide lock that needs no file and ends with its
            // process.
            let name =
                net::SocketAddr::from_abstract_name(format!("holystone-lab-port-{number}")).ok()?;
            let _claim = UnixDatagram::bind_addr(&name).ok()?;
            // Not tested by listening: a child forked meanwhile would hold the port until its exec.
            let probe = TcpSocket::new_v4().ok()?;
            probe.set_reuseaddr(true).ok()?;
            probe.bind(loopback(number)).ok()?;
            Some(Self { number, _claim })
        };
        // Each process starts elsewhere, so that a port is not reused right after its last owner's
        // end.
        let start = std::process::id() as usize * 61 % PORTS.len();
        PORTS
            .cycle()
            .skip(start)
            .take(PORTS.len())
            .find_map(claim)
            .context("no free port on loopback")
    }
}

/// A port that is free on the host's loopback and on every node's, reserved until this process
/// ends.
pub fn free_port() -> Result<u16> {
    let port = Port::reserve()?;
    let number = port.number;
    std::mem::forget(port);
    Ok(number)
}

/// The answer to an HTTP request.
#[derive(Clone, Debug)]
pub struct HttpResponse {
    /// The status code.
    pub status: u16,
    /// The body.
    pub body: String,
}

/// GETs `path` from a port on the host's loopback. [`Node::http_get`](crate::Node::http_get)
/// reaches a node's.
pub async fn http_get(port: u16, path: &str) -> Result<HttpResponse> {
    Endpoint { namespaces: None, address: loopback(port) }.http_get(path).await
}

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// An address on the host, or in other namespaces.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub namespaces: Option<Arc<Namespaces>>,
    pub address: SocketAddr,
}

impl Endpoint {
    pub fn listen(&self) -> Result<tokio::net::TcpListener> {
        let listener = self.in_network(|| Ok(TcpListener::bind(self.address)?))?;
        listener.set_nonblocking(true)?;
        Ok(tokio::net::TcpListener::from_std(listener)?)
    }

    /// Passes connections to this endpoint on to `target`, until `stop` is cancelled.
    pub fn forward_to(&self, target: Endpoint, stop: &CancellationToken) -> Result<()> {
        serve(self.listen()?, stop, move |mut incoming| {
            let target = target.clone();
            async move {
                let mut outgoing =
                    target.in_network(|| Ok(TcpSocket::new_v4()?))?.connect(target.address).await?;
                outgoing.set_nodelay(true)?;
                tokio::io::copy_bidirectional_with_sizes(
                    &mut incoming,
                    &mut outgoing,
                    1 << 16,
                    1 << 16,
                )
                .await?;
                Ok(())
            }
        });
        Ok(())
    }

    pub async fn http_get(self, path: &str) -> Result<HttpResponse> {
        let url = format!("http://{}{path}", self.address);
        let get = move || {
            let config = ureq::config::Config::builder()
                .proxy(None)
                .max_redirects(0)
                .http_status_as_error(false);
            let agent = config.timeout_global(Some(HTTP_TIMEOUT)).build().new_agent();
            let mut response = agent.get(&url).call().with_context(|| format!("GET {url}"))?;
            Ok(HttpResponse {
                status: response.status().as_u16(),
                body: response.body_mut().read_to_string()?,
            })
        };
        tokio::task::spawn_blocking(move || self.in_network(get)).await?
    }

    fn in_network<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        match &self.namespaces {
            Some(namespaces) => namespaces.in_network(work),
            None => work(),
        }
    }
}

/// Handles each connection in a task of its own, until `stop` is cancelled. An error closes only
/// that connection.
pub(crate) fn serve<F>(
    listener: tokio::net::TcpListener,
    stop: &CancellationToken,
    handle: impl Fn(tokio::net::TcpStream) -> F + Send + 'static,
) where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let stop = stop.clone();
    tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
        while let Ok((stream, _)) = listener.accept().await {
            // Nagle's algorithm would add 40 ms to the latencies that benchmarks measure.
            let _ = stream.set_nodelay(true);
            tokio::spawn(stop.clone().run_until_cancelled_owned(handle(stream)));
        }
    }));
}
