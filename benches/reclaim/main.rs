//! Letting deleted PVs go and recycling volumes, by Holystone and by the stock controllers with their rate limit
//! lifted.
//!
//! `cargo bench --bench reclaim [-- DELETED_PVS [RECYCLED_AT_ONCE]]`. Recycling needs root.

#[path = "../../tests/common/mod.rs"]
mod common;
mod protection;
mod recycling;

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use tabwriter::TabWriter;

const POLL: Duration = Duration::from_millis(50);
const ROUNDS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Controller {
    Holystone,
    Stock,
}

#[tokio::main]
async fn main() -> Result<()> {
    let (flags, numbers): (Vec<String>, Vec<String>) =
        std::env::args().skip(1).partition(|word| word.starts_with('-'));
    // `cargo test` runs this too, without `--bench`.
    if numbers.is_empty() && !flags.iter().any(|flag| flag == "--bench") {
        return Ok(());
    }
    let count = |position: usize, default| {
        numbers.get(position).map_or(Ok(default), |word| {
            word.parse().with_context(|| format!("{word:?} is no count"))
        })
    };
    let (deleted, at_once) = (count(0, 1000)?, count(1, 20)?);
    let mut table = TabWriter::new(std::io::stdout());
    protection::report(deleted, &mut table).await?;
    table.flush()?;
    match holystone_lab::missing_privileges() {
        Some(reason) => eprintln!("recycling is skipped: {reason}"),
        None => recycling::report(at_once, &mut table).await?,
    }
    Ok(table.flush()?)
}

fn median<T: Ord + Default>(figures: impl IntoIterator<Item = T>) -> T {
    let mut figures: Vec<T> = figures.into_iter().collect();
    figures.sort_unstable();
    let middle = figures.len() / 2;
    figures.into_iter().nth(middle).unwrap_or_default()
}
