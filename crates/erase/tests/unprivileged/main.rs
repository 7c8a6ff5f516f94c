//! Tests that any user can run.
#![allow(clippy::unwrap_used, clippy::panic, reason = "these are tests")]

#[path = "../support/calls.rs"]
mod calls;
#[path = "../support/mod.rs"]
mod support;

mod folders;
mod formats;
mod mountinfo;
mod random_trees;

use proptest::test_runner::{Config, RngSeed};

/// The same cases every time, unless `PROPTEST_RNG_SEED` asks for others.
fn seeded(cases: u32) -> Config {
    let mut config = Config { cases, failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}

/// Runs `test` on a thread to which permissions apply, which they do not to root.
fn as_ordinary_user(test: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            if rustix::process::geteuid().is_root() {
                rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
            }
            test();
        });
    });
}
