//! The chores that concern the whole node: scanning the folders, surveying what was found, and pruning records.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use holystone_api::disk::{DiskSpec, DiskStatus, LocalDisk};
use holystone_api::kubernetes::Volume;
use holystone_api::record::ErasureRecord;
use holystone_api::{Write, names};
use holystone_runtime::{Error, Next, Query};
use serde_json::json;

use crate::agent::Agent;
use crate::config::Config;
use crate::inventory::Inventory;
use crate::{survey, volume};

pub const SCAN: &str = "scan";
pub const SURVEY: &str = "survey";
pub const PRUNE: &str = "prune";
/// The readiness check.
pub const DISCOVERY: &str = "discovery";
const LOCK_RETRY: Duration = Duration::from_millis(500);
const PRUNE_PERIOD: Duration = Duration::from_secs(3600);

/// What one chore leaves for the next. Losing it loses nothing.
#[derive(Default)]
pub struct Discovery {
    explained: BTreeSet<String>,
    /// PV names that were looked up and are nobody's to adopt.
    looked_up: HashSet<String>,
    /// The UID of the Node whose start-up taint has been dealt with.
    untainted: Option<String>,
}

impl Agent {
    pub async fn do_chore(&self, chore: String) -> Result<Next, Error> {
        if chore == PRUNE {
            return self.prune_records().await;
        }
        let result = if chore == SCAN { self.scan().await } else { self.survey().await };
        if let Some(error) = result
            .as_ref()
            .err()
            .filter(|error| !error.is_stale() && !matches!(error, Error::DryRun))
        {
            self.context.health.report(DISCOVERY, Err(error.to_string()));
        }
        result
    }

    async fn scan(&self) -> Result<Next, Error> {
        let config = self.config();
        if !self.context.client.is_dry_run()
            && let Err(folder) = self.host.lock_folders(&config)
        {
            let problem =
                format!("another agent has {folder:?}; this one waits until that has ended");
            self.explain([problem.clone()].into());
            self.context.health.report(DISCOVERY, Err(problem));
            return Ok(Next::After(LOCK_RETRY));
        }
        let scanned = Some((config.clone(), Arc::new(self.host.scan(&config).await)));
        let earlier = std::mem::replace(&mut *self.scanned.lock(), scanned.clone());
        if earlier.as_ref().is_some_and(|(earlier, _)| !Arc::ptr_eq(earlier, &config)) {
            tracing::info!("the configuration was reloaded");
        }
        if earlier != scanned {
            self.wake_all_disks();
        }
        self.node_queue.add(SURVEY);
        Ok(Next::After(self.settings.discovery_period))
    }

    async fn survey(&self) -> Result<Next, Error> {
        let Some((config, inventory)) = self.scanned.lock().clone() else {
            return Ok(Next::OnChange);
        };
        let namesakes = self.look_for_earlier_volumes(&inventory).await?;
        let (disks, volumes, node) =
            (self.disks.all()?, self.volumes.all()?, &self.settings.node_name);
        let survey = survey::plan(&survey::View {
            node,
            config: &config,
            inventory: &inventory,
            disks: &disks,
            volumes: &volumes,
            namesakes: &namesakes,
        });

        let absent =
            config.classes.keys().filter(|class| matches!(self.classes.get(class), Ok(None)));
        let problems: Vec<String> = absent
            .map(|class| format!("StorageClass {class} does not exist"))
            .chain(inventory.errors.clone())
            .collect();
        self.explain(survey.notes.into_iter().chain(problems.clone()).collect());

        let mut result = Ok(());
        for write in &survey.writes {
            result = result.and(self.context.write(write).await.map(drop));
        }
        for (spec, status) in survey.new_disks {
            result = result.and(self.create_disk(spec, status).await);
        }

        result.or_else(|error| if matches!(error, Error::DryRun) { Ok(()) } else { Err(error) })?;

        self.context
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
            for name in volume::candidate_names(&entry.name, &self.settings.node_name, &entry.class)
            {
                if self.discovery.lock().looked_up.contains(&name)
                    || !self.volumes_by_path.find(&entry.host_path)?.is_empty()
                {
                    continue;
                }
                let volume = self.context.client.get::<Volume>("", &name).await?;
                match volume.filter(|volume| {
                    volume::was_published_for(volume, &self.settings.node_name, &entry.host_path)
                }) {
                    Some(volume) => found.push(volume),
                    None => drop(self.discovery.lock().looked_up.insert(name)),
                }
            }
        }
        Ok(found)
    }

    fn explain(&self, notes: BTreeSet<String>) {
        let mut discovery = self.discovery.lock();
        notes.difference(&discovery.explained).for_each(|note| self.warn("DiskDiscovery", note));
        discovery.explained = notes;
    }

    async fn create_disk(&self, spec: DiskSpec, status: DiskStatus) -> Result<(), Error> {
        let create = LocalDisk::create(&spec, &status);
        match self.context.write(&create).await {
            // It lost its label, or the watch lags.
            Err(error) if error.is_already_exists() => {
                let disk = self
                    .context
                    .client
                    .get::<LocalDisk>("", &create.target.name)
                    .await?
                    .ok_or(error)?;
                let labels = json!({ names::NODE: names::label_value(&spec.node) });
                self.context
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
        let Some(node) = self.node().filter(|node| {
            wanted && self.discovery.lock().untainted.as_ref() != Some(&node.metadata.uid)
        }) else {
            return Ok(());
        };
        let kept: Vec<_> =
            node.spec.taints.iter().filter(|taint| taint["key"] != config.taint_key).collect();
        if kept.len() < node.spec.taints.len() {
            self.context
                .write(&Write::patch(&*node, json!({ "spec": { "taints": kept } })))
                .await?;
            tracing::info!("removed the taint {}", config.taint_key);
        }
        self.discovery.lock().untainted = Some(node.metadata.uid.clone());
        Ok(())
    }

    async fn prune_records(&self) -> Result<Next, Error> {
        let own =
            Query::default().with_label(names::NODE, &names::label_value(&self.settings.node_name));
        let records = self.context.client.list_known::<ErasureRecord>(&own).await?.objects;
        self.context.write_all(&self.config().retention.prune(records, self.context.now())).await?;
        Ok(Next::After(PRUNE_PERIOD))
    }
}
