//! Prunes the ErasureRecords that belong to no agent.

use std::time::Duration;

use holystone_api::names;
use holystone_api::record::{ErasureRecord, Retention};
use holystone_ledger::{COMMANDS, Ledger, RECLAIM, RECOVERY};
use holystone_runtime::{Client, Error, Next, Query};

use crate::reclaim::Flags;

const INTERVAL: Duration = Duration::from_secs(3600);

/// `own` is the ledger of [`RECLAIM`].
pub(super) async fn prune(client: &Client, own: &Ledger, flags: &Flags) -> Result<Next, Error> {
    let unchained =
        Query { labels: format!("!{},!{}", names::NODE, names::CHAIN), ..Query::default() };
    let mut loose = match client.list_known::<ErasureRecord>(&unchained).await {
        // With no CRD there are no records.
        Err(error) if error.is_not_found() => return Ok(Next::After(INTERVAL)),
        listing => listing?.objects,
    };
    let retention = Retention { max_age: flags.record_max_age, max_count: flags.record_max_count };
    let others = [RECOVERY, COMMANDS].map(Ledger::named);
    for (name, ledger) in [(RECLAIM, own), (RECOVERY, &others[0]), (COMMANDS, &others[1])] {
        let query = Query::default().with_label(names::CHAIN, name);
        loose.extend(ledger.prune(client, &query, retention).await?);
    }
    for write in retention.prune(loose, client.clock.now()) {
        client.write(&write).await?;
    }
    Ok(Next::After(INTERVAL))
}
