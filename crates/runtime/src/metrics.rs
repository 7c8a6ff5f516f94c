//! The process's metrics registry, with the series that every component serves.

use std::sync::Arc;
use std::time::Duration;

use holystone_api::Kind;
use parking_lot::Mutex;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::Error;

/// Label values are static, which keeps their number bounded.
type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Clone)]
pub struct Metrics {
    registry: Arc<Mutex<Registry>>,
    requests: Family<Labels<3>, Counter>,
    request_seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    queue_depth: Family<Labels<1>, Gauge>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let metrics = Self {
            registry: Arc::default(),
            requests: Family::default(),
            request_seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.002, 4.0, 8))
            }),
            queue_depth: Family::default(),
        };
        metrics.start_afresh();
        metrics
    }

    /// Leaves only the series that every component serves.
    pub(crate) fn start_afresh(&self) {
        *self.registry.lock() = Registry::default();
        self.queue_depth.clear();
        self.register(
            "holystone_api_requests",
            "Requests to the API server",
            self.requests.clone(),
        );
        self.register(
            "holystone_api_request_duration_seconds",
            "Time until the API server answered",
            self.request_seconds.clone(),
        );
        self.register(
            "holystone_queue_depth",
            "Objects that wait for a worker",
            self.queue_depth.clone(),
        );
    }

    /// A counter's name is given without `_total`.
    pub fn register<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        self.registry.lock().register(name, help, metric.clone());
        metric
    }

    /// In the OpenMetrics text format.
    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        encode(&mut text, &self.registry.lock())?;
        Ok(text)
    }

    pub(crate) fn queue_depth(&self, queue: &'static str) -> Gauge {
        self.queue_depth.get_or_create_owned(&[("queue", queue)])
    }

    pub(crate) fn count_request(
        &self,
        verb: &'static str,
        kind: &Kind,
        error: Option<&Error>,
        took: Duration,
    ) {
        let result = match error {
            None => "ok",
            Some(error) if error.is_stale() => "stale",
            Some(error) if error.code() == Some(429) => "throttled",
            Some(error) if error.is_refusal() => "refused",
            Some(Error::Timeout { .. }) => "timeout",
            Some(_) => "error",
        };
        self.requests
            .get_or_create(&[("verb", verb), ("resource", kind.plural), ("result", result)])
            .inc();
        self.request_seconds.get_or_create(&[("verb", verb)]).observe(took.as_secs_f64());
    }
}
