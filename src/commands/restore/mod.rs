//! `holystone restore`

mod candidate;
mod list;
mod namespace;
mod rebind;
mod rescue;

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use holystone_api::kubernetes::Claim;
use holystone_api::{Object, key};
use holystone_runtime::Client;

use self::candidate::{Candidate, Catalogue};
use crate::cluster::ClusterArgs;
use crate::terminal::{confirm, printable, say};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).args(["claim", "all", "list"]))]
pub struct Args {
    /// The deleted claim
    claim: Option<String>,
    /// The claim's namespace [default: the context's, or all for --list]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Show what can be restored, and until when
    #[arg(long)]
    list: bool,
    /// Restore every deleted claim of the namespace
    #[arg(long)]
    all: bool,
    /// Give the restored claim this name
    #[arg(long = "as", value_name = "NAME", conflicts_with_all = ["all", "list"])]
    new_name: Option<String>,
    /// Restore from this volume, if claims of one name have left several
    #[arg(long, value_name = "PV", conflicts_with_all = ["all", "list"])]
    volume: Option<String>,
    /// Do not ask before restoring into a recreated namespace, or rescuing a Terminating claim
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.cluster.connect().await?;
    let catalogue = Catalogue::read(&client).await?;
    if args.list {
        return list::print(&catalogue, args.namespace.as_deref());
    }
    let namespace = args.namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
    let mut restorer =
        Restorer { client, catalogue, namespace, yes: args.yes, accepted: BTreeSet::new() };
    match &args.claim {
        Some(claim) => {
            let claim = bare_name(claim, &["pvc", "persistentvolumeclaim"])?;
            restorer
                .one(claim, args.new_name.as_deref().unwrap_or(claim), args.volume.as_deref())
                .await
        }
        None => restorer.all().await,
    }
}

/// A name without the `kind/` that kubectl prints before it.
pub(super) fn bare_name<'a>(text: &'a str, kinds: &[&str]) -> Result<&'a str> {
    let name = match text.split_once('/') {
        Some((kind, name)) if kinds.contains(&kind) => name,
        _ => text,
    };
    ensure!(!name.is_empty() && !name.contains('/'), "{text:?} is not a name");
    Ok(name)
}

struct Restorer {
    client: Client,
    catalogue: Catalogue,
    namespace: String,
    yes: bool,
    /// The old namespaces, by UID, whose data may go into this one. `--all` asks once for each.
    accepted: BTreeSet<Option<String>>,
}

impl Restorer {
    async fn all(&mut self) -> Result<()> {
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
        let mut failures = 0;
        for name in &names {
            if let Err(error) = self.one(name, name, None).await {
                eprintln!("{}", printable(&format!("{name}: {error:#}")));
                failures += 1;
            }
        }
        ensure!(failures == 0, "{failures} of {} claims were not restored", names.len());
        Ok(())
    }

    async fn one(&mut self, old_name: &str, name: &str, volume: Option<&str>) -> Result<()> {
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
            Some((claim, volume)) if name == old_name && rebind::is_unsettled(claim, volume) => {
                return self.finish(claim, volume.name()).await;
            }
            _ => self.choose(old_name, volume, present.as_ref())?,
        };
        if let Err(cause) = &candidate.keep {
            bail!(
                "claim {} cannot be restored from {}: {cause}",
                candidate.claim.key(),
                candidate.volume.name()
            );
        }
        let origin = namespace::old_uid(&candidate).map(str::to_owned);
        if !self.accepted.contains(&origin) {
            namespace::prepare(self, &candidate).await?;
            self.accepted.insert(origin);
        }
        let claim = rebind::bind(self, &candidate, name).await?;
        self.finish(&claim, candidate.volume.name()).await
    }

    async fn finish(&self, claim: &Claim, volume: &str) -> Result<()> {
        rebind::settle(self, claim, volume).await?;
        Ok(say(&format!("Restored claim {}, bound to {volume}.", claim.key()))?)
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
            .candidates(Some(&self.namespace))
            .filter(|candidate| candidate.claim.name == name)
            .filter(|candidate| volume.is_none_or(|volume| volume == candidate.volume.name()))
            .collect();
        if candidates.iter().any(|candidate| candidate.keep.is_ok()) {
            candidates.retain(|candidate| candidate.keep.is_ok());
            let choices: Vec<String> = candidates.iter().map(Candidate::describe).collect();
            ensure!(
                choices.len() == 1,
                "claims named {claim} have left {}; choose one with --volume",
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
        ensure!(self.yes || confirm(question)?, "nothing was changed");
        Ok(())
    }
}
