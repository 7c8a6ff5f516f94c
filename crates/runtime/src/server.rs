//! The HTTP listener for metrics and probes.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

use crate::{Health, Metrics};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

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
    tokio::spawn(accept(listener, routes));
    Ok(())
}

async fn accept(listener: TcpListener, routes: Routes) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let routes = routes.clone();
        let service = service_fn(move |request: Request<_>| {
            std::future::ready(Ok::<_, Infallible>(routes.answer(request.uri().path())))
        });
        tokio::spawn(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service),
        );
    }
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
