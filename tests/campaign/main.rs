//! Tenants come and go on real disks while Holystone and the API server are knocked about. See docs/campaign.md.

mod chaos;
#[path = "../common/mod.rs"]
mod common;
mod estate;
mod product;
mod tenant;
mod verdict;

use std::cell::RefCell;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use holystone_lab::{Cluster, Group, Options, Suite};

use crate::chaos::Chaos;
use crate::estate::{Estate, LANES, Lane, MOVED};
use crate::product::Product;
use crate::tenant::{Stay, Tenant};

const SHORT_CYCLES: usize = 48;
const FULL_CYCLES: usize = 1000;
const TIME_LIMIT: Duration = Duration::from_secs(3600);

fn main() -> ExitCode {
    // The binder gives a waiting claim a freed volume only at its next resync.
    let options = Options::nodes(2).controller_manager_flag("--pvclaimbinder-sync-period=1s");
    let short = Group::new("campaign", options.clone())
        .test("short", |cluster| campaign(cluster, SHORT_CYCLES));
    let full = Group::new("campaign", options)
        .timeout(TIME_LIMIT)
        .test_on_demand("full", |cluster| campaign(cluster, FULL_CYCLES));
    Suite::new().group(short).group(full).run()
}

async fn campaign(cluster: Cluster, cycles: usize) -> Result<()> {
    let seed = match std::env::var("CAMPAIGN_SEED") {
        Ok(seed) => seed.parse().context("CAMPAIGN_SEED is no number")?,
        Err(_) => fastrand::u64(..),
    };
    let estate = Estate::build(cluster).await?;
    let product = Product::start(&estate).await?;
    let run = async {
        let at_start = verdict::all_in_service(&estate).await?;
        let started = Instant::now();
        let chaos = Chaos::new(&estate, &product, seed);
        let stays = rent_out(&estate, &chaos, cycles, seed).await?;
        verdict::nothing_is_left_over(&estate, &at_start).await?;
        verdict::every_stay_is_on_record(&estate, &stays).await?;
        common::holystone(&estate.cluster, &["records", "verify"]).run().await?;
        product.never_panicked()?;
        verdict::print(&estate, &stays, &chaos.tally(), started.elapsed(), seed);
        a_planted_marker_is_found(&estate).await
    };
    tokio::select! {
        result = run => result.with_context(|| format!("CAMPAIGN_SEED={seed}")),
        Err(error) = product.supervise() => Err(error),
    }
}

/// Goes on until there have been enough tenants, one has moved, and every kind of fault has struck.
async fn rent_out(
    estate: &Estate,
    chaos: &Chaos<'_>,
    cycles: usize,
    seed: u64,
) -> Result<Vec<Stay>> {
    let stays = RefCell::new(Vec::new());
    let is_enough = || {
        let has_moved = stays.borrow().iter().any(|stay: &Stay| stay.class == MOVED);
        stays.borrow().len() >= cycles && has_moved && chaos.has_tried_everything()
    };
    let queue = async |lane: &'static Lane, mut dice: fastrand::Rng| {
        while !is_enough() {
            let finished = Tenant::new(estate, lane).stay(&mut dice).await?;
            stays.borrow_mut().extend(finished);
        }
        anyhow::Ok(())
    };
    // One tenant more than disks, so that a claim is waiting to seize whatever is offered too early.
    let lanes = LANES.iter().filter(|lane| lane.class != MOVED);
    let lanes = lanes.flat_map(|lane| std::iter::repeat_n(lane, lane.disks + 1));
    let mut dice = fastrand::Rng::with_seed(seed);
    let tenants = try_join_all(lanes.map(|lane| queue(lane, dice.fork())));
    tokio::try_join!(tenants, chaos.strike_until(is_enough))?;
    Ok(stays.take())
}

/// The tenants' search can fail, on a filesystem and on a device.
async fn a_planted_marker_is_found(estate: &Estate) -> Result<()> {
    let lanes = LANES.iter().filter(|lane| ["recycled", "block"].contains(&lane.class));
    let searches = lanes.map(async |lane| {
        estate.disks_of(lane).try_for_each(|disk| disk.plant("planted"))?;
        let found = Tenant::new(estate, lane).stay(&mut fastrand::Rng::new()).await.err();
        let found = format!("{:#}", found.context("a planted marker went unseen")?);
        ensure!(found.contains("LEAK") && found.contains("planted"), "{found}");
        Ok(())
    });
    try_join_all(searches).await.map(drop)
}
