//! What hundreds of agents cost the API server. Each is a real process, with a Node and a folder of plain folders.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use holystone_lab::{Cluster, Component, Options, Process, eventually_within};
use serde_json::json;

use crate::common::{AgentConfig, Objects, agent_command, install_crds, manifests};
use crate::figures::{at_rest, mebibytes, print};

const NODES: usize = 500;
const DISKS: usize = 2;
const CLASS: &str = "fast";
/// The longest life of an agent's watch, so that each is renewed once.
const IDLE_PERIOD: Duration = Duration::from_secs(240);
const CHANGES: u32 = 1000;
const PATIENCE: Duration = Duration::from_secs(900);

pub async fn report() -> Result<()> {
    let cluster = Cluster::start(Options::control_plane().without_controller_manager()).await?;
    install_crds(&cluster).await?;
    cluster.create(manifests::class(CLASS, "Delete")).await?;
    measure(&cluster, "no agent", IDLE_PERIOD / 12).await?;

    let _agents: Vec<Process> =
        stream::iter(0..NODES).map(|it| add_node(&cluster, it)).buffered(4).try_collect().await?;
    eventually_within(PATIENCE, "every disk to have its PV", async || {
        let page = cluster.get("/api/v1/persistentvolumes?limit=1").await?;
        ensure!(page["metadata"]["remainingItemCount"] == NODES * DISKS);
        Ok(())
    })
    .await?;
    measure(&cluster, &format!("{NODES} agents"), IDLE_PERIOD).await?;
    cluster.shutdown().await
}

async fn add_node(cluster: &Cluster, number: usize) -> Result<Process> {
    let (node, folder) = (format!("node-{number}"), cluster.temp_dir()?);
    cluster.create(manifests::node(&node)).await?;
    for disk in 0..DISKS {
        std::fs::create_dir(folder.join(disk.to_string()))?;
    }
    let fields = "allowPlainFolders: true";
    let config = AgentConfig::with_class(cluster, CLASS, &folder.to_string_lossy(), fields)?;
    agent_command(cluster, &node, &config).env("MY_NAMESPACE", "default").spawn(&node)
}

async fn measure(cluster: &Cluster, subject: &str, idle: Duration) -> Result<()> {
    let server = cluster.component(Component::ApiServer)?;
    let finished_writes =
        async || Ok(total(cluster, "apiserver_request_total", "PATCH").await? as u64);
    at_rest(Duration::from_secs(3), finished_writes).await?;
    let requests = async || total(cluster, "apiserver_request_total", "").await;
    let (requests_before, before) = (requests().await?, server.usage()?.cpu);
    tokio::time::sleep(idle).await;
    let cores = (server.usage()?.cpu - before).div_duration_f64(idle);
    let rate = (requests().await? - requests_before) / idle.as_secs_f64();
    let watches = total(cluster, "apiserver_longrunning_requests", "WATCH").await?;
    let memory = mebibytes(server.usage()?.peak_rss);
    let figures =
        format!("{watches} watches, {rate:.1} requests a second, {cores:.3} cores, {memory}");
    print("The API server at rest", subject, figures);

    // It tests each change against every agent's watch, although this PV is none of theirs.
    cluster.apply(manifests::local_volume("other", "other", "none", "/none").to_string()).await?;
    let volume = cluster.object("PersistentVolume", "", "other");
    let (started, before) = (Instant::now(), server.usage()?.cpu);
    for change in 0..CHANGES {
        volume
            .patch(json!({ "metadata": { "annotations": { "change": change.to_string() } } }))
            .await?;
    }
    let (time, cpu) = (started.elapsed() / CHANGES, (server.usage()?.cpu - before) / CHANGES);
    print(
        "A change to a PV",
        subject,
        format!("{time:.1?}, and {cpu:.1?} of the API server's CPU"),
    );
    Ok(())
}

/// Of the series of one of the API server's metrics whose verb begins so.
async fn total(cluster: &Cluster, metric: &str, verb: &str) -> Result<f64> {
    let request = kube::core::Request::new("").get("metrics", &Default::default())?;
    let (metrics, mut sum) = (cluster.client().request_text(request).await?, 0.0);
    let (start, verb) = (format!("{metric}{{"), format!("verb=\"{verb}"));
    for line in metrics.lines().filter(|line| line.starts_with(&start) && line.contains(&verb)) {
        sum += line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?;
    }
    Ok(sum)
}
