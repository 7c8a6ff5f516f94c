//! Every label, annotation and finalizer that Holystone defines. They are stored data: never rename one.

use std::hash::Hasher;

// Policy, written by admins.

/// On a PV or StorageClass: `Recycle`, `Delete` or `Retain`.
pub const RECLAIM: &str = "holystone.dev/reclaim";
/// On a PV or StorageClass: the time between release and any destruction, or `forever`.
pub const UNDO_PERIOD: &str = "holystone.dev/undo-period";
/// On a PV or StorageClass: how a device is erased.
pub const ERASE_METHOD: &str = "holystone.dev/erase-method";
/// On a PV or StorageClass: `zero` or `discard`, for the free blocks of a filesystem that has been emptied.
pub const FREE_SPACE: &str = "holystone.dev/free-space";
/// On a PV or StorageClass: `true` says that the path is no disk's mount point, so an empty folder is a clean one.
pub const PLAIN_FOLDER: &str = "holystone.dev/plain-folder";
/// On a StorageClass: `true` says that disks on different nodes can have one serial number and still be different disks.
pub const NODE_LOCAL_IDS: &str = "holystone.dev/node-local-ids";
/// On a PV or StorageClass: `same-name` gives a released volume to the next claim of its last claim's name. `never`
/// does not: on a PV it overrules the class, and on a class it also lets a pod's other claims be rebound without this
/// one.
pub const REBIND: &str = "holystone.dev/rebind";
/// On a StatefulSet or StorageClass: how long a node or disk is gone before its claims are replaced, or `never`.
pub const REPLACE_LOST_AFTER: &str = "holystone.dev/replace-lost-after";
/// On a StatefulSet: the wanted size per claim template, such as `data=20Gi,logs=5Gi`.
pub const CLAIM_SIZE: &str = "holystone.dev/claim-size";
/// On a StatefulSet: `true` replaces an unready pod of an abandoned revision.
pub const UNSTICK: &str = "holystone.dev/unstick";
/// On a StatefulSet: the ordinals that get no pod, such as `1,4`. The number of replicas stays.
pub const SKIP_ORDINALS: &str = "holystone.dev/skip-ordinals";
/// On a StatefulSet: `true` lets pods that have their volumes start without waiting for lower ordinals.
pub const START_TOGETHER: &str = "holystone.dev/start-together";

// State, written by Holystone.

/// Label on PVs, LocalDisks, LocalPools, ErasureRecords and RecordChains: the node whose agent owns the object.
/// See [`label_value`].
pub const NODE: &str = "holystone.dev/node";
/// Label on a signed ErasureRecord: its RecordChain.
pub const CHAIN: &str = "holystone.dev/chain";
/// Annotation on an ErasureRecord: the JSON text that was signed.
pub const STATEMENT: &str = "holystone.dev/statement";
/// Annotation on an ErasureRecord: the signature of its [`STATEMENT`].
pub const SIGNATURE: &str = "holystone.dev/signature";
/// Annotation on an ErasureRecord: why its writer could not sign it.
pub const NOT_SIGNED: &str = "holystone.dev/not-signed";
/// Annotation on an agent's PV: the disk behind it, as a JSON [`crate::disk::Identity`].
pub const DISK_IDENTITY: &str = "holystone.dev/disk-identity";
/// Annotation on a PV or cleanup Job: the release that it belongs to, as a JSON [`crate::release::ReleaseState`].
pub const RELEASE: &str = "holystone.dev/release";
/// Annotation on a PV: its class's opt-in was seen before its release, so it applies.
pub const ENROLLED: &str = "holystone.dev/enrolled";
/// Annotation on a PV: the undo period and the Retain that its claim was promised, as JSON. They outlast the
/// annotations that set them.
pub const PROMISE: &str = "holystone.dev/promise";
/// Annotation on a PV and its LocalDisk: recovery or `holystone replace` gave the claim up, for the reason given. No
/// policy erases these.
pub const ABANDONED: &str = "holystone.dev/abandoned";
/// Annotation on a LocalDisk: a count of its changes. Its agent keeps a copy on the node, to notice a restore of etcd.
pub const SEQUENCE: &str = "holystone.dev/sequence";
/// Annotation on a LocalDisk: the UID of the claim that its PV names since such a restore, or since the PV appeared for
/// a quarantined disk. It may not hold that claim's data.
pub const CLAIM_IN_BACKUP: &str = "holystone.dev/claim-in-backup";
/// Annotation on a LocalDisk: it is quarantined, also while its state says something else, such as Missing.
pub const QUARANTINED: &str = "holystone.dev/quarantined";
/// Annotation on a LocalDisk: every identifier of the disk, as JSON. They decide which disk it is. A plain folder's PV
/// has a copy.
pub const IDENTIFIERS: &str = "holystone.dev/identifiers";
/// Annotation on a LocalDisk: the `id` and `identifiers` of an unknown disk at its path, as JSON, for `disk identify`.
pub const FOUND_INSTEAD: &str = "holystone.dev/found-instead";
/// Annotation on a LocalDisk that is not at its path: where on its node it is. Recovery does not count it as lost.
pub const FOUND_AT: &str = "holystone.dev/found-at";
/// Annotation on a LocalDisk and its PV: the installation whose agent looks after them.
pub const INSTALLATION: &str = "holystone.dev/installation";
/// Annotation on an agent's PV: what it took from its class and the configuration, as JSON.
pub const MADE_FROM: &str = "holystone.dev/made-from";
/// Annotation on the LocalDisk of a pool's volume or a plain folder that has no PV yet: its claim, as a JSON
/// [`crate::pool::Request`].
pub const REQUEST: &str = "holystone.dev/request";
/// Annotation on the LocalDisk of a pool's volume or a plain folder: the bytes that its claim asks for. The controller
/// writes it, and removes it to withdraw the request.
pub const WANTED_BYTES: &str = "holystone.dev/wanted-bytes";
/// Annotation on the LocalDisk of a pool's volume: the bytes that the agent has set aside for it, before it touches the
/// pool.
pub const GRANTED_BYTES: &str = "holystone.dev/granted-bytes";
/// Annotation on the LocalDisk and the PV of a plain folder: a JSON [`crate::local_path::Terms`].
pub const LOCAL_PATH: &str = "holystone.dev/local-path";
/// Annotation on that LocalDisk: a [`crate::local_path::Stage`].
pub const FOLDER_STAGE: &str = "holystone.dev/folder-stage";
/// Annotation on that LocalDisk: why the agent must not erase the folder, which a `teardown` script may need.
pub const KEPT_FOR_TEARDOWN: &str = "holystone.dev/kept-for-teardown";
/// Label on a pod that runs `setup` or `teardown`: the LocalDisk that it is for.
pub const LOCAL_PATH_HELPER: &str = "holystone.dev/local-path-helper";
/// Annotation on that pod: its script, as it cannot mount a ConfigMap of another namespace.
pub const SCRIPT: &str = "holystone.dev/script";
/// Annotation on a ControllerRevision: the digest of its template with a newer API server's defaults filled in.
pub const SAME_TEMPLATE: &str = "holystone.dev/same-template";
/// Label on a CSIStorageCapacity: the LocalPool that it stands for.
pub const POOL: &str = "holystone.dev/pool";
/// Annotation on the LocalDisk CRD, and on the StorageClass that copies it: all destruction is stopped, for this reason.
pub const PAUSED: &str = "holystone.dev/paused";
/// Annotation on the LocalDisk CRD: the UID of the StorageClass that copies [`PAUSED`], and that the CRD overrules.
/// With `ended:` before it, the copy is an earlier pause's and is deleted.
pub const PAUSE_COPY: &str = "holystone.dev/pause-copy";
/// Finalizer on a PV: its data is dealt with before the object goes.
pub const ERASE_FINALIZER: &str = "holystone.dev/erase";
/// With [`RESERVED_NAME`], a `claimRef` that keeps a PV from every claim: no namespace can have a dot in its name.
pub const RESERVED_NAMESPACE: &str = "holystone.dev";
pub const RESERVED_NAME: &str = "reserved";
/// Annotation on a PV: the attempts to empty it, as a JSON [`crate::recycling::Recycling`].
pub const RECYCLING: &str = "holystone.dev/recycling";
/// Annotation on a PV: what its last recycler pod stated beyond its report, as JSON, until that is recorded.
pub const RECYCLER_STATED: &str = "holystone.dev/recycler-stated";
/// Annotation on a PV or LocalDisk: who asked for the erasure. See [`crate::record::requester`].
pub const REQUESTED_BY: &str = "holystone.dev/requested-by";
/// Annotation on a PV: the claim that left it, as a JSON [`crate::saved::SavedClaim`].
pub const SAVED_CLAIM: &str = "holystone.dev/saved-claim";
/// Annotation on a PV: the policy that Retain stands in for, as a JSON [`crate::saved::SuspendedPolicy`].
pub const SUSPENDED_POLICY: &str = "holystone.dev/suspended-policy";
/// Annotation on a network PV: the longest grace period, in seconds, of a pod that has used it since it was clean.
pub const LONGEST_GRACE: &str = "holystone.dev/longest-grace";
/// Annotation on a PV: the identity of the folder that its last recycler pod emptied.
pub const RECYCLED_FOLDER: &str = "holystone.dev/recycled-folder";
/// Annotation on a PV: the disk or folder that its path led to before its release, as JSON. It only stops erasures.
pub const STORAGE: &str = "holystone.dev/storage";
/// Annotation on an inspection pod: the PV's name.
pub const INSPECTS: &str = "holystone.dev/inspects";
/// Annotation on a PV: the UID of the claim after whose release its provisioner was told to delete it.
pub const HANDED_BACK: &str = "holystone.dev/handed-back";
/// Annotation on a PV: its policy was Retain until its provisioner was told to delete it. It gets that back if it is rebound by hand.
pub const WAS_RETAIN: &str = "holystone.dev/was-retain";
/// Annotation on a PV: it is a copy of the deleted PV named here, kept until that one has been created again.
pub const STANDS_IN_FOR: &str = "holystone.dev/stands-in-for";
/// Annotation on a PV during a swap, a move, or `restore`'s rescue of a Terminating claim: its own undo period before, or nothing.
pub const RESCUE: &str = "holystone.dev/rescue";
/// Annotation on a PV: the UID of the claim that `restore` last gave the old data to.
pub const RESTORED_TO: &str = "holystone.dev/restored-to";
/// Annotation on a PV: an unfinished swap of claims in its claim's namespace, as JSON.
pub const SWAP: &str = "holystone.dev/swap";
/// Annotation on a PV: the UID of its claim, which a swap or a move replaced.
pub const SWAPPED_OUT: &str = "holystone.dev/swapped-out";
/// Annotation on a PV: the UID of its claim, whose name a later claim has used with another volume. It is not rebound.
pub const PASSED_OVER: &str = "holystone.dev/passed-over";
/// Annotation on a PV: the VolumeMove that is taking its claim away. No other can.
pub const MOVING: &str = "holystone.dev/moving";
/// Annotation on a namespace that `restore` created: the UID of the one that it replaces.
pub const RESTORED_FROM: &str = "holystone.dev/restored-from";
/// Annotation on a PV: why `handback` retained or reserved it.
pub const KEPT: &str = "holystone.dev/kept";
/// Annotation on a recycler pod and its temporary claim: the PV's name.
pub const RECYCLES: &str = "holystone.dev/recycles";
/// Label on a recycler pod and its temporary claim: the one attempt that it was made for.
pub const ATTEMPT: &str = "holystone.dev/attempt";
/// Annotation on a claim: a value that is changed so that the binder or the scheduler looks at the claim again. On a
/// free PV it makes the scheduler look at all waiting pods, and on a pod it makes the kubelet see that a pool's volume
/// has grown.
pub const NUDGED: &str = "holystone.dev/nudged";
/// Annotation on a PV or LocalDisk: when its node or disk was first seen to be gone.
pub const LOST_SINCE: &str = "holystone.dev/lost-since";
/// Annotation on a PV: it was lost together with too much else, so only an admin gives it up.
pub const RECOVERY_HALTED: &str = "holystone.dev/recovery-halted";
/// Annotation on another provisioner's abandoned PV: the reclaim policy that it had before it was switched to Retain.
pub const POLICY_BEFORE_ABANDONED: &str = "holystone.dev/policy-before-abandoned";
/// Annotation on a StatefulSet: the one replica that is getting fresh claims, as JSON.
pub const REPLACING: &str = "holystone.dev/replacing";
/// Annotation on a PV: a copy of the [`REPLACING`] that `holystone replace` wrote. A tenant cannot write this one.
pub const REPLACEMENT_APPROVED: &str = "holystone.dev/replacement-approved";
/// Annotation on an abandoned LocalDisk whose PV was retired early: recovery does not remove it before this time.
pub const KEPT_UNTIL: &str = "holystone.dev/kept-until";
/// Annotation on a claim that was made for a replica that is not wanted yet: the name of its set.
pub const MADE_AHEAD_FOR: &str = "holystone.dev/made-ahead-for";
/// Annotation on such a claim: the bytes that were asked for, which admission may have changed in its spec.
pub const MADE_AHEAD_SIZE: &str = "holystone.dev/made-ahead-size";
/// Annotation on a pod: the volume sizes that its kubelet was prompted to take up.
pub const GROWN_TO: &str = "holystone.dev/grown-to";
/// Finalizer on a PV that the `reclaim` controller owns: its data is dealt with before the object goes.
pub const RECLAIM_FINALIZER: &str = "holystone.dev/reclaim";
/// Finalizer on a claim: it is described on its PV, and the PV made safe, before the claim goes.
pub const UNDO_FINALIZER: &str = "holystone.dev/undo";
/// Finalizer on a tenant's pod: it is not made again before its claims are swapped.
pub const SWAP_FINALIZER: &str = "holystone.dev/swap";
/// Finalizer on a VolumeMove, its claims and their stopped pods: the move ends or is undone before they go.
pub const MOVE_FINALIZER: &str = "holystone.dev/move";
/// Finalizer on a recycler pod: it is seen to have stopped before the object goes.
pub const RECYCLER_FINALIZER: &str = "holystone.dev/recycler";

/// The labels and annotations that Holystone writes.
#[doc(hidden)]
pub const STATE: &[&str] = &[
    NODE,
    CHAIN,
    STATEMENT,
    SIGNATURE,
    NOT_SIGNED,
    DISK_IDENTITY,
    RELEASE,
    ENROLLED,
    PROMISE,
    ABANDONED,
    SEQUENCE,
    CLAIM_IN_BACKUP,
    QUARANTINED,
    IDENTIFIERS,
    FOUND_INSTEAD,
    FOUND_AT,
    INSTALLATION,
    MADE_FROM,
    REQUEST,
    WANTED_BYTES,
    GRANTED_BYTES,
    LOCAL_PATH,
    FOLDER_STAGE,
    KEPT_FOR_TEARDOWN,
    LOCAL_PATH_HELPER,
    SCRIPT,
    SAME_TEMPLATE,
    POOL,
    PAUSED,
    PAUSE_COPY,
    RECYCLING,
    RECYCLER_STATED,
    REQUESTED_BY,
    SAVED_CLAIM,
    SUSPENDED_POLICY,
    LONGEST_GRACE,
    RECYCLED_FOLDER,
    STORAGE,
    INSPECTS,
    HANDED_BACK,
    WAS_RETAIN,
    STANDS_IN_FOR,
    RESCUE,
    RESTORED_TO,
    SWAP,
    SWAPPED_OUT,
    PASSED_OVER,
    MOVING,
    RESTORED_FROM,
    KEPT,
    RECYCLES,
    ATTEMPT,
    NUDGED,
    LOST_SINCE,
    RECOVERY_HALTED,
    POLICY_BEFORE_ABANDONED,
    REPLACING,
    REPLACEMENT_APPROVED,
    KEPT_UNTIL,
    MADE_AHEAD_FOR,
    MADE_AHEAD_SIZE,
    GROWN_TO,
];

// Kubernetes' own.

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// On a claim, it takes the place of `storageClassName`.
pub const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
pub const PV_PROTECTION: &str = "kubernetes.io/pv-protection";
pub const PVC_PROTECTION: &str = "kubernetes.io/pvc-protection";
/// The provisioner of a class whose volumes are all made beforehand.
pub const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
/// How the static provisioner's name starts, and so the agent's.
pub const STATIC_PROVISIONER_PREFIX: &str = "local-volume-provisioner-";

const LABEL_LIMIT: usize = 63;

/// An object name as a label value, which is shorter.
pub fn label_value(name: &str) -> String {
    shortened(name, LABEL_LIMIT)
}

/// `name` if it fits in `limit` bytes, else its start and a digest of the whole.
pub fn shortened(name: &str, limit: usize) -> String {
    if name.len() <= limit {
        return name.to_owned();
    }
    let digest = digest(&[name]);
    let start = &name[..name.floor_char_boundary(limit.saturating_sub(digest.len() + 1))];
    format!("{}-{digest}", start.trim_end_matches(['-', '.']))
}

/// Sixteen hex digits of 64-bit FNV-1a, for names that must come out the same in every release.
pub fn digest(parts: &[&str]) -> String {
    let mut hasher = fnv::FnvHasher::default();
    for part in parts {
        hasher.write(part.as_bytes());
        hasher.write_u8(0);
    }
    format!("{:016x}", hasher.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_become_distinct_valid_labels() {
        assert_eq!(label_value("worker-1"), "worker-1");
        let stem = format!("{}.{}", "a".repeat(45), "b".repeat(40));
        let (first, second) = (label_value(&format!("{stem}1")), label_value(&format!("{stem}2")));
        assert_ne!(first, second);
        assert!(first.len() <= 63 && !first.contains(".-"), "{first}");
    }

    #[test]
    fn digests_tell_where_parts_end() {
        assert_ne!(digest(&["ab", "c"]), digest(&["a", "bc"]));
    }
}
