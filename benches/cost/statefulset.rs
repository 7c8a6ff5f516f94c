//! Making a Parallel set's pods and claims. Every run has a new cluster, with no other controller on it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use holystone_lab::{Cluster, Component, Options, Process, Usage};
use serde_json::Value;

use crate::common::{Objects, controller_command, manifests};
use crate::figures::{Controller, Cost, POLL, at_rest, compare_costs, in_turns, median, print};

/// Both controllers wait for the API server, so their times differ by less than one run does from the next.
const CLOSE_ROUNDS: usize = 7;
const GIVE_UP: Duration = Duration::from_secs(600);
/// With no call for this long, a controller is taken to be at rest.
const QUIET: Duration = Duration::from_secs(1);

pub async fn report() -> Result<()> {
    for (size, rounds) in [(3, 1), (500, CLOSE_ROUNDS), (5000, 1)] {
        for (controller, runs) in in_turns(rounds, async |side| measure(side, size).await).await? {
            let (costs, calls): (Vec<Cost>, Vec<u64>) = runs.into_iter().unzip();
            compare_costs(&format!("{size} pods and claims"), controller, &costs);
            print("Calls to replace one of its pods", controller, median(calls));
        }
    }
    Ok(())
}

/// The time runs until the set's status counts every pod, and the CPU until the controller is at rest. Also returns
/// the calls from a pod's deletion until it is at rest again, events left out.
async fn measure(controller: Controller, size: u32) -> Result<(Cost, u64)> {
    let cluster = Cluster::start(Options::control_plane().without_controller_manager()).await?;
    let process = start(controller, &cluster).await?;
    // A first set shows that the controller is at work, so that its start is not measured.
    create_and_fill(&cluster, "warm-up", 1).await?;

    let (cpu_before, started) = (process.usage()?.cpu, Instant::now());
    create_and_fill(&cluster, "db", size).await?;
    let time = started.elapsed();
    let calls_before = calls_at_rest(&cluster).await?;
    let usage = process.usage()?;

    let pod = cluster.object("Pod", "default", "db-0");
    pod.delete().await?;
    let path = "/api/v1/namespaces/default/pods?fieldSelector=metadata.name=db-0";
    until_listed(&cluster, path, |pod| pod["metadata"]["deletionTimestamp"].is_null()).await?;
    let calls_to_replace = calls_at_rest(&cluster).await?.saturating_sub(calls_before + 1);

    let last_claim = format!("data-db-{}", size.saturating_sub(1));
    cluster.object("PersistentVolumeClaim", "default", &last_claim).get().await?;
    cluster.shutdown().await?;
    Ok((Cost { time, usage: Usage { cpu: usage.cpu - cpu_before, ..usage } }, calls_to_replace))
}

async fn start(controller: Controller, cluster: &Cluster) -> Result<Arc<Process>> {
    match controller {
        Controller::Holystone => {
            controller_command(cluster, "statefulset").spawn("controller").map(Arc::new)
        }
        Controller::Stock => {
            cluster.restart_controller_manager(&["--controllers=statefulset"]).await?;
            cluster.component(Component::ControllerManager)
        }
    }
}

async fn create_and_fill(cluster: &Cluster, name: &str, size: u32) -> Result<()> {
    let mut set = manifests::stateful_set("default", name, "none", size, "");
    set["spec"]["podManagementPolicy"] = "Parallel".into();
    cluster.create(set).await?;
    let path =
        format!("/apis/apps/v1/namespaces/default/statefulsets?fieldSelector=metadata.name={name}");
    until_listed(cluster, &path, |set| set["status"]["replicas"] == size).await
}

/// Polls by lists, which are not counted as calls.
async fn until_listed(cluster: &Cluster, path: &str, holds: impl Fn(&Value) -> bool) -> Result<()> {
    let started = Instant::now();
    while !cluster.get(path).await?["items"].get(0).is_some_and(&holds) {
        ensure!(started.elapsed() < GIVE_UP, "gave up on {path}");
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

async fn calls_at_rest(cluster: &Cluster) -> Result<u64> {
    at_rest(QUIET, async || calls(cluster).await).await
}

/// By the API server's own count.
async fn calls(cluster: &Cluster) -> Result<u64> {
    let request = kube::core::Request::new("").get("metrics", &Default::default())?;
    let metrics = cluster.client().request_text(request).await?;
    let resources = ["pods", "persistentvolumeclaims", "statefulsets", "controllerrevisions"];
    let counted = metrics.lines().filter(|line| {
        line.starts_with("apiserver_request_total{")
            && resources.iter().any(|resource| line.contains(&format!(",resource=\"{resource}\"")))
            && !(line.contains("verb=\"LIST\"") || line.contains("verb=\"WATCH\""))
    });
    let count = |line: &str| line.rsplit(' ').next()?.parse::<u64>().ok();
    counted.map(|line| count(line).with_context(|| format!("cannot read {line}"))).sum()
}
