//! What a step knows of a plain folder in local-path-provisioner's place, and what it does to one.

use holystone_api::Wait;
use holystone_api::local_path::Folder;

use crate::host::folders::AtPath;

#[derive(Clone, Debug, PartialEq)]
pub struct InFolder {
    pub folder: Folder,
    /// `None` if looking failed.
    pub at_path: Option<AtPath>,
    /// Why the agent must not touch its path at all.
    pub off_limits: Option<Wait>,
    /// Why no new folder should be made in its base folder now.
    pub base_is_away: Option<Wait>,
}

/// Carried out before the step's writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FolderOrder {
    Make,
    /// If it is empty.
    Remove,
}
