//! Recovery's metrics, and the node-cleanup controller's under their own names.

use holystone_api::kubernetes::{Claim, Phase, Volume};
use holystone_api::names::{LOST_SINCE, RECOVERY_HALTED};
use holystone_api::{Object, Operation, Write};
use holystone_runtime::{Cache, Metrics};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

type ByPhase = Family<[(&'static str, &'static str); 1], Counter>;

pub(super) struct Deletions {
    volumes: ByPhase,
    volume_failures: ByPhase,
    claims: Counter,
    claim_failures: Counter,
}

impl Deletions {
    pub fn register(metrics: &Metrics) -> Self {
        let name = |name| format!("local_volume_node_cleanup_{name}");
        let by_phase = |suffix, help| metrics.register(&name(suffix), help, ByPhase::default());
        let plain = |suffix, help| metrics.register(&name(suffix), help, Counter::default());
        Self {
            volumes: by_phase("persistentvolume_delete", "PVs of lost nodes that were deleted"),
            volume_failures: by_phase(
                "persistentvolume_delete_failed",
                "Failed attempts to delete one",
            ),
            claims: plain(
                "persistentvolumeclaim_delete",
                "Claims that were deleted to be replaced",
            ),
            claim_failures: plain(
                "persistentvolumeclaim_delete_failed",
                "Failed attempts to delete one",
            ),
        }
    }

    /// `phase` is that of the PV that the plan was made for.
    pub fn count(&self, write: &Write, phase: Option<Phase>, succeeded: bool) {
        if !matches!(write.operation, Operation::Delete(_)) {
            return;
        }
        if write.target.kind == Claim::KIND {
            (if succeeded { &self.claims } else { &self.claim_failures }).inc();
        } else if let Some(phase) = phase
            && write.target.kind == Volume::KIND
        {
            let family = if succeeded { &self.volumes } else { &self.volume_failures };
            family.get_or_create(&[("phase", phase_name(phase))]).inc();
        }
    }
}

fn phase_name(phase: Phase) -> &'static str {
    match phase {
        Phase::Pending => "Pending",
        Phase::Available => "Available",
        Phase::Bound => "Bound",
        Phase::Released => "Released",
        Phase::Failed => "Failed",
    }
}

pub(super) fn count_marked_volumes(metrics: &Metrics, volumes: &Cache<Volume>) {
    let gauges = [
        (LOST_SINCE, "holystone_recovery_lost_volumes", "Bound volumes that opted in and are lost"),
        (
            RECOVERY_HALTED,
            "holystone_recovery_halted_volumes",
            "Bound volumes whose recovery waits for an admin",
        ),
    ];
    for (mark, name, help) in gauges {
        let gauge: Gauge = metrics.register(name, help, Gauge::default());
        let marked = move |volume: &Volume| {
            volume.status.phase == Phase::Bound && volume.metadata.annotation(mark).is_some()
        };
        volumes.on_change(move |old, new| {
            gauge.inc_by(i64::from(new.is_some_and(marked)) - i64::from(old.is_some_and(marked)));
        });
    }
}
