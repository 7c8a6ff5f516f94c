//! The agent's shared state, its start and its stop.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use holystone_api::disk::{Identity, LocalDisk, State};
use holystone_api::kubernetes::{Class, Node, Volume};
use holystone_api::{Event, Object, names};
use holystone_runtime::{Cache, Client, Context, Health, Index, Pause, Query, Queue, shutdown};
use parking_lot::Mutex;

use crate::config::{Config, Files};
use crate::discovery::{self, Discovery};
use crate::host::{Host, Linux};
use crate::inventory::Inventory;
use crate::job::Job;
use crate::metrics::AgentMetrics;
use crate::reconcile::Setbacks;
use crate::tasks::{Slots, Tasks};
use crate::{Settings, StartError, volume};

const WORKERS: usize = 8;
const NODE_READ_ATTEMPTS: u32 = 3;

pub struct Agent {
    pub settings: Settings,
    pub context: Context,
    /// The configuration for the next scan.
    pub config: Mutex<Arc<Config>>,
    /// What the last scan found, and the configuration that it went by. Disks are planned on this pair.
    pub scanned: Mutex<Option<(Arc<Config>, Arc<Inventory>)>>,
    pub host: Box<dyn Host>,
    pub setbacks: Mutex<Setbacks>,
    pub discovery: Mutex<Discovery>,
    pub disks: Cache<LocalDisk>,
    pub volumes: Cache<Volume>,
    pub volumes_by_identity: Index<Volume>,
    pub volumes_by_path: Index<Volume>,
    pub classes: Cache<Class>,
    pub nodes: Cache<Node>,
    pub jobs: Cache<Job>,
    pub pause: Pause,
    /// Keyed by `LocalDisk` name.
    pub disk_queue: Queue,
    /// Keyed by the chores of [`discovery`].
    pub node_queue: Queue,
    pub tasks: Tasks,
    pub slots: Mutex<Slots>,
    pub metrics: AgentMetrics,
}

/// Runs until `stop` ends, then lets running erasures reach a checkpoint.
pub async fn run(
    settings: Settings,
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
    let agent = Agent::new(settings.clone(), context, config, |chores| {
        Box::new(Linux::new(&settings, chores))
    });
    for warning in warnings {
        agent.context.events.publish(Event::warning(&node, "ConfigurationIgnored", warning));
    }
    let finish = async {
        stop.await;
        let _ = tokio::time::timeout(shutdown::GRACE, agent.wind_down()).await;
    };
    tokio::select! {
        () = agent.work() => {}
        () = agent.keep_reloading(files) => {}
        () = finish => {}
    }
    Ok(())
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
    pub fn new(
        settings: Settings,
        context: Context,
        config: Config,
        host: impl FnOnce(Queue) -> Box<dyn Host>,
    ) -> Self {
        let label = names::label_value(&settings.node_name);
        let own = Query::default().with_label(names::NODE, &label);
        let (disk_queue, node_queue) = (context.queue("disks"), context.queue("discovery"));
        let (disks, volumes) = (context.cache_of(own.clone()), context.cache_of::<Volume>(own));
        let tasks = Tasks::new(disk_queue.clone());
        tasks.bandwidth.set(config.erase_bandwidth);
        Self {
            config: Mutex::new(Arc::new(config)),
            scanned: Mutex::default(),
            host: host(node_queue.clone()),
            setbacks: Mutex::default(),
            discovery: Mutex::default(),
            volumes_by_identity: volumes.index(|volume| {
                Identity::of(volume).map(|identity| identity.id).into_iter().collect()
            }),
            volumes_by_path: volumes
                .index(|volume| volume.path().map(str::to_owned).into_iter().collect()),
            classes: context.cache(),
            nodes: context.cache_of(Query::name(&settings.node_name)),
            jobs: context.cache_of(
                Query::namespace(&settings.namespace).with_label(names::HOSTNAME, &label),
            ),
            pause: context.pause(),
            slots: Mutex::default(),
            metrics: AgentMetrics::new(context.client.metrics(), &disks),
            settings,
            context,
            disks,
            volumes,
            disk_queue,
            node_queue,
            tasks,
        }
    }

    pub async fn work(&self) {
        tokio::join!(
            self.disks.synced(),
            self.volumes.synced(),
            self.classes.synced(),
            self.nodes.synced(),
            self.jobs.synced(),
            self.pause.synced()
        );
        // Jobs that outlived the last agent count against the limit from the start.
        for disk in self
            .disks
            .all()
            .into_iter()
            .flatten()
            .filter(|disk| disk.status.state == State::Erasing)
        {
            self.slots.lock().take(disk.name());
        }
        self.subscribe();
        self.node_queue.add(discovery::SCAN);
        self.node_queue.add(discovery::PRUNE);
        tokio::join!(
            self.disk_queue.run(WORKERS, |name| self.reconcile(name)),
            self.node_queue.run(1, |chore| self.do_chore(chore)),
        );
    }

    fn subscribe(&self) {
        let (disks, queue, node_queue) =
            (self.disks.clone(), self.disk_queue.clone(), self.node_queue.clone());
        let wake_all = move || {
            disks.all().into_iter().flatten().for_each(|disk| queue.add(disk.name()));
            node_queue.add(discovery::SURVEY);
        };
        self.pause.on_change(wake_all.clone());
        let wake = wake_all.clone();
        self.classes.on_change(move |_, _| wake());
        self.nodes.on_change(move |old, new| {
            let facts = |node: &Node| (node.metadata.uid.clone(), node.metadata.labels.clone());
            if old.map(facts) != new.map(facts) {
                wake_all();
            }
        });

        let (queue, node_queue) = (self.disk_queue.clone(), self.node_queue.clone());
        self.disks.on_change(move |old, new| {
            old.or(new).into_iter().for_each(|disk| queue.add(disk.name()));
            if old.is_none() || new.is_none() {
                node_queue.add(discovery::SURVEY);
            }
        });

        let (queue, node_queue, node) =
            (self.disk_queue.clone(), self.node_queue.clone(), self.settings.node_name.clone());
        let disks_by_path = self.disks.index(|disk| vec![disk.spec.path.clone()]);
        self.volumes.on_change(move |old, new| {
            for volume in old.into_iter().chain(new) {
                let own =
                    Identity::of(volume).map(|identity| LocalDisk::name_for(&node, &identity));
                let at_path =
                    disks_by_path.find(volume.path().unwrap_or_default()).into_iter().flatten();
                let concerned: BTreeSet<String> =
                    own.into_iter().chain(at_path.map(|disk| disk.key())).collect();
                concerned.into_iter().for_each(|disk| queue.add(disk));
            }
            if old.is_none() || new.is_none() {
                node_queue.add(discovery::SURVEY);
            }
        });

        let queue = self.disk_queue.clone();
        let disks_by_job = self.disks.index(|disk| {
            disk.status.persistent_volume.iter().map(|name| crate::job::name_for(name)).collect()
        });
        self.jobs.on_change(move |old, new| {
            let disks = old.or(new).and_then(|job| disks_by_job.find(job.name()).ok());
            disks.into_iter().flatten().for_each(|disk| queue.add(disk.name()));
        });
    }

    async fn wind_down(&self) {
        self.slots.lock().close();
        while !self.tasks.is_empty() {
            self.tasks.cancel_all();
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.context.events.flush().await;
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.lock().clone()
    }

    pub fn node(&self) -> Option<Arc<Node>> {
        self.nodes.get(&self.settings.node_name).ok().flatten()
    }

    /// A warning that concerns no one disk goes on the Node.
    pub fn warn(&self, reason: &str, message: &str) {
        match self.node() {
            Some(node) => self.context.events.publish(Event::warning(&*node, reason, message)),
            None => tracing::warn!(reason, "{message}"),
        }
    }

    pub fn wake_all_disks(&self) {
        self.disks.all().into_iter().flatten().for_each(|disk| self.disk_queue.add(disk.name()));
    }
}
