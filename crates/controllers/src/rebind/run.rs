//! Watches for claims that are made again, and swaps those of one namespace together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use holystone_api::kubernetes::{Claim, Class, Pod, Volume};
use holystone_api::{Object, VolumeEdit, duration, names};
use holystone_runtime::{Cache, Context, Error, Index, Next};

use super::live;
use super::plan::{is_annotated, too_old_at};
use crate::restore::{Candidate, SwapNote, latest_lost};

const WORKERS: usize = 4;
/// A claim's pod is usually made just after it, and tells which other claims belong with it.
const WAIT_FOR_POD: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(20);

pub async fn run(context: &Context) -> Result<()> {
    let (volumes, claims) = (context.cache::<Volume>(), context.cache::<Claim>());
    let (classes, pods, pause) =
        (context.cache::<Class>(), context.cache::<Pod>(), context.pause());
    let left_in = volumes.index(|volume| namespace_of(volume).into_iter().collect());
    let pods_by_claim = pods.index(Pod::claim_keys);
    tokio::join!(
        volumes.synced(),
        claims.synced(),
        classes.synced(),
        pods.synced(),
        pause.synced()
    );

    let queue = context.queue("rebind");
    let wake = queue.clone();
    volumes.on_change(move |old, new| {
        old.into_iter().chain(new).filter_map(namespace_of).for_each(|it| wake.add(it))
    });
    let wake = queue.clone();
    claims.on_later_change(move |old, new| {
        if let (None, Some(claim)) = (old, new) {
            wake.add(&claim.metadata.namespace);
        }
    });
    let wake = queue.clone();
    pods.on_later_change(move |old, new| {
        if let Some(pod) = new.filter(|pod| old.is_none() && pod.claim_names().next().is_some()) {
            wake.add(&pod.metadata.namespace);
        }
    });
    let wake_all = {
        let (wake, volumes) = (queue.clone(), volumes.clone());
        move || {
            let all = volumes.all().unwrap_or_default();
            all.iter().filter_map(|volume| namespace_of(volume)).for_each(|it| wake.add(it));
        }
    };
    pause.on_change(wake_all.clone());
    classes.on_later_change(move |_, _| wake_all());

    let rebinder = Rebinder { context, volumes, claims, classes, left_in, pods_by_claim };
    queue.run(WORKERS, |namespace| rebinder.reconcile(namespace)).await;
    Ok(())
}

/// The namespace that a released volume, or one with an unfinished swap, may be wanted in.
fn namespace_of(volume: &Volume) -> Option<String> {
    let matters = volume.release().is_some() || volume.metadata.annotation(names::SWAP).is_some();
    volume.claim().filter(|_| matters).map(|claim| claim.namespace.clone())
}

struct Rebinder<'a> {
    context: &'a Context,
    volumes: Cache<Volume>,
    claims: Cache<Claim>,
    classes: Cache<Class>,
    left_in: Index<Volume>,
    pods_by_claim: Index<Pod>,
}

impl Rebinder<'_> {
    /// The caches only say when to look.
    async fn reconcile(&self, namespace: String) -> Result<Next, Error> {
        let (volumes, now) = (self.left_in.find(&namespace)?, self.context.now());
        let noted =
            volumes.iter().find_map(|volume| Some((volume, SwapNote::stored(volume).ok()??)));
        if noted.as_ref().is_some_and(|(_, note)| !note.automatic) {
            return Ok(Next::OnChange);
        }
        let (mut due, mut wake_at) = (Vec::new(), Vec::new());
        let opted_in = if noted.is_none() { self.opted_in(&volumes)? } else { BTreeMap::new() };
        for (key, left) in opted_in {
            let Some(claim) = self.claims.get(&key)? else { continue };
            let own = self.volumes.get(&claim.spec.volume_name)?;
            let made = claim.metadata.creation_timestamp.unwrap_or(now);
            let has_pod = !self.pods_by_claim.find(&key)?.is_empty();
            let start = if has_pod { now } else { duration::after(made, WAIT_FOR_POD) };
            if now >= too_old_at(&claim) {
                self.pass_over(&claim, &left).await?;
            } else if now < start {
                wake_at.push(start);
            } else {
                wake_at.push(too_old_at(&claim));
                due.extend(latest_lost(&claim, own.as_deref(), &left).map(|_| claim.clone()));
            }
        }
        let later = Next::at(wake_at.into_iter().min());
        if noted.is_none() && (due.is_empty() || self.context.pause().live().await?.is_some()) {
            return Ok(later);
        }
        if self.context.client.is_dry_run() {
            tracing::info!("dry run: claims of namespace {namespace} may get their old volumes");
            return Ok(later);
        }
        let names = due.iter().map(|claim| claim.name().to_owned()).collect();
        let Err(error) = live::swap(self.context, &namespace, &names).await else {
            return Ok(later);
        };
        let why = format!("{error:#}");
        due.iter().for_each(|claim| live::refuse(self.context, &**claim, &why));
        noted.iter().for_each(|(volume, _)| live::refuse(self.context, &***volume, &why));
        Ok(Next::After(RETRY))
    }

    /// The released volumes by their claim's key, for the claims of which one is annotated.
    fn opted_in(&self, volumes: &[Arc<Volume>]) -> Result<BTreeMap<String, Vec<Candidate>>, Error> {
        let (mut left, mut annotated) =
            (BTreeMap::<String, Vec<Candidate>>::new(), BTreeSet::new());
        for volume in volumes {
            let class = self.classes.get(&volume.spec.storage_class_name)?;
            if let Some(old) = Candidate::of(volume, class.as_deref(), self.context.now()) {
                annotated.extend(is_annotated(volume, class.as_deref()).then(|| old.claim.key()));
                left.entry(old.claim.key()).or_default().push(old);
            }
        }
        left.retain(|key, _| annotated.contains(key));
        Ok(left)
    }

    /// Otherwise the claim after this one could get their data, once this one's volume is erased.
    async fn pass_over(&self, claim: &Claim, left: &[Candidate]) -> Result<(), Error> {
        // The cache may still have the claim that has left the volume.
        for old in left.iter().filter(|old| old.claim.uid != claim.metadata.uid) {
            let edit =
                VolumeEdit::of(&old.volume).annotate(names::PASSED_OVER, Some(&old.claim.uid));
            if let Some(write) = edit.write().filter(|_| old.keep.is_ok()) {
                self.context.write(&write).await?;
            }
        }
        Ok(())
    }
}
