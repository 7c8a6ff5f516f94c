//! Arrays and volume groups that a tenant leaves on its disks.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use holystone_erase::{Control, Entry, deactivate, deactivation_command, inspect};
use holystone_lab::{Bus, Guest, GuestDisk, MIB};

use crate::{erased, holds_secret, write_secret};

const IN_GUEST: &str = "--deactivate";

/// In the guest, this binary calls the library for the disks that it is given.
pub fn deactivate_if_asked() -> Option<ExitCode> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let paths = words.strip_prefix(&[IN_GUEST.to_owned()])?;
    println!("{}", deactivate_first(paths).unwrap_or_else(|error| format!("{error:#}")));
    Some(ExitCode::SUCCESS)
}

fn deactivate_first(paths: &[String]) -> Result<String> {
    let mut identities = Vec::new();
    for path in paths {
        let Entry::Disk(disk) = inspect(Path::new(path))? else { bail!("{path} is no disk") };
        identities.push(disk.identity.id);
    }
    let disks: Vec<_> =
        paths.iter().map(Path::new).zip(identities.iter().map(|id| &**id)).collect();
    let (first, others) = disks.split_first().context("no disk")?;
    Ok(match deactivate(*first, others, &Control::default()) {
        Ok(()) => "done".to_owned(),
        Err(error) => {
            let command = deactivation_command(first.0)?.unwrap_or_default();
            format!("{:?}; run: {command}", error.kind())
        }
    })
}

/// `done`, or the kind of error and the command for an admin.
async fn try_to_deactivate(guest: &Guest, released: &[&GuestDisk]) -> Result<String> {
    let own = std::env::current_exe()?;
    let name = own.file_name().context("no name")?;
    if guest.command("which").arg(name).run().await.is_err() {
        guest.install(&own).await?;
    }
    let command = guest.command(name).arg(IN_GUEST).args(released.iter().map(|disk| disk.device()));
    Ok(command.run().await?.trim().to_owned())
}

async fn two_disks(guest: &Guest) -> Result<(GuestDisk, GuestDisk)> {
    tokio::try_join!(guest.disk(Bus::Scsi, 16 * MIB), guest.disk(Bus::Scsi, 16 * MIB))
}

async fn are_erased(guest: &Guest, disks: [&GuestDisk; 2]) -> Result<()> {
    for disk in disks {
        ensure!(holds_secret(disk)?, "deactivating has changed data");
        erased(guest, &disk.device()).await?;
        ensure!(!holds_secret(disk)?);
    }
    Ok(())
}

pub async fn an_array_is_stopped_only_with_all_of_its_disks(guest: Guest) -> Result<()> {
    let (first, second) = two_disks(&guest).await?;
    let create = "mdadm --create /dev/md7 --run --level=1 --assume-clean --raid-devices=2";
    let write = write_secret("/dev/md7", 1, 1);
    guest.sh(&format!("{create} {} {}; {write}", first.device(), second.device())).await?;
    assert_eq!(try_to_deactivate(&guest, &[&first]).await?, "InUse; run: mdadm --stop /dev/md7");

    guest.sh("udevadm settle").await?;
    assert_eq!(try_to_deactivate(&guest, &[&first, &second]).await?, "done");
    are_erased(&guest, [&first, &second]).await
}

pub async fn a_volume_group_is_deactivated_unless_it_is_open(guest: Guest) -> Result<()> {
    let (first, second) = two_disks(&guest).await?;
    let script = format!(
        "vgcreate left {a} {b}
        lvcreate --size 4M --name a left {a}; {}
        lvcreate --size 4M --name b left {b}; {}",
        write_secret("/dev/left/a", 1, 1),
        write_secret("/dev/left/b", 1, 1),
        a = first.device(),
        b = second.device(),
    );
    guest.sh(&script).await?;
    // The volume lies on this disk alone, but its group does not.
    let refusal = try_to_deactivate(&guest, &[&first]).await?;
    let command = refusal.strip_prefix("InUse; run: ").with_context(|| refusal.clone())?;
    guest.sh(&format!("{command}; test ! -e /dev/left/a; vgchange --activate y left")).await?;

    let reader = guest.command("sh").args(["-c", "exec </dev/left/a; echo open; exec sleep 3600"]);
    let reader = reader.spawn("reader")?;
    reader.wait_for_log("open").await?;
    assert_eq!(try_to_deactivate(&guest, &[&first, &second]).await?, refusal);
    drop(reader);
    let is_closed = "dmsetup info --columns --noheadings --options open left-a | grep -qx ' *0'";
    guest.sh(&format!("until {is_closed}; do sleep 0.5; done; udevadm settle")).await?;

    for released in [[&first, &second], [&second, &first]] {
        assert_eq!(try_to_deactivate(&guest, &released).await?, "done");
    }
    are_erased(&guest, [&first, &second]).await
}
