//! What follows a claim's deletion.

use anyhow::Result;
use holystone_lab::Cluster;
use serde_json::json;

use crate::common::{Objects, holystone, manifests, text};
use crate::publishing::PLAIN;
use crate::site::{Site, Tenant};

/// A site with one plain folder, `a`, that a tenant has written to.
pub async fn occupied(
    cluster: &Cluster,
    policy: &str,
) -> Result<(Site, holystone_lab::Process, Tenant)> {
    let site = Site::with_policy(cluster, PLAIN, policy).await?;
    site.add_folder("a")?;
    let agent = site.start()?;
    let tenant = site.claim_and_write("a").await?;
    Ok((site, agent, tenant))
}

pub async fn a_disk_goes_from_claim_to_clean_and_back_on_offer(cluster: Cluster) -> Result<()> {
    let (site, agent, tenant) = occupied(&cluster, "Delete").await?;
    std::fs::create_dir_all(site.file("a/.hidden/deep"))?;
    tenant.leave().await?;
    let volume = site.until_offered("a").await?;
    assert!(site.is_empty("a")?);
    assert!(
        volume["metadata"]["name"] == tenant.volume.name
            && volume["metadata"]["uid"] != tenant.volume_uid
    );

    let record = site.record("a", "Erased").await?;
    assert_eq!(
        record["claim"],
        json!({ "namespace": site.namespace, "name": tenant.claim.name, "uid": tenant.claim_uid })
    );
    let done = ["method", "check", "files", "dataMayRemain", "volumeUID"]
        .map(|field| record[field].clone());
    assert_eq!(
        done,
        [json!("remove"), json!("empty"), json!(3), json!(false), json!(tenant.volume_uid)]
    );
    tenant.volume.until_event("VolumeDelete", "erasing").await?;

    site.claim_and_write("a").await?.leave().await?;
    site.until_offered("a").await?;
    assert!(site.is_empty("a")? && site.records("a", "Erased").await?.len() == 2);
    assert!(agent.terminate().await?.success());
    Ok(())
}

pub async fn a_retained_volume_deleted_by_hand_is_quarantined(cluster: Cluster) -> Result<()> {
    let (site, _agent, tenant) = occupied(&cluster, "Retain").await?;
    tenant.leave().await?;
    site.until_state("a", "Retained").await?;
    tenant.volume.delete().await?;
    site.until_waiting("a", "UnexplainedData", &tenant.claim.name).await?;
    assert!(site.volumes().await?.is_empty() && site.has_marker("a"));
    site.decide("adopt --yes", "a").await?;
    site.until_offered("a").await?;
    assert!(site.has_marker("a"));

    site.claim("a").await?.leave().await?;
    site.until_state("a", "Retained").await?;
    site.decide("erase --yes", "a").await?;
    site.until_offered("a").await?;
    assert!(site.is_empty("a")?);
    Ok(())
}

pub async fn a_volume_deleted_before_its_claim_is_erased_first(cluster: Cluster) -> Result<()> {
    let (site, _agent, tenant) = occupied(&cluster, "Delete").await?;
    tenant.volume.delete().await?;
    tenant.leave().await?;
    site.until_offered("a").await?;
    assert!(site.is_empty("a")?);
    assert_eq!(site.record("a", "Erased").await?["volumeUID"], tenant.volume_uid);

    // Torn out, finalizers and all: nobody asked for an erasure, and the data is not offered either.
    let tenant = site.claim_and_write("a").await?;
    tenant.volume.delete().await?;
    tenant.volume.patch(json!({ "metadata": { "finalizers": null } })).await?;
    site.until_state("a", "Quarantined").await?;
    assert!(site.volumes().await?.is_empty() && site.has_marker("a"));
    Ok(())
}

pub async fn a_cleared_claim_ref_does_not_offer_old_data(cluster: Cluster) -> Result<()> {
    let (site, _agent, tenant) = occupied(&cluster, "Retain").await?;
    tenant.leave().await?;
    site.until_state("a", "Retained").await?;
    tenant.volume.patch(json!({ "spec": { "claimRef": { "uid": null } } })).await?;
    site.until_waiting("a", "Reserved", &tenant.claim.name).await?;
    tenant.volume.patch(json!({ "spec": { "claimRef": null } })).await?;
    site.until_state("a", "Quarantined").await?;
    tenant.volume.until_event("DirtyVolume", "reserved").await?;
    assert!(site.on_offer("a").await?.is_none() && site.has_marker("a"));
    Ok(())
}

pub async fn an_undo_period_holds_across_restarts(cluster: Cluster) -> Result<()> {
    let (site, agent, tenant) = occupied(&cluster, "Delete").await?;
    site.annotate_class("undo-period", Some("1h")).await?;
    tenant.leave().await?;
    let held = site.until_state("a", "Held").await?;
    agent.kill().await?;
    site.disk("a").await?.patch(json!({ "status": { "waiting": null } })).await?;
    let _agent = site.start()?;
    assert_eq!(
        site.until_waiting("a", "Held", "until").await?["status"]["waiting"],
        held["status"]["waiting"]
    );

    let heir = site.bind(&tenant.volume.get().await?).await?;
    site.until_state("a", "Bound").await?;
    assert!(site.has_marker("a"));

    heir.volume.annotate("holystone.dev/undo-period", Some("2s")).await?;
    let left = jiff::Timestamp::now();
    heir.leave().await?;
    site.until_offered("a").await?;
    let started: jiff::Timestamp = text(&site.record("a", "Erased").await?["startedAt"]).parse()?;
    assert!(started.duration_since(left).as_secs() >= 2 && site.is_empty("a")?);
    Ok(())
}

pub async fn a_hold_outlasts_its_annotation_and_its_class(cluster: Cluster) -> Result<()> {
    let (site, _agent, tenant) = occupied(&cluster, "Delete").await?;
    site.annotate_class("undo-period", Some("24h")).await?;
    tenant.leave().await?;
    let says_retain =
        |it: &serde_json::Value| it["spec"]["persistentVolumeReclaimPolicy"] == "Retain";
    tenant.volume.until("to say Retain", says_retain).await?;
    let held = site.until_state("a", "Held").await?["status"]["waiting"].take();

    site.annotate_class("undo-period", None).await?;
    tenant.volume.until_event("UndoPeriodKept", "(24h)").await?;
    cluster.object("StorageClass", "", &site.class).delete().await?;
    site.disk("a").await?.patch(json!({ "status": { "waiting": null } })).await?;
    assert_eq!(site.until_waiting("a", "Held", "until").await?["status"]["waiting"], held);
    assert!(site.has_marker("a"));

    tenant.volume.annotate("holystone.dev/undo-period", Some("0s")).await?;
    site.record("a", "Erased").await.map(drop)
}

pub async fn a_policy_that_cannot_be_told_stops_destruction(cluster: Cluster) -> Result<()> {
    let (site, _agent, tenant) = occupied(&cluster, "Delete").await?;
    site.annotate_class("undo-period", Some("1mo")).await?;
    tenant.leave().await?;
    site.until_state("a", "Released").await?;
    site.until_waiting("a", "InvalidPolicy", "\"1mo\"").await?;
    cluster.object("StorageClass", "", &site.class).delete().await?;
    site.until_waiting("a", "NoStorageClass", "undo period").await?;
    assert!(site.has_marker("a"));
    holystone(&cluster, &["reclaim", &tenant.volume.name]).run().await?;
    site.record("a", "Erased").await?;
    cluster.create(manifests::class(&site.class, "Delete")).await?;
    site.until_offered("a").await?;
    assert!(site.is_empty("a")?);
    Ok(())
}

pub async fn recycling_keeps_the_volume(cluster: Cluster) -> Result<()> {
    let (site, _agent, tenant) = occupied(&cluster, "Retain").await?;
    site.annotate_class("reclaim", Some("Recycle")).await?;
    tenant
        .volume
        .until("to be enrolled", |volume| {
            volume["metadata"]["annotations"]["holystone.dev/enrolled"] == "true"
        })
        .await?;
    tenant.leave().await?;
    assert_eq!(site.until_offered("a").await?["metadata"]["uid"], tenant.volume_uid);
    assert!(site.is_empty("a")?);

    site.claim_and_write("a").await?.leave().await?;
    assert_eq!(site.until_offered("a").await?["metadata"]["uid"], tenant.volume_uid);
    assert!(site.is_empty("a")?, "the first release's success must not count for the second");
    Ok(())
}

pub async fn an_abandoned_volume_waits_for_a_person(cluster: Cluster) -> Result<()> {
    let (site, _agent, tenant) = occupied(&cluster, "Delete").await?;
    let disk = site.disk("a").await?;
    for object in [&tenant.volume, &disk] {
        object.annotate("holystone.dev/abandoned", Some("the node was gone")).await?;
    }
    tenant.leave().await?;
    site.until_waiting("a", "Abandoned", &tenant.claim.name).await?;
    assert!(site.has_marker("a"));
    site.decide("erase --yes", "a").await?;
    site.until_offered("a").await?;
    assert!(
        site.is_empty("a")?
            && disk.get().await?["metadata"]["annotations"]["holystone.dev/abandoned"].is_null()
    );
    Ok(())
}
