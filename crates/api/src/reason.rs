//! Why a volume or a disk waits, as a type. Code decides by these, never by a wait's text.

use std::fmt;

use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use crate::Wait;

/// A variant's name is stored in `LocalDisk`s and shows in events and metrics, so it never changes.
///
/// docs/reference/reasons.md is generated from the variants' comments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[non_exhaustive]
pub enum Reason {
    // The volume's fate.
    /// The claim was deleted, and its data is kept for the undo period. Remedy: `holystone restore -n NS CLAIM` brings
    /// the claim back. `holystone reclaim PV` ends the hold now, which destroys the data.
    Held,
    /// The claim is gone and its data is kept, usually because the reclaim policy is Retain. Remedy:
    /// `holystone restore -n NS CLAIM` brings the claim back. To destroy the data, run `holystone disk erase NAME` for
    /// an agent's disk, or annotate another PV `holystone.dev/reclaim=Recycle`; a lost disk is given up with
    /// `holystone disk forget NAME`.
    Retained,
    /// The PV was released before Holystone could switch it to Retain, so its provisioner or the stock recycler
    /// destroys the data with no undo period. Remedy: None for this volume. For others, opt in and have the controller
    /// running before the claim is deleted.
    NotHeld,
    /// A `holystone.dev/` annotation on the PV, StorageClass or StatefulSet has an invalid value, so nothing that
    /// depends on it is erased or recovered. Remedy: Correct the annotation that the message names. An erasure or
    /// recovery that is due then goes ahead.
    InvalidPolicy,
    /// An annotation in which Holystone keeps its own state, on a PV or StatefulSet, cannot be parsed. Remedy: Correct
    /// or remove the annotation that the message names. An erasure that is due then goes ahead.
    InvalidState,
    /// The StorageClass of the disk, PV or claim does not exist, or the claim has none and no PV is without one.
    /// Remedy: Create the class, or create the claim again with one that exists. For a released PV,
    /// `holystone reclaim PV` destroys the data without waiting for the class.
    NoStorageClass,
    /// An agent's released PV has the reclaim policy Recycle, which needs an opt-in. Remedy:
    /// `kubectl annotate pv NAME holystone.dev/reclaim=Recycle`, which has its data erased.
    VolumeUnsupportedReclaimPolicy,

    // Any erasure.
    /// An admin has paused all erasures and deletions in the cluster. Remedy: `holystone resume`, after which all data
    /// that is due for erasure is destroyed.
    Paused,
    /// Holystone's CRDs are not installed, so the controller erases and deletes nothing. Remedy:
    /// `holystone crds | kubectl apply -f -`.
    NoCRDs,
    /// The erasure or check waits because the most that may run at once are running. Remedy: None; it ends by itself.
    /// To run more at once, raise the agent's `maxConcurrentErasures` or the controller's `--max-recyclers`.
    Queued,
    /// A pod, container or process still uses the volume or the deleted claim, or the agent cannot tell whether one
    /// does. Remedy: Wait for the user that the message names, or stop it. The deletion or erasure then goes ahead, so
    /// restore the claim first if its data is needed.
    InUse,
    /// A recycler pod is erasing the volume, or a claim waits for pool space that is being erased. Remedy: None; it
    /// ends by itself.
    Erasing,
    /// Another PV or claim has a name that Holystone needs for this volume. Remedy: Delete the other object if it is
    /// not needed, which can destroy its data. For a whole disk, you can rename its entry in the class's folder
    /// instead.
    NameTaken,
    /// The API server refused to create the disk's PV or cleanup Job, or refused a write of a move. It is tried again.
    /// Remedy: Fix the cause in the message, such as RBAC or an admission policy.
    Refused,

    // An agent's erasure.
    /// The PV is Released but its claim still exists, so the agent does not erase it. Remedy: If it lasts, see
    /// `holystone why pvc/NAME -n NS`. The data is erased once the claim is gone.
    ClaimExists,
    /// The agent cannot read the kubelet's folder or the node's `/proc`, so it cannot tell whether a pod still uses the
    /// volume. Remedy: Mount both into the agent, and name them with `--kubelet-dir` and `--node-proc`.
    NoKubeletFolder,
    /// A cleanup Job of the static provisioner is still running on the disk. Remedy: Wait for the Job, or delete it.
    /// The agent then erases the disk again.
    EarlierJob,
    /// The node has a device active on top of the disk, such as a tenant's LVM volume or RAID array. For a released
    /// disk, the agent tries to deactivate it. Remedy: If it lasts and nothing else needs that device, run the command
    /// in the message on the node. An erasure that is due then goes ahead.
    InUseByNode,
    /// The cleanup Job's pod cannot be created, scheduled or started. Remedy: Fix the cause in the message;
    /// `kubectl describe job` shows the Job's events.
    JobInTrouble,
    /// The cleanup Job is deleted, and its pods have not ended yet. Remedy: If it lasts, see why with
    /// `kubectl describe pod`.
    JobTerminating,
    /// An erasure or check has made no progress for ten minutes. Remedy: Check the disk, and the cleaner command if
    /// there is one. `holystone pause` stops all erasures.
    Stalled,
    /// The erasure failed or could not start, or a local-path folder is kept for its `teardown` script. The agent
    /// retries its own erasures, but not a failed cleanup Job. Remedy: Fix the cause in the message. `holystone reclaim
    /// PV` tries again now, and `holystone disk erase NAME` erases a kept folder; both destroy the data.
    VolumeFailedDelete,
    /// The agent has deleted the disk's PV, but other finalizers keep it. Remedy: Check the controllers of the
    /// finalizers in the message; see `holystone why pv/NAME`.
    VolumeTerminating,

    // An agent's disk.
    /// The disk is quarantined: it came back after recovery had replaced its claim, and still has that claim's data.
    /// Remedy: `holystone disk adopt NAME --claim NS/CLAIM` gives the data to a claim. `holystone disk erase NAME`
    /// destroys it.
    Abandoned,
    /// The agent could not read the disk to check that it is empty. It keeps trying. Remedy: Fix the cause in the
    /// message, or replace the disk.
    CheckFailed,
    /// An admin has cordoned the disk, so it is offered to no new claim. Remedy: `holystone disk uncordon NAME` offers
    /// it again.
    Cordoned,
    /// The disk is quarantined, and its data is partly erased. Remedy: `holystone disk adopt NAME --claim NS/CLAIM`
    /// gives what is left to a claim. `holystone disk erase NAME` destroys it.
    DamagedData,
    /// The disk is offline, read-only or degraded, or reports filesystem errors or an NVMe warning. Remedy: Save any
    /// data that is needed, then repair or replace the disk.
    DiskFailing,
    /// The disk's filesystem has under 1 MiB free, or no free inodes. Remedy: Make room on it.
    DiskFull,
    /// The disk is gone or unmounted, or another disk is at its path. Remedy: Attach or mount it again, or run
    /// `holystone disk identify NAME` if the disk at the path is the right one. If it is gone for good,
    /// `holystone replace -n NS POD` or `holystone disk forget NAME` gives up its data.
    DiskMissing,
    /// A bound disk is now smaller than its PV's capacity. Remedy: Grow the disk back, or copy the data to another
    /// volume.
    DiskShrunk,
    /// Looking at the disk's path fails or hangs, or the agent cannot reach it. It keeps trying. Remedy: Fix the cause
    /// in the message; check the disk, its mount and the agent's mounts.
    DiskUnreadable,
    /// The agent cannot tell whether the disk at the path is still the same one, so it neither offers nor erases it.
    /// Remedy: If it is the same, run `holystone disk identify NAME`; a wrong answer has another disk's data exposed or
    /// erased. Otherwise bring the right disk back, or give it up with `holystone disk forget NAME`.
    IdentityChanged,
    /// Another node has a `LocalDisk` for the same device, as with a shared LUN or a renamed node. Remedy: If the disk
    /// has left that node for good, run `holystone disk forget` on the other `LocalDisk`. If these are different disks
    /// with one serial number, annotate the class `holystone.dev/node-local-ids=true`.
    KnownElsewhere,
    /// The agent's Node does not exist or has no hostname label, so no PV can be made. Remedy: Check the agent's node
    /// name, and the Node's `kubernetes.io/hostname` label.
    NoNode,
    /// The agent's configuration does not cover the disk or folder. Remedy: Add it to the class's configuration, or to
    /// `localPath.paths`. `holystone disk forget NAME` gives it up with its data unerased.
    NotConfigured,
    /// Another PV's path leads to this disk, so it is neither offered nor erased. Remedy: See `holystone why pv/NAME`
    /// for the other PV. Correct its path or remove it if its data is not needed, or take the disk out of the class's
    /// folder.
    PathTaken,
    /// The PV's `claimRef` keeps it, with any data, for one claim by name. Remedy: Create that claim.
    Reserved,
    /// The disk has two PVs, so two claims may have data on it. Remedy: Save what each needs, then delete the claim and
    /// PV of one of them, which gives up that claim's data.
    SecondVolume,
    /// The disk or folder shares storage with another one or with a pool, so it is neither offered nor erased. Remedy:
    /// Take one of the two out of its class's folder. Of two local-path volumes, run `holystone disk forget NAME` on
    /// the one that has no claim.
    SharedStorage,
    /// The disk or folder holds data that no PV accounts for, or a bound disk has changed since the backup from which
    /// the cluster was restored. Remedy: `holystone disk adopt NAME --claim NS/CLAIM` gives the data to a claim (leave
    /// out `--claim` if it is bound), and `holystone disk erase NAME` destroys it. If it is in the way of a new
    /// local-path folder, move it away.
    UnexplainedData,

    // A pool and its volumes.
    /// The claim or its class asks for something that a pool cannot give, such as a data source, a selector or an
    /// unknown parameter. Remedy: Create the claim or class again without what the message names.
    InvalidClaim,
    /// The key of an encrypted volume is not on its node. Remedy: Put the key file back into `keys/` in the chart's
    /// `stateDir`. Without it the data is lost.
    KeyMissing,
    /// The pool has too little free space to make or grow the volume. Remedy: Add space, or ask for less; see
    /// `kubectl get localpools`.
    PoolFull,
    /// The pool is not configured, or its folder or volume group is missing, unreadable or failing. Remedy: Fix the
    /// cause in the message. To go on with whatever is now in a missing pool's place, run
    /// `kubectl delete localpool NAME`.
    PoolUnavailable,
    /// The claim's volume is being made, or waits for the scheduler, its provisioner or its pod's other claims. Remedy:
    /// None; it ends by itself. If it lasts, see the events with `kubectl describe pvc NAME`.
    Provisioning,
    /// The agent failed to make or change a volume in its pool. It keeps trying. Remedy: Fix the cause in the message.
    ProvisioningFailed,

    // A folder in local-path-provisioner's place.
    /// The folder waits for the `local-path` controller to take its PV over from local-path-provisioner. Remedy: None;
    /// it ends by itself. If it lasts, check that the controller runs, and look for a `NotTakenOver` event on the PV.
    TakingOver,
    /// The folder is erased, and waits for the `local-path` controller to run any `teardown` script. Remedy: None; it
    /// ends by itself. If it lasts, check that the controller runs, and see the `LocalDisk`'s events.
    TearingDown,

    // The reclaim controller.
    /// An attempt to erase the volume failed, and the next is at the time in the message. Remedy: Fix the cause if it
    /// repeats. `holystone reclaim PV` tries again now, which destroys the data.
    BackOff,
    /// A claim, or a recycler pod's temporary claim, has a fitting PV and waits for Kubernetes to bind the two. Remedy:
    /// None; it ends by itself. If it lasts, check kube-controller-manager and the scheduler.
    Binding,
    /// A pod is identifying the disk at the volume's path before it is erased. Remedy: None; it ends by itself.
    Inspecting,
    /// An attempt to erase the volume has ended, and its recycler pod or temporary claim is not gone yet. Remedy: None;
    /// it ends by itself. If it lasts, check the finalizers in the message.
    CleaningUp,
    /// The API server refuses a write that cleans up after a recycler pod, and the volume is not offered meanwhile.
    /// Remedy: Fix the cause in the message, such as RBAC or an admission policy.
    CleanupFailed,
    /// A network volume is not erased until even a force-deleted pod should have stopped writing to it. Remedy: None;
    /// it ends at the time in the message.
    GracePeriod,
    /// The PV is being handed to its provisioner for deletion, and waits for the old PV object or its temporary copy to
    /// go. Remedy: None; it ends by itself. If it lasts, check the finalizers in the message.
    HandingBack,
    /// The node is not Ready, so its volumes can be neither used nor erased. Their data may be intact. Remedy: Bring
    /// the node back; see `kubectl describe node NAME`. Delete the Node only if the machine is off for good, as
    /// recovery may then give up its data.
    NodeNotReady,
    /// The API server refuses a write that the reclaim controller needs for this PV. Remedy: Fix the cause in the
    /// message, such as RBAC or an admission policy.
    ReclaimBlocked,
    /// The PV is Failed: it is not safe to erase, or the attempts to erase or delete it failed. Remedy: Fix the cause
    /// in the message. If Holystone erases the volume, `holystone reclaim PV` tries again, which destroys the data.
    ReclaimFailed,
    /// A recycler pod failed, was deleted or ran out of time. After `--max-retries` more attempts the PV is Failed.
    /// Remedy: Fix the cause in the message; `kubectl describe pv NAME` shows the pod's events.
    RecycleFailed,
    /// The recycler pod is deleted, and has not stopped yet. Remedy: Wait, or bring its node back. Remove the pod's
    /// finalizers only if the machine is off for good: a pod that still runs could erase the next claim's data.
    RecyclerStopping,
    /// The volumes or pool space that would fit the claim are held for their undo period. Remedy: Wait or add storage.
    /// The `holystone reclaim` command in the message ends the hold now, which destroys the held data.
    VolumesHeld,

    // The recovery controller and `holystone replace`.
    /// The node of another provisioner's PV came back after recovery had given up the claim, and the data is kept.
    /// Remedy: Save what is needed. To have the data destroyed, set the reclaim policy back or remove
    /// `holystone.dev/abandoned`, as the message says.
    AbandonedDataKept,
    /// Recovery or `holystone replace` has deleted a claim, which is not gone yet. Remedy: None; it ends by itself. If
    /// it lasts, see `holystone why pvc/NAME -n NS`.
    AwaitingClaimRemoval,
    /// A PodDisruptionBudget does not allow `holystone replace` to evict the pod yet. Remedy: Get the other replicas
    /// Ready, or relax the budget.
    AwaitingDisruptionBudget,
    /// The old pod of a replica that is being replaced has not stopped yet. Remedy: Wait, or bring its node back. If
    /// the machine is off for good, delete its Node, after which recovery may give up the data of all its volumes.
    AwaitingPodEnd,
    /// A replaced replica is not Ready on its new claims yet, and no other is replaced until it is. Remedy: None; it
    /// ends by itself. If it lasts, see `holystone why pod/NAME -n NS`.
    AwaitingReplica,
    /// The node of a claim that belongs to no StatefulSet is gone, and recovery deletes the claim at the time in the
    /// message. Remedy: To keep the data, bring the node back before then, or run `holystone pause`.
    ClaimLost,
    /// The pod of a replica that is being replaced does not belong to the StatefulSet, or a pod that a move must stop
    /// has no owner to make it again. Remedy: Delete the pod, which loses what it keeps outside persistent claims.
    ForeignPod,
    /// The Node that the volume is on no longer exists. Remedy: Have the node join again. If it is gone for good, give
    /// up the data: `holystone replace -n NS POD` for a replica, `kubectl delete` for another claim or PV,
    /// `holystone disk forget NAME` for a `LocalDisk`.
    NodeGone,
    /// The StatefulSet has a `holystone.dev/replacing` annotation that neither recovery's checks nor
    /// `holystone replace` approved, so nothing is deleted. Remedy: Remove the annotation to cancel.
    /// `holystone replace -n NS POD` goes ahead, which gives up the replica's data.
    NotApproved,
    /// A volume is lost, and neither its StatefulSet nor its class has opted in to recovery. Remedy: Bring the node or
    /// disk back. To give up the data, set `holystone.dev/replace-lost-after` on the set or class, run
    /// `holystone replace -n NS POD`, or delete the claim or PV.
    NotOptedIn,
    /// Recovery has stopped because half or more of a set's replicas, or more than `--max-lost-nodes-percent` of the
    /// storage nodes, are lost. Remedy: Bring the nodes or disks back. To give up the data, run
    /// `holystone replace -n NS POD`, or remove `holystone.dev/recovery-halted` from the PV to have the limits checked
    /// again.
    RecoveryHalted,
    /// A replica's node or disk is lost, and recovery gives it empty volumes at the time in the message. Remedy: None,
    /// if the application rebuilds the replica. To keep the data, bring the node or disk back before then, or run
    /// `holystone pause`.
    ReplicaLost,
    /// A lost replica is not replaced while half or more of the replicas are lost or on nodes that are not Ready.
    /// Remedy: Bring those nodes back. `holystone replace -n NS POD` replaces it anyway, which gives up its data.
    TooFewReplicasLeft,
    /// A lost claim is mounted by a StatefulSet's pod but is not from the set's templates, so recovery does not delete
    /// it. Remedy: Bring the node back, or delete the claim, which gives up its data.
    UsedByStatefulSet,

    // A move.
    /// No node has both room for the new volumes and a place for the pod. Remedy: Free some space, or cancel the move
    /// with `kubectl delete volumemove` and name another node, class or size.
    NoTarget,
    /// An agent has not taken its part in a move, or has yet to stop writing. Remedy: See that the agents of both nodes
    /// run, with `--move-address`.
    AwaitingAgent,
    /// The copy has failed or cannot start, and is tried again. After eight failures the move is cancelled. Remedy: Fix
    /// the cause in the message.
    CopyFailed,

    // The growth and unstick controllers.
    /// A claim is smaller than its StatefulSet's `holystone.dev/claim-size`, and can be grown only once it is bound.
    /// Remedy: None; it ends by itself. If it lasts, see `holystone why pvc/NAME -n NS`.
    AwaitingBinding,
    /// A claim waits to be grown by its storage driver, or by the kubelet of a pod that uses it. Remedy: None; it ends
    /// by itself. If it lasts, see `holystone why pvc/NAME -n NS`.
    Resizing,
    /// A pod that is stuck on a superseded revision is replaced once the pods of lower ordinals are Ready. Remedy: If
    /// it lasts, see `holystone why pod/NAME -n NS` for the pod that is awaited.
    AwaitingEarlierPod,

    // The StatefulSet controller.
    /// The StatefulSet waits for a pod to stay Ready for `minReadySeconds`. Remedy: None; it ends by itself.
    PodNotAvailable,
    /// The StatefulSet waits for a pod to be Ready. Remedy: If it lasts, see `holystone why pod/NAME -n NS`. Delete the
    /// pod if the message says that its revision is superseded.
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
