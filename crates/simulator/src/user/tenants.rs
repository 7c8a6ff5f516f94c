//! Claims and pods come and go, gently or by force.

use holystone_api::kubernetes::{Claim, Pod, Volume};
use holystone_api::{Object, Write};
use serde_json::json;

use crate::actor::Actor;
use crate::kubernetes::remove_at_once;
use crate::scenario::{self, OWN_NAMESPACE, TENANT_NAMESPACE, pick};
use crate::world::World;

impl World {
    pub(super) fn arrive(&mut self) -> Option<()> {
        let name = pick(&mut self.rng, &["a", "a", "b"]);
        let class = pick(&mut self.rng, self.scenario.classes);
        let claimed = self.send(scenario::claim(name, class, None));
        self.send(scenario::pod(name, &[name])).or(claimed)
    }

    pub(super) fn leave(&mut self) -> Option<()> {
        let claim = self.any(|claim: &Claim| is_tenants(claim) && claim.status.phase == "Bound")?;
        let removal = self.server.get::<Pod>(&claim.key()).map(Write::delete);
        let stopped = removal.and_then(|write| self.send(write));
        self.send(Write::delete(&claim)).or(stopped)
    }

    pub(super) fn delete_claim(&mut self) -> Option<()> {
        let claim = self.any(|claim: &Claim| !claim.metadata.is_terminating())?;
        self.send(Write::delete(&claim))
    }

    pub(super) fn delete_pod(&mut self) -> Option<()> {
        let pod = self.any(|pod: &Pod| !pod.metadata.is_terminating())?;
        self.send(Write::delete(&pod))
    }

    /// Its container writes on for a while, and its claim may go meanwhile.
    pub(super) fn force_out_pod(&mut self) -> Option<()> {
        let pod = self.any(|pod: &Pod| pod.status.phase == "Running")?;
        self.send(remove_at_once(&pod)?)?;
        self.stall(Actor::ContainerRuntime);
        let claim = self.server.claims_of(&pod).and_then(|claims| claims.first().copied());
        let removal = claim.filter(|_| self.rng.bool()).map(Write::delete);
        removal.map(|write| self.send(write));
        Some(())
    }

    pub(super) fn strip_finalizers(&mut self) -> Option<()> {
        match self.rng.u8(..3) {
            0 => self.strip_finalizers_of::<Volume>(),
            1 => self.strip_finalizers_of::<Claim>(),
            _ => self.strip_finalizers_of::<Pod>(),
        }
    }

    fn strip_finalizers_of<T: Object + Clone>(&mut self) -> Option<()> {
        let object = self.any(|object: &T| object.meta().is_terminating())?;
        self.send(Write::patch(&object, json!({ "metadata": { "finalizers": null } })))
    }

    /// Of a claim that is gone, or Terminating.
    pub(super) fn restore(&mut self) -> Option<()> {
        let volumes = self.server.all::<Volume>().filter(|volume| {
            self.server.claim_on(volume).is_none_or(|claim| claim.metadata.is_terminating())
        });
        let left = volumes.filter_map(|volume| Some((volume.claim()?.clone(), volume.key())));
        let left: Vec<_> = left.filter(|(claim, _)| claim.namespace != OWN_NAMESPACE).collect();
        let (claim, volume) = self.rng.choice(left)?;
        let command = self
            .run_restorer(async move |it| it.one(&claim.name, &claim.name, Some(&volume)).await);
        self.oracle.overrule_swaps.insert(command);
        Some(())
    }
}

fn is_tenants(claim: &Claim) -> bool {
    claim.metadata.namespace == TENANT_NAMESPACE
}
