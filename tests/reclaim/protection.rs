//! `pv-protection` and `pvc-protection`, with the stock ones switched off.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use holystone_api::names::{PV_PROTECTION, PVC_PROTECTION};
use holystone_lab::{Match, consistently, eventually};
use serde_json::json;

use crate::common::{Handle, Objects, has_finalizer, manifests};
use crate::support::{Lab, NODE};

async fn scheduled_pod(lab: &Lab, namespace: &str, name: &str, claim: &str) -> Result<Handle> {
    let mut pod = manifests::pod(namespace, name, claim, "true");
    pod["spec"]["nodeName"] = NODE.into();
    lab.cluster.create(pod).await
}

pub async fn missing_finalizers_are_added(lab: Lab) -> Result<()> {
    let tenancy = lab.rent(lab.volume("bare", "Retain", json!({}))).await?;
    for (object, finalizer) in [(&tenancy.volume, PV_PROTECTION), (&tenancy.claim, PVC_PROTECTION)]
    {
        ensure!(!has_finalizer(
            &object.patch(json!({ "metadata": { "finalizers": null } })).await?,
            finalizer
        ));
        object.until("to be protected", |object| has_finalizer(object, finalizer)).await?;
    }
    Ok(())
}

pub async fn a_bound_volume_and_a_used_claim_stay_until_they_are_free(lab: Lab) -> Result<()> {
    let tenancy = lab.rent(lab.volume("protected", "Retain", json!({}))).await?;
    let namespace = &tenancy.claim.namespace;
    lab.cluster.create(manifests::pod(namespace, "a-never-scheduled", "data", "true")).await?;
    let finished = scheduled_pod(&lab, namespace, "job", "data").await?;
    finished.patch_status(json!({ "phase": "Succeeded" })).await?;
    tenancy.volume.delete().await?;
    tenancy.claim.delete().await?;
    tenancy.claim.until_event("InUse", "pod job uses this claim, though it has ended").await?;
    consistently(Duration::from_secs(1), "both stay", async || tenancy.is_bound_to("data").await)
        .await?;
    finished.delete().await?;
    tenancy.claim.until_gone().await?;
    tenancy.volume.until_gone().await
}

pub async fn a_pod_that_the_cache_has_missed_keeps_its_claim(lab: Lab) -> Result<()> {
    let _controller = lab.start(&[])?;
    let namespace = lab.cluster.namespace("stale").await?;
    let claim = async |name| lab.cluster.create(manifests::claim(&namespace, name, "none")).await;
    // Once this has gone, the controller has read its first list of pods.
    let probe = claim("probe").await?;
    probe.delete().await?;
    probe.until_gone().await?;

    let stale = lab.proxy.hold_watches("pods");
    let (claim, pod) = (claim("data").await?, scheduled_pod(&lab, &namespace, "db", "data").await?);
    let unlistable = lab.proxy.reject_times(
        Match::any().method("GET").resource("pods").path_contains(&namespace),
        500,
        2,
    );
    claim.delete().await?;
    claim.until_event("InUse", "pod db").await?;
    ensure!(unlistable.hits().len() == 2 && has_finalizer(&claim.get().await?, PVC_PROTECTION));
    pod.force_delete().await?;
    drop(stale);
    claim.until_gone().await
}

pub async fn deleted_claims_share_a_list_of_pods(lab: Lab) -> Result<()> {
    share_a_list_of_pods(lab, 100).await
}

pub async fn share_a_list_of_pods(lab: Lab, count: usize) -> Result<()> {
    let namespace = lab.cluster.namespace("many").await?;
    let deletions = stream::iter(0..count).map(async |index| {
        scheduled_pod(
            &lab,
            &namespace,
            &format!("pod-{index}"),
            if index == 0 { "claim-0" } else { "other" },
        )
        .await?;
        lab.cluster
            .create(manifests::claim(&namespace, &format!("claim-{index}"), "none"))
            .await?
            .delete()
            .await
    });
    deletions.buffer_unordered(8).try_collect::<()>().await?;
    let _controller = lab.start(&[])?;
    eventually("all but the used claim to go", async || {
        let left = lab.cluster.list("PersistentVolumeClaim", &namespace).await?;
        ensure!(
            left.len() == 1 && left[0]["metadata"]["name"] == "claim-0",
            "{} are left",
            left.len()
        );
        Ok(())
    })
    .await?;
    let first_pages = Match::any()
        .resource("pods")
        .path_contains(&namespace)
        .when(|request| !request.query.contains("continue"));
    let lists = lab.proxy.requests(&first_pages).len();
    // A claim that the binder writes to meanwhile goes into a later batch.
    ensure!((1..=count / 10).contains(&lists), "{lists} lists");
    Ok(())
}
