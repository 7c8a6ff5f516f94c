//! The watched objects: which of them make up a set's view, and which sets a change wakes.

use std::collections::HashSet;
use std::sync::Arc;

use holystone_api::kubernetes::{Claim, Pod, true_condition};
use holystone_api::{Object, Reference, key};
use holystone_runtime::{Cache, Context, Error, Index, Queue};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::asks_the_same;
use crate::statefulset::{
    Revision, StatefulSet, Status, View, WAITING, claim_stems, numbered_stem,
};

pub struct Caches {
    pub sets: Cache<StatefulSet>,
    pods: Related<Pod>,
    claims: Related<Claim>,
    revisions: Related<Revision>,
    /// UIDs of pods that this process has deleted and that the cache still shows as live.
    deleted_pods: Arc<Mutex<HashSet<String>>>,
}

impl Caches {
    /// Returns once every cache has been filled.
    pub async fn start(context: &Context, queue: &Queue) -> Self {
        let caches = Self {
            sets: context.cache(),
            pods: Related::new(context, pod_links),
            claims: Related::new(context, claim_links),
            revisions: Related::new(context, revision_links),
            deleted_pods: Arc::default(),
        };
        let Self { sets, pods, claims, revisions, deleted_pods } = &caches;
        tokio::join!(
            sets.synced(),
            pods.cache.synced(),
            claims.cache.synced(),
            revisions.cache.synced()
        );

        let deleted_pods = deleted_pods.clone();
        pods.cache.on_change(move |old, new| {
            if let Some(old) = old.filter(|old| !is_untouched(new, &old.metadata.uid)) {
                deleted_pods.lock().remove(&old.metadata.uid);
            }
        });
        pods.wake(sets.index(set_pod_links), queue);
        claims.wake(sets.index(claim_stems), queue);
        revisions.wake(sets.index(set_revision_links), queue);
        let queue = queue.clone();
        sets.on_change(move |old, new| {
            let is_same =
                old.zip(new).is_some_and(|(old, new)| only_the_wait_was_reworded(old, new));
            if !is_same && let Some(set) = new.or(old) {
                queue.add(set.key());
            }
        });
        caches
    }

    /// `None` if the set is gone.
    pub fn view(&self, set_key: &str) -> Result<Option<View>, Error> {
        let Some(set) = self.sets.get(set_key)? else { return Ok(None) };
        let mut view = View {
            pods: self.pods.find(&set_pod_links(&set))?,
            claims: self.claims.find(&claim_stems(&set))?,
            revisions: self.revisions.find(&set_revision_links(&set))?,
            set,
        };
        self.require_decoded(&view)?;
        // Without this, a plan made before the watch catches up could take down a second pod.
        let deleted = self.deleted_pods.lock();
        for pod in view.pods.iter_mut().filter(|pod| deleted.contains(&pod.metadata.uid)) {
            Arc::make_mut(pod).metadata.deletion_timestamp = Some(Timestamp::now());
        }
        Ok(Some(view))
    }

    pub fn note_deleted(&self, pod: &Reference) {
        // Locked first, so that the listener cannot run between the check and the insert.
        let mut deleted = self.deleted_pods.lock();
        let cached = self.pods.cache.get(&key(&pod.namespace, &pod.name)).ok().flatten();
        if is_untouched(cached.as_deref(), &pod.uid) {
            deleted.insert(pod.uid.clone());
        }
    }

    /// Whether the cached set is still the one that the plan was made for.
    pub fn is_current(&self, set: &StatefulSet) -> bool {
        self.sets.get(&set.key()).ok().flatten().is_some_and(|cached| asks_the_same(set, &cached))
    }

    /// An object that cannot be decoded is in no index, and must not be treated as missing.
    fn require_decoded(&self, view: &View) -> Result<(), Error> {
        let (set, namespace) = (&view.set, &view.set.metadata.namespace);
        self.revisions.cache.require_complete(namespace)?;
        let (pods, claims) = (&self.pods.cache, &self.claims.cache);
        if pods.require_complete(namespace).and(claims.require_complete(namespace)).is_ok() {
            return Ok(());
        }
        for ordinal in set.ordinals().iter().take(view.pods.len() + 1) {
            pods.get(&key(namespace, &set.pod_name(ordinal)))?;
            for name in set.claim_names(ordinal) {
                claims.get(&key(namespace, &name))?;
            }
        }
        Ok(())
    }
}

fn is_untouched(pod: Option<&Pod>, uid: &str) -> bool {
    pod.is_some_and(|pod| pod.metadata.uid == uid && !pod.metadata.is_terminating())
}

/// Such a change must not wake the set: an error whose text varies would be retried with no back-off.
fn only_the_wait_was_reworded(old: &StatefulSet, new: &StatefulSet) -> bool {
    let numbers = |set: &StatefulSet| Status { conditions: Vec::new(), ..set.status.clone() };
    let waits = |set: &StatefulSet| true_condition(&set.status.conditions, WAITING).is_some();
    asks_the_same(old, new)
        && waits(old)
        && waits(new)
        && old.status.conditions != new.status.conditions
        && numbers(old) == numbers(new)
}

/// The objects of one kind. An object and a set concern each other if they have a link in common: the stem of a
/// name, a controller's UID, or a namespace in which there are orphans.
struct Related<T> {
    cache: Cache<T>,
    index: Index<T>,
    links: fn(&T) -> Vec<String>,
}

impl<T: Object> Related<T> {
    fn new(context: &Context, links: fn(&T) -> Vec<String>) -> Self {
        let cache = context.cache();
        Self { index: cache.index(links), cache, links }
    }

    fn find(&self, links: &[String]) -> Result<Vec<Arc<T>>, Error> {
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        for link in links {
            let linked = self.index.find(link)?.into_iter();
            found.extend(linked.filter(|object| seen.insert(Arc::as_ptr(object))));
        }
        Ok(found)
    }

    fn wake(&self, sets: Index<StatefulSet>, queue: &Queue) {
        let (queue, links) = (queue.clone(), self.links);
        self.cache.on_change(move |old, new| {
            for link in old.into_iter().chain(new).flat_map(links) {
                sets.find(&link).into_iter().flatten().for_each(|set| queue.add(set.key()));
            }
        });
    }
}

fn pod_links(pod: &Pod) -> Vec<String> {
    let controller = pod.metadata.controller().filter(|owner| owner.kind == StatefulSet::KIND.name);
    let stem = numbered_stem(pod.name());
    // The name leads to the controller of nearly every pod, which saves a second link.
    let stray = controller.filter(|owner| stem != Some(&owner.name));
    let stem = stem.map(|stem| key(&pod.metadata.namespace, stem));
    stem.into_iter().chain(stray.map(|owner| owner.uid.clone())).collect()
}

fn set_pod_links(set: &StatefulSet) -> Vec<String> {
    vec![set.key(), set.metadata.uid.clone()]
}

fn claim_links(claim: &Claim) -> Vec<String> {
    let stem = numbered_stem(claim.name());
    stem.map(|stem| key(&claim.metadata.namespace, stem)).into_iter().collect()
}

fn revision_links(revision: &Revision) -> Vec<String> {
    let (metadata, namespace) = (&revision.metadata, &revision.metadata.namespace);
    let owner = metadata.controller().map_or_else(|| key(namespace, ""), |owner| owner.uid.clone());
    let stem = metadata.name.rsplit_once('-').map(|(stem, _)| key(namespace, stem));
    stem.into_iter().chain([owner]).collect()
}

fn set_revision_links(set: &StatefulSet) -> Vec<String> {
    let namespace = &set.metadata.namespace;
    vec![key(namespace, Revision::name_stem(set)), set.metadata.uid.clone(), key(namespace, "")]
}
