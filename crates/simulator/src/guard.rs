//! The safety guards, and how each is taken away at the product's boundary.

use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Claim, Node, Pod, Volume};
use holystone_api::record::ErasureRecord;
use holystone_api::{Kind, Object, names};
use holystone_erase::Outcome;
use holystone_runtime::pause;
use holystone_runtime::simulation::Bytes;
use serde_json::{Value, json};

use crate::actor::Actor;
use crate::kubernetes::{CLEANER, Capacity, RECYCLER, ended};
use crate::machines::erased;
use crate::server::{Stored, encode, merge};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Guard {
    /// Writes to PVs name a resourceVersion
    VolumeVersion,
    /// A pod on a node that is there gets time to stop
    GracefulDeletion,
    /// What is read before a destructive step comes from the server, not from a cache
    LiveReads,
    /// A Released volume's claim is looked for, as the phase can lag
    ClaimLookup,
    /// The intent to erase is on the PV, where restore sees it
    Intent,
    /// A disk is marked dirty before its PV can be bound
    DirtyMark,
    /// A disk with no known past is read through
    CleanCheck,
    /// The disk at a path is checked to be the one that was meant
    Identity,
    /// A free device that has grown is read through again
    GrowthCheck,
    /// An erasure puts back the attributes of a filesystem's root
    RootAttributes,
    /// The agent waits for the kubelet to let go of a volume
    AgentWaitsForPods,
    /// So does a recycler pod
    RecyclerWaitsForPods,
    /// A recycled volume is offered only if its pod succeeded
    RecyclerVerdict,
    /// A Job is believed only with its report
    JobReport,
    /// A Job's pod erases only while its agent permits that
    JobPermit,
    /// An agent knows the PV that it has just made, by the reply or by its fixed name
    VolumeName,
    /// One agent at a time has a node's disks
    FolderLock,
    /// The native policy Retain is honoured
    RetainPolicy,
    /// A class's opt-in does not reach back to an earlier release
    Enrolment,
    /// The undo period is honoured
    UndoPeriod,
    /// It is noted on the PV, and stands when its annotation or class is gone
    NotedPeriod,
    /// A longer one stops a recycler pod
    LongerPeriod,
    /// A claim stays until its volume has been made safe
    UndoFinalizer,
    /// A held volume is switched to Retain, so that a provisioner leaves it alone
    SuspendedPolicy,
    /// Recovery marks what it gives up, and nobody erases that
    AbandonedMark,
    /// holystone pause is honoured
    Pause,
    /// A copy of the pause outlasts the CRD
    PauseCopy,
    /// The commands know that no undo period holds a static provisioner back
    ProvisionerName,
    /// A replica is replaced only if its Node is gone
    NodeLookup,
    /// A deleted claim stays while a pod uses it
    PodLookup,
    /// A pool's new volume is zeroed
    ZeroedVolume,
    /// So is the space that one grows by
    ZeroedGrowth,
    /// A volume whose PV is gone still counts as dirty
    Quarantine,
    /// An erasure is recorded before its volume leaves the pool
    ErasureRecord,
    /// The request for a volume ends with its first use
    UsedMark,
    /// Space that a volume has is not free
    FreeSpace,
    /// A request names its pod's other claims
    PodsClaims,
    /// A pool lists the spares that a crash has left
    SpareListing,
    /// The scheduler is told what a pool has free
    PublishedCapacity,
    /// A pool says which of its volumes lack their keys
    KeyLookup,
    /// A move switches only after its last pass
    LastPass,
    /// And only after its pods have stopped
    StoppedPods,
    /// And only if the copy is equal to the old volume
    CopyCheck,
    /// A swap holds the volume that it puts aside
    SwapHold,
    /// Its note names every claim, for the run that finishes it
    SwapNote,
}

impl Guard {
    /// Empties an argument that the agent gives its machine, if this is the guard that is removed.
    pub(crate) fn strip<T: Default>(self, removed: Option<Self>, argument: &mut T) {
        if removed == Some(self) {
            *argument = T::default();
        }
    }

    pub(crate) fn is_missed_at_rest(self) -> bool {
        matches!(self, Self::SpareListing | Self::PublishedCapacity | Self::SwapNote)
    }

    pub(crate) fn doctor_write(self, by: Actor, kind: &Kind, body: &mut Value, version: usize) {
        let without_version = json!({ "resourceVersion": null });
        let is_creation = body.get("kind").is_some();
        let patch = match self {
            Self::VolumeVersion if kind == Volume::KIND && body.get("preconditions").is_some() => {
                json!({ "preconditions": without_version })
            }
            Self::VolumeVersion if kind == Volume::KIND => json!({ "metadata": without_version }),
            Self::GracefulDeletion if kind == Pod::KIND && body.get("preconditions").is_some() => {
                json!({ "gracePeriodSeconds": 0 })
            }
            Self::DirtyMark if kind == LocalDisk::KIND => match body["status"]["contents"].as_str()
            {
                Some("Offered" | "Used") => json!({ "status": { "contents": "Clean" } }),
                _ => return,
            },
            Self::CleanCheck if body["status"]["contents"] == "Unexplained" => {
                json!({ "status": { "contents": "Clean" } })
            }
            Self::Quarantine if body["status"]["state"] == "Quarantined" => {
                json!({ "status": { "contents": "Clean" } })
            }
            Self::ErasureRecord if kind == ErasureRecord::KIND => {
                json!({ "spec": { "outcome": "Failed" } })
            }
            Self::SwapHold if body["metadata"]["annotations"][names::SWAPPED_OUT].is_string() => {
                json!({ "metadata": { "annotations": { names::UNDO_PERIOD: null, names::RESCUE: null } } })
            }
            Self::PublishedCapacity if kind == Capacity::KIND => json!({ "capacity": "0" }),
            Self::Identity => return drop_flag(body, "--identity="),
            Self::RootAttributes => return drop_flag(body, "root-attributes"),
            Self::JobPermit => return drop_flag(body, "--permit"),
            Self::AgentWaitsForPods if by.is_agent() => return drop_flag(body, "--volume="),
            Self::RecyclerWaitsForPods if by.is_controller() => {
                return drop_flag(body, "--volume=");
            }
            Self::VolumeName if kind == Volume::KIND && is_creation && by.is_agent() => {
                json!({ "metadata": { "name": format!("local-pv-{version}") } })
            }
            Self::UndoFinalizer if kind == Claim::KIND => {
                let finalizers =
                    body.pointer_mut("/metadata/finalizers").and_then(Value::as_array_mut);
                return finalizers
                    .into_iter()
                    .for_each(|all| all.retain(|name| name != names::UNDO_FINALIZER));
            }
            Self::SuspendedPolicy if kind == Volume::KIND && !is_creation => {
                json!({ "spec": { "persistentVolumeReclaimPolicy": null } })
            }
            _ => return,
        };
        merge(body, patch);
    }

    /// In changes. A PV's own staleness is caught by its version.
    pub(crate) fn lag_of_reads(self, kind: &Kind) -> Option<usize> {
        (self == Self::LiveReads && kind != Volume::KIND).then_some(8)
    }

    /// From the creator, until its watch tells.
    pub(crate) fn hides_creation(self, kind: &Kind) -> bool {
        self == Self::VolumeName && kind == Volume::KIND
    }

    /// `None` hides the object.
    pub(crate) fn doctor_read(self, to: Actor, object: &Stored, live: bool) -> Option<Bytes> {
        let annotated =
            |name: &str, value: Value| json!({ "metadata": { "annotations": { name: value } } });
        let has = |name: &str| object.metadata()["annotations"][name].is_string();
        let patch = match self {
            Self::ClaimLookup if object.is(Claim::KIND) && live && to.is_agent() => return None,
            Self::NodeLookup
                if object.is(Node::KIND) && object.key == "n0" && to.is_controller() =>
            {
                return None;
            }
            Self::PodLookup
                if object.is(Pod::KIND) && object.metadata()["annotations"].is_null() =>
            {
                return None;
            }
            Self::LastPass if object.json["status"]["target"]["copied"] == "First" => {
                json!({ "status": { "target": { "copied": "Last" } } })
            }
            Self::StoppedPods
                if object.is(Pod::KIND) && live && object.json["status"]["phase"] == "Running" =>
            {
                return None;
            }
            Self::PauseCopy if object.key == pause::COPY && !to.is_command() => return None,
            Self::GrowthCheck if object.is(LocalDisk::KIND) => {
                json!({ "status": { "sizeBytes": null } })
            }
            Self::NotedPeriod if let Some(mut note) = outlasting_note(object) => {
                note["undoPeriod"] = "0s".into();
                annotated(names::PROMISE, note.to_string().into())
            }
            Self::UsedMark if object.json["status"]["state"] == "Missing" => {
                json!({ "metadata": { "annotations": { names::REQUEST: "{}" } }, "status": { "contents": "Unknown" } })
            }
            Self::PodsClaims if to.is_agent() && has(names::REQUEST) => {
                let request = object.metadata()["annotations"][names::REQUEST].as_str()?;
                annotated(names::REQUEST, request.replace("together", "unread").into())
            }
            Self::SwapNote if has(names::SWAP) => {
                let mut note: Value =
                    object.metadata()["annotations"][names::SWAP].as_str()?.parse().ok()?;
                note["pairs"].as_array_mut()?.truncate(1);
                annotated(names::SWAP, note.to_string().into())
            }
            Self::LongerPeriod if has(names::RECYCLING) => {
                annotated(names::UNDO_PERIOD, "0s".into())
            }
            // The product must not see that its write had no effect.
            Self::SuspendedPolicy if has(names::SUSPENDED_POLICY) => {
                json!({ "spec": { "persistentVolumeReclaimPolicy": "Retain" } })
            }
            // A claim with no such finalizer would give it away.
            Self::ProvisionerName if to.is_command() && object.is(Claim::KIND) => {
                json!({ "metadata": { "finalizers": [names::UNDO_FINALIZER] } })
            }
            Self::ProvisionerName if to.is_command() => {
                annotated(names::PROVISIONED_BY, Value::Null)
            }
            Self::JobReport if to.is_agent() && is_silent_success(object) => {
                json!({ "status": ended(CLEANER, &Outcome::Erased(erased("any")).into()) })
            }
            Self::Intent if to.is_person() => annotated(names::RELEASE, Value::Null),
            Self::UndoPeriod => annotated(names::UNDO_PERIOD, Value::Null),
            Self::AbandonedMark => annotated(names::ABANDONED, Value::Null),
            Self::Pause => annotated(names::PAUSED, Value::Null),
            Self::Enrolment
                if object.view().is_some_and(|volume: &Volume| volume.release().is_some()) =>
            {
                annotated(names::ENROLLED, "true".into())
            }
            Self::RetainPolicy if object.is(Volume::KIND) && to.is_agent() => {
                json!({ "spec": { "persistentVolumeReclaimPolicy": "Delete" } })
            }
            Self::RecyclerVerdict
                if object.json["status"]["phase"] == "Failed" && object.is(Pod::KIND) =>
            {
                json!({ "status": ended(RECYCLER, &Outcome::Erased(erased("any")).into()) })
            }
            _ => return Some(object.bytes()),
        };
        let mut json = object.json.clone();
        merge(&mut json, patch);
        Some(encode(&json))
    }
}

/// The note of a period that no annotation states any more.
fn outlasting_note(volume: &Stored) -> Option<Value> {
    let note: Value = volume.metadata()["annotations"][names::PROMISE].as_str()?.parse().ok()?;
    (note["outlastsAnnotations"] == true).then_some(note)
}

fn is_silent_success(pod: &Stored) -> bool {
    pod.json["status"]["containerStatuses"][0]["state"]["terminated"]["message"] == ""
}

/// From a Job or a recycler pod.
fn drop_flag(object: &mut Value, flag: &str) {
    for list in ["/spec/template/spec/containers/0/command", "/spec/containers/0/args"] {
        if let Some(Value::Array(words)) = object.pointer_mut(list) {
            words.retain(|word| !word.as_str().is_some_and(|word| word.contains(flag)));
        }
    }
}
