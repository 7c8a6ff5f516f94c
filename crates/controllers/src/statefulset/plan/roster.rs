//! A set's pods and claims by ordinal, and each pod's health.

use std::collections::BTreeMap;

use holystone_api::Object;
use holystone_api::kubernetes::{Claim, Pod, true_condition};
use jiff::{SignedDuration, Timestamp};

use super::View;
use crate::statefulset::{ClaimTemplate, Ordinal, StatefulSet, WantedOrdinals};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Terminating,
    /// Failed or Succeeded.
    Ended,
    NotReady,
    /// Ready, for less than `minReadySeconds`.
    Settling,
    Available,
}

pub struct Roster<'a> {
    pub set: &'a StatefulSet,
    pub now: Timestamp,
    pub ordinals: WantedOrdinals,
    pub members: BTreeMap<Ordinal, &'a Pod>,
    /// Pods that have a replica's name but do not belong to the set.
    pub strangers: BTreeMap<Ordinal, &'a Pod>,
    /// By ordinal and template name.
    pub claims: BTreeMap<(Ordinal, &'a str), &'a Claim>,
}

impl<'a> Roster<'a> {
    pub fn of(view: &'a View, now: Timestamp) -> Self {
        let set = &*view.set;
        let numbered =
            view.pods.iter().filter_map(|pod| Some((set.ordinal_of(pod.name())?, &**pod)));
        let (members, strangers) =
            numbered.partition(|(_, pod)| set.controls(*pod) && set.selects(pod));
        let claims = view.claims.iter().filter_map(|claim| {
            let (template, ordinal) = set.claim_origin(claim.name())?;
            Some(((ordinal, template.name()), &**claim))
        });
        Self { set, now, ordinals: set.ordinals(), members, strangers, claims: claims.collect() }
    }

    /// The members with a wanted ordinal, ascending.
    pub fn wanted(&self) -> impl DoubleEndedIterator<Item = (Ordinal, &'a Pod)> {
        self.all().filter(|(ordinal, _)| self.ordinals.contains(ordinal))
    }

    /// The other members, ascending.
    pub fn surplus(&self) -> impl DoubleEndedIterator<Item = (Ordinal, &'a Pod)> {
        self.all().filter(|(ordinal, _)| !self.ordinals.contains(ordinal))
    }

    fn all(&self) -> impl DoubleEndedIterator<Item = (Ordinal, &'a Pod)> {
        self.members.iter().map(|(ordinal, pod)| (*ordinal, *pod))
    }

    /// Among the wanted members, else among the surplus.
    pub fn first_unavailable(&self) -> Option<(Ordinal, &'a Pod)> {
        self.wanted().chain(self.surplus()).find(|(_, pod)| self.health(pod) != Health::Available)
    }

    pub fn claims_of(&self, ordinal: Ordinal) -> impl Iterator<Item = &'a Claim> {
        self.claims.range((ordinal, "")..(ordinal + 1, "")).map(|(_, claim)| *claim)
    }

    /// The templates for which this replica has no claim.
    pub fn unclaimed(&self, ordinal: Ordinal) -> impl Iterator<Item = &'a ClaimTemplate> {
        let templates = self.set.spec.volume_claim_templates.iter();
        templates.filter(move |template| !self.claims.contains_key(&(ordinal, template.name())))
    }

    pub fn health(&self, pod: &Pod) -> Health {
        if pod.metadata.is_terminating() {
            Health::Terminating
        } else if pod.has_ended() {
            Health::Ended
        } else if !pod.is_ready() {
            Health::NotReady
        } else if self.has_settled(pod) {
            Health::Available
        } else {
            Health::Settling
        }
    }

    /// Whether it has been ready for `minReadySeconds`, terminating or not.
    pub fn has_settled(&self, pod: &Pod) -> bool {
        pod.is_ready()
            && (self.set.spec.min_ready_seconds <= 0
                || self.settles_at(pod).is_some_and(|moment| moment <= self.now))
    }

    /// When the next pod will have been ready for `minReadySeconds`.
    pub fn next_availability(&self) -> Option<Timestamp> {
        let settling = self.members.values().filter(|pod| pod.is_ready() && !self.has_settled(pod));
        settling.filter_map(|pod| self.settles_at(pod)).min()
    }

    fn settles_at(&self, pod: &Pod) -> Option<Timestamp> {
        let ready_since = true_condition(&pod.status.conditions, "Ready")?.last_transition_time?;
        let delay = SignedDuration::from_secs(self.set.spec.min_ready_seconds.into());
        ready_since.checked_add(delay).ok()
    }
}
