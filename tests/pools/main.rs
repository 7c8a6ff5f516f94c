//! Pools of files, with real kubelets and loop devices. Volume groups and encryption need a guest: see `tests/guest`.

#[path = "../install/chart.rs"]
mod chart;
#[path = "../common/mod.rs"]
mod common;
mod local_path;
mod placement;
mod pods;
mod site;
mod strays;
mod tenant;

use std::process::ExitCode;

use holystone_lab::{Group, Options, Suite, tests};

fn main() -> ExitCode {
    let chart = Group::with_setup("chart", Options::nodes(1), pods::install).concurrency(6);
    let chart = tests!(
        chart,
        pods::a_deleted_volume_is_held_restored_and_erased,
        pods::a_block_tenant_keeps_its_space_and_finds_nothing_of_the_last,
        pods::xfs_grows_in_use,
        pods::a_claim_that_waits_for_held_space_says_so,
        pods::an_ephemeral_volume_has_no_undo_period,
        pods::a_running_pod_outlasts_the_agent_and_a_reader_cannot_write,
    );
    let agents =
        Group::with_setup("agents", Options::nodes(1), site::start_controller).concurrency(6);
    let agents = tests!(
        agents,
        placement::a_burst_never_overbooks_a_pool,
        placement::a_pods_claims_are_admitted_together,
        placement::what_a_pool_cannot_serve_is_refused_with_the_cause,
        placement::a_claim_that_is_deleted_at_any_write_leaks_nothing,
        placement::growth_waits_for_room_and_can_be_lowered,
        placement::a_volume_that_cannot_be_made_says_why_and_goes_with_its_claim,
        strays::a_volume_with_no_object_is_quarantined_and_can_be_adopted,
        strays::an_unmounted_pool_is_not_an_empty_one,
        strays::a_renamed_pool_keeps_its_volumes,
        strays::a_lost_nodes_claim_is_recovered,
        strays::handback_leaves_volumes_for_a_later_agent,
    );
    local_path::add_to(Suite::new().overlapping().group(chart).group(agents)).run()
}
