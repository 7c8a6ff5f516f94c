//! The chart, the trial run, switching over and back, and monitoring.

mod chart;
#[path = "../common/mod.rs"]
mod common;
#[path = "../../examples/trial/tour/mod.rs"]
mod tour;
mod trial;

use std::process::ExitCode;

use holystone_lab::Suite;

fn main() -> ExitCode {
    trial::run_if_asked().unwrap_or_else(|| trial::add_to(Suite::new()).run())
}
