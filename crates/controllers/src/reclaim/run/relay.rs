//! Repeats a recycler pod's events on its PV, where an admin looks and where they outlive the pod.

use std::sync::Arc;

use holystone_api::kubernetes::ClaimRef;
use holystone_api::{Event, Meta, key, names, object};
use serde::Deserialize;

use super::Reclaimer;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodEvent {
    metadata: Meta,
    pub involved_object: ClaimRef,
    r#type: String,
    pub reason: String,
    pub message: String,
}
object!(PodEvent, "v1", "Event", "events");

impl PodEvent {
    pub fn is_warning(&self) -> bool {
        self.r#type == "Warning"
    }
}

pub(super) fn listen(reclaimer: &Arc<Reclaimer>) {
    let listener = reclaimer.clone();
    reclaimer.pod_events.on_change(move |old, new| {
        if new.is_some_and(|new| new.is_warning() && listener.is_inspection(&new.involved_object)) {
            listener.wake_inspections();
        }
        let news = new.filter(|new| old.is_none_or(|old| old.message != new.message));
        if let Some(event) = news.and_then(|event| listener.relayed(event)) {
            listener.context.events.publish(event);
        }
    });
}

impl Reclaimer {
    fn is_inspection(&self, pod: &ClaimRef) -> bool {
        let pod = self.pods.get(&pod.key()).ok().flatten();
        pod.is_some_and(|pod| pod.metadata.annotation(names::INSPECTS).is_some())
    }

    fn relayed(&self, event: &PodEvent) -> Option<Event> {
        let about = &event.involved_object;
        let pod = self
            .pods
            .get(&key(&about.namespace, &about.name))
            .ok()?
            .filter(|pod| pod.metadata.uid == about.uid)?;
        let volume = self.volumes.get(pod.metadata.annotation(names::RECYCLES)?).ok()??;
        let message = format!("{}: {}", event.reason, event.message);
        Some(Event {
            warning: event.is_warning(),
            ..Event::normal(&*volume, "RecyclerPod", message)
        })
    }
}
