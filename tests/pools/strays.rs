//! Volumes, pools and nodes that are not where their objects say.

use anyhow::{Result, ensure};
use holystone_api::names::REPLACE_LOST_AFTER;
use holystone_lab::eventually;
use serde_json::{Value, json};

use crate::common::{Objects, has_finalizer, holystone, manifests, text};
use crate::site::{Served, Site, holds_secret, is_given_back};

fn is_in(state: &'static str) -> impl Fn(&Value) -> bool {
    move |disk| disk["status"]["state"] == state
}

pub async fn a_volume_with_no_object_is_quarantined_and_can_be_adopted(
    served: Served,
) -> Result<()> {
    let site = Site::new(&served, 64).await?;
    let content = [b"secret".as_slice(), &[0; (4 << 20) - 6]].concat();
    for name in ["pvc-1.block", "pvc-2.block", "pvc-3.block.new", "notes.txt"] {
        site.host.write(format!("{}/{name}", site.folder), &content)?;
    }
    let _agent = site.start().await?;
    let (kept, unwanted) = (site.disk_of("pvc-1").await?, site.disk_of("pvc-2").await?);
    kept.until("to be Quarantined", is_in("Quarantined")).await?;
    unwanted.until("to be Quarantined", is_in("Quarantined")).await?;

    let heir = format!("{}/heir", site.name);
    holystone(&site.cluster, &["disk", "adopt", "--yes", &kept.name, "--claim", &heir])
        .run()
        .await?;
    site.cluster.object("PersistentVolume", "", "pvc-1").until_phase("Available").await?;
    let heir = site
        .cluster
        .create(manifests::sized_claim(&site.name, "heir", &site.name, "1Mi", "Block"))
        .await?;
    assert_eq!(heir.until_phase("Bound").await?["spec"]["volumeName"], "pvc-1");
    holystone(&site.cluster, &["disk", "erase", "--yes", &unwanted.name]).run().await?;
    unwanted.until_gone().await?;
    let mut left = site.files()?;
    left.sort();
    assert_eq!(left, ["notes.txt", "pvc-1.block"]);
    assert!(holds_secret(&site.host.path(format!("{}/pvc-1.block", site.folder)))?);
    Ok(())
}

pub async fn an_unmounted_pool_is_not_an_empty_one(served: Served) -> Result<()> {
    let site = Site::new(&served, 64).await?;
    let agent = site.start().await?;
    let (_, disk, file) = site.tenant("data").await?;
    agent.terminate().await?;
    site.host.unmount(&site.folder).await?;
    let _agent = site.start().await?;
    disk.until("to be Missing", is_in("Missing")).await?;
    let refused = site.claim("next", "4Mi").await?;
    refused.until_event("ProvisioningFailed", "nothing is mounted at").await?;
    refused.until("to be given back", is_given_back).await?;
    assert!(site.files()?.is_empty());
    let status = holystone(&site.cluster, &["status", "--node", &site.name]).output().await?;
    ensure!(
        status.stdout.contains("nothing is mounted at") && !status.status.success(),
        "{status:?}"
    );

    site.host.mount(&site.disk, &site.folder).await?;
    disk.until("to be Bound", is_in("Bound")).await?;
    assert!(holds_secret(&file)?);
    Ok(())
}

pub async fn a_renamed_pool_keeps_its_volumes(served: Served) -> Result<()> {
    let site = Site::new(&served, 64).await?;
    let _agent = site.start().await?;
    let (claim, disk, _) = site.tenant("data").await?;
    site.config.set("pools", &format!("- {{name: renamed, hostDir: {}}}", site.folder))?;
    disk.until("to follow", |disk| {
        text(&disk["spec"]["path"]).starts_with("renamed/") && is_in("Bound")(disk)
    })
    .await?;
    site.pool().until_gone().await?;
    assert_eq!(site.own("LocalDisk").await?.len(), 1);
    claim.delete().await?;
    site.until_empty().await
}

pub async fn a_lost_nodes_claim_is_recovered(served: Served) -> Result<()> {
    let site = Site::new(&served, 64).await?;
    site.cluster
        .object("StorageClass", "", &site.name)
        .annotate(REPLACE_LOST_AFTER, Some("0s"))
        .await?;
    let agent = site.start().await?;
    let (claim, _, file) = site.tenant("data").await?;
    agent.terminate().await?;
    let waiting = site.claim("waiting", "4Mi").await?;
    site.disk_of(&waiting.uid().await?).await?;
    site.cluster.object("Node", "", &site.name).delete().await?;
    claim.until_gone().await?;
    waiting.until("to be given back", is_given_back).await?;
    assert!(holds_secret(&file)?);
    Ok(())
}

pub async fn handback_leaves_volumes_for_a_later_agent(served: Served) -> Result<()> {
    let site = Site::new(&served, 64).await?;
    let agent = site.start().await?;
    let (claim, _, file) = site.tenant("data").await?;
    agent.terminate().await?;
    let plan = holystone(&site.cluster, &["handback", "--yes", "--node", &site.name]).run().await?;
    ensure!(plan.contains("its data stays in its pool"), "{plan}");
    let volumes = site.own("PersistentVolume").await?;
    ensure!(
        volumes.len() == 1 && !has_finalizer(&volumes[0], "holystone.dev/erase"),
        "{}",
        json!(volumes)
    );
    assert!(holds_secret(&file)?);

    let _agent = site.start().await?;
    eventually("the finalizer to be back", async || {
        ensure!(has_finalizer(&site.own("PersistentVolume").await?[0], "holystone.dev/erase"));
        Ok(())
    })
    .await?;
    claim.delete().await?;
    site.until_empty().await
}
