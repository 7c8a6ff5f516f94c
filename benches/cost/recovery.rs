//! How soon a lost replica is back, with a delay of zero, under both StatefulSet controllers.
//!
//! The node that is lost is a Node object with a pod assigned to it; the replica comes back on a real kubelet.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use holystone_lab::{Cluster, DEADLINE, Options};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, WatchEvent, WatchParams};
use serde_json::json;

use crate::common::{Handle, Objects, controller_command, install_crds, text};
use crate::figures::{Controller, ROUNDS, median, print};
use crate::scene::{Scene, is_ready};

/// Each is counted from the Node's deletion.
struct Round {
    old_pod_gone: Duration,
    new_pod_exists: Duration,
    new_pod_ready: Duration,
}

pub async fn report() -> Result<()> {
    let cluster = Cluster::start(Options::nodes(1)).await?;
    install_crds(&cluster).await?;
    measure(&cluster, Controller::Stock, "recovery").await?;
    cluster.restart_controller_manager(&["--controllers=*,-statefulset-controller"]).await?;
    measure(&cluster, Controller::Holystone, "recovery,statefulset").await?;
    cluster.shutdown().await
}

async fn measure(cluster: &Cluster, sets: Controller, controllers: &str) -> Result<()> {
    let controller = controller_command(cluster, controllers).spawn("controller")?;
    let mut scenes = Vec::new();
    for _ in 0..ROUNDS {
        scenes.push(Scene::new(cluster, "bench").await?);
    }
    let nodes = futures::future::try_join_all(scenes.iter().map(prepare)).await?;
    let mut rounds = Vec::new();
    for (scene, node) in scenes.iter().zip(&nodes) {
        rounds.push(tokio::time::timeout(DEADLINE, lose(scene, node)).await??);
    }
    controller.terminate().await?;

    let print = |what: &str, figure: fn(&Round) -> Duration| {
        let time = median(rounds.iter().map(figure));
        print(what, format!("{sets} sets"), format!("{time:.0?}"));
    };
    print("Node deleted to old pod removed", |round| round.old_pod_gone);
    print("Old pod removed to new pod exists", |round| round.new_pod_exists - round.old_pod_gone);
    print("Node deleted to new pod Ready", |round| round.new_pod_ready);
    Ok(())
}

/// Starts a set whose last replica is on a node of its own, and returns that node.
async fn prepare(scene: &Scene) -> Result<Handle> {
    let node = scene.add_node("doomed").await?;
    node.patch_status(json!({ "capacity": { "pods": "1" }, "allocatable": { "pods": "1" } }))
        .await?;
    scene.volumes(&["node-1", "node-1", &node.name]).await?;
    scene.cluster.create(scene.set_manifest(3, Some("0"))).await?;
    scene.until_ready(0..2).await?;
    scene.pod(2).until("to be assigned", |pod| pod["spec"]["nodeName"] == node.name).await?;
    scene.volume("node-1", None).await?;
    Ok(node)
}

async fn lose(scene: &Scene, node: &Handle) -> Result<Round> {
    let old = scene.pod(2).get().await?;
    let pods = Api::<Pod>::namespaced(scene.cluster.client(), &scene.name);
    let only_it = WatchParams::default().fields("metadata.name=db-2");
    let mut events = pods.watch(&only_it, text(&old["metadata"]["resourceVersion"])).await?.boxed();
    let (mut gone, mut exists, started) = (None, None, Instant::now());
    node.delete().await?;
    loop {
        match events.try_next().await?.context("the watch ended")? {
            WatchEvent::Deleted(_) => gone = gone.or(Some(started.elapsed())),
            WatchEvent::Added(_) => exists = Some(started.elapsed()),
            WatchEvent::Modified(pod) if is_ready(&json!(pod)) => break,
            _ => {}
        }
    }
    Ok(Round {
        old_pod_gone: gone.context("the old pod was never removed")?,
        new_pod_exists: exists.context("no new pod was made")?,
        new_pod_ready: started.elapsed(),
    })
}
