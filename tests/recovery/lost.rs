//! Lost nodes and disks, with real pods.

use anyhow::{Context, Result, ensure};
use holystone_api::names::{LOST_SINCE, RECOVERY_HALTED};
use holystone_lab::{Cluster, Filesystem, MIB, NodeOptions, eventually};
use serde_json::json;

use crate::agent_disk::AgentDisk;
use crate::common::{Handle, Objects, agent_command, manifests};
use crate::scene::{Scene, Witness, annotation};
use crate::stage::{NODES, Stage};

/// What the node controller does to a silent node, without its wait.
async fn silence(cluster: &Cluster, name: &str) -> Result<Handle> {
    cluster.node(name)?.stop_kubelet().await?;
    let node = cluster.object("Node", "", name);
    node.patch_status(json!({ "conditions": [{ "type": "Ready", "status": "Unknown" }] })).await?;
    Ok(node)
}

pub async fn a_replica_of_a_deleted_node_runs_again(stage: Stage) -> Result<()> {
    let (_nodes, cluster) = (stage.nodes.read().await, &stage.cluster);
    let scene = Scene::new(cluster, "lost").await?;
    let doomed = cluster.add_node(NodeOptions::named("doomed")).await?;
    let old = AgentDisk::publish(&scene, "doomed").await?;
    for (ordinal, node) in ["node-1", "doomed", "node-2"].into_iter().enumerate() {
        scene.volume(node, Some(&format!("logs-db-{ordinal}"))).await?;
        if node != "doomed" {
            scene.volume(node, Some(&format!("data-db-{ordinal}"))).await?;
        }
    }
    let mut set = scene.set_manifest(3, Some("0"));
    let data = set["spec"]["volumeClaimTemplates"][0].clone();
    set["spec"]["volumeClaimTemplates"] =
        json!([data, { "metadata": { "name": "logs" }, "spec": data["spec"] }]);
    set["spec"]["podManagementPolicy"] = "OrderedReady".into();
    cluster.create(set).await?;
    scene.until_ready(0..3).await?;
    tokio::try_join!(scene.data(1), scene.volume("node-3", None), scene.volume("node-3", None))?;
    let lost = Witness::of([scene.claim(1), scene.claim_named("logs-db-1"), scene.pod(1)]).await?;
    let others = Witness::of([scene.claim(0), scene.claim(2), scene.pod(0), scene.pod(2)]).await?;

    let node = silence(cluster, "doomed").await?;
    doomed.kill().await?;
    lost.check_for_a_while().await?;
    assert_eq!(annotation(&old.volume.get().await?, LOST_SINCE), None);

    node.delete().await?;
    lost.until_replaced().await?;
    scene.set().until_event("ReplicaReplaced", "db-1").await?;
    assert_eq!(scene.data(1).await?, ("node-3".into(), vec!["db-1".into()]));
    others.check().await?;

    old.volume.until_gone().await?;
    let records = cluster.list("ErasureRecord", "").await?;
    let record = records
        .iter()
        .find(|record| record["spec"]["disk"] == old.object.name)
        .context("no record")?;
    assert_eq!(record["spec"]["outcome"], "NotErased");

    let returned = cluster.add_node(NodeOptions::named("doomed")).await?;
    returned.mount(&old.disk, &old.path).await?;
    let _agent = agent_command(cluster, "doomed", &old.config).spawn("agent")?;
    old.until_state("Quarantined").await?;
    assert_eq!(old.log(&returned)?, "db-1\n");
    returned.kill().await
}

pub async fn a_swapped_disk_is_replaced_and_quarantined_on_its_return(stage: Stage) -> Result<()> {
    let (_nodes, cluster) = (stage.nodes.read().await, &stage.cluster);
    let (scene, node) = (Scene::new(cluster, "swap").await?, cluster.node("node-1")?);
    let (old, _) = tokio::try_join!(
        AgentDisk::publish(&scene, "node-1"),
        scene.volumes(&["node-2", "node-3"])
    )?;
    cluster.create(scene.set_manifest(3, Some("0"))).await?;
    scene.until_ready(0..3).await?;
    scene.data(2).await?;
    let lost = Witness::of([scene.claim(2), scene.pod(2)]).await?;

    // The old PV keeps its path, so the blank disk is offered to nobody and the replica needs a spare.
    let blank = cluster.disk(16 * MIB).await?;
    tokio::try_join!(blank.format(Filesystem::Ext4), scene.volume("node-2", None))?;
    node.unmount(&old.path).await?;
    node.mount(&blank, &old.path).await?;
    scene.claim(2).until_event("DiskMissing", &old.object.name).await?;
    lost.until_replaced().await?;
    scene.set().until_event("ReplicaReplaced", "db-2").await?;
    assert_eq!(scene.data(2).await?, ("node-2".into(), vec!["db-2".into()]));

    eventually("the blank disk to come off", async || node.unmount(&old.path).await).await?;
    node.mount(&old.disk, &old.path).await?;
    old.until_state("Quarantined").await?;
    assert_eq!(old.log(&node)?, "db-2\n");
    Ok(())
}

pub async fn a_pod_on_the_wrong_node_is_made_anew_with_its_claim(stage: Stage) -> Result<()> {
    let (_nodes, cluster) = (stage.nodes.read().await, &stage.cluster);
    let scene = Scene::new(cluster, "misplaced").await?;
    let volumes = scene.volumes(&["node-2"]).await?;
    let claim = cluster.create(manifests::claim(&scene.name, "data-db-0", &scene.name)).await?;
    claim.until_phase("Bound").await?;
    let mut pod = manifests::pod(&scene.name, "db-0", "data-db-0", "true");
    (pod["metadata"]["labels"]["app"], pod["spec"]["nodeName"]) = ("db".into(), "node-3".into());
    pod["spec"]["terminationGracePeriodSeconds"] = 0.into();
    let misplaced = Witness::of([cluster.create(pod).await?]).await?;
    let kept = Witness::of(volumes.into_iter().chain([claim])).await?;

    // OnDelete, or the set's controller would replace a pod of no revision by itself.
    let mut set = scene.set_manifest(1, Some("1h"));
    set["spec"]["updateStrategy"]["type"] = "OnDelete".into();
    cluster.create(set).await?.until_event("PodMisplaced", "assigned to node node-3").await?;
    misplaced.until_replaced().await?;
    assert_eq!(scene.data(0).await?.0, "node-2");
    kept.check().await
}

pub async fn nodes_that_vanish_together_return_with_their_data(stage: Stage) -> Result<()> {
    let (cluster, shared) = (&stage.cluster, stage.nodes.read().await);
    let scene = Scene::new(cluster, "together").await?;
    let volumes = scene.volumes(&NODES).await?;
    cluster.create(scene.set_manifest(3, Some("0"))).await?;
    scene.until_ready(0..3).await?;
    tokio::try_join!(scene.data(0), scene.data(1), scene.data(2), scene.volume("node-1", None))?;
    let claims = Witness::of([0, 1, 2].map(|ordinal| scene.claim(ordinal))).await?;
    drop(shared);

    let _alone = stage.nodes.write().await;
    let nodes = futures::future::try_join_all(NODES.map(|name| silence(cluster, name))).await?;
    for node in &nodes {
        node.delete().await?;
    }
    for volume in &volumes {
        volume
            .until("to be halted", |volume| annotation(volume, RECOVERY_HALTED).is_some())
            .await?;
    }
    scene.set().until_event("RecoveryHalted", "replicas were lost at once").await?;
    let pods = Witness::of([0, 1, 2].map(|ordinal| scene.pod(ordinal))).await?;
    for ordinal in 0..3 {
        scene.pod(ordinal).force_delete().await?;
    }
    pods.until_replaced().await?;

    // With two of three back and its delay long over, the third looks like any single loss.
    let [first, second, third] = NODES.map(|name| cluster.node(name));
    let (first, second) = (first?, second?);
    tokio::try_join!(first.restart_kubelet(), second.restart_kubelet())?;
    claims.check_for_a_while().await?;
    third?.restart_kubelet().await?;
    for (ordinal, node) in NODES.into_iter().enumerate() {
        eventually("the pod to find what its predecessor wrote", async || {
            let data = scene.data(ordinal).await?;
            ensure!(data == (node.into(), vec![format!("db-{ordinal}"); 2]), "{data:?}");
            Ok(())
        })
        .await?;
    }
    claims.check().await
}
