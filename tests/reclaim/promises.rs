//! An undo period outlasts the class and the annotation that set it.

use anyhow::{Result, ensure};
use holystone_api::names;
use holystone_lab::eventually;
use serde_json::json;

use crate::common::{Handle, Objects, manifests, text};
use crate::hand_back::is_destroyed;
use crate::provisioner::{Provisioner, has_lost_finalizer};
use crate::support::{ERASED, Lab, Tenancy, native_policy, recycle};

async fn until_promised(volume: &Handle) -> Result<()> {
    let is_noted =
        |it: &serde_json::Value| it["metadata"]["annotations"][names::PROMISE].is_string();
    volume.until("to have its undo period noted", is_noted).await.map(drop)
}

/// The controller has seen the accident, and `restore --list` still gives the deadline of 24 hours.
async fn is_held_for_a_day(tenancy: &Tenancy) -> Result<()> {
    tenancy.volume.until_event("UndoPeriodKept", "(24h)").await?;
    let volume = tenancy.volume.get().await?;
    let release: serde_json::Value =
        serde_json::from_str(text(&volume["metadata"]["annotations"][names::RELEASE]))?;
    let released_at: jiff::Timestamp = text(&release["releasedAt"]).parse()?;
    let deadline = format!("{:.0}", released_at + jiff::SignedDuration::from_hours(24));
    tenancy.volume.until_event("Held", &deadline).await?;
    let listed = tenancy.restore(&["--list"]).run().await?;
    ensure!(listed.contains(&deadline) && native_policy(&volume) == "Retain", "{listed}");
    Ok(())
}

pub async fn a_provisioned_volume_is_held_after_its_class_is_deleted(lab: Lab) -> Result<()> {
    let cloud = Provisioner::new(&lab, "24h").await?;
    let test = async {
        let (bound, held) = (cloud.rent("bound").await?, cloud.rent("held").await?);
        held.volume.annotate(names::RECLAIM, Some("Delete")).await?;
        until_promised(&bound.volume).await?;
        held.hold().await?;
        cloud.class.delete().await?;
        bound.volume.until_event("UndoPeriodKept", "").await?;
        bound.hold().await?;
        for tenancy in [&bound, &held] {
            is_held_for_a_day(tenancy).await?;
            tenancy.volume.until("to be left alone by its provisioner", has_lost_finalizer).await?;
            ensure!(cloud.has_disk(tenancy));
        }
        bound.volume.annotate(names::UNDO_PERIOD, Some("0s")).await?;
        held.reclaim().await?;
        eventually("the deletion", async || is_destroyed(&cloud, &held).await).await
    };
    cloud.during(test).await
}

pub async fn a_recycled_volume_is_held_after_its_annotation_is_removed(lab: Lab) -> Result<()> {
    let volume = lab.volume("rollback", "Retain", recycle());
    let mut class = manifests::class(text(&volume["spec"]["storageClassName"]), "Retain");
    class["metadata"]["annotations"] = json!({ names::UNDO_PERIOD: "24h" });
    let class = lab.cluster.create(class).await?;
    let tenancy = lab.rent(volume).await?;
    tenancy.hold().await?;
    class.annotate(names::UNDO_PERIOD, None).await?;
    is_held_for_a_day(&tenancy).await?;
    ensure!(tenancy.temporary_claim.find().await?.is_none());

    class.annotate(names::UNDO_PERIOD, Some("0s")).await?;
    tenancy.end_pod(ERASED).await?;
    tenancy.until_recycled().await
}
