//! The static provisioner's series, and Holystone's own.

use std::time::Duration;

use holystone_api::disk::{DiskKind, LocalDisk};
use holystone_api::reason::Reason;
use holystone_api::{Operation, Write, duration};
use holystone_runtime::{Cache, Metrics};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;

use crate::installation::Installation;
use crate::step::{Ended, View};

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

const SHORT_BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
/// Erasing a large disk takes hours.
const LONG_BUCKETS: [f64; 7] = [30.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0];
const UNHEALTHY: [Reason; 5] = [
    Reason::DiskFailing,
    Reason::DiskFull,
    Reason::DiskUnreadable,
    Reason::IdentityChanged,
    Reason::KeyMissing,
];
const CAPACITY_STEP_GIB: u64 = 500;

pub struct AgentMetrics {
    discoveries: Family<Labels, Counter>,
    discovery_seconds: Histograms,
    erasures: Family<Labels, Counter>,
    failed_erasures: Family<Labels, Counter>,
    erasure_seconds: Histograms,
    requests: Family<Labels, Counter>,
    failed_requests: Family<Labels, Counter>,
    request_seconds: Histograms,
    running: Gauge,
    succeeded: Gauge,
    failed: Gauge,
}

impl AgentMetrics {
    pub fn new(metrics: &Metrics, disks: &Cache<LocalDisk>, installation: &Installation) -> Self {
        let name = |rest: &str| format!("local_volume_provisioner_{rest}");
        let counters = |rest, help| metrics.register(&name(rest), help, Family::default());
        let gauge = |rest, help| metrics.register(&name(rest), help, Gauge::default());
        let histograms = |rest, help, new: fn() -> Histogram| {
            metrics.register(&name(rest), help, Histograms::new_with_constructor(new))
        };
        let (short, long) = (
            || Histogram::new(SHORT_BUCKETS),
            || Histogram::new(SHORT_BUCKETS.into_iter().chain(LONG_BUCKETS)),
        );
        // A series that is missing until its first count looks like a broken scrape.
        let from_zero = |family: Family<Labels, Counter>| {
            for (block, in_job) in [(false, false), (false, true), (true, false), (true, true)] {
                drop(family.get_or_create(&erasure_labels(block, in_job)));
            }
            family
        };
        follow_disks(
            metrics,
            disks,
            installation.clone(),
            &name("persistentvolume_capacity_bytes"),
        );
        Self {
            discoveries: counters("persistentvolume_discovery", "PVs published"),
            discovery_seconds: histograms(
                "persistentvolume_discovery_duration_seconds",
                "Time from a disk's last state to its PV",
                short,
            ),
            erasures: from_zero(counters("persistentvolume_delete", "Erasures that succeeded")),
            failed_erasures: from_zero(counters(
                "persistentvolume_delete_failed",
                "Attempts to erase that failed",
            )),
            erasure_seconds: histograms(
                "persistentvolume_delete_duration_seconds",
                "Time that an erasure took",
                long,
            ),
            requests: counters("apiserver_requests", "Requests to create or delete a PV"),
            failed_requests: counters(
                "apiserver_requests_failed",
                "Requests to create or delete a PV that failed",
            ),
            request_seconds: histograms(
                "apiserver_requests_duration_seconds",
                "Time to create or delete a PV",
                short,
            ),
            running: gauge("proctable_running", "Erasures running in the agent"),
            succeeded: gauge("proctable_succeeded", "Erasures in the agent that succeeded"),
            failed: gauge("proctable_failed", "Attempts to erase in the agent that failed"),
        }
    }

    pub fn count_running(&self, erasures: usize) {
        self.running.set(i64::try_from(erasures).unwrap_or(i64::MAX));
    }

    pub fn count_erasure(&self, view: &View, Ended { succeeded, in_job, took }: Ended) {
        let mut labels = erasure_labels(view.disk.spec.identity.kind == DiskKind::Device, in_job);
        let (counters, in_process) = if succeeded {
            (&self.erasures, &self.succeeded)
        } else {
            (&self.failed_erasures, &self.failed)
        };
        counters.get_or_create(&labels).inc();
        in_process.inc_by((!in_job).into());
        if succeeded {
            let steps = view.disk.status.size_bytes.unwrap_or(0).div_ceil(CAPACITY_STEP_GIB << 30);
            let command = view.entry().and_then(|(class, _)| class.cleaner_command.first());
            labels.push(("capacity", format!("{}G", steps * CAPACITY_STEP_GIB)));
            labels.push((
                "cleanup_command",
                command.map_or("/scripts/quick_reset.sh".into(), |command| {
                    command.escape_default().to_string()
                }),
            ));
            self.erasure_seconds.get_or_create(&labels).observe(took.as_secs_f64());
        }
    }

    pub fn count_volume_write(&self, view: &View, write: &Write, succeeded: bool, took: Duration) {
        let method = match write.operation {
            Operation::Create(_) => "create",
            Operation::Delete(_) => "delete",
            _ => return,
        };
        let labels = vec![("method", method.to_owned())];
        self.requests.get_or_create(&labels).inc();
        self.failed_requests.get_or_create(&labels).inc_by((!succeeded).into());
        self.request_seconds.get_or_create(&labels).observe(took.as_secs_f64());
        if method == "create" && succeeded {
            let labels = vec![mode(view.entry().is_some_and(|(class, _)| class.block))];
            let waited = view
                .disk
                .status
                .since
                .map_or(took, |since| duration::between(since, jiff::Timestamp::now()));
            self.discoveries.get_or_create(&labels).inc();
            self.discovery_seconds.get_or_create(&labels).observe(waited.as_secs_f64());
        }
    }
}

fn erasure_labels(block: bool, in_job: bool) -> Labels {
    vec![mode(block), ("type", if in_job { "job" } else { "process" }.into())]
}

fn mode(block: bool) -> (&'static str, String) {
    ("mode", if block { "Block" } else { "Filesystem" }.to_owned())
}

/// Each change of a disk takes its old share out of the gauges and puts its new one in.
fn follow_disks(
    metrics: &Metrics,
    disks: &Cache<LocalDisk>,
    installation: Installation,
    capacity_name: &str,
) {
    let gauges = |name, help| metrics.register(name, help, Family::<Labels, Gauge>::default());
    let capacity = gauges(capacity_name, "Size of all disks");
    let count = gauges("holystone_disks", "Disks, by class and state");
    let bytes = gauges("holystone_disk_bytes", "Size of the disks, by class and state");
    let unhealthy = gauges(
        "holystone_unhealthy_disks",
        "Disks that are failing, full, unreadable, not recognised or without their key",
    );
    let in_pools =
        gauges("holystone_pool_volumes", "The disks of a class that are volumes in pools");
    disks.on_change(move |old, new| {
        for (disk, sign) in old.map(|old| (old, -1)).into_iter().chain(new.map(|new| (new, 1))) {
            if installation.is_anothers(&disk.metadata) {
                continue;
            }
            let class = ("class", disk.spec.storage_class.escape_default().to_string());
            if disk.is_in_pool() {
                in_pools.get_or_create(&vec![class.clone()]).inc_by(sign);
            }
            for reason in UNHEALTHY {
                let applies = disk.status.waiting.as_ref().is_some_and(|it| it.kind() == reason);
                let labels = vec![class.clone(), ("reason", reason.to_string())];
                unhealthy.get_or_create(&labels).inc_by(sign * i64::from(applies));
            }
            let size = sign
                * disk.status.size_bytes.and_then(|size| i64::try_from(size).ok()).unwrap_or(0);
            let labels = vec![class, ("state", format!("{:?}", disk.status.state))];
            capacity
                .get_or_create(&vec![mode(disk.spec.identity.kind == DiskKind::Device)])
                .inc_by(size);
            count.get_or_create(&labels).inc_by(sign);
            bytes.get_or_create(&labels).inc_by(size);
        }
    });
}
