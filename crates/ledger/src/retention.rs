//! Which records a pruning removes. Only the start of a chain may go, so that the rest stays linked to its head.

use std::collections::HashMap;

use holystone_api::record::{ErasureRecord, Retention};
use holystone_api::{Write, duration, names, time};
use jiff::Timestamp;

use crate::chain::{Head, Statement, name_in};
use crate::signing::hash_of_record;
use crate::stored::StoredRecord;

#[derive(Debug, Default)]
pub struct Pruning {
    /// To be stored first, if it has moved.
    pub head: Option<Head>,
    /// Oldest first, so that what a crash leaves is still linked.
    pub deletions: Vec<Write>,
    /// The records that are in no chain.
    pub loose: Vec<ErasureRecord>,
}

/// `head` is that of the chain called `name`, if it exists. Other chains' records are left alone.
pub fn plan(
    name: &str,
    head: Option<&Head>,
    records: Vec<StoredRecord>,
    retention: Retention,
    now: Timestamp,
) -> Pruning {
    let (mut pruning, mut own) = (Pruning::default(), HashMap::new());
    for record in records {
        let text = record.metadata.annotation(names::STATEMENT).unwrap_or_default();
        match Statement::unchecked(text) {
            Some(it)
                if head.is_some_and(|head| head.chain == it.chain)
                    && it.name == record.metadata.name =>
            {
                own.insert(hash_of_record(text), (it, Write::delete(&record)));
            }
            Some(it) if name_in(&it.chain) != name => {}
            _ => pruning.loose.extend(record.decoded()),
        }
    }
    let Some(head) = head else { return pruning };

    // Only the time in a record that the head vouches for counts, or an edit could have records pruned early.
    let newest_first = std::iter::successors(own.get(&head.hash), |(it, _)| own.get(&it.previous));
    let ended_at =
        |it: &Statement| it.spec["finishedAt"].as_str().and_then(time::parse).unwrap_or(now);
    let linked: Vec<_> = newest_first.map(|(it, _)| (it.sequence, ended_at(it))).collect();
    let expired =
        linked.iter().rev().take_while(|(_, end)| duration::between(*end, now) > retention.max_age);
    let by_age = expired.last().map_or(0, |(sequence, _)| *sequence);
    let by_count = head.last.saturating_sub(retention.max_count as u64);
    let first = by_age.max(by_count).saturating_add(1).max(head.first);
    if first > head.first {
        let ends = linked.iter().filter(|(sequence, _)| *sequence < first).map(|(_, end)| *end);
        let pruned_until = head.pruned_until.max(Some(ends.max().unwrap_or(now)));
        pruning.head = Some(Head { first, pruned_until, ..head.clone() });
    }
    let mut pruned: Vec<_> = own.into_values().filter(|(it, _)| it.sequence < first).collect();
    pruned.sort_by(|(one, _), (other, _)| {
        (one.sequence, &one.name).cmp(&(other.sequence, &other.name))
    });
    pruning.deletions = pruned.into_iter().map(|(_, deletion)| deletion).collect();
    pruning
}
