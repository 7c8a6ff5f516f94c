//! `holystone reclaim`

use anyhow::Result;
use holystone_admin::reclaim;

use crate::cluster::ClusterArgs;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The released PersistentVolume. Its data is destroyed
    #[arg(value_name = "PV")]
    volume: String,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.cluster.connect().await?;
    let name = super::restore::bare_name(&args.volume, &["pv", "persistentvolume"])?;
    reclaim::run(&client, name, &Terminal { yes: true }).await
}
