//! The faults that a filesystem on a loop device can be given. The guest's tests have those of drives.

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Filesystem, MIB, Process};
use serde_json::json;

use crate::common::{Objects, holystone, text};
use crate::site::Site;

/// Each a name, a command that causes it at `$1`, and the reason and words with which the disk then waits.
const FAULTS: [(&str, &str, &str, &str); 5] = [
    ("read-only", "mount -o remount,ro $1", "DiskFailing", "mounted read-only"),
    ("full", "! cat /dev/zero >$1/fill; sync -f $1", "DiskFull", "is full"),
    (
        "errors",
        "echo test >/sys/fs/ext4/$(basename $(findmnt -no SOURCE $1))/trigger_fs_error",
        "DiskFailing",
        "needs fsck",
    ),
    ("shut-down", "xfs_io -x -c shutdown $1", "DiskFailing", "has shut down"),
    ("xfs", "xfs_io -x -c shutdown $1", "DiskUnreadable", "Input/output error"),
];

async fn start_with_faults(site: &Site, is_claimed: bool) -> Result<Process> {
    let xfs = site.cluster.disk(320 * MIB).await?;
    xfs.format(Filesystem::Xfs).await?;
    site.host()?.mount(&xfs, site.path("xfs")).await?;
    for (entry, ..) in FAULTS.iter().filter(|(entry, ..)| *entry != "xfs") {
        site.add_mount(entry).await?;
    }
    let agent = site.command().arg("-discovery-period=200ms").spawn("agent")?;
    for (entry, cause, ..) in FAULTS {
        site.until_offered(entry).await?;
        if is_claimed {
            site.claim(entry).await?;
        }
        site.host()?.sh(&format!("set -- {}; {cause}", site.path(entry))).await?;
    }
    Ok(agent)
}

pub async fn a_failing_free_disk_is_withdrawn_until_it_is_mended(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "").await?;
    let _agent = start_with_faults(&site, false).await?;
    for (entry, _, reason, words) in FAULTS {
        match entry {
            "full" => site.until_state(entry, "Quarantined").await?,
            _ => site.until_waiting(entry, reason, words).await?,
        };
        let volume = site.disk(entry).await?.get().await?["status"]["persistentVolume"].take();
        let volume = cluster.object("PersistentVolume", "", text(&volume));
        volume.until("to be withdrawn", |volume| volume["spec"]["claimRef"].is_object()).await?;
    }
    site.host()?.remount(site.path("read-only"), "rw").await?;
    site.until_offered("read-only").await.map(drop)
}

pub async fn a_failing_bound_disk_warns_its_claim_and_shows_in_status(
    cluster: Cluster,
) -> Result<()> {
    let site = Site::new(&cluster, "").await?;
    let _agent = start_with_faults(&site, true).await?;
    for (entry, _, reason, words) in FAULTS {
        let disk = site.until_waiting(entry, reason, words).await?;
        assert_eq!(disk["status"]["state"], "Bound");
        let name = text(&disk["status"]["claim"]["name"]);
        let claim = cluster.object("PersistentVolumeClaim", &site.namespace, name);
        claim.until_event(reason, words).await?;
    }
    // Or the commands would put it all down to the node.
    let ready = json!({ "conditions": [{ "type": "Ready", "status": "True" }] });
    site.node().patch_status(ready).await?;
    let status = holystone(&cluster, &["status", "--class", &site.class]).output().await?;
    ensure!(
        !status.status.success() && FAULTS.iter().all(|(.., words)| status.stdout.contains(words)),
        "{status:?}"
    );
    Ok(())
}
