//! Gives fresh claims to a replica whose node or disk is gone, and retires the PVs and `LocalDisk`s that
//! are left of them.
//!
//! [`plan_set`] holds the guards and starts a [`Replacement`], which `holystone replace` also uses. [`plan_volume`]
//! deals with what no set does, and `plan_disk` with a `LocalDisk` that has no PV. A [`Source`] gathers their views.

mod approval;
mod caches;
mod census;
mod claimless;
mod disk_plan;
mod flags;
mod gather;
mod marks;
mod metrics;
mod pods;
mod presence;
mod replacement;
mod retirement;
mod run;
mod set_plan;
mod source;
#[cfg(test)]
pub(crate) mod tests;
mod view;
mod volume_plan;
mod wake;

pub use census::Census;
pub use flags::Flags;
pub(crate) use marks::{ask_for_admin, report};
pub(crate) use pods::evict;
pub use pods::{is_eviction, try_eviction};
pub(crate) use presence::backs;
pub use presence::{Located, Loss, Pin};
pub use replacement::Replacement;
pub use run::run;
pub use set_plan::plan_set;
pub use source::{Source, read_disk};
pub use view::{PlacedPod, Replica, ReplicaClaim, SetView, VolumeView};
pub use volume_plan::plan_volume;
