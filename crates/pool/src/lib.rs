//! Sized volumes on one node: where their bytes are kept, and how they reach a pod. It makes no call to the API server.
//!
//! A [`Pool`] makes, grows, opens and removes volumes in a store: files in a folder, or logical volumes. [`csi`] serves
//! the kubelet. All of it blocks, and every call can be repeated after a crash.
//!
//! New space is first a *spare*, which no pod can reach. It is zeroed, encrypted and formatted there, and only then
//! gets the volume's name or is added to the volume. Nothing that has a volume's name is ever formatted.
#![doc(hidden)]

pub mod csi;
mod encryption;
mod errors;
mod files;
mod filesystem;
mod lvm;
mod place;
mod pool;
mod store;
mod tool;

pub use lvm::read_report as read_lvm_report;
pub use place::{Absence, Place};
pub use pool::{Erasable, Host, Loan, Pool, Turn};
pub use store::{Inventory, Location};
