//! What an agent asks of its pool, in the steps that the real stores take. Anything can happen between two.

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{BoxFuture, ready};
use holystone_agent::simulation::{Change, Lookup, NotStarted, Pools, Reporter, Stores, Work};
use holystone_api::Wait;
use holystone_api::pool::{PoolVolume, VolumeName};
use holystone_pool::{Absence, Inventory, Place};
use holystone_runtime::Error;

use super::{Eraser, Machines, NodeHost, Orders, RANGE, Runner};
use crate::Guard;
use crate::actor::Actor;

const IO_ERROR: &str = "an I/O error";

/// It can be out of date by the time that its agent gets it.
pub struct Listing {
    pub agent: Actor,
    node: String,
    found: Option<Inventory>,
    caller: oneshot::Sender<Inventory>,
}

pub struct StoreCall {
    pub agent: Actor,
    pub node: String,
    pub name: VolumeName,
    pub change: Change,
    pub next: StoreStep,
    /// In extents: what the spare is to have.
    wanted: u64,
    failure: Option<&'static str>,
    caller: oneshot::Sender<Result<(), String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreStep {
    Look,
    RemoveOldSpare,
    AddSpare,
    /// That extent of the spare.
    Zero(usize),
    Promote,
    Append,
    Remove,
    RemoveSpare,
    Answer,
}

impl Machines {
    /// Dropping the listing is its error.
    pub fn advance_listing(&mut self, position: usize, removed_guard: Option<Guard>) {
        let mut listing = self.listings.remove(position);
        if let Some(found) = listing.found {
            return drop(listing.caller.send(found));
        }
        let Some(mut found) = self.inventory(&listing.node) else { return };
        Guard::SpareListing.strip(removed_guard, &mut found.spares);
        Guard::KeyLookup.strip(removed_guard, &mut found.locked);
        if removed_guard == Some(Guard::FreeSpace) {
            found.free += found.volumes.values().sum::<u64>();
        }
        listing.found = Some(found);
        self.listings.push(listing);
    }

    /// A step that `fails` has no effect. If that is the answer, the change was made all the same.
    pub fn advance_store_call(
        &mut self,
        position: usize,
        fails: bool,
        removed_guard: Option<Guard>,
    ) {
        let mut call = self.store_calls.remove(position);
        let outcome = if fails { Err(IO_ERROR) } else { self.take_step(&mut call, removed_guard) };
        call.failure = call.failure.or(outcome.err());
        call.next = match (call.next, outcome) {
            (StoreStep::Answer, _) => {
                return drop(call.caller.send(call.failure.map_or(Ok(()), |it| Err(it.into()))));
            }
            (_, Ok(next)) => next,
            (StoreStep::Look | StoreStep::Remove | StoreStep::RemoveSpare, Err(_)) => {
                StoreStep::Answer
            }
            (_, Err(_)) => StoreStep::RemoveSpare,
        };
        self.store_calls.push(call);
    }

    /// Returns the next one.
    fn take_step(
        &mut self,
        call: &mut StoreCall,
        removed_guard: Option<Guard>,
    ) -> Result<StoreStep, &'static str> {
        let StoreCall { node, name, .. } = call;
        let size = self.size_in_store(node, name);
        let store = self.stores.get_mut(node).ok_or("there is no pool")?;
        let (last, zeroing) = match call.change {
            Change::Grow(_) => (StoreStep::Append, Guard::ZeroedGrowth),
            _ => (StoreStep::Promote, Guard::ZeroedVolume),
        };
        Ok(match call.next {
            StoreStep::Look => {
                call.wanted = match (call.change, size) {
                    (Change::Make(bytes), None) => bytes / RANGE,
                    (Change::Grow(bytes), Some(size)) => (bytes / RANGE).saturating_sub(size),
                    (Change::Grow(_), None) => return Err("the volume is gone"),
                    _ => 0,
                };
                if call.wanted > 0 { StoreStep::RemoveOldSpare } else { StoreStep::Answer }
            }
            StoreStep::RemoveOldSpare => {
                store.remove_spare(name);
                StoreStep::AddSpare
            }
            StoreStep::AddSpare => {
                store.add_spare(name, call.wanted)?;
                if removed_guard == Some(zeroing) { last } else { StoreStep::Zero(0) }
            }
            StoreStep::Zero(extent) => {
                let spare = store.spares.get_mut(name).and_then(|spare| spare.get_mut(extent));
                spare.ok_or("the spare is gone")?.clear();
                if extent as u64 + 1 < call.wanted { StoreStep::Zero(extent + 1) } else { last }
            }
            StoreStep::Promote if size.is_some() => return Err("the name is taken"),
            StoreStep::Append if size.is_none() => return Err("the volume is gone"),
            StoreStep::Promote | StoreStep::Append => {
                self.use_spare(node, name).ok_or("the spare is gone")?;
                StoreStep::Answer
            }
            StoreStep::Remove => {
                self.remove_from_store(node, name);
                StoreStep::RemoveSpare
            }
            StoreStep::RemoveSpare => {
                store.remove_spare(name);
                StoreStep::Answer
            }
            StoreStep::Answer => StoreStep::Answer,
        })
    }
}

impl Stores for NodeHost {
    fn start(&self, _: &Pools, lookup: Lookup) -> Result<(), NotStarted> {
        let mut machines = self.machines.lock();
        let store = machines.stores.entry(self.node.clone()).or_default();
        let (agent, _) = store.agent.get_or_insert((self.agent, lookup));
        if *agent == self.agent { Ok(()) } else { Err(NotStarted::AnotherAgent) }
    }

    fn list<'a>(
        &'a self,
        _: &'a str,
        _: Option<Place>,
    ) -> BoxFuture<'a, Result<Inventory, Absence>> {
        let ((caller, answer), node) = (oneshot::channel(), self.node.clone());
        self.machines.lock().listings.push(Listing {
            agent: self.agent,
            node,
            found: None,
            caller,
        });
        answer.map(|answer| answer.map_err(|_| Absence::Unreadable(IO_ERROR.into()))).boxed()
    }

    fn change<'a>(
        &'a self,
        _: &'a str,
        name: &'a VolumeName,
        change: Change,
    ) -> BoxFuture<'a, Result<(), String>> {
        let (caller, answer) = oneshot::channel();
        let next = match change {
            Change::Remove => StoreStep::Remove,
            Change::RemoveSpare => StoreStep::RemoveSpare,
            _ => StoreStep::Look,
        };
        self.machines.lock().store_calls.push(StoreCall {
            agent: self.agent,
            node: self.node.clone(),
            name: name.clone(),
            change,
            next,
            wanted: 0,
            failure: None,
            caller,
        });
        answer.map(|answer| answer.unwrap_or_else(|_| Err(IO_ERROR.into()))).boxed()
    }

    fn user<'a>(
        &'a self,
        volume: &'a PoolVolume,
        _: bool,
    ) -> BoxFuture<'a, Result<Option<Wait>, Error>> {
        let (machines, mut name) = (self.machines.lock(), volume.name.stem());
        Guard::AgentWaitsForPods.strip(self.removed_guard, &mut name);
        let pod = machines.pods_using(name).next();
        ready(Ok(pod.map(|pod| Wait::new("InUse", format!("{pod} has it"))))).boxed()
    }

    fn start_work(&self, volume: &PoolVolume, work: Work, reporter: Reporter) {
        let runner = Runner::Task { agent: self.agent, work: Box::new(work), reporter };
        let eraser = Eraser::new(runner, &self.node, &volume.name.to_string(), Orders::default());
        self.machines.lock().erasers.push(eraser);
    }
}
