//! A recycler pod erases the disk that its volume is known to have, and no other.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use holystone_api::names;
use holystone_lab::{Disk, Filesystem, MIB, Node, eventually};
use serde_json::{Value, json};

use crate::common::{Objects, manifests, text};
use crate::recycling::{folder, is_empty};
use crate::support::{Lab, NODE, Tenancy, as_host_path, recycle};

const SECRET: &[u8] = b"secret";

/// A Block PV on a new disk that holds a secret.
pub async fn device(lab: &Lab, annotations: Value) -> Result<(Value, Disk)> {
    let disk = lab.cluster.disk(16 * MIB).await?;
    disk.write_at(MIB, SECRET)?;
    let mut volume = lab.volume("device", "Retain", annotations);
    volume["spec"]["volumeMode"] = "Block".into();
    lab.cluster.node(NODE)?.link(&disk, folder(&volume)).await?;
    Ok((volume, disk))
}

pub fn is_intact(disk: &Disk) -> Result<bool> {
    Ok(disk.read_at(MIB, SECRET.len())? == SECRET)
}

pub fn is_noted(volume: &Value) -> bool {
    text(&volume["metadata"]["annotations"][names::STORAGE]).contains("identity")
}

async fn noted(lab: &Lab, volume: Value) -> Result<Tenancy> {
    let tenancy = lab.rent(volume).await?;
    let claim_uid = tenancy.claim.uid().await?;
    let is_noted_for_claim = |volume: &Value| {
        text(&volume["metadata"]["annotations"][names::STORAGE]).contains(&claim_uid)
    };
    tenancy.volume.until("to have its claim's disk noted", is_noted_for_claim).await?;
    Ok(tenancy)
}

fn path_of(tenancy: &Tenancy) -> String {
    format!("/mnt/{}", tenancy.volume.name)
}

/// Works for links and for plain folders.
async fn swap(node: &Node, one: &Tenancy, other: &Tenancy) -> Result<()> {
    let (one, other) = (path_of(one), path_of(other));
    node.sh(&format!("mv {one} {one}.aside; mv {other} {one}; mv {one}.aside {other}")).await?;
    Ok(())
}

async fn until_refused(tenancy: &Tenancy, words: &str) -> Result<()> {
    let failed = tenancy.volume.until_phase("Failed").await?;
    ensure!(text(&failed["status"]["message"]).contains(words), "{}", failed["status"]);
    Ok(())
}

pub async fn swapped_links_erase_nothing_until_they_are_put_right(lab: Lab) -> Result<()> {
    let node = lab.cluster.node(NODE)?;
    try_join_all(["Recycle", "Delete"].map(async |policy| {
        let (volume, disk) = device(&lab, json!({ names::RECLAIM: policy })).await?;
        let (other_volume, other_disk) = device(&lab, recycle()).await?;
        let (released, bound) = tokio::try_join!(noted(&lab, volume), noted(&lab, other_volume))?;
        swap(&node, &released, &bound).await?;
        released.claim.delete().await?;
        until_refused(&released, "expected the disk").await?;
        ensure!(is_intact(&disk)? && is_intact(&other_disk)?);

        swap(&node, &released, &bound).await?;
        released.reclaim().await?;
        match policy {
            "Recycle" => released.until_recycled().await?,
            _ => released.volume.until_gone().await?,
        }
        ensure!(!is_intact(&disk)? && is_intact(&other_disk)?);
        Ok(())
    }))
    .await
    .map(drop)
}

pub async fn a_swapped_mount_or_folder_is_refused(lab: Lab) -> Result<()> {
    let node = lab.cluster.node(NODE)?;
    let mount = async {
        let volume = lab.volume("mount", "Retain", recycle());
        let path = folder(&volume);
        let disks = [lab.cluster.disk(32 * MIB).await?, lab.cluster.disk(32 * MIB).await?];
        try_join_all(disks.iter().map(|disk| disk.format(Filesystem::Ext4))).await?;
        node.mount(&disks[0], &path).await?;
        let tenancy = noted(&lab, volume).await?;
        node.unmount(&path).await?;
        node.mount(&disks[1], &path).await?;
        node.write(format!("{path}/marker"), SECRET)?;
        anyhow::Ok(tenancy)
    };
    let folders = async {
        let volumes = ["one", "other"].map(|it| as_host_path(lab.volume(it, "Retain", recycle())));
        for volume in &volumes {
            node.write(format!("{}/marker", folder(volume)), SECRET)?;
        }
        let mut tenancies = try_join_all(volumes.map(|volume| noted(&lab, volume))).await?;
        swap(&node, &tenancies[0], &tenancies[1]).await?;
        anyhow::Ok(tenancies.remove(0))
    };
    let tenancies: [Tenancy; 2] = tokio::try_join!(mount, folders)?.into();
    try_join_all(tenancies.iter().map(async |tenancy| {
        tenancy.claim.delete().await?;
        until_refused(tenancy, "expected the disk").await?;
        ensure!(!is_empty(&node, &path_of(tenancy))?);
        Ok(())
    }))
    .await
    .map(drop)
}

/// Mounting the other tenant's raw disk would be enough to destroy it: the kubelet would format it.
pub async fn a_device_that_the_kubelet_formats_is_checked_before_it_is_mounted(
    lab: Lab,
) -> Result<()> {
    let node = lab.cluster.node(NODE)?;
    let (mut volume, _) = device(&lab, recycle()).await?;
    volume["spec"]["volumeMode"] = "Filesystem".into();
    let (raw_volume, raw_disk) = device(&lab, recycle()).await?;
    let (released, bound) = tokio::try_join!(noted(&lab, volume), noted(&lab, raw_volume))?;
    let before = raw_disk.read_at(0, 2 * MIB as usize)?;
    swap(&node, &released, &bound).await?;
    released.claim.delete().await?;
    until_refused(&released, "expected the disk").await?;

    // The other PV's note is enough.
    released.volume.annotate(names::STORAGE, None).await?;
    released.reclaim().await?;
    released.volume.until_event("ReclaimFailed", &bound.volume.name).await?;
    ensure!(raw_disk.read_at(0, before.len())? == before);

    swap(&node, &released, &bound).await?;
    released.reclaim().await?;
    released.until_recycled().await
}

pub async fn a_replaced_disk_is_erased_once_its_note_is_removed(lab: Lab) -> Result<()> {
    let (volume, old_disk) = device(&lab, recycle()).await?;
    let tenancy = noted(&lab, volume).await?;
    let new_disk = lab.cluster.disk(16 * MIB).await?;
    new_disk.write_at(MIB, SECRET)?;
    lab.cluster.node(NODE)?.link(&new_disk, path_of(&tenancy)).await?;
    tenancy.claim.delete().await?;
    until_refused(&tenancy, &format!("annotate pv {} {}-", tenancy.volume.name, names::STORAGE))
        .await?;

    tenancy.volume.annotate(names::STORAGE, None).await?;
    tenancy.reclaim().await?;
    tenancy.until_recycled().await?;
    ensure!(is_intact(&old_disk)? && !is_intact(&new_disk)?);
    let volume = tenancy.volume.until("to have its new disk noted", is_noted).await?;
    let erased = tenancy.records().await?.pop().unwrap_or_default();
    let note = text(&volume["metadata"]["annotations"][names::STORAGE]);
    ensure!(note.contains(&erased["identity"].to_string()), "{note} {erased}");
    Ok(())
}

/// Nothing can be noted for a volume that is opted in after its release.
pub async fn a_volume_with_no_note_spares_disks_that_are_known_or_in_use(lab: Lab) -> Result<()> {
    let node = lab.cluster.node(NODE)?;
    try_join_all([true, false].map(async |is_known| {
        let (volume, disk) = device(&lab, json!({})).await?;
        let (other_volume, other_disk) =
            device(&lab, if is_known { recycle() } else { json!({}) }).await?;
        let released = lab.rent(volume).await?;
        let bound = if is_known {
            noted(&lab, other_volume).await?
        } else {
            lab.rent(other_volume).await?
        };
        if !is_known {
            let script = "trap exit TERM; sleep 86400 & wait";
            let mut pod = manifests::pod(&bound.claim.namespace, "db", "data", script);
            let container = &mut pod["spec"]["containers"][0];
            container["volumeMounts"] = Value::Null;
            container["volumeDevices"] = json!([{ "name": "data", "devicePath": "/dev/data" }]);
            lab.cluster.create(pod).await?.until_phase("Running").await?;
        }
        released.claim.delete().await?;
        released.volume.until_phase("Released").await?;
        swap(&node, &released, &bound).await?;
        released.volume.annotate(names::RECLAIM, Some("Recycle")).await?;
        let cause = if is_known { "which another volume owns" } else { &bound.volume.name };
        until_refused(&released, cause).await?;

        swap(&node, &released, &bound).await?;
        released.reclaim().await?;
        released.until_recycled().await?;
        ensure!(!is_intact(&disk)? && is_intact(&other_disk)?);
        Ok(())
    }))
    .await
    .map(drop)
}

/// As after an upgrade from a release that noted nothing.
pub async fn a_volume_that_is_already_bound_is_noted_under_its_running_pod(lab: Lab) -> Result<()> {
    let node = lab.cluster.node(NODE)?;
    let (volume, alias) =
        (lab.volume("bound", "Retain", json!({})), lab.volume("alias", "Retain", json!({})));
    node.write(format!("{}/marker", folder(&volume)), SECRET)?;
    node.sh(&format!("ln -s {} {}", folder(&volume), folder(&alias))).await?;
    let (bound, released) = tokio::try_join!(lab.rent(volume), lab.rent(alias))?;
    let script = "trap exit TERM; sleep 86400 & wait";
    let pod = manifests::pod(&bound.claim.namespace, "db", "data", script);
    lab.cluster.create(pod).await?.until_phase("Running").await?;

    // With no note on either, the running pod is what gives the link away.
    released.claim.delete().await?;
    released.volume.until_phase("Released").await?;
    released.volume.annotate(names::RECLAIM, Some("Recycle")).await?;
    until_refused(&released, &bound.volume.name).await?;

    bound.volume.annotate(names::RECLAIM, Some("Recycle")).await?;
    let volume = bound.volume.until("to have its folder noted", is_noted).await?;
    ensure!(!volume["metadata"]["annotations"].to_string().contains("rootAttributes"), "{volume}");
    ensure!(!is_empty(&node, &path_of(&bound))?);
    Ok(())
}

/// The test plays the kubelet.
pub async fn inspections_take_turns_and_a_failed_one_is_reported(lab: Lab) -> Result<()> {
    let (cluster, node) = (&lab.cluster, lab.cluster.unique_name("node"));
    let ready = json!([{ "type": "Ready", "status": "True" }]);
    let status = json!({ "conditions": ready, "nodeInfo": { "kubeletVersion": "v1.34.0" } });
    cluster.create(manifests::node(&node)).await?.patch_status(status).await?;
    let mut volumes = Vec::new();
    for _ in 0..6 {
        let name = cluster.unique_name("inspected");
        let mut volume = manifests::local_volume(&name, &name, &node, &format!("/mnt/{name}"));
        volume["metadata"]["annotations"] = recycle();
        volumes.push(cluster.create(as_host_path(volume)).await?);
    }
    let (mut noted, mut has_failed_one) = (0, false);
    while noted < volumes.len() {
        let pod = eventually("as many inspection pods as the node may have", async || {
            let mut pods = cluster.list("Pod", &lab.namespace).await?;
            pods.retain(|pod| pod["spec"]["nodeName"] == node);
            assert!(pods.len() <= 4, "{} pods on one node", pods.len());
            ensure!(pods.len() == (volumes.len() - noted).min(4), "{} pods", pods.len());
            Ok(pods.remove(0))
        })
        .await?;
        let name = text(&pod["metadata"]["annotations"][names::INSPECTS]);
        let volume = cluster.object("PersistentVolume", "", name);
        let handle = cluster.object("Pod", &lab.namespace, text(&pod["metadata"]["name"]));
        let end = async |phase: &str, message: String| {
            let state = json!({ "terminated": { "exitCode": 0, "message": message } });
            let container = json!({ "name": "inspect", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state });
            handle.patch_status(json!({ "phase": phase, "containerStatuses": [container] })).await
        };
        if std::mem::replace(&mut has_failed_one, true) {
            end("Succeeded", json!({ "identity": name }).to_string()).await?;
            volume.until("to have its folder noted", is_noted).await?;
            noted += 1;
        } else {
            end("Failed", "no luck".into()).await?;
            volume.until_event("NotInspected", "no luck").await?;
        }
        eventually("the pod to be removed", async || {
            let now = handle.find().await?;
            ensure!(now.is_none_or(|now| now["metadata"]["uid"] != pod["metadata"]["uid"]));
            Ok(())
        })
        .await?;
    }
    Ok(())
}
