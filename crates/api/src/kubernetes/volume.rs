use jiff::Timestamp;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::{NodeSelector, Storage};
use crate::policy::Reclaim;
use crate::{Meta, names, object};

/// A PersistentVolume.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub metadata: Meta,
    pub spec: VolumeSpec,
    pub status: VolumeStatus,
}
object!(Volume, "v1", "PersistentVolume", "persistentvolumes");

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    pub capacity: Storage,
    pub access_modes: Vec<String>,
    pub volume_mode: String,
    pub storage_class_name: String,
    #[serde(rename = "persistentVolumeReclaimPolicy")]
    pub reclaim_policy: Reclaim,
    pub claim_ref: Option<ClaimRef>,
    pub node_affinity: Option<NodeAffinity>,
    pub local: Option<PathSource>,
    pub host_path: Option<PathSource>,
    pub nfs: Option<IgnoredAny>,
    pub csi: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PathSource {
    pub path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeAffinity {
    pub required: Option<NodeSelector>,
}

/// A claim. Without a UID it stands for any claim of that name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct ClaimRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl ClaimRef {
    /// What keeps a PV from every claim.
    pub fn reservation() -> Self {
        let (namespace, name) = (names::RESERVED_NAMESPACE.into(), names::RESERVED_NAME.into());
        Self { namespace, name, uid: String::new() }
    }

    pub fn key(&self) -> String {
        crate::key(&self.namespace, &self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeStatus {
    pub phase: Phase,
    pub message: String,
    #[serde(deserialize_with = "crate::time::optional")]
    pub last_phase_transition_time: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum Phase {
    #[default]
    Pending,
    Available,
    Bound,
    Released,
    Failed,
}

impl Volume {
    /// The claim that this volume is or was bound to. A mere reservation by name is not one.
    pub fn claim(&self) -> Option<&ClaimRef> {
        self.spec.claim_ref.as_ref().filter(|claim| !claim.uid.is_empty())
    }

    /// Whether one of Holystone's agents looks after it.
    #[doc(hidden)]
    pub fn is_agents(&self) -> bool {
        self.metadata.label(names::NODE).is_some()
    }

    /// Whether Holystone keeps this volume from every claim.
    pub fn is_reserved(&self) -> bool {
        self.spec
            .claim_ref
            .as_ref()
            .is_some_and(|claim| claim.namespace == names::RESERVED_NAMESPACE)
    }

    /// The path on its node, for a `local` or `hostPath` volume.
    pub fn path(&self) -> Option<&str> {
        self.spec.local.as_ref().or(self.spec.host_path.as_ref()).map(|source| source.path.as_str())
    }

    pub fn required_nodes(&self) -> Option<&NodeSelector> {
        self.spec.node_affinity.as_ref()?.required.as_ref()
    }
}

/// A StorageClass.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Class {
    pub metadata: Meta,
    pub provisioner: String,
    pub reclaim_policy: Reclaim,
    pub mount_options: Vec<String>,
    pub volume_binding_mode: String,
    pub allow_volume_expansion: bool,
}
object!(Class, "storage.k8s.io/v1", "StorageClass", "storageclasses");
