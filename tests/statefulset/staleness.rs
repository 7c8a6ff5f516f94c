//! A controller whose watches lag behind the cluster.

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Moment};
use serde_json::json;

use crate::common::Objects;
use crate::faults::{Proxied, request};
use crate::fixture::{LONG_AGO, metadata, parallel, readiness, retention};

pub async fn an_old_view_of_a_pod_spares_its_successor(cluster: Cluster) -> Result<()> {
    let test = Proxied::start(&cluster, &[]).await?;
    let Proxied { db, proxy, .. } = &test;
    test.create(json!({ "replicas": 1 })).await?;
    db.converge().await?;
    let slow = proxy.stop_at(request("DELETE", "pods"), 1, Moment::Before);
    let mut successor = db.pod(0).patch_status(json!({ "phase": "Failed" })).await?;
    slow.reached().await?;

    db.pod(0).delete().await?;
    for field in ["uid", "resourceVersion", "managedFields"] {
        successor["metadata"][field].take();
    }
    let successor = cluster.create(successor).await?.uid().await?;
    slow.resume();
    test.until_requests(&request("DELETE", "pods").when(|call| call.status == Some(409)), 1)
        .await?;
    db.converge().await?;
    assert_eq!(db.pod(0).uid().await?, successor);
    Ok(())
}

pub async fn an_old_view_of_the_set_deletes_and_adopts_nothing(cluster: Cluster) -> Result<()> {
    let test = Proxied::start(&cluster, &[]).await?;
    let Proxied { db, proxy, .. } = &test;
    test.create(retention("Retain", "Delete")).await?;
    db.converge().await?;
    let pods = db.uids("Pod").await?;
    let live_reads =
        request("GET", "statefulsets").path_contains("/db").when(|get| get.status.is_some());

    // A scale-down is taken back, and the controller does not hear of that.
    db.pod(0).patch_status(readiness(false, LONG_AGO)).await?;
    db.until_waiting("PodNotReady", "db-0").await?;
    db.edit(json!({ "replicas": 1 })).await?;
    db.until_waiting("PodNotReady", "db-0").await?;
    let lag = proxy.hold_watches("statefulsets");
    db.edit(json!({ "replicas": 3 })).await?;
    db.pod(0).patch_status(readiness(true, LONG_AGO)).await?;
    test.until_requests(&live_reads, 1).await?;
    drop(lag);
    db.converge().await?;

    // Nor of the set's deletion, while the garbage collector orphans a pod.
    db.set.patch(metadata("finalizers", json!(["example.com/hold"]))).await?;
    let lag = proxy.hold_watches("statefulsets");
    db.set.delete().await?;
    let reads = proxy.requests(&live_reads).len();
    db.pod(2).patch(metadata("ownerReferences", json!([]))).await?;
    test.until_requests(&live_reads, reads + 1).await?;
    drop(lag);
    db.set.until("to lose the pod", |set| set["status"]["replicas"] == 2).await?;
    db.set.patch(metadata("finalizers", json!([]))).await?;

    assert_eq!(db.uids("Pod").await?, pods);
    for resource in ["pods", "persistentvolumeclaims"] {
        ensure!(proxy.requests(&request("PATCH", resource)).is_empty(), "{resource} were patched");
    }
    Ok(())
}

pub async fn a_deletion_not_yet_seen_counts_against_the_budget(cluster: Cluster) -> Result<()> {
    let test = Proxied::start(&cluster, &[]).await?;
    let Proxied { db, proxy, .. } = &test;
    test.create(parallel(json!({}))).await?;
    db.converge().await?;
    let lag = proxy.hold_watches("pods");
    db.release("v2").await?;
    db.until_waiting("PodTerminating", "db-2").await?;

    // In the cache pod 2 is still healthy, and the first to be replaced.
    db.until_reconciled().await?;
    assert_eq!(proxy.requests(&request("DELETE", "pods")).len(), 1);
    assert_eq!(db.set.get().await?["status"]["currentReplicas"], 2);
    drop(lag);
    db.converge().await.map(drop)
}
