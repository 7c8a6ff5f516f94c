//! One step in a disk's life: what it is decided on, and what it consists of.

mod builder;
mod folder;
mod view;
pub mod waits;
pub mod withdraw;

use std::time::Duration;

pub use builder::StepBuilder;
pub use folder::{FolderOrder, InFolder};
use holystone_api::Plan;
use holystone_api::disk::DiskStatus;
use holystone_api::policy::Treatment;
pub use view::{InPool, Live, View, failing, is_for, path_taken_by};

use crate::host::tasks::Work;

/// A wait that normally ends within this time is not worth a write.
pub const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Default, PartialEq)]
pub struct Step {
    /// Its events are for things that happened, and are each published.
    pub plan: Plan,
    pub task: TaskOrder,
    /// For an erasure that the step starts.
    pub treatment: Treatment,
    pub slot: Slot,
    /// Nothing is to be done until the plan has been made again on a live view.
    pub needs_live_view: bool,
    /// What the status goes back to if the PV or Job that the last write creates does not come to be.
    pub fallback: Option<DiskStatus>,
    pub ended: Option<Ended>,
    /// Try to stop the arrays and volume groups that the node has activated on the disk.
    pub deactivate: bool,
    pub folder: Option<FolderOrder>,
}

#[derive(Debug, Default, PartialEq)]
pub enum TaskOrder {
    /// Cancel a task that runs, before any write; forget one that has ended, after all of them.
    #[default]
    End,
    Keep,
    /// After every write has succeeded.
    Start(Work),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Slot {
    #[default]
    Unneeded,
    Awaited,
    Held,
}

/// An attempt to erase that this step records, for the metrics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ended {
    pub succeeded: bool,
    pub in_job: bool,
    pub took: Duration,
}
