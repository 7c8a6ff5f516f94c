//! `reclaim`, the protection controllers, `restore` and `holystone reclaim` on real clusters.

#[path = "../common/mod.rs"]
mod common;
mod faults;
mod fences;
mod hand_back;
mod identities;
mod leftovers;
mod pending;
mod promises;
mod protection;
mod provisioner;
mod recycling;
mod restore;
mod retries;
mod running_pods;
mod support;
mod swap;

use holystone_lab::{Group, Options, Suite, tests};

use crate::support::Lab;

/// Holystone stands in for the stock protection, and the tests for the kubelet of a node that never ages.
fn without_kubelets() -> Options {
    Options::control_plane().controller_manager_flag(
        "--controllers=*,-pv-protection,-pvc-protection,-node-lifecycle-controller,-taint-eviction-controller",
    )
}

fn main() -> std::process::ExitCode {
    let nodes = tests!(
        Group::with_setup("nodes", Options::nodes(2), Lab::with_controller).concurrency(6),
        swap::a_pruned_namespace_gets_its_data_back_under_the_running_set,
        running_pods::a_force_deleted_writer_of_a_local_volume_is_waited_for,
        running_pods::a_force_deleted_writer_of_a_host_path_is_waited_for,
        running_pods::a_terminating_claim_is_rescued_under_its_pod,
        running_pods::a_stateful_sets_new_claim_is_left_alone,
        recycling::host_paths_are_emptied_at_once_each_on_its_own_node,
        recycling::local_volumes_of_every_native_policy_are_served,
        recycling::a_block_volume_is_zeroed,
        recycling::delete_erases_first_whichever_was_deleted_first,
        recycling::a_bare_mount_point_is_not_taken_for_an_erased_disk,
        recycling::a_failing_pod_fails_the_volume_until_it_is_asked_for_again,
        recycling::a_pod_that_cannot_mount_says_so_and_is_not_left_behind,
        restore::an_agents_disk_is_restored_and_reclaimed,
        identities::swapped_links_erase_nothing_until_they_are_put_right,
        identities::a_swapped_mount_or_folder_is_refused,
        identities::a_device_that_the_kubelet_formats_is_checked_before_it_is_mounted,
        identities::a_replaced_disk_is_erased_once_its_note_is_removed,
        identities::a_volume_with_no_note_spares_disks_that_are_known_or_in_use,
        identities::a_volume_that_is_already_bound_is_noted_under_its_running_pod,
        leftovers::a_partitioned_device_is_recycled,
        leftovers::a_roots_attributes_are_reset_whether_or_not_they_were_noted,
        fences::a_longer_undo_period_stops_a_running_pod,
        fences::a_recycler_pod_cannot_write_to_other_volumes_or_keep_them_busy,
    );
    let own_flags = tests!(
        Group::new("flags", Options::nodes(1)),
        fences::a_late_pod_and_one_with_a_wrong_kubelet_folder_erase_nothing,
    );
    let api = tests!(
        Group::with_setup("api", without_kubelets(), Lab::with_controller).concurrency(8),
        swap::a_swap_that_is_killed_after_any_write_is_finished_by_the_next,
        swap::an_interrupted_swap_gives_nothing_to_the_next_namespace,
        swap::of_two_swaps_in_a_namespace_the_later_gives_way,
        swap::a_damaged_note_holds_up_only_its_own_namespace,
        swap::newer_data_with_no_undo_period_is_held_all_the_same,
        swap::rebind_gives_a_remade_claim_its_volume_but_no_rival,
        restore::a_claim_comes_back_as_it_was_despite_rivals,
        restore::a_recreated_namespace_takes_a_yes,
        restore::one_of_several_releases_can_be_chosen,
        restore::a_restore_that_loses_the_race_fails_and_leaves_nothing,
        restore::an_interrupted_restore_is_finished_by_the_next,
        restore::the_commands_refuse_what_they_cannot_do,
        hand_back::a_provisioned_volume_is_held_restored_and_then_deleted,
        hand_back::a_volume_that_was_deleted_first_is_not_leaked,
        hand_back::an_admins_retain_saves_a_volume,
        promises::a_provisioned_volume_is_held_after_its_class_is_deleted,
        promises::a_recycled_volume_is_held_after_its_annotation_is_removed,
        retries::a_strangers_pod_is_not_believed,
        retries::a_refused_pod_is_shown_and_retried,
        retries::the_volume_is_not_offered_while_cleanup_fails,
        identities::inspections_take_turns_and_a_failed_one_is_reported,
        retries::a_dropped_watch_resumes,
        pending::a_free_volume_is_nudged_only_for_a_pod_that_waits_for_it,
        retries::network_volumes_get_a_pod_after_the_grace_period,
        protection::missing_finalizers_are_added,
        protection::a_bound_volume_and_a_used_claim_stay_until_they_are_free,
    );
    // Each starts controllers of its own.
    let faults = tests!(
        Group::with_setup("faults", without_kubelets(), Lab::new).concurrency(1),
        faults::a_dry_run_writes_nothing,
        faults::a_crash_after_every_write_loses_nothing,
        faults::a_second_replica_finishes_what_a_killed_leader_began,
        faults::the_controller_outlasts_outages_at_its_start_and_as_leader,
        faults::work_that_blocks_its_thread_keeps_the_lease,
        faults::a_pause_stops_a_running_erasure_until_resume,
        faults::a_hold_outlasts_its_namespace_and_the_controller,
        faults::deadlines_and_counts_survive_a_restart,
        protection::a_pod_that_the_cache_has_missed_keeps_its_claim,
        protection::deleted_claims_share_a_list_of_pods,
        faults::recyclers_are_bounded_and_lost_volumes_take_none,
    );
    let faults = faults.test_on_demand("two_thousand_deleted_claims_share_a_list_of_pods", |lab| {
        protection::share_a_list_of_pods(lab, 2000)
    });
    Suite::new().overlapping().group(nodes).group(api).group(faults).group(own_flags).run()
}
