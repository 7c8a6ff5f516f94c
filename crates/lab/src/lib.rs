//! Throwaway real Kubernetes clusters for tests, benchmarks and the trial run.
//!
//! - [`Cluster`] is etcd and the stock control plane, started from [`Options`].
//! - A [`Node`] adds containerd and a kubelet; a [`Disk`] is a loop device; an [`Image`] needs no
//!   registry.
//! - A [`Guest`] is a virtual machine with a kernel and disks of its own.
//! - A [`Command`] runs a program on the host, in a node or in a guest, to its end or as a [`Process`].
//! - A [`Proxy`] stands between a process and the API server and injects faults.
//! - A [`Suite`] of [`Group`]s is the `main` of a test binary; [`eventually`] is how its tests
//!   wait.
//!
//! docs/lab.md shows how they fit together.

mod cluster;
mod command;
mod disk;
mod guest;
mod harness;
mod image;
mod janitor;
mod namespaces;
mod network;
mod node;
mod privileges;
mod process;
mod programs;
mod proxy;
mod wait;

pub use cluster::{Cluster, Component, Options};
pub use command::{Command, Output};
pub use disk::{Disk, Filesystem, GIB, MIB};
pub use guest::{Bus, GUEST_DEADLINE, Guest, GuestDisk, GuestOptions};
pub use harness::{Group, Suite};
pub use image::{BUSYBOX_IMAGE, HOLYSTONE_IMAGE, Image};
pub use network::{HttpResponse, free_port, http_get};
pub use node::{Node, NodeOptions, SCRATCH};
pub use privileges::missing_privileges;
pub use process::{Process, Signal, Usage};
pub use programs::{Program, debian::install_packages};
pub use proxy::{Fault, Match, Moment, Proxy, Request, Stop};
pub use wait::{DEADLINE, consistently, eventually, eventually_within};

/// Locks a mutex whose data stays valid even if a test panicked while holding it.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The SHA-256 digest of `bytes`, in hexadecimal.
fn sha256(bytes: &[u8]) -> String {
    hex(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
