//! What is done to the StatefulSet.

use holystone_api::kubernetes::{Claim, Pod};
use holystone_api::names::CLAIM_SIZE;
use holystone_api::{Write, key};
use holystone_controllers::recovery::{PlacedPod, Replacement, Replica};
use holystone_controllers::statefulset::StatefulSet;
use holystone_runtime::Clock;
use serde_json::{Value, json};

use crate::scenario::{BROKEN_IMAGE, TENANT_NAMESPACE, containers, pick};
use crate::world::World;

impl World {
    pub(super) fn scale(&mut self) -> Option<()> {
        let replicas = self.rng.u8(2..=3);
        self.patch_set(json!({ "spec": { "replicas": replicas } }))
    }

    pub(super) fn roll_out(&mut self) -> Option<()> {
        let image = pick(&mut self.rng, &["v1", "v2", BROKEN_IMAGE]);
        self.patch_set(json!({ "spec": { "template": { "spec": containers(image) } } }))
    }

    pub(super) fn grow(&mut self) -> Option<()> {
        let size = pick(&mut self.rng, &[None, Some("data=2Gi")]);
        self.patch_set(json!({ "metadata": { "annotations": { CLAIM_SIZE: size } } }))
    }

    /// One of its two halves.
    pub(super) fn recreate_set(&mut self) -> Option<()> {
        match self.set() {
            Some(set) => self.send(Write::delete(&set)),
            None => (self.scenario.has_set && self.create_set()).then_some(()),
        }
    }

    /// The first write of `holystone replace`. The controller does the rest.
    pub(super) fn replace(&mut self) -> Option<()> {
        let set = self.set().filter(|set| Replacement::stored(set) == Ok(None))?;
        let ordinal = self.rng.i64(set.wanted());
        let claim: &Claim =
            self.server.get(&key(TENANT_NAMESPACE, &set.claim_names(ordinal).next()?))?;
        let pod = self.server.get::<Pod>(&key(TENANT_NAMESPACE, &set.pod_name(ordinal)));
        let pod = pod.map(|pod| PlacedPod { pod: pod.clone().into(), node: None });
        let replica = Replica { ordinal, pod, claims: Vec::new() };
        self.oracle.to_be_replaced.insert(claim.metadata.uid.clone());
        let replacement =
            Replacement::new(&set, &replica, [claim].into_iter(), None, self.clock.now());
        self.send(replacement.begin(&set).writes.pop()?)
    }

    fn patch_set(&mut self, patch: Value) -> Option<()> {
        let set = self.set()?;
        self.send(Write::patch(&set, patch))
    }

    fn set(&mut self) -> Option<StatefulSet> {
        self.any(|_| true)
    }
}
