//! Filesystems on loop devices.

use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Filesystem, MIB, eventually, free_port};

use crate::common::text;
use crate::site::Site;

pub async fn strays_are_explained_once_and_harm_nothing(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "").await?;
    let host = site.host()?;
    host.sh(&format!("cd {}; mkdir lost+found plain; touch notes.txt; mkfifo pipe; ln -s gone dangling; ln -s plain link", site.folder)).await?;
    let port = free_port()?;
    let agent = site.command().arg(format!("-listen-address=127.0.0.1:{port}")).spawn("agent")?;
    agent.wait_for_log("notes.txt").await?;
    // Its mount point is there first, so only the change of the mount table can reveal this disk.
    site.add_folder("real disk")?;
    agent.wait_for_log("real disk").await?;
    site.add_mount("real disk").await?;

    site.claim("real disk").await?.leave().await?;
    site.until_offered("real disk").await?;
    assert!(site.is_empty("real disk")?, "lost+found is not put back");
    assert_eq!((site.volumes().await?.len(), site.disks().await?.len()), (1, 1));
    assert_eq!(host.http_get(port, "/ready").await?.status, 200);
    let log = agent.log();
    for stray in ["lost+found", "plain", "notes.txt", "pipe", "dangling", "link"] {
        assert_eq!(log.matches(&format!("/{stray}\" is skipped: ")).count(), 1, "{stray} in {log}");
    }
    Ok(())
}

pub async fn an_empty_mount_point_is_not_a_wiped_disk(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "").await?;
    let host = site.host()?;
    let (left, removed) = (site.add_mount("left").await?, site.add_mount("removed").await?);
    let agent = site.start()?;
    let tenants = [site.claim_and_write("left").await?, site.claim_and_write("removed").await?];
    // The hard case: a bare mount point looks like a plain folder.
    site.configure("allowPlainFolders: yes")?;
    agent.wait_for_log("reloaded").await?;
    for (entry, tenant) in ["left", "removed"].into_iter().zip(&tenants) {
        site.unmount(entry).await?;
        tenant.claim.until_event("DiskMissing", "nothing is mounted there").await?;
        tenant.leave().await?;
        tenant.volume.until_phase("Released").await?;
    }
    std::fs::remove_dir(site.file("removed"))?;
    site.until_waiting("removed", "DiskMissing", "it does not exist").await?;
    assert!(site.disks().await?.len() == 2 && site.records("left", "Erased").await?.is_empty());

    host.mount(&left, site.path("left")).await?;
    site.until_offered("left").await?;
    assert!(site.is_empty("left")?);

    site.decide("forget --yes", "removed").await?;
    tenants[1].volume.until_gone().await?;
    assert_eq!(site.record("removed", "NotErased").await?["claim"]["uid"], tenants[1].claim_uid);
    site.configure("")?;
    eventually("the second reload", async || {
        let _: () = ensure!(agent.log().matches("reloaded").count() == 2);
        Ok(())
    })
    .await?;
    host.mount(&removed, site.path("removed")).await?;
    site.until_state("removed", "Quarantined").await?;
    assert!(site.has_marker("removed"));
    Ok(())
}

pub async fn an_unbound_volume_is_withdrawn_and_a_bound_one_warned(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "").await?;
    let unmounted = site.add_mount("unmounted").await?;
    site.add_mount("unconfigured").await?;
    site.add_mount("bound").await?;
    let agent = site.start()?;
    let tenant = site.claim_and_write("bound").await?;
    site.until_offered("unmounted").await?;
    site.until_offered("unconfigured").await?;

    // As after a boot that failed to mount them.
    agent.kill().await?;
    site.unmount("unmounted").await?;
    site.unmount("bound").await?;
    site.configure("namePattern: 'unm*,bound'")?;
    let _agent = site.start()?;
    site.until_waiting("unconfigured", "NotConfigured", "no longer covers").await?;
    site.until_state("unmounted", "Missing").await?;
    tenant.volume.until_event("DiskMissing", "nothing is mounted there").await?;
    eventually("only the bound PV to be left", async || {
        let volumes = site.volumes().await?;
        let _: () = ensure!(
            volumes.len() == 1 && volumes[0]["metadata"]["uid"] == tenant.volume_uid,
            "{volumes:?}"
        );
        Ok(())
    })
    .await?;
    site.host()?.mount(&unmounted, site.path("unmounted")).await?;
    site.until_offered("unmounted").await.map(drop)
}

pub async fn a_nested_mount_stops_the_erasure(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "").await?;
    site.add_mount("a").await?;
    let _agent = site.start()?;
    let tenant = site.claim_and_write("a").await?;
    site.add_mount("a/backup").await?;
    site.write_marker("a/backup")?;
    tenant.leave().await?;
    tenant.volume.until_event("VolumeFailedDelete", "a/backup").await?;
    site.disk("a")
        .await?
        .until("to try again", |disk| {
            disk["status"]["erasure"]["failure"]["count"].as_u64() > Some(1)
        })
        .await?;
    assert!(site.has_marker("a/backup") && site.on_offer("a").await?.is_none());
    assert!(text(&site.record("a", "Failed").await?["message"]).contains("unmount it first"));

    site.unmount("a/backup").await?;
    site.until_offered("a").await?;
    assert!(site.is_empty("a")?);
    Ok(())
}

pub async fn another_filesystem_at_the_path_is_not_the_disk(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "").await?;
    site.add_mount("a").await?;
    let _agent = site.start()?;
    let tenant = site.claim_and_write("a").await?;
    let first = site.disk("a").await?;
    site.unmount("a").await?;
    site.add_mount("a").await?;
    site.write_marker("a")?;
    tenant.claim.until_event("DiskMissing", "another disk is there").await?;
    assert!(site.decide("forget --yes", "a").await.is_err(), "its claim is still there");
    tenant.leave().await?;
    tenant.volume.until_phase("Released").await?;
    assert!(site.disks().await?.len() == 1 && first.get().await?["status"]["state"] == "Missing");

    site.decide("forget --yes", "a").await?;
    site.until_state("a", "Quarantined").await?;
    assert!(site.has_marker("a") && first.find().await?.is_none());
    Ok(())
}

pub async fn bind_mounts_of_one_filesystem_get_a_warning(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "").await?;
    let (host, shared) = (site.host()?, format!("{}-shared", site.folder));
    let disk = cluster.disk(32 * MIB).await?;
    disk.format(Filesystem::Ext4).await?;
    host.mount(&disk, &shared).await?;
    for (source, entry) in [("1", "a"), ("2", "b"), ("3", "c")] {
        host.bind_mount(format!("{shared}/{source}"), site.path(entry)).await?;
    }
    let _agent = site.start()?;
    site.node().until_event("DiskDiscovery", "3 disks share one filesystem").await?;
    let (leaving, _staying) = (site.claim_and_write("a").await?, site.claim_and_write("b").await?);
    leaving.leave().await?;
    site.until_offered("a").await?;
    assert!(site.is_empty("a")? && site.has_marker("b"));

    host.bind_mount(&shared, site.path("whole")).await?;
    site.node().until_event("DiskDiscovery", "whole\" is skipped: it shares storage with").await?;
    assert_eq!(site.disks().await?.len(), 3);
    Ok(())
}

pub async fn a_full_volume_is_emptied_and_its_root_put_back(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "").await?;
    site.add_mount("a").await?;
    let (host, root) = (site.host()?, site.path("a"));
    host.sh(&format!("chown 26:26 {root}; chmod 750 {root}")).await?;
    let _agent = site.start()?;
    let tenant = site.claim("a").await?;
    rustix::fs::setxattr(site.file("a"), "user.secret", b"x", rustix::fs::XattrFlags::empty())?;
    host.sh(&format!(
        "cd {root}; ! cat /dev/zero >fill; chattr +i fill; chown 1000:2000 .; chmod 2777 ."
    ))
    .await?;
    tenant.leave().await?;
    site.until_offered("a").await?;
    let now = std::fs::metadata(site.file("a"))?;
    assert_eq!(
        (now.uid(), now.gid(), now.mode() & 0o7777, site.is_empty("a")?),
        (26, 26, 0o750, true)
    );
    assert_eq!(rustix::fs::listxattr(site.file("a"), &mut [0u8; 256][..])?, 0);
    Ok(())
}

pub async fn the_device_under_an_absent_mount_is_no_new_disk(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "newDisks: erase").await?;
    let disk = site.add_mount("mount").await?;
    site.host()?.link(&disk, site.path("device")).await?;
    let agent = site.start()?;
    site.claim_and_write("mount").await?;
    agent.kill().await?;
    site.unmount("mount").await?;
    let agent = site.start()?;
    agent.wait_for_log("device\" is skipped: it shares storage with").await?;
    site.host()?.mount(&disk, site.path("mount")).await?;
    assert!(site.disks().await?.len() == 1 && site.has_marker("mount"));
    Ok(())
}
