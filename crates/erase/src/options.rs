//! What an erasure can do beyond its [`Request`](crate::Request).

use std::fmt;

/// The default adds nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// Takes the place of the request's method. Anything but a suitable drive is refused.
    pub drive_erase: Option<DriveErase>,
    /// For a mounted filesystem. A device has no need of it, and any other folder is refused.
    pub free_space: Option<FreeSpace>,
}

/// A command by which a drive erases itself, spare blocks included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DriveErase {
    /// Format NVM, with a secure erase.
    NvmeFormat,
    /// Sanitize.
    NvmeSanitize,
}

/// What is done to a filesystem's free blocks once it is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FreeSpace {
    /// Write zeros to them, then discard them.
    Zero,
    /// Discard them. Goes on as `Zero` unless they then read as zeros.
    Discard,
}

impl fmt::Display for DriveErase {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::NvmeFormat => "nvme-format",
            Self::NvmeSanitize => "nvme-sanitize",
        })
    }
}

impl fmt::Display for FreeSpace {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Zero => "zero",
            Self::Discard => "discard",
        })
    }
}
