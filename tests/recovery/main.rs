//! `recovery`, `unstick`, `growth` and `holystone replace` on real clusters.
#![allow(clippy::panic)]

mod agent_disk;
#[path = "../common/mod.rs"]
mod common;
mod faults;
mod growth;
mod guards;
mod lost;
mod node_cleanup;
mod replace;
mod retirement;
mod scene;
mod stage;
mod unstick;

use std::process::ExitCode;

use holystone_lab::{Group, Options, Suite, tests};

use crate::stage::{SetController, Stage};

fn main() -> ExitCode {
    // The nodes have no kubelets, and stay as Ready as a test says. Each test runs its own controller.
    let options = Options::control_plane()
        .controller_manager_flag("--controllers=*,-node-lifecycle-controller")
        .controller_manager_flag(stage::QUICK_BINDER);
    let with_crds = async |cluster| common::install_crds(&cluster).await.map(|()| cluster);
    let control_plane = tests!(
        Group::with_setup("control_plane", options, with_crds).concurrency(1),
        guards::too_many_lost_nodes_wait_for_a_person,
        faults::a_crash_after_every_write_changes_nothing,
        faults::a_node_that_returns_midway_keeps_its_claim,
        faults::a_node_that_the_cache_has_not_seen_is_not_lost,
        faults::a_replacement_ends_when_its_pods_node_returns,
        faults::a_set_that_was_made_anew_is_not_judged_by_the_old_one,
        guards::a_dry_run_writes_nothing_and_a_pause_holds_back,
        guards::the_second_lost_replica_waits_for_the_first,
        node_cleanup::only_what_is_on_a_deleted_node_is_cleaned_up,
        node_cleanup::nothing_goes_while_nodes_cannot_be_listed,
        node_cleanup::the_volumes_of_many_deleted_nodes_are_retired_with_records,
        retirement::gone_nodes_and_disks_leave_nothing_once_their_class_opts_in,
        growth::refusals_are_given_on_the_set,
        growth::claims_keep_pace_with_pods_and_a_copied_mark_deletes_none,
        replace::a_note_written_by_hand_deletes_nothing,
        replace::the_controller_finishes_what_an_admin_began,
        replace::bad_requests_are_refused_and_change_nothing,
    );
    let suite = Suite::new().overlapping().group(control_plane);
    suite
        .group(on_real_nodes("stock", SetController::Stock))
        .group(on_real_nodes("holystone", SetController::Holystone))
        .run()
}

fn on_real_nodes(name: &str, controller: SetController) -> Group<Stage> {
    tests!(
        Group::with_setup(name, controller.options(), move |cluster| Stage::start(
            cluster, controller
        ))
        .concurrency(7),
        lost::a_replica_of_a_deleted_node_runs_again,
        lost::a_swapped_disk_is_replaced_and_quarantined_on_its_return,
        lost::a_pod_on_the_wrong_node_is_made_anew_with_its_claim,
        replace::one_replica_moves_within_its_budget_and_its_data_is_held,
        unstick::a_reverted_rollout_heals,
        growth::claims_grow_in_place_and_later_ones_get_disks_that_fit,
        lost::nodes_that_vanish_together_return_with_their_data,
    )
}
