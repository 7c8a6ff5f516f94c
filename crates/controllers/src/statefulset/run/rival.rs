//! Detects another StatefulSet controller, and stops writing while that one is active.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holystone_api::{Event, Object};
use holystone_runtime::{Cache, Context, Next, Queue};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

use crate::statefulset::{Plan, StatefulSet, Status, Writer};

/// The API server takes it from the client's user agent.
const OWN_MANAGER: &str = "holystone";
const HEALTH_CHECK: &str = "sole StatefulSet controller";
/// Work that stays undone for this long, with no write by the other controller, shows that it has stopped.
const TAKEOVER_DELAY: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Rival(Arc<Shared>);

struct Shared {
    context: Context,
    sets: Cache<StatefulSet>,
    queue: Queue,
    stood_down: Gauge,
    /// While another controller is active: the sets that have needed work ever since its last write, and since when.
    neglected: Mutex<Option<HashMap<String, Instant>>>,
}

impl Rival {
    pub fn watch(context: &Context, sets: &Cache<StatefulSet>, queue: &Queue) -> Self {
        let stood_down = context.client.metrics().register(
            "holystone_statefulset_stood_down",
            "1 while another controller is writing StatefulSets",
            Gauge::default(),
        );
        let rival = Self(Arc::new(Shared {
            context: context.clone(),
            sets: sets.clone(),
            queue: queue.clone(),
            stood_down,
            neglected: Mutex::default(),
        }));
        let listener = rival.clone();
        sets.on_change(move |old, new| {
            if let Some((old, new)) = old.zip(new)
                && let Some(manager) = other_controller(old, new)
            {
                listener.stand_down(new, manager);
            }
        });
        rival
    }

    pub fn is_present(&self) -> bool {
        self.0.neglected.lock().is_some()
    }

    /// When to look at the set again, if it is the other controller's to work on.
    pub fn defer(&self, set: &StatefulSet, plan: &Plan) -> Option<Next> {
        let mut state = self.0.neglected.lock();
        let neglected = state.as_mut()?;
        if plan.stages.is_empty() && plan.status == set.status {
            neglected.remove(&set.key());
            return Some(Next::at(plan.wake_at));
        }
        let since = neglected.entry(set.key()).or_insert_with(Instant::now);
        if let Some(rest) = TAKEOVER_DELAY.checked_sub(since.elapsed()) {
            return Some(Next::After(rest));
        }
        *state = None;
        drop(state);
        self.resume(set);
        None
    }

    pub fn forget(&self, set_key: &str) {
        self.0.neglected.lock().as_mut().map(|neglected| neglected.remove(set_key));
    }

    fn stand_down(&self, set: &StatefulSet, manager: &str) {
        let Shared { context, stood_down, neglected, .. } = &*self.0;
        if neglected.lock().replace(HashMap::new()).is_some() {
            return;
        }
        let message = format!(
            "{manager} is also reconciling StatefulSets, so Holystone stands down; to let it take over, start kube-controller-manager with --controllers=*,-statefulset-controller"
        );
        stood_down.set(1);
        context.events.publish(Event::warning(set, "StoodDown", &message));
        context.health.report(HEALTH_CHECK, Err(message));
        // Check again later, in case the other controller does not do this work.
        self.wake_all();
    }

    fn resume(&self, set: &StatefulSet) {
        let Shared { context, stood_down, .. } = &*self.0;
        let message = "the other StatefulSet controller has stopped, so Holystone takes over";
        stood_down.set(0);
        context.events.publish(Event::normal(set, "TookOver", message));
        context.health.report(HEALTH_CHECK, Ok(()));
        self.wake_all();
    }

    fn wake_all(&self) {
        self.0.sets.all().into_iter().flatten().for_each(|set| self.0.queue.add(set.key()));
    }
}

/// Who, besides Holystone and an admin with kubectl, changed the part of the status that a controller keeps.
/// Comparing two versions needs no clock, and ignores what the stock controller wrote before it was switched off.
fn other_controller<'a>(old: &StatefulSet, new: &'a StatefulSet) -> Option<&'a str> {
    let kept = |set: &StatefulSet| Status { conditions: Vec::new(), ..set.status.clone() };
    if old.metadata.uid != new.metadata.uid || kept(old) == kept(new) {
        return None;
    }
    let is_other = |writer: &&Writer| {
        writer.subresource == "status"
            && writer.manager != OWN_MANAGER
            && !writer.manager.starts_with("kubectl")
            && !old.metadata.managed_fields.contains(writer)
    };
    new.metadata.managed_fields.iter().find(is_other).map(|writer| writer.manager.as_str())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn written(ready: i64, writers: &[(&str, &str, u8)]) -> StatefulSet {
        let entry = |(manager, subresource, second): &(&str, &str, u8)| {
            let time = format!("2026-01-01T00:00:0{second}Z");
            json!({ "manager": manager, "subresource": subresource, "time": time })
        };
        let metadata = json!({ "managedFields": writers.iter().map(entry).collect::<Vec<_>>() });
        serde_json::from_value(
            json!({ "metadata": metadata, "status": { "readyReplicas": ready } }),
        )
        .unwrap()
    }

    #[test]
    fn only_a_new_write_of_the_counts_by_another_controller_is_a_rival() {
        let stock = ("kube-controller-manager", "status", 1);
        let old = written(1, &[stock]);
        let later = ("kube-controller-manager", "status", 2);
        assert_eq!(other_controller(&old, &written(2, &[later])), Some("kube-controller-manager"));
        assert_eq!(
            other_controller(&old, &written(2, &[stock, ("k3s", "status", 2)])),
            Some("k3s")
        );
        for innocent in [
            written(2, &[stock, ("holystone", "status", 2)]),
            written(2, &[stock, ("kubectl-patch", "status", 2)]),
            written(2, &[stock, ("kube-controller-manager", "", 2)]),
            written(1, &[stock, ("adds-a-condition", "status", 2)]),
        ] {
            assert_eq!(other_controller(&old, &innocent), None);
        }
    }
}
