//! Reads a cluster's records and heads so that they fit together, while agents go on writing and pruning.

use std::collections::BTreeMap;
use std::sync::Arc;

use holystone_api::record::RecordChain;
use holystone_api::{Object, names};
use holystone_runtime::{Client, Error, Query, Reader};

use crate::audit::Audit;
use crate::bundle::Entry;
use crate::chain::Head;
use crate::stored::StoredRecord;

const ATTEMPTS: usize = 20;

/// Adds everything to `audit`, and shows it to `keep`. A record may come twice.
pub async fn gather(
    client: &Client,
    audit: &mut Audit,
    mut keep: impl FnMut(&Entry),
) -> Result<(), Error> {
    let before = chains(client).await?;
    read_records(client, &Query::default(), audit, &mut keep).await?;
    for (name, mut chain) in chains(client).await? {
        let (mut earlier, mut attempts) = (before.get(&name).cloned(), 0..ATTEMPTS);
        // Records fit a head only if that was the same before and after they were read.
        while earlier.as_ref() != Some(&chain) {
            let unknown = |cause: &str| Error::Unknown {
                what: chain.reference().to_string(),
                cause: cause.into(),
            };
            attempts.next().ok_or_else(|| unknown("it keeps changing; try again"))?;
            read_records(
                client,
                &Query::default().with_label(names::CHAIN, &name),
                audit,
                &mut keep,
            )
            .await?;
            let now =
                client.get("", &name).await?.ok_or_else(|| unknown("it has just been deleted"))?;
            earlier = Some(std::mem::replace(&mut chain, now));
        }
        if let Some(pending) = chain.spec.pending.clone().map(Entry::Record) {
            audit.add(&pending);
            keep(&pending);
        }
        match Head::of(&chain) {
            Some(head) => audit.add_head(head),
            None => audit.add_damaged_head(&name, &chain.spec.head),
        }
        keep(&Entry::Head(chain.spec.head));
    }
    Ok(())
}

async fn chains(client: &Client) -> Result<BTreeMap<String, RecordChain>, Error> {
    // With no CRD, nothing has been signed.
    let chains = Reader::live(client).list_if_installed::<RecordChain>(&Query::default()).await?;
    Ok(chains
        .into_iter()
        .map(|chain| (chain.metadata.name.clone(), Arc::unwrap_or_clone(chain)))
        .collect())
}

async fn read_records(
    client: &Client,
    query: &Query,
    audit: &mut Audit,
    keep: &mut impl FnMut(&Entry),
) -> Result<(), Error> {
    let visit = |record: &StoredRecord| {
        keep(&audit.add_stored(record));
        false
    };
    client.list_matching(query, visit).await.map(drop)
}
