//! `holystone handback`: leaves a cluster that is safe without Holystone.
//!
//! [`plan::plan`] decides from the objects alone, so a run that was interrupted is finished by the next one.

mod blockers;
mod disks;
mod leftovers;
mod local_path;
mod other_volumes;
mod placeholder;
mod plan;
mod pools;
mod protection;
#[cfg(test)]
mod tests;
mod view;

use anyhow::{Result, bail, ensure};
use futures::StreamExt;
use holystone_runtime::{Client, Error};

pub use self::plan::{Plan, Step};
use self::view::View;
use crate::Person;
use crate::text::count;

/// How often the cluster is read again because objects changed under a plan.
const ROUNDS: usize = 10;
const STEPS_AT_ONCE: usize = 8;

/// What is left to do, for one node's disks or for the whole cluster.
pub async fn read_plan(client: &Client, node: Option<&str>) -> Result<Plan> {
    let view = View::read(client, node).await?;
    Ok(plan::plan(&view, client.clock.now()))
}

/// `show` is given each step before it is carried out.
pub async fn run(
    client: &Client,
    node: Option<&str>,
    person: &dyn Person,
    show: impl Fn(Vec<&Step>) -> Result<()>,
) -> Result<()> {
    let mut plan = read_plan(client, node).await?;
    let mut shown = Plan::default();
    for round in 0..ROUNDS {
        if let [first, others @ ..] = &plan.blockers[..] {
            others.iter().for_each(|blocker| person.warn(blocker));
            bail!("{first}");
        }
        if plan.steps().next().is_none() {
            person.warn("Nothing is left to hand back. The static provisioner can be started.");
            return Ok(());
        }
        show(plan.steps_not_in(&shown).collect())?;
        if round == 0 {
            let question = format!("Change {}?", count(plan.steps().count(), "object"));
            ensure!(person.agrees(&question)?, "nothing was changed");
        }
        match carry_out(client, &plan).await {
            Err(error) if !error.is_stale() => {
                person.warn(
                    "It is not finished: run it again before you start the static provisioner.",
                );
                return Err(error.into());
            }
            _ => shown = std::mem::replace(&mut plan, read_plan(client, node).await?),
        }
    }
    bail!("objects keep changing; make sure that no agent or controller runs, and run this again")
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
        // A stale write only starts another round, so any other error goes before it.
        if let Some(error) = results.into_iter().filter_map(Result::err).min_by_key(Error::is_stale)
        {
            return Err(error);
        }
    }
    Ok(())
}
