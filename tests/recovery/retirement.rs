//! What is left of disks that are gone. The tests write what an agent would have.

use anyhow::{Result, ensure};
use holystone_api::names::{DISK_IDENTITY, ERASE_FINALIZER, NODE, REPLACE_LOST_AFTER, UNDO_PERIOD};
use holystone_lab::Cluster;
use serde_json::{Value, json};

use crate::common::{Handle, Objects, shipped_roles};
use crate::scene::{Scene, Witness};

/// A LocalDisk and its PV, which a claim has left if the disk is `Used`.
async fn disk(scene: &Scene, node: &Handle, state: &str, contents: &str) -> Result<[Handle; 2]> {
    let mut volume = scene.volume_manifest(&node.name, None)?;
    let (name, path) =
        (volume["metadata"]["name"].clone(), volume["spec"]["local"]["path"].clone());
    let (identity, labels) = (json!({ "kind": "Mount", "id": name }), json!({ NODE: node.name }));
    volume["metadata"]["labels"] = labels.clone();
    volume["metadata"]["annotations"][DISK_IDENTITY] = identity.to_string().into();
    volume["metadata"]["finalizers"] = json!([ERASE_FINALIZER]);
    if contents == "Used" {
        volume["spec"]["claimRef"] = json!({ "namespace": scene.name, "name": "old", "uid": name });
    }
    let disk = json!({
        "apiVersion": "holystone.dev/v1alpha1",
        "kind": "LocalDisk",
        "metadata": { "name": name, "labels": labels },
        "spec": { "node": node.name, "storageClass": scene.name, "path": path, "agentPath": path, "identity": identity },
        "status": { "state": state, "contents": contents, "persistentVolume": name },
    });
    let volume = scene.cluster.create(volume).await?;
    volume.until_phase(if contents == "Used" { "Released" } else { "Available" }).await?;
    Ok([scene.cluster.create(disk).await?, volume])
}

async fn outcomes(cluster: &Cluster, disk: &Handle) -> Result<Vec<Value>> {
    let records = cluster.list("ErasureRecord", "").await?.into_iter();
    let own = records.filter(|record| record["spec"]["disk"] == disk.name);
    Ok(own.map(|record| record["spec"]["outcome"].clone()).collect())
}

pub async fn gone_nodes_and_disks_leave_nothing_once_their_class_opts_in(
    cluster: Cluster,
) -> Result<()> {
    let scene = Scene::new(&cluster, "scaled").await?;
    let (gone, restarted) = (scene.add_node("gone").await?, scene.add_node("restarted").await?);
    let free = disk(&scene, &gone, "Available", "Offered").await?;
    let released = disk(&scene, &gone, "Released", "Used").await?;
    let [quarantined, _] = disk(&scene, &gone, "Quarantined", "Unexplained").await?;
    let missing = disk(&scene, &restarted, "Missing", "Used").await?;
    let held = disk(&scene, &restarted, "Missing", "Used").await?;
    let present = disk(&scene, &restarted, "Released", "Used").await?;
    held[1].annotate(UNDO_PERIOD, Some("1h")).await?;
    let leaving: Vec<Handle> =
        [&free, &released, &missing].into_iter().flatten().cloned().collect();
    let staying = held.into_iter().chain(present).chain([quarantined.clone()]);
    let staying = Witness::of(staying).await?;

    let roles = shipped_roles(&cluster, "default", "recovery").await?;
    let _controller = scene.recovery().kubeconfig(roles).spawn("controller")?;
    gone.delete().await?;
    Witness::of(leaving.clone()).await?.check_for_a_while().await?;

    scene.class().annotate(REPLACE_LOST_AFTER, Some("1s")).await?;
    for object in leaving {
        object.until_gone().await?;
    }
    quarantined.until_event("Retained", "holystone disk forget").await?;
    for [disk, _] in [released, missing] {
        // One for its PV, and one for itself.
        let outcomes = outcomes(&cluster, &disk).await?;
        ensure!(outcomes == ["NotErased"; 2], "{disk}: {outcomes:?}");
    }
    staying.check_for_a_while().await
}
