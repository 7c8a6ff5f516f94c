//! An earlier form of [`crate::fate`], kept for programs that were written against it.
#![allow(deprecated)]

use jiff::Timestamp;

use crate::fate::{self, After, Executor, Facts};
use crate::kubernetes::{Class, Volume};
use crate::policy::{InvalidPolicy, Policy};
use crate::release::{Hold, ReleaseState};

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
    /// Whether its claim needs [`crate::names::UNDO_FINALIZER`].
    pub guards_claim: bool,
}

impl Ownership {
    /// How long a release is held. An invalid policy holds it until it is fixed.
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

#[deprecated = "use fate::fate"]
pub fn owner(volume: &Volume, class: Option<&Class>) -> Ownership {
    let facts = Facts::new(volume, class);
    let is_agents = facts.is_agents();
    let is_out_of_reach = !is_agents && volume.is_out_of_reach();
    let policy = if is_out_of_reach { Ok(Policy::default()) } else { facts.policy() };
    let disposal = policy.as_ref().ok().and_then(|policy| fate::disposal(&facts, policy).ok());
    let owner = match disposal.map(|disposal| (disposal.by, disposal.after)) {
        _ if is_agents => Owner::Agent,
        _ if !facts.is_managed() => Owner::Nobody,
        None => Owner::Keeper,
        Some((Executor::Provisioner, _)) => Owner::Provisioner,
        Some((_, After::OfferAgain)) => Owner::Recycler,
        Some(_) => Owner::Remover,
    };
    Ownership { owner, policy, guards_claim: facts.guards_claim() }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::names::{self, ABANDONED, PROVISIONED_BY, RECLAIM, SUSPENDED_POLICY, UNDO_PERIOD};
    use crate::policy::UndoPeriod;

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
            ("csi", "Delete", json!({ UNDO_PERIOD: "1mo" }), Owner::Keeper),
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
