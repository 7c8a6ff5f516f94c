//! Whether a disk that seems new was once given up with its data, by `disk forget` or by recovery.

use std::collections::HashMap;

use holystone_api::disk::DiskSpec;
use holystone_api::names;
use holystone_api::record::{ErasureRecord, Outcome};
use holystone_runtime::{Client, Error, Query};

use super::other_nodes::selecting;

/// By its last record. A disk with a weak identity may be any that its node has given up, under a new identity.
pub async fn was_given_up(client: &Client, disk: &DiskSpec) -> Result<bool, Error> {
    let id = &disk.identity.id;
    let own_node = Query::default().with_label(names::NODE, &names::label_value(&disk.node));
    // A weak identity on another node is another machine's slot.
    let query = if disk.identity.weak { own_node.clone() } else { selecting("spec.identity", id) };
    let is_its =
        |record: &ErasureRecord| disk.identity.weak || record.spec.identity.as_ref() == Some(id);
    let mut records = match client.list_matching(&query, is_its).await {
        // The server cannot select by identity, and all nodes' records are too many to read.
        Err(error) if error.code() == Some(400) => client.list_matching(&own_node, is_its).await?,
        result => result?,
    };
    records.sort_by_key(|record| record.spec.finished_at);
    let last: HashMap<_, _> =
        records.iter().map(|it| (&it.spec.identity, it.spec.outcome)).collect();
    Ok(last.values().any(|outcome| *outcome == Outcome::NotErased))
}
