//! `holystone reclaim`

use std::io::{IsTerminal, stdin};

use anyhow::Result;
use holystone_admin::reclaim;

use crate::choice::{self, ChoiceArgs};
use crate::cluster::ClusterArgs;
use crate::kubectl::bare_name;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The released PersistentVolumes. Their data is destroyed
    #[arg(value_name = "PV", required_unless_present = choice::GROUP, conflicts_with = choice::GROUP)]
    volumes: Vec<String>,
    #[command(flatten)]
    choice: ChoiceArgs,
    /// Do not ask. With no terminal it never asks about volumes that are named
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.cluster.connect().await?;
    let bare = |name| bare_name(name, &["pv", "persistentvolume"]).map(String::from);
    let names = args.volumes.iter().map(|name| bare(name)).collect::<Result<Vec<_>>>()?;
    // Unlike the other commands it goes ahead with no terminal, as scripts rely on that.
    let yes = args.yes || (!names.is_empty() && !stdin().is_terminal());
    reclaim::run(&client, &args.choice.or_named(names), &Terminal { yes }).await
}
