//! The claim retention policy. It only sets owner references; the garbage collector does the deleting.

use holystone_api::kubernetes::{Claim, Pod};
use holystone_api::{Event, Object, OwnerReference, Write};

use super::adoption::{controller_reference, set_owners};
use super::roster::Roster;
use crate::statefulset::{Ordinal, Retention, RetentionPolicy, StatefulSet};

/// Brings the owners of one replica's claims in line with the policy.
pub fn corrections(roster: &Roster, ordinal: Ordinal) -> Vec<Write> {
    let changes = roster.claims_of(ordinal).filter_map(|claim| Change::of(roster, ordinal, claim));
    changes.map(Change::write).collect()
}

/// The corrections that take a claim away from an owner that must no longer have it. They wait for no other pod:
/// meanwhile that owner's deletion would destroy data that the policy says to keep.
pub fn withdrawals(roster: &Roster) -> Vec<Write> {
    let changes =
        live_claims(roster).filter_map(|(ordinal, claim)| Change::of(roster, ordinal, claim));
    changes.filter(Change::is_withdrawal).map(Change::write).collect()
}

/// The owners of a new claim, given those in its template.
pub fn first_owners(set: &StatefulSet, mut owners: Vec<OwnerReference>) -> Vec<OwnerReference> {
    if policy(set).when_deleted == Retention::Delete && !owners.iter().any(is_controller) {
        owners.push(controller_reference(set));
    }
    owners
}

/// An earlier set or pod of the same name that owns the claim, which the garbage collector is about to delete.
pub fn former_owner<'a>(
    roster: &Roster,
    ordinal: Ordinal,
    claim: &'a Claim,
) -> Option<&'a OwnerReference> {
    let set = roster.set;
    claim.metadata.owner_references.iter().find(|owner| {
        let is_former_set = is_kind::<StatefulSet>(owner) && owner.name == set.name();
        let is_former_pod = is_kind::<Pod>(owner) && set.ordinal_of(&owner.name) == Some(ordinal);
        (is_former_set || is_former_pod) && !is_ours(roster, ordinal, owner)
    })
}

/// A warning if the policy cannot be applied to some claim because it has another controller.
pub fn conflict(roster: &Roster) -> Option<Event> {
    if policy(roster.set) == RetentionPolicy::default() {
        return None;
    }
    live_claims(roster).find_map(|(ordinal, claim)| {
        let other = claim.metadata.controller().filter(|owner| !is_ours(roster, ordinal, owner))?;
        former_owner(roster, ordinal, claim).is_none().then(|| {
            let message = format!(
                "claim {} is controlled by {} {}, so the retention policy does not apply to it",
                claim.name(),
                other.kind,
                other.name
            );
            Event::warning(roster.set, "ConflictingController", message)
        })
    })
}

/// Those of wanted ordinals and of surplus pods. What an earlier scale-down left behind is never touched.
fn live_claims<'a>(roster: &Roster<'a>) -> impl Iterator<Item = (Ordinal, &'a Claim)> {
    let claims = roster.claims.iter().map(|((ordinal, _), claim)| (*ordinal, *claim));
    claims.filter(|(ordinal, _)| {
        roster.ordinals.contains(ordinal) || roster.members.contains_key(ordinal)
    })
}

struct Change<'a> {
    claim: &'a Claim,
    ours: Vec<&'a OwnerReference>,
    others: Vec<&'a OwnerReference>,
    due: Option<OwnerReference>,
}

impl<'a> Change<'a> {
    /// `None` if the claim is right as it is, or must be left alone.
    fn of(roster: &Roster, ordinal: Ordinal, claim: &'a Claim) -> Option<Self> {
        if former_owner(roster, ordinal, claim).is_some() {
            return None;
        }
        let (ours, others): (Vec<_>, Vec<_>) = claim
            .metadata
            .owner_references
            .iter()
            .partition(|owner| is_ours(roster, ordinal, owner));
        let due = due_owner(roster, ordinal).filter(|_| !others.iter().copied().any(is_controller));
        let is_right = match (&ours[..], &due) {
            ([], None) => true,
            ([owner], Some(due)) => owner.uid == due.uid && is_controller(owner),
            _ => false,
        };
        (!is_right).then_some(Self { claim, ours, others, due })
    }

    /// Moving a claim from the set to a surplus pod does not count, as the claim is then deleted with that pod.
    fn is_withdrawal(&self) -> bool {
        let due = self.due.as_ref();
        !due.is_some_and(is_kind::<Pod>)
            && self.ours.iter().any(|owner| due.is_none_or(|due| due.uid != owner.uid))
    }

    fn write(self) -> Write {
        let owners: Vec<_> = self.others.into_iter().cloned().chain(self.due).collect();
        set_owners(self.claim, &owners)
    }
}

fn due_owner(roster: &Roster, ordinal: Ordinal) -> Option<OwnerReference> {
    let (set, policy) = (roster.set, policy(roster.set));
    if policy.when_scaled == Retention::Delete && !roster.ordinals.contains(&ordinal) {
        roster.members.get(&ordinal).map(|pod| controller_reference(*pod))
    } else {
        (policy.when_deleted == Retention::Delete).then(|| controller_reference(set))
    }
}

fn policy(set: &StatefulSet) -> RetentionPolicy {
    set.spec.persistent_volume_claim_retention_policy
}

fn is_ours(roster: &Roster, ordinal: Ordinal, owner: &OwnerReference) -> bool {
    owner.uid == roster.set.metadata.uid
        || roster.members.get(&ordinal).is_some_and(|pod| owner.uid == pod.metadata.uid)
}

fn is_controller(owner: &OwnerReference) -> bool {
    owner.controller == Some(true)
}

fn is_kind<T: Object>(owner: &OwnerReference) -> bool {
    owner.kind == T::KIND.name && owner.api_version == T::KIND.api_version
}
