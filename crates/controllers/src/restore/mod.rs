//! Undoes a claim's deletion, for `holystone restore`. It races the reclaimers for the PV, and one write decides.

mod bind;
mod candidate;
mod earlier;
mod namespace;
pub(crate) mod rescue;
mod swap;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use holystone_api::kubernetes::Claim;
use holystone_api::{Object, key, names};
use holystone_runtime::{Client, Query};
use tokio::sync::Mutex;

pub(crate) use self::bind::{hand_over, read_claim};
pub use self::candidate::{Candidate, Catalogue, Keep};
pub use self::earlier::EarlierData;
pub(crate) use self::earlier::{began_empty, latest_lost};
pub(crate) use self::swap::Note as SwapNote;
pub(crate) use self::swap::pods::{lacks, must_go, stopping_step};
#[doc(hidden)]
pub use self::swap::refuse_if_being_swapped;

/// Enough to keep the binder busy, and few enough that it reaches each claim long before the deadline.
const CLAIMS_AT_ONCE: usize = 24;

/// The admin who runs a command.
pub trait Person {
    fn agrees(&self, question: &str) -> Result<bool>;

    fn tell(&self, news: &str) -> Result<()>;

    fn warn(&self, problem: &str);

    /// How many of several claims have been dealt with.
    fn progress(&self, _done: usize, _total: usize) {}
}

pub struct Restorer<'a> {
    client: Client,
    pub(crate) catalogue: Catalogue,
    namespace: String,
    person: &'a dyn Person,
    /// The old namespaces, by UID, whose data may go into this one. `--all` asks once for each.
    accepted: Mutex<BTreeSet<Option<String>>>,
    /// The Terminating claims, by UID, that the admin was asked about together.
    agreed_rescues: BTreeSet<String>,
}

impl<'a> Restorer<'a> {
    pub fn new(
        client: Client,
        catalogue: Catalogue,
        namespace: &str,
        person: &'a dyn Person,
    ) -> Self {
        Self {
            client,
            catalogue,
            namespace: namespace.to_owned(),
            person,
            accepted: Mutex::default(),
            agreed_rescues: BTreeSet::new(),
        }
    }

    /// Restores every deleted claim of the namespace.
    pub async fn all(&mut self) -> Result<()> {
        let restorable = self
            .catalogue
            .candidates(Some(&self.namespace))
            .filter(|candidate| candidate.keep.is_ok());
        let names: BTreeSet<String> = restorable.map(|candidate| candidate.claim.name).collect();
        ensure!(
            !names.is_empty(),
            "no claim of namespace {} can be restored; see holystone restore --list",
            self.namespace
        );
        self.restore_each(&names.iter().map(String::as_str).collect::<Vec<_>>()).await
    }

    /// Restores these claims, and goes on past those that fail.
    pub async fn each(&mut self, names: &[&str]) -> Result<()> {
        let is_to_rescue =
            |claim: &Claim| claim.metadata.is_terminating() && names.contains(&claim.name());
        let terminating =
            self.client.list_matching(&Query::namespace(&self.namespace), is_to_rescue).await?;
        if terminating.len() > 1 {
            terminating.iter().for_each(|claim| self.person.warn(&rescue::question(&claim.key())));
            self.ask(&format!("Go ahead with all {}?", terminating.len()))?;
            self.agreed_rescues.extend(terminating.into_iter().map(|claim| claim.metadata.uid));
        }
        self.restore_each(names).await
    }

    async fn restore_each(&self, names: &[&str]) -> Result<()> {
        let names = BTreeSet::from_iter(names);
        let restore = async |name| (name, self.restore(name, name, None).await);
        let mut results = futures::stream::iter(&names)
            .map(|name| restore(**name))
            .buffer_unordered(CLAIMS_AT_ONCE);
        let (mut done, mut failures) = (0, 0);
        while let Some((name, result)) = results.next().await {
            if let Err(error) = result {
                self.person.warn(&format!("{name}: {error:#}"));
                failures += 1;
            }
            done += 1;
            self.person.progress(done, names.len());
        }
        ensure!(failures == 0, "{failures} of {} claims were not restored", names.len());
        Ok(())
    }

    /// Restores the claim `old_name` as `name`, from `volume` if claims of that name have left several.
    pub async fn one(&mut self, old_name: &str, name: &str, volume: Option<&str>) -> Result<()> {
        self.restore(old_name, name, volume).await
    }

    async fn restore(&self, old_name: &str, name: &str, volume: Option<&str>) -> Result<()> {
        let present: Option<Claim> = self.client.get(&self.namespace, old_name).await?;
        let is_asked_for =
            |claim: &&Claim| volume.is_none_or(|volume| volume == claim.spec.volume_name);
        let bound = present
            .as_ref()
            .filter(is_asked_for)
            .and_then(|claim| Some((claim, self.catalogue.volume_of(claim)?)));
        let candidate = match bound {
            Some((claim, volume)) if claim.metadata.is_terminating() => {
                ensure!(
                    name == old_name,
                    "claim {} is still Terminating, and can be rescued only under its own name",
                    claim.key()
                );
                rescue::release(self, claim, volume).await?
            }
            Some((claim, volume)) if name == old_name && bind::is_unsettled(claim, volume) => {
                return self.finish(claim, volume.name()).await;
            }
            _ => self.choose(old_name, volume, present.as_ref())?,
        };
        let candidate = candidate.restorable()?;
        if candidate.volume.metadata.annotation(names::RESCUE).is_some()
            && let Some(swap) = self.catalogue.swap_in(&candidate.claim.namespace)?
        {
            swap.refuse_if_it_has(&candidate.volume)?;
        }
        self.accept_namespace(&candidate).await?;
        let claim = bind::bind(self, &candidate, name).await?;
        self.finish(&claim, candidate.volume.name()).await
    }

    async fn accept_namespace(&self, candidate: &Candidate) -> Result<()> {
        let origin = namespace::old_uid(candidate).map(str::to_owned);
        let mut accepted = self.accepted.lock().await;
        if !accepted.contains(&origin) {
            namespace::prepare(self, candidate).await?;
            accepted.insert(origin);
        }
        Ok(())
    }

    async fn finish(&self, claim: &Claim, volume: &str) -> Result<()> {
        bind::settle(self, claim, volume).await?;
        self.person.tell(&format!("Restored claim {}, bound to {volume}.", claim.key()))
    }

    fn choose(
        &self,
        name: &str,
        volume: Option<&str>,
        present: Option<&Claim>,
    ) -> Result<Candidate> {
        let claim = key(&self.namespace, name);
        let mut candidates: Vec<Candidate> = self
            .catalogue
            .candidates_of(|claim| claim.namespace == self.namespace && claim.name == name)
            .filter(|candidate| volume.is_none_or(|volume| volume == candidate.volume.name()))
            .collect();
        if candidates.iter().any(|candidate| candidate.keep.is_ok()) {
            candidates.retain(|candidate| candidate.keep.is_ok());
            let choices: Vec<String> = candidates.iter().map(Candidate::describe).collect();
            ensure!(
                choices.len() == 1,
                "claims named {claim} have left {}; choose one with --volume or --since",
                choices.join(" and ")
            );
        }
        candidates.pop().with_context(|| match (volume, present) {
            (Some(volume), _) => format!(
                "{volume} is not a volume that claim {claim} has left; see holystone restore --list"
            ),
            (None, Some(_)) => {
                format!("claim {claim} exists, and no released volume holds an earlier one's data")
            }
            (None, None) => {
                format!("no volume holds the data of claim {claim}; see holystone restore --list")
            }
        })
    }

    fn ask(&self, question: &str) -> Result<()> {
        ensure!(self.person.agrees(question)?, "nothing was changed");
        Ok(())
    }
}
