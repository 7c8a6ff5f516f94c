//! The agent on drives that fail, go away or change their names.

use anyhow::{Result, ensure};
use holystone_lab::{Bus, MIB, eventually};
use serde_json::json;

use crate::agent::{BLOCK, Machine};
use crate::common::text;
use crate::erased;

const TRUSTED: &str = "volumeMode: Block, newDisks: trust";

pub async fn an_nvme_warning_withdraws_a_free_disk_and_warns_a_claim(
    machine: Machine,
) -> Result<()> {
    let (site, guest) = (machine.site(TRUSTED).await?, &machine.guest);
    let disk = guest.disk(Bus::Nvme, 8 * MIB).await?;
    machine.link(&site, "a", &disk.device()).await?;
    let _agent = machine.start_agent(&site)?;
    let warn = async |bits: u8| {
        let path = format!("/machine/peripheral/{}", disk.serial());
        guest
            .monitor(
                "qom-set",
                json!({ "path": path, "property": "smart_critical_warning", "value": bits }),
            )
            .await
    };
    site.until_offered("a").await?;
    warn(0b100).await?;
    site.until_waiting("a", "DiskFailing", "is no longer reliable").await?;
    assert!(site.on_offer("a").await?.is_none());

    warn(0).await?;
    let tenant = site.claim("a").await?;
    warn(0b1).await?;
    tenant.claim.until_event("DiskFailing", "too few spare blocks").await?;
    let (metrics, class, name) =
        (machine.metrics(&site).await?, &site.class, site.disk("a").await?.name);
    let own = format!(r#"{{class="{class}",disk="{name}"}}"#);
    for series in [
        format!(r#"holystone_unhealthy_disks{{class="{class}",reason="DiskFailing"}} 1"#),
        // QEMU reports 323 K.
        format!("holystone_disk_temperature_celsius{own} 50"),
        format!("holystone_disk_wear_ratio{own} 0"),
        format!("holystone_disk_media_errors{own} 0"),
    ] {
        ensure!(metrics.contains(&series), "{series} is not in {metrics}");
    }
    Ok(())
}

pub async fn a_mounted_disk_that_is_unplugged_or_offline_is_withdrawn(
    machine: Machine,
) -> Result<()> {
    let (site, guest) = (machine.site("").await?, &machine.guest);
    let (unplugged, offline) =
        (guest.disk(Bus::Nvme, 16 * MIB).await?, guest.disk(Bus::Scsi, 16 * MIB).await?);
    for (entry, disk) in [("unplugged", &unplugged), ("offline", &offline)] {
        guest
            .sh(&format!(
                "mkfs.ext4 -q {0}; mkdir {1}; mount {0} {1}",
                disk.device(),
                site.path(entry)
            ))
            .await?;
    }
    let _agent = machine.start_agent(&site)?;
    site.until_offered("unplugged").await?;
    site.until_offered("offline").await?;

    guest.unplug(&unplugged).await?;
    let state = format!("/sys/block/$(basename $(readlink {}))/device/state", offline.device());
    guest.sh(&format!("echo offline >{state}")).await?;
    site.until_waiting("unplugged", "DiskMissing", "mounted from is gone").await?;
    site.until_waiting("offline", "DiskFailing", "is offline").await?;
    eventually("both to be withdrawn", async || {
        let _: () = ensure!(
            site.on_offer("unplugged").await?.or(site.on_offer("offline").await?).is_none()
        );
        Ok(())
    })
    .await?;
    let unmount = format!("echo running >{state}; umount --lazy {}/*", site.folder);
    guest.sh(&unmount).await.map(drop)
}

pub async fn an_encrypted_disk_is_known_under_another_mapping_name(machine: Machine) -> Result<()> {
    let (site, guest) = (machine.site(TRUSTED).await?, &machine.guest);
    let (luks, plain, other) = (
        guest.disk(Bus::Scsi, 16 * MIB).await?,
        guest.disk(Bus::Scsi, 8 * MIB).await?,
        guest.disk(Bus::Scsi, 8 * MIB).await?,
    );
    let open_luks = format!("cryptsetup open --key-file /run/key {}", luks.device());
    let open_plain =
        "cryptsetup open --key-file /run/key --type plain --cipher aes-xts-plain64 --key-size 256";
    let script = format!(
        "head -c 32 /dev/urandom >/run/key
        cryptsetup luksFormat -q --type luks1 --pbkdf-force-iterations 1000 {} /run/key
        {open_luks} luks; {open_plain} {} plain",
        luks.device(),
        plain.device()
    );
    guest.sh(&script).await?;
    machine.link(&site, "luks", "/dev/mapper/luks").await?;
    machine.link(&site, "plain", "/dev/mapper/plain").await?;
    let _agent = machine.start_agent(&site)?;
    let (tenant, _other) = (site.claim("luks").await?, site.claim("plain").await?);

    let close = "udevadm settle; for name in luks plain; do until cryptsetup close $name; do sleep 0.5; done; done";
    guest
        .sh(&format!("{close}; {open_luks} renamed; {open_plain} {} plain", other.device()))
        .await?;
    site.until_waiting("plain", "DiskMissing", "another disk is there").await?;
    site.until_waiting("luks", "DiskMissing", "the same disk is at \"/dev/dm-").await?;
    machine.link(&site, "luks", "/dev/mapper/renamed").await?;
    site.until_state("luks", "Bound").await?;
    tenant.leave().await?;
    site.record("luks", "Erased").await?;
    assert_eq!(site.disks().await?.len(), 2);
    Ok(())
}

pub async fn two_devices_with_one_wwid_are_weak_and_get_one_volume(machine: Machine) -> Result<()> {
    let (site, guest) = (machine.site(BLOCK).await?, &machine.guest);
    let script = "modprobe scsi_debug dev_size_mb=8 vpd_use_hostno=0 add_host=2; udevadm settle
        ls /sys/bus/pseudo/drivers/scsi_debug/adapter*/host*/target*/*/block | grep '^sd'";
    let names = guest.sh(script).await?;
    let devices: Vec<_> = names.lines().map(|name| format!("/dev/{name}")).collect();
    let identities =
        (erased(guest, &devices[0]).await?.identity, erased(guest, &devices[1]).await?.identity);
    ensure!(identities.0 != identities.1 && !identities.0.strong, "{identities:?}");

    machine.link(&site, "a", &devices[0]).await?;
    machine.link(&site, "b", &devices[1]).await?;
    let _agent = machine.start_agent(&site)?;
    site.node().until_event("DiskDiscovery", "b\" is skipped: it shares storage with").await?;
    let volume = site.until_offered("a").await?;
    ensure!(
        text(&volume["metadata"]["annotations"]["holystone.dev/disk-identity"])
            .contains(r#""weak":true"#)
    );
    assert_eq!(site.volumes().await?.len(), 1);
    Ok(())
}
