//! The StatefulSet controller on real clusters.

#[path = "../common/mod.rs"]
mod common;

mod claims;
mod differential;
mod faults;
mod fixture;
mod kubectl;
mod pods;
mod real_pods;
mod staleness;
mod takeover;

use std::time::Duration;

use holystone_lab::{Group, Options, Suite, tests};

use crate::fixture::{Operated, WITHOUT_STOCK, slim_control_plane};

fn main() -> std::process::ExitCode {
    let options = slim_control_plane(false)
        .api_server_flag("--feature-gates=MaxUnavailableStatefulSet=true")
        .api_server_flag("--enable-admission-plugins=OwnerReferencesPermissionEnforcement");
    // One controller, with nothing but the shipped role, serves all of these.
    let api = tests!(
        Group::with_setup("api", options, Operated::start),
        // These start clusters of their own, and come first because they take longest.
        takeover::stands_down_beside_the_stock_controller_until_it_stops,
        takeover::goes_both_ways_in_mid_rollout,
        differential::a_few_sequences_agree,
        pods::get_their_identity_and_events,
        pods::are_released_repaired_and_adopted,
        pods::skip_an_ordinal_and_start_together,
        pods::turn_available_by_the_clock,
        pods::roll_within_max_unavailable,
        pods::say_when_they_cannot_be_made,
        pods::with_the_wrong_volumes_are_reported_and_kept,
        claims::follow_the_retention_policy,
        claims::survive_an_orphaning_deletion,
        claims::that_are_terminating_are_waited_for,
        claims::of_another_controller_are_kept,
        claims::over_quota_are_reported_together,
        kubectl::rollout_and_scale_work,
        kubectl::status_and_collections_work,
    );
    let api = api
        .test_on_demand("differential::many_sequences_agree", differential::many_sequences_agree)
        .timeout(Duration::from_secs(3600))
        .concurrency(8);

    // A controller works on every set of its cluster, so tests that run their own take turns.
    let proxied = tests!(
        Group::new("proxied", Options::control_plane().without_controller_manager()).concurrency(1),
        faults::refused_writes_are_reported_and_retried,
        faults::conflicts_and_lost_replies_raise_no_warning,
        faults::creation_starts_slowly_and_is_bounded,
        faults::throttling_is_honoured,
        faults::a_dry_run_writes_nothing,
        faults::one_pods_change_costs_the_same_in_a_large_set,
        staleness::an_old_view_of_a_pod_spares_its_successor,
        staleness::an_old_view_of_the_set_deletes_and_adopts_nothing,
        staleness::a_deletion_not_yet_seen_counts_against_the_budget,
    );
    let node = tests!(
        Group::new("node", Options::nodes(1).controller_manager_flag(WITHOUT_STOCK)),
        real_pods::keep_their_disks_through_a_rollout,
    );
    Suite::new().overlapping().group(api).group(proxied).group(node).run()
}
