//! Replaces the unready pod of a revision that was reverted or corrected, which a rolling update waits on for ever.

mod plan;
mod run;
#[cfg(test)]
mod tests;

pub use plan::{View, plan};
pub use run::run;
