//! What holds recovery back.

use anyhow::{Result, ensure};
use holystone_api::names::RECOVERY_HALTED;
use holystone_lab::{Cluster, Match, eventually, free_port, http_get};

use crate::common::{Objects, holystone};
use crate::scene::{Scene, Witness};

pub async fn a_dry_run_writes_nothing_and_a_pause_holds_back(cluster: Cluster) -> Result<()> {
    let (scene, proxy) = (Scene::new(&cluster, "dry").await?, cluster.proxy().await?);
    let (nodes, _) = scene.set_without_kubelets(Some("0")).await?;
    let claim = Witness::of([scene.claim(1)]).await?;
    nodes[1].delete().await?;

    let dry = scene.recovery().arg("--dry-run").kubeconfig(proxy.kubeconfig()).spawn("dry-run")?;
    dry.wait_for_log(&format!(
        "dry run: pod db-1 gets fresh claims: node {} is gone",
        nodes[1].name
    ))
    .await?;
    dry.terminate().await?;
    assert_eq!(proxy.requests(&Match::writes()).len(), 0);

    holystone(&cluster, &["pause", "--reason", "an audit"]).run().await?;
    let _controller = scene.recovery().spawn("controller")?;
    let held =
        async { scene.set().until_event("Paused", "an audit").await.and(claim.check().await) }
            .await;
    holystone(&cluster, &["resume"]).run().await?;
    held.and(claim.until_replaced().await)
}

pub async fn too_many_lost_nodes_wait_for_a_person(cluster: Cluster) -> Result<()> {
    // It runs before any other test has left a lost node behind.
    let (scene, other) =
        (Scene::new(&cluster, "outage").await?, Scene::new(&cluster, "other").await?);
    let ((nodes, volumes), (other_nodes, _)) =
        tokio::try_join!(scene.set_without_kubelets(Some("0")), other.set_without_kubelets(None))?;
    let claim = Witness::of([scene.claim(1)]).await?;
    nodes[1].delete().await?;
    other_nodes[1].delete().await?;

    let port = free_port()?;
    let flags =
        ["--max-lost-nodes-percent=1".to_owned(), format!("--listen-address=127.0.0.1:{port}")];
    let _controller = scene.recovery().args(flags).spawn("controller")?;
    scene.set().until_event("RecoveryHalted", "more than --max-lost-nodes-percent=1").await?;
    let metrics = http_get(port, "/metrics").await?.body;
    ensure!(metrics.contains("\nholystone_recovery_halted_volumes 1\n"), "{metrics}");

    other.add_node("1").await?;
    claim.check_for_a_while().await?;
    // It is halted again for as long as the controller has not seen the other node return.
    eventually("the claim to go", async || {
        volumes[1].annotate(RECOVERY_HALTED, None).await?;
        ensure!(claim.check().await.is_err());
        Ok(())
    })
    .await?;
    claim.until_replaced().await
}

pub async fn the_second_lost_replica_waits_for_the_first(cluster: Cluster) -> Result<()> {
    let scene = Scene::new(&cluster, "two").await?;
    let alive = scene.add_node("alive").await?.name;
    scene.volumes(&[&alive, "gone-1", &alive, "gone-3", &alive]).await?;
    cluster.create(scene.set_manifest(5, Some("0"))).await?;
    for ordinal in 0..5 {
        scene.claim(ordinal).until_phase("Bound").await?;
    }
    let (first, second) =
        (Witness::of([scene.claim(1)]).await?, Witness::of([scene.claim(3)]).await?);
    let _controller = scene.recovery().spawn("controller")?;
    first.until_replaced().await?;
    cluster.create(scene.volume_manifest(&alive, Some("data-db-1"))?).await?;
    scene.claim(1).until_phase("Bound").await?;
    second.check_for_a_while().await?;

    scene.run_without_kubelet(1, &alive).await?;
    second.until_replaced().await
}
