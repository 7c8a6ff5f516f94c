//! A Parallel set's pods and claims, made by Holystone and by the stock controller with its rate limit lifted.
//!
//! `cargo bench --bench statefulset [-- SIZE...]`. Every run has a new cluster, with no other controller on it.

#[path = "../../tests/common/mod.rs"]
mod common;
mod run;

use std::io::Write;

use anyhow::{Context, Result};
use holystone_lab::MIB;
use tabwriter::TabWriter;

use crate::run::{Controller, Figures};

const SIZES: [u32; 3] = [3, 500, 5000];
/// Up to this size a run is short enough to be noisy, and cheap enough to repeat.
const REPEATED: std::ops::RangeInclusive<u32> = 100..=1000;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let sizes = arguments.iter().filter(|argument| !argument.starts_with('-'));
    let sizes =
        sizes.map(|size| size.parse().with_context(|| format!("{size:?} is no number of pods")));
    let mut sizes: Vec<u32> = sizes.collect::<Result<_>>()?;
    // `cargo test` runs this too, without `--bench`.
    if sizes.is_empty() && arguments.iter().any(|argument| argument == "--bench") {
        sizes = SIZES.into();
    }

    let mut table = TabWriter::new(std::io::stdout());
    writeln!(table, "PODS\tCONTROLLER\tRUNS\tTIME\tCPU\tPEAK MEMORY\tCALLS TO REPLACE ONE POD")?;
    for size in sizes {
        let rounds = if REPEATED.contains(&size) { 3 } else { 1 };
        let mut sides = [(Controller::Holystone, Vec::new()), (Controller::Stock, Vec::new())];
        for _ in 0..rounds {
            for (controller, runs) in &mut sides {
                let figures = run::measure(*controller, size).await?;
                eprintln!("{size} pods, {controller:?}: {figures:?}");
                runs.push(figures);
            }
        }
        for (controller, runs) in sides {
            writeln!(
                table,
                "{size}\t{controller:?}\t{rounds}\t{:.2} s\t{:.2} s\t{:.1} MiB\t{}",
                median(&runs, |run| run.time).as_secs_f64(),
                median(&runs, |run| run.cpu).as_secs_f64(),
                median(&runs, |run| run.peak_memory) as f64 / MIB as f64,
                median(&runs, |run| run.calls_to_replace),
            )?;
        }
    }
    Ok(table.flush()?)
}

fn median<T: Ord + Copy + Default>(runs: &[Figures], figure: fn(&Figures) -> T) -> T {
    let mut figures: Vec<T> = runs.iter().map(figure).collect();
    figures.sort_unstable();
    figures.get(figures.len() / 2).copied().unwrap_or_default()
}
