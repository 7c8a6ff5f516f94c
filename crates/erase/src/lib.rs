//! Checked erasure of folders and block devices.
//!
//! [`inspect`] says what is at a path and gives its [`Identity`]. [`is_clean`] says whether it holds
//! data, and [`erase`] removes the data and checks the result. Both block, and are watched and
//! stopped from another thread through a [`Control`].
//!
//! Needs Linux 5.8 or later, with `/proc` and `/sys` mounted.

mod attributes;
mod bandwidth;
mod control;
mod device;
mod erasure;
mod error;
mod footprint;
mod health;
mod identifiers;
mod identity;
mod inspect;
mod listing;
mod loops;
mod method;
pub mod mountinfo;
mod place;
mod report;
mod stack;
mod sys;
mod sysfs;
mod target;
mod tree;
mod twins;
mod usage;
mod xattrs;

pub use attributes::RootAttributes;
pub use bandwidth::Bandwidth;
pub use control::{Control, Progress};
pub use device::{Checkpoint, has_clean_ends};
pub use erasure::{Request, erase, is_clean, plan};
pub use error::{Error, ErrorKind, Result};
pub use footprint::Footprint;
pub use health::{Condition, DriveLog, Fault, Health, is_mounted_from_removed_device};
pub use identifiers::{Identifiers, Likeness};
pub use identity::{Identity, find_device};
pub use inspect::{Disk, Entry, Examined, Kind, examine, inspect};
pub use listing::{DeviceState, ListedDevice, list_devices};
pub use loops::LoopDevice;
pub use method::{Cleaner, InvalidMethod, Method, Verification};
pub use report::{Action, Check, Failure, Outcome, Report};
pub use stack::{Released, deactivate, deactivation_command};
pub use usage::{Use, in_use};
