//! What tenants do with the claims of a pool, and what others do to its store.

use std::mem::take;

use holystone_api::kubernetes::{Claim, Pod};
use holystone_api::{Object, Write, names};
use serde_json::json;

use crate::actor::Actor;
use crate::kubernetes::extents_of;
use crate::machines::pool_disk;
use crate::scenario::{self, pick};
use crate::tally::Count;
use crate::world::World;

impl World {
    pub(super) fn claim_space(&mut self) -> Option<()> {
        let (name, extents) =
            (pick(&mut self.rng, &["a", "b", "c"]), pick(&mut self.rng, &[1, 1, 2]));
        let claimed = self.send(scenario::pool_claim(name, extents));
        self.send(scenario::pod(name, &[name])).or(claimed)
    }

    pub(super) fn claim_twice(&mut self) -> Option<()> {
        let pod = format!("pair{}", self.server.version());
        let claims = ["data", "log"].map(|claim| format!("{pod}-{claim}"));
        for claim in &claims {
            let extents = pick(&mut self.rng, &[1, 1, 2]);
            self.send(scenario::pool_claim(claim, extents))?;
        }
        self.send(scenario::pod(&pod, &claims.each_ref().map(String::as_str)))
    }

    /// Whether or not its claims have volumes yet.
    pub(super) fn give_up(&mut self) -> Option<()> {
        let pod = self.any(|pod: &Pod| !pod.metadata.is_terminating())?;
        let is_its = |claim: &&Claim| pod.claim_names().any(|name| name == claim.name());
        let removals: Vec<_> = self.server.all().filter(is_its).map(Write::delete).collect();
        removals.into_iter().for_each(|removal| _ = self.send(removal));
        self.send(Write::delete(&pod))
    }

    /// Kubernetes lets a request go down again, as far as the claim's capacity.
    pub(super) fn resize_claim(&mut self) -> Option<()> {
        let claim = self.any(|claim: &Claim| claim.status.phase == "Bound")?;
        let is_unmet = claim.spec.resources.requests.bytes() > claim.status.capacity.bytes();
        let extents = extents_of(&claim);
        let extents =
            if is_unmet && extents > 1 && self.rng.bool() { extents - 1 } else { extents + 1 };
        self.send(Write::patch(&claim, json!({ "spec": scenario::sized(extents) })))
    }

    /// A claim's annotations are its tenant's to write.
    pub(super) fn choose_another_node(&mut self) -> Option<()> {
        let claim = self.any(|claim: &Claim| claim.spec.volume_name.is_empty())?;
        let node = pick(&mut self.rng, &[None, Some("n0"), Some("n1")]);
        self.send(Write::annotate(&claim, names::SELECTED_NODE, node))
    }

    /// Another program takes a free extent and writes to it, or gives one back as it is.
    pub(super) fn change_foreign_volume(&mut self) -> Option<()> {
        let node = self.shared_node()?;
        let mut machines = self.machines.lock();
        let store = machines.stores.get_mut(&node)?;
        if self.rng.bool() {
            store.free.pop()?;
            store.foreign.push(vec!["another program".into()]);
        } else {
            store.free.push(store.foreign.pop()?);
            store.least_foreign = store.least_foreign.min(store.foreign.len());
        }
        self.tally.count(Count::ForeignChanges);
        Some(())
    }

    /// As with `lvremove`, which refuses a volume that is open. Its data stays in the free extents.
    pub(super) fn remove_volume_by_hand(&mut self) -> Option<()> {
        let node = self.shared_node()?;
        let mut machines = self.machines.lock();
        let name = self.rng.choice(&machines.stores.get(&node)?.volumes)?.clone();
        let id = pool_disk(&node, &name);
        if machines.containers.iter().any(|container| container.disk == id)
            || !machines.erasers.is_empty()
        {
            return None;
        }
        machines.remove_from_store(&node, &name)?;
        self.oracle.disk(&id).note_loss();
        self.trace.note(Actor::User, || format!("removes {id}"));
        self.tally.count(Count::VolumesLost);
        Some(())
    }

    /// A node starts without the drive that has its keys, or with it again. The pool's own drive may be failing too.
    pub(super) fn lose_or_return_keys(&mut self) -> Option<()> {
        let nodes = self.scenario.node_names().filter(|_| self.scenario.encrypts);
        let node = self.rng.choice(Vec::from_iter(nodes))?;
        if self.return_keys(&node) {
            return Some(());
        }
        let mut machines = self.machines.lock();
        let is_on = !machines.switched_off.contains(&node);
        let store = machines.stores.get_mut(&node).filter(|it| is_on && !it.volumes.is_empty())?;
        (store.missing_keys, store.is_failing) = (store.volumes.clone(), self.rng.u8(..3) == 0);
        drop(machines);
        self.tally.count(Count::KeysLost);
        self.restart_node(&node);
        Some(())
    }

    /// Returns whether any were missing.
    pub(super) fn return_keys(&mut self, node: &str) -> bool {
        let mut machines = self.machines.lock();
        let Some(store) = machines.stores.get_mut(node) else { return false };
        let were_missing = !take(&mut store.missing_keys).is_empty() | take(&mut store.is_failing);
        drop(machines);
        if were_missing {
            self.crash_all(|process| process.node.as_deref() == Some(node));
        }
        were_missing
    }

    fn shared_node(&mut self) -> Option<String> {
        let nodes = self.scenario.node_names().filter(|_| self.scenario.shares_pools);
        self.rng.choice(Vec::from_iter(nodes))
    }
}
