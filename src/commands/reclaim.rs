//! `holystone reclaim`

use std::io::{IsTerminal, stdin};

use anyhow::Result;
use holystone_admin::reclaim;

use crate::cluster::ClusterArgs;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The released PersistentVolume. Its data is destroyed
    #[arg(value_name = "PV")]
    volume: String,
    /// Do not ask. With no terminal it never asks
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.cluster.connect().await?;
    let name = super::restore::bare_name(&args.volume, &["pv", "persistentvolume"])?;
    // Unlike the other commands it goes ahead with no terminal, as scripts rely on that.
    let yes = args.yes || !stdin().is_terminal();
    reclaim::run(&client, name, &Terminal { yes }).await
}
