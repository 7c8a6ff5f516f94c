//! Tells a pod that recovery has deleted its claim. Only a StatefulSet makes a claim again by itself.

use holystone_api::kubernetes::{Pod, Volume};
use holystone_api::names::ABANDONED;
use holystone_api::{Event, Object, key};
use holystone_runtime::Context;

use super::caches::Caches;
use crate::statefulset::POD_NAME_LABEL;

pub(super) fn listen(context: &Context, caches: &Caches) {
    let abandoned_by_claim = caches.volumes.index(|volume: &Volume| {
        let claim = volume.claim().filter(|_| volume.metadata.annotation(ABANDONED).is_some());
        claim.map(|claim| claim.key()).into_iter().collect()
    });
    let (events, claims) = (context.events.clone(), caches.claims.clone());
    let tell = move |pod: &Pod| {
        if pod.metadata.label(POD_NAME_LABEL).is_some() || pod.metadata.is_terminating() {
            return;
        }
        for name in pod.claim_names() {
            let claim = key(&pod.metadata.namespace, name);
            let volumes = abandoned_by_claim.find(&claim).unwrap_or_default();
            if let (Some(volume), Ok(None)) = (volumes.first(), claims.get(&claim)) {
                let message = format!(
                    "claim {name} was deleted because its volume {} is lost; the pod stays Pending until the claim \
                     is created again, which gives it an empty volume",
                    volume.name()
                );
                events.publish_if_changed(Event::warning(pod, "ClaimDeleted", message));
            }
        }
    };
    let (tell_users, pods_by_claim) = (tell.clone(), caches.pods_by_claim.clone());
    caches.claims.on_later_change(move |old, new| {
        if let (Some(gone), None) = (old, new) {
            pods_by_claim.find(&gone.key()).iter().flatten().for_each(|pod| tell_users(pod));
        }
    });
    caches.pods.on_change(move |_, new| new.into_iter().for_each(&tell));
}
