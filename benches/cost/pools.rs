//! How soon a pool's claims are Bound, and what mounted volumes cost the agent.
//!
//! local-path-provisioner runs too if `LOCAL_PATH_PROVISIONER` is the path of its binary.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use holystone_api::names::SELECTED_NODE;
use holystone_lab::{
    BUSYBOX_IMAGE, Cluster, Disk, Filesystem, GIB, Node, Options, Process, eventually_within,
    free_port,
};
use serde_json::json;

use crate::common::{
    AgentConfig, Objects, agent_command, controller_command, install_crds, manifests,
};
use crate::figures::{Controller, POLL, compare_time, mebibytes, median, print};

pub const NODE: &str = "node-1";
pub const CLASS: &str = "pool";
/// A pool directly on the filesystem of this machine's own drive.
pub const ON_DRIVE: &str = "drive";
const PEER: &str = "local-path";
const BURST: usize = 100;
const PATIENCE: Duration = Duration::from_secs(900);

/// A pool of files on a real node. `reclaim` runs too, as it does under the chart.
pub struct FilePool {
    pub cluster: Cluster,
    pub node: Node,
    agent: Process,
    _controller: Process,
    _disk: Disk,
}

impl FilePool {
    pub async fn start() -> Result<Self> {
        let cluster = Cluster::start(Options::nodes(1)).await?;
        install_crds(&cluster).await?;
        let (node, disk) = (cluster.node(NODE)?, cluster.disk(3 * GIB).await?);
        disk.format(Filesystem::Ext4).await?;
        node.mount(&disk, "/mnt/pool").await?;
        cluster.create(manifests::csi_driver()).await?;
        cluster.create(manifests::pool_class(CLASS, CLASS, json!({}))).await?;
        let config = AgentConfig::new(&cluster)?;
        cluster.create(manifests::pool_class(ON_DRIVE, ON_DRIVE, json!({}))).await?;
        let pools = json!([
            { "name": CLASS, "hostDir": "/mnt/pool" },
            { "name": ON_DRIVE, "hostDir": cluster.temp_dir()? },
        ]);
        config.set("pools", &pools.to_string())?;
        let agent = agent_command(&cluster, NODE, &config).spawn("agent")?;
        let controller = controller_command(&cluster, "provision,reclaim").spawn("controller")?;
        cluster
            .object("LocalPool", "", &format!("{NODE}.{CLASS}"))
            .until("to exist", |_| true)
            .await?;
        Ok(Self { cluster, node, agent, _controller: controller, _disk: disk })
    }
}

pub async fn report() -> Result<()> {
    let pool = FilePool::start().await?;
    let cluster = &pool.cluster;
    measure(cluster, CLASS, Controller::Holystone, 31).await?;
    if let Some(binary) = std::env::var_os("LOCAL_PATH_PROVISIONER") {
        let provisioner = start_local_path(cluster, &binary).await?;
        measure(cluster, PEER, PEER, 5).await?;
        provisioner.kill().await?;
    }
    for group in 0..BURST / 10 {
        let claims = (0..10).map(|number| format!("{CLASS}-burst-{}", group * 10 + number));
        let mut pod = manifests::pod("default", &format!("user-{group}"), "", "sleep 86400");
        pod["spec"]["volumes"] = claims
            .clone()
            .map(|name| json!({ "name": name, "persistentVolumeClaim": { "claimName": name } }))
            .collect();
        pod["spec"]["containers"][0]["volumeMounts"] =
            claims.map(|name| json!({ "name": name, "mountPath": format!("/{name}") })).collect();
        cluster.create(pod).await?;
    }
    eventually_within(PATIENCE, "the pods to run", async || {
        ensure!(
            cluster
                .list("Pod", "default")
                .await?
                .iter()
                .all(|pod| pod["status"]["phase"] == "Running")
        );
        Ok(())
    })
    .await?;
    print(
        "Agent's peak memory, 100 mounted volumes",
        Controller::Holystone,
        mebibytes(pool.agent.usage()?.peak_rss),
    );
    pool.cluster.shutdown().await
}

/// At its defaults, with a class of its name.
async fn start_local_path(cluster: &Cluster, binary: &std::ffi::OsStr) -> Result<Process> {
    let places = json!({ "nodePathMap": [{ "node": NODE, "paths": ["/mnt/local-path"] }] });
    let pod = json!({ "metadata": { "name": "helper" }, "spec": { "containers": [{ "name": "helper", "image": BUSYBOX_IMAGE }] } });
    cluster
        .create(json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": { "namespace": "default", "name": "local-path-config" },
            "data": {
                "config.json": places.to_string(), "helperPod.yaml": pod.to_string(),
                "setup": "mkdir -m 0777 -p $VOL_DIR", "teardown": "rm -rf $VOL_DIR",
            },
        }))
        .await?;
    let mut class = manifests::class(PEER, "Delete");
    class["provisioner"] = "rancher.io/local-path".into();
    class["volumeBindingMode"] = "WaitForFirstConsumer".into();
    cluster.create(class).await?;
    cluster
        .command(binary)
        .args(["start", "--service-account-name=default", "--namespace=default"])
        .arg(format!("--health-port={}", free_port()?))
        .spawn(PEER)
}

/// The median for one claim, and the time for a burst.
async fn measure(
    cluster: &Cluster,
    class: &str,
    subject: impl std::fmt::Display + Copy,
    rounds: usize,
) -> Result<()> {
    let mut times = Vec::new();
    for round in 0..rounds {
        times.push(bind(cluster, class, &format!("one-{round}"), 1).await?);
    }
    let (one, burst) = (median(times), bind(cluster, class, "burst", BURST).await?);
    compare_time("Node chosen to claim Bound, median", subject, one);
    compare_time("100 claims at once, all Bound", subject, burst);
    Ok(())
}

/// From the first choice of a node to the last claim seen Bound. Each is for a filesystem.
async fn bind(cluster: &Cluster, class: &str, batch: &str, count: usize) -> Result<Duration> {
    let create = |number| {
        cluster.create(manifests::sized_claim(
            "default",
            &format!("{class}-{batch}-{number}"),
            class,
            "16Mi",
            "Filesystem",
        ))
    };
    let claims = try_join_all((0..count).map(create)).await?;
    try_join_all(claims.iter().map(|claim| claim.until_event("WaitForFirstConsumer", ""))).await?;
    let started = Instant::now();
    try_join_all(claims.iter().map(|claim| claim.annotate(SELECTED_NODE, Some(NODE)))).await?;
    for claim in &claims {
        while claim.get().await?["status"]["phase"] != "Bound" {
            ensure!(started.elapsed() < PATIENCE, "{claim} is not Bound");
            tokio::time::sleep(POLL).await;
        }
    }
    Ok(started.elapsed())
}
