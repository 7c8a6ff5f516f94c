//! Running one seed, and many side by side.

use std::fmt;

use clap::ValueEnum;
use parking_lot::Mutex;

use crate::world::World;
use crate::{Count, Guard, Tally, Violation};

/// The last lines of a trace, which a failure shows.
const SHORT_TRACE: usize = 30;

#[derive(Debug, PartialEq, Eq)]
pub struct Run {
    pub violation: Option<Violation>,
    pub tally: Tally,
    pub trace: Vec<String>,
}

impl Run {
    /// The same seed gives the same run, until the product or the simulator is changed.
    pub fn traced(seed: u64, without: Option<Guard>) -> Self {
        Self::of(World::new(seed, without, true))
    }

    fn of(mut world: World) -> Self {
        let violation = world.run().err();
        world.tally.count(Count::Seeds);
        Self { violation, tally: world.tally, trace: world.trace.lines.unwrap_or_default() }
    }
}

#[derive(Debug)]
pub struct Failure {
    pub seed: u64,
    pub without: Option<Guard>,
    pub violation: Violation,
}

/// It replays the seed for its trace.
impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { seed, without, violation: Violation { invariant, detail } } = self;
        writeln!(formatter, "seed {seed} breaks {invariant:?}: {detail}")?;
        let trace = Run::traced(*seed, *without).trace;
        for line in trace.iter().skip(trace.len().saturating_sub(SHORT_TRACE)) {
            writeln!(formatter, "{line:.200}")?;
        }
        let guard = without.and_then(|guard| guard.to_possible_value());
        let guard =
            guard.map(|guard| format!(" --without {}", guard.get_name())).unwrap_or_default();
        write!(formatter, "For the whole trace, run: cargo simulate -- --replay {seed}{guard}")
    }
}

#[derive(Debug, Default)]
pub struct Sweep {
    pub tally: Tally,
    /// By seed.
    pub failures: Vec<Failure>,
}

impl Sweep {
    /// Runs the seeds on every core, and starts no more after a failure for which `is_enough`.
    pub fn run(
        seeds: impl Iterator<Item = u64> + Send,
        without: Option<Guard>,
        is_enough: impl Fn(&Violation) -> bool + Sync,
    ) -> Self {
        let (seeds, sweep) = (Mutex::new(Some(seeds)), Mutex::new(Self::default()));
        let work = || {
            for seed in std::iter::from_fn(|| seeds.lock().as_mut()?.next()) {
                let Run { violation, tally, .. } = Run::of(World::new(seed, without, false));
                if violation.as_ref().is_some_and(&is_enough) {
                    *seeds.lock() = None;
                }
                let mut sweep = sweep.lock();
                sweep.tally.add(tally);
                sweep.failures.extend(violation.map(|violation| Failure {
                    seed,
                    without,
                    violation,
                }));
            }
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
        let mut sweep = sweep.into_inner();
        sweep.failures.sort_by_key(|failure| failure.seed);
        sweep
    }
}
