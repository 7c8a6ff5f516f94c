//! `move` and `drain`, with the chart and its image on real nodes.

#[path = "../install/chart.rs"]
mod chart;
#[path = "../common/mod.rs"]
mod common;
mod faults;
mod postgres;
mod site;
mod stores;

use std::process::ExitCode;
use std::time::Duration;

use holystone_lab::{Group, Options, Suite, tests};

fn main() -> ExitCode {
    let group = Group::with_setup("chart", Options::nodes(2), site::install)
        .timeout(Duration::from_secs(600));
    let group = tests!(
        group,
        stores::a_mounted_disk_keeps_every_attribute,
        stores::block_volumes_move_together_into_a_pool,
        stores::a_deployments_folder_moves_within_its_budget,
        stores::what_cannot_be_moved_is_refused,
        postgres::keeps_every_commit_in_each_store,
        faults::a_cancelled_move_erases_its_copy_and_admits_no_stranger,
        faults::a_move_that_is_cancelled_late_gives_the_claim_back,
    )
    .test_alone(
        "faults::a_crash_after_each_write_loses_nothing",
        faults::a_crash_after_each_write_loses_nothing,
    );
    let drain = Group::with_setup("drain", Options::nodes(2), site::install)
        .test("empties_a_node", stores::a_drain_empties_a_node);
    Suite::new().group(group).group(drain).run()
}
