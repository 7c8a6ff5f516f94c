//! The node's chain of records: its key, and its pruning.

use std::time::Duration;

use holystone_api::record::Retention;
use holystone_api::{Object, names};
use holystone_ledger::Ledger;
use holystone_runtime::{Error, Next, Query};

use super::{Agent, Options};
use crate::config::Config;
use crate::installation::Installation;

const PRUNE_PERIOD: Duration = Duration::from_secs(3600);

pub fn ledger(node: &str, installation: &Installation, options: &Options) -> Ledger {
    let ledger = Ledger::of_agent(node, installation.name().unwrap_or_default());
    let rotate_after = options.rotate_key_after.unwrap_or(Duration::MAX);
    match &options.state_dir {
        Some(folder) => ledger.keeping_key_in(&folder.join("signing-keys"), rotate_after),
        None => ledger,
    }
}

pub(super) async fn prune(agent: &Agent) -> Result<Next, Error> {
    let own =
        Query::default().with_label(names::NODE, &names::label_value(&agent.settings.node_name));
    let retention = agent.config().retention;
    let mut loose = agent.ledger.prune(&agent.context.client, &own, retention).await?;
    // Another installation may keep its records for longer.
    let mut others = agent.caches.disks.all()?;
    others.retain(|disk| agent.installation.is_anothers(&disk.metadata));
    loose.retain(|record| {
        others.iter().all(|disk| record.spec.disk.as_deref() != Some(disk.name()))
    });
    let deletions = for_unsigned(retention).prune(loose, agent.context.now());
    agent.context.write_all(&deletions).await?;
    Ok(Next::After(PRUNE_PERIOD))
}

/// The first release kept more by default, and an upgrade must not delete those.
fn for_unsigned(retention: Retention) -> Retention {
    match retention.max_count == Config::default().retention.max_count {
        true => Retention { max_count: Retention::default().max_count, ..retention },
        false => retention,
    }
}
