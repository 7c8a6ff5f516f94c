//! Starts and stops the agent, and does its I/O.
//!
//! Three loops share an [`Agent`]: [`Discovery`] looks after the disk folders, [`PoolKeeper`] after the pools, and
//! [`Reconciler`] after each disk and each volume in a pool.

mod backups;
mod blank_devices;
mod caches;
mod discovery;
mod gather;
mod given_up;
mod health_metrics;
mod local_path;
mod metrics;
pub mod moves;
mod other_nodes;
mod other_volumes;
mod pool_metrics;
mod pools;
mod reconcile;
mod records;
mod reload;
mod retries;
mod selection;
mod taint;
#[cfg(test)]
mod without_machine;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::Node;
use holystone_api::{Event, names};
use holystone_erase::Bandwidth;
use holystone_ledger::Ledger;
use holystone_pool::Place;
use holystone_runtime::{Client, Context, Error, Health, Queue, shutdown};
use parking_lot::Mutex;

use self::caches::Caches;
use self::discovery::Discovery;
use self::other_volumes::OtherVolumes;
use self::pools::PoolKeeper;
use self::reconcile::Reconciler;
use crate::config::{Config, Files, Pools};
use crate::host::folders::Folders;
use crate::host::last_seen::Journal;
use crate::host::linux::Linux;
use crate::host::linux_stores::LinuxStores;
use crate::host::scan::Scan;
use crate::host::simulated::{Host, Simulated};
use crate::host::stores::Stores;
use crate::host::{Machine, SCAN};
use crate::installation::Installation;
use crate::{Settings, StartError, volume};

const WORKERS: usize = 8;
const NODE_READ_ATTEMPTS: u32 = 3;

/// What the flags say besides [`Settings`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// A folder on the node, by which a restore of etcd is noticed even after the agent has restarted.
    pub state_dir: Option<PathBuf>,
    /// Tells this installation from others on the node. The default is made of the DaemonSet and the configuration folder.
    pub installation: Option<String>,
    /// The age at which the key in `state_dir`, which signs the node's records, is replaced. The default is never.
    pub rotate_key_after: Option<Duration>,
    /// The base folders below which it serves claims in local-path-provisioner's place.
    pub local_path_dirs: Vec<PathBuf>,
    /// Where other agents reach this one during a move. Without it the agent takes no part in moves.
    pub move_address: Option<IpAddr>,
}

/// What the last scan found, and the configuration that it went by. Disks are planned on this pair.
type ConfiguredScan = (Arc<Config>, Arc<Scan>);
type Scanned = Arc<Mutex<Option<ConfiguredScan>>>;

/// What the loops share.
struct Agent {
    settings: Settings,
    installation: Installation,
    context: Context,
    host: Box<dyn Machine>,
    /// `None` on a machine that can have no pools.
    stores: Option<Box<dyn Stores>>,
    folders: Folders,
    /// The limit for all that the node erases or zeroes.
    bandwidth: Bandwidth,
    journal: Journal,
    ledger: Arc<Ledger>,
    caches: Caches,
    /// The configuration for the next scan.
    config: Mutex<Arc<Config>>,
    scanned: Scanned,
    pools: Mutex<Arc<Pools>>,
    pool_reports: pools::Reports,
    /// Where each pool that can take a disk is. `None` until the pools are listed, also after a disk has joined one.
    pool_places: Mutex<Option<BTreeMap<String, Place>>>,
    other_volumes: OtherVolumes,
    unshared: other_nodes::Unshared,
    /// Keyed by `LocalDisk` name.
    disk_queue: Queue,
    /// Keyed by the tasks of [`discovery`].
    node_queue: Queue,
    pool_queue: Queue,
}

/// Runs until `stop` ends, then lets running erasures reach a checkpoint.
pub async fn run(
    settings: Settings,
    client: Client,
    health: Health,
    stop: impl Future<Output = ()>,
) -> Result<(), StartError> {
    run_with(settings, Options::default(), client, health, stop).await
}

pub async fn run_with(
    settings: Settings,
    options: Options,
    client: Client,
    health: Health,
    stop: impl Future<Output = ()>,
) -> Result<(), StartError> {
    health.report(discovery::DISCOVERY, Err("the disk folders have not been scanned yet".into()));
    let files = Files::read(&settings.config_dir)?;
    let (config, pools, warnings) = Config::parse_with_pools(&files)?;
    let mut stop = std::pin::pin!(stop);
    let node = tokio::select! {
        node = read_node(&client, &settings.node_name, &health) => node?,
        () = &mut stop => return Ok(()),
    };
    let context = Context::new(client, health, &volume::provisioner_name(&node, &config));
    let mut agent = Agent::new(settings.clone(), context, config, |node_queue, disk_queue| {
        Box::new(Linux::new(&settings, node_queue, disk_queue))
    });
    let (context, bandwidth) = (&agent.context, agent.bandwidth.clone());
    let (state_dir, dry_run) = (options.state_dir.clone(), context.client.is_dry_run());
    agent.stores =
        Some(Box::new(LinuxStores::new(&settings, &context.health, state_dir, bandwidth, dry_run)));
    agent.pools = Mutex::new(Arc::new(pools));
    agent.installation = Installation::new(options.installation.clone(), &settings);
    if !dry_run {
        agent.ledger = records::ledger(&settings.node_name, &agent.installation, &options).into();
        agent.context = agent.context.with_record_writer(agent.ledger.clone());
    }
    agent.folders = Folders::new(options.local_path_dirs, &settings.node_proc);
    match options
        .state_dir
        .as_deref()
        .filter(|_| !agent.context.client.is_dry_run())
        .map(Journal::open)
    {
        Some(Ok(journal)) => agent.journal = journal,
        Some(Err(error)) => agent.context.events.publish(Event::warning(
            &node,
            backups::NOT_KEPT,
            backups::not_kept(&error),
        )),
        None => {}
    }
    for warning in warnings {
        agent.context.events.publish(Event::warning(&node, "ConfigurationIgnored", warning));
    }
    let reconciler = Reconciler::new(&agent);
    let network = options
        .move_address
        .filter(|_| !dry_run)
        .map(|address| moves::Network { agent: &agent, address });
    let finish = async {
        stop.await;
        let _ = tokio::time::timeout(shutdown::GRACE, reconciler.wind_down()).await;
    };
    tokio::select! {
        () = agent.work(&reconciler) => {}
        () = reload::keep_reloading(&agent, files) => {}
        () = moves::take_part(&agent, network) => {}
        () = finish => {}
    }
    Ok(())
}

/// `host` gets the queue to which it adds [`SCAN`] when a disk comes or goes.
pub async fn run_on(
    settings: Settings,
    context: Context,
    config: Config,
    host: impl FnOnce(Queue) -> Box<dyn Host>,
) {
    run_simulated(settings, context, config, host, None, None::<moves::Network>).await;
}

/// The same on a machine that may have pools, and take part in moves.
pub async fn run_simulated(
    settings: Settings,
    context: Context,
    config: Config,
    host: impl FnOnce(Queue) -> Box<dyn Host>,
    pools: Option<(Pools, Box<dyn Stores>)>,
    carrier: Option<impl moves::Carrier>,
) {
    let mut agent = Agent::new(settings, context, config, |node_queue, _| {
        Box::new(Simulated(host(node_queue)))
    });
    if let Some((pools, stores)) = pools {
        (agent.pools, agent.stores) = (Mutex::new(Arc::new(pools)), Some(stores));
    }
    let reconciler = Reconciler::new(&agent);
    futures::join!(agent.work(&reconciler), moves::take_part(&agent, carrier));
}

/// Waits for as long as the API server is away.
async fn read_node(client: &Client, name: &str, health: &Health) -> Result<Node, StartError> {
    let (mut denials, mut told) = (0, String::new());
    let node = loop {
        let denial = match client.get::<Node>("", name).await {
            Ok(Some(node)) => break node,
            Ok(None) => Some(StartError::NoNode(name.to_owned())),
            Err(error) if error.is_refusal() && error.code() != Some(429) => Some(error.into()),
            Err(error) => {
                if std::mem::replace(&mut told, error.to_string()) != told {
                    tracing::warn!("{told}; it is tried again");
                    health.report(discovery::DISCOVERY, Err(told.clone()));
                }
                None
            }
        };
        // An API server that has just started refuses for a moment.
        denials = if denial.is_some() { denials + 1 } else { 0 };
        if let Some(denial) = denial.filter(|_| denials == NODE_READ_ATTEMPTS) {
            return Err(denial);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    node.metadata.label(names::HOSTNAME).ok_or_else(|| StartError::NoHostname(name.to_owned()))?;
    Ok(node)
}

impl Agent {
    fn new(
        settings: Settings,
        context: Context,
        config: Config,
        host: impl FnOnce(Queue, Queue) -> Box<dyn Machine>,
    ) -> Self {
        let (disk_queue, node_queue) = (context.queue("disks"), context.queue("discovery"));
        let ledger = Arc::new(Ledger::of_agent(&settings.node_name, ""));
        Self {
            caches: Caches::new(&context, &settings),
            host: host(node_queue.clone(), disk_queue.clone()),
            installation: Installation::default(),
            other_volumes: OtherVolumes::default(),
            unshared: Default::default(),
            stores: None,
            folders: Folders::default(),
            bandwidth: Bandwidth::new(config.erase_bandwidth),
            journal: Journal::default(),
            pools: Mutex::default(),
            pool_reports: Mutex::default(),
            pool_places: Mutex::default(),
            pool_queue: context.queue("pools"),
            config: Mutex::new(Arc::new(config)),
            scanned: Scanned::default(),
            settings,
            context: context.with_record_writer(ledger.clone()),
            ledger,
            disk_queue,
            node_queue,
        }
    }

    async fn work(&self, reconciler: &Reconciler<'_>) {
        self.caches.synced().await;
        reconciler.count_running_jobs();
        self.caches.wake_on_changes(&self.disk_queue, &self.node_queue, &self.scanned);
        self.caches.wake_pools(&self.pool_queue);
        self.node_queue.add(SCAN);
        self.node_queue.add(discovery::PRUNE);
        let discovery = Discovery::new(self);
        tokio::join!(
            self.disk_queue.run(WORKERS, |name| reconciler.reconcile(name)),
            self.node_queue.run(1, |task| discovery.perform(task)),
            PoolKeeper::run(self),
        );
    }

    fn config(&self) -> Arc<Config> {
        self.config.lock().clone()
    }

    /// The node's whole disks, but for those of other installations.
    fn own_disks(&self, config: &Config) -> Result<Vec<Arc<LocalDisk>>, Error> {
        let mut disks = self.caches.whole_disks()?;
        disks.retain(|disk| self.installation.looks_after(disk, config));
        Ok(disks)
    }

    /// A warning that concerns no one disk goes on the Node.
    fn warn(&self, reason: &str, message: &str) {
        match self.caches.node() {
            Some(node) => self.context.events.publish(Event::warning(&*node, reason, message)),
            None => tracing::warn!(reason, "{message}"),
        }
    }
}
