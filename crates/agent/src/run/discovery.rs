//! The tasks that concern the whole node: scanning the folders, surveying what was found, and pruning records.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use holystone_api::contents::DiskEvent;
use holystone_api::disk::{DiskSpec, DiskStatus, LocalDisk};
use holystone_api::kubernetes::Volume;
use holystone_api::{Labels, Write, names};
use holystone_erase::Health;
use holystone_runtime::{Error, Next};
use parking_lot::Mutex;
use serde_json::json;

use super::caches::wake_every_disk;
use super::health_metrics::HealthMetrics;
use super::selection::Selection;
use super::taint::Taint;
use super::{Agent, ConfiguredScan, backups, records};
use crate::config::Config;
use crate::host::SCAN;
use crate::host::recognition::{has_namesake, recognise};
use crate::host::scan::Scan;
use crate::{discovery, volume};

pub const SURVEY: &str = "survey";
pub const PRUNE: &str = "prune";
const UNTAINT: &str = "untaint";
/// The readiness check.
pub const DISCOVERY: &str = "discovery";
const LOCK_RETRY: Duration = Duration::from_millis(500);

pub struct Discovery<'a> {
    agent: &'a Agent,
    memory: Mutex<Memory>,
    selection: Selection,
    taint: Taint,
    health_metrics: HealthMetrics,
}

/// What one scan or survey leaves for the next.
#[derive(Default)]
struct Memory {
    explained: BTreeSet<String>,
    /// PV names that were looked up and are not this agent's to take over.
    looked_up: HashSet<String>,
    /// The last scan as the host gave it, and the configuration that it went by.
    scan: Option<ConfiguredScan>,
    health: HashMap<String, Health>,
    /// The paths at which a disk was seen that may have been a known one.
    doubted_paths: HashSet<String>,
}

impl<'a> Discovery<'a> {
    pub(super) fn new(agent: &'a Agent) -> Self {
        let health_metrics = HealthMetrics::new(agent.context.client.metrics());
        let selection = Selection::new(agent.bandwidth.clone());
        Self { agent, memory: Mutex::default(), selection, taint: Taint::default(), health_metrics }
    }

    pub async fn perform(&self, task: String) -> Result<Next, Error> {
        if task == PRUNE {
            return records::prune(self.agent).await;
        }
        if task == UNTAINT {
            return self.taint.remove(self.agent).await;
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
            self.memory.lock().scan = None;
            return Ok(Next::After(LOCK_RETRY));
        }
        let mut scan = self.selection.scan(self.agent, &config).await;
        // Its figures change all the time, which is no reason to look at every disk again.
        self.memory.lock().health = std::mem::take(&mut scan.details.health);
        let scan = Some((config.clone(), Arc::new(scan)));
        let earlier = std::mem::replace(&mut self.memory.lock().scan, scan.clone());
        if earlier != scan {
            self.recognise_disks()?;
            self.agent.node_queue.add(SURVEY);
        }
        if earlier.is_some_and(|(earlier, _)| !Arc::ptr_eq(&earlier, &config)) {
            tracing::info!("the configuration was reloaded");
        }
        self.show_health();
        Ok(Next::After(self.agent.settings.discovery_period))
    }

    /// Matches the last scan with the `LocalDisk`s as they are now, and has every disk planned on the result.
    fn recognise_disks(&self) -> Result<Option<ConfiguredScan>, Error> {
        let Some((config, scan)) = self.memory.lock().scan.clone() else { return Ok(None) };
        let now = Some((config, Arc::new(recognise(&scan, &self.agent.caches.whole_disks()?))));
        let mut scanned = self.agent.scanned.lock();
        if *scanned != now {
            *scanned = now;
            wake_every_disk(&self.agent.caches.disks, &self.agent.disk_queue);
        }
        Ok(scanned.clone())
    }

    fn show_health(&self) {
        if let Some((_, scan)) = self.agent.scanned.lock().clone() {
            self.health_metrics.show(&scan, &self.memory.lock().health);
        }
    }

    async fn survey(&self) -> Result<Next, Error> {
        let Some((config, scan)) = self.recognise_disks()? else { return Ok(Next::OnChange) };
        self.show_health();
        self.memory.lock().doubted_paths.extend(scan.details.possible_owners.keys().cloned());
        let volumes_by_name = self.look_for_earlier_volumes(&scan).await?;
        let (disks, mut volumes, node) = (
            self.agent.caches.whole_disks()?,
            self.agent.caches.volumes.all()?,
            &self.agent.settings.node_name,
        );
        volumes.retain(|volume| volume.name_in_pool().is_none() && !volume.is_local_path());
        let mut survey = discovery::plan(&discovery::View {
            node,
            config: &config,
            installation: &self.agent.installation,
            scan: &scan,
            disks: &disks,
            volumes: &volumes,
            volumes_by_name: &volumes_by_name,
        });

        // First, as the kubelet may be about to start a pod.
        for change in
            survey.link_changes.drain(..).filter(|_| !self.agent.context.client.is_dry_run())
        {
            let path = change.agent_path;
            match self.agent.host.set_blocked(&path, change.link, change.block).await {
                Ok(()) if change.block => self.agent.warn(
                    "LinkBlocked",
                    &format!("{path:?} would have led a claim's pods to another disk, and leads nowhere until that is put right"),
                ),
                Ok(()) => {}
                Err(error) => drop(survey.notes.insert(format!("cannot change the link: {error}"))),
            }
            self.agent.node_queue.add(SCAN);
        }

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
            .chain(scan.errors.clone())
            .collect();
        self.explain(survey.notes.into_iter().chain(problems.clone()).collect());

        let mut result = Ok(());
        for write in &survey.writes {
            result = result.and(self.agent.context.write(write).await.map(drop));
        }
        for (spec, status) in survey.new_disks {
            result = result.and(self.create_disk(spec, status, &config, &scan).await);
        }

        result.or_else(|error| if matches!(error, Error::DryRun) { Ok(()) } else { Err(error) })?;

        self.agent
            .context
            .health
            .report(DISCOVERY, if problems.is_empty() { Ok(()) } else { Err(problems.join("; ")) });
        let has_taint = config.remove_taint && !config.taint_key.is_empty();
        if has_taint && problems.is_empty() && survey.writes.is_empty() && !self.selection.is_busy()
        {
            self.agent.node_queue.add(UNTAINT);
        }
        Ok(Next::OnChange)
    }

    /// The static provisioner's PVs have no label to watch by, but their names can be worked out.
    async fn look_for_earlier_volumes(&self, scan: &Scan) -> Result<Vec<Volume>, Error> {
        let mut found = Vec::new();
        for entry in &scan.entries {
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

    async fn create_disk(
        &self,
        spec: DiskSpec,
        mut status: DiskStatus,
        config: &Config,
        scan: &Scan,
    ) -> Result<(), Error> {
        let mut annotations = Labels::default();
        let entry = scan.paths_to(&spec.identity).find(|entry| entry.agent_path == spec.agent_path);
        if let Some(found) = entry.and_then(|entry| scan.found(&entry.agent_path)) {
            annotations.insert(names::IDENTIFIERS.into(), json!(found.identifiers).to_string());
        }
        if let Some(name) = self.agent.installation.name()
            && config.has_folder_of(&spec.storage_class, &spec.path)
        {
            annotations.insert(names::INSTALLATION.into(), name.into());
        }
        if has_namesake(&spec.identity.id)
            || self.memory.lock().doubted_paths.contains(&spec.agent_path)
        {
            status.contents = status.contents.after(DiskEvent::KnownBefore);
        }
        self.agent.other_volumes.forget().await;
        let create = backups::creation(self.agent, &spec, status, annotations).await?;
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
}
