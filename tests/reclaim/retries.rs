//! Attempts that meet trouble at the API server. The tests play the kubelet.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use holystone_api::names;
use holystone_lab::{Match, eventually};
use serde_json::json;

use crate::common::{Objects, manifests, text};
use crate::support::{ERASED, FAILED, Lab, end, native_policy, recycle};

pub async fn a_strangers_pod_is_not_believed(lab: Lab) -> Result<()> {
    let tenancy = lab.rent(lab.volume("stranger", "Retain", recycle())).await?;
    let mut stranger = manifests::pod(&lab.namespace, &tenancy.pod.name, "none", "true");
    stranger["spec"]["containers"][0]["name"] = "erase".into();
    end(&lab.cluster.create(stranger).await?, ERASED).await?;
    tenancy.claim.delete().await?;
    tenancy.until_pod().await?;
    ensure!(tenancy.records().await?.is_empty());
    tenancy.volume.until_event("UnknownRecycler", "was not made for this release").await?;
    tenancy.end_pod(ERASED).await?;
    tenancy.until_recycled().await
}

pub async fn a_refused_pod_is_shown_and_retried(lab: Lab) -> Result<()> {
    let tenancy = lab.rent(lab.volume("refused", "Retain", recycle())).await?;
    let refusal =
        lab.proxy.reject(Match::writes().resource("pods").body_contains(&tenancy.pod.name), 403);
    tenancy.claim.delete().await?;
    tenancy.volume.until_event("RecyclerRefused", "cannot create Pod").await?;
    eventually("more refusals than --max-retries allows failures", async || {
        ensure!(refusal.hits().len() >= 3);
        Ok(())
    })
    .await?;
    drop(refusal);
    tenancy.end_pod(ERASED).await?;
    tenancy.until_recycled().await
}

pub async fn the_volume_is_not_offered_while_cleanup_fails(lab: Lab) -> Result<()> {
    let tenancy = lab.rent(lab.volume("cleanup", "Retain", recycle())).await?;
    let refuse = |resource| {
        lab.proxy.reject(
            Match::writes().method("DELETE").resource(resource).path_contains(&tenancy.pod.name),
            500,
        )
    };
    let refusal = refuse("pods");
    tenancy.claim.delete().await?;
    tenancy.end_pod(FAILED).await?;
    tenancy
        .volume
        .until_event("RecycleFailed", "disk on fire; cleaning up after that fails too")
        .await?;
    drop(refusal);

    tenancy.until_pod().await?;
    let refusal = refuse("persistentvolumeclaims");
    tenancy.end_pod(ERASED).await?;
    tenancy.volume.until_event("CleanupFailed", "cannot delete PersistentVolumeClaim").await?;
    ensure!(
        tenancy.volume.get().await?["spec"]["claimRef"]["uid"]
            == tenancy.temporary_claim.uid().await?
    );
    drop(refusal);
    tenancy.until_recycled().await?;
    ensure!(tenancy.outcomes().await? == ["Failed", "Erased"]);
    Ok(())
}

pub async fn a_dropped_watch_resumes(lab: Lab) -> Result<()> {
    let tenancy = lab.rent(lab.volume("watch", "Retain", recycle())).await?;
    tenancy.claim.delete().await?;
    tenancy.until_pod().await?;
    let held = lab.proxy.hold_watches("pods");
    tenancy.end_pod(ERASED).await?;
    ensure!(lab.proxy.cut_watches("pods") > 0);
    drop(held);
    tenancy.until_recycled().await
}

pub async fn network_volumes_get_a_pod_after_the_grace_period(lab: Lab) -> Result<()> {
    let sources = [
        ("nfs", json!({ "server": "nas.invalid", "path": "/exports/a" })),
        ("csi", json!({ "driver": "disks.invalid", "volumeHandle": "a" })),
    ];
    try_join_all(sources.map(async |(kind, source)| {
        let with_source = |mut volume: serde_json::Value| {
            (volume["spec"]["local"], volume["spec"]["nodeAffinity"]) = (json!(null), json!(null));
            volume["spec"][kind] = source.clone();
            volume
        };
        let tenancy = lab.rent(with_source(lab.volume(kind, "Recycle", recycle()))).await?;
        let mut user = manifests::pod(&tenancy.claim.namespace, "user", "data", "true");
        user["spec"]["terminationGracePeriodSeconds"] = 2.into();
        let user = lab.cluster.create(user).await?;
        let noted = tenancy.volume.until("to note the pod", |volume| volume["metadata"]["annotations"][names::LONGEST_GRACE] == "2").await?;
        ensure!(native_policy(&noted) == if kind == "nfs" { "Retain" } else { "Recycle" });
        user.force_delete().await?;
        let twin = lab.cluster.create(with_source(lab.volume("twin", "Retain", json!({})))).await?;
        tenancy.claim.delete().await?;
        let overlap = format!("shares storage with PersistentVolume {}", twin.name);
        tenancy.volume.until("to fail", |volume| text(&volume["status"]["message"]).contains(&overlap)).await?;
        twin.delete().await?;

        let pod = tenancy.until_pod().await?;
        let volumes = json!([{ "name": "volume", "persistentVolumeClaim": { "claimName": tenancy.temporary_claim.name } }]);
        ensure!(pod["spec"]["volumes"] == volumes, "{pod}");
        let annotations = tenancy.volume.get().await?["metadata"]["annotations"].take();
        let release: holystone_api::release::ReleaseState = serde_json::from_str(text(&annotations[names::RELEASE]))?;
        ensure!(release.erase_started_at.is_some_and(|start| start.duration_since(release.released_at).as_secs() >= 2));
        Ok(())
    }))
    .await
    .map(drop)
}
