//! Fixtures for the tests, benchmarks and trial run that use a real cluster.
//!
//! Include it with `#[path = "../common/mod.rs"] mod common;`.

#![allow(dead_code, unused_imports, reason = "each binary uses a part of it")]

pub mod manifests;
mod objects;
mod product;
mod roles;

pub use objects::{Handle, Objects, has_finalizer, text};
pub use product::{
    AgentConfig, agent_command, binary, controller_command, holystone, install_crds,
};
pub use roles::shipped_roles;
