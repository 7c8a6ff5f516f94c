//! A disk that any `LocalDisk` knows is never treated as new.

use anyhow::Result;
use holystone_lab::Cluster;
use serde_json::json;

use crate::common::{Objects, manifests};
use crate::publishing::PLAIN;
use crate::site::Site;

async fn rejoin(cluster: &Cluster, new_disks: &str) -> Result<()> {
    let mut site = Site::new(cluster, &format!("{PLAIN}, newDisks: {new_disks}")).await?;
    site.add_folder("a")?;
    let agent = site.start()?;
    site.claim_and_write("a").await?;
    agent.terminate().await?;

    let old_name = std::mem::replace(&mut site.node_name, cluster.unique_name("renamed"));
    cluster.create(manifests::node(&site.node_name)).await?;
    let _agent = site.start()?;
    site.until_state("a", "Quarantined").await?;
    site.disk("a").await?.until_event("DiskKnown", &old_name).await?;
    assert!(site.has_marker("a") && site.volumes().await?.is_empty());
    Ok(())
}

pub async fn a_node_that_rejoins_under_a_new_name_keeps_its_data(cluster: Cluster) -> Result<()> {
    tokio::try_join!(rejoin(&cluster, "erase"), rejoin(&cluster, "trust")).map(drop)
}

pub async fn a_forgotten_disk_that_returns_is_not_trusted(cluster: Cluster) -> Result<()> {
    let mut site = Site::new(&cluster, "newDisks: trust").await?;
    // A folder of the machine's own filesystem may have only a weak identity.
    site.add_mount("a").await?;
    let agent = site.start()?;
    let tenant = site.claim_and_write("a").await?;
    agent.terminate().await?;
    tenant.leave().await?;
    tenant.volume.until_phase("Released").await?;
    site.node().delete().await?;
    site.decide("forget --yes", "a").await?;

    site.node_name = cluster.unique_name("renamed");
    cluster.create(manifests::node(&site.node_name)).await?;
    let _agent = site.start()?;
    site.until_state("a", "Quarantined").await?;
    assert!(site.has_marker("a") && site.volumes().await?.is_empty());
    Ok(())
}

/// Helm does not upgrade CRDs.
pub async fn a_rejoined_node_is_also_recognised_under_an_earlier_crd(
    cluster: Cluster,
) -> Result<()> {
    let patch = r#"[{"op": "remove", "path": "/spec/versions/0/selectableFields"}]"#;
    let crd = "crd/localdisks.holystone.dev";
    cluster.kubectl(["patch", crd, "--type=json", "-p", patch]).await?;
    rejoin(&cluster, "erase").await
}

/// A `LocalDisk` that cannot be decoded would keep other tests' agents from looking their disks up.
pub async fn a_local_disk_that_cannot_be_read_is_not_taken_for_absent(
    cluster: Cluster,
) -> Result<()> {
    let site = Site::new(&cluster, &format!("{PLAIN}, newDisks: erase")).await?;
    site.add_folder("old")?;
    let agent = site.start()?;
    site.claim_and_write("old").await?;
    agent.terminate().await?;

    let failure = json!({ "message": "", "count": 1u64 << 40, "retryAt": "2026-01-01T00:00:00Z" });
    let erasure = json!({ "method": "", "startedAt": "2026-01-01T00:00:00Z", "failure": failure });
    let unreadable = site.disk("old").await?;
    unreadable.patch(json!({ "status": { "erasure": erasure } })).await?;
    // The same data under a new identity, as after a reboot.
    site.add_folder("new")?;
    std::fs::rename(site.file("old/marker"), site.file("new/marker"))?;
    std::fs::remove_dir(site.file("old"))?;
    let _agent = site.start()?;
    site.node().until_event("DiskDiscovery", "no new disk is taken").await?;
    assert_eq!(site.disks().await?.len(), 1);

    unreadable.patch(json!({ "status": { "erasure": null } })).await?;
    site.until_state("new", "Quarantined").await?;
    assert!(site.has_marker("new"));
    Ok(())
}
