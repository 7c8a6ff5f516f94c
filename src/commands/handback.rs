//! `holystone handback`

use anyhow::Result;
use holystone_admin::handback::{self, Step};
use holystone_admin::text::count;

use crate::cluster::ClusterArgs;
use crate::output::{self, Style};
use crate::terminal::{Terminal, note};

#[derive(clap::Args)]
#[command(
    after_help = "Stop Holystone first, and start the static provisioner only afterwards. No data is erased."
)]
pub struct Args {
    /// Hand back this node's disks alone; the controller may go on running
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    node: Option<String>,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.cluster.connect().await?;
    let node = args.node.as_deref();
    if !args.dry_run {
        return handback::run(&client, node, &Terminal { yes: args.yes }, show).await;
    }
    let plan = handback::read_plan(&client, node).await?;
    show(plan.steps().collect())?;
    plan.blockers.iter().for_each(|blocker| note(&format!("Before a real run: {blocker}")));
    note(&format!("Dry run: {} would be changed.", count(plan.steps().count(), "object")));
    Ok(())
}

fn show(steps: Vec<&Step>) -> Result<()> {
    let rows: Vec<_> = steps.iter().map(|step| [step.subject(), step.effect.clone()]).collect();
    if !rows.is_empty() {
        output::print(&output::table(["OBJECT", "CHANGE"], 2, rows, Style::default())?)?;
    }
    Ok(())
}
