//! Pools: space on a node from which volumes of the asked size are made.
//!
//! A pool's volume is a [`LocalDisk`] like any other, and is held, erased and recorded in the same way. Until it has a
//! PV, the `provision` controller and the agent talk through three of its annotations:
//!
//! 1. The controller creates the `LocalDisk`, with a [`Request`] and the wanted size.
//! 2. The agent grants the space, or says that the pool is full. Only an object with no grant may be deleted.
//! 3. The agent makes the volume and its PV. A larger wanted size later makes it grow, after another grant.

mod class;
mod name;
mod object;

pub use class::{Parameters, PoolClass};
pub use name::{Content, VolumeName};
pub use object::{LocalPool, PoolSpec, PoolStatus};
use serde::{Deserialize, Serialize};

use crate::disk::{Contents, DiskSpec, Identity, LocalDisk};
use crate::kubernetes::{ClaimRef, Volume};
use crate::names;

/// The CSI driver, and the provisioner of a pool's class.
pub const DRIVER: &str = "csi.holystone.dev";

/// The value of [`names::REQUEST`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Request {
    pub claim: ClaimRef,
    pub access_modes: Vec<String>,
    /// It is a pod's generic ephemeral volume, which gets no undo period.
    pub ephemeral: bool,
    /// The `LocalDisk`s for all new claims of its pod, itself included. All get their space, or none.
    pub together: Vec<String>,
}

/// What a `LocalDisk` says as a pool's volume.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PoolVolume {
    pub pool: String,
    pub name: VolumeName,
    /// Until it has had a PV.
    pub request: Option<Request>,
    /// For the claim's own use.
    pub wanted_bytes: u64,
    /// Of the pool.
    pub granted_bytes: u64,
}

impl PoolVolume {
    /// `None` for a whole disk.
    pub fn of(disk: &LocalDisk) -> Option<Self> {
        let name = VolumeName::of(&disk.spec.identity)?;
        let meta = &disk.metadata;
        let bytes = |key| meta.annotation(key).and_then(|text| text.parse().ok()).unwrap_or(0);
        // Nothing but a volume that has never been used may be made.
        let is_new = disk.status.contents == Contents::Unknown;
        let request = meta.annotation(names::REQUEST).filter(|_| is_new);
        Some(Self {
            pool: disk.spec.path.split('/').next().unwrap_or_default().to_owned(),
            name,
            request: request.and_then(|json| serde_json::from_str(json).ok()),
            wanted_bytes: bytes(names::WANTED_BYTES),
            granted_bytes: bytes(names::GRANTED_BYTES),
        })
    }
}

impl DiskSpec {
    /// Its path is the pool's name and its own.
    pub fn in_pool(node: &str, class: &str, pool: &str, name: &VolumeName) -> Self {
        let path = format!("{pool}/{name}");
        Self::new(node, name.identity(), class, &path, &path)
    }
}

impl LocalDisk {
    pub fn is_in_pool(&self) -> bool {
        VolumeName::of(&self.spec.identity).is_some()
    }
}

impl Volume {
    /// Its name in its pool, if it is a pool's.
    pub fn name_in_pool(&self) -> Option<VolumeName> {
        self.spec.csi.as_ref()?;
        VolumeName::of(&Identity::of(self)?)
    }

    /// Whether its data is on one node, and is lost with that.
    pub fn is_on_a_node(&self) -> bool {
        self.path().is_some() || self.name_in_pool().is_some()
    }
}
