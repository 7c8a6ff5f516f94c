//! The chart, the trial run, switching over and back, and monitoring.

mod chart;
#[path = "../common/mod.rs"]
mod common;
mod end_to_end;
mod monitoring;
mod policies;
mod predecessor;
mod rendering;
mod switch_over;
#[path = "../../examples/trial/tour/mod.rs"]
mod tour;
mod trial;

use std::process::ExitCode;

use holystone_lab::{Group, Options, Suite};

fn main() -> ExitCode {
    trial::run_if_asked().unwrap_or_else(|| {
        let installed = Group::with_setup("installed", Options::control_plane(), policies::install);
        let installed = switch_over::add_to(policies::add_to(installed));
        let suite = monitoring::add_to(rendering::add_to(Suite::new()));
        trial::add_to(suite.group(installed).group(end_to_end::group())).run()
    })
}
