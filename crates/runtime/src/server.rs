//! The HTTP listener for metrics and probes. Any pod can reach it, so all that a client can take up is bounded.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::{Health, Metrics};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const MAX_CONNECTIONS: usize = 64;
/// For a request's line and headers. It leaves room for a scraper's bearer token.
const MAX_HEAD_BYTES: usize = 16 * 1024;
/// For a connection's one request and its answer.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);

/// Listens on an address in Go's spelling, where `:8080` means every interface, and serves in the background.
/// An empty address turns the listener off.
pub async fn start(
    address: &str,
    metrics_path: &str,
    metrics: &Metrics,
    health: &Health,
) -> io::Result<()> {
    if address.is_empty() {
        return Ok(());
    }
    let listener = match address.strip_prefix(':') {
        Some(port) => TcpListener::bind(format!("[::]:{port}"))
            .await
            .or(TcpListener::bind(format!("0.0.0.0:{port}")).await),
        None => TcpListener::bind(address).await,
    };
    let listener = listener.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
    })?;
    tracing::info!("listening on {}", listener.local_addr()?);
    let routes = Routes {
        metrics_path: metrics_path.to_owned(),
        metrics: metrics.clone(),
        health: health.clone(),
    };
    tokio::spawn(accept(listener, routes, CONNECTION_LIFETIME));
    Ok(())
}

/// At the limit the oldest connection is closed. Refusing the newest would let idle clients fail the probes.
async fn accept(listener: TcpListener, routes: Routes, lifetime: Duration) {
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            close_oldest(&mut open).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            close_oldest(&mut open).await;
        }
        open.push_back(tokio::spawn(serve(stream, routes.clone(), lifetime)));
        // A request that has arrived is answered before a burst of connections can push it out.
        tokio::task::yield_now().await;
    }
}

async fn close_oldest(open: &mut VecDeque<JoinHandle<()>>) {
    if let Some(oldest) = open.pop_front() {
        oldest.abort();
        let _ = oldest.await;
    }
}

async fn serve(stream: TcpStream, routes: Routes, lifetime: Duration) {
    let service = service_fn(move |request: Request<_>| {
        std::future::ready(Ok::<_, Infallible>(routes.answer(request.uri().path())))
    });
    let exchange = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let _ = tokio::time::timeout(lifetime, exchange).await;
}

#[derive(Clone)]
struct Routes {
    metrics_path: String,
    metrics: Metrics,
    health: Health,
}

impl Routes {
    fn answer(&self, path: &str) -> Response<String> {
        let probe = |result: Result<(), String>| {
            ("text/plain; charset=utf-8", result.map(|()| "ok".to_owned()))
        };
        let (content_type, result) = match path {
            _ if path == self.metrics_path => {
                (OPEN_METRICS, self.metrics.render().map_err(|error| error.to_string()))
            }
            "/ready" | "/ready/DiscovererReadyzCheck" => probe(self.health.ready()),
            "/healthz" => probe(self.health.alive()),
            _ => return response(StatusCode::NOT_FOUND, "text/plain", "not found".to_owned()),
        };
        match result {
            Ok(body) => response(StatusCode::OK, content_type, body),
            Err(problem) => response(StatusCode::INTERNAL_SERVER_ERROR, content_type, problem),
        }
    }
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const NEVER: Duration = Duration::from_secs(3600);
    const UNFINISHED: &str = "GET /healthz HTTP/1.1\r\nHost: a\r\n";

    async fn listen(lifetime: Duration) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (metrics, health) = (Metrics::new(), Health::default());
        let routes = Routes { metrics_path: "/metrics".into(), metrics, health };
        tokio::spawn(accept(listener, routes, lifetime));
        address
    }

    async fn send(address: SocketAddr, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect(address).await.unwrap();
        // The server may hang up before all is sent.
        let _ = stream.write_all(request.as_bytes()).await;
        stream
    }

    /// All that the server says before it closes or resets the connection.
    async fn answer(mut stream: TcpStream) -> String {
        let mut text = String::new();
        let closed = stream.read_to_string(&mut text);
        let _ = tokio::time::timeout(Duration::from_secs(60), closed).await.expect("it stays open");
        text
    }

    #[tokio::test]
    async fn the_oldest_connections_make_room_and_a_probe_is_answered() {
        let (address, mut held) = (listen(NEVER).await, Vec::new());
        for request in ["", UNFINISHED].repeat(2 * MAX_CONNECTIONS) {
            held.push(send(address, request).await);
        }
        let probe = answer(send(address, &format!("{UNFINISHED}\r\n")).await).await;
        assert!(probe.starts_with("HTTP/1.1 200") && probe.ends_with("ok"), "{probe}");
        for old in held.drain(..3 * MAX_CONNECTIONS) {
            assert_eq!(answer(old).await, "");
        }
    }

    #[tokio::test]
    async fn headers_are_limited_in_size() {
        let address = listen(NEVER).await;
        let padded = |bytes| format!("{UNFINISHED}Padding: {}", "x".repeat(bytes));
        let within = answer(send(address, &(padded(MAX_HEAD_BYTES / 2) + "\r\n\r\n")).await).await;
        assert!(within.starts_with("HTTP/1.1 200"), "{within}");
        let beyond = answer(send(address, &padded(2 * MAX_HEAD_BYTES)).await).await;
        assert!(beyond.is_empty() || beyond.starts_with("HTTP/1.1 431"), "{beyond}");
    }

    #[tokio::test]
    async fn a_silent_or_unfinished_request_runs_out_of_time() {
        let address = listen(Duration::from_millis(20)).await;
        for request in ["", UNFINISHED] {
            assert_eq!(answer(send(address, request).await).await, "");
        }
    }
}
