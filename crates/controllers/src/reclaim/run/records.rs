//! Prunes the ErasureRecords that belong to no agent.

use std::time::Duration;

use holystone_api::names;
use holystone_api::record::Retention;
use holystone_runtime::{Client, Error, Next, Query};

use crate::reclaim::Flags;

const INTERVAL: Duration = Duration::from_secs(3600);

pub(super) async fn prune(client: &Client, flags: &Flags) -> Result<Next, Error> {
    let query = Query { labels: format!("!{}", names::NODE), ..Query::default() };
    let records = match client.list_known(&query).await {
        // With no CRD there are no records.
        Err(error) if error.is_not_found() => Vec::new(),
        listing => listing?.objects,
    };
    let retention = Retention { max_age: flags.record_max_age, max_count: flags.record_max_count };
    for write in retention.prune(records, client.clock.now()) {
        client.write(&write).await?;
    }
    Ok(Next::After(INTERVAL))
}
