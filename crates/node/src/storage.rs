//! Which disk or folder a PV's path leads to, so that a later erasure can insist on it.

use holystone_erase::RootAttributes;
use serde::{Deserialize, Serialize};

/// What `holystone inspect` reports. It is stored on PVs.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    pub identity: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub device: bool,
    /// The node's boot ID, for a folder whose identity may change at a reboot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot: Option<String>,
    /// It was empty and nothing was mounted there, so it may be the mount point of a disk that was away.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bare: bool,
    /// Only a privileged container can read this identity.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub privileged: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_attributes: Option<RootAttributes>,
}
