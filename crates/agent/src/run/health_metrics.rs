//! Each disk's wear, temperature and errors, as the last scan read them.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;

use holystone_erase::Health;
use holystone_runtime::Metrics;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use crate::host::scan::Scan;

type Gauges = Family<[(&'static str, String); 2], Gauge<f64, AtomicU64>>;
type Reading = fn(&Health) -> Option<f64>;

const ZERO_CELSIUS: f64 = 273.0;
const SERIES: [(&str, &str, Reading); 5] = [
    ("wear_ratio", "The part of an NVMe drive's rated life that is used", |it| {
        Some(f64::from(it.drive?.percent_used) / 100.0)
    }),
    ("spare_ratio", "The part of an NVMe drive's spare blocks that is left", |it| {
        Some(f64::from(it.drive?.percent_spare) / 100.0)
    }),
    ("temperature_celsius", "An NVMe drive's temperature", |it| {
        Some(f64::from(it.drive?.kelvin) - ZERO_CELSIUS)
    }),
    ("media_errors", "Reads and writes that an NVMe drive could not complete", |it| {
        Some(it.drive?.media_errors as f64)
    }),
    ("filesystem_errors", "Errors that ext4 has met since its last fsck", |it| {
        Some(it.filesystem_errors? as f64)
    }),
];

pub struct HealthMetrics([(Gauges, Reading); 5]);

impl HealthMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        Self(SERIES.map(|(name, help, read)| {
            (metrics.register(&format!("holystone_disk_{name}"), help, Gauges::default()), read)
        }))
    }

    /// `health` is by the entry's `agent_path`.
    pub fn show(&self, scan: &Scan, health: &HashMap<String, Health>) {
        for (gauges, read) in &self.0 {
            gauges.clear();
            for entry in &scan.entries {
                let disk = scan.details.owners.get(&entry.agent_path);
                if let Some((disk, value)) = disk.zip(health.get(&entry.agent_path).and_then(read))
                {
                    let labels = [
                        ("class", entry.class.escape_default().to_string()),
                        ("disk", disk.clone()),
                    ];
                    gauges.get_or_create(&labels).set(value);
                }
            }
        }
    }
}
