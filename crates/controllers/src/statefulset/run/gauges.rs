//! How many sets wait, and for what.

use holystone_api::kubernetes::true_condition;
use holystone_runtime::{Cache, Context};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use crate::statefulset::{Reason, StatefulSet, WAITING};

pub fn count_waiting_sets(context: &Context, sets: &Cache<StatefulSet>) {
    let waiting = context.client.metrics().register(
        "holystone_statefulsets_waiting",
        "StatefulSets that have the Waiting condition",
        Family::<[(&'static str, &'static str); 1], Gauge>::default(),
    );
    let reasons = Reason::ALL.into_iter().chain([Reason::INVALID_ANNOTATION]);
    let gauges: Vec<_> =
        reasons.map(|name| (name, waiting.get_or_create_owned(&[("reason", name)]))).collect();
    sets.on_change(move |old, new| {
        for (set, change) in [(old, -1), (new, 1)] {
            let condition = set.and_then(|set| true_condition(&set.status.conditions, WAITING));
            let reason = condition.map(|condition| condition.reason.as_str());
            if let Some((_, gauge)) = gauges.iter().find(|(name, _)| reason == Some(name)) {
                gauge.inc_by(change);
            }
        }
    });
}
