//! Gives each volume exactly one reclaimer.

use std::borrow::Cow;

use jiff::Timestamp;

use crate::kubernetes::{Class, Volume};
use crate::names;
use crate::policy::{InvalidPolicy, Policy, Reclaim, UndoPeriod};
use crate::release::{Hold, ReleaseState};
use crate::saved::SuspendedPolicy;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// The agent of the node that its label names.
    Agent,
    /// `reclaim` holds it, then tells its provisioner to delete it.
    Provisioner,
    /// `reclaim` empties it with a recycler pod and offers it again.
    Recycler,
    /// `reclaim` empties it with a recycler pod and removes the PV.
    Remover,
    /// `reclaim` keeps everyone from destroying it: it is annotated Retain or abandoned, or its policy is invalid.
    Keeper,
    Nobody,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ownership {
    pub owner: Owner,
    pub policy: Result<Policy, InvalidPolicy>,
    /// Whether its claim needs [`names::UNDO_FINALIZER`].
    pub guards_claim: bool,
}

impl Ownership {
    /// How long a release is held. An invalid policy holds it until it is mended.
    pub fn hold(&self, state: &ReleaseState, now: Timestamp) -> Hold {
        match &self.policy {
            Err(_) => Hold::Forever,
            Ok(_) if state.erase_started_at.is_some() => Hold::Over,
            Ok(policy) => state.hold(policy.undo_period, now),
        }
    }

    /// Whether `reclaim` destroys its data, or has it destroyed.
    pub fn is_reclaimed(&self) -> bool {
        matches!(self.owner, Owner::Provisioner | Owner::Recycler | Owner::Remover)
    }
}

pub fn owner(volume: &Volume, class: Option<&Class>) -> Ownership {
    let meta = &volume.metadata;
    if meta.label(names::NODE).is_some() {
        let policy = Policy::of(volume, class);
        let guards_claim = policy.as_ref().map_or(true, |policy| policy.undo_period.is_some());
        return Ownership { owner: Owner::Agent, policy, guards_claim };
    }
    if volume.is_out_of_reach() {
        return Ownership {
            owner: Owner::Nobody,
            policy: Ok(Policy::default()),
            guards_claim: false,
        };
    }
    let native = as_native(volume);
    let policy = Policy::of(&native, class).map(|policy| implied(policy, volume, class));
    let abandoned = meta.annotation(names::ABANDONED).is_some();
    let owner = match policy.as_ref().map(|policy| policy.opt_in) {
        Err(_) | Ok(Some(Reclaim::Retain)) => Owner::Keeper,
        Ok(_) if abandoned => Owner::Keeper,
        Ok(None) => Owner::Nobody,
        // A deleted PV is never offered again, and to drop it would leak its storage.
        Ok(Some(Reclaim::Recycle))
            if meta.is_terminating()
                && volume.has_provisioner()
                && native.spec.reclaim_policy == Reclaim::Delete =>
        {
            Owner::Provisioner
        }
        Ok(Some(Reclaim::Recycle)) => Owner::Recycler,
        Ok(Some(Reclaim::Delete)) if volume.has_provisioner() => Owner::Provisioner,
        Ok(Some(Reclaim::Delete)) => Owner::Remover,
    };
    // A volume that the stock recycler would take is converted long before its release, and needs no guard for that.
    let switches = owner != Owner::Nobody
        && native.spec.reclaim_policy != Reclaim::Retain
        && !volume.has_stock_recycler();
    let guards_claim =
        switches || policy.as_ref().map_or(true, |policy| policy.undo_period.is_some());
    Ownership { owner, policy, guards_claim }
}

/// The volume with the policy that its admin gave it.
fn as_native(volume: &Volume) -> Cow<'_, Volume> {
    let mut native = Cow::Borrowed(volume);
    if let Some(suspended) = SuspendedPolicy::stored(volume) {
        native.to_mut().spec.reclaim_policy = suspended.policy;
    }
    native
}

/// Fills in the opt-in that a native policy implies.
fn implied(policy: Policy, volume: &Volume, class: Option<&Class>) -> Policy {
    let held = policy.undo_period.is_some();
    let class_recycles =
        Policy::of_class(class).is_ok_and(|class| class.opt_in == Some(Reclaim::Recycle));
    let with = |opt_in| Policy { opt_in: Some(opt_in), ..policy };
    match volume.native_policy() {
        _ if policy.opt_in.is_some() => policy,
        // No class can have the native policy Recycle, so such a PV was not changed against its class.
        Reclaim::Recycle if class_recycles || (held && volume.has_stock_recycler()) => {
            with(Reclaim::Recycle)
        }
        Reclaim::Delete if held && volume.has_provisioner() => with(Reclaim::Delete),
        // Its class or annotation went while it was held. That may be an accident, so a person must end the hold.
        Reclaim::Delete
            if volume.has_provisioner()
                && volume.release().is_some()
                && volume.spec.reclaim_policy == Reclaim::Retain =>
        {
            Policy { undo_period: Some(UndoPeriod::Forever), ..with(Reclaim::Delete) }
        }
        _ => policy,
    }
}

impl Volume {
    /// Whether the policy Delete has a provisioner destroy the storage. A static CSI volume is matched by its driver.
    pub fn has_provisioner(&self) -> bool {
        let named = self.metadata.annotation(names::PROVISIONED_BY);
        named.is_some_and(|name| !name.is_empty() && name != names::NO_PROVISIONER)
            || (self.spec.csi.is_some() && self.native_policy() == Reclaim::Delete)
    }

    /// Whether the binder itself would scrub it, under its native policy.
    pub fn has_stock_recycler(&self) -> bool {
        self.native_policy() == Reclaim::Recycle
            && (self.spec.host_path.is_some() || self.spec.nfs.is_some())
    }

    /// Whether, under the policy that it has now, a provisioner or the binder destroys the data on release.
    pub fn is_destroyed_by_others(&self) -> bool {
        self.metadata.label(names::NODE).is_none()
            && match self.spec.reclaim_policy {
                Reclaim::Retain => false,
                Reclaim::Recycle => self.has_stock_recycler(),
                Reclaim::Delete => self.has_provisioner(),
            }
    }

    /// A running static provisioner's volume, one that has been handed back, or the stand-in for one.
    pub fn is_out_of_reach(&self) -> bool {
        let meta = &self.metadata;
        let provisioner = meta.annotation(names::PROVISIONED_BY).unwrap_or_default();
        (provisioner.starts_with(names::STATIC_PROVISIONER_PREFIX)
            && meta.label(names::NODE).is_none())
            || meta.annotation(names::STANDS_IN_FOR).is_some()
            || self
                .claim()
                .is_some_and(|claim| meta.annotation(names::HANDED_BACK) == Some(&claim.uid))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::names::{ABANDONED, PROVISIONED_BY, RECLAIM, SUSPENDED_POLICY, UNDO_PERIOD};

    fn volume(source: &str, native: &str, annotations: Value) -> Volume {
        serde_json::from_value(json!({
            "metadata": { "name": "pv", "annotations": annotations },
            "spec": { source: {}, "persistentVolumeReclaimPolicy": native, "claimRef": { "uid": "c1" } },
            "status": { "phase": "Released" },
        }))
        .unwrap()
    }

    fn class(annotations: Value) -> Class {
        let class =
            json!({ "metadata": { "annotations": annotations }, "reclaimPolicy": "Delete" });
        serde_json::from_value(class).unwrap()
    }

    #[test]
    fn each_volume_has_the_owner_that_its_annotations_choose() {
        let cases = [
            ("local", "Retain", json!({}), Owner::Nobody),
            ("local", "Recycle", json!({}), Owner::Nobody),
            ("local", "Recycle", json!({ UNDO_PERIOD: "1h" }), Owner::Nobody),
            ("local", "Delete", json!({ UNDO_PERIOD: "1h" }), Owner::Nobody),
            ("csi", "Delete", json!({ PROVISIONED_BY: "cloud" }), Owner::Nobody),
            ("local", "Recycle", json!({ RECLAIM: "Recycle" }), Owner::Recycler),
            ("nfs", "Recycle", json!({ UNDO_PERIOD: "1h" }), Owner::Recycler),
            ("local", "Delete", json!({ RECLAIM: "Delete" }), Owner::Remover),
            ("csi", "Retain", json!({ RECLAIM: "Delete" }), Owner::Remover),
            ("csi", "Delete", json!({ UNDO_PERIOD: "1h" }), Owner::Provisioner),
            (
                "nfs",
                "Retain",
                json!({ RECLAIM: "Delete", PROVISIONED_BY: "nas" }),
                Owner::Provisioner,
            ),
            ("csi", "Delete", json!({ RECLAIM: "Retain" }), Owner::Keeper),
            ("csi", "Delete", json!({ UNDO_PERIOD: "7d" }), Owner::Keeper),
            ("local", "Retain", json!({ RECLAIM: "Recycle", ABANDONED: "lost" }), Owner::Keeper),
        ];
        for (source, native, annotations, expected) in cases {
            let actual = owner(&volume(source, native, annotations.clone()), None).owner;
            assert_eq!(actual, expected, "{source} {native} {annotations}");
        }
    }

    #[test]
    fn a_static_provisioners_volume_is_nobodys_until_an_agent_labels_it() {
        let annotations =
            json!({ RECLAIM: "Recycle", PROVISIONED_BY: "local-volume-provisioner-n1" });
        let mut volume = volume("local", "Delete", annotations);
        assert_eq!(owner(&volume, None).owner, Owner::Nobody);
        volume.metadata.labels.insert(names::NODE.into(), "n1".into());
        assert_eq!(owner(&volume, None).owner, Owner::Agent);
    }

    #[test]
    fn an_admins_retain_beats_the_class_but_holystones_own_does_not() {
        let class = class(json!({ RECLAIM: "Recycle" }));
        let suspended = json!({ SUSPENDED_POLICY: r#"{"policy":"Delete"}"# });
        assert_eq!(owner(&volume("local", "Retain", json!({})), Some(&class)).owner, Owner::Nobody);
        assert_eq!(
            owner(&volume("local", "Retain", suspended), Some(&class)).owner,
            Owner::Recycler
        );
        assert_eq!(
            owner(&volume("local", "Recycle", json!({})), Some(&class)).owner,
            Owner::Recycler
        );
    }

    #[test]
    fn a_provisioned_volume_is_not_recycled_once_its_pv_is_deleted() {
        let mut volume = volume("csi", "Delete", json!({ RECLAIM: "Recycle" }));
        assert_eq!(owner(&volume, None).owner, Owner::Recycler);
        volume.metadata.deletion_timestamp = Some(Timestamp::UNIX_EPOCH);
        assert_eq!(owner(&volume, None).owner, Owner::Provisioner);
    }

    #[test]
    fn a_held_volume_whose_class_is_gone_is_held_for_ever() {
        let held = volume("csi", "Retain", json!({ SUSPENDED_POLICY: r#"{"policy":"Delete"}"# }));
        let ownership = owner(&held, None);
        assert_eq!(ownership.owner, Owner::Provisioner);
        assert_eq!(ownership.policy.unwrap().undo_period, Some(UndoPeriod::Forever));
    }
}
