//! How long the next tenant of a disk waits for it, with the real scheduler and kubelet.

use std::time::{Duration, Instant};

use anyhow::Result;
use holystone_lab::{Cluster, Options, eventually_within};
use serde_json::json;

use crate::common::{Handle, Objects, controller_command, install_crds, manifests};
use crate::figures::{Controller, median, print};
use crate::site::Site;

const NODE: &str = "node-1";
const TENANTS: usize = 21;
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
    let _disk = site.add_mount("a").await?;
    let _agent = site.start()?;
    let _controller = controller_command(&cluster, "reclaim").spawn("controller")?;

    let (mut claim, mut pod) = arrive(&site, 0).await?;
    pod.until_phase("Running").await?;
    let mut times = Vec::new();
    for tenant in 1..=TENANTS {
        let (next_claim, next_pod) = arrive(&site, tenant).await?;
        next_pod
            .until("to be refused", |it| it["status"]["conditions"][0]["status"] == "False")
            .await?;
        pod.delete().await?;
        pod.until_gone().await?;
        let started = Instant::now();
        claim.delete().await?;
        eventually_within(PATIENCE, "the next pod to run", async || {
            anyhow::ensure!(next_pod.get().await?["status"]["phase"] == "Running");
            Ok(())
        })
        .await?;
        times.push(started.elapsed());
        (claim, pod) = (next_claim, next_pod);
    }
    let slowest = times.iter().max().copied().unwrap_or_default();
    let figure = format!("{:.1?} (of {TENANTS}; slowest {slowest:.1?})", median(times));
    print("Claim deleted to next pod running, median", Controller::Holystone, figure);
    cluster.shutdown().await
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
