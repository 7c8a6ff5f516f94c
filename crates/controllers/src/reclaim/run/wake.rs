//! Which volumes and claims are planned again after which change.

use std::sync::Arc;
use std::time::Duration;

use holystone_api::kubernetes::{Claim, Class, Node, Phase, Pod, Volume};
use holystone_api::{Meta, Object, names};

use super::{Reclaimer, is_running};
use crate::reclaim::claims::is_looking_for_volume;
use crate::reclaim::inspection::Inspection;
use crate::reclaim::nudge::{is_free, is_refused};
use crate::reclaim::plan::provisioner::copy_name;
use crate::reclaim::recycler::NAME_PREFIX;
use crate::reclaim::recycler_name;

pub(super) const RUNNING: &str = "running";
pub(super) const UNINSPECTED: &str = "uninspected";
const RELEASED: &str = "released";
const FAILED: &str = "failed";
/// One pruning serves a burst of records.
const PRUNING_DELAY: Duration = Duration::from_secs(2);

/// The index of volumes. As a rule a bound volume is in none of it, which keeps it small.
pub(super) fn volume_keys(volume: &Volume) -> Vec<String> {
    let mut keys = Vec::new();
    if let Some(claim) = volume.claim().filter(|_| volume.release().is_some()) {
        keys.extend([RELEASED.to_owned(), left_by(&claim.key())]);
    }
    if is_unbound(volume) {
        keys.push(unbound_in(&volume.spec.storage_class_name));
    }
    if volume.metadata.annotation(names::RECYCLING).is_some() {
        keys.push(recycler_name(volume.name()));
    }
    keys.extend((volume.status.phase == Phase::Failed).then(|| FAILED.to_owned()));
    keys.extend(is_running(volume).then(|| RUNNING.to_owned()));
    keys.extend(Inspection::wanted(volume).map(|_| UNINSPECTED.to_owned()));
    keys
}

pub(super) fn inspection_keys(pod: &Pod) -> Vec<String> {
    let meta = &pod.metadata;
    meta.annotation(names::INSPECTS).map(|_| meta.namespace.clone()).into_iter().collect()
}

fn is_unbound(volume: &Volume) -> bool {
    volume.status.phase != Phase::Bound
}

pub(super) fn unbound_in(class: &str) -> String {
    format!("class {class}")
}

pub(super) fn left_by(claim: &str) -> String {
    format!("claim {claim}")
}

pub(super) fn pending_class(claim: &Claim) -> Vec<String> {
    let class = || claim.spec.storage_class_name.clone().unwrap_or_default();
    is_looking_for_volume(claim).then(class).into_iter().collect()
}

pub(super) fn listen(reclaimer: &Arc<Reclaimer>) {
    fn to<T: 'static>(
        reclaimer: &Arc<Reclaimer>,
        handler: fn(&Reclaimer, Option<&T>, Option<&T>),
    ) -> impl Fn(Option<&T>, Option<&T>) + Send + Sync + 'static {
        let reclaimer = reclaimer.clone();
        move |old, new| handler(&reclaimer, old, new)
    }
    reclaimer.volumes.on_change(to(reclaimer, Reclaimer::volume_changed));
    reclaimer.claims.on_change(to(reclaimer, Reclaimer::claim_changed));
    reclaimer.pods.on_change(to(reclaimer, Reclaimer::pod_changed));
    reclaimer.classes.on_change(to(reclaimer, Reclaimer::class_changed));
    // Every volume is queued already, and each node would queue all released ones again.
    reclaimer.nodes.on_later_change(to(reclaimer, Reclaimer::node_changed));
    let listener = reclaimer.clone();
    reclaimer.pause.on_change(move || {
        [RELEASED, RUNNING].iter().for_each(|state| listener.wake_volumes(state))
    });
    reclaimer.record_queue.add("records");
    reclaimer.wake_inspections();
}

impl Reclaimer {
    fn volume_changed(&self, old: Option<&Volume>, new: Option<&Volume>) {
        let Some(volume) = new.or(old) else { return };
        self.wake_with_claim(volume);
        let class = &volume.spec.storage_class_name;
        if old.into_iter().chain(new).any(is_unbound) {
            self.wake_pending(class);
        }
        let offer = |it: &Volume| is_free(it).then(|| (it.metadata.uid.clone(), it.spec.clone()));
        if let Some(offered) = new.and_then(offer)
            && old.and_then(offer) != Some(offered)
            && let Some(nudges) = self.nudges.lock().get_mut(class)
        {
            nudges.start_afresh(self.context.now());
        }
        if old.is_some_and(is_running) && !new.is_some_and(is_running) {
            self.queued.lock().front().inspect(|next| self.volume_queue.add(*next));
        }
        if old.is_some_and(|old| old.metadata.annotation(names::RECYCLING).is_some()) {
            self.record_queue.add_after("records", PRUNING_DELAY);
        }
        if let Ok(Some(temporary)) = self.volumes.get(&copy_name(volume.name())) {
            self.volume_queue.add(temporary.name());
        }
        volume
            .metadata
            .annotation(names::STANDS_IN_FOR)
            .inspect(|original| self.volume_queue.add(*original));
        if old.into_iter().chain(new).any(|volume| Inspection::wanted(volume).is_some()) {
            self.wake_inspections();
        }
        let [note, new_note] = [old, new].map(|it| it?.metadata.annotation(names::STORAGE));
        if new.is_none() || (note.is_some() && note != new_note) {
            // It may have been what they overlapped.
            self.wake_volumes(FAILED);
        }
    }

    fn claim_changed(&self, old: Option<&Claim>, new: Option<&Claim>) {
        new.inspect(|claim| self.claim_queue.add(claim.key()));
        for claim in old.into_iter().chain(new) {
            if !claim.spec.volume_name.is_empty() {
                self.volume_queue.add(&claim.spec.volume_name);
            }
            pending_class(claim).iter().for_each(|class| self.wake_pending(class));
            self.wake_volumes(&left_by(&claim.key()));
            self.wake_recycled(&claim.metadata);
        }
    }

    fn pod_changed(&self, old: Option<&Pod>, new: Option<&Pod>) {
        if let Some(pod) = new.filter(|new| is_refused(new)) {
            for claim in pod.claim_keys().iter().filter_map(|claim| self.claims.get(claim).ok()?) {
                pending_class(&claim).iter().for_each(|class| self.wake_pending(class));
            }
        }
        for pod in old.into_iter().chain(new) {
            self.wake_recycled(&pod.metadata);
            if inspection_keys(pod).contains(&self.settings.namespace) {
                self.wake_inspections();
            }
            for claim in pod.claim_keys() {
                self.wake_volumes(&left_by(&claim));
                if let Ok(Some(claim)) = self.claims.get(&claim)
                    && let Ok(Some(volume)) = self.volumes.get(&claim.spec.volume_name)
                    && volume.metadata.has_finalizer(names::RECLAIM_FINALIZER)
                {
                    self.volume_queue.add(volume.name());
                }
            }
        }
    }

    fn class_changed(&self, old: Option<&Class>, new: Option<&Class>) {
        let Some(class) = new.or(old) else { return };
        let volumes = self.volumes.all().unwrap_or_default();
        let members =
            volumes.iter().filter(|volume| volume.spec.storage_class_name == class.name());
        members.for_each(|volume| self.wake_with_claim(volume));
        self.wake_pending(class.name());
        self.wake_inspections();
    }

    fn node_changed(&self, old: Option<&Node>, new: Option<&Node>) {
        if Node::change_concerns_volumes(old, new) {
            self.wake_volumes(RELEASED);
            self.uninspected.lock().values_mut().for_each(|tries| tries.node = None);
            self.wake_inspections();
        }
    }

    fn wake_with_claim(&self, volume: &Volume) {
        self.volume_queue.add(volume.name());
        volume.claim().inspect(|claim| self.claim_queue.add(claim.key()));
    }

    /// For a pod or claim that has a recycler's name, whoever made it.
    fn wake_recycled(&self, meta: &Meta) {
        if meta.namespace == self.settings.namespace && meta.name.starts_with(NAME_PREFIX) {
            self.wake_volumes(&meta.name);
            meta.annotation(names::RECYCLES).inspect(|volume| self.volume_queue.add(*volume));
        }
    }

    fn wake_volumes(&self, index_key: &str) {
        self.volumes_by
            .find(index_key)
            .iter()
            .flatten()
            .for_each(|volume| self.volume_queue.add(volume.name()));
    }
}
