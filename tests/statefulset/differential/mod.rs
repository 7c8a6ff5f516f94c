//! The same seeded steps, against the stock controller on one cluster and Holystone on another.
//!
//! After each step both must come to rest in the same state, by the same creations and deletions.

mod mirror;
mod snapshot;
mod steps;

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use holystone_lab::{Cluster, eventually};
use serde_json::json;

use self::mirror::Mirror;
use self::snapshot::Snapshot;
use self::steps::Step;
use crate::common::Objects;
use crate::fixture::{Db, Operated, metadata, slim_control_plane};

const STEPS: usize = 40;
const SEQUENCES_AT_ONCE: usize = 6;
const NUDGE_AFTER: Duration = Duration::from_millis(400);

pub async fn a_few_sequences_agree(ours: Operated) -> Result<()> {
    compare(&ours.cluster, 0..6, drop).await
}

/// `SEEDS=17..18` chooses the sequences.
pub async fn many_sequences_agree(ours: Operated) -> Result<()> {
    let seeds = std::env::var("SEEDS").unwrap_or_else(|_| "0..300".into());
    let parse = || seeds.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    let seeds = parse().context("SEEDS must be a range, such as 0..300")?;
    compare(&ours.cluster, seeds, |seed| eprintln!("seed {seed} agrees")).await
}

async fn compare(ours: &Cluster, seeds: Range<u64>, agreed: fn(u64)) -> Result<()> {
    let stock = Cluster::start(slim_control_plane(true)).await?;
    let sequences = futures::stream::iter(seeds)
        .map(|seed| sequence(&stock, ours, seed).map_ok(move |()| agreed(seed)));
    sequences.buffer_unordered(SEQUENCES_AT_ONCE).try_collect().await
}

async fn sequence(stock: &Cluster, ours: &Cluster, seed: u64) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (stock, ours) = tokio::try_join!(Side::start(stock), Side::start(ours))?;
    let mut trace = Vec::new();
    let run = async {
        let manifest = steps::first_manifest(&stock.db, &mut random);
        trace.push(format!("create {}", manifest["spec"]));
        for db in [&stock.db, &ours.db] {
            let mut manifest = manifest.clone();
            manifest["metadata"]["namespace"] = db.namespace.as_str().into();
            db.cluster.create(manifest).await?;
        }
        let mut state = agreement(&stock, &ours).await?;
        for _ in 0..STEPS {
            let step = Step::choose(&state.view()?, &mut random);
            trace.push(format!("{step:?}"));
            tokio::try_join!(step.take(&stock.db), step.take(&ours.db))?;
            state = agreement(&stock, &ours).await?;
        }
        anyhow::Ok(())
    };
    run.await.with_context(|| format!("seed {seed}, after:\n{}", trace.join("\n")))
}

struct Side {
    db: Db,
    mirror: Mirror,
}

impl Side {
    async fn start(cluster: &Cluster) -> Result<Self> {
        let db = Db::prepare(cluster).await?;
        Ok(Self { mirror: Mirror::start(&db).await?, db })
    }
}

/// Waits until Holystone has nothing left to do and the stock controller has come to the same state. Should the
/// stock controller go on from there, the histories differ for good and the next step fails.
async fn agreement(stock: &Side, ours: &Side) -> Result<Snapshot> {
    let (mut nudged, mut nudges) = (Instant::now(), 0);
    eventually("both controllers to rest in the same state", async || {
        let (theirs, mine) = (stock.mirror.snapshot()?, ours.mirror.snapshot()?);
        mine.require_rest()?;
        if let Some(difference) = theirs.difference(&mine) {
            // Claims and revisions do not wake the stock controller.
            if nudged.elapsed() > NUDGE_AFTER {
                (nudged, nudges) = (Instant::now(), nudges + 1);
                stock
                    .db
                    .set
                    .patch(metadata("labels", json!({ "nudge": nudges.to_string() })))
                    .await?;
            }
            anyhow::bail!("{difference}");
        }
        let live =
            tokio::try_join!(mirror::live_versions(&stock.db), mirror::live_versions(&ours.db))?;
        ensure!(live == (theirs.versions(), mine.versions()), "the watches are behind");
        Ok(theirs)
    })
    .await
}
