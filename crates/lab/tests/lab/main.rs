//! The lab's own tests.
#![allow(clippy::panic)]

mod clean_up;
mod control_plane;
mod nodes;
mod proxy;
mod victim;
mod workloads;

use std::process::ExitCode;

use holystone_lab::{Group, Options, Suite};

/// Adds tests to a group under their functions' names.
macro_rules! tests {
    ($group:expr, $($module:ident::$test:ident),+ $(,)?) => {
        $group$(.test(stringify!($test), $module::$test))+
    };
}

fn main() -> ExitCode {
    if let Some(suite) = victim::suite_if_asked() {
        return suite.run();
    }
    let control_plane = tests!(
        Group::new("control_plane", Options::control_plane()).concurrency(1),
        control_plane::a_service_account_has_only_its_own_rights,
        control_plane::an_applied_crd_is_served_at_once,
        control_plane::a_process_can_be_followed_measured_and_ended,
        control_plane::a_wait_that_times_out_reports_the_last_error,
        proxy::a_write_stopped_before_is_never_applied,
        proxy::a_write_stopped_after_is_applied_and_blocks_the_next,
        proxy::rejections_end_after_their_count,
        proxy::a_watch_can_be_held_back_and_cut,
        control_plane::components_restart_and_the_data_stays,
        control_plane::a_failed_start_says_why_and_keeps_its_logs,
        clean_up::failures_are_contained_and_leave_only_logs,
    )
    .test_on_demand("helm_and_promtool_are_fetched", control_plane::helm_and_promtool_are_fetched);
    let nodes = tests!(
        Group::new("nodes", Options::nodes(1)).concurrency(8),
        clean_up::sigkill_leaves_nothing_and_spares_other_clusters,
        clean_up::ctrl_c_leaves_nothing,
        clean_up::without_privileges_a_test_is_skipped_or_fails_in_ci,
        nodes::pods_write_block_and_filesystem_volumes,
        nodes::a_daemon_set_has_credentials_and_sees_later_mounts,
        nodes::an_added_node_is_separate_registers_again_and_dies,
        nodes::a_privileged_job_reads_a_grown_disk,
        nodes::a_process_in_a_node_is_reachable_and_reaches_the_proxy,
    );
    Suite::new().group(control_plane).group(nodes).run()
}
