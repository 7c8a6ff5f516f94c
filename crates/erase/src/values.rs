//! What requests and reports consist of. The command line reads these on any system, so nothing here needs Linux.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Method, Verification};

/// What to erase and how. The default zeroes or empties whatever is at the path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// The [`Identity::id`] of the disk that is meant. Any other disk is left untouched.
    pub identity: Option<String>,
    /// How to erase a device.
    pub method: Method,
    /// How much of a device to read back.
    pub verification: Verification,
    /// What a folder's own attributes go back to. With `None` they stay as they are.
    pub root_attributes: Option<RootAttributes>,
    /// Where to take over. Ignored unless it is for this disk, size and method. The caller must
    /// know that nobody has used the disk since.
    pub resume_from: Option<Checkpoint>,
    /// Work at idle I/O priority.
    pub idle_priority: bool,
    /// Write zeros even if the device could do that itself.
    pub no_offload: bool,
}

/// Which disk this is. It does not depend on the disk's path, size or contents.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    /// Printable ASCII with no spaces, such as `wwid:eui.0025388b91c1b2a4`.
    pub id: String,
    /// A weak identity may change at a reboot, or pass to another disk.
    pub strong: bool,
}

impl fmt::Display for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.id)
    }
}

/// A folder's owner, mode, inode flags and extended attributes, which include its ACLs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RootAttributes {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) mode: u32,
    #[serde(default)]
    pub(crate) flags: u32,
    #[serde(default, skip_serializing_if = "Xattrs::is_empty")]
    pub(crate) xattrs: Xattrs,
}

/// Names and values are percent-encoded.
pub type Xattrs = BTreeMap<String, String>;

/// How far an erasure of a device has durably come. Store it whole, and hand it back in
/// [`Request::resume_from`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub(crate) identity: String,
    pub(crate) size: u64,
    pub(crate) method: String,
    pub(crate) pass: Pass,
    pub(crate) offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Pass {
    /// Counted from zero.
    Random(u8),
    Discard,
    WriteZeroes,
    Zeros,
}

/// What a drive says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drive {
    /// Such as `Samsung SSD 980 PRO 1TB`.
    pub model: Option<String>,
    /// Its serial number.
    pub serial: Option<String>,
}

/// Why a disk counts as in use. `device` is the kernel's name of the disk or of a partition of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants explain the fields")]
pub enum Use {
    /// Its filesystem is mounted at `at`.
    Mounted { device: String, at: PathBuf },
    /// It is swap space.
    Swap { device: String },
    /// The device-mapper, RAID or loop device `holder` is built on it.
    Held { device: String, holder: String },
    /// Another device that leads to the same bytes is in use.
    Aliased { alias: String },
    /// A program has a partition open.
    PartitionOpen { device: String },
    /// It is open exclusively: by an eraser, or because it is mounted in another namespace.
    Exclusive,
    /// Another eraser, or a process that its cleaner command left behind, holds the lock; or a
    /// program has held a shared lock for longer than udev would.
    Locked,
}

impl fmt::Display for Use {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Mounted { device, at } => write!(f, "{device} is mounted at {at:?}"),
            Self::Swap { device } => write!(f, "{device} is swap space"),
            Self::Held { device, holder } => write!(f, "{holder} is built on {device}"),
            Self::Aliased { alias } => write!(f, "it shares storage with {alias}, which is busy"),
            Self::PartitionOpen { device } => {
                write!(f, "a program has its partition {device} open")
            }
            Self::Exclusive => {
                f.write_str("it is mounted in another namespace, or a program has claimed it")
            }
            Self::Locked => f.write_str("another eraser or program holds its lock"),
        }
    }
}
