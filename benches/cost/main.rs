//! What Holystone costs, beside its peers in the same run. docs/performance.md has the figures and the method.
//!
//! `cargo cost [PART...]` runs this and the eraser's benchmark.

mod agent;
#[path = "../../tests/install/chart.rs"]
mod chart;
#[path = "../../tests/common/mod.rs"]
mod common;
mod figures;
mod moves;
mod nodes;
mod pool_io;
mod pools;
mod protection;
mod records;
mod recovery;
mod recycling;
mod restore;
mod scale;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/recovery/scene.rs"]
mod scene;
mod shortage;
#[path = "../../tests/agent/site.rs"]
mod site;
mod statefulset;
mod turnover;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/moves/site.rs"]
mod two_nodes;

use anyhow::{Result, ensure};
use futures::FutureExt;

#[tokio::main]
async fn main() -> Result<()> {
    let (flags, chosen): (Vec<String>, Vec<String>) =
        std::env::args().skip(1).partition(|word| word.starts_with('-'));
    // `cargo test --all-targets` runs this too, without the flag.
    if !flags.iter().any(|flag| flag == "--bench") {
        return Ok(());
    }
    let (needs_root, any_user) = (holystone_lab::missing_privileges(), None);
    let parts = [
        ("agent", needs_root, agent::report().boxed_local()),
        ("burst", needs_root, agent::report_burst().boxed_local()),
        ("disks", needs_root, agent::report_growth().boxed_local()),
        ("turnover", needs_root, turnover::report().boxed_local()),
        ("pools", needs_root, pools::report().boxed_local()),
        ("pool-io", needs_root, pool_io::report_files().boxed_local()),
        ("pool-guest", needs_root, pool_io::report_guest().boxed_local()),
        ("moves", needs_root, moves::report().boxed_local()),
        ("protection", any_user, protection::report().boxed_local()),
        ("recycling", needs_root, recycling::report().boxed_local()),
        ("statefulset", any_user, statefulset::report().boxed_local()),
        ("recovery", needs_root, recovery::report().boxed_local()),
        ("records", any_user, records::report().boxed_local()),
        ("restore", any_user, restore::report().boxed_local()),
        ("nodes", any_user, nodes::report().boxed_local()),
        ("scale", any_user, scale::report().boxed_local()),
        ("shortage", any_user, shortage::report().boxed_local()),
    ];
    let names: Vec<&str> = parts.iter().map(|part| part.0).collect();
    for name in &chosen {
        let is_known = names.contains(&name.as_str()) || name.starts_with("erase");
        ensure!(is_known, "{name:?} is none of {}, erase", names.join(", "));
    }
    for (name, obstacle, report) in parts {
        if chosen.is_empty() || chosen.iter().any(|it| it == name) {
            println!("\n{name}");
            match obstacle {
                Some(reason) => println!("  skipped: {reason}"),
                None => report.await?,
            }
        }
    }
    Ok(())
}
