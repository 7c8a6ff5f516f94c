//! A finding's `reason`.

use std::fmt;

use holystone_api::Wait;
use holystone_api::disk::State;
use holystone_api::reason::Reason;
use serde::{Serialize, Serializer};

/// One word in CamelCase. Whatever code decides by has a variant; text is only shown.
///
/// docs/reference/reasons.md is generated from the unit variants' comments.
#[derive(Clone, Debug, PartialEq)]
pub enum Code {
    Wait(Reason),
    /// A disk that does not wait.
    Disk(State),
    /// One from Kubernetes, such as a container's waiting reason, or a wait that [`Reason`] has no variant for.
    Text(String),

    // A move.
    /// The move is under way. Remedy: None; it ends by itself. `kubectl delete volumemove NAME` cancels it.
    Moving,
    /// The claims have their new volumes. Remedy: None. The `VolumeMove` is removed after a day.
    Moved,
    /// The move was given up for the cause in the message, and the claims have their old volumes. Remedy: Fix the cause,
    /// and run `holystone move` again.
    MoveCancelled,

    // Several kinds of object.
    /// The claim and its PV are bound to each other. Remedy: None.
    Bound,
    /// The object is deleted, and waits for the finalizers in the message. Remedy: If it lasts, check that their
    /// controllers run. Remove a finalizer by hand only if its controller is gone for good, as that skips its clean-up.
    Finalizer,
    /// A Holystone annotation has no effect because it is misspelt, is set as a label, or is on the wrong kind of
    /// object. Remedy: Remove it, and set the right annotation if that was meant. The right one can have data erased or
    /// a claim deleted.
    IgnoredKey,
    /// The claim's PV is gone or belongs to another claim, or a bound PV's node or disk is gone. Remedy: Bring the PV,
    /// node or disk back. If the data is gone for good, give it up with `holystone replace -n NS POD` or by deleting
    /// the claim.
    Lost,
    /// The claim that a pod names, or the PV that a claim names, does not exist. Remedy: Create it.
    /// `holystone restore -n NS CLAIM` brings back a deleted claim whose data is still kept.
    NotFound,
    /// The node of the pod, disk or free PV is gone, not Ready or otherwise closed to it. Remedy: Fix the node's
    /// problem, which is shown as the cause.
    OutOfReach,
    /// Kubernetes has not yet made the PV Available or scheduled the pod, or a claim is unbound and PVs or
    /// StorageClasses could not be read. Remedy: If it lasts, check kube-controller-manager or the scheduler. For a
    /// claim, see the warnings for what could not be read.
    Pending,
    /// The node or pod is Ready, or all of the StatefulSet's pods are Ready and up to date. Remedy: None.
    Ready,
    /// The object is deleted but not gone: a pod has not stopped yet, or a PV's claim still exists. Remedy:
    /// Force-delete a pod only if its machine is known to be off. A PV goes when its claim is deleted, which can
    /// destroy the data; `holystone why pv/NAME` shows how to keep it.
    Terminating,
    /// The object, or a StatefulSet's pods, could not be read. Remedy: See the warnings for the cause, usually a
    /// missing permission to list them.
    Unreadable,

    // A PV.
    /// The PV is open to any claim that it fits. Remedy: None.
    Available,
    /// The released PV waits for its provisioner or the stock recycler to destroy its data. Remedy: None; it ends by
    /// itself. If it lasts, see the events with `kubectl describe pv NAME`.
    Deleting,
    /// The PV's claim is gone, and the message says who erases or keeps the data. Remedy: If it waits for Holystone,
    /// check that the agent or controller runs. If nothing reclaims it, restore the claim with `holystone restore`, or
    /// annotate the PV `holystone.dev/reclaim=Recycle`, which has the data erased.
    Released,
    /// The PV's claim is gone, and Kubernetes has not marked the PV Released yet. Remedy: None; it ends by itself.
    Releasing,
    /// Holystone keeps the PV from all claims, because its disk is not known to be clean or is not usable. Remedy: See
    /// the disk's reason, with `holystone why disk/NAME`.
    Withheld,

    // A claim.
    /// The claim asks for more than it has, and waits for its volume or filesystem to be grown. Remedy: Usually none. A
    /// filesystem grows only while a pod uses the claim, and a whole local disk must be enlarged by an admin.
    Growing,
    /// The claim's class is `WaitForFirstConsumer`, and no pod uses the claim. Remedy: Create a pod that uses it.
    NoConsumer,
    /// No free PV has the claim's class, size, modes and labels. Remedy: Add a disk, free one, or ask for less; see
    /// `holystone status --class NAME -o wide`.
    NoFittingVolume,
    /// Free PVs fit the claim, but the scheduler puts its pod on none of their nodes. Remedy: See what rules those
    /// nodes out with `kubectl describe pod NAME`.
    NoVolumeForPod,
    /// The claim asks for more than it has, and growing its volume or filesystem fails. Remedy: Fix the cause in the
    /// message; `kubectl describe pvc NAME` shows the events.
    ResizeFailing,
    /// The claim's class is `WaitForFirstConsumer`, but its pod already has a node, so the scheduler does not bind the
    /// claim. Remedy: Create the pod again, with a `nodeSelector` in place of `nodeName`.
    SchedulerBypassed,
    /// The PV in the claim's `volumeName` does not fit it, in the way that the message says. Remedy: Create the claim
    /// again so that it matches the PV.
    VolumeMismatch,
    /// The PV in the claim's `volumeName` does not exist. Remedy: Create the PV, or create the claim again with another
    /// `volumeName` or none.
    VolumeMissing,
    /// The PV in the claim's `volumeName` is bound to or kept for another claim, or is being deleted. Remedy: Create
    /// the claim again with another `volumeName` or none. For a deleted claim's data, use `holystone restore`.
    VolumeTaken,

    // A pod.
    /// A pod that the StatefulSet should have does not exist yet. Remedy: If it lasts, fix the cause that is shown,
    /// such as a quota or a Terminating claim.
    NotCreated,
    /// The pod is running but not Ready. Remedy: If it lasts, check its readiness probe and events with
    /// `kubectl describe pod NAME`.
    NotReady,
    /// A pod that is not the StatefulSet's has the name of one of its replicas. Remedy: Give the pod the selector's
    /// labels to have it adopted, or delete it, which loses what it keeps outside persistent claims.
    PodNameTaken,
    /// The pod has a node, and its containers have not started yet. Remedy: None; it ends by itself. If it lasts, see
    /// the events with `kubectl describe pod NAME`.
    Starting,

    // A StatefulSet.
    /// Under OrderedReady, the set starts no more pods until one is Ready, which never happens if that pod needs a
    /// quorum. Remedy: With Holystone's StatefulSet controller, annotate the set `holystone.dev/start-together=true`.
    /// Otherwise delete it with `--cascade=orphan`, and apply it with `podManagementPolicy: Parallel`.
    AwaitsPeers,
    /// A pod of the StatefulSet is missing, is not Ready or has a problem with a volume. Remedy: See the reasons of its
    /// pods, which are shown as the causes.
    Degraded,
    /// The set's `holystone.dev/skip-ordinals` is invalid or not in force. Remedy: Correct or remove the annotation.
    /// Only Holystone's StatefulSet controller follows it.
    NotSkipped,
    /// The set's update strategy is OnDelete, and a pod still has an earlier template. Remedy: To update the pod, run
    /// `kubectl delete pod NAME`.
    OnDelete,
    /// The set's partition keeps some pods on an earlier template. Remedy: To update them, lower
    /// `spec.updateStrategy.rollingUpdate.partition`.
    Partitioned,
    /// The set's pods are being updated to its latest template. Remedy: None; it ends by itself.
    RollingOut,
    /// A rollout waits for a pod that fails with the new template, or that has an earlier one and is not Ready. Remedy:
    /// If the template is at fault, fix it or run `kubectl rollout undo sts/NAME`. Then delete the pod if it is not
    /// replaced; its claims are kept.
    RolloutStuck,
    /// The set's surplus pods are being removed. Remedy: None; it ends by itself.
    ScalingDown,
    /// No StatefulSet controller has seen the set's latest change. Remedy: If it lasts, check that
    /// kube-controller-manager's or Holystone's StatefulSet controller runs.
    Unobserved,

    // A node, and Holystone's agents and controller.
    /// The node's agent pod is missing or not Ready, so nothing on the node is published, erased or mounted from a
    /// pool. Remedy: See why with `kubectl describe` on the pod or DaemonSet. If Holystone was uninstalled on purpose,
    /// run `holystone handback`.
    AgentNotRunning,
    /// The disk's PV was released or its hold ended over two minutes ago, and the agent has not acted. Remedy: Check
    /// that the agent runs on that node, and read its log.
    AgentSilent,
    /// No pod of the controller is Ready, so no volume is recycled, provisioned or recovered, and a deleted claim can
    /// stay Terminating. Remedy: See why with `kubectl describe` on the pod or Deployment. If Holystone was uninstalled
    /// on purpose, run `holystone handback`.
    ControllerNotRunning,
    /// The volume's node is cordoned, so no new pod can use the volume. Remedy: `kubectl uncordon NODE`.
    NodeCordoned,
    /// The node's labels no longer match the PV's node affinity. Remedy: Restore the labels; `kubectl describe pv NAME`
    /// shows the affinity.
    NodeRelabelled,
}

impl From<Reason> for Code {
    fn from(reason: Reason) -> Self {
        Self::Wait(reason)
    }
}

impl From<&Wait> for Code {
    fn from(wait: &Wait) -> Self {
        match wait.kind() {
            Reason::Other => Self::Text(wait.reason.clone()),
            reason => Self::Wait(reason),
        }
    }
}

/// Only for reasons that come from Kubernetes at run time.
impl From<&str> for Code {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl PartialEq<Reason> for Code {
    fn eq(&self, reason: &Reason) -> bool {
        *self == Self::Wait(*reason)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Wait(reason) => write!(f, "{reason}"),
            Self::Disk(state) => write!(f, "{state:?}"),
            Self::Text(text) => f.write_str(text),
            _ => write!(f, "{self:?}"),
        }
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
