//! Holystone's objects, annotations and policy, free of I/O.
//!
//! Objects are read as slim views ([`kubernetes`], [`disk`], [`record`]) and changed only through a [`Write`], so a
//! field that this build does not know is never lost, and a plan is a value that a test can compare.

pub mod contents;
pub mod crd;
pub mod disk;
pub mod duration;
mod edit;
pub mod estimate;
mod event;
pub mod fate;
pub mod kubernetes;
mod labels;
pub mod local_path;
#[doc(hidden)]
pub mod moves;
pub mod names;
mod object;
pub mod owner;
mod plan;
pub mod policy;
pub mod pool;
pub mod quantity;
pub mod reason;
pub mod record;
pub mod recycling;
pub mod release;
pub mod saved;
#[doc(hidden)]
pub mod static_provisioner;
pub mod time;
mod write;
pub mod yaml;

pub use edit::VolumeEdit;
pub use event::Event;
pub use labels::Labels;
pub use object::{Kind, Meta, Object, OwnerReference, Reference, key};
pub use plan::{Plan, Wait};
pub use write::{Operation, Write};
