//! `holystone disk`

use anyhow::{Context, Result};
use holystone_admin::disk;
use holystone_api::kubernetes::ClaimRef;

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
    /// The LocalDisk, or its PV
    name: String,
}

#[derive(clap::Args)]
struct Asked {
    #[command(flatten)]
    disk: Named,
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
    let (client, unasked) = (&args.cluster.connect().await?, &Terminal { yes: false });
    match args.action {
        Action::Erase(Asked { disk, yes }) => {
            disk::erase(client, &disk.name, &Terminal { yes }).await
        }
        Action::Adopt { asked: Asked { disk, yes }, claim } => {
            disk::adopt(client, &disk.name, claim, &Terminal { yes }).await
        }
        Action::Identify(Asked { disk, yes }) => {
            disk::identify(client, &disk.name, &Terminal { yes }).await
        }
        Action::Forget(Asked { disk, yes }) => {
            disk::forget(client, &disk.name, &Terminal { yes }).await
        }
        Action::Cordon(disk) => disk::cordon(client, &disk.name, true, unasked).await,
        Action::Uncordon(disk) => disk::cordon(client, &disk.name, false, unasked).await,
    }
}
