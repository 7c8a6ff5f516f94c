//! `holystone pause` and `holystone resume`

use anyhow::Result;
use holystone_admin::pause;

use crate::cluster::ClusterArgs;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct PauseArgs {
    /// Shown on everything that waits for the pause to end
    #[arg(long, value_name = "TEXT", default_value = "no reason given")]
    reason: String,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn pause(args: PauseArgs) -> Result<()> {
    pause::pause(&args.cluster.connect().await?, &args.reason, &Terminal { yes: false }).await
}

pub async fn resume(args: ResumeArgs) -> Result<()> {
    pause::resume(&args.cluster.connect().await?, &Terminal { yes: false }).await
}
