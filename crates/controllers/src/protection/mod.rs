//! `pv-protection` and `pvc-protection`: keep a deleted volume or claim for as long as it is in use.
//!
//! The rules and finalizers are the stock controllers' own, so either or both may run.

pub mod claims;
pub mod volumes;

pub use claims::run as run_for_claims;
pub use volumes::run as run_for_volumes;

/// As many as the client sends at once by default.
const WRITERS: usize = 16;
