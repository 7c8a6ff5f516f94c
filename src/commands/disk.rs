//! `holystone disk`

use anyhow::{Context, Result};
use holystone_admin::disk;
use holystone_api::kubernetes::ClaimRef;

use crate::choice::{self, ChoiceArgs};
use crate::cluster::ClusterArgs;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Destroy the data on a quarantined, retained or held disk, or try a failed erasure again
    Erase(Asked),
    /// Offer a disk with the data that is on it
    Adopt {
        #[command(flatten)]
        asked: Asked,
        /// Keep it for this claim alone
        #[arg(long, value_name = "NAMESPACE/NAME", value_parser = claim_ref)]
        claim: Option<ClaimRef>,
    },
    /// Say that the disk now at this one's path is this one, although its identifiers have changed
    Identify(Asked),
    /// Give up a disk that is gone for good, with a record unless it was left erased
    Forget(Asked),
    /// Offer a disk to no new claim
    Cordon(Named),
    /// Offer a cordoned disk again
    Uncordon(Named),
}

#[derive(clap::Args)]
struct Named {
    /// The LocalDisks, or their PVs
    #[arg(value_name = "NAME", required_unless_present = choice::GROUP, conflicts_with = choice::GROUP)]
    names: Vec<String>,
    #[command(flatten)]
    choice: ChoiceArgs,
}

#[derive(clap::Args)]
struct Asked {
    #[command(flatten)]
    disks: Named,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

fn claim_ref(text: &str) -> Result<ClaimRef> {
    let parts =
        text.split_once('/').filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
    let (namespace, name) = parts.context("expected NAMESPACE/NAME")?;
    Ok(ClaimRef { namespace: namespace.to_owned(), name: name.to_owned(), uid: String::new() })
}

pub async fn run(args: Args) -> Result<()> {
    let (Asked { disks, yes }, action) = match args.action {
        Action::Erase(asked) => (asked, disk::Action::Erase),
        Action::Adopt { asked, claim } => (asked, disk::Action::Adopt(claim)),
        Action::Identify(asked) => (asked, disk::Action::Identify),
        Action::Forget(asked) => (asked, disk::Action::Forget),
        Action::Cordon(disks) => (Asked { disks, yes: false }, disk::Action::Cordon(true)),
        Action::Uncordon(disks) => (Asked { disks, yes: false }, disk::Action::Cordon(false)),
    };
    let (client, targets) = (args.cluster.connect().await?, disks.choice.or_named(disks.names));
    disk::run(&client, &targets, &action, &Terminal { yes }).await
}
