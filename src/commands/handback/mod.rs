//! `holystone handback`: leaves a cluster that is safe without Holystone.
//!
//! [`plan::plan`] decides from the objects alone, so a run that was interrupted is finished by the next one.

mod blockers;
mod disks;
mod leftovers;
mod other_volumes;
mod placeholder;
mod plan;
#[cfg(test)]
mod tests;
mod view;

use anyhow::{Result, bail, ensure};
use futures::StreamExt;
use holystone_runtime::{Client, Error};
use jiff::Timestamp;

use crate::cluster::ClusterArgs;
use crate::output::{self, Style, count};
use crate::terminal::{confirm, note};
use plan::{Plan, Step};
use view::View;

/// How often the cluster is read again because objects changed under a plan.
const ROUNDS: usize = 10;
const STEPS_AT_ONCE: usize = 8;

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
    let fresh_plan = async || -> Result<Plan> {
        let view = View::read(&client, args.node.as_deref()).await?;
        Ok(plan::plan(&view, Timestamp::now()))
    };
    let mut plan = fresh_plan().await?;
    if args.dry_run {
        show(plan.steps())?;
        plan.blockers.iter().for_each(|blocker| note(&format!("Before a real run: {blocker}")));
        note(&format!("Dry run: {} would be changed.", count(plan.steps().count(), "object")));
        return Ok(());
    }

    let mut shown = Plan::default();
    for round in 0..ROUNDS {
        if let [first, others @ ..] = &plan.blockers[..] {
            others.iter().for_each(|blocker| note(blocker));
            bail!("{first}");
        }
        if plan.steps().next().is_none() {
            note("Nothing is left to hand back. The static provisioner can be started.");
            return Ok(());
        }
        show(plan.steps_not_in(&shown))?;
        if round == 0 {
            let question = format!("Change {}?", count(plan.steps().count(), "object"));
            ensure!(args.yes || confirm(&question)?, "nothing was changed");
        }
        match carry_out(&client, &plan).await {
            Err(error) if !error.is_stale() => {
                note("It is not finished: run it again before you start the static provisioner.");
                return Err(error.into());
            }
            _ => shown = std::mem::replace(&mut plan, fresh_plan().await?),
        }
    }
    bail!("objects keep changing; make sure that no agent or controller runs, and run this again")
}

fn show<'a>(steps: impl Iterator<Item = &'a Step>) -> Result<()> {
    let rows: Vec<_> = steps.map(|step| [step.subject(), step.effect.clone()]).collect();
    if !rows.is_empty() {
        output::print(&output::table(["OBJECT", "CHANGE"], 2, rows, Style::default())?)?;
    }
    Ok(())
}

/// A step that fails holds up no other of its stage, but all of the later stages.
async fn carry_out(client: &Client, plan: &Plan) -> Result<(), Error> {
    for stage in plan.stages() {
        let steps = futures::stream::iter(stage).map(async |step| {
            for write in &step.writes {
                client.write(write).await?;
            }
            Ok(())
        });
        let results: Vec<Result<(), Error>> = steps.buffer_unordered(STEPS_AT_ONCE).collect().await;
        results
            .into_iter()
            .filter_map(Result::err)
            .min_by_key(Error::is_stale)
            .map_or(Ok(()), Err)?;
    }
    Ok(())
}
