//! Pools in volume groups.

use anyhow::{Result, ensure};
use holystone_lab::{Bus, MIB};
use serde_json::json;

use crate::agent::Machine;
use crate::common::{Objects, text};
use crate::pool_site::PoolSite;
use crate::{holds_secret, write_secret};

pub async fn a_volume_group_gives_only_zeroed_space_and_spares_other_volumes(
    machine: Machine,
) -> Result<()> {
    let Machine { cluster, guest } = &machine;
    let site = PoolSite::new(cluster, guest, "volumeGroup: NAME", json!({})).await?;
    let (disk, group) = (guest.disk(Bus::Nvme, 32 * MIB).await?, &site.name);
    let device = disk.device();
    // All seven extents are dirty. Somebody else's volume has one, under a name that could be Holystone's.
    let other = format!("/dev/{group}/pvc-other.block");
    let prepare = format!(
        "{}; vgcreate -q {group} {device}; lvcreate -qy -l 1 -n pvc-other.block {group}; echo theirs >{other}",
        write_secret(&device, 1, 31)
    );
    guest.sh(&prepare).await?;
    let _agent = site.start().await?;

    let tenant = site.tenant("7Mi", "Block").await?;
    let volume = tenant.volume().await?;
    let path = format!("/dev/{group}/{}", text(&volume["spec"]["csi"]["volumeHandle"]));
    let count_data = format!(
        "blockdev --getsize64 {path}; dd if={path} bs=1M iflag=direct status=none | tr -d '\\0' | wc -c"
    );
    assert_eq!(guest.sh(&count_data).await?, "8388608\n0\n");
    guest.sh(&write_secret(&path, 0, 1)).await?;

    tenant
        .claim
        .patch(json!({ "spec": { "resources": { "requests": { "storage": "24Mi" } } } }))
        .await?;
    let handle = cluster.object("PersistentVolume", "", text(&volume["metadata"]["name"]));
    tenant
        .until(&handle, "to have grown", |volume| volume["spec"]["capacity"]["storage"] == "24Mi")
        .await?;
    assert_eq!(guest.sh(&count_data).await?, "25165824\n1048576\n");

    tenant.claim.delete().await?;
    tenant.until_erased(&volume).await?;
    let left = guest.sh(&format!("lvs --noheadings -o lv_name {group}; head -n 1 {other}")).await?;
    ensure!(left.split_whitespace().eq(["pvc-other.block", "theirs"]), "{left}");
    // What is left of the dirt lies in that volume, and after the last extent.
    guest
        .sh(&format!(
            "blkdiscard -fz {other}; vgremove -qy {group}; blkdiscard -fz -o 29M {device}"
        ))
        .await?;
    assert!(!holds_secret(&disk)?);
    Ok(())
}

pub async fn a_volume_with_a_snapshot_waits(machine: Machine) -> Result<()> {
    let Machine { cluster, guest } = &machine;
    let site = PoolSite::new(cluster, guest, "volumeGroup: NAME", json!({})).await?;
    let (disk, group) = (guest.disk(Bus::Nvme, 32 * MIB).await?, &site.name);
    guest.sh(&format!("vgcreate -q {group} {}", disk.device())).await?;
    let _agent = site.start().await?;
    let tenant = site.tenant("7Mi", "Block").await?;
    let volume = tenant.volume().await?;
    let path = format!("/dev/{group}/{}", text(&volume["spec"]["csi"]["volumeHandle"]));
    guest
        .sh(&format!("echo data >{path}; lvcreate -q --monitor n -s -l 1 -n backup {path}"))
        .await?;

    tenant.claim.delete().await?;
    let handle = cluster.object("PersistentVolume", "", text(&volume["metadata"]["name"]));
    handle.until_event("VolumeFailedDelete", &format!("the snapshot {group}/backup")).await?;
    assert_eq!(guest.sh(&format!("head -qn 1 {path} /dev/{group}/backup")).await?, "data\ndata\n");
    guest.sh(&format!("lvremove -qy {group}/backup")).await?;
    tenant.until_erased(&volume).await.map(drop)
}

pub async fn blank_disks_join_a_volume_group(machine: Machine) -> Result<()> {
    let Machine { cluster, guest } = &machine;
    let store = "volumeGroup: NAME, devices: {minSize: 25Mi, maxSize: 25Mi}";
    let site = PoolSite::new(cluster, guest, store, json!({})).await?;
    let (_first, dirty) =
        (guest.disk(Bus::Nvme, 25 * MIB).await?, guest.disk(Bus::Scsi, 25 * MIB).await?);
    guest.sh(&write_secret(&dirty.device(), 10, 1)).await?;
    let _agent = site.start().await?;
    let pool = cluster.object("LocalPool", "", &format!("{0}.{0}", site.name));
    assert_eq!(pool.get().await?["status"]["size"], "24Mi");

    let _second = guest.disk(Bus::Scsi, 25 * MIB).await?;
    pool.until("to have both disks", |pool| pool["status"]["size"] == "48Mi").await?;
    site.tenant("40Mi", "Block").await?.volume().await?;
    cluster.object("Node", "", &site.name).until_event("DevicePassedOver", "data").await?;
    assert!(holds_secret(&dirty)?);
    Ok(())
}
