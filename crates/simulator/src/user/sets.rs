//! What is done to the StatefulSet.

use holystone_api::Write;
use holystone_api::names::CLAIM_SIZE;
use holystone_controllers::statefulset::StatefulSet;
use serde_json::{Value, json};

use crate::scenario::{BROKEN_IMAGE, containers, pick};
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

    fn patch_set(&mut self, patch: Value) -> Option<()> {
        let set = self.set()?;
        self.send(Write::patch(&set, patch))
    }

    fn set(&mut self) -> Option<StatefulSet> {
        self.any(|_| true)
    }
}
