//! Tenants' pods that are still there when their claim goes.

use std::time::Duration;

use anyhow::{Result, ensure};
use holystone_api::names;
use holystone_lab::{consistently, eventually};
use serde_json::{Value, json};

use crate::common::{Objects, manifests, text, until_logged};
use crate::recycling::{folder, is_empty};
use crate::support::{Lab, NODE, as_host_path, native_policy, recycle, recycle_after, refused};

pub async fn a_force_deleted_writer_of_a_local_volume_is_waited_for(lab: Lab) -> Result<()> {
    outlast_writer(&lab, lab.volume("writer", "Retain", recycle())).await
}

pub async fn a_force_deleted_writer_of_a_host_path_is_waited_for(lab: Lab) -> Result<()> {
    outlast_writer(&lab, as_host_path(lab.volume("writer", "Retain", recycle()))).await
}

async fn outlast_writer(lab: &Lab, volume: Value) -> Result<()> {
    let (node, folder) = (lab.cluster.node(NODE)?, folder(&volume));
    node.create_dir(&folder)?;
    let until_file = async |name: &str| {
        eventually(name, async || Ok(std::fs::metadata(node.path(format!("{folder}/{name}")))?))
            .await
    };
    let tenancy = lab.rent(volume).await?;
    let script = "trap 'touch /data/asked' TERM; until [ -e /data/stop ]; do date >/data/log; sleep 0.2; done; date >/data/last";
    let mut writer = manifests::pod(&tenancy.claim.namespace, "writer", "data", script);
    writer["spec"]["terminationGracePeriodSeconds"] = 600.into();
    let writer = lab.cluster.create(writer).await?;
    until_file("log").await?;
    // Once the kubelet has begun a graceful stop, forcing does not shorten it.
    writer.delete().await?;
    until_file("asked").await?;
    writer.force_delete().await?;
    tenancy.claim.delete().await?;

    let until_waiting = async || {
        until_logged(&lab.cluster, &tenancy.pod, "Waiting for").await?;
        tenancy.pod.uid().await
    };
    // A recycler that is itself forced out is seen to stop, and is followed by another.
    let first = until_waiting().await?;
    tenancy.pod.force_delete().await?;
    tenancy.pod.until("to be replaced", |pod| pod["metadata"]["uid"] != *first).await?;
    until_waiting().await?;
    consistently(Duration::from_secs(1), "nothing is erased", async || {
        ensure!(node.path(format!("{folder}/asked")).exists());
        Ok(())
    })
    .await?;

    node.write(format!("{folder}/stop"), "")?;
    tenancy.until_recycled().await?;
    ensure!(is_empty(&node, &folder)? && tenancy.outcomes().await? == ["Failed", "Erased"]);
    Ok(())
}

pub async fn a_terminating_claim_is_rescued_under_its_pod(lab: Lab) -> Result<()> {
    // With no undo period, only the rescue's own hold keeps the recycler away.
    let volume = lab.volume("rescue", "Delete", recycle());
    let (node, folder) = (lab.cluster.node(NODE)?, folder(&volume));
    node.write(format!("{folder}/marker"), "precious")?;
    let tenancy = lab.rent(volume).await?;
    let pod = |name, script| manifests::pod(&tenancy.claim.namespace, name, "data", script);
    let running = lab.cluster.create(pod("db", "trap exit TERM; sleep 86400 & wait")).await?;
    running.until_phase("Running").await?;
    let old_uid = tenancy.claim.uid().await?;
    tenancy.claim.delete().await?;

    refused(tenancy.restore(&["data"]), "do not restart them yet").await?;
    ensure!(tenancy.claim.uid().await? == old_uid);
    tenancy.restore(&["data", "--yes"]).run().await?;
    tenancy.is_bound_to("data").await?;
    let volume = tenancy.volume.get().await?;
    ensure!(
        native_policy(&volume) == "Delete"
            && volume["metadata"]["annotations"].get(names::UNDO_PERIOD).is_none(),
        "{volume}"
    );
    ensure!(running.get().await?["status"]["phase"] == "Running");

    running.delete().await?;
    running.until_gone().await?;
    lab.cluster
        .create(pod("db", "grep precious /data/marker"))
        .await?
        .until_phase("Succeeded")
        .await?;
    ensure!(tenancy.records().await?.is_empty());
    Ok(())
}

pub async fn a_stateful_sets_new_claim_is_left_alone(lab: Lab) -> Result<()> {
    let (cluster, node) = (&lab.cluster, lab.cluster.node(NODE)?);
    let (namespace, class) = (cluster.namespace("set").await?, cluster.unique_name("set"));
    for _ in 0..2 {
        let mut volume = lab.volume("set", "Retain", recycle_after("1h"));
        volume["spec"]["storageClassName"] = class.as_str().into();
        node.create_dir(folder(&volume))?;
        cluster.create(volume).await?.until_phase("Available").await?;
    }
    let set = cluster
        .create(manifests::stateful_set(&namespace, "db", &class, 1, "touch /data/marker"))
        .await?;
    let claim = cluster.object("PersistentVolumeClaim", &namespace, "data-db-0");
    let old = lab.tenancy(claim.clone()).await?;
    let until_written = async |volume: &str| {
        eventually("data", async || {
            Ok(std::fs::metadata(node.path(format!("/mnt/{volume}/marker")))?)
        })
        .await
    };
    until_written(&old.volume.name).await?;
    set.patch(json!({ "spec": { "replicas": 0 } })).await?;
    old.hold().await?;
    set.patch(json!({ "spec": { "replicas": 1 } })).await?;
    let new = lab.tenancy(claim).await?;
    until_written(&new.volume.name).await?;

    refused(old.restore(&["data-db-0", "--yes"]), "--as data-db-0-restored").await?;
    old.restore(&["data-db-0", "--as", "data-db-0-restored"]).run().await?;
    old.is_bound_to("data-db-0-restored").await?;
    new.is_bound_to("data-db-0").await?;
    for tenancy in [old, new] {
        ensure!(!is_empty(&node, text(&tenancy.volume.get().await?["spec"]["local"]["path"]))?);
    }
    Ok(())
}
