//! Tests on real loop devices and mounts.
#![allow(clippy::unwrap_used, clippy::panic, reason = "these are tests")]

#[path = "../support/calls.rs"]
mod calls;
#[path = "../support/mod.rs"]
mod support;

/// Lists a module's tests.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub const TESTS: &[(&str, fn())] = &[$((stringify!($test), $test)),*];
    };
}

mod cleaners;
mod devices;
mod identity;
mod levels;
mod trees;
mod usage;

fn main() -> std::process::ExitCode {
    let obstacle = support::enter_private_namespace().err();
    let modules = [
        ("cleaners", cleaners::TESTS),
        ("devices", devices::TESTS),
        ("identity", identity::TESTS),
        ("levels", levels::TESTS),
        ("trees", trees::TESTS),
        ("usage", usage::TESTS),
    ];
    let trials = modules.iter().flat_map(|(module, tests)| {
        tests
            .iter()
            .map(move |(name, test)| support::trial(&format!("{module}::{name}"), *test, obstacle))
    });
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials.collect()).exit_code()
}
