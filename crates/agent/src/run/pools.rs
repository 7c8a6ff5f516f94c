//! Looks after the node's pools: lists them, plans, and changes their stores.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use holystone_api::disk::{DiskSpec, DiskStatus, LocalDisk};
use holystone_api::kubernetes::Class;
use holystone_api::pool::{LocalPool, PoolClass, PoolVolume, VolumeName};
use holystone_api::{Labels, Object, Operation, Write, names};
use holystone_pool::csi::Refusal;
use holystone_pool::{Absence, Inventory, Place};
use holystone_runtime::{Cache, Error, Next, Query};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::pool_metrics::PoolMetrics;
use super::{Agent, backups};
use crate::config::Pools;
use crate::host::SCAN;
use crate::host::stores::{Change, Lookup, NotStarted, Stores};
use crate::pools::{self, Listings};
use crate::step::InPool;

/// The one key of the pools' queue, and their readiness check. They are planned together, as a pod may have claims in several.
pub const POOLS: &str = "pools";
const START_RETRY: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// For each pool, of the changes that may have to zero space.
const MOST_AT_ONCE: usize = 4;

/// What the last plan said of each volume, by the name of its `LocalDisk`.
pub type Reports = Mutex<BTreeMap<String, InPool>>;

pub struct PoolKeeper<'a> {
    agent: &'a Agent,
    stores: &'a dyn Stores,
    memory: Mutex<Memory>,
    metrics: PoolMetrics,
    orders: UnboundedSender<Order>,
}

/// The pool, the volume, and what is to be done.
pub type Order = (String, VolumeName, Change);

#[derive(Default)]
struct Memory {
    /// With the configuration that they are for, and when they are out of date. A change that ends drops them.
    listings: Option<(Arc<Pools>, Arc<Listings>, Instant)>,
    changes_ended: u64,
    /// Each with its pool.
    running: HashMap<VolumeName, String>,
    /// Each with when it is tried again.
    failures: BTreeMap<VolumeName, (String, Instant)>,
    /// Started with the first pool, as a cluster without pools need not have the CRD.
    objects: Option<Cache<LocalPool>>,
}

impl<'a> PoolKeeper<'a> {
    fn new(agent: &'a Agent, stores: &'a dyn Stores) -> (Self, UnboundedReceiver<Order>) {
        let (orders, inbox) = unbounded_channel();
        let metrics = PoolMetrics::new(agent.context.client.metrics());
        (Self { agent, stores, memory: Mutex::default(), metrics, orders }, inbox)
    }

    pub(super) async fn run(agent: &'a Agent) {
        let Some(stores) = agent.stores.as_deref() else { return };
        let (keeper, mut inbox) = Self::new(agent, stores);
        // Not in the queue, where an hour of zeroing would count as a hang.
        let orders = futures::stream::poll_fn(|context| inbox.poll_recv(context));
        let changes =
            futures::StreamExt::for_each_concurrent(orders, None, |order| keeper.change(order));
        agent.pool_queue.add(POOLS);
        tokio::join!(agent.pool_queue.run(1, |_| keeper.pass()), changes);
    }

    async fn pass(&self) -> Result<Next, Error> {
        let (agent, config) = (self.agent, self.agent.pools.lock().clone());
        let disks = agent.caches.disks.all()?;
        let is_own = |disk: &Arc<LocalDisk>| {
            disk.is_in_pool() && !agent.installation.is_anothers(&disk.metadata)
        };
        if config.is_empty() && self.memory.lock().objects.is_none() && !disks.iter().any(is_own) {
            return Ok(Next::OnChange);
        }
        // Its watch says why it has not synced.
        let Ok(objects) = self.objects().all() else { return Ok(Next::After(START_RETRY)) };
        let started = self.stores.start(&config, self.lookup());
        if let Err(NotStarted::AnotherAgent) = started {
            let problem =
                "another agent has this node's pools; this one waits until that has ended";
            agent.context.health.report(POOLS, Err(problem.into()));
            return Ok(Next::After(START_RETRY));
        }
        let problem = started
            .err()
            .and_then(|it| if let NotStarted::Failed(cause) = it { Some(cause) } else { None });
        agent.context.health.report(POOLS, problem.clone().map_or(Ok(()), Err));

        // Before the listings, which must show the result of every change that does not count as running.
        let running: HashSet<VolumeName> = self.memory.lock().running.keys().cloned().collect();
        let listings = self.listings(&config, &objects, problem).await;
        let failures = self
            .memory
            .lock()
            .failures
            .iter()
            .map(|(name, (cause, _))| (name.clone(), cause.clone()))
            .collect();
        let outcome = pools::plan(&pools::View {
            node: &agent.settings.node_name,
            installation: &agent.installation,
            config: &config,
            listings: &listings,
            objects: &objects,
            disks: &agent.caches.disks.all()?,
            disks_are_complete: agent.caches.disks.require_complete("").is_ok(),
            volumes: &agent.caches.volumes.all()?,
            running: &running,
            failures: &failures,
            paused: agent.caches.pause.cached()?,
        });
        let retry = self.order(outcome.changes);
        let written = self.write(&outcome.writes).await;
        self.publish(outcome.reports);
        agent.context.write_all(&outcome.status_writes).await?;
        for (spec, status) in outcome.found {
            self.create_disk(spec, status).await?;
        }
        written?;
        self.metrics.show(&self.objects().all()?, &config);
        Ok(Next::After(retry.unwrap_or(Duration::MAX).min(agent.settings.discovery_period)))
    }

    fn objects(&self) -> Cache<LocalPool> {
        let start = || {
            let node = names::label_value(&self.agent.settings.node_name);
            let cache =
                self.agent.context.cache_of(Query::default().with_label(names::NODE, &node));
            let queue = self.agent.pool_queue.clone();
            cache.on_change(move |_, _| queue.add(POOLS));
            cache
        };
        self.memory.lock().objects.get_or_insert_with(start).clone()
    }

    async fn listings(
        &self,
        config: &Arc<Pools>,
        objects: &[Arc<LocalPool>],
        problem: Option<String>,
    ) -> Arc<Listings> {
        let now = self.agent.context.client.clock.instant();
        let (earlier, changes_ended) = {
            let memory = self.memory.lock();
            (memory.listings.clone(), memory.changes_ended)
        };
        // Once a `LocalPool` is deleted, what stood against its pool's place no longer does.
        let is_current = |(of, _, until): &(Arc<Pools>, _, Instant)| {
            of == config && now < *until && objects.len() >= config.len()
        };
        let has_new_disk = self.agent.pool_places.lock().is_none();
        if let Some((_, listings, _)) = earlier.filter(is_current).filter(|_| !has_new_disk) {
            return listings;
        }
        let mut listings = Listings::new();
        for (name, pool) in config.iter() {
            let object = objects
                .iter()
                .find(|it| it.spec.pool == *name && it.status.store == pool.location.to_string());
            let known = object.and_then(|it| pools::place_of(it));
            let listed = match &problem {
                Some(cause) => Err(Absence::Unreadable(cause.clone())),
                None => self.stores.list(name, known).await,
            };
            listings.insert(name.clone(), listed);
        }
        self.note_places(config, &listings);
        let (listings, mut memory) = (Arc::new(listings), self.memory.lock());
        if memory.changes_ended == changes_ended && problem.is_none() {
            memory.listings = Some((
                config.clone(),
                listings.clone(),
                now + self.agent.settings.discovery_period,
            ));
        }
        listings
    }

    fn note_places(&self, config: &Pools, listings: &Listings) {
        let place = |(name, listed): (&String, &Result<Inventory, Absence>)| match listed {
            Ok(inventory) => Some((name.clone(), inventory.place.clone())),
            // A volume group that does not exist is made.
            Err(Absence::Missing { attached_as: None, .. }) => {
                Some((name.clone(), Place::default()))
            }
            Err(_) => None,
        };
        let places = Some(listings.iter().filter_map(place).collect());
        let has_changed =
            std::mem::replace(&mut *self.agent.pool_places.lock(), places.clone()) != places;
        if has_changed && config.values().any(|pool| pool.devices.is_some()) {
            self.agent.node_queue.add(SCAN);
        }
    }

    /// Returns how soon a change that failed is due again.
    fn order(&self, changes: Vec<Order>) -> Option<Duration> {
        let (now, mut memory) = (self.agent.context.client.clock.instant(), self.memory.lock());
        let Memory { running, failures, .. } = &mut *memory;
        // A failure matters only while the change is still wanted.
        let wanted: HashSet<&VolumeName> = changes.iter().map(|(_, name, _)| name).collect();
        failures.retain(|name, _| wanted.contains(name) || running.contains_key(name));
        let mut retry = None;
        for (pool, name, change) in changes {
            let is_quick = matches!(change, Change::Remove | Change::RemoveSpare);
            let in_pool = running.values().filter(|other| **other == pool).count();
            if let Some((_, due)) = failures.get(&name).filter(|(_, due)| now < *due) {
                retry = Some(retry.unwrap_or(Duration::MAX).min(*due - now));
            } else if self.agent.context.client.is_dry_run() {
                tracing::info!("dry run: would change {pool}/{name}: {change:?}");
            } else if in_pool < MOST_AT_ONCE * if is_quick { 2 } else { 1 }
                && !running.contains_key(&name)
            {
                running.insert(name.clone(), pool.clone());
                let _ = self.orders.send((pool, name, change));
            }
        }
        retry
    }

    async fn change(&self, (pool, name, change): Order) {
        let result = match self.confirm(&name, change).await {
            Ok(()) => self.stores.change(&pool, &name, change).await,
            unconfirmed => unconfirmed,
        };
        let mut memory = self.memory.lock();
        (memory.listings, memory.changes_ended) = (None, memory.changes_ended + 1);
        memory.running.remove(&name);
        match result {
            Ok(()) => drop(memory.failures.remove(&name)),
            Err(cause) => {
                tracing::warn!("{pool}/{name}: {cause}");
                memory
                    .failures
                    .insert(name, (cause, self.agent.context.client.clock.instant() + RETRY_AFTER));
            }
        }
        self.agent.pool_queue.add(POOLS);
    }

    /// A cache can lag, and a change to a store names no version as a write does.
    async fn confirm(&self, name: &VolumeName, change: Change) -> Result<(), String> {
        let agent = self.agent;
        let disk = LocalDisk::name_for(&agent.settings.node_name, &name.identity());
        let text = |error: Error| error.to_string();
        let live = agent.context.client.get::<LocalDisk>("", &disk).await.map_err(text)?;
        let mut seen = None;
        if change == Change::Remove {
            if let Some(paused) = agent.caches.pause.live().await.map_err(text)? {
                return Err(paused.message);
            }
            seen = backups::last_seen(agent, &disk).await.map_err(text)?;
        }
        pools::is_still_wanted(change, live.as_ref(), seen.as_ref())
            .then_some(())
            .ok_or_else(|| format!("LocalDisk {disk} has changed"))
    }

    /// Each is guarded, and none rests on another.
    async fn write(&self, writes: &[Write]) -> Result<(), Error> {
        let send = async |write: &Write| {
            // First, or after a crash the next volume of this name would seem to be from a backup. This one is gone.
            if matches!(write.operation, Operation::Delete(_)) {
                self.agent.journal.forget(&write.target.name).await;
            }
            self.agent.context.write_all(std::slice::from_ref(write)).await
        };
        futures::future::join_all(writes.iter().map(send)).await.into_iter().collect()
    }

    fn publish(&self, reports: BTreeMap<String, InPool>) {
        let mut published = self.agent.pool_reports.lock();
        for (disk, report) in &reports {
            if published.get(disk) != Some(report) {
                self.agent.disk_queue.add(disk);
            }
        }
        *published = reports;
    }

    async fn create_disk(&self, mut spec: DiskSpec, status: DiskStatus) -> Result<(), Error> {
        if let Some(name) = VolumeName::of(&spec.identity).filter(|_| spec.storage_class.is_empty())
        {
            let pool = spec.path.split('/').next().unwrap_or_default();
            // Live and whole: a class that is passed over may be the one that keeps data longest.
            let (client, mut classes) = (&self.agent.context.client, Vec::new());
            let is_its = |class: &PoolClass| class.pool() == Some(pool);
            for class in client.list_matching(&Query::default(), is_its).await? {
                let terms = client.get::<Class>("", class.name()).await?;
                classes.extend(terms.map(|terms| (class, Arc::new(terms))));
            }
            spec.storage_class = pools::strays::class_for(pool, &name, &classes);
        }
        let mut annotations = Labels::default();
        if let Some(name) = self.agent.installation.name() {
            annotations.insert(names::INSTALLATION.into(), name.into());
        }
        self.agent
            .context
            .write_all(&[backups::creation(self.agent, &spec, status, annotations).await?])
            .await
    }

    fn lookup(&self) -> Lookup {
        let (disks, node) =
            (self.agent.caches.disks.clone(), self.agent.settings.node_name.clone());
        Box::new(move |name| {
            let disk = disks.get(&LocalDisk::name_for(&node, &name.identity()));
            let disk = disk
                .map_err(|error| Refusal::NotNow(error.to_string()))?
                .ok_or(Refusal::NoSuchVolume)?;
            let volume = PoolVolume::of(&disk).ok_or(Refusal::NoSuchVolume)?;
            Ok((volume.pool, pools::reason_to_withhold(&disk)))
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::{BoxFuture, pending, ready};
    use holystone_api::Wait;
    use holystone_api::crd::{Definition, LOCAL_DISKS};
    use holystone_runtime::mock::Mock;
    use serde_json::{Value, json};

    use super::*;
    use crate::host::tasks::{Reporter, Work};
    use crate::run::without_machine;

    #[derive(Default)]
    struct Recording(Mutex<Vec<Change>>);

    impl Stores for Recording {
        fn start(&self, _: &Pools, _: Lookup) -> Result<(), NotStarted> {
            Ok(())
        }

        fn list(&self, _: &str, _: Option<Place>) -> BoxFuture<'_, Result<Inventory, Absence>> {
            pending().boxed()
        }

        fn change(
            &self,
            _: &str,
            _: &VolumeName,
            change: Change,
        ) -> BoxFuture<'_, Result<(), String>> {
            self.0.lock().push(change);
            ready(Ok(())).boxed()
        }

        fn user(&self, _: &PoolVolume, _: bool) -> BoxFuture<'_, Result<Option<Wait>, Error>> {
            pending().boxed()
        }

        fn start_work(&self, _: &PoolVolume, _: Work, _: Reporter) {}
    }

    /// Whether a removal that was planned reaches the store, if a live read finds this.
    async fn is_removed(contents: &str, crd_annotations: Value) -> bool {
        let name: VolumeName = "pvc-1.block".parse().unwrap();
        let disk = json!({
            "kind": "LocalDisk",
            "metadata": { "name": LocalDisk::name_for("n1", &name.identity()) },
            "spec": DiskSpec::in_pool("n1", "fast", "p", &name),
            "status": { "contents": contents },
        });
        let metadata = json!({ "name": LOCAL_DISKS, "annotations": crd_annotations });
        let missed = vec![disk, json!({ "kind": Definition::KIND.name, "metadata": metadata })];
        let (agent, stores) =
            (without_machine::agent(Mock { missed, ..Mock::default() }), Recording::default());
        PoolKeeper::new(&agent, &stores).0.change(("p".into(), name, Change::Remove)).await;
        *stores.0.lock() == [Change::Remove]
    }

    #[tokio::test]
    async fn a_removal_is_checked_against_live_reads() {
        assert!(is_removed("Clean", json!({})).await);
        assert!(!is_removed("Used", json!({})).await);
        assert!(!is_removed("Clean", json!({ names::PAUSED: "audit" })).await);
    }
}
