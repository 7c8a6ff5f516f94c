//! Disks that look alike, or are not where they were.

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Filesystem, MIB, eventually};

use crate::devices::BLOCK;
use crate::site::{MARKERS, Site, mark, markers_left};

pub async fn a_copied_filesystem_is_a_disk_of_its_own(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "").await?;
    let (host, original, copy) =
        (site.host()?, cluster.disk(32 * MIB).await?, cluster.disk(32 * MIB).await?);
    original.format(Filesystem::Ext4).await?;
    copy.write_at(0, &original.read_at(0, 32 << 20)?)?;
    let mount = async |entries: [&str; 2]| {
        host.mount(&original, site.path(entries[0])).await?;
        host.mount(&copy, site.path(entries[1])).await
    };
    mount(["a", "b"]).await?;
    let agent = site.start()?;
    let (leaving, _staying) = (site.claim_and_write("a").await?, site.claim_and_write("b").await?);
    assert_eq!(site.disk("a").await?.get().await?["spec"]["identity"]["weak"], true);

    // As after a reboot with an fstab that goes by the kernel's names.
    agent.terminate().await?;
    site.unmount("a").await?;
    site.unmount("b").await?;
    mount(["b", "a"]).await?;
    leaving.leave().await?;
    let _agent = site.start()?;
    site.until_waiting("a", "DiskMissing", &format!("the same disk is at {:?}", site.path("b")))
        .await?;
    assert!(site.has_marker("a") && site.has_marker("b"));
    Ok(())
}

pub async fn a_disk_that_two_nodes_share_gets_one_volume(cluster: Cluster) -> Result<()> {
    let (first, second) = (
        Site::new(&cluster, BLOCK).await?,
        Site::new(&cluster, &format!("{BLOCK}, newDisks: erase")).await?,
    );
    let disk = first.add_device("a", 16 * MIB).await?;
    let _first = first.start()?;
    let _tenant = first.claim("a").await?;
    mark(&disk)?;

    second.host()?.link(&disk, second.path("a")).await?;
    let _second = second.start()?;
    second.until_waiting("a", "KnownElsewhere", &first.node_name).await?;
    second.decide("erase --yes", "a").await?;
    second.decide("adopt --yes", "a").await?;
    assert!(second.volumes().await?.is_empty() && markers_left(&disk)? == MARKERS);

    // As where every machine has a disk with one serial number.
    second.annotate_class("node-local-ids", Some("true")).await?;
    second.until_offered("a").await.map(drop)
}

pub async fn two_installations_do_not_publish_a_disk_and_its_partition(
    cluster: Cluster,
) -> Result<()> {
    let first = Site::new(&cluster, BLOCK).await?;
    let (host, disk) = (first.host()?, cluster.disk(32 * MIB).await?);
    let second = Site::on(
        &cluster,
        &first.node_name,
        Some(host.clone()),
        &format!("{BLOCK}, newDisks: erase"),
        "Delete",
    )
    .await?;
    let whole = disk.device().display();
    host.sh(&format!("addpart {whole} 1 2048 32768; ln -s {whole}p1 {}", first.path("part")))
        .await?;
    let _first = first.start()?;
    let _tenant = first.claim("part").await?;
    mark(&disk)?;
    host.link(&disk, second.path("whole")).await?;
    let _second = second.start()?;
    second.until_waiting("whole", "SharedStorage", "another installation").await?;
    assert_eq!(markers_left(&disk)?, MARKERS);
    host.sh(&format!("rm {}; delpart {whole} 1", first.path("part"))).await.map(drop)
}

pub async fn a_link_that_would_mislead_a_pod_is_blocked(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, BLOCK).await?;
    let (a, b) = (site.add_device("a", 16 * MIB).await?, site.add_device("b", 16 * MIB).await?);
    let agent = site.start()?;
    let tenants = [site.claim("a").await?, site.claim("b").await?];
    site.disk("a").await?.until_event("UnstableLink", "/dev/disk/by-id").await?;
    agent.terminate().await?;
    let host = site.host()?;
    host.link(&b, site.path("a")).await?;
    host.link(&a, site.path("b")).await?;

    let _agent = site.start()?;
    for (entry, tenant) in ["a", "b"].into_iter().zip(&tenants) {
        tenant.claim.until_event("DiskMissing", "the link is blocked").await?;
        host.sh(&format!("test -L {0} && test ! -e {0}", site.path(entry))).await?;
        let disk = site.disk(entry).await?.get().await?;
        ensure!(disk["metadata"]["annotations"]["holystone.dev/found-at"].is_string(), "{disk}");
        assert!(site.decide("identify --yes", entry).await.is_err(), "it is another LocalDisk's");
    }
    for (entry, disk) in [("a", &a), ("b", &b)] {
        host.link(disk, site.path(entry)).await?;
        site.until_state(entry, "Bound").await?;
        host.sh(&format!("test -b {}", site.path(entry))).await?;
    }
    Ok(())
}

pub async fn an_admin_can_say_that_another_disk_is_the_known_one(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, &format!("{BLOCK}, newDisks: erase")).await?;
    let (host, old) = (site.host()?, site.add_device("a", 16 * MIB).await?);
    let _agent = site.start()?;
    let tenant = site.claim("a").await?;
    assert!(site.decide("identify --yes", "a").await.is_err(), "nothing has changed");
    let copy = site.add_device("a", 16 * MIB).await?;
    mark(&old).and(mark(&copy))?;
    site.until_waiting("a", "DiskMissing", "holystone disk identify").await?;
    assert!(site.decide("identify", "a").await.is_err(), "it must ask first");

    site.decide("identify --yes", "a").await?;
    site.disk("a").await?.until("to be fine", |disk| disk["status"]["waiting"].is_null()).await?;
    eventually("its link to work", async || host.sh(&format!("test -b {}", site.path("a"))).await)
        .await?;
    tenant.leave().await?;
    site.until_offered("a").await?;
    assert_eq!(
        (markers_left(&old)?, markers_left(&copy)?, site.disks().await?.len()),
        (MARKERS, 0, 1)
    );

    // The first disk is a stranger now, but not a new one.
    host.link(&old, site.path("back")).await?;
    site.until_state("back", "Quarantined").await?;
    assert_eq!(markers_left(&old)?, MARKERS);
    Ok(())
}
