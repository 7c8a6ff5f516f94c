//! The one way in which a volume is erased, whether in the agent, a cleanup Job or a recycler pod.
//!
//! An [`Invocation`] says what to erase and which guards must pass first. What came of it is [`Evidence`], and
//! [`record`] turns that into an `ErasureRecord`.
#![doc(hidden)]
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod account;
#[cfg(target_os = "linux")]
mod approval;
#[cfg(target_os = "linux")]
mod checks;
mod evidence;
mod guards;
mod how;
#[cfg(target_os = "linux")]
mod inspection;
mod invocation;
pub mod job;
#[cfg(target_os = "linux")]
pub mod kubelet;
#[cfg(target_os = "linux")]
mod node_folder;
#[cfg(target_os = "linux")]
mod other_volumes;
#[cfg(target_os = "linux")]
pub mod permit;
mod record;
mod storage;

pub use account::{Account, Stated};
#[cfg(target_os = "linux")]
pub use approval::Approved;
pub use evidence::{Evidence, termination};
pub use guards::Guards;
pub use how::{How, method_of};
pub use invocation::{DEVICE_VARIABLE, FOLDER_VARIABLE, Invocation, kubelet_mount, unexpanded};
#[cfg(target_os = "linux")]
pub use node_folder::is_in_a_container;
pub use record::{Cause, Subject, record};
pub use storage::Storage;

use std::path::Path;

use holystone_erase::{Error, ErrorKind, Failure, Outcome};

/// Why nothing was erased.
#[derive(Debug)]
pub struct Refusal {
    kind: ErrorKind,
    message: String,
}

impl Refusal {
    fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    fn unsuitable(path: &Path, reason: &'static str) -> Self {
        Error::Unsuitable { path: path.to_owned(), reason }.into()
    }

    fn cannot(action: &str, cause: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, format!("cannot {action}: {cause}"))
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::new(error.kind(), error.to_string())
    }
}

impl From<Refusal> for Account {
    fn from(Refusal { kind, message }: Refusal) -> Self {
        Outcome::Failed(Failure { kind, message, destroyed: false, output: String::new() }).into()
    }
}
