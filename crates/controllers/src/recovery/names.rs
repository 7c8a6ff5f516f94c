//! The annotations of `recovery`, `growth` and `unstick`. They are stored data: never rename one.

// Policy, written by users.

/// On a StatefulSet or StorageClass: how long a node or disk is gone before its claims are replaced, or `never`.
pub const REPLACE_LOST_AFTER: &str = "holystone.dev/replace-lost-after";
/// On a StatefulSet: the wanted size per claim template, such as `data=20Gi,logs=5Gi`.
pub const CLAIM_SIZE: &str = "holystone.dev/claim-size";
/// On a StatefulSet: `true` replaces an unready pod of an abandoned revision.
pub const UNSTICK: &str = "holystone.dev/unstick";

// State, written by Holystone.

/// On a PV: when its node or disk was first seen to be gone.
pub const LOST_SINCE: &str = "holystone.dev/lost-since";
/// On a PV: it was lost together with too much else, so only a person gives it up.
pub const RECOVERY_HALTED: &str = "holystone.dev/recovery-halted";
/// On another provisioner's abandoned PV: the reclaim policy that it had before it was switched to Retain.
pub const POLICY_BEFORE_ABANDONED: &str = "holystone.dev/policy-before-abandoned";
/// On a StatefulSet: the one replica that is getting fresh claims, as JSON.
pub const REPLACING: &str = "holystone.dev/replacing";
/// On a claim that was made for a replica that is not wanted yet: the name of its set.
pub const MADE_AHEAD_FOR: &str = "holystone.dev/made-ahead-for";
/// On a pod: the volume sizes that its kubelet was prompted to take up.
pub const GROWN_TO: &str = "holystone.dev/grown-to";
