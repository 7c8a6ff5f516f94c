//! `holystone replace`

use std::time::Duration;

use anyhow::Result;
use holystone_admin::replace::{Proposal, Request};
use holystone_api::duration;
use holystone_runtime::{Context, Health};

use crate::cluster::ClusterArgs;
use crate::terminal::{Terminal, say};

#[derive(clap::Args)]
pub struct Args {
    /// A StatefulSet's pod, such as db-1. It need not exist at the moment
    pod: String,
    /// The pod's namespace [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Replace all of its claims, not only those on local volumes
    #[arg(long)]
    all_claims: bool,
    /// Go ahead although an earlier replacement in the set has not become Ready
    #[arg(long)]
    force: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Show what would be lost, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Stop following after this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    timeout: Option<Duration>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.cluster.connect().await?;
    let namespace = args.namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
    let context = Context::new(client, Health::default(), "holystone-replace");
    let request = Request {
        namespace: &namespace,
        pod: args.pod.trim_start_matches("pod/"),
        all_claims: args.all_claims,
        force: args.force,
    };
    let proposal = Proposal::read(&context, &request).await?;
    proposal.preview.iter().try_for_each(|line| say(line))?;
    if args.dry_run {
        return Ok(say("Dry run: nothing was changed.")?);
    }
    let result = proposal.carry_out(&context, &Terminal { yes: args.yes }, args.timeout).await;
    context.events.flush().await;
    result
}
