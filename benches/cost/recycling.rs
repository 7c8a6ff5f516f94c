//! From the deletion of claims until their hostPath volumes are Available, on one real node.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use holystone_api::names;
use holystone_lab::{Cluster, Options};
use serde_json::json;

use crate::common::{self, Handle, Objects, manifests};
use crate::figures::{Controller, POLL, ROUNDS, compare_time, in_turns, median, print};

const NODE: &str = "node-1";
const AT_ONCE: usize = 20;
/// The stock recycler may never finish some.
const CUT_OFF: Duration = Duration::from_secs(40);

pub async fn report() -> Result<()> {
    let cluster = Cluster::start(Options::nodes(1)).await?;
    common::install_crds(&cluster).await?;
    use_busybox_for_stock_recycler(&cluster).await?;
    let image = cluster.load_holystone_image(common::binary()).await?;
    let _controller = common::controller_command(&cluster, "reclaim")
        .args(["--recycler-image", image])
        .spawn("controller")?;

    // As many bare pods take this long, so no recycler that uses pods can be quicker.
    for count in [1, AT_ONCE] {
        let time = bare_pods(&cluster, count).await?;
        print(
            &format!("{count} pods that do nothing, all ended"),
            "kubelet",
            format!("{time:.2?}"),
        );
    }
    // The stock recycler's crowd comes last, as its retries would disturb whatever followed.
    for (count, rounds) in [(1, ROUNDS), (AT_ONCE, 1)] {
        let sides = in_turns(rounds, async |side| measure(&cluster, side, count).await).await?;
        for (controller, runs) in sides {
            let (done, time) =
                (median(runs.iter().map(|run| run.0)), median(runs.iter().map(|run| run.1)));
            let work = format!("{count} recycled at once, all Available");
            match count - done {
                0 => compare_time(&work, controller, time),
                left => print(&work, controller, format!("{left} not Available after {CUT_OFF:?}")),
            }
        }
    }
    cluster.shutdown().await
}

async fn bare_pods(cluster: &Cluster, count: usize) -> Result<Duration> {
    let started = Instant::now();
    let run = async |_| {
        let mut pod = manifests::pod("default", &cluster.unique_name("bare"), "", "true");
        pod["spec"]["volumes"] = json!([{ "name": "data", "hostPath": { "path": "/mnt" } }]);
        let pod = cluster.create(pod).await?;
        pod.until_phase("Succeeded").await.map(|_| pod)
    };
    let pods = try_join_all((0..count).map(run)).await?;
    let time = started.elapsed();
    try_join_all(pods.iter().map(Handle::delete)).await?;
    try_join_all(pods.iter().map(Handle::until_gone)).await.map(|_| time)
}

/// Its default image would need a registry.
async fn use_busybox_for_stock_recycler(cluster: &Cluster) -> Result<()> {
    let mut pod = manifests::pod(
        "default",
        "recycler",
        "",
        "rm -rf /data/* /data/.[!.]*; test -z \"$(ls -A /data)\"",
    );
    pod["spec"]["volumes"] = json!([{ "name": "data", "hostPath": { "path": "/replaced" } }]);
    let template = cluster.temp_dir()?.join("recycler.json");
    std::fs::write(&template, pod.to_string())?;
    cluster
        .restart_controller_manager(&[&format!(
            "--pv-recycler-pod-template-filepath-hostpath={}",
            template.display()
        )])
        .await
}

/// How many became Available, and when the last of those did.
async fn measure(
    cluster: &Cluster,
    controller: Controller,
    count: usize,
) -> Result<(usize, Duration)> {
    let claims = try_join_all((0..count).map(|_| used_volume(cluster, controller))).await?;
    let started = Instant::now();
    try_join_all(claims.iter().map(Handle::delete)).await?;
    let (mut left, mut last): (Vec<&str>, _) =
        (claims.iter().map(|claim| claim.name.as_str()).collect(), Duration::ZERO);
    while !left.is_empty() && started.elapsed() < CUT_OFF {
        tokio::time::sleep(POLL * if count > 1 { 10 } else { 2 }).await;
        for volume in cluster.list("PersistentVolume", "").await? {
            let name = common::text(&volume["metadata"]["name"]);
            if volume["status"]["phase"] == "Available" && left.contains(&name) {
                last = started.elapsed();
                ensure!(
                    !cluster.node(NODE)?.path(format!("/mnt/{name}/marker")).exists(),
                    "{name} was offered dirty"
                );
                left.retain(|other| *other != name);
            }
        }
    }
    Ok((count - left.len(), last))
}

/// Returns its claim, which has the same name.
async fn used_volume(cluster: &Cluster, controller: Controller) -> Result<Handle> {
    let name = cluster.unique_name("volume");
    cluster.node(NODE)?.write(format!("/mnt/{name}/marker"), "secret")?;
    let mut volume = manifests::local_volume(&name, &name, NODE, &format!("/mnt/{name}"));
    volume["spec"]["hostPath"] = volume["spec"]["local"].take();
    volume["spec"]["persistentVolumeReclaimPolicy"] = "Recycle".into();
    let is_ours = controller == Controller::Holystone;
    if is_ours {
        volume["metadata"]["annotations"] = json!({ names::RECLAIM: "Recycle" });
    }
    let is_ready = |volume: &serde_json::Value| {
        volume["status"]["phase"] == "Available"
            && (volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain") == is_ours
    };
    cluster.create(volume).await?.until("to be ready", is_ready).await?;
    let claim = cluster.create(manifests::claim("default", &name, &name)).await?;
    claim.until_phase("Bound").await?;
    Ok(claim)
}
