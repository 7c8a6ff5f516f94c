//! Whether a disk that seems new was once given up with its data, by `disk forget` or by recovery.

use std::collections::HashMap;

use holystone_api::disk::DiskSpec;
use holystone_api::names;
use holystone_api::record::{ErasureRecord, Outcome, RecordSpec};
use holystone_runtime::{Client, Error, Query};

use super::other_nodes::selecting;

/// By its records. A disk with a weak identity may be any that its node has given up, under a new identity.
pub async fn was_given_up(client: &Client, disk: &DiskSpec) -> Result<bool, Error> {
    let id = &disk.identity.id;
    let own_node = Query::default().with_label(names::NODE, &names::label_value(&disk.node));
    // A weak identity on another node is another machine's slot.
    let query = if disk.identity.weak { own_node.clone() } else { selecting("spec.identity", id) };
    let is_its =
        |record: &ErasureRecord| disk.identity.weak || record.spec.identity.as_ref() == Some(id);
    let records = match client.list_matching(&query, is_its).await {
        // The server cannot select by identity, and all nodes' records are too many to read.
        Err(error) if error.code() == Some(400) => client.list_matching(&own_node, is_its).await?,
        result => result?,
    };
    Ok(has_data_left(records.into_iter().map(|record| record.spec).collect()))
}

fn has_data_left(mut records: Vec<RecordSpec>) -> bool {
    // The agent records an erasure that `disk forget` has cut short after that command's own record.
    records.retain(|record| matches!(record.outcome, Outcome::Erased | Outcome::NotErased));
    records.sort_by_key(|record| record.finished_at);
    let last: HashMap<_, _> = records.iter().map(|it| (&it.identity, it.outcome)).collect();
    last.values().any(|outcome| *outcome == Outcome::NotErased)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn only_a_finished_erasure_makes_up_for_a_disk_that_was_given_up() {
        for (later, expected) in
            [(Outcome::Erased, false), (Outcome::Abandoned, true), (Outcome::Failed, true)]
        {
            let [first, second] = [1, 2].map(|second| Timestamp::constant(second, 0));
            let records = vec![
                RecordSpec::new(later, first, second),
                RecordSpec::new(Outcome::NotErased, first, first),
            ];
            assert_eq!(has_data_left(records), expected, "{later:?}");
        }
    }
}
