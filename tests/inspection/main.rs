//! `status`, `why`, `records` and what all commands share, on real API servers.

#[path = "../common/mod.rs"]
mod common;
mod failures;
mod fixture;
mod habits;
mod laptops;
mod reclaim;
mod records;
mod several;
mod status;
mod why;

use holystone_lab::{Cluster, Group, Options, Suite};

fn main() -> std::process::ExitCode {
    let options = Options::control_plane().scheduler(true);
    // With no kubelets, the nodes would soon be declared dead.
    let options = options.controller_manager_flag(
        "--controllers=*,-node-lifecycle-controller,-pod-garbage-collector-controller",
    );
    let bare = Group::new("not_installed", options)
        .test("no_cluster", failures::no_cluster)
        .test("no_permission", failures::no_permission)
        .test("no_crds", failures::no_crds)
        .test("pending_claim", why::pending_claim)
        .test("terminating_then_retained", why::terminating_then_retained)
        .test("node_gone", why::node_gone)
        .test("stuck_rollout", why::stuck_rollout)
        .test("tenant", why::tenant)
        .test("reclaim_asks_only_on_a_terminal", reclaim::asks_only_on_a_terminal)
        .test("choosing_objects", habits::choosing_objects)
        .test("a_proxy", laptops::a_proxy)
        .test("a_list_with_a_missing_file", laptops::a_list_with_a_missing_file)
        .test("another_user", laptops::another_user)
        .test("an_expired_oidc_token", laptops::an_expired_oidc_token)
        .test("plugin", habits::plugin)
        .test("completions", habits::completions)
        .test("colour_and_pipes", habits::colour_and_pipes);
    let install = async |cluster: Cluster| common::install_crds(&cluster).await.map(|()| cluster);
    let options = Options::control_plane()
        .controller_manager_flag("--controllers=*,-node-lifecycle-controller");
    let installed = Group::with_setup("installed", options, install)
        .test("an_agents_disks", status::an_agents_disks)
        .test("held_by_the_controller", status::held_by_the_controller)
        // Another test's controller would leave its finalizer on these claims.
        .test_alone("several_at_once", several::are_chosen_and_asked_about_once)
        .test("an_exec_plugin", laptops::an_exec_plugin)
        .test("watch", status::watch)
        .test("records", records::filters_and_formats);
    let options = Options::control_plane().with_disks().without_controller_manager();
    let device = Group::with_setup("device", options, install).test("progress", status::progress);
    let suite = Suite::new()
        .overlapping()
        .test("a_version_1_certificate", laptops::a_version_1_certificate);
    suite.group(bare).group(installed).group(device).run()
}
