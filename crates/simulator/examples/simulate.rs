//! The simulator's command line. It is an example, because `cargo install --git` refuses a
//! repository in which two packages have binaries.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use holystone_simulator::{Guard, Run, Sweep, Theme, Violation};

/// Runs Holystone's agent and controllers under seeded faults, and checks their promises at every step
#[derive(Parser)]
struct Args {
    /// How many seeds to run
    #[arg(long, value_name = "COUNT", default_value_t = 10_000)]
    seeds: u64,

    /// The first of them
    #[arg(long, value_name = "SEED", default_value_t = 0)]
    from: u64,

    /// Run only those of them that have this theme
    #[arg(long)]
    theme: Option<Theme>,

    /// Go on after a failure, and list every seed that fails
    #[arg(long)]
    keep_going: bool,

    /// Print the whole trace of this one seed
    #[arg(long, value_name = "SEED", conflicts_with_all = ["seeds", "from", "theme", "keep_going"])]
    replay: Option<u64>,

    /// Take a safety guard away, which should make a seed fail
    #[arg(long, value_name = "GUARD")]
    without: Option<Guard>,
}

fn main() -> ExitCode {
    let (args, out) = (Args::parse(), &mut io::stdout().lock());
    let passed = match args.replay {
        Some(seed) => replay(seed, args.without, out),
        None => sweep(&args, out),
    };
    if passed.unwrap_or(false) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64, without: Option<Guard>, out: &mut impl Write) -> io::Result<bool> {
    let Run { violation, trace, .. } = Run::traced(seed, without);
    trace.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    violation.iter().try_for_each(|violation| name(seed, violation, out))?;
    Ok(violation.is_none())
}

fn sweep(args: &Args, out: &mut impl Write) -> io::Result<bool> {
    let (started, seeds) = (Instant::now(), args.from..args.from.saturating_add(args.seeds));
    let seeds = seeds.filter(|seed| args.theme.is_none_or(|theme| theme == Theme::of(*seed)));
    let Sweep { tally, failures } = Sweep::run(seeds, args.without, |_| !args.keep_going);
    writeln!(out, "{tally}{} failed, in {:.1?}", failures.len(), started.elapsed())?;
    if args.keep_going {
        failures.iter().try_for_each(|failure| name(failure.seed, &failure.violation, out))?;
    } else if let Some(failure) = failures.first() {
        writeln!(out, "\n{failure}")?;
    }
    Ok(failures.is_empty())
}

fn name(
    seed: u64,
    Violation { invariant, detail }: &Violation,
    out: &mut impl Write,
) -> io::Result<()> {
    writeln!(out, "seed {seed} breaks {invariant:?}: {detail}")
}
