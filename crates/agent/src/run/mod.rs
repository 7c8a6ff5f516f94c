//! Starts and stops the agent, and does its I/O.
//!
//! Two loops share an [`Agent`]: [`Discovery`] looks after the node as a whole, and [`Reconciler`] after each disk.

mod backups;
mod caches;
mod discovery;
mod gather;
mod metrics;
mod other_nodes;
mod reconcile;
mod reload;
mod retries;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use holystone_api::kubernetes::Node;
use holystone_api::{Event, names};
use holystone_runtime::{Client, Context, Health, Queue, shutdown};
use parking_lot::Mutex;

use self::caches::Caches;
use self::discovery::Discovery;
use self::reconcile::Reconciler;
use crate::config::{Config, Files};
use crate::host::inventory::Inventory;
use crate::host::last_seen::Journal;
use crate::host::linux::Linux;
use crate::host::{Host, SCAN};
use crate::{Settings, StartError, volume};

const WORKERS: usize = 8;
const NODE_READ_ATTEMPTS: u32 = 3;

/// What the loops share.
struct Agent {
    settings: Settings,
    context: Context,
    host: Box<dyn Host>,
    journal: Journal,
    caches: Caches,
    /// The configuration for the next scan.
    config: Mutex<Arc<Config>>,
    /// What the last scan found, and the configuration that it went by. Disks are planned on this pair.
    scanned: Mutex<Option<(Arc<Config>, Arc<Inventory>)>>,
    /// Keyed by `LocalDisk` name.
    disk_queue: Queue,
    /// Keyed by the tasks of [`discovery`].
    node_queue: Queue,
}

/// Runs until `stop` ends, then lets running erasures reach a checkpoint.
pub async fn run(
    settings: Settings,
    client: Client,
    health: Health,
    stop: impl Future<Output = ()>,
) -> Result<(), StartError> {
    run_with_state(settings, None, client, health, stop).await
}

/// The same with a folder on the node, by which a restore of etcd is noticed even after the agent has restarted.
pub async fn run_with_state(
    settings: Settings,
    state_dir: Option<&Path>,
    client: Client,
    health: Health,
    stop: impl Future<Output = ()>,
) -> Result<(), StartError> {
    health.report(discovery::DISCOVERY, Err("the disk folders have not been scanned yet".into()));
    let files = Files::read(&settings.config_dir)?;
    let (config, warnings) = Config::parse(&files)?;
    let mut stop = std::pin::pin!(stop);
    let node = tokio::select! {
        node = read_node(&client, &settings.node_name) => node?,
        () = &mut stop => return Ok(()),
    };
    let context = Context::new(client, health, &volume::provisioner_name(&node, &config));
    let mut agent = Agent::new(settings.clone(), context, config, |node_queue| {
        Box::new(Linux::new(&settings, node_queue))
    });
    match state_dir.filter(|_| !agent.context.client.is_dry_run()).map(Journal::open) {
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
    let finish = async {
        stop.await;
        let _ = tokio::time::timeout(shutdown::GRACE, reconciler.wind_down()).await;
    };
    tokio::select! {
        () = agent.work(&reconciler) => {}
        () = reload::keep_reloading(&agent, reconciler.bandwidth(), files) => {}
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
    let agent = Agent::new(settings, context, config, host);
    agent.work(&Reconciler::new(&agent)).await;
}

async fn read_node(client: &Client, name: &str) -> Result<Node, StartError> {
    let mut found = client.get::<Node>("", name).await;
    for _ in 1..NODE_READ_ATTEMPTS {
        if !matches!(found, Ok(Some(_))) {
            tokio::time::sleep(Duration::from_secs(1)).await;
            found = client.get("", name).await;
        }
    }
    let node = found?.ok_or_else(|| StartError::NoNode(name.to_owned()))?;
    node.metadata.label(names::HOSTNAME).ok_or_else(|| StartError::NoHostname(name.to_owned()))?;
    Ok(node)
}

impl Agent {
    fn new(
        settings: Settings,
        context: Context,
        config: Config,
        host: impl FnOnce(Queue) -> Box<dyn Host>,
    ) -> Self {
        let (disk_queue, node_queue) = (context.queue("disks"), context.queue("discovery"));
        Self {
            caches: Caches::new(&context, &settings),
            host: host(node_queue.clone()),
            journal: Journal::default(),
            config: Mutex::new(Arc::new(config)),
            scanned: Mutex::default(),
            settings,
            context,
            disk_queue,
            node_queue,
        }
    }

    async fn work(&self, reconciler: &Reconciler<'_>) {
        self.caches.synced().await;
        reconciler.count_running_jobs();
        self.caches.wake_on_changes(&self.disk_queue, &self.node_queue);
        self.node_queue.add(SCAN);
        self.node_queue.add(discovery::PRUNE);
        let discovery = Discovery::new(self);
        tokio::join!(
            self.disk_queue.run(WORKERS, |name| reconciler.reconcile(name)),
            self.node_queue.run(1, |task| discovery.perform(task)),
        );
    }

    fn config(&self) -> Arc<Config> {
        self.config.lock().clone()
    }

    /// A warning that concerns no one disk goes on the Node.
    fn warn(&self, reason: &str, message: &str) {
        match self.caches.node() {
            Some(node) => self.context.events.publish(Event::warning(&*node, reason, message)),
            None => tracing::warn!(reason, "{message}"),
        }
    }
}
