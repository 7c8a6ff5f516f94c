//! `holystone records --remaining`: every place where a namespace's or a claim's data may still be.

mod places;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{ClaimRef, Class, Node, Volume};
use holystone_api::record::{FullRecord, FullSpec, Level, RecordChain};
use holystone_api::recycling::Recycling;
use holystone_ledger::Head;
use holystone_runtime::{Client, Query, Reader};
use jiff::Timestamp;
use serde::Serialize;

pub use self::places::{Place, Standing};

pub struct Question<'a> {
    pub is_wanted: &'a dyn Fn(&ClaimRef) -> bool,
    /// An erasure below this level leaves a place.
    pub enough: Level,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub places: Vec<Place>,
    /// How many times the data was erased to the level that was asked for.
    pub erased: usize,
    /// Disks that hold data of no known claim, or were given up with it.
    pub unattributed: usize,
    /// No record since then has been pruned. Unknown until one has been signed.
    pub complete_since: Option<Timestamp>,
}

#[derive(Default)]
struct View {
    volumes: Vec<Volume>,
    disks: Vec<LocalDisk>,
    classes: Vec<Class>,
    nodes: Vec<Node>,
    records: Vec<(String, FullSpec)>,
    heads: Vec<Head>,
}

/// Fails if anything cannot be read, as that could be the place.
pub async fn read(client: &Client, question: &Question<'_>) -> Result<Answer> {
    let all = &Query::default();
    // In this order, an erasure that ends meanwhile shows as a volume or as a record, and a pruning in the heads.
    let (volumes, disks) = (client.list::<Volume>(all).await?, client.list(all).await?);
    for volume in volumes.iter().filter(|volume| volume.claim().is_some()) {
        // It can be all that says whose data the volume holds.
        Recycling::stored(volume)?;
    }
    let (classes, nodes) = (client.list(all).await?, client.list(all).await?);
    let mut records = Vec::new();
    let keep_spec = |record: &FullRecord| {
        records.push((record.metadata.name.clone(), record.spec.clone()));
        false
    };
    client.list_matching(all, keep_spec).await?;
    let chains = Reader::live(client).list_if_installed::<RecordChain>(all).await?;
    let head = |chain: &RecordChain| {
        Head::of(chain).with_context(|| {
            format!(
                "RecordChain {} has been altered; run: holystone records verify",
                chain.metadata.name
            )
        })
    };
    let heads = chains.iter().map(|chain| head(chain)).collect::<Result<_>>()?;
    Ok(answer(
        &View { volumes, disks, classes, nodes, records, heads },
        question,
        client.clock.now(),
    ))
}

fn answer(view: &View, question: &Question, now: Timestamp) -> Answer {
    let live = places::live(view, now);
    let (past, erased) = places::recorded(view, &live, question);
    let (known, unknown): (Vec<_>, Vec<_>) =
        live.into_iter().chain(past).partition(|place| place.claim.is_some());
    let mut places = known;
    places.retain(|place| place.claim.as_ref().is_some_and(question.is_wanted));
    places.sort_by_key(|place| {
        (place.claim.as_ref().map(ClaimRef::key), place.node.clone(), place.path.clone())
    });
    let began = view.heads.iter().map(|head| head.started_at).min();
    let pruned = view.heads.iter().filter_map(|head| head.pruned_until).max();
    Answer { places, erased, unattributed: unknown.len(), complete_since: began.max(pruned) }
}
