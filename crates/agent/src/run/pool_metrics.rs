//! Each pool's figures, as its `LocalPool` shows them.

use std::sync::Arc;

use holystone_api::pool::LocalPool;
use holystone_api::quantity;
use holystone_runtime::Metrics;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use crate::config::Pools;

type Gauges = Family<Vec<(&'static str, String)>, Gauge>;

pub struct PoolMetrics {
    bytes: Gauges,
    available: Gauges,
}

impl PoolMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        let gauges = |name, help| metrics.register(name, help, Gauges::default());
        Self {
            bytes: gauges(
                "holystone_pool_bytes",
                "A pool's space, by state: used, held, erasing or free",
            ),
            available: gauges("holystone_pool_available", "Whether a pool can make volumes"),
        }
    }

    pub fn show(&self, objects: &[Arc<LocalPool>], config: &Pools) {
        self.bytes.clear();
        self.available.clear();
        for object in objects.iter().filter(|object| config.contains_key(&object.spec.pool)) {
            let (pool, status) = (("pool", object.spec.pool.clone()), &object.status);
            self.available.get_or_create(&vec![pool.clone()]).set(status.waiting.is_none().into());
            for (state, size) in [
                ("used", &status.used),
                ("held", &status.held),
                ("erasing", &status.erasing),
                ("free", &status.free),
            ] {
                let bytes = quantity::parse(size).ok().and_then(|bytes| i64::try_from(bytes).ok());
                self.bytes
                    .get_or_create(&vec![pool.clone(), ("state", state.into())])
                    .set(bytes.unwrap_or(0));
            }
        }
    }
}
