//! `holystone erase` on devices that behave unlike a loop device.

use anyhow::{Result, bail, ensure};
use holystone_erase::{ErrorKind, Outcome};
use holystone_lab::{Bus, Guest, GuestDisk, MIB};

use crate::{SECRET, erase, erased, holds_secret, write_secret};

pub async fn each_kind_of_disk_is_erased_and_known_again_after_unplugging(
    guest: Guest,
) -> Result<()> {
    for bus in [Bus::Nvme, Bus::Scsi, Bus::Virtio] {
        let disk = guest.disk(bus, 8 * MIB).await?;
        disk.write_at(5 * MIB, SECRET)?;
        let identity = erased(&guest, &disk.device()).await?.identity;
        ensure!(identity.strong && !holds_secret(&disk)?, "{bus:?}: {identity:?}");

        guest.unplug(&disk).await?;
        disk.write_at(5 * MIB, SECRET)?;
        guest.plug(&disk).await?;
        let report = erased(&guest, &format!("{} --method=discard", disk.device())).await?;
        ensure!(report.identity == identity && !holds_secret(&disk)?, "{bus:?}: {report:?}");
    }
    Ok(())
}

/// A group of that name with a 48 MiB pool, and in it two volumes of 256 MiB: `tenant` and `other`.
///
/// The pool does not zero the chunks that it hands out, so what is only discarded can be read again.
async fn thin_pool(guest: &Guest, group: &str) -> Result<GuestDisk> {
    let disk = guest.disk(Bus::Scsi, 64 * MIB).await?;
    let options = "--monitor n --poolmetadataspare n --zero n --discards nopassdown";
    let script = format!(
        "vgcreate {group} {}
        lvcreate --type thin-pool --size 48M {options} --name pool {group}
        lvcreate --monitor n --type thin --virtualsize 256M --name tenant --thinpool pool {group}
        lvcreate --monitor n --type thin --virtualsize 256M --name other --thinpool pool {group}",
        disk.device()
    );
    guest.sh(&script).await?;
    Ok(disk)
}

/// How much of the pool the volume takes.
async fn mapped_bytes(guest: &Guest, volume: &str) -> Result<u64> {
    let status = guest.sh(&format!("dmsetup status {volume}")).await?;
    let ["0", _, "thin", sectors, ..] = status.split(' ').collect::<Vec<_>>()[..] else {
        bail!("{status}");
    };
    Ok(sectors.parse::<u64>()? * 512)
}

pub async fn a_thin_volume_gives_its_blocks_back(guest: Guest) -> Result<()> {
    let (disk, volume) = (thin_pool(&guest, "thin").await?, "/dev/thin/tenant");
    guest.sh(&[write_secret(volume, 3, 2), write_secret(volume, 255, 1)].join("\n")).await?;
    ensure!(holds_secret(&disk)? && mapped_bytes(&guest, volume).await? == 3 * MIB);
    let report = erased(&guest, volume).await?;
    ensure!(!holds_secret(&disk)? && mapped_bytes(&guest, volume).await? == 0, "{report:?}");
    guest.sh(&write_secret("/dev/thin/other", 0, 1)).await.map(drop)
}

pub async fn a_full_thin_pool_is_no_obstacle(guest: Guest) -> Result<()> {
    let (disk, volume) = (thin_pool(&guest, "filled").await?, "/dev/filled/tenant");
    for method in ["zero", "discard", "shred:1"] {
        guest.sh(&write_secret(volume, 100, 48)).await?;
        assert_eq!(mapped_bytes(&guest, volume).await?, 48 * MIB);
        erased(&guest, &format!("{volume} --method={method}")).await?;
        ensure!(!holds_secret(&disk)? && mapped_bytes(&guest, volume).await? == 0, "{method}");
    }
    Ok(())
}

pub async fn a_device_that_drops_writes_fails_the_check(guest: Guest) -> Result<()> {
    let disk = guest.disk(Bus::Scsi, 64 * MIB).await?;
    // So little that samples are unlikely to find it.
    disk.write_at(33 * MIB, SECRET)?;
    let table = format!("0 {} flakey {} 0 0 1000 1 drop_writes", 64 * MIB / 512, disk.device());
    guest.sh(&format!("dmsetup create liar --table '{table}'")).await?;
    for options in ["--no-offload", "--method=discard"] {
        let outcome = erase(&guest, &format!("/dev/mapper/liar {options}")).await?;
        let is_caught =
            matches!(&outcome, Outcome::Failed(it) if it.kind == ErrorKind::VerificationFailed);
        ensure!(is_caught, "{options}: {outcome:?}");
    }
    Ok(())
}

pub async fn udevs_probe_is_waited_for(guest: Guest) -> Result<()> {
    let disk = guest.disk(Bus::Scsi, 8 * MIB).await?;
    disk.write_at(MIB, SECRET)?;
    // A slow probe: it ends three seconds after the eraser has opened the disk.
    let script = format!(
        r#"cat >/run/probe <<'PROBE'
#!/bin/sh
mkdir /run/probing || exit 0
until ls -l /proc/$(pidof -s holystone)/fd | grep -q "$DEVNAME"; do sleep 0.5; done
sleep 3
PROBE
        mkdir -p /run/udev/rules.d
        echo 'ENV{{ID_SERIAL_SHORT}}=="{}", PROGRAM="/bin/sh /run/probe"' >/run/udev/rules.d/99-slow.rules
        udevadm control --reload
        udevadm trigger {device}
        until test -d /run/probing; do sleep 0.5; done
        ! flock --nonblock {device} true"#,
        disk.serial(),
        device = disk.device()
    );
    guest.sh(&script).await?;
    erased(&guest, &disk.device()).await?;
    ensure!(!holds_secret(&disk)?);
    Ok(())
}
