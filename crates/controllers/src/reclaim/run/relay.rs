//! Repeats a recycler pod's events on its PV, where an admin looks and where they outlive the pod.

use std::sync::Arc;

use holystone_api::kubernetes::ClaimRef;
use holystone_api::{Event, Meta, names, object};
use serde::Deserialize;

use super::Reclaimer;

/// A busy kubelet sends a short-lived pod's last events after the pod has gone.
const REMEMBERED_PODS: usize = 128;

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
        let Some(new) = new.filter(|new| old.is_none_or(|old| old.message != new.message)) else {
            return;
        };
        let Some(pod) = listener.pod_of(new) else { return };
        if new.is_warning() && pod.annotation(names::INSPECTS).is_some() {
            listener.wake_inspections();
        }
        if let Some(event) = listener.relayed(new, &pod) {
            listener.context.events.publish(event);
        }
    });
    let listener = reclaimer.clone();
    reclaimer.pods.on_change(move |old, new| {
        if let (Some(gone), None) = (old, new)
            && gone.metadata.annotation(names::RECYCLES).is_some()
        {
            let mut remembered = listener.gone_recyclers.lock();
            remembered.push_front(gone.metadata.clone());
            remembered.truncate(REMEMBERED_PODS);
        }
    });
}

impl Reclaimer {
    fn pod_of(&self, event: &PodEvent) -> Option<Meta> {
        let about = &event.involved_object;
        match self.pods.get(&about.key()).ok()? {
            Some(pod) if pod.metadata.uid == about.uid => Some(pod.metadata.clone()),
            _ => self.gone_recyclers.lock().iter().find(|gone| gone.uid == about.uid).cloned(),
        }
    }

    fn relayed(&self, event: &PodEvent, pod: &Meta) -> Option<Event> {
        let volume = |mark| self.volumes.get(pod.annotation(mark)?).ok()?;
        // An inspection pod matters as much while an erasure waits for it.
        let inspected =
            || volume(names::INSPECTS).filter(|it| it.release().is_some() && event.is_warning());
        let volume = volume(names::RECYCLES).or_else(inspected)?;
        let message = format!("{}: {}", event.reason, event.message);
        Some(Event {
            warning: event.is_warning(),
            ..Event::normal(&*volume, "RecyclerPod", message)
        })
    }
}
