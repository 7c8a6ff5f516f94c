//! The default controllers among thousands of running replicas, all of which have opted in to everything.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use holystone_api::names;
use holystone_api::names::{CLAIM_SIZE, REPLACE_LOST_AFTER, UNSTICK};
use holystone_lab::{Cluster, Component, Options, Process};
use serde_json::{Value, json};

use crate::common::{Objects, holystone, install_crds, manifests};
use crate::figures::{Controller, Shares, at_rest, compare, idle_writes, mebibytes, print};

/// Of PVs, of claims and of pods.
const SIZES: [usize; 3] = [0, 1000, 10_000];
/// Replicas in a set, and disks on a node.
const GROUP: usize = 10;
const CLASS: &str = "fast";
/// The stock controllers that watch the same objects, and leave these as they are.
const STOCK: &str = "--controllers=persistentvolume-binder,pv-protection,pvc-protection";
const QUIET: Duration = Duration::from_secs(2);

pub async fn report() -> Result<()> {
    let cluster = Cluster::start(Options::control_plane().without_controller_manager()).await?;
    install_crds(&cluster).await?;
    let mut class = manifests::class(CLASS, "Retain");
    class["metadata"]["annotations"] =
        json!({ names::RECLAIM: "Recycle", names::UNDO_PERIOD: "24h" });
    cluster.create(class).await?;

    let mut groups = 0;
    for size in SIZES {
        populate(&cluster, std::mem::replace(&mut groups, size / GROUP)..groups).await?;
        let work = format!("{size} PVs, claims and pods");
        let proxy = cluster.proxy().await?;
        let command = holystone(&cluster, &["controller", "--listen-address="]);
        let command = command.arg("--leader-elect-resource-name").arg(cluster.unique_name("lease"));
        let controller = command.clone().kubeconfig(proxy.kubeconfig()).spawn("controller")?;
        let before = Shares::now(&cluster, &controller)?;
        let start = settle(&controller).await?;
        print(
            "  CPU until it is at rest",
            Controller::Holystone,
            before.until_now(&cluster, &controller)?,
        );
        let idle = idle_writes(&proxy).await?;
        let peak = controller.usage()?.peak_rss;
        let figures = format!("{start}; {idle}; {}", mebibytes(peak));
        compare(&work, Controller::Holystone, figures, peak as f64);
        controller.terminate().await?;

        // The first start has enrolled each volume and claim, which is done only once.
        let again = command.arg("--leader-elect=false").spawn("controller")?;
        let start = settle(&again).await?;
        let memory = mebibytes(again.usage()?.peak_rss);
        print("  a later start", Controller::Holystone, format!("{start}; {memory}"));
        again.terminate().await?;

        cluster.restart_controller_manager(&[STOCK]).await?;
        let stock = cluster.component(Component::ControllerManager)?;
        settle(&stock).await?;
        let peak = stock.usage()?.peak_rss;
        compare(&work, Controller::Stock, mebibytes(peak), peak as f64);
        cluster.stop_controller_manager().await?;
    }
    cluster.shutdown().await
}

pub async fn settle(process: &Process) -> Result<String> {
    let started = Instant::now();
    at_rest(QUIET, async || Ok(process.usage()?.cpu.as_millis() / 50)).await?;
    let (time, cpu) = (started.elapsed() - QUIET, process.usage()?.cpu);
    Ok(format!("at rest within {time:.0?}, CPU {cpu:.1?}"))
}

async fn populate(cluster: &Cluster, groups: Range<usize>) -> Result<()> {
    stream::iter(groups)
        .map(|group| add_group(cluster, group))
        .buffer_unordered(16)
        .try_collect()
        .await
}

/// A node, and a set whose replicas run on it.
async fn add_group(cluster: &Cluster, group: usize) -> Result<()> {
    let (node, name) = (format!("node-{group}"), format!("db{group}"));
    cluster.create(manifests::node(&node)).await?;
    let mut set = manifests::stateful_set("default", &name, CLASS, GROUP as u32, "");
    set["metadata"]["annotations"] =
        json!({ REPLACE_LOST_AFTER: "1h", UNSTICK: "true", CLAIM_SIZE: "data=1Mi" });
    let uid = cluster.create(set).await?.uid().await?;
    let owner = json!({ "apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": uid, "controller": true });
    for ordinal in 0..GROUP {
        let pod = format!("{name}-{ordinal}");
        add_bound_claim(cluster, &format!("data-{pod}"), &name, &node).await?;
        let mut manifest = manifests::pod("default", &pod, &format!("data-{pod}"), "");
        manifest["metadata"]["ownerReferences"] = json!([owner]);
        manifest["metadata"]["labels"] = json!({
            "app": name,
            "controller-revision-hash": format!("{name}-7c9d8b6f54"),
            "statefulset.kubernetes.io/pod-name": pod,
            "apps.kubernetes.io/pod-index": ordinal.to_string(),
        });
        manifest["spec"]["nodeName"] = node.as_str().into();
        cluster.create(manifest).await?.patch_status(running()).await?;
    }
    Ok(())
}

/// As the binder leaves them.
async fn add_bound_claim(cluster: &Cluster, name: &str, set: &str, node: &str) -> Result<()> {
    let mut claim = manifests::claim("default", name, CLASS);
    claim["metadata"]["labels"] = json!({ "app": set });
    claim["metadata"]["annotations"] =
        json!({ "pv.kubernetes.io/bind-completed": "yes", names::BOUND_BY_CONTROLLER: "yes" });
    claim["spec"]["volumeName"] = name.into();
    let bound = json!({ "phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": { "storage": "1Gi" } });
    let claim = cluster.create(claim).await?.patch_status(bound).await?;

    let mut volume = manifests::local_volume(name, CLASS, node, &format!("/mnt/{name}"));
    volume["metadata"]["annotations"] = json!({ names::BOUND_BY_CONTROLLER: "yes" });
    volume["spec"]["claimRef"] =
        json!({ "namespace": "default", "name": name, "uid": claim["metadata"]["uid"] });
    cluster.create(volume).await?.patch_status(json!({ "phase": "Bound" })).await.map(drop)
}

/// As a kubelet reports it.
fn running() -> Value {
    let since = "2026-01-01T00:00:00Z";
    let conditions =
        ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
            .map(|kind| json!({ "type": kind, "status": "True", "lastTransitionTime": since }));
    let container = json!({
        "name": "main", "image": "db", "imageID": "", "ready": true, "restartCount": 0,
        "state": { "running": { "startedAt": since } },
    });
    json!({ "phase": "Running", "startTime": since, "conditions": conditions, "containerStatuses": [container] })
}
