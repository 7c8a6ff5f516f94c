//! Starts the agent, the controller and the commands, with delays short enough to run out within a run.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use holystone_agent::Settings;
use holystone_agent::simulation::{self as agent, Config, Files, Pools, Stores};
use holystone_controllers::restore::Person;
use holystone_controllers::{
    growth, moves, protection, provision, rebind, reclaim, recovery, statefulset, unstick,
};
use holystone_runtime::{Client, Context, Health, pause};
use serde_json::json;

use crate::actor::Actor;
use crate::machines::{NodeHost, Wire};
use crate::process::Process;
use crate::scenario::{AGENT_CLASS, AGENT_FOLDER, OWN_NAMESPACE, POOL_CLASS};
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

/// Longer than any run, so that no periodic look can make up for a missing wake-up.
const NEVER: Duration = Duration::from_secs(3600);
const LOOK_AT_SHARED_POOLS: Duration = Duration::from_secs(30);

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
        if self.scenario.has_pools() {
            spawn(|it| Box::pin(async move { provision::run(&it, OWN_NAMESPACE).await }));
        }
        if self.scenario.has_moves() {
            spawn(|it| Box::pin(async move { moves::run(&it, OWN_NAMESPACE, &RECLAIM).await }));
        }
        process.spawn(async move { pause::keep_in_step(&context).await });
        self.processes.push(process);
    }

    /// Apart from the other controllers, so that the checker can tell its writes from theirs.
    pub fn start_rebinder(&mut self) {
        let mut process = self.new_process(Actor::Rebind);
        let context = Context::new(process.client.clone(), Health::default(), "controller");
        process.spawn(async move { rebind::run(&context).await });
        self.processes.push(process);
    }

    pub fn start_agent(&mut self, node: &str) {
        let mut process = self.new_process(Actor::Agent);
        let context = Context::new(process.client.clone(), Health::default(), "agent");
        let settings = Settings {
            node_name: node.to_owned(),
            namespace: OWN_NAMESPACE.to_owned(),
            job_image: "holystone".to_owned(),
            discovery_period: if self.scenario.shares_pools { LOOK_AT_SHARED_POOLS } else { NEVER },
            ..Settings::default()
        };
        let mut config = Config {
            use_job_for_cleaning: self.scenario.jobs,
            min_resync_period: NEVER,
            ..agent_config(self.scenario.erases_new_disks)
        };
        let host = NodeHost {
            machines: self.machines.clone(),
            agent: process.actor,
            node: node.to_owned(),
            removed_guard: self.server.removed_guard,
        };
        let mut pools = None;
        if self.scenario.has_pools() {
            config.classes.clear();
            pools = Some((pool_config(), Box::new(host.clone()) as Box<dyn Stores>));
        }
        let wire = Wire { host: host.clone(), clock: self.clock.clone() };
        process.spawn(agent::run_simulated(
            settings,
            context,
            config,
            |scans| Box::new(host.waking(scans)),
            pools,
            self.scenario.has_moves().then_some(wire),
        ));
        process.node = Some(node.to_owned());
        self.processes.push(process);
    }

    /// Its result ends up in [`Process::result`].
    pub fn start_command(
        &mut self,
        role: fn(u32) -> Actor,
        command: impl AsyncFnOnce(&Client) -> Result<()> + 'static,
    ) -> Actor {
        let mut process = self.new_process(role);
        let (actor, client, result) =
            (process.actor, process.client.clone(), process.result.clone());
        process.spawn(async move { result.set(Some(command(&client).await)) });
        self.processes.push(process);
        actor
    }

    fn new_process(&mut self, role: fn(u32) -> Actor) -> Process {
        self.processes_started += 1;
        let actor = role(self.processes_started);
        self.trace.note(actor, || "starts".into());
        Process::new(actor, &self.clock)
    }
}

fn agent_config(erases_new_disks: bool) -> Config {
    static CONFIGS: LazyLock<[Config; 2]> = LazyLock::new(|| {
        ["check", "erase"].map(|new_disks| {
            let class =
                json!({ "hostDir": AGENT_FOLDER, "mountDir": AGENT_FOLDER, "newDisks": new_disks });
            let classes = json!({ AGENT_CLASS: class }).to_string();
            let files = Files(vec![("storageClassMap".into(), classes.into_bytes())]);
            Config::parse(&files).unwrap_or_default().0
        })
    });
    CONFIGS[usize::from(erases_new_disks)].clone()
}

fn pool_config() -> Pools {
    let pools = json!([{ "name": POOL_CLASS, "volumeGroup": "data" }]).to_string();
    let files = Files(vec![("pools".into(), pools.into_bytes())]);
    Config::parse_with_pools(&files).unwrap_or_default().1
}

pub struct Agreeable;

impl Person for Agreeable {
    fn agrees(&self, _: &str) -> Result<bool> {
        Ok(true)
    }

    fn tell(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn warn(&self, _: &str) {}
}
