//! `devices` on a class, among emulated drives. Each test has sizes of its own, since the guest keeps other tests' disks.

use anyhow::{Context, Result, ensure};
use holystone_lab::{Bus, GuestDisk, MIB, eventually};

use crate::agent::Machine;
use crate::site::Site;
use crate::{holds_secret, write_secret};

fn selecting(devices: &str) -> String {
    format!("volumeMode: Block, devices: {{{devices}}}")
}

impl Machine {
    async fn kernel_name(&self, device: &str) -> Result<String> {
        Ok(self.guest.sh(&format!("realpath {device}")).await?.trim().to_owned())
    }

    async fn until_taken(&self, site: &Site, disk: &GuestDisk) -> Result<String> {
        let script = format!(
            r#"cd {}; for it in *; do if [ "$it" -ef {} ]; then echo "$it"; readlink "$it"; fi; done"#,
            site.folder,
            disk.device()
        );
        let link = async || {
            let found = self.guest.sh(&script).await?;
            let (entry, target) = found.split_once('\n').context("there is none")?;
            ensure!(target.starts_with("/dev/disk/by-id/"), "{found}");
            Ok(entry.to_owned())
        };
        eventually(&format!("a link to {}", disk.device()), link).await
    }

    async fn until_passed_over(&self, site: &Site, device: &str, why: &str) -> Result<()> {
        let name = format!("{} ", self.kernel_name(device).await?);
        eventually(&format!("{device} to be passed over: {why}"), async || {
            let said = site.node().events("DevicePassedOver").await?;
            ensure!(said.iter().any(|it| it.starts_with(&name) && it.contains(why)), "{said:?}");
            Ok(())
        })
        .await
    }
}

pub async fn blank_drives_are_selected_by_model_and_size(machine: Machine) -> Result<()> {
    let guest = &machine.guest;
    let new = async |bus| guest.disk(bus, 21 * MIB).await;
    let (nvme, scsi, virtio) =
        (new(Bus::Nvme).await?, new(Bus::Scsi).await?, new(Bus::Virtio).await?);
    let (partitioned, dirty, read_only) =
        (new(Bus::Scsi).await?, new(Bus::Nvme).await?, new(Bus::Scsi).await?);
    let _larger = guest.disk(Bus::Scsi, 22 * MIB).await?;
    // An MBR with one partition, of 2048 sectors from sector 2048 on.
    partitioned.write_at(446, &[0, 0, 0, 0, 0x83, 0, 0, 0, 0, 8, 0, 0, 0, 8, 0, 0])?;
    partitioned.write_at(510, &[0x55, 0xaa])?;
    let script = format!(
        "udevadm settle; blockdev --flushbufs --rereadpt {}; blockdev --setro {}; {}",
        partitioned.device(),
        read_only.device(),
        write_secret(&dirty.device(), 10, 1)
    );
    guest.sh(&script).await?;

    let size = "minSize: 21Mi, maxSize: 21Mi";
    let site = machine.site(&selecting(&format!("model: 'qemu*', {size}"))).await?;
    let _agent = machine.start_agent(&site)?;
    for disk in [&nvme, &scsi] {
        site.until_offered(&machine.until_taken(&site, disk).await?).await?;
    }
    machine.until_passed_over(&site, &partitioned.device(), "it has partitions").await?;
    machine.until_passed_over(&site, &dirty.device(), "it holds data").await?;
    machine.until_passed_over(&site, &read_only.device(), "it is read-only").await?;
    assert_eq!(site.disks().await?.len(), 2);

    // A virtio disk has no model, and the system is on one.
    let root = machine.kernel_name("$(findmnt --noheadings --output SOURCE /)").await?;
    site.configure(&selecting(&format!("path: [{root}, {}]", virtio.device())))?;
    site.until_offered(&machine.until_taken(&site, &virtio).await?).await?;
    machine.until_passed_over(&site, &root, "it is mounted").await?;
    assert_eq!(site.disks().await?.len(), 3);
    assert!(holds_secret(&dirty)?);
    Ok(())
}

pub async fn a_taken_drive_outlasts_a_reboot_and_a_new_name(machine: Machine) -> Result<()> {
    let guest = &machine.guest;
    let site = machine.site(&selecting("minSize: 23Mi, maxSize: 23Mi")).await?;
    let disk = guest.disk(Bus::Scsi, 23 * MIB).await?;
    let agent = machine.start_agent(&site)?;
    let entry = machine.until_taken(&site, &disk).await?;
    let tenant = site.claim(&entry).await?;
    let path = site.path(&entry);
    guest.sh(&format!("mkfs.ext4 -q {path}; {}", write_secret(&path, 20, 1))).await?;

    let old_name = machine.kernel_name(&path).await?;
    guest.unplug(&disk).await?;
    site.until_state(&entry, "Missing").await?;
    let other = guest.disk(Bus::Scsi, 23 * MIB).await?;
    guest.plug(&disk).await?;
    assert_eq!(machine.kernel_name(&other.device()).await?, old_name);
    assert_eq!(machine.until_taken(&site, &disk).await?, entry);
    site.until_offered(&machine.until_taken(&site, &other).await?).await?;

    // The folder is in /run, so the links are lost.
    agent.kill().await?;
    guest.reboot().await?;
    guest.sh(&format!("mkdir {}", site.folder)).await?;
    let _agent = machine.start_agent(&site)?;
    assert_eq!(machine.until_taken(&site, &disk).await?, entry);
    site.until_state(&entry, "Bound").await?;
    assert!(holds_secret(&disk)?);

    tenant.leave().await?;
    site.record(&entry, "Erased").await?;
    assert!(!holds_secret(&disk)?);
    assert_eq!(site.disks().await?.len(), 2);
    Ok(())
}
