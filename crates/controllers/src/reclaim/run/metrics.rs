//! The controller's metrics. Their labels are the reasons of its events and waits, a fixed set.

use std::collections::HashMap;

use holystone_api::{Event, Wait};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

type Reason = [(&'static str, String); 1];

pub(super) struct Metrics {
    steps: Family<Reason, Counter>,
    waiting: Family<Reason, Gauge>,
    reason_by_volume: Mutex<HashMap<String, Reason>>,
}

impl Metrics {
    pub fn register(registry: &holystone_runtime::Metrics) -> Self {
        Self {
            steps: registry.register(
                "holystone_reclaim_steps",
                "Erasures begun, failed and finished, and hand-backs",
                Family::default(),
            ),
            waiting: registry.register(
                "holystone_reclaim_waiting_volumes",
                "Volumes by what they wait for",
                Family::default(),
            ),
            reason_by_volume: Mutex::default(),
        }
    }

    pub fn count(&self, step: &Event) {
        self.steps.get_or_create(&[("reason", step.reason.clone())]).inc();
    }

    pub fn note_wait(&self, volume: &str, wait: Option<&Wait>) {
        let mut reasons = self.reason_by_volume.lock();
        if let Some(old) = reasons.remove(volume) {
            self.waiting.get_or_create(&old).dec();
        }
        if let Some(wait) = wait {
            let reason = [("reason", wait.reason.clone())];
            self.waiting.get_or_create(&reason).inc();
            reasons.insert(volume.to_owned(), reason);
        }
    }
}
