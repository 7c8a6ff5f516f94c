//! How long the next tenant of a disk waits for it, beside one that finds it free, with the real scheduler and kubelet.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Filesystem, MIB, Options};
use serde_json::{Value, json};

use crate::common::{Handle, Objects, controller_command, install_crds, manifests};
use crate::figures::{Controller, POLL, compare, median, print};
use crate::site::Site;

const NODE: &str = "node-1";
const TENANTS: usize = 11;
const FILES: usize = 10_000;
/// The scheduler retries a pod that it has left alone for five minutes.
const PATIENCE: Duration = Duration::from_secs(420);

pub async fn report() -> Result<()> {
    let cluster = Cluster::start(Options::nodes(1)).await?;
    install_crds(&cluster).await?;
    let site = Site::on(&cluster, NODE, Some(cluster.node(NODE)?), "", "Delete").await?;
    let mut class = manifests::class(&site.class, "Delete");
    class["volumeBindingMode"] = "WaitForFirstConsumer".into();
    let immediate = cluster.object("StorageClass", "", &site.class);
    immediate.delete().await?;
    immediate.until_gone().await?;
    cluster.create(class).await?;
    let disk = cluster.disk(256 * MIB).await?;
    disk.format(Filesystem::Ext4).await?;
    site.host()?.mount(&disk, site.path("a")).await?;
    let _agent = site.start()?;
    let _controller = controller_command(&cluster, "reclaim").spawn("controller")?;

    let (mut waited, mut at_once, mut stages) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..TENANTS {
        site.until_offered("a").await?;
        let started = Instant::now();
        let (claim, pod) = arrive(&site, 2 * round).await?;
        at_once.push(until_running(&pod, started).await?);
        for file in 0..FILES {
            std::fs::write(site.file("a").join(file.to_string()), "data")?;
        }

        let (next_claim, next_pod) = arrive(&site, 2 * round + 1).await?;
        next_pod
            .until("to be refused", |it| it["status"]["conditions"][0]["status"] == "False")
            .await?;
        pod.delete().await?;
        pod.until_gone().await?;
        let (old, started) = (site.volumes().await?.pop().unwrap_or_default(), Instant::now());
        claim.delete().await?;
        let is_new = |it: &Value| it["metadata"]["uid"] != old["metadata"]["uid"];
        let offered = until(started, async || Ok(site.volumes().await?.iter().any(is_new))).await?;
        let is_bound = async || Ok(next_claim.get().await?["status"]["phase"] == "Bound");
        stages.push((offered, until(started, is_bound).await?));
        waited.push(until_running(&next_pod, started).await?);
        next_pod.delete().await?;
        next_claim.delete().await?;
        next_claim.until_gone().await?;
    }
    for (subject, times) in [("holystone", waited), ("a free disk", at_once)] {
        let (time, slowest) = (median(times.clone()), times.into_iter().max().unwrap_or_default());
        let figure = format!("{time:.2?} (of {TENANTS}; slowest {slowest:.2?})");
        compare("Until the next pod runs, median", subject, figure, time.as_secs_f64());
    }
    let (offered, bound): (Vec<_>, Vec<_>) = stages.into_iter().unzip();
    let figures =
        format!("offered after {:.2?}, Bound after {:.2?}", median(offered), median(bound));
    print("  of that", Controller::Holystone, figures);
    cluster.shutdown().await
}

async fn until_running(pod: &Handle, started: Instant) -> Result<Duration> {
    until(started, async || Ok(pod.get().await?["status"]["phase"] == "Running")).await
}

async fn until(started: Instant, holds: impl AsyncFn() -> Result<bool>) -> Result<Duration> {
    while !holds().await? {
        ensure!(started.elapsed() < PATIENCE, "the next tenant is stuck");
        tokio::time::sleep(POLL).await;
    }
    Ok(started.elapsed())
}

/// A claim and its pod.
async fn arrive(site: &Site, tenant: usize) -> Result<(Handle, Handle)> {
    let name = format!("tenant-{tenant}");
    let claim = site.cluster.create(manifests::claim(&site.namespace, &name, &site.class)).await?;
    let script = "trap exit TERM; echo data >/data/file; sleep 86400 & wait";
    let mut pod = manifests::pod(&site.namespace, &name, &name, script);
    pod["spec"]["terminationGracePeriodSeconds"] = json!(1);
    Ok((claim, site.cluster.create(pod).await?))
}
