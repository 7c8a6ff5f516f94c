//! Everything in one run, and the run's three parts: upheaval, settling, and a look at what is left.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use holystone_admin::handback;
use holystone_agent::simulation::Job;
use holystone_api::Write;
use holystone_api::kubernetes::{Pod, Volume};
use parking_lot::Mutex;

use crate::Guard;
use crate::actor::Actor;
use crate::clock::VirtualClock;
use crate::faults::Faults;
use crate::kubernetes::Reaction;
use crate::machines::Machines;
use crate::oracle::{Checked, Invariant, Oracle};
use crate::process::{Call, Process};
use crate::product::Agreeable;
use crate::scenario::{OWN_NAMESPACE, Scenario};
use crate::server::ApiServer;
use crate::tally::{Count, Tally};
use crate::theme::Theme;
use crate::trace::Trace;
use crate::user::Habits;

const USER_ACTIONS: usize = 16;
/// Longer than every undo period, time limit and back-off of a run.
const QUIET: Duration = Duration::from_secs(200);
const MOST_STEPS_TO_SETTLE: usize = 20_000;
const HANDBACK_ATTEMPTS: usize = 3;
const STEPS_WITHOUT_GUARD: usize = 200;

pub struct World {
    pub rng: Rng,
    pub scenario: Scenario,
    pub clock: VirtualClock,
    pub server: ApiServer,
    pub machines: Arc<Mutex<Machines>>,
    pub processes: Vec<Process>,
    pub processes_started: u32,
    pub calls: Vec<Call>,
    /// `None` when the server or a machine has changed since they were listed.
    pub reactions: Option<Vec<Reaction>>,
    /// Until when.
    pub stalled: BTreeMap<Actor, Duration>,
    pub faults: Faults,
    pub oracle: Oracle,
    /// Set for the last part, in which no process may have anything to write.
    pub is_at_rest: bool,
    /// No agent or controller is started any more.
    pub is_uninstalled: bool,
    pub tally: Tally,
    pub trace: Trace,
}

impl World {
    pub fn new(seed: u64, removed_guard: Option<Guard>, traced: bool) -> Self {
        let (mut rng, clock) = (Rng::with_seed(seed), VirtualClock::new());
        Self {
            scenario: Scenario::random(&mut rng, Theme::of(seed)),
            server: ApiServer::new(clock.clone(), removed_guard),
            machines: Arc::default(),
            processes: Vec::new(),
            processes_started: 0,
            calls: Vec::new(),
            reactions: None,
            stalled: BTreeMap::new(),
            faults: Faults::random(&mut rng, Theme::of(seed)),
            oracle: Oracle::default(),
            is_at_rest: false,
            is_uninstalled: false,
            tally: Tally::default(),
            trace: Trace::new(clock.clone(), traced),
            clock,
            rng,
        }
    }

    pub fn run(&mut self) -> Checked {
        self.build();
        self.start_missing_processes();
        // A set that loses a node before its replicas have data only waits for an admin.
        if self.scenario.has_set && self.rng.u8(..4) > 0 {
            self.run_for(Duration::from_secs(2))?;
        }
        self.upheaval()?;

        self.trace.note(Actor::User, || "lets the faults stop".into());
        self.is_uninstalled = self.server.removed_guard.is_none()
            && !self.scenario.has_pools()
            && !self.scenario.has_moves()
            && !self.scenario.has_swaps()
            && self.rng.u8(..8) == 0;
        self.end_faults();
        self.observe()?;
        if self.is_uninstalled {
            return self.hand_back();
        }
        // A product that lacks a guard may well never settle, which says nothing about safety.
        if self.server.removed_guard.is_some_and(|guard| !guard.is_missed_at_rest()) {
            return (0..STEPS_WITHOUT_GUARD)
                .try_for_each(|_| self.step(self.clock.elapsed() + QUIET / 100).map(drop));
        }
        self.settle()?;
        for tries_left in (0..USER_ACTIONS).rev() {
            let tidied = self.tidy_up_a_move().or_else(|| self.tidy_up_a_swap(tries_left == 0));
            let Some(()) = tidied else { break };
            self.observe()?;
            self.settle()?;
        }
        self.check_rest()?;

        // New processes plan for every object, whether or not anything would have woken the old ones.
        self.trace.note(Actor::User, || "restarts everything".into());
        self.crash_all(|_| true);
        self.start_missing_processes();
        self.is_at_rest = true;
        self.run_for(Duration::from_secs(1))
    }

    fn upheaval(&mut self) -> Checked {
        let habits = Habits::random(&mut self.rng, &self.scenario);
        for _ in 0..USER_ACTIONS {
            self.act(&habits);
            self.observe()?;
            // The next action comes at once, in the thick of what this one set off, or after all that.
            let is_busy = self.scenario.nodes > 1 || self.scenario.has_pools();
            let longest = [4, 40, 150, 150][self.rng.usize(..4)] * if is_busy { 2 } else { 1 };
            let mut steps = self.rng.usize(..longest);
            let pounces = self.rng.u8(..4) < if self.scenario.theme.is_race() { 3 } else { 1 };
            while steps > 0 {
                let seen = self.server.version();
                self.maybe_inject_fault();
                let patience = Duration::from_secs(self.rng.u64(1..20));
                let moved = self.step(self.clock.elapsed() + patience)?;
                steps = steps.saturating_sub(if moved { 1 } else { 15 });
                let is_slow = self.scenario.theme == Theme::Promises
                    && self.stalled.contains_key(&Actor::Eraser);
                if (pounces && self.has_changed_a_release_since(seen)) || is_slow {
                    steps = steps.min(self.rng.usize(..12));
                }
            }
        }
        Ok(())
    }

    /// Holystone is stopped in the middle of its work, and the admin runs `handback` until it succeeds.
    fn hand_back(&mut self) -> Checked {
        self.crash_all(|_| true);
        self.calls.clear();
        let seen_sizes = self.sizes_seen_by_agents();
        for _ in 0..HANDBACK_ATTEMPTS {
            let command = self.start_command(Actor::Command, async |client| {
                handback::run(client, None, &Agreeable, |_| Ok(())).await
            });
            self.settle()?;
            if self.oracle.succeeded.contains(&command) {
                self.tally.count(Count::Uninstalls);
                return self.check_handed_back(&seen_sizes);
            }
            let own = self.server.all::<Pod>().filter(|it| it.metadata.namespace == OWN_NAMESPACE);
            let jobs = self.server.all::<Job>().map(Write::delete);
            let removals: Vec<_> = own.map(Write::delete).chain(jobs).collect();
            removals.into_iter().for_each(|removal| _ = self.submit(removal));
            self.observe()?;
            self.settle()?;
        }
        Invariant::Settles.broken("handback keeps failing".into())
    }

    fn has_changed_a_release_since(&self, version: usize) -> bool {
        let mut changes = self.server.log.iter().skip(version);
        changes.any(|change| change.new.view().is_some_and(|it: &Volume| it.release().is_some()))
    }

    fn settle(&mut self) -> Checked {
        let (mut version, mut quiet_at) = (0, Duration::ZERO);
        for _ in 0..MOST_STEPS_TO_SETTLE {
            if version != self.server.version() {
                (version, quiet_at) = (self.server.version(), self.clock.elapsed() + QUIET);
            }
            if !self.step(quiet_at)? && self.clock.elapsed() >= quiet_at {
                return Ok(());
            }
        }
        Invariant::Settles.broken(format!("it is still busy after {MOST_STEPS_TO_SETTLE} steps"))
    }

    fn run_for(&mut self, duration: Duration) -> Checked {
        let end = self.clock.elapsed() + duration;
        while self.clock.elapsed() < end {
            self.step(end)?;
        }
        Ok(())
    }

    /// A write by the user. Returns whether the server took it.
    pub fn submit(&mut self, write: Write) -> bool {
        let before = self.server.version();
        self.server.apply(Actor::User, write).is_ok() && self.server.version() > before
    }
}
