//! Arrays and volume groups that a tenant leaves on its disks.

use anyhow::{Context, Result, ensure};
use holystone_lab::{Bus, GuestDisk, MIB, Process};

use crate::agent::{BLOCK, Machine};
use crate::common::text;
use crate::site::{Site, Tenant};
use crate::{holds_secret, write_secret};

const ENTRIES: [&str; 2] = ["a", "b"];

struct Pair {
    site: Site,
    disks: Vec<GuestDisk>,
    tenants: Vec<Tenant>,
    _agent: Process,
}

impl Pair {
    /// Two bound disks, on which `script` has run with their devices as `$1` and `$2`.
    async fn used_by(machine: &Machine, script: &str) -> Result<Self> {
        let site = machine.site(&format!("{BLOCK}, newDisks: trust")).await?;
        let (agent, mut disks, mut tenants) = (machine.start_agent(&site)?, Vec::new(), Vec::new());
        for entry in ENTRIES {
            let disk = machine.guest.disk(Bus::Scsi, 16 * MIB).await?;
            machine.link(&site, entry, &disk.device()).await?;
            tenants.push(site.claim(entry).await?);
            disks.push(disk);
        }
        machine
            .guest
            .sh(&format!("set -- {} {}; {script}", disks[0].device(), disks[1].device()))
            .await?;
        Ok(Self { site, disks, tenants, _agent: agent })
    }

    /// The command that the disk names for an admin.
    async fn until_blocked(&self, entry: &str) -> Result<String> {
        let disk = self.site.until_waiting(entry, "InUseByNode", "run on the node").await?;
        ensure!(holds_secret(&self.disks[0])? && holds_secret(&self.disks[1])?);
        let message = text(&disk["status"]["waiting"]["message"]);
        Ok(message.rsplit_once(": ").context("no command")?.1.to_owned())
    }

    async fn until_erased(&self) -> Result<()> {
        for (entry, disk) in ENTRIES.into_iter().zip(&self.disks) {
            self.site.until_offered(entry).await?;
            ensure!(!holds_secret(disk)?);
        }
        Ok(())
    }
}

pub async fn an_array_is_stopped_once_all_of_its_disks_are_released(
    machine: Machine,
) -> Result<()> {
    let create = "mdadm --create /dev/md7 --run --level=1 --assume-clean --raid-devices=2 $1 $2";
    let pair =
        Pair::used_by(&machine, &format!("{create}; {}", write_secret("/dev/md7", 1, 1))).await?;
    pair.tenants[0].leave().await?;
    assert_eq!(pair.until_blocked("a").await?, "mdadm --stop /dev/md7");
    pair.tenants[1].leave().await?;
    pair.until_erased().await
}

pub async fn a_volume_group_is_deactivated_unless_it_is_open(machine: Machine) -> Result<()> {
    let script = format!(
        "vgcreate left $1 $2
        lvcreate --size 4M --name a left $1; {}
        lvcreate --size 4M --name b left $2; {}",
        write_secret("/dev/left/a", 1, 1),
        write_secret("/dev/left/b", 1, 1),
    );
    let (pair, guest) = (Pair::used_by(&machine, &script).await?, &machine.guest);
    // Its volume lies on this disk alone, but the group does not.
    pair.tenants[0].leave().await?;
    let command = pair.until_blocked("a").await?;
    let selected =
        guest.sh(&command.replace("vgchange --activate n", "vgs --noheadings -o name")).await?;
    assert_eq!(selected.trim(), "left");

    let open = "exec 3</dev/left/a 4</dev/left/b; echo open; exec sleep 3600";
    let reader = guest.command("sh").args(["-c", open]).spawn("reader")?;
    reader.wait_for_log("open").await?;
    pair.tenants[1].leave().await?;
    assert_eq!(pair.until_blocked("b").await?, command);
    drop(reader);
    pair.until_erased().await
}
