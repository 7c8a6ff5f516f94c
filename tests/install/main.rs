//! The chart, the trial run, switching over and back, and monitoring.

mod chart;
#[path = "../common/mod.rs"]
mod common;
mod end_to_end;
mod handback;
mod image;
mod monitoring;
mod pages;
mod pause;
mod policies;
mod predecessor;
mod rendering;
mod roles;
mod switch_over;
#[path = "../../examples/trial/tour/mod.rs"]
mod tour;
mod trial;
mod undecodable;
mod uninstall;
mod upgrade;

use std::process::ExitCode;

use holystone_lab::{Group, Options, Suite};

/// For agents that run outside pods. A pod's token names its node without this.
const NODE_BOUND_TOKENS: &str = "--feature-gates=ServiceAccountTokenNodeBinding=true";

fn main() -> ExitCode {
    trial::run_if_asked().unwrap_or_else(|| {
        // Without the Node authorizer, the API server stops watching PVs for policies at the first uninstall.
        let options = Options::control_plane().api_server_flag("--authorization-mode=Node");
        let installed = Group::with_setup("installed", options, policies::install);
        let installed = switch_over::add_to(policies::add_to(installed))
            .test("each_controllers_role_covers_its_watches", roles::suffice_for_every_watch)
            .test("one_node_is_handed_back", handback::of_one_node)
            // The last four change the whole cluster.
            .concurrency(1)
            .test("the_pause_outlasts_its_crd", pause::outlasts_its_crd)
            .test("an_uninstall_keeps_held_data_and_warns", uninstall::keeps_held_data_and_warns)
            .test("the_cluster_is_handed_back_through_crashes", handback::of_the_cluster)
            .test("undecodable_objects_stop_nothing_else", undecodable::stop_nothing_else);
        let suite = monitoring::add_to(rendering::add_to(Suite::new().overlapping()));
        let oldest = Group::with_setup(
            "oldest_kubernetes",
            Options::oldest_control_plane().api_server_flag(NODE_BOUND_TOKENS),
            policies::install,
        );
        let oldest = switch_over::add_to(policies::add_to(oldest));
        let options = Options::control_plane().with_disks().without_controller_manager();
        let image = Group::new("image", options)
            .test("is_pushed_and_runs_when_pulled", image::is_pushed_and_runs_when_pulled);
        let suite =
            suite.group(installed).group(end_to_end::group()).group(oldest).group(pages::group());
        trial::add_to(suite.group(image).group(upgrade::group())).run()
    })
}
