//! Fixtures for the tests, benchmarks and trial run that use a real cluster.
//!
//! Include it with `#[path = "../common/mod.rs"] mod common;`.

#![allow(dead_code, unused_imports, reason = "each binary uses a part of it")]

pub mod manifests;
pub mod manual;
mod objects;
mod own_pods;
mod product;
mod roles;

pub use objects::{Handle, Objects, has_finalizer, text};
pub use own_pods::{cannot_reach_volume, report_of, start_bystander, until_logged};
pub use product::{
    AgentConfig, agent_command, binary, controller_command, holystone, install_crds,
};
pub use roles::shipped_roles;
