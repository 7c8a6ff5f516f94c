//! Appends records to one chain, and prunes it.
//!
//! A record first goes into the chain's object, under its resourceVersion, so two writers cannot take one number. It is
//! then created, and taken out of the chain's object. Whoever finds one there finishes those steps.

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use holystone_api::record::{ErasureRecord, RecordChain, Retention, Signed};
use holystone_api::{Event, Object, Operation, Write, names};
use holystone_runtime::{Client, Context, Error, Query, RecordWriter};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::chain::{Head, NODE_PREFIX};
use crate::key_store::{KeyFile, Signer};
use crate::signing::Key;
use crate::{retention, stored};

// The chains that belong to no node. Each has its own count, so that a busy one does not crowd the others out.
pub const RECLAIM: &str = "reclaim";
pub const RECOVERY: &str = "recovery";
pub const COMMANDS: &str = "commands";

/// How often a record is tried while other writers get theirs into the chain first.
const ATTEMPTS: usize = 10;
/// How often it is sent again when no answer comes. After that, the next record or the hourly pruning finishes it.
const RESENDS: usize = 3;

pub struct Ledger {
    name: String,
    node: Option<String>,
    key_file: Option<KeyFile>,
    /// For a writer with no file, or one that cannot be used.
    own_key: OnceLock<Arc<Key>>,
    turn: tokio::sync::Mutex<()>,
}

/// Why a step did not end with a signed record.
enum Setback {
    /// Trying again may help, and an unsigned record would meet the same.
    Failed(Error),
    CannotSign(String),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        let is_lasting = matches!(error.code(), Some(400 | 403 | 404 | 413 | 422));
        match error {
            Error::Unknown { .. } => Self::CannotSign(error.to_string()),
            _ if is_lasting => {
                Self::CannotSign(format!("{error}; apply this version's CRDs and roles"))
            }
            _ => Self::Failed(error),
        }
    }
}

impl From<io::Error> for Setback {
    fn from(error: io::Error) -> Self {
        Self::CannotSign(error.to_string())
    }
}

impl Ledger {
    /// Its key lasts as long as this value.
    pub fn named(name: &str) -> Self {
        let (own_key, turn) = Default::default();
        Self { name: name.to_owned(), node: None, key_file: None, own_key, turn }
    }

    pub fn of_agent(node: &str, installation: &str) -> Self {
        let (short, digest) = (names::shortened(node, 40), names::digest(&[node, installation]));
        let name = format!("{NODE_PREFIX}{short}-{digest}");
        Self { node: Some(node.to_owned()), ..Self::named(&name) }
    }

    #[must_use]
    pub fn keeping_key_in(self, folder: &Path, rotate_after: Duration) -> Self {
        Self { key_file: Some(KeyFile { path: folder.join(&self.name), rotate_after }), ..self }
    }

    /// Creates the record unless it exists. One that cannot be signed is created unsigned, and this returns why.
    pub async fn write(&self, client: &Client, record: &Write) -> Result<Option<String>, Error> {
        let Operation::Create(body) = &record.operation else {
            return client.write(record).await.map(|_| None);
        };
        let _turn = self.turn.lock().await;
        let (mut attempts, mut resends) = (1..ATTEMPTS, 0..RESENDS);
        let why = loop {
            match self.append(client, record, &body["spec"]).await {
                Ok(()) => return Ok(None),
                Err(Setback::Failed(error)) if error.is_stale() && attempts.next().is_some() => {}
                // The chain may have the record now, and the caller may not come back to finish it.
                Err(Setback::Failed(error)) if is_lost(&error) && resends.next().is_some() => {}
                // The caller would take this for a record that exists.
                Err(Setback::Failed(error)) if error.is_already_exists() => {
                    return Err(Error::Unknown {
                        what: format!("RecordChain {}", self.name),
                        cause: error.to_string(),
                    });
                }
                Err(Setback::Failed(error)) => return Err(error),
                Err(Setback::CannotSign(why)) => break why,
            }
        };
        let mut body = body.clone();
        body["metadata"]["annotations"][names::NOT_SIGNED] = why.as_str().into();
        create(client, &Write::create(ErasureRecord::KIND, body))
            .await
            .map(|is_new| is_new.then_some(why))
    }

    async fn append(&self, client: &Client, record: &Write, spec: &Value) -> Result<(), Setback> {
        let chain = self.settled(client, Some(record)).await?;
        if client.get_as::<IgnoredAny>(&record.target).await?.is_some() {
            return Ok(());
        }
        let (head, now) =
            (chain.as_ref().map(|chain| self.head_of(chain)).transpose()?, client.clock.now());
        let (key, handover) = self.signer(head.as_ref(), Some(now)).await?;
        let mut head = match head {
            Some(head) => head.passed_to(&key, handover.clone(), now),
            None => Head::start(&self.name, self.node.as_deref(), &key, now),
        };
        let is_rotated = handover.is_some();
        let pending = head.append(&key, &record.target.name, spec.clone(), handover)?;
        let chain = self.store(client, chain.as_ref(), &head.sign(&key)?, Some(&pending)).await?;
        if is_rotated {
            // This removes the old key.
            self.signer(Some(&head), None).await?;
        }
        // From here on the chain has the record, so it must not be created unsigned.
        finish(client, chain).await.map_err(Setback::Failed)?;
        tracing::info!(
            chain = head.chain,
            sequence = head.last,
            hash = head.hash,
            "signed {}",
            record.target
        );
        Ok(())
    }

    /// Removes what `retention` no longer keeps of the chain, whose records `query` must cover. Returns the records
    /// that it found in no chain.
    pub async fn prune(
        &self,
        client: &Client,
        query: &Query,
        retention: Retention,
    ) -> Result<Vec<ErasureRecord>, Error> {
        match self.try_prune(client, query, retention).await {
            Ok(loose) => Ok(loose),
            Err(Setback::Failed(error)) => Err(error),
            Err(Setback::CannotSign(why)) => {
                tracing::warn!("signed records are not pruned: {why}");
                let mut records = client.list_known::<ErasureRecord>(query).await?.objects;
                records.retain(|record| record.metadata.label(names::CHAIN).is_none());
                Ok(records)
            }
        }
    }

    async fn try_prune(
        &self,
        client: &Client,
        query: &Query,
        retention: Retention,
    ) -> Result<Vec<ErasureRecord>, Setback> {
        let turn = self.turn.lock().await;
        let chain = self.settled(client, None).await?;
        // A long list must not hold up an erasure's record. One that comes meanwhile makes the head stale.
        drop(turn);
        let head = chain.as_ref().map(|chain| self.head_of(chain)).transpose()?;
        let records = client.list_known(query).await.map_err(Setback::Failed)?.objects;
        let now = client.clock.now();
        let pruning = retention::plan(&self.name, head.as_ref(), records, retention, now);
        if let Some(head) = pruning.head {
            let _turn = self.turn.lock().await;
            let (key, _) = self.signer(Some(&head), None).await?;
            self.store(client, chain.as_ref(), &head.passed_to(&key, None, now).sign(&key)?, None)
                .await?;
        }
        for deletion in &pruning.deletions {
            client.write(deletion).await.map_err(Setback::Failed)?;
        }
        Ok(pruning.loose)
    }

    /// The chain's object, with no record pending. `own` is the record that the caller is about to write.
    async fn settled(
        &self,
        client: &Client,
        own: Option<&Write>,
    ) -> Result<Option<RecordChain>, Setback> {
        let Some(chain) = client.get::<RecordChain>("", &self.name).await? else { return Ok(None) };
        let pending = chain.spec.pending.as_ref().and_then(stored::creation);
        let is_own = pending.zip(own).is_some_and(|(pending, own)| pending.target == own.target);
        let finished = finish(client, chain).await;
        finished.map(Some).map_err(if is_own { Setback::Failed } else { Setback::from })
    }

    /// A head that was tampered with is never signed again, which would hide that.
    fn head_of(&self, chain: &RecordChain) -> Result<Head, Setback> {
        Head::of(chain).filter(|head| head.node == self.node).ok_or_else(|| {
            Setback::CannotSign(format!(
                "RecordChain {0} has been altered; keep an export, then begin again with: kubectl delete recordchain {0}",
                self.name
            ))
        })
    }

    async fn store(
        &self,
        client: &Client,
        chain: Option<&RecordChain>,
        head: &Signed,
        pending: Option<&Signed>,
    ) -> Result<RecordChain, Error> {
        let mut body = json!({ "spec": { "head": head, "pending": pending } });
        if let Some(chain) = chain {
            return client.write_and_read(&Write::patch(chain, body)).await;
        }
        body["metadata"] = json!({ "name": self.name });
        if let Some(node) = &self.node {
            body["metadata"]["labels"] = json!({ names::NODE: names::label_value(node) });
            body["spec"]["node"] = node.as_str().into();
        }
        client.write_and_read(&Write::create(RecordChain::KIND, body)).await
    }

    async fn signer(&self, head: Option<&Head>, now: Option<Timestamp>) -> io::Result<Signer> {
        if let Some(file) = &self.key_file {
            let (own, head) = (file.clone(), head.cloned());
            match tokio::task::spawn_blocking(move || own.signer(head.as_ref(), now)).await? {
                Ok(signer) => return Ok(signer),
                Err(error) => tracing::warn!(
                    "cannot use the key {:?}: {error}; records are signed with one that ends with this process",
                    file.path
                ),
            }
        }
        let key = self.own_key.get().cloned().map_or_else(|| Key::generate().map(Arc::new), Ok)?;
        Ok((self.own_key.get_or_init(|| key).clone(), None))
    }
}

fn is_lost(error: &Error) -> bool {
    matches!(error, Error::Connection { .. } | Error::Timeout { .. })
}

/// Creates the chain's pending record, if it has one.
async fn finish(client: &Client, chain: RecordChain) -> Result<RecordChain, Error> {
    let Some(pending) = &chain.spec.pending else { return Ok(chain) };
    if let Some(record) = stored::creation(pending) {
        create(client, &record).await?;
    }
    client.write_and_read(&Write::patch(&chain, json!({ "spec": { "pending": null } }))).await
}

/// Returns whether it is new.
async fn create(client: &Client, record: &Write) -> Result<bool, Error> {
    match client.write(record).await {
        Err(error) if error.is_already_exists() => Ok(false),
        result => result.map(|_| true),
    }
}

impl RecordWriter for Ledger {
    fn create<'a>(
        &'a self,
        context: &'a Context,
        record: &'a Write,
    ) -> BoxFuture<'a, Result<(), Error>> {
        let write = async {
            if let Some(why) = self.write(&context.client, record).await? {
                let (about, message) =
                    (record.target.clone(), format!("it was written unsigned: {why}"));
                context.events.publish(Event {
                    about,
                    warning: true,
                    reason: "RecordNotSigned".into(),
                    message,
                });
            }
            Ok(())
        };
        write.boxed()
    }
}
