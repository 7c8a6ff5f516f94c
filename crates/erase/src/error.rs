//! Why an inspection or an erasure stopped.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

use crate::Use;

/// The result of any call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call stopped. Each message is complete in itself.
///
/// [`Progress::destroyed`](crate::Progress::destroyed) says whether data was lost before that.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    /// The path leads to another disk than the one that was meant.
    #[error("expected the disk {expected}, but found {found}")]
    WrongIdentity { expected: String, found: String },
    /// Something else, perhaps another eraser, is using the disk.
    #[error("the disk is in use: {0}")]
    InUse(Use),
    /// Something is mounted inside the folder.
    #[error("something is mounted at {0:?}; unmount it first")]
    NestedMount(PathBuf),
    /// The folder belongs to the operating system.
    #[error("refusing to erase {path:?}: it overlaps the system folder {system:?}")]
    SystemFolder { path: PathBuf, system: PathBuf },
    /// The path is nothing that can be erased.
    #[error("{path:?} {reason}")]
    Unsuitable { path: PathBuf, reason: &'static str },
    /// [`Control::cancel`](crate::Control::cancel) was called.
    #[error("cancelled")]
    Cancelled,
    /// The work was done, but the disk is not as it should be.
    #[error("the check after erasing failed: {0}")]
    VerificationFailed(String),
    /// An external cleaner failed. `output` is the end of what it printed.
    #[error("the cleaner command failed ({status})")]
    CommandFailed { status: ExitStatus, output: String },
    /// A system call failed.
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
}

/// An [`Error`] without its details, for storing and reporting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant is documented on `Error`")]
pub enum ErrorKind {
    WrongIdentity,
    InUse,
    NestedMount,
    SystemFolder,
    Unsuitable,
    Cancelled,
    VerificationFailed,
    CommandFailed,
    #[serde(other)]
    Io,
}

impl Error {
    /// Which variant this is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::WrongIdentity { .. } => ErrorKind::WrongIdentity,
            Self::InUse(_) => ErrorKind::InUse,
            Self::NestedMount(_) => ErrorKind::NestedMount,
            Self::SystemFolder { .. } => ErrorKind::SystemFolder,
            Self::Unsuitable { .. } => ErrorKind::Unsuitable,
            Self::Cancelled => ErrorKind::Cancelled,
            Self::VerificationFailed(_) => ErrorKind::VerificationFailed,
            Self::CommandFailed { .. } => ErrorKind::CommandFailed,
            Self::Io { .. } => ErrorKind::Io,
        }
    }

    /// Whether the path, or the target of its link, does not exist.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }

    pub(crate) fn is_lack_of_descriptors(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if is_lack_of_descriptors(cause))
    }

    pub(crate) fn unsuitable(path: &Path, reason: &'static str) -> Self {
        Self::Unsuitable { path: path.to_owned(), reason }
    }

    pub(crate) fn io(action: impl ToString, cause: impl Into<io::Error>) -> Self {
        Self::Io { action: action.to_string(), cause: cause.into() }
    }
}

pub(crate) fn is_lack_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

pub(crate) trait Context<T> {
    /// Names what was being tried, in words that follow "cannot".
    fn trying_to(self, action: impl ToString) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn trying_to(self, action: impl ToString) -> Result<T> {
        self.map_err(|cause| Error::io(action, cause))
    }
}
