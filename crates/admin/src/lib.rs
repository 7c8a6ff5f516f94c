//! What the admin's commands read, decide and write. The binary adds flags, prompts and printing.
//!
//! Everything here works on any [`holystone_runtime::Client`] and takes the time from its clock, so the simulator
//! runs it as it is. Questions and progress go to a [`Person`].
#![doc(hidden)]

pub mod choice;
mod consent;
pub mod disk;
pub mod drain;
pub mod errors;
pub mod handback;
pub mod moves;
pub mod pause;
pub mod reclaim;
pub mod remaining;
pub mod replace;
mod stale;
pub mod status;
pub mod text;
mod user;
pub mod why;
mod workload;

pub use holystone_controllers::restore::Person;
