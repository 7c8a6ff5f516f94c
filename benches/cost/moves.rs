//! A move between two real nodes, beside plain rsync between the same two.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::stream::LocalBoxStream;
use futures::{StreamExt, TryStreamExt};
use holystone_lab::{Cluster, Options, eventually};
use kube::api::{WatchEvent, WatchParams};
use serde_json::Value;

use crate::chart::NAMESPACE;
use crate::common::{Objects, text};
use crate::figures::{Controller, ROUNDS, mebibytes, print};
use crate::two_nodes::{self, NODES, Site, Tenant};

/// A class for each run, and how many files of 1 MiB it moves.
const RUNS: [(&str, u64); 2] = [("late", 256), ("attributes", 2048)];
const CONFIG: &str = "/mnt/rsyncd.conf";
const PORT: u16 = 8730;

pub async fn report() -> Result<()> {
    let site = two_nodes::install(Cluster::start(Options::nodes(2)).await?).await?;
    for (class, files) in RUNS {
        for node in NODES {
            add_used_disk(&site, node, &format!("/mnt/{class}/a"), files).await?;
        }
        // As it stops, the pod rewrites 1 % of its files.
        let script = format!("trap '{}; exit' TERM; sleep 86400 & wait", fill(files.div_ceil(100)));
        let tenant = site
            .tenant(class, |set| {
                let pod = &mut set["spec"]["template"]["spec"];
                pod["containers"][0]["command"][2] = script.into();
                pod["terminationGracePeriodSeconds"] = 30.into();
            })
            .await?;
        tenant.sh(NODES[0], &fill(files)).await?;
        let plain = plain_rsync(&site, class, files).await?;

        // There and back.
        let (mut first, mut down) = (Duration::MAX, Duration::MAX);
        for round in 0..ROUNDS {
            let times = one_move(&tenant, NODES[round % 2]).await?;
            (first, down) = (first.min(times.0), down.min(times.1));
        }
        let work = |what: &str| format!("{files} MiB: {what}");
        print(&work("a full copy"), "rsync", format!("{plain:.2?}"));
        let share = 100.0 * plain.div_duration_f64(first);
        print(
            &work("the first pass"),
            Controller::Holystone,
            format!("{first:.2?}, {share:.0} % of its throughput"),
        );
        let share = down.div_duration_f64(plain);
        print(
            &work("pod stopped to next pod placed"),
            Controller::Holystone,
            format!("{down:.2?}, {share:.2} of its time"),
        );
        print(
            &work("an agent's memory"),
            Controller::Holystone,
            mebibytes(agents_peak(&site.cluster).await?),
        );
    }
    site.cluster.clone().shutdown().await
}

/// The time of the first pass, and that from the pod's end until the next one has a node.
async fn one_move(tenant: &Tenant, from: &str) -> Result<(Duration, Duration)> {
    let cluster = &tenant.cluster;
    let old = tenant.until_running_on(from).await?["metadata"]["uid"].clone();
    let claim = tenant.object("PersistentVolumeClaim", "data-db-0").uid().await?;
    let mut moves = changes(cluster, "/apis/holystone.dev/v1alpha1/volumemoves").await?;
    let mut pods =
        changes(cluster, &format!("/api/v1/namespaces/{}/pods", tenant.namespace)).await?;
    let command = tenant.command("move db-0 --yes").spawn("move")?;
    let began = first_seen(&mut moves, |it| it["status"]["stage"] == "Copying").await?;
    let copied = first_seen(&mut moves, |it| it["status"]["target"]["copied"].is_string()).await?;
    let stopped = first_seen(&mut pods, |it| it["status"]["phase"] != "Running").await?;
    let is_placed = |it: &Value| it["metadata"]["uid"] != old && it["spec"]["nodeName"].is_string();
    let placed = first_seen(&mut pods, is_placed).await?;
    ensure!(command.wait().await?.success(), "{}", command.log());
    tenant.until_erased(&claim.into()).await?;
    Ok((copied - began, placed - stopped))
}

type Changes = LocalBoxStream<'static, kube::Result<WatchEvent<Value>>>;

/// A watch, as polling would take a good part of the two cores from the copy.
async fn changes(cluster: &Cluster, path: &str) -> Result<Changes> {
    let list = cluster.get(path).await?;
    let version = text(&list["metadata"]["resourceVersion"]);
    let request = kube::core::Request::new(path).watch(&WatchParams::default(), version)?;
    Ok(cluster.client().request_events(request).await?.boxed_local())
}

/// The first write to a block of a sparse image costs more than the copy does.
async fn add_used_disk(site: &Site, node: &str, path: &str, files: u64) -> Result<()> {
    // Out of the agent's sight, which would quarantine it.
    let (aside, count) = (format!("/mnt/{}", site.cluster.unique_name("aside")), files + 300);
    site.mount(node, &aside, files + 512).await?;
    let fill =
        format!("cd {aside}; dd if=/dev/zero of=all bs=1M count={count} conv=fsync; rm all; sync");
    site.sh(node, &fill).await?;
    site.cluster.node(node)?.bind_mount(&aside, path).await
}

fn fill(files: u64) -> String {
    format!(
        "for n in $(seq {files}); do dd if=/dev/urandom of=/data/$n bs=1M count=1 2>/dev/null; done; sync"
    )
}

async fn first_seen(changes: &mut Changes, condition: impl Fn(&Value) -> bool) -> Result<Instant> {
    loop {
        let event = changes.try_next().await?.context("the move is stuck")?;
        if let WatchEvent::Added(it) | WatchEvent::Modified(it) | WatchEvent::Deleted(it) = event
            && condition(&it)
        {
            return Ok(Instant::now());
        }
    }
}

/// Without encryption, with a move's options, and onto a disk like its target. The quickest of several runs.
async fn plain_rsync(site: &Site, class: &str, files: u64) -> Result<Duration> {
    let (source, target) = (site.cluster.node(NODES[0])?, site.cluster.node(NODES[1])?);
    let folder = format!("/mnt/plain-{class}");
    add_used_disk(site, NODES[1], &folder, files).await?;
    source.write(
        CONFIG,
        format!("reverse lookup = no\n[volume]\npath = /mnt/{class}/a\nuid = 0\ngid = 0\n"),
    )?;
    let options = [format!("--config={CONFIG}"), format!("--port={PORT}")];
    let daemon =
        source.command("rsync").args(["--daemon", "--no-detach"]).args(options).spawn("rsync")?;
    let node = site.cluster.object("Node", "", NODES[0]).get().await?;
    let url = format!("rsync://{}:{PORT}", text(&node["status"]["addresses"][0]["address"]));
    eventually("rsync to listen", async || target.command("rsync").arg(&url).run().await).await?;
    let mut time = Duration::MAX;
    for _ in 0..ROUNDS {
        target.sh(&format!("rm -rf {folder}/* && sync -f {folder}")).await?;
        let started = Instant::now();
        target
            .sh(&format!(
                "rsync -aHAXS --numeric-ids --inplace {url}/volume/ {folder}/ && sync -f {folder}"
            ))
            .await?;
        time = time.min(started.elapsed());
    }
    daemon.kill().await?;
    Ok(time)
}

/// The largest peak resident set so far, without that of rsync.
async fn agents_peak(cluster: &Cluster) -> Result<u64> {
    let mut peak = 0;
    for pod in cluster.list("Pod", NAMESPACE).await? {
        if pod["metadata"]["labels"]["app.kubernetes.io/component"] == "agent" {
            let name = text(&pod["metadata"]["name"]);
            let line = cluster
                .kubectl(["exec", "-n", NAMESPACE, name, "--", "grep", "VmHWM", "/proc/1/status"])
                .await?;
            peak =
                peak.max(line.split_whitespace().nth(1).context("no VmHWM")?.parse::<u64>()? << 10);
        }
    }
    Ok(peak)
}
