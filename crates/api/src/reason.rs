//! Why a volume or a disk waits, as a type. Code decides by these, never by a wait's text.

use std::fmt;

use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use crate::Wait;

/// A variant's name is stored in `LocalDisk`s and shows in events and metrics, so it never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[non_exhaustive]
pub enum Reason {
    // The volume's fate.
    Held,
    Retained,
    NotHeld,
    InvalidPolicy,
    InvalidState,
    NoStorageClass,
    VolumeUnsupportedReclaimPolicy,

    // Any erasure.
    Paused,
    NoCRDs,
    Queued,
    InUse,
    Erasing,
    NameTaken,
    Refused,

    // An agent's erasure.
    ClaimExists,
    NoKubeletFolder,
    EarlierJob,
    InUseByNode,
    JobInTrouble,
    JobTerminating,
    Stalled,
    VolumeFailedDelete,
    VolumeTerminating,

    // An agent's disk.
    Abandoned,
    CheckFailed,
    Cordoned,
    DamagedData,
    DiskFailing,
    DiskFull,
    DiskMissing,
    DiskShrunk,
    DiskUnreadable,
    IdentityChanged,
    KnownElsewhere,
    NoNode,
    NotConfigured,
    PathTaken,
    Reserved,
    SecondVolume,
    SharedStorage,
    UnexplainedData,

    // A pool and its volumes.
    InvalidClaim,
    KeyMissing,
    PoolFull,
    PoolUnavailable,
    Provisioning,
    ProvisioningFailed,

    // A folder in local-path-provisioner's place.
    TakingOver,
    TearingDown,

    // The reclaim controller.
    BackOff,
    Binding,
    Inspecting,
    CleaningUp,
    CleanupFailed,
    GracePeriod,
    HandingBack,
    NodeNotReady,
    ReclaimBlocked,
    ReclaimFailed,
    RecycleFailed,
    RecyclerStopping,
    VolumesHeld,

    // The recovery controller and `holystone replace`.
    AbandonedDataKept,
    AwaitingClaimRemoval,
    AwaitingDisruptionBudget,
    AwaitingPodEnd,
    AwaitingReplica,
    ClaimLost,
    ForeignPod,
    NodeGone,
    NotApproved,
    NotOptedIn,
    RecoveryHalted,
    ReplicaLost,
    TooFewReplicasLeft,
    UsedByStatefulSet,

    // The StatefulSet controller.
    PodNotAvailable,
    PodNotReady,

    /// One that this build does not know. Its name is in [`Wait::reason`].
    #[serde(other)]
    Other,
}

impl Reason {
    pub fn wait(self, message: impl Into<String>) -> Wait {
        Wait { reason: self.to_string(), message: message.into() }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Wait {
    pub fn kind(&self) -> Reason {
        Reason::deserialize(StrDeserializer::<Error>::new(&self.reason)).unwrap_or(Reason::Other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_is_stored_by_name_and_an_unknown_name_is_kept_apart() {
        let wait = Reason::NoCRDs.wait("install them");
        assert_eq!((wait.reason.as_str(), wait.kind()), ("NoCRDs", Reason::NoCRDs));
        assert_eq!(Wait::new("FromALaterRelease", "").kind(), Reason::Other);
    }
}
