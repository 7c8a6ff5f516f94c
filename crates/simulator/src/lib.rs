//! Runs Holystone's real agent, controllers and `restore` under seeded faults, against a model of a cluster.
//!
//! - `product` and `process` run Holystone; `watch` feeds its caches.
//! - `server`, `kubernetes` and `machines` are the cluster, as `scenario` sets it up.
//! - `schedule` picks what happens next, while `user` and `faults` get in the way.
//! - `oracle` holds the invariants, and `guard` shows that they can fail.

mod actor;
mod clock;
mod faults;
mod guard;
mod kubernetes;
mod machines;
mod oracle;
mod process;
mod product;
mod scenario;
mod schedule;
mod server;
mod sweep;
mod tally;
mod theme;
mod trace;
mod user;
mod watch;
mod world;

pub use guard::Guard;
pub use oracle::{Invariant, Violation};
pub use sweep::{Failure, Run, Sweep};
pub use tally::{Count, Tally};
pub use theme::Theme;
