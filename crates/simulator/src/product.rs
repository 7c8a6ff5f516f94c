//! Starts the agent, the controller and `restore`, with delays short enough to run out within a run.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use holystone_agent::Settings;
use holystone_agent::simulation::{self as agent, Config, Files};
use holystone_controllers::restore::{Catalogue, Person, Restorer};
use holystone_controllers::{growth, protection, reclaim, recovery, statefulset, unstick};
use holystone_runtime::{Context, Health};

use crate::actor::Actor;
use crate::machines::NodeHost;
use crate::process::Process;
use crate::scenario::{AGENT_CLASS, AGENT_FOLDER, OWN_NAMESPACE, TENANT_NAMESPACE};
use crate::world::World;

static RECLAIM: LazyLock<reclaim::Flags> = LazyLock::new(|| {
    let mut flags = reclaim::Flags::default();
    flags.recycler_start_timeout = Duration::from_secs(60);
    flags.recycler_minimum_timeout = Duration::from_secs(60);
    flags
});

static RECOVERY: LazyLock<recovery::Flags> = LazyLock::new(|| recovery::Flags {
    retire_abandoned_after: Some(Duration::from_secs(60)),
    pvc_deletion_delay: Duration::from_secs(20),
    ..recovery::Flags::default()
});

static AGENT: LazyLock<Config> = LazyLock::new(|| {
    let classes = format!("{AGENT_CLASS}: {{hostDir: {AGENT_FOLDER}, mountDir: {AGENT_FOLDER}}}");
    let files = Files(vec![("storageClassMap".into(), classes.into_bytes())]);
    Config::parse(&files).unwrap_or_default().0
});

/// Longer than any run, so that no periodic look can make up for a missing wake-up.
const NEVER: Duration = Duration::from_secs(3600);

impl World {
    pub fn start_controller(&mut self) {
        let mut process = self.new_process(Actor::Controller);
        let context = Context::new(process.client.clone(), Health::default(), "controller");
        let mut spawn =
            |run: fn(Context) -> futures::future::LocalBoxFuture<'static, Result<()>>| {
                process.spawn(run(context.clone()));
            };
        spawn(|it| Box::pin(async move { reclaim::run(&it, OWN_NAMESPACE, &RECLAIM).await }));
        spawn(|it| Box::pin(async move { recovery::run(&it, &RECOVERY).await }));
        spawn(|it| Box::pin(async move { growth::run(&it).await }));
        spawn(|it| Box::pin(async move { unstick::run(&it).await }));
        spawn(|it| Box::pin(async move { statefulset::run(&it).await }));
        spawn(|it| Box::pin(async move { protection::run_for_volumes(&it).await }));
        spawn(|it| Box::pin(async move { protection::run_for_claims(&it).await }));
        self.processes.push(process);
    }

    pub fn start_agent(&mut self, node: &str) {
        let mut process = self.new_process(Actor::Agent);
        let context = Context::new(process.client.clone(), Health::default(), "agent");
        let settings = Settings {
            node_name: node.to_owned(),
            namespace: OWN_NAMESPACE.to_owned(),
            job_image: "holystone".to_owned(),
            discovery_period: NEVER,
            ..Settings::default()
        };
        let config = Config {
            use_job_for_cleaning: self.scenario.jobs,
            min_resync_period: NEVER,
            ..AGENT.clone()
        };
        let host = NodeHost {
            machines: self.machines.clone(),
            agent: process.actor,
            node: node.to_owned(),
        };
        process
            .spawn(agent::run(settings, context, config, |chores| Box::new(host.waking(chores))));
        process.node = Some(node.to_owned());
        self.processes.push(process);
    }

    pub fn start_restore(&mut self, claim: String, volume: String) {
        let mut process = self.new_process(Actor::Restore);
        let client = process.client.clone();
        process.spawn(async move {
            let catalogue = Catalogue::read(&client, &Agreeable).await?;
            let mut restorer = Restorer::new(client, catalogue, TENANT_NAMESPACE, &Agreeable);
            restorer.one(&claim, &claim, Some(&volume)).await
        });
        self.processes.push(process);
    }

    fn new_process(&mut self, role: fn(u32) -> Actor) -> Process {
        self.processes_started += 1;
        let actor = role(self.processes_started);
        self.trace.note(actor, || "starts".into());
        Process::new(actor, &self.clock)
    }
}

struct Agreeable;

impl Person for Agreeable {
    fn agrees(&self, _: &str) -> Result<bool> {
        Ok(true)
    }

    fn tell(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn warn(&self, _: &str) {}
}
