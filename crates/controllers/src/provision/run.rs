//! Watches, gathers the views of the four plans, and carries them out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use holystone_api::disk::{LocalDisk, State};
use holystone_api::kubernetes::{Class, Node, Pod, Volume};
use holystone_api::pool::{DRIVER, LocalPool, PoolClass, PoolVolume};
use holystone_api::reason::Reason;
use holystone_api::{Event, Object, names};
use holystone_runtime::{Cache, Context, Error, Index, Next, Query, Queue};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::capacity::{self, Capacity, Driver};
use super::claim::{ClaimOfClass, PoolClaim};
use super::request::{self, Asked};
use super::{Hold, Supply, resize};

const WORKERS: usize = 8;
/// One pass serves a burst of changes.
const BURST: Duration = Duration::from_millis(250);
/// Events expire, and holds can be made longer or shorter with no change to a pool.
const REMINDER: Duration = Duration::from_secs(60);

pub async fn run(context: &Context, namespace: &str) -> anyhow::Result<()> {
    let worker = Worker::new(context, namespace);
    tokio::join!(
        worker.claims.synced(),
        worker.classes.synced(),
        worker.policies.synced(),
        worker.volumes.synced(),
        worker.disks.synced(),
        worker.pools.synced(),
        worker.pods.synced(),
        worker.nodes.synced(),
        worker.drivers.synced(),
        worker.capacities.synced(),
    );
    worker.listen();
    tokio::join!(
        worker.claim_queue.run(WORKERS, |key| worker.reconcile_claim(key)),
        worker.pool_queue.run(WORKERS, |name| worker.reconcile_pool(name)),
        worker.class_queue.run(1, |name| worker.explain_pending(name)),
    );
    Ok(())
}

struct Worker<'a> {
    context: &'a Context,
    namespace: &'a str,
    claims: Cache<PoolClaim>,
    /// By the keys of [`keys_of_claim`].
    pending_by: Index<PoolClaim>,
    classes: Cache<PoolClass>,
    /// The same classes, as `fate` reads them.
    policies: Cache<Class>,
    volumes: Cache<Volume>,
    disks: Cache<LocalDisk>,
    /// By the keys of [`keys_of_disk`].
    disks_by: Index<LocalDisk>,
    pools: Cache<LocalPool>,
    /// By their pool's name, and by `node/NAME`.
    pools_by: Index<LocalPool>,
    pods: Cache<Pod>,
    pods_by_claim: Index<Pod>,
    nodes: Cache<Node>,
    drivers: Cache<Driver>,
    capacities: Cache<Capacity>,
    capacities_by_pool: Index<Capacity>,
    claim_queue: Queue,
    pool_queue: Queue,
    class_queue: Queue,
    /// By claim.
    apart_since: Mutex<HashMap<String, Timestamp>>,
}

/// For one that needs a volume: its class, and the PV that it is to have.
pub(super) fn keys_of_claim(claim: &PoolClaim) -> Vec<String> {
    if !claim.needs_volume() {
        return Vec::new();
    }
    vec![claim.class_name().to_owned(), format!("pv/pvc-{}", claim.metadata.uid)]
}

pub(super) fn keys_of_disk(disk: &LocalDisk) -> Vec<String> {
    let Some(PoolVolume { pool, name, request, .. }) = PoolVolume::of(disk) else {
        return Vec::new();
    };
    let mut keys = vec![
        format!("pv/{}", name.stem()),
        format!("pool/{}", LocalPool::name_for(&disk.spec.node, &pool)),
    ];
    keys.extend(request.map(|request| format!("claim/{}", request.claim.key())));
    keys.extend((disk.status.state == State::Held).then(|| format!("held/{pool}")));
    keys
}

impl<'a> Worker<'a> {
    fn new(context: &'a Context, namespace: &'a str) -> Self {
        let (claims, disks) = (context.cache::<PoolClaim>(), context.cache());
        let (pools, pods) = (context.cache::<LocalPool>(), context.cache());
        let capacities = context.cache_of::<Capacity>(Query::namespace(namespace));
        Self {
            pending_by: claims.index(keys_of_claim),
            disks_by: disks.index(keys_of_disk),
            pools_by: pools
                .index(|pool| vec![pool.spec.pool.clone(), format!("node/{}", pool.spec.node)]),
            pods_by_claim: pods.index(Pod::claim_keys),
            capacities_by_pool: capacities
                .index(|it| Vec::from_iter(it.metadata.label(names::POOL).map(str::to_owned))),
            classes: context.cache(),
            policies: context.cache(),
            volumes: context.cache(),
            nodes: context.cache(),
            drivers: context.cache_of(Query::name(DRIVER)),
            claim_queue: context.queue("provision"),
            pool_queue: context.queue("capacity"),
            class_queue: context.queue("shortage"),
            apart_since: Mutex::default(),
            context,
            namespace,
            claims,
            disks,
            pools,
            pods,
            capacities,
        }
    }

    fn listen(&self) {
        let (claims, classes, pods) =
            (self.claim_queue.clone(), self.class_queue.clone(), self.pods_by_claim.clone());
        self.claims.on_change(move |old, new| {
            let Some(claim) = new.or(old) else { return };
            claims.add(claim.key());
            if old.into_iter().chain(new).any(PoolClaim::needs_volume) {
                classes.add_after(claim.class_name(), BURST);
                for pod in pods.find(&claim.key()).unwrap_or_default() {
                    pod.claim_keys().into_iter().for_each(|other| claims.add(other));
                }
            }
        });
        let (claims, classes, all) =
            (self.claim_queue.clone(), self.class_queue.clone(), self.claims.clone());
        self.pods.on_later_change(move |old, new| {
            let Some(pod) = old.xor(new) else { return };
            for claim in pod
                .claim_keys()
                .iter()
                .filter_map(|key| all.get(key).ok()?)
                .filter(|it| it.needs_volume())
            {
                claims.add(claim.key());
                classes.add_after(claim.class_name(), BURST);
            }
        });
        let claims = self.claim_queue.clone();
        self.volumes.on_later_change(move |_, new| {
            if let Some(claim) =
                new.filter(|volume| volume.name_in_pool().is_some()).and_then(Volume::claim)
            {
                claims.add(claim.key());
            }
        });
        let (claims, pools) = (self.claim_queue.clone(), self.pool_queue.clone());
        let pending = self.pending_by.clone();
        self.disks.on_change(move |old, new| {
            for disk in old.into_iter().chain(new) {
                let Some(volume) = PoolVolume::of(disk) else { continue };
                let claim =
                    volume.request.map(|request| request.claim).or(disk.status.claim.clone());
                claim.into_iter().for_each(|claim| claims.add(claim.key()));
                // One that was found or erased names no claim, but stands in the way of the one that it is named after.
                for claim in pending.find(&format!("pv/{}", volume.name.stem())).unwrap_or_default()
                {
                    claims.add(claim.key());
                }
                if new.is_none() {
                    pools.add(LocalPool::name_for(&disk.spec.node, &volume.pool));
                }
            }
        });
        self.listen_for_capacity();
    }

    fn listen_for_capacity(&self) {
        let (pools, classes, all) =
            (self.pool_queue.clone(), self.class_queue.clone(), self.classes.clone());
        self.pools.on_change(move |old, new| {
            let Some(pool) = new.or(old) else { return };
            pools.add(pool.name());
            for class in
                all.all().unwrap_or_default().iter().filter(|it| it.pool() == Some(&pool.spec.pool))
            {
                classes.add_after(class.name(), BURST);
            }
        });
        let (queue, pools) = (self.pool_queue.clone(), self.pools.clone());
        let wake_pools =
            move || pools.all().unwrap_or_default().iter().for_each(|pool| queue.add(pool.name()));
        let (wake, claims, pending) =
            (wake_pools.clone(), self.claim_queue.clone(), self.pending_by.clone());
        self.classes.on_later_change(move |old, new| {
            if let Some(class) = new.or(old).filter(|class| class.is_for_a_pool()) {
                pending
                    .find(class.name())
                    .unwrap_or_default()
                    .iter()
                    .for_each(|claim| claims.add(claim.key()));
                wake();
            }
        });
        self.drivers.on_later_change(move |_, _| wake_pools());
        let queue = self.pool_queue.clone();
        self.capacities.on_later_change(move |old, new| {
            let owners = new.or(old).into_iter().flat_map(|it| &it.metadata.owner_references);
            owners
                .filter(|owner| owner.kind == LocalPool::KIND.name)
                .for_each(|pool| queue.add(&pool.name));
        });
        let (queue, pools) = (self.pool_queue.clone(), self.pools_by.clone());
        let (claims, disks) = (self.claim_queue.clone(), self.disks_by.clone());
        self.nodes.on_later_change(move |old, new| {
            let hostname = |node: &Node| node.metadata.label(names::HOSTNAME).map(str::to_owned);
            let Some(node) = new.or(old).filter(|_| old.map(hostname) != new.map(hostname)) else {
                return;
            };
            for pool in pools.find(&format!("node/{}", node.name())).unwrap_or_default() {
                queue.add(pool.name());
                for disk in disks.find(&format!("pool/{}", pool.name())).unwrap_or_default() {
                    PoolVolume::of(&disk)
                        .and_then(|it| it.request)
                        .into_iter()
                        .for_each(|it| claims.add(it.claim.key()));
                }
            }
        });
    }

    async fn reconcile_claim(&self, key: String) -> Result<Next, Error> {
        let (claim, now) = (self.claims.get(&key)?, self.context.now());
        let plan = request::plan(&self.request_view(&key, claim.clone(), now)?, now);
        match claim.filter(|claim| claim.status.phase == "Bound" && plan.writes.is_empty()) {
            Some(claim) => self.resize(&claim, now).await,
            None => self.context.carry_out(plan).await,
        }
    }

    fn with_class(&self, claim: Arc<PoolClaim>) -> Result<Option<ClaimOfClass>, Error> {
        let class = self.classes.get(claim.class_name())?;
        Ok(class.filter(|class| class.is_for_a_pool()).map(|class| (claim, class)))
    }

    fn request_view(
        &self,
        key: &str,
        claim: Option<Arc<PoolClaim>>,
        now: Timestamp,
    ) -> Result<request::View, Error> {
        let mut view = request::View {
            claim: claim.map(|claim| self.with_class(claim)).transpose()?.flatten(),
            ..Default::default()
        };
        let mut disks = self.disks_by.find(&format!("claim/{key}"))?;
        if let Some((claim, class)) = view.claim.clone().filter(|(claim, _)| claim.needs_volume()) {
            disks.extend(self.disks_by.find(&format!("pv/pvc-{}", claim.metadata.uid))?);
            for pod in self
                .pods_by_claim
                .find(key)?
                .iter()
                .filter(|pod| !pod.metadata.is_terminating())
                .take(1)
            {
                view.is_ephemeral = claim.is_ephemeral_of(pod);
                for other in std::collections::BTreeSet::from_iter(pod.claim_keys())
                    .iter()
                    .filter(|other| *other != key)
                {
                    let other = self.claims.get(other)?.filter(|other| other.needs_volume());
                    view.others
                        .extend(other.map(|other| self.with_class(other)).transpose()?.flatten());
                }
            }
            if let Some((node, pool)) = claim.selected_node().zip(class.pool())
                && self.nodes.get(node)?.is_some()
            {
                view.pool = self.pools.get(&LocalPool::name_for(node, pool))?;
            }
        }
        for disk in disks {
            if let Some(volume) = PoolVolume::of(&disk)
                .filter(|_| view.disks.iter().all(|it| it.disk.name() != disk.name()))
            {
                view.disks.push(Asked {
                    node_exists: self.nodes.get(&disk.spec.node)?.is_some(),
                    volume,
                    disk,
                });
            }
        }
        let mut apart_since = self.apart_since.lock();
        if view.is_apart() {
            view.apart_since = Some(*apart_since.entry(key.to_owned()).or_insert(now));
        } else {
            apart_since.remove(key);
        }
        Ok(view)
    }

    async fn resize(&self, claim: &PoolClaim, now: Timestamp) -> Result<Next, Error> {
        let volume = self.volumes.get(&claim.spec.volume_name)?;
        let is_its = |volume: &Arc<Volume>| {
            volume.claim().is_some_and(|bound| bound.uid == claim.metadata.uid)
        };
        let Some(volume) = volume.filter(is_its).filter(|volume| volume.name_in_pool().is_some())
        else {
            return Ok(Next::OnChange);
        };
        let disks = self.disks_by.find(&format!("pv/{}", volume.name()))?;
        let Some(disk) = disks.iter().find(|disk| crate::recovery::backs(disk, &volume)) else {
            return Ok(Next::OnChange);
        };
        let is_full =
            disk.status.waiting.as_ref().is_some_and(|wait| wait.kind() == Reason::PoolFull);
        let mut advice = None;
        if let Some(in_pool) = PoolVolume::of(disk).filter(|_| is_full) {
            let (pool, holds) = (
                self.pools.get(&LocalPool::name_for(&disk.spec.node, &in_pool.pool))?,
                self.holds(&in_pool.pool, now)?,
            );
            let more = in_pool.wanted_bytes.saturating_sub(disk.status.size_bytes.unwrap_or(0));
            let shortage = Supply::of(&in_pool.pool, pool.as_deref(), &holds).shortage(more);
            advice = shortage.filter(|it| !it.held.is_empty()).map(|it| it.wait.message);
        }
        let pods = self.pods_by_claim.find(&claim.key())?;
        let plan =
            resize::plan(&resize::View { claim, volume: &volume, disk, pods: &pods, advice }, now);
        let next = self.context.carry_out(plan).await?;
        Ok(if is_full { Next::After(REMINDER) } else { next })
    }

    fn holds(&self, pool: &str, now: Timestamp) -> Result<Vec<Hold>, Error> {
        let mut holds = Vec::new();
        for disk in self.disks_by.find(&format!("held/{pool}"))? {
            if let Some(volume) =
                self.volumes.get(disk.status.persistent_volume.as_deref().unwrap_or_default())?
            {
                holds.extend(Hold::of(
                    &disk,
                    &volume,
                    self.policies.get(&volume.spec.storage_class_name)?.as_deref(),
                    now,
                ));
            }
        }
        Ok(holds)
    }

    async fn reconcile_pool(&self, name: String) -> Result<Next, Error> {
        // The collector removes what was published for a pool that is gone.
        let Some(pool) = self.pools.get(&name)? else { return Ok(Next::OnChange) };
        let is_tracked =
            self.drivers.get(DRIVER)?.is_some_and(|driver| driver.spec.storage_capacity);
        let mut classes = self.classes.all()?;
        classes.retain(|class| is_tracked && class.pool() == Some(&pool.spec.pool));
        let plan = capacity::plan(&capacity::View {
            namespace: self.namespace,
            node: self.nodes.get(&pool.spec.node)?.as_deref(),
            classes: &classes,
            published: &self.capacities_by_pool.find(&names::label_value(&name))?,
            has_volumes: !self.disks_by.find(&format!("pool/{name}"))?.is_empty(),
            pool: &pool,
        });
        self.context.carry_out(plan).await
    }

    /// One pass for all Pending claims of a class, so that the cost is the sum of claims and pools, not their product.
    async fn explain_pending(&self, name: String) -> Result<Next, Error> {
        let (class, claims) = (self.classes.get(&name)?, self.pending_by.find(&name)?);
        let Some((class, pool)) = class
            .as_ref()
            .and_then(|class| Some((class, class.pool()?)))
            .filter(|_| !claims.is_empty())
        else {
            return Ok(Next::OnChange);
        };
        let (pools, holds) = (self.pools_by.find(pool)?, self.holds(pool, self.context.now())?);
        let supply = Supply::of(pool, pools.iter().map(|pool| &**pool), &holds);
        for claim in claims.iter().filter(|claim| claim.selected_node().is_none()) {
            if !self.pods_by_claim.find(&claim.key())?.is_empty()
                && let Ok(wanted) = claim.wanted(class)
                && let Some(shortage) =
                    supply.shortage(wanted.bytes.saturating_add(wanted.name.overhead()))
            {
                self.context.events.publish_if_changed(Event::warning(
                    &**claim,
                    &shortage.wait.reason,
                    shortage.wait.message,
                ));
            }
        }
        Ok(Next::After(REMINDER))
    }
}
