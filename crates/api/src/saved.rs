//! What is noted on a PV so that a deletion can be undone.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::kubernetes::Volume;
use crate::policy::Reclaim;
use crate::{Labels, Meta, names, object};

/// A PV's annotations may take 256 KiB in all, and a tenant decides how large a claim is.
const DESCRIPTION_LIMIT: usize = 64 * 1024;

/// Annotations that tell of one claim's binding. On a new claim they would mislead the binder.
const BINDING_ANNOTATIONS: [&str; 4] = [
    "pv.kubernetes.io/bind-completed",
    names::BOUND_BY_CONTROLLER,
    names::SELECTED_NODE,
    names::NUDGED,
];

/// Finalizers by which provisioners keep a PV until its storage is deleted. They drop them under Retain.
const PROVISIONER_FINALIZERS: [&str; 2] =
    ["external-provisioner.volume.kubernetes.io/finalizer", "kubernetes.io/pv-controller"];

/// A claim with its whole spec.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct WholeClaim {
    pub metadata: Meta,
    pub spec: Value,
}
object!(WholeClaim, "v1", "PersistentVolumeClaim", "persistentvolumeclaims");

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Namespace {
    pub metadata: Meta,
}
object!(Namespace, "v1", "Namespace", "namespaces");

/// A claim as it was when it was deleted. Its owners are left out: the collector would delete it again.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct SavedClaim {
    pub uid: String,
    #[serde(rename = "namespaceUID")]
    pub namespace_uid: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub spec: Value,
}

impl SavedClaim {
    pub fn describe(claim: &WholeClaim, namespace_uid: &str) -> Self {
        let mut saved = Self {
            uid: claim.metadata.uid.clone(),
            namespace_uid: namespace_uid.to_owned(),
            labels: claim.metadata.labels.clone(),
            annotations: claim.metadata.annotations.clone(),
            spec: claim.spec.clone(),
        };
        saved.annotations.retain(|name, _| !BINDING_ANNOTATIONS.contains(&name));
        let shrinks: [fn(&mut Self); 3] = [
            |saved| saved.annotations.clear(),
            |saved| saved.labels.clear(),
            |saved| saved.spec = Value::Null,
        ];
        for shrink in shrinks {
            if serde_json::json!(saved).to_string().len() > DESCRIPTION_LIMIT {
                shrink(&mut saved);
            }
        }
        saved
    }

    /// The description of the claim with this UID. One of an earlier claim is ignored.
    pub fn stored(volume: &Volume, claim_uid: &str) -> Option<Self> {
        let saved: Self =
            serde_json::from_str(volume.metadata.annotation(names::SAVED_CLAIM)?).ok()?;
        (saved.uid == claim_uid).then_some(saved)
    }
}

/// A native reclaim policy that Holystone has replaced with Retain for a while.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct SuspendedPolicy {
    pub policy: Reclaim,
    /// The provisioner's finalizers that the PV had.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<String>,
}

impl SuspendedPolicy {
    /// `None` if the policy is Retain, so that there is nothing to suspend.
    pub(crate) fn describe(volume: &Volume) -> Option<Self> {
        let present =
            PROVISIONER_FINALIZERS.iter().filter(|name| volume.metadata.has_finalizer(name));
        let finalizers = present.map(|name| (*name).to_owned()).collect();
        let policy = volume.spec.reclaim_policy;
        (policy != Reclaim::Retain).then_some(Self { policy, finalizers })
    }

    /// A note that cannot be read leaves the volume retained; one that an admin has overruled is void.
    pub fn stored(volume: &Volume) -> Option<Self> {
        let text = volume.metadata.annotation(names::SUSPENDED_POLICY)?;
        serde_json::from_str(text).ok().filter(|_| volume.spec.reclaim_policy == Reclaim::Retain)
    }
}

impl Volume {
    /// Its undo period annotation as its admin wrote it, even while a rescue's `forever` stands in for that.
    pub fn own_undo_period(&self) -> Option<&str> {
        match (
            self.metadata.annotation(names::UNDO_PERIOD),
            self.metadata.annotation(names::RESCUE),
        ) {
            (Some("forever"), Some(before)) => Some(before).filter(|before| !before.is_empty()),
            (period, _) => period,
        }
    }

    /// The reclaim policy that its admin or provisioner gave it, even while Retain stands in for that.
    pub fn native_policy(&self) -> Reclaim {
        SuspendedPolicy::stored(self).map_or(self.spec.reclaim_policy, |suspended| suspended.policy)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn described(annotations: Value) -> SavedClaim {
        let metadata =
            json!({ "uid": "c1", "labels": { "app": "db" }, "annotations": annotations });
        let claim = json!({ "metadata": metadata, "spec": { "volumeName": "pv" } });
        SavedClaim::describe(&serde_json::from_value(claim).unwrap(), "n1")
    }

    #[test]
    fn the_marks_of_the_old_binding_are_left_out() {
        let saved = described(json!({ "pv.kubernetes.io/bind-completed": "yes", "team": "a" }));
        assert_eq!(saved.annotations.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["team"]);
    }

    #[test]
    fn a_period_that_is_written_during_a_rescue_outlasts_it() {
        let own = |period: &str, before: &str| {
            let annotations = json!({ names::UNDO_PERIOD: period, names::RESCUE: before });
            let volume =
                serde_json::from_value(json!({ "metadata": { "annotations": annotations } }));
            Volume::own_undo_period(&volume.unwrap()).map(String::from)
        };
        assert_eq!(own("forever", ""), None);
        assert_eq!(own("forever", "1h").unwrap(), "1h");
        assert_eq!(own("48h", "1h").unwrap(), "48h");
    }

    #[test]
    fn a_huge_claim_loses_its_annotations_first() {
        let saved = described(json!({ "notes": "x".repeat(200_000) }));
        assert!(saved.annotations.is_empty());
        assert_eq!((saved.labels.iter().count(), &saved.spec["volumeName"]), (1, &json!("pv")));
    }
}
