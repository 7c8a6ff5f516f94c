//! Another provisioner's volumes.

use anyhow::{Result, ensure};
use holystone_api::names;
use holystone_lab::eventually;
use serde_json::json;

use crate::common::has_finalizer;
use crate::provisioner::{Provisioner, has_lost_finalizer};
use crate::support::{Lab, Tenancy, native_policy};

pub async fn is_destroyed(cloud: &Provisioner, tenancy: &Tenancy) -> Result<()> {
    ensure!(!cloud.has_disk(tenancy), "the disk is still there");
    let left = cloud.volumes().await?;
    ensure!(left.is_empty(), "{left:?}");
    Ok(())
}

/// Deletes the claim, and waits until the provisioner has seen the volume released and let it be.
async fn hold(cloud: &Provisioner, tenancy: &Tenancy) -> Result<()> {
    tenancy.hold().await?;
    tenancy.volume.until("to lose the provisioner's finalizer", has_lost_finalizer).await?;
    ensure!(cloud.has_disk(tenancy));
    Ok(())
}

pub async fn a_provisioned_volume_is_held_restored_and_then_deleted(lab: Lab) -> Result<()> {
    let cloud = Provisioner::new(&lab, "1h").await?;
    let test = async {
        let tenancy = cloud.rent("data").await?;
        hold(&cloud, &tenancy).await?;
        tenancy.restore(&["data"]).run().await?;
        tenancy.is_bound_to("data").await?;
        ensure!(native_policy(&tenancy.volume.get().await?) == "Delete");
        hold(&cloud, &tenancy).await?;
        cloud.class.annotate(names::UNDO_PERIOD, Some("1s")).await?;
        eventually("the deletion", async || is_destroyed(&cloud, &tenancy).await).await
    };
    cloud.during(test).await
}

pub async fn a_volume_that_was_deleted_first_is_not_leaked(lab: Lab) -> Result<()> {
    let cloud = Provisioner::new(&lab, "1h").await?;
    let test = async {
        let tenancy = cloud.rent("data").await?;
        tenancy
            .volume
            .until("to be seen", |volume| has_finalizer(volume, names::RECLAIM_FINALIZER))
            .await?;
        tenancy.volume.delete().await?;
        hold(&cloud, &tenancy).await?;
        tenancy.reclaim().await?;
        eventually("the deletion", async || is_destroyed(&cloud, &tenancy).await).await
    };
    cloud.during(test).await
}

pub async fn an_admins_retain_saves_a_volume(lab: Lab) -> Result<()> {
    let cloud = Provisioner::new(&lab, "0s").await?;
    let test = async {
        let (saved, other) = (cloud.rent("saved").await?, cloud.rent("other").await?);
        saved
            .volume
            .patch(json!({ "spec": { "persistentVolumeReclaimPolicy": "Retain" } }))
            .await?;
        for tenancy in [&saved, &other] {
            tenancy.claim.until_guarded().await?;
            tenancy.claim.delete().await?;
            tenancy.claim.until_gone().await?;
        }
        other.volume.until_gone().await?;
        let volume = saved.volume.until_phase("Released").await?;
        ensure!(
            cloud.has_disk(&saved) && !cloud.has_disk(&other) && native_policy(&volume) == "Retain"
        );
        Ok(())
    };
    cloud.during(test).await
}
