//! A drive's own erase. QEMU has Format, and no Sanitize.

use anyhow::{Result, ensure};
use holystone_erase::Outcome;
use holystone_lab::{Bus, Guest, MIB};

use crate::agent::{BLOCK, Machine};
use crate::common::text;
use crate::{SECRET, erase, holds_secret, write_secret};

pub async fn the_agent_formats_a_released_drive(machine: Machine) -> Result<()> {
    let (site, guest) = (machine.site(BLOCK).await?, &machine.guest);
    let disk = guest.disk(Bus::Nvme, 8 * MIB).await?;
    // Sectors of 4 KiB, which must stay.
    guest.sh(&format!("nvme format --force --lbaf=4 {}", disk.device())).await?;
    machine.link(&site, "a", &disk.device()).await?;
    site.annotate_class("erase-method", Some("nvme-format")).await?;
    let _agent = machine.start_agent(&site)?;
    let tenant = site.claim("a").await?;
    guest.sh(&write_secret(&disk.device(), 0, 8)).await?;
    ensure!(holds_secret(&disk)?);
    tenant.leave().await?;
    let record = site.record("a", "Erased").await?;
    let said = ["method", "level", "model", "serial"].map(|field| text(&record[field]));
    assert_eq!(said, ["nvme-format", "Sanitized", "QEMU NVMe Ctrl", disk.serial()]);
    ensure!(!holds_secret(&disk)?);
    site.until_offered("a").await?;
    assert_eq!(guest.sh(&format!("blockdev --getss {}", disk.device())).await?.trim(), "4096");
    Ok(())
}

pub async fn what_lacks_the_command_or_is_part_of_a_drive_is_refused(guest: Guest) -> Result<()> {
    let (nvme, scsi) =
        (guest.disk(Bus::Nvme, 8 * MIB).await?, guest.disk(Bus::Scsi, 8 * MIB).await?);
    let partition = format!("{}-part1", nvme.device());
    guest
        .sh(&format!(
            "echo 2048,8192 | sfdisk --quiet --lock {}; udevadm wait {partition}",
            nvme.device()
        ))
        .await?;
    for disk in [&nvme, &scsi] {
        disk.write_at(2 * MIB, SECRET)?;
    }
    for (device, method, words) in [
        (nvme.device(), "nvme-sanitize", "has no Sanitize command"),
        (partition, "nvme-format", "is a partition"),
        (scsi.device(), "nvme-format", "is not an NVMe namespace"),
    ] {
        let outcome = erase(&guest, &format!("{device} --method={method}")).await?;
        ensure!(
            matches!(&outcome, Outcome::Failed(it) if it.message.contains(words) && !it.destroyed),
            "{outcome:?}"
        );
    }
    ensure!(holds_secret(&nvme)? && holds_secret(&scsi)?);
    let outcome = erase(&guest, &format!("{} --method=nvme-format", nvme.device())).await?;
    ensure!(matches!(outcome, Outcome::Erased(_)) && !holds_secret(&nvme)?, "{outcome:?}");
    Ok(())
}
