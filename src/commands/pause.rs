//! `holystone pause` and `holystone resume`

use anyhow::Result;
use holystone_api::crd::{Definition, LOCAL_DISKS};
use holystone_api::{Write, names};

use crate::cluster::ClusterArgs;
use crate::exit::NoCrds;
use crate::terminal::say;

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
    set(&args.cluster, Some(&args.reason)).await?;
    Ok(say("Paused: running erasures stop, and nothing is destroyed until `holystone resume`.")?)
}

pub async fn resume(args: ResumeArgs) -> Result<()> {
    set(&args.cluster, None).await?;
    Ok(say("Resumed.")?)
}

async fn set(cluster: &ClusterArgs, reason: Option<&str>) -> Result<()> {
    let client = cluster.connect().await?;
    let definition: Definition = client.get("", LOCAL_DISKS).await?.ok_or(NoCrds)?;
    client.write(&Write::annotate(&definition, names::PAUSED, reason).at_any_version()).await?;
    Ok(())
}
