//! Checked erasure of folders and block devices.
//!
//! [`inspect`] says what is at a path and gives its [`Identity`]. [`is_clean`] says whether it holds
//! data, and [`erase`] removes the data and checks the result. Both block, and are watched and
//! stopped from another thread through a [`Control`].
//!
//! Needs Linux 5.8 or later, with `/proc` and `/sys` mounted. On other systems it has only the types.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

#[cfg(target_os = "linux")]
mod attributes;
mod bandwidth;
mod control;
#[cfg(target_os = "linux")]
mod device;
#[cfg(target_os = "linux")]
mod drive;
#[cfg(target_os = "linux")]
mod erasure;
mod error;
#[cfg(target_os = "linux")]
mod footprint;
#[cfg(target_os = "linux")]
mod health;
#[cfg(target_os = "linux")]
mod identifiers;
#[cfg(target_os = "linux")]
mod identity;
#[cfg(target_os = "linux")]
mod inspect;
#[cfg(target_os = "linux")]
mod listing;
#[cfg(target_os = "linux")]
mod loops;
mod method;
#[cfg(target_os = "linux")]
pub mod mountinfo;
mod options;
#[cfg(target_os = "linux")]
mod place;
mod report;
#[cfg(target_os = "linux")]
mod stack;
#[cfg(target_os = "linux")]
mod sys;
#[cfg(target_os = "linux")]
mod sysfs;
#[cfg(target_os = "linux")]
mod target;
#[cfg(target_os = "linux")]
mod tree;
#[cfg(target_os = "linux")]
mod twins;
#[cfg(target_os = "linux")]
mod usage;
mod values;
#[cfg(target_os = "linux")]
mod xattrs;

pub use bandwidth::Bandwidth;
pub use control::{Control, Progress};
#[cfg(target_os = "linux")]
pub use device::has_clean_ends;
#[cfg(target_os = "linux")]
pub use erasure::{caution, erase, erase_with, is_clean, plan, plan_with};
pub use error::{Error, ErrorKind, Result};
#[cfg(target_os = "linux")]
pub use footprint::Footprint;
#[cfg(target_os = "linux")]
pub use health::{Condition, DriveLog, Fault, Health, is_mounted_from_removed_device};
#[cfg(target_os = "linux")]
pub use identifiers::{Identifiers, Likeness};
#[cfg(target_os = "linux")]
pub use identity::find_device;
#[cfg(target_os = "linux")]
pub use inspect::{Disk, Entry, Examined, Kind, examine, inspect};
#[cfg(target_os = "linux")]
pub use listing::{DeviceState, ListedDevice, list_devices};
#[cfg(target_os = "linux")]
pub use loops::LoopDevice;
pub use method::{Cleaner, InvalidMethod, Method, Verification};
pub use options::{DriveErase, FreeSpace, Options};
pub use report::{Action, Check, Failure, Finished, Outcome, Reach, Report};
#[cfg(target_os = "linux")]
pub use stack::{Released, deactivate, deactivation_command};
#[cfg(target_os = "linux")]
pub use usage::in_use;
pub use values::{Checkpoint, Drive, Identity, Request, RootAttributes, Use};
