//! What goes wrong with processes, watches and connections. Each seed has only some kinds, so that those go deep.

use std::time::Duration;

use fastrand::Rng;
use holystone_agent::simulation::Job;
use holystone_api::Write;

use crate::actor::Actor;
use crate::machines::{Eraser, Mishap};
use crate::process::Process;
use crate::scenario::pick;
use crate::tally::Count;
use crate::theme::Theme;
use crate::world::World;

/// After a cut connection, a loop has tried again within this time.
const BACK_OFF: Duration = Duration::from_secs(16);
/// In changes of any kind.
const LONGEST_REPLAY: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Crash,
    /// As a leader does that has lost its lease and does not know it.
    StalledProcess,
    StalledKubernetes,
    StaleCache,
    ReplayedEvents,
    MissedEvents,
    SecondLeader,
    SecondAgent,
}

const ALL: [Fault; 8] = [
    Fault::Crash,
    Fault::StalledProcess,
    Fault::StalledKubernetes,
    Fault::StaleCache,
    Fault::ReplayedEvents,
    Fault::MissedEvents,
    Fault::SecondLeader,
    Fault::SecondAgent,
];

/// The default is none.
#[derive(Default)]
pub struct Faults {
    kinds: Vec<Fault>,
    /// Chances: per step, per request, and per step of an eraser or a store.
    fault: f32,
    cut: f32,
    breakage: f32,
    last_cut: Option<Duration>,
}

impl Faults {
    pub fn random(rng: &mut Rng, theme: Theme) -> Self {
        let (cuts, breakages): (&[_], &[_]) = match theme {
            Theme::Policies => return Self::default(),
            Theme::Promises | Theme::Hardware if rng.bool() => {
                return Self { kinds: vec![Fault::StalledKubernetes], ..Self::default() };
            }
            Theme::Pools => (&[0.0, 0.0, 0.02, 0.08], &[0.0, 0.05, 0.12]),
            _ if theme.is_race() => (&[0.0, 0.08], &[0.0, 0.3]),
            _ => (&[0.0, 0.0, 0.02, 0.08], &[0.0, 0.0, 0.15]),
        };
        Self {
            kinds: ALL.into_iter().filter(|_| rng.bool() || theme.is_race()).collect(),
            fault: pick(rng, &[0.005, 0.02, 0.04]),
            cut: pick(rng, cuts),
            breakage: pick(rng, breakages),
            last_cut: None,
        }
    }

    /// Between a decision and its write is the worst time to stall.
    pub fn holds_write_back(&self, rng: &mut Rng) -> bool {
        self.kinds.contains(&Fault::StalledProcess) && rng.f32() < 2.0 * self.fault
    }

    pub fn slows_eraser(&self, rng: &mut Rng) -> bool {
        self.kinds.contains(&Fault::StalledKubernetes) && rng.bool()
    }

    pub fn cuts_connection(&mut self, rng: &mut Rng, now: Duration) -> bool {
        let cuts = rng.f32() < self.cut;
        self.last_cut = self.last_cut.max(cuts.then_some(now));
        cuts
    }

    pub fn mishap(&self, rng: &mut Rng) -> Option<Mishap> {
        let kind = rng.choice([Mishap::Breaks, Mishap::EndsSilently]);
        kind.filter(|_| rng.f32() < self.breakage)
    }

    pub fn strikes_store(&self, rng: &mut Rng) -> bool {
        rng.f32() < self.breakage
    }

    /// A stalled process hears of a cut, and backs off, only when its stall ends.
    fn delay_back_off(&mut self, now: Duration, until: Duration) {
        if !self.are_digested_by(now) {
            self.last_cut = self.last_cut.max(Some(until));
        }
    }

    pub fn are_digested_by(&self, time: Duration) -> bool {
        self.last_cut.is_none_or(|cut| cut + BACK_OFF < time)
    }
}

impl World {
    pub fn maybe_inject_fault(&mut self) {
        if self.rng.f32() < self.faults.fault
            && let Some(fault) = self.rng.choice(&self.faults.kinds).copied()
            && let Some(victim) = self.rng.choice(0..self.processes.len())
            && let Some(count) = self.inject(fault, victim)
        {
            self.tally.count(count);
        }
    }

    fn inject(&mut self, fault: Fault, victim: usize) -> Option<Count> {
        let Process { actor, ref node, .. } = self.processes[victim];
        match fault {
            Fault::Crash => {
                self.crash_all(|process| process.actor == actor);
                self.rng.bool().then(|| self.start_missing_processes());
                Some(Count::Crashes)
            }
            Fault::StalledProcess => self.stall(actor),
            Fault::StalledKubernetes => {
                let actor = self.rng.choice(Actor::KUBERNETES)?;
                self.stall(actor)
            }
            Fault::StaleCache | Fault::ReplayedEvents | Fault::MissedEvents => {
                self.upset_watch(fault, victim)
            }
            Fault::SecondLeader => {
                let leaders = self.processes.iter().filter(|process| process.actor.is_controller());
                (leaders.count() == 1)
                    .then(|| self.start_controller())
                    .map(|()| Count::SecondLeaders)
            }
            Fault::SecondAgent => {
                let node = node.clone()?;
                let agents =
                    self.processes.iter().filter(|process| process.node.as_ref() == Some(&node));
                (agents.count() == 1).then(|| self.start_agent(&node)).map(|()| Count::SecondAgents)
            }
        }
    }

    /// Its Job is deleted at once, and its node does not hear of that.
    pub fn maybe_strand(&mut self, eraser: &Eraser) {
        let job = self.server.all::<Job>().find(|job| eraser.job_uid() == Some(&job.metadata.uid));
        if let Some(removal) =
            job.map(Write::delete).filter(|_| self.rng.f32() < self.faults.breakage)
        {
            self.submit(removal);
            self.stall(Actor::LatePod);
            self.tally.count(Count::StrandedPods);
        }
    }

    pub fn stall(&mut self, actor: Actor) -> Option<Count> {
        let until = self.end_of_stall();
        self.trace.note(actor, || format!("stalls until {until:.3?}"));
        self.stalled.insert(actor, until);
        if self.processes.iter().any(|process| process.actor == actor) {
            self.faults.delay_back_off(self.clock.elapsed(), until);
        }
        Some(Count::Stalls)
    }

    fn end_of_stall(&mut self) -> Duration {
        let longest = pick(&mut self.rng, &[100, 5_000, 40_000]);
        self.clock.elapsed() + Duration::from_millis(self.rng.u64(1..longest))
    }

    fn upset_watch(&mut self, fault: Fault, victim: usize) -> Option<Count> {
        let until = self.end_of_stall();
        let Process { actor, watches, .. } = &mut self.processes[victim];
        // The kinds that change most are the ones worth upsetting.
        let recent = self.server.log.iter().rev().take(LONGEST_REPLAY);
        let kind = self.rng.choice(recent)?.new.kind;
        let watch = watches.iter_mut().find(|watch| watch.kind == kind)?;
        self.trace
            .note(*actor, || format!("{fault:?} of {}, at most until {until:.3?}", kind.plural));
        match fault {
            Fault::ReplayedEvents => {
                watch.version =
                    Some(watch.version?.saturating_sub(self.rng.usize(1..LONGEST_REPLAY)));
                Some(Count::Replays)
            }
            Fault::MissedEvents => {
                (watch.version, watch.stalled_until) = (None, until);
                Some(Count::Relists)
            }
            _ => {
                watch.stalled_until = until;
                Some(Count::StaleCaches)
            }
        }
    }

    /// A write that was already sent may still land.
    pub fn crash_all(&mut self, is_victim: impl Fn(&Process) -> bool) {
        for process in self.processes.extract_if(.., |process| is_victim(process)) {
            self.trace.note(process.actor, || "crashes".into());
            self.machines.lock().clear_up_after(process.actor);
            self.stalled.remove(&process.actor);
            self.calls.retain(|call| call.by != process.actor || self.rng.bool());
        }
    }

    pub fn start_missing_processes(&mut self) {
        if self.is_uninstalled {
            return;
        }
        if !self.has_controller() {
            self.start_controller();
        }
        if self.lacks_rebinder() {
            self.start_rebinder();
        }
        for node in self.nodes_without_agent() {
            if !self.machines.lock().switched_off.contains(&node) {
                self.start_agent(&node);
            }
        }
    }

    pub fn has_all_processes(&self) -> bool {
        // An agent that waits for a dead one's lock has yet to start work.
        let mut nodes = self.scenario.node_names().filter(|_| self.scenario.has_agents());
        self.has_controller() && nodes.all(|node| self.machines.lock().has_working_agent(&node))
    }

    fn has_controller(&self) -> bool {
        self.processes.iter().any(|process| process.actor.is_controller())
    }

    fn lacks_rebinder(&self) -> bool {
        self.scenario.rebinds
            && !self.processes.iter().any(|it| matches!(it.actor, Actor::Rebind(_)))
    }

    fn nodes_without_agent(&self) -> Vec<String> {
        let nodes = self.scenario.node_names().filter(|_| self.scenario.has_agents());
        nodes
            .filter(|node| self.processes.iter().all(|process| process.node.as_ref() != Some(node)))
            .collect()
    }

    /// A second leader stays: two must settle as well as one.
    pub fn end_faults(&mut self) {
        self.faults = Faults { last_cut: self.faults.last_cut, ..Faults::default() };
        let agents: Vec<_> =
            self.processes.iter().filter_map(|it| Some((it.node.clone()?, it.actor))).collect();
        self.crash_all(|process| {
            agents
                .iter()
                .any(|(node, agent)| process.node.as_ref() == Some(node) && *agent < process.actor)
        });
        self.stalled.clear();
        let watches = self.processes.iter_mut().flat_map(|process| &mut process.watches);
        watches.for_each(|watch| watch.stalled_until = Duration::ZERO);
        self.repair_everything();
        self.start_missing_processes();
    }
}
