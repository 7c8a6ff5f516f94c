//! An admin starts moves, and cancels them.

use holystone_api::kubernetes::{Claim, Pod};
use holystone_api::moves::{Stage, VolumeMove};
use holystone_api::{Object, Write};
use serde_json::json;

use crate::scenario::TENANT_NAMESPACE;
use crate::world::World;

impl World {
    /// At times while another is under way.
    pub(super) fn start_move(&mut self) -> Option<()> {
        self.any(|it: &Claim| {
            it.metadata.namespace == TENANT_NAMESPACE && it.status.phase == "Bound"
        })?;
        let is_busy = self.server.all().any(|it: &VolumeMove| !it.status.stage.has_ended());
        if is_busy && self.rng.u8(..20) > 0 {
            return None;
        }
        if self.rng.u8(..4) == 0 {
            self.machines.lock().lossy_rounds = self.rng.u8(1..8);
        }
        let metadata = json!({ "name": format!("move{}", self.server.version()) });
        let spec = json!({ "namespace": TENANT_NAMESPACE, "claims": ["data-db-0"] });
        self.send(Write::create(VolumeMove::KIND, json!({ "metadata": metadata, "spec": spec })))
    }

    pub(super) fn cancel_move(&mut self) -> Option<()> {
        let current = self.any(|it: &VolumeMove| !it.status.stage.has_ended())?;
        self.send(Write::delete(&current))
    }

    /// Ends what waits for an admin: a move that finds no free disk, or whose claim's name was taken. One that has
    /// ended goes after a day, with what it owns.
    pub fn tidy_up_a_move(&mut self) -> Option<()> {
        let is_taken = |it: &VolumeMove| {
            it.status.waiting.as_ref().is_some_and(|wait| wait.reason == "NameTaken")
        };
        if self.any(is_taken).is_some() {
            let claim = self.any(|it: &Claim| it.metadata.namespace == TENANT_NAMESPACE)?;
            let deleted = self.send(Write::delete(&claim));
            let pod = self.any(|it: &Pod| it.metadata.namespace == TENANT_NAMESPACE);
            return pod.and_then(|pod| self.send(Write::delete(&pod))).or(deleted);
        }
        let is_left = |it: &&VolumeMove| {
            let is_unplaced = it.status.volumes.iter().any(|it| it.target.is_empty());
            it.status.stage.has_ended() || (it.status.stage == Stage::Placing && is_unplaced)
        };
        let removals: Vec<_> = self.server.all().filter(is_left).map(Write::delete).collect();
        removals.into_iter().filter_map(|removal| self.send(removal)).reduce(|(), ()| ())
    }
}
