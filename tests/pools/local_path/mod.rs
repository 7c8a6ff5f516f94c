//! Holystone in place of local-path-provisioner.

mod k3s;
mod setting;
mod switch;

use holystone_lab::{Group, Options, Suite, tests};

pub fn add_to(suite: Suite) -> Suite {
    let chart =
        Group::with_setup("local_path_chart", Options::nodes(1), k3s::install).concurrency(6);
    let chart = tests!(
        chart,
        k3s::a_new_folder_is_held_restored_and_erased,
        k3s::a_host_path_volume_is_taken_over_and_not_erased_under_its_pod,
        k3s::a_pattern_gives_no_claim_old_data_or_a_way_out,
        k3s::a_pv_outside_the_base_or_with_a_shared_folder_is_not_erased,
        k3s::a_retained_folder_outlasts_its_pv_and_can_be_adopted,
        k3s::a_lost_nodes_claim_is_recovered,
    );
    // A pause and a handback concern the whole cluster.
    let alone = Group::with_setup("local_path", Options::nodes(1), switch::prepare).concurrency(1);
    let alone = tests!(
        alone,
        switch::a_claim_that_is_deleted_at_any_stage_leaks_nothing,
        switch::scripts_run_and_teardown_finds_the_folder_erased,
        switch::an_unmounted_base_is_not_an_erased_volume,
        switch::there_and_back,
    );
    let (name, test) =
        ("there_and_back_with_the_real_binary", switch::there_and_back_with_the_real_binary);
    let alone = match std::env::var_os(switch::BINARY) {
        Some(_) => alone.test(name, test),
        None => {
            alone.test_on_demand(&format!("{name}_is_skipped_without_{}", switch::BINARY), test)
        }
    };
    suite.group(alone).group(chart)
}
