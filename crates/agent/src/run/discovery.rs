//! The tasks that concern the whole node: scanning the folders, surveying what was found, and pruning records.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use holystone_api::disk::{DiskSpec, DiskStatus, LocalDisk};
use holystone_api::kubernetes::Volume;
use holystone_api::record::ErasureRecord;
use holystone_api::{Write, names};
use holystone_runtime::{Error, Next, Query};
use parking_lot::Mutex;
use serde_json::json;

use super::caches::wake_every_disk;
use super::{Agent, backups};
use crate::config::Config;
use crate::host::SCAN;
use crate::host::inventory::Inventory;
use crate::{discovery, volume};

pub const SURVEY: &str = "survey";
pub const PRUNE: &str = "prune";
/// The readiness check.
pub const DISCOVERY: &str = "discovery";
const LOCK_RETRY: Duration = Duration::from_millis(500);
const PRUNE_PERIOD: Duration = Duration::from_secs(3600);

pub struct Discovery<'a> {
    agent: &'a Agent,
    memory: Mutex<Memory>,
}

/// Saves repeating requests and events. Nothing depends on it after a restart.
#[derive(Default)]
struct Memory {
    explained: BTreeSet<String>,
    /// PV names that were looked up and are not this agent's to take over.
    looked_up: HashSet<String>,
    /// The UID of the Node whose start-up taint has been dealt with.
    untainted: Option<String>,
}

impl<'a> Discovery<'a> {
    pub(super) fn new(agent: &'a Agent) -> Self {
        Self { agent, memory: Mutex::default() }
    }

    pub async fn perform(&self, task: String) -> Result<Next, Error> {
        if task == PRUNE {
            return self.prune_records().await;
        }
        let result = if task == SCAN { self.scan().await } else { self.survey().await };
        if let Err(error) = &result
            && !error.is_stale()
            && !matches!(error, Error::DryRun)
        {
            self.agent.context.health.report(DISCOVERY, Err(error.to_string()));
        }
        result
    }

    async fn scan(&self) -> Result<Next, Error> {
        let config = self.agent.config();
        if !self.agent.context.client.is_dry_run()
            && let Err(folder) = self.agent.host.lock_folders(&config)
        {
            let problem =
                format!("another agent has {folder:?}; this one waits until that has ended");
            self.explain([problem.clone()].into());
            self.agent.context.health.report(DISCOVERY, Err(problem));
            return Ok(Next::After(LOCK_RETRY));
        }
        let scanned = Some((config.clone(), Arc::new(self.agent.host.scan(&config).await)));
        let earlier = std::mem::replace(&mut *self.agent.scanned.lock(), scanned.clone());
        if earlier.as_ref().is_some_and(|(earlier, _)| !Arc::ptr_eq(earlier, &config)) {
            tracing::info!("the configuration was reloaded");
        }
        if earlier != scanned {
            wake_every_disk(&self.agent.caches.disks, &self.agent.disk_queue);
        }
        self.agent.node_queue.add(SURVEY);
        Ok(Next::After(self.agent.settings.discovery_period))
    }

    async fn survey(&self) -> Result<Next, Error> {
        let Some((config, inventory)) = self.agent.scanned.lock().clone() else {
            return Ok(Next::OnChange);
        };
        let volumes_by_name = self.look_for_earlier_volumes(&inventory).await?;
        let (disks, volumes, node) = (
            self.agent.caches.disks.all()?,
            self.agent.caches.volumes.all()?,
            &self.agent.settings.node_name,
        );
        let mut survey = discovery::plan(&discovery::View {
            node,
            config: &config,
            inventory: &inventory,
            disks: &disks,
            volumes: &volumes,
            volumes_by_name: &volumes_by_name,
        });

        // It may be the only trace of a disk that shares storage with a new entry.
        if let Err(unreadable) = self.agent.caches.disks.require_complete("") {
            survey.new_disks.clear();
            survey
                .notes
                .insert(format!("{unreadable}; no new disk is taken until it is fixed or deleted"));
        }

        let absent = config
            .classes
            .keys()
            .filter(|class| matches!(self.agent.caches.classes.get(class), Ok(None)));
        let problems: Vec<String> = absent
            .map(|class| format!("StorageClass {class} does not exist"))
            .chain(inventory.errors.clone())
            .collect();
        self.explain(survey.notes.into_iter().chain(problems.clone()).collect());

        let mut result = Ok(());
        for write in &survey.writes {
            result = result.and(self.agent.context.write(write).await.map(drop));
        }
        for (spec, status) in survey.new_disks {
            result = result.and(self.create_disk(spec, status).await);
        }

        result.or_else(|error| if matches!(error, Error::DryRun) { Ok(()) } else { Err(error) })?;

        self.agent
            .context
            .health
            .report(DISCOVERY, if problems.is_empty() { Ok(()) } else { Err(problems.join("; ")) });
        if problems.is_empty() && survey.writes.is_empty() {
            self.remove_taint(&config).await?;
        }
        Ok(Next::OnChange)
    }

    /// The static provisioner's PVs have no label to watch by, but their names can be worked out.
    async fn look_for_earlier_volumes(&self, inventory: &Inventory) -> Result<Vec<Volume>, Error> {
        let mut found = Vec::new();
        for entry in &inventory.entries {
            for name in
                volume::candidate_names(&entry.name, &self.agent.settings.node_name, &entry.class)
            {
                if self.memory.lock().looked_up.contains(&name)
                    || !self.agent.caches.volumes_by_path.find(&entry.host_path)?.is_empty()
                {
                    continue;
                }
                let volume = self.agent.context.client.get::<Volume>("", &name).await?;
                match volume.filter(|volume| {
                    volume::was_published_for(
                        volume,
                        &self.agent.settings.node_name,
                        &entry.host_path,
                    )
                }) {
                    Some(volume) => found.push(volume),
                    None => drop(self.memory.lock().looked_up.insert(name)),
                }
            }
        }
        Ok(found)
    }

    fn explain(&self, notes: BTreeSet<String>) {
        let mut memory = self.memory.lock();
        for note in notes.difference(&memory.explained) {
            self.agent.warn("DiskDiscovery", note);
        }
        memory.explained = notes;
    }

    async fn create_disk(&self, spec: DiskSpec, status: DiskStatus) -> Result<(), Error> {
        let create = backups::creation(self.agent, &spec, status).await?;
        match self.agent.context.write(&create).await {
            // It lost its label, or the watch lags.
            Err(error) if error.is_already_exists() => {
                let disk = self
                    .agent
                    .context
                    .client
                    .get::<LocalDisk>("", &create.target.name)
                    .await?
                    .ok_or(error)?;
                let labels = json!({ names::NODE: names::label_value(&spec.node) });
                self.agent
                    .context
                    .write(&Write::patch(&disk, json!({ "metadata": { "labels": labels } })))
                    .await
                    .map(drop)
            }
            result => result.map(drop),
        }
    }

    /// Once per Node, so that an admin can put the taint back.
    async fn remove_taint(&self, config: &Config) -> Result<(), Error> {
        let wanted = config.remove_taint && !config.taint_key.is_empty();
        let Some(node) = self.agent.caches.node().filter(|node| {
            wanted && self.memory.lock().untainted.as_ref() != Some(&node.metadata.uid)
        }) else {
            return Ok(());
        };
        let kept: Vec<_> =
            node.spec.taints.iter().filter(|taint| taint["key"] != config.taint_key).collect();
        if kept.len() < node.spec.taints.len() {
            self.agent
                .context
                .write(&Write::patch(&*node, json!({ "spec": { "taints": kept } })))
                .await?;
            tracing::info!("removed the taint {}", config.taint_key);
        }
        self.memory.lock().untainted = Some(node.metadata.uid.clone());
        Ok(())
    }

    async fn prune_records(&self) -> Result<Next, Error> {
        let own = Query::default()
            .with_label(names::NODE, &names::label_value(&self.agent.settings.node_name));
        let records = self.agent.context.client.list_known::<ErasureRecord>(&own).await?.objects;
        self.agent
            .context
            .write_all(&self.agent.config().retention.prune(records, self.agent.context.now()))
            .await?;
        Ok(Next::After(PRUNE_PERIOD))
    }
}
