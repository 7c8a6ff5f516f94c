//! The scheduler: of all that could happen next, the seed picks one thing.

use std::time::Duration;

use holystone_api::kubernetes::Pod;
use holystone_api::record::RecordChain;
use holystone_runtime::simulation::{Bytes, Method};
use holystone_runtime::{Clock, Error};

use crate::actor::Actor;
use crate::kubernetes::{self, Effect};
use crate::machines::{Mishap, Runner, StoreCall, StoreStep};
use crate::oracle::{Checked, Invariant};
use crate::process::{Call, no_answer};
use crate::server::Refusal;
use crate::tally::Count;
use crate::world::World;

const STEP: Duration = Duration::from_millis(1);

/// Each with its position in the world's list.
#[derive(Clone, Copy)]
enum Move {
    Call(usize),
    Events { process: usize, watch: usize },
    Reaction(usize),
    Eraser(usize),
    Listing(usize),
    StoreCall(usize),
}

impl World {
    /// If nothing can happen, time passes, up to `limit`, and it returns false.
    pub fn step(&mut self, limit: Duration) -> Checked<bool> {
        self.run_processes();
        let moves = self.moves();
        let Some(chosen) = self.rng.choice(moves) else {
            self.idle(limit)?;
            return Ok(false);
        };
        self.clock.advance_to(self.clock.elapsed() + STEP);
        self.tally.count(Count::Steps);
        match chosen {
            Move::Call(position) => self.advance_call(position)?,
            Move::Events { process, watch } => {
                let (process, most) = (&mut self.processes[process], self.rng.usize(1..8));
                process.watches[watch].deliver(&self.server, process.actor, most);
            }
            Move::Reaction(position) => self.do_reaction(position)?,
            Move::Eraser(position) => self.advance_eraser(position)?,
            Move::Listing(position) => self.advance_listing(position),
            Move::StoreCall(position) => self.advance_store_call(position)?,
        }
        self.observe().map(|()| true)
    }

    fn run_processes(&mut self) {
        let now = self.clock.elapsed();
        self.stalled.retain(|_, until| now < *until);
        for process in &mut self.processes {
            if !self.stalled.contains_key(&process.actor) {
                process.run(&mut self.calls);
            }
        }
        for process in self.processes.extract_if(.., |process| process.has_ended()) {
            let Some(result) = process.result.take() else { continue };
            self.trace.note(process.actor, || match &result {
                Ok(()) => "succeeds".into(),
                Err(error) => format!("fails: {error:#}"),
            });
            self.oracle.succeeded.extend(result.is_ok().then_some(process.actor));
        }
    }

    fn moves(&mut self) -> Vec<Move> {
        let (now, machines) = (self.clock.elapsed(), self.machines.lock());
        let is_awake = |actor: Actor| !self.stalled.contains_key(&actor);
        let mut moves = Vec::new();
        moves.extend(positions(&self.calls, |call| is_awake(call.by)).map(Move::Call));
        for (process, owner) in
            self.processes.iter_mut().enumerate().filter(|(_, it)| is_awake(it.actor))
        {
            for (watch, it) in owner.watches.iter_mut().enumerate() {
                if it.stalled_until <= now && it.has_news(&self.server) {
                    moves.push(Move::Events { process, watch });
                }
            }
        }
        // A kubelet's answer comes from an agent's cache, which moves with no change to the server.
        let is_starting =
            |pod: &Pod| !pod.spec.node_name.is_empty() && !machines.runs(&pod.metadata.uid);
        if self.scenario.has_pools() && self.server.all().any(is_starting) {
            self.reactions = None;
        }
        let reactions =
            self.reactions.get_or_insert_with(|| kubernetes::reactions(&self.server, &machines));
        moves.extend(positions(reactions, |reaction| is_awake(reaction.by)).map(Move::Reaction));
        let erasers = positions(&machines.erasers, |it| {
            let is_ready = match it.open {
                Some(_) => is_awake(Actor::Eraser),
                None => is_awake(Actor::LatePod) || !kubernetes::is_stranded(&self.server, it),
            };
            is_ready && machines.can_advance(it)
        });
        moves.extend(erasers.map(Move::Eraser));
        moves.extend(positions(&machines.listings, |it| is_awake(it.agent)).map(Move::Listing));
        moves
            .extend(positions(&machines.store_calls, |it| is_awake(it.agent)).map(Move::StoreCall));
        moves
    }

    fn idle(&mut self, limit: Duration) -> Checked {
        let now = self.clock.elapsed();
        let watches = self.processes.iter().flat_map(|process| &process.watches);
        let stale: Vec<_> =
            watches.map(|it| it.stalled_until).filter(|until| now < *until).collect();
        let ends = stale.iter().chain(self.stalled.values()).copied();
        let next = ends.chain(self.clock.next_timer()).fold(limit, Duration::min);
        // A stalled eraser is only a slow one.
        let is_awake = stale.is_empty() && self.stalled.keys().all(|it| *it == Actor::Eraser);
        if is_awake && self.faults.are_digested_by(next) && self.has_all_processes() {
            self.note_calm()?;
        }
        self.clock.advance_to(next);
        if self.rng.bool() {
            self.start_missing_processes();
        }
        Ok(())
    }

    fn advance_call(&mut self, position: usize) -> Checked {
        let mut call = self.calls.remove(position);
        if let Some(answer) = call.answer.take() {
            call.caller.map(|caller| caller.send(answer));
            return Ok(());
        }
        let is_write = call.request.method != Method::GET;
        if is_write && self.is_at_rest {
            let (url, body) = (&call.request.url, String::from_utf8_lossy(&call.request.body));
            // A record whose writer died is finished by the next pruning: hourly, and at a start.
            let is_for_a_record = url.contains("/recordchains") || url.contains("/erasurerecords?");
            let is_pending = self.server.all().any(|it: &RecordChain| it.spec.pending.is_some());
            if !(is_for_a_record && is_pending) {
                return Invariant::Settles.broken(format!("{} still plans {url}: {body}", call.by));
            }
        }
        if is_write && self.faults.holds_write_back(&mut self.rng) {
            self.stall(call.by);
            self.calls.push(call);
            return Ok(());
        }
        let is_cut = call.caller.is_some()
            && self.faults.cuts_connection(&mut self.rng, self.clock.elapsed());
        let is_unanswered = call.caller.as_ref().is_none_or(|caller| caller.is_canceled());
        let version = self.server.version();
        match (is_cut, is_write && self.rng.bool()) {
            (false, _) => call.answer = Some(self.serve(&call)),
            (true, true) => {
                // The write goes on without its caller, and may land after that one's next request.
                self.tally.count(Count::LostReplies);
                self.trace.note(call.by, || format!("gets no reply for {}", call.request.url));
                call.caller.take().map(|caller| caller.send(Err(no_answer())));
            }
            (true, false) => call.answer = Some(Err(no_answer())),
        }
        if is_unanswered && self.server.version() > version {
            self.oracle.unanswered.insert(self.server.version());
        }
        self.calls.push(call);
        // Most answers are back before anything else happens.
        if !is_cut && self.rng.u8(..4) > 0 {
            self.advance_call(self.calls.len() - 1)
        } else {
            Ok(())
        }
    }

    pub fn serve(&mut self, Call { by, request, .. }: &Call) -> Result<Bytes, Error> {
        self.server.serve(*by, request).map_err(|Refusal(code, reason)| Error::Api {
            action: request.url.clone(),
            code,
            reason: reason.to_owned(),
            message: reason.to_owned(),
        })
    }

    fn do_reaction(&mut self, position: usize) -> Checked {
        let Some(reaction) = self.reactions.take().and_then(|all| all.into_iter().nth(position))
        else {
            return Ok(());
        };
        if let Some(Effect::DeleteDisk(id)) = &reaction.effect {
            self.check_destruction(id, reaction.by)?;
        }
        if let Some(Effect::StartEraser(eraser)) = &reaction.effect {
            self.maybe_strand(eraser);
        }
        reaction.write.map(|write| self.server.apply(reaction.by, write));
        let mut machines = self.machines.lock();
        match reaction.effect {
            None => {}
            Some(Effect::StartContainers(containers)) => {
                self.tally.count(Count::Tenants);
                self.oracle.check_swapped_together(&containers)?;
                for container in containers {
                    self.oracle.disk(&container.disk).was_used = true;
                    machines.start_container(container);
                }
            }
            Some(Effect::StartEraser(eraser)) => machines.erasers.push(*eraser),
            Some(Effect::Stop(uid)) => {
                self.trace.note(reaction.by, || format!("stops what runs for {uid}"));
                machines.stop(&uid);
            }
            Some(Effect::CreateDisk(disk)) => machines.add(disk),
            Some(Effect::DeleteDisk(id)) => {
                self.trace.note(reaction.by, || format!("deletes {id}"));
                machines.attach(&id, false);
            }
        }
        drop(machines);
        self.observe()?;
        self.check_state()
    }

    fn advance_eraser(&mut self, position: usize) -> Checked {
        let mishap = self.faults.mishap(&mut self.rng);
        let machines = self.machines.lock();
        let eraser = &machines.erasers[position];
        let (target, finishes) = (
            machines.target(eraser).filter(|_| mishap != Some(Mishap::Breaks)),
            eraser.open.is_some(),
        );
        let kind = match eraser.runner {
            Runner::Task { .. } if self.scenario.has_pools() => Count::PoolErasures,
            Runner::Task { .. } => Count::AgentErasures,
            Runner::Job { .. } => Count::JobErasures,
            Runner::Pod { .. } => Count::RecyclerErasures,
        };
        let pod = eraser.pod_uid().map(str::to_owned);
        drop(machines);
        if let Some(mishap) = mishap {
            self.trace.note(Actor::Eraser, || format!("{mishap:?}"));
        }
        if let Some(id) = target {
            let verb = if finishes { "finishes erasing" } else { "begins to erase" };
            self.trace.note(Actor::Eraser, || format!("{verb} {id}"));
            self.check_destruction(&id, Actor::Eraser)?;
            if finishes {
                self.tally.count(kind);
            } else if self.faults.slows_eraser(&mut self.rng) {
                self.stall(Actor::Eraser);
            }
        }
        let finished = self.machines.lock().advance(position, mishap, self.clock.now());
        if let Some(report) = finished {
            self.note_erasure(report, pod);
        }
        self.reactions = None;
        self.check_state()
    }

    fn advance_listing(&mut self, position: usize) {
        let mut machines = self.machines.lock();
        // Only the periodic look tries again.
        if self.scenario.shares_pools && self.rng.bool() && self.faults.strikes_store(&mut self.rng)
        {
            self.tally.count(Count::FailedListings);
            machines.listings.remove(position);
        } else {
            machines.advance_listing(position, self.server.removed_guard);
        }
    }

    fn advance_store_call(&mut self, position: usize) -> Checked {
        let machines = self.machines.lock();
        let StoreCall { agent, ref node, ref name, change, next, .. } =
            machines.store_calls[position];
        let (node, name) = (node.clone(), name.clone());
        drop(machines);
        // Few calls get this far, so these steps fail more often.
        let is_rare =
            matches!(next, StoreStep::Append | StoreStep::Remove | StoreStep::RemoveSpare);
        let chances = if is_rare { 8 } else { 1 };
        let fails = (0..chances).any(|_| self.faults.strikes_store(&mut self.rng));
        let outcome = if fails { " is cut short" } else { "" };
        self.trace.note(agent, || format!("{change:?} {name}: {next:?}{outcome}"));
        if !fails {
            self.check_store_step(&node, &name, next)?;
        } else if self.rng.bool() {
            self.tally.count(Count::of_crash_before(next));
            self.crash_all(|process| process.actor == agent);
            self.rng.bool().then(|| self.start_missing_processes());
            return Ok(());
        } else {
            self.tally.count(Count::FailedStoreSteps);
        }
        self.machines.lock().advance_store_call(position, fails, self.server.removed_guard);
        self.reactions = None;
        self.check_state()
    }
}

fn positions<T>(items: &[T], is_ready: impl Fn(&T) -> bool) -> impl Iterator<Item = usize> {
    items.iter().enumerate().filter(move |(_, item)| is_ready(item)).map(|(position, _)| position)
}
