//! The lab's guest itself.

use anyhow::{Result, ensure};
use holystone_lab::{Bus, GUEST_DEADLINE, Guest, MIB, eventually_within};

pub async fn commands_behave_as_on_the_host(guest: Guest) -> Result<()> {
    let script = r#"cat; echo "$1 $WORD"; echo trouble >&2; exit 7"#;
    let command = guest.command("sh").args(["-c", script, "sh", "it's $1"]).env("WORD", "a b");
    let output = command.stdin("input\n").output().await?;
    assert_eq!(
        (output.status.code(), &*output.stdout, &*output.stderr),
        (Some(7), "input\nit's $1 a b\n", "trouble\n")
    );

    let resident =
        guest.command("sh").args(["-c", "echo pid $$; exec sleep 3600"]).spawn("sleep")?;
    let line = resident.wait_for_log("pid ").await?;
    let is_gone = format!("! test -e /proc/{}", line.trim_start_matches("pid "));
    ensure!(guest.sh(&is_gone).await.is_err());
    drop(resident);
    eventually_within(GUEST_DEADLINE, "its end", async || guest.sh(&is_gone).await).await.map(drop)
}

pub async fn a_disk_outlasts_a_reboot_and_a_power_cut(guest: Guest) -> Result<()> {
    let disk = guest.disk(Bus::Nvme, 8 * MIB).await?;
    let mount = format!("mount {} /mnt", disk.device());
    let create = format!("mkfs.ext4 -q -O ^has_journal {}", disk.device());
    guest.sh(&format!("{create}; {mount}; touch /mnt/before-reboot")).await?;
    guest.reboot().await?;
    guest.sh(&mount).await?;
    guest.cut_power().await?;
    ensure!(guest.sh("true").await.is_err());
    guest.power_on().await?;
    let left = guest.sh(&format!("{mount}; ls /mnt; umount /mnt")).await?;
    assert_eq!(left, "before-reboot\nlost+found\n");
    Ok(())
}
