//! Real recycler pods on real nodes.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use holystone_api::names;
use holystone_lab::{Filesystem, MIB, Node};
use serde_json::{Value, json};

use crate::common::{Objects, has_finalizer, manifests, text};
use crate::support::{Lab, NODE, Tenancy, as_host_path, native_policy, recycle};

pub fn folder(volume: &Value) -> String {
    format!("/mnt/{}", text(&volume["metadata"]["name"]))
}

pub fn is_empty(node: &Node, folder: &str) -> Result<bool> {
    Ok(std::fs::read_dir(node.path(folder))?.next().is_none())
}

/// Rents a volume whose folder holds data, once the controller has seen it.
async fn used(lab: &Lab, node: &Node, volume: Value) -> Result<(Tenancy, String)> {
    let folder = folder(&volume);
    node.write(format!("{folder}/.hidden/marker"), "secret")?;
    let tenancy = lab.rent(volume).await?;
    tenancy
        .volume
        .until("to be seen", |volume| has_finalizer(volume, names::RECLAIM_FINALIZER))
        .await?;
    Ok((tenancy, folder))
}

pub async fn host_paths_are_emptied_at_once_each_on_its_own_node(lab: Lab) -> Result<()> {
    let nodes = lab.cluster.nodes();
    let prepared = try_join_all((0..10).map(async |index| {
        let (own, other) = (&nodes[index % 2], &nodes[(index + 1) % 2]);
        let mut volume = as_host_path(lab.volume("host.path", "Recycle", recycle()));
        volume["spec"]["nodeAffinity"] =
            manifests::local_volume("", "", own.name(), "")["spec"]["nodeAffinity"].take();
        other.write(format!("{}/bystander", folder(&volume)), "kept")?;
        anyhow::Ok((used(&lab, own, volume).await?, own, other))
    }))
    .await?;
    try_join_all(prepared.iter().map(async |((tenancy, folder), own, other)| {
        let claim_uid = tenancy.claim.uid().await?;
        tenancy.claim.delete().await?;
        tenancy.until_recycled().await?;
        ensure!(is_empty(own, folder)? && !is_empty(other, folder)?);
        let record = tenancy.records().await?.remove(0);
        ensure!(
            record["node"] == own.name()
                && record["claim"]["uid"] == claim_uid
                && record["files"] == 2,
            "{record}"
        );
        ensure!(
            lab.cluster
                .object("Pod", "default", &format!("recycler-for-{}", tenancy.volume.name))
                .events("Scheduled")
                .await?
                .is_empty()
        );
        tenancy.volume.until_event("RecyclerPod", "Started").await
    }))
    .await
    .map(drop)
}

pub async fn local_volumes_of_every_native_policy_are_served(lab: Lab) -> Result<()> {
    let node = lab.cluster.node(NODE)?;
    let bystander = lab.volume("retained", "Retain", json!({}));
    let kept = folder(&bystander);
    node.write(format!("{kept}/marker"), "kept")?;
    let retained = lab.rent(bystander).await?;
    retained.claim.delete().await?;
    retained.volume.until_phase("Released").await?;

    try_join_all(["Retain", "Recycle", "Delete"].map(async |native| {
        let (tenancy, folder) = used(&lab, &node, lab.volume("local", native, recycle())).await?;
        tenancy.claim.delete().await?;
        tenancy.until_recycled().await?;
        ensure!(is_empty(&node, &folder)?);
        tenancy
            .volume
            .until("to have its policy again", |volume| native_policy(volume) == native)
            .await?;
        if native == "Retain" {
            // The next tenant writes nothing. The folder is known by now, so it is not taken for a bare mount point.
            lab.tenancy(tenancy.rival().await?).await?.claim.delete().await?;
            tenancy.until_recycled().await?;
            ensure!(tenancy.outcomes().await? == ["Erased", "Erased"]);
        }
        Ok(())
    }))
    .await?;
    ensure!(
        !is_empty(&node, &kept)?
            && retained.volume.get().await?["metadata"]["annotations"]
                .get(names::RELEASE)
                .is_none()
    );
    Ok(())
}

pub async fn a_block_volume_is_zeroed(lab: Lab) -> Result<()> {
    const SIZE: u64 = 16 * MIB;
    let disk = lab.cluster.disk(SIZE).await?;
    [0, SIZE / 2, SIZE - 6].into_iter().try_for_each(|offset| disk.write_at(offset, b"secret"))?;
    let mut volume = lab.volume("block", "Retain", recycle());
    volume["spec"]["volumeMode"] = "Block".into();
    lab.cluster.node(NODE)?.link(&disk, folder(&volume)).await?;
    let tenancy = lab.rent(volume).await?;
    tenancy.claim.delete().await?;
    tenancy.until_recycled().await?;
    ensure!(disk.read_at(0, SIZE as usize)?.iter().all(|byte| *byte == 0));
    let record = tenancy.records().await?.remove(0);
    ensure!(record["method"] == "zero" && record["bytes"] == SIZE, "{record}");
    Ok(())
}

pub async fn delete_erases_first_whichever_was_deleted_first(lab: Lab) -> Result<()> {
    let node = lab.cluster.node(NODE)?;
    try_join_all([true, false].map(async |is_volume_first| {
        let (tenancy, folder) =
            used(&lab, &node, lab.volume("delete", "Delete", json!({ names::RECLAIM: "Delete" })))
                .await?;
        if is_volume_first {
            tenancy.volume.delete().await?;
        }
        tenancy.claim.delete().await?;
        tenancy.volume.until_gone().await?;
        ensure!(is_empty(&node, &folder)? && tenancy.outcomes().await? == ["Erased"]);
        tenancy.is_cleaned_up().await
    }))
    .await
    .map(drop)
}

pub async fn a_bare_mount_point_is_not_taken_for_an_erased_disk(lab: Lab) -> Result<()> {
    let (node, disk) = (lab.cluster.node(NODE)?, lab.cluster.disk(32 * MIB).await?);
    let volume = lab.volume("bare", "Retain", recycle());
    disk.format(Filesystem::Ext4).await?;
    node.mount(&disk, folder(&volume)).await?;
    let (tenancy, folder) = used(&lab, &node, volume).await?;
    node.unmount(&folder).await?;
    tenancy.claim.delete().await?;
    let failed = tenancy.volume.until_phase("Failed").await?;
    ensure!(text(&failed["status"]["message"]).contains("no disk is mounted there"), "{failed}");
    ensure!(tenancy.outcomes().await? == ["Failed"], "it must not be retried");

    node.mount(&disk, &folder).await?;
    ensure!(!is_empty(&node, &folder)?);
    tenancy.reclaim().await?;
    tenancy.until_recycled().await?;
    ensure!(is_empty(&node, &folder)?);
    Ok(())
}

pub async fn a_failing_pod_fails_the_volume_until_it_is_asked_for_again(lab: Lab) -> Result<()> {
    let node = lab.cluster.node(NODE)?;
    let (tenancy, folder) =
        used(&lab, &node, as_host_path(lab.volume("nested", "Retain", recycle()))).await?;
    let (foreign, inside) = (format!("{folder}-foreign"), format!("{folder}/inside"));
    node.write(format!("{foreign}/marker"), "kept")?;
    node.bind_mount(&foreign, &inside).await?;
    tenancy.claim.delete().await?;
    let failed = tenancy.volume.until_phase("Failed").await?;
    ensure!(text(&failed["status"]["message"]).contains("something is mounted at"), "{failed}");
    ensure!(tenancy.outcomes().await? == ["Failed", "Failed"]);
    tenancy.is_cleaned_up().await?;

    node.unmount(&inside).await?;
    tenancy.reclaim().await?;
    tenancy.until_recycled().await?;
    ensure!(is_empty(&node, &folder)? && !is_empty(&node, &foreign)?);
    Ok(())
}

pub async fn a_pod_that_cannot_mount_says_so_and_is_not_left_behind(lab: Lab) -> Result<()> {
    let tenancy = lab.rent(lab.volume("missing", "Retain", recycle())).await?;
    tenancy.claim.delete().await?;
    tenancy.volume.until_event("RecyclerPod", "FailedMount").await?;
    tenancy.volume.delete().await?;
    tenancy.volume.annotate(names::RECLAIM, Some("Retain")).await?;
    tenancy.volume.until_gone().await?;
    tenancy.is_cleaned_up().await
}
