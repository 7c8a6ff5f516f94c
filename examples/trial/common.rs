//! The tests' fixtures, without those that need Cargo to have built the binary first.

#![allow(dead_code, reason = "the trial uses a part of them")]

#[path = "../../tests/common/manifests.rs"]
pub mod manifests;
#[path = "../../tests/common/objects.rs"]
mod objects;

pub use objects::{Handle, Objects, text};
