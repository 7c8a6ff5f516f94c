//! Recycler pods that must stop, or must not start.

use anyhow::{Result, ensure};
use holystone_api::names;
use holystone_lab::{Cluster, HOLYSTONE_IMAGE, eventually};
use serde_json::{Value, json};

use crate::common::{self, Objects, manifests};
use crate::recycling::{folder, is_empty};
use crate::support::{Lab, NODE, Tenancy, as_host_path, recycle};

/// Releases a volume under a force-deleted writer, for which its recycler pod then waits. A file `stop` ends that.
async fn keep_recycler_waiting(lab: &Lab, volume: Value) -> Result<Tenancy> {
    let (node, folder) = (lab.cluster.node(NODE)?, folder(&volume));
    node.create_dir(&folder)?;
    let until_file = async |name: &str| {
        eventually(name, async || Ok(std::fs::metadata(node.path(format!("{folder}/{name}")))?))
            .await
    };
    let tenancy = lab.rent(volume).await?;
    let script = "trap 'touch /data/asked' TERM; touch /data/marker; until [ -e /data/stop ]; do sleep 0.2; done";
    let mut writer = manifests::pod(&tenancy.claim.namespace, "writer", "data", script);
    writer["spec"]["terminationGracePeriodSeconds"] = 600.into();
    let writer = lab.cluster.create(writer).await?;
    until_file("marker").await?;
    writer.delete().await?;
    until_file("asked").await?;
    writer.force_delete().await?;
    tenancy.claim.delete().await?;
    common::until_logged(&lab.cluster, &tenancy.pod, "Waiting for").await?;
    Ok(tenancy)
}

pub async fn a_longer_undo_period_stops_a_running_pod(lab: Lab) -> Result<()> {
    let volume = lab.volume("longer", "Retain", recycle());
    let (node, folder) = (lab.cluster.node(NODE)?, folder(&volume));
    let tenancy = keep_recycler_waiting(&lab, volume).await?;
    tenancy.volume.annotate(names::UNDO_PERIOD, Some("24h")).await?;
    tenancy.volume.until_event("RecycleStopped", "undo period").await?;
    tenancy.volume.until_event("Held", "until").await?;
    tenancy.is_cleaned_up().await?;
    node.write(format!("{folder}/stop"), "")?;
    ensure!(node.path(format!("{folder}/marker")).exists());
    ensure!(tenancy.outcomes().await? == ["Abandoned"]);
    Ok(())
}

pub async fn a_recycler_pod_cannot_write_to_other_volumes_or_keep_them_busy(
    lab: Lab,
) -> Result<()> {
    let node = lab.cluster.node(NODE)?;
    let bystander = common::start_bystander(&lab.cluster, &node).await?;
    let volume = lab.volume("sealed", "Retain", recycle());
    let folder = folder(&volume);
    let tenancy = keep_recycler_waiting(&lab, volume).await?;
    let outcome =
        common::cannot_reach_volume(&lab.cluster, &tenancy.pod, "/node/kubelet", &bystander).await;
    node.write(format!("{folder}/stop"), "")?;
    outcome.and(tenancy.until_recycled().await)
}

/// It has a controller of its own, for the flags.
pub async fn a_late_pod_and_one_with_a_wrong_kubelet_folder_erase_nothing(
    cluster: Cluster,
) -> Result<()> {
    let (lab, node) = (Lab::new(cluster.clone()).await?, cluster.node(NODE)?);
    node.create_dir("/mnt/not-the-kubelets/pods")?;
    let controller = lab.start(&["--kubelet-dir=/mnt/not-the-kubelets", "--max-retries=0"])?;
    let volume = lab.volume("local", "Retain", recycle());
    let local_folder = folder(&volume);
    node.write(format!("{local_folder}/marker"), "secret")?;
    let tenancy = lab.rent(volume).await?;
    tenancy.claim.delete().await?;
    tenancy.volume.until_event("ReclaimFailed", "is not the kubelet's folder").await?;
    ensure!(!is_empty(&node, &local_folder)?);
    controller.terminate().await?;

    // The first pod cannot start, for lack of its image. Its copy stands for a kubelet that gets to it much later.
    let _controller = lab.start(&["--recycler-image=NO-IMAGE", "--recycler-start-timeout=5s"])?;
    let volume = as_host_path(lab.volume("late", "Retain", recycle()));
    let folder = folder(&volume);
    node.write(format!("{folder}/marker"), "secret")?;
    let tenancy = lab.rent(volume).await?;
    tenancy.claim.delete().await?;
    let pod = tenancy.until_pod().await?;
    tenancy.volume.until_event("RecycleFailed", "did not start").await?;
    let mut spec = pod["spec"].clone();
    spec["containers"][0]["image"] = HOLYSTONE_IMAGE.into();
    spec["volumes"][0] = json!({ "name": "volume", "hostPath": { "path": folder } });
    let report = common::report_of(&cluster, spec).await?;
    ensure!(report.contains("it had to start by") && !is_empty(&node, &folder)?, "{report}");
    Ok(())
}
