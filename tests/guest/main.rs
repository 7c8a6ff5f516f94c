//! What only a real kernel shows: NVMe, SCSI, LVM, md, udev, reboots and power cuts.
//!
//! The tests that are added `on_demand` are slow under emulation, and run by `cargo guest-tests`.

mod agent;
mod campaign;
#[path = "../install/chart.rs"]
mod chart;
mod chart_cycle;
mod chart_pools;
#[path = "../common/mod.rs"]
mod common;
mod drives;
mod erasing;
mod keys;
mod machine;
mod moves;
mod nvme;
mod pool_site;
mod pools;
mod selectors;
#[path = "../agent/site.rs"]
mod site;
mod stacks;
#[path = "../pools/tenant.rs"]
mod tenant;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use holystone_erase::Outcome;
use holystone_lab::{
    Cluster, GUEST_DEADLINE, Group, Guest, GuestDisk, GuestOptions, Options, Suite, tests,
};

use crate::agent::Machine;

const SECRET: &[u8] = b"the last tenant's secret";

fn main() -> ExitCode {
    let options = Options::control_plane().with_guests();
    let bare = Group::with_setup("bare", options, start).timeout(3 * GUEST_DEADLINE).concurrency(1);
    let bare = tests!(
        bare,
        machine::commands_behave_as_on_the_host,
        erasing::each_kind_of_disk_is_erased_and_known_again_after_unplugging,
        erasing::a_thin_volume_gives_its_blocks_back,
        erasing::a_device_that_drops_writes_fails_the_check,
        erasing::udevs_probe_is_waited_for,
        stacks::an_array_is_stopped_once_all_of_its_disks_are_released,
        drives::an_nvme_warning_withdraws_a_free_disk_and_warns_a_claim,
        nvme::the_agent_formats_a_released_drive,
        pools::a_volume_group_gives_only_zeroed_space_and_spares_other_volumes,
    )
    .test_on_demand("pools::a_volume_with_a_snapshot_waits", pools::a_volume_with_a_snapshot_waits)
    .test_on_demand(
        "pools::blank_disks_join_a_volume_group",
        pools::blank_disks_join_a_volume_group,
    )
    .test_on_demand(
        "campaign::power_cuts_lose_and_leak_nothing",
        campaign::power_cuts_lose_and_leak_nothing,
    )
    .test_on_demand(
        "keys::a_power_cut_at_each_step_loses_and_leaves_nothing",
        keys::a_power_cut_at_each_step_loses_and_leaves_nothing,
    )
    .test_on_demand(
        "nvme::what_lacks_the_command_or_is_part_of_a_drive_is_refused",
        |machine: Machine| {
            nvme::what_lacks_the_command_or_is_part_of_a_drive_is_refused(machine.guest)
        },
    )
    .test_on_demand(
        "stacks::a_volume_group_is_deactivated_unless_it_is_open",
        stacks::a_volume_group_is_deactivated_unless_it_is_open,
    )
    .test_on_demand(
        "drives::a_mounted_disk_that_is_unplugged_or_offline_is_withdrawn",
        drives::a_mounted_disk_that_is_unplugged_or_offline_is_withdrawn,
    )
    .test_on_demand(
        "drives::an_encrypted_disk_is_known_under_another_mapping_name",
        drives::an_encrypted_disk_is_known_under_another_mapping_name,
    )
    .test_on_demand(
        "drives::two_devices_with_one_wwid_are_weak_and_get_one_volume",
        drives::two_devices_with_one_wwid_are_weak_and_get_one_volume,
    )
    .test_on_demand("erasing::a_full_thin_pool_is_no_obstacle", |machine: Machine| {
        erasing::a_full_thin_pool_is_no_obstacle(machine.guest)
    })
    .test_on_demand(
        "selectors::blank_drives_are_selected_by_model_and_size",
        selectors::blank_drives_are_selected_by_model_and_size,
    )
    .test_on_demand(
        "selectors::a_taken_drive_outlasts_a_reboot_and_a_new_name",
        selectors::a_taken_drive_outlasts_a_reboot_and_a_new_name,
    )
    .test_on_demand("machine::a_disk_outlasts_a_reboot_and_a_power_cut", |machine: Machine| {
        machine::a_disk_outlasts_a_reboot_and_a_power_cut(machine.guest)
    });
    Suite::new().group(bare).group(chart_cycle::group()).group(moves::group()).run()
}

async fn start(cluster: Cluster) -> Result<Machine> {
    common::install_crds(&cluster).await?;
    let guest = cluster.add_guest(GuestOptions::named("bare")).await?;
    guest.install(common::binary()).await?;
    Ok(Machine { cluster, guest })
}

/// Runs `holystone erase` in the guest, with these words.
async fn erase(guest: &Guest, words: &str) -> Result<Outcome> {
    let erase = guest.command("holystone").args(["erase", "--yes", "--output=json"]);
    let output = erase.args(words.split(' ')).output().await?;
    ensure!(!output.stdout.is_empty(), "{output:?}");
    Ok(serde_json::from_str(&output.stdout)?)
}

async fn erased(guest: &Guest, words: &str) -> Result<holystone_erase::Report> {
    match erase(guest, words).await? {
        Outcome::Erased(report) => Ok(report),
        Outcome::Failed(failure) => anyhow::bail!("erase {words}: {failure:?}"),
    }
}

/// Looks behind the guest's back, at every byte.
fn holds_secret(disk: &GuestDisk) -> Result<bool> {
    let bytes = std::fs::read(disk.backing_file())?;
    let blocks = bytes.chunks(4096).filter(|block| *block != [0; 4096]);
    Ok(blocks.flat_map(|block| block.windows(SECRET.len())).any(|window| window == SECRET))
}

/// A command that writes this many mebibytes of the secret to a device, from mebibyte `start` on.
fn write_secret(device: &str, start: u64, count: u64) -> String {
    let secret = String::from_utf8_lossy(SECRET);
    format!(
        r#"yes "{secret}" | dd of={device} bs=1M seek={start} count={count} iflag=fullblock oflag=direct status=none"#
    )
}
