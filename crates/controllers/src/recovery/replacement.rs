//! Giving one replica fresh claims, once that has been decided by recovery or by an admin.
//!
//! The decision is stored on the set, which makes it the lock for "one replica at a time". Each step follows from
//! it and from what exists, so any process can go on from any point. Whether it may is in `approval.rs`.

use std::collections::BTreeMap;

use holystone_api::kubernetes::Claim;
use holystone_api::names::REPLACING;
use holystone_api::reason::Reason;
use holystone_api::{Event, Object, Plan, Wait, Write};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::marks::{self, report};
use super::pods;
use super::view::{PlacedPod, Replica, ReplicaClaim};
use crate::statefulset::{Ordinal, StatefulSet};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    #[serde(rename = "setUID")]
    pub set_uid: String,
    pub ordinal: Ordinal,
    #[serde(deserialize_with = "holystone_api::time::required")]
    pub started_at: Timestamp,
    /// What was lost; the old volumes are then abandoned. Absent if an admin asked, and they are released as usual.
    pub loss: Option<String>,
    /// The UIDs of the old claims, by name. No other claim is ever deleted.
    pub claims: BTreeMap<String, String>,
    /// The pod that ran on them.
    #[serde(rename = "podUID")]
    pub pod_uid: Option<String>,
    /// The old claims are gone. Storing this wakes the stock StatefulSet controller, which does not watch claims.
    #[serde(default)]
    pub released: bool,
}

impl Replacement {
    pub fn new<'a>(
        set: &StatefulSet,
        replica: &Replica,
        claims: impl Iterator<Item = &'a Claim>,
        loss: Option<String>,
        now: Timestamp,
    ) -> Self {
        let scheduled = replica.pod.as_ref().filter(|placed| !placed.pod.spec.node_name.is_empty());
        Self {
            set_uid: set.metadata.uid.clone(),
            ordinal: replica.ordinal,
            started_at: now,
            loss,
            claims: claims
                .map(|claim| (claim.name().to_owned(), claim.metadata.uid.clone()))
                .collect(),
            pod_uid: scheduled.map(|placed| placed.pod.metadata.uid.clone()),
            released: false,
        }
    }

    /// The one under way. One that was copied over from an earlier set of this name is ignored.
    pub fn stored(set: &StatefulSet) -> Result<Option<Self>, Wait> {
        let Some(text) = set.metadata.annotation(REPLACING) else { return Ok(None) };
        let stored: Self = serde_json::from_str(text).map_err(|error| {
            let message =
                format!("{REPLACING} on {} cannot be read ({error}); remove it", set.reference());
            Reason::InvalidState.wait(message)
        })?;
        Ok((stored.set_uid == set.metadata.uid).then_some(stored))
    }

    pub fn begin(&self, set: &StatefulSet) -> Plan {
        let claims: Vec<_> = self.claims.keys().map(String::as_str).collect();
        let message = format!(
            "pod {} gets fresh claims in place of {}: {}",
            set.pod_name(self.ordinal),
            claims.join(", "),
            self.loss.as_deref().unwrap_or("asked for with holystone replace"),
        );
        Plan::write(self.store(set)).with_event(Event::warning(set, "ReplacingReplica", message))
    }

    pub fn cancel(&self, set: &StatefulSet, why: &str) -> Plan {
        let message =
            format!("the replacement of pod {} is cancelled: {why}", set.pod_name(self.ordinal));
        Plan::write(Write::annotate(set, REPLACING, None)).with_event(Event::normal(
            set,
            "ReplacementCancelled",
            message,
        ))
    }

    pub fn gives_up(&self, claim: &Claim) -> bool {
        self.claims.get(claim.name()) == Some(&claim.metadata.uid)
    }

    pub fn old_claims<'a>(&self, replica: &'a Replica) -> Vec<&'a ReplicaClaim> {
        replica.claims.iter().filter(|held| self.gives_up(&held.claim)).collect()
    }

    /// Whether a claim has been deleted. That cannot be undone, so the others must be deleted too.
    pub fn is_past_return(&self, replica: &Replica) -> bool {
        let intact =
            self.old_claims(replica).into_iter().filter(|old| !old.claim.metadata.is_terminating());
        intact.count() < self.claims.len()
    }

    pub fn is_complete(&self, replica: &Replica) -> bool {
        self.old_claims(replica).is_empty()
            && replica.is_serving()
            && self.old_pod(replica).is_none()
    }

    /// The next step. The caller must have checked that it is approved, or that a loss justifies it.
    pub fn plan(&self, set: &StatefulSet, replica: &Replica, pause: Option<&Wait>) -> Plan {
        let old = self.old_claims(replica);
        if set.metadata.is_terminating() || !set.ordinals().contains(&self.ordinal) {
            return self.cancel(set, "the set no longer wants it");
        }
        if self.is_complete(replica) {
            let message = format!("pod {} is Ready on fresh claims", set.pod_name(self.ordinal));
            return Plan::write(Write::annotate(set, REPLACING, None)).with_event(Event::normal(
                set,
                "ReplicaReplaced",
                message,
            ));
        }
        if old.is_empty() && !self.released {
            return Plan::write(Self { released: true, ..self.clone() }.store(set));
        }
        let plan = match &replica.pod {
            Some(placed) if !set.controls(&*placed.pod) => {
                let message = format!(
                    "pod {} does not belong to this set; delete it, which loses what it keeps outside persistent claims",
                    placed.pod.name()
                );
                marks::ask_for_admin(set, Reason::ForeignPod.wait(message))
            }
            _ if old.is_empty() => self.await_successor(set, replica),
            _ => self.give_up(set, replica, &old),
        };
        match pause {
            Some(pause) if !plan.writes.is_empty() => report(set, pause.clone()),
            _ => plan,
        }
    }

    fn give_up(&self, set: &StatefulSet, replica: &Replica, old: &[&ReplicaClaim]) -> Plan {
        let mut writes = Vec::new();
        let intact = old.iter().filter(|old| !old.claim.metadata.is_terminating());
        for old in old {
            if let Some((located, reason)) = old.bound.as_ref().zip(self.abandonment(&old.claim)) {
                writes.extend(marks::abandon(located, &reason));
            }
        }
        let asks_budget = self.loss.is_none() && !self.is_past_return(replica);
        let removal = replica.pod.as_ref().and_then(|placed| match pods::remove(placed)? {
            _ if asks_budget && !placed.is_stranded() => Some(pods::evict(&placed.pod)),
            removal => Some(removal),
        });
        // A budget must refuse before a claim is deleted. Otherwise the claims go first, or the next pod takes them.
        let (before, after): (Vec<_>, Vec<_>) = removal.into_iter().partition(pods::is_eviction);
        writes.extend(before);
        writes.extend(intact.map(|old| Write::delete(&*old.claim)));
        writes.extend(after);
        if writes.is_empty() {
            return report(set, waiting_for_claims(replica, old));
        }
        Plan { writes, ..Plan::default() }
    }

    fn await_successor(&self, set: &StatefulSet, replica: &Replica) -> Plan {
        let removal = self.old_pod(replica).and_then(pods::remove).map(Plan::write);
        removal.or_else(|| pods::remove_if_misplaced(set, replica)).unwrap_or_else(|| {
            let pod = replica.pod.as_ref().map(|placed| &placed.pod);
            let conditions = pod.into_iter().flat_map(|pod| &pod.status.conditions);
            let mut unscheduled = conditions.filter(|found| found.reason == "Unschedulable");
            let detail =
                unscheduled.next().map(|found| format!("; the scheduler says: {}", found.message));
            let name = set.pod_name(self.ordinal);
            let message = format!(
                "waiting for pod {name} to be Ready on fresh claims{}",
                detail.unwrap_or_default()
            );
            report(set, Reason::AwaitingReplica.wait(message))
        })
    }

    /// What the claim's volume is marked with, if it was lost.
    pub(super) fn abandonment(&self, claim: &Claim) -> Option<String> {
        let loss = self.loss.as_ref()?;
        Some(format!("claim {} was given up at {}: {loss}", claim.key(), self.started_at))
    }

    pub(super) fn old_pod<'a>(&self, replica: &'a Replica) -> Option<&'a PlacedPod> {
        replica
            .pod
            .as_ref()
            .filter(|placed| Some(&placed.pod.metadata.uid) == self.pod_uid.as_ref())
    }

    fn store(&self, set: &StatefulSet) -> Write {
        Write::annotate(set, REPLACING, Some(&serde_json::json!(self).to_string()))
    }
}

fn waiting_for_claims(replica: &Replica, old: &[&ReplicaClaim]) -> Wait {
    if let Some(PlacedPod { pod, node: Some(node) }) = &replica.pod {
        let advice = match node.is_ready() {
            true => "",
            false => {
                ", which is not Ready; if the machine is off for good, delete its Node, after which recovery may give up the data of all its volumes"
            }
        };
        let message =
            format!("waiting for pod {} to stop on node {}{advice}", pod.name(), node.name());
        return Reason::AwaitingPodEnd.wait(message);
    }
    let held = old.iter().map(|old| {
        format!("{} (finalizers: {})", old.claim.name(), old.claim.metadata.finalizers.join(", "))
    });
    Reason::AwaitingClaimRemoval
        .wait(format!("waiting for claims to go: {}", held.collect::<Vec<_>>().join(", ")))
}
