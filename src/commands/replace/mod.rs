//! `holystone replace`

mod preview;
mod steps;

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use holystone_api::kubernetes::Claim;
use holystone_api::{Object, duration};
use holystone_controllers::recovery::{Replacement, Replica, Source};
use holystone_controllers::statefulset::{StatefulSet, split_ordinal};
use holystone_runtime::{Context, Health};
use jiff::Timestamp;

use self::steps::Steps;
use crate::cluster::ClusterArgs;
use crate::terminal::{confirm, say};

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
    let pod = args.pod.trim_start_matches("pod/");
    let (name, ordinal) = split_ordinal(pod)
        .with_context(|| format!("{pod} is not the name of a StatefulSet's pod, such as db-1"))?;
    let set: StatefulSet = (context.client.get(&namespace, name).await?)
        .with_context(|| format!("there is no StatefulSet {name} in namespace {namespace}"))?;
    ensure!(set.wanted().contains(&ordinal), "StatefulSet {name} has no replica {ordinal}");
    let replicas = Source::live(&context).replicas(&set).await?;
    let replica = (replicas.iter().find(|replica| replica.ordinal == ordinal))
        .with_context(|| format!("pod {pod} has no claims to replace"))?;

    let resumed = to_resume(&set, &replicas, replica, args.force)?;
    let replacement = match &resumed {
        Some(earlier) => {
            say(&format!(
                "Going on with the replacement of {pod} that began at {:.0}.",
                earlier.started_at
            ))?;
            earlier.clone()
        }
        None => {
            let replacement = propose(&set, replica, args.all_claims)?;
            preview::lines(&set, &replicas, replica, &replacement)
                .iter()
                .try_for_each(|line| say(line))?;
            replacement
        }
    };
    if args.dry_run {
        return Ok(say("Dry run: nothing was changed.")?);
    }
    if resumed.is_none() && !args.yes && !confirm(&format!("Give {pod} empty volumes?"))? {
        bail!("nothing was changed");
    }

    let mut steps = Steps::new(&context, &set, replacement, resumed.is_some());
    let outcome = tokio::time::timeout(args.timeout.unwrap_or(Duration::MAX), steps.follow()).await;
    context.events.flush().await;
    match outcome {
        Ok(result) => result?,
        Err(_) if steps.has_begun() => bail!(
            "{pod} is not Ready yet; the recovery controller goes on with it, and so does running this again"
        ),
        Err(_) => bail!("the time ran out before {pod} could be replaced; nothing was changed"),
    }
    Ok(say(&format!("Pod {pod} is Ready on fresh volumes."))?)
}

/// Running the command again after an interruption must not cost the replica its new volumes too.
fn to_resume(
    set: &StatefulSet,
    replicas: &[Replica],
    replica: &Replica,
    force: bool,
) -> Result<Option<Replacement>> {
    let under_way = Replacement::stored(set).map_err(|wait| anyhow::anyhow!(wait.message))?;
    let Some(earlier) = under_way else { return Ok(None) };
    let subject = replicas.iter().find(|other| other.ordinal == earlier.ordinal);
    if force && subject.is_none_or(|subject| earlier.old_claims(subject).is_empty()) {
        return Ok(None);
    }
    let pod = set.pod_name(earlier.ordinal);
    if earlier.ordinal != replica.ordinal {
        ensure!(
            subject.is_some_and(|subject| earlier.is_complete(subject)),
            "pod {pod} is being replaced and is not Ready yet; wait for it, or pass --force once its old claims are gone"
        );
        return Ok(None);
    }
    // Until then it is the controller's guards that decide.
    ensure!(
        earlier.loss.is_none() || earlier.is_past_return(replica),
        "the recovery controller has begun to replace pod {pod}; see the events of StatefulSet {}",
        set.name()
    );
    Ok(Some(earlier))
}

fn propose(set: &StatefulSet, replica: &Replica, all_claims: bool) -> Result<Replacement> {
    let claims: Vec<&Claim> = match all_claims {
        true => replica.claims.iter().map(|held| &*held.claim).collect(),
        false => replica.local_volumes().map(|(claim, _)| claim).collect(),
    };
    let pod = set.pod_name(replica.ordinal);
    ensure!(
        !claims.is_empty(),
        "pod {pod} has no claim on a local volume; --all-claims replaces the others"
    );
    if let Some(placed) = &replica.pod {
        ensure!(
            set.controls(&*placed.pod),
            "pod {pod} does not belong to StatefulSet {}",
            set.name()
        );
    }
    Ok(Replacement::new(set, replica, claims.into_iter(), None, Timestamp::now()))
}
