//! Holystone's cluster-wide controllers, a folder each.
//!
//! Each is a `plan(view, now)` with no I/O, beside a `run` that watches, gathers views and carries plans out.

pub mod growth;
#[doc(hidden)]
pub mod moves;
pub mod protection;
#[doc(hidden)]
pub mod provision;
#[doc(hidden)]
pub mod rebind;
pub mod reclaim;
pub mod recovery;
pub mod restore;
pub mod statefulset;
pub mod unstick;

use std::collections::BTreeSet;

use futures::future::try_join;
use futures::{FutureExt, TryFutureExt};
use holystone_runtime::{Context, pause};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
enum Controller {
    Reclaim,
    Recovery,
    Growth,
    Unstick,
    Rebind,
    Move,
    Provision,
    LocalPath,
    Statefulset,
    PvProtection,
    PvcProtection,
}

#[derive(clap::Args)]
#[group(id = "controller-options")]
pub struct Options {
    /// The controllers to run. Pools need provision. statefulset needs the stock one switched off
    #[arg(
        long,
        value_name = "A,B",
        value_delimiter = ',',
        default_value = "reclaim,recovery,growth,unstick"
    )]
    controllers: Vec<Controller>,
    #[command(flatten, next_help_heading = "reclaim")]
    reclaim: reclaim::Flags,
    #[command(flatten, next_help_heading = "recovery")]
    recovery: recovery::Flags,
    #[command(flatten, next_help_heading = "local-path")]
    local_path: provision::local_path::Flags,
}

/// Runs the chosen controllers until one of them cannot go on.
pub async fn run(context: &Context, namespace: &str, options: &Options) -> anyhow::Result<()> {
    let chosen: BTreeSet<Controller> = options.controllers.iter().copied().collect();
    let notes = warn_of_newer_kubernetes(context, &chosen).map(Ok);
    let running = chosen.iter().map(|controller| match controller {
        Controller::Reclaim => {
            let reclaim = reclaim::run(context, namespace, &options.reclaim);
            try_join(reclaim, pause::keep_in_step(context).map(Ok)).map_ok(drop).boxed_local()
        }
        Controller::Recovery => recovery::run(context, &options.recovery).boxed_local(),
        Controller::Growth => growth::run(context).boxed_local(),
        Controller::Unstick => unstick::run(context).boxed_local(),
        Controller::Rebind => rebind::run(context).boxed_local(),
        Controller::Move => moves::run(context, namespace, &options.reclaim).boxed_local(),
        Controller::Provision => provision::run(context, namespace).boxed_local(),
        Controller::LocalPath => {
            provision::local_path::run(context, namespace, &options.local_path).boxed_local()
        }
        Controller::Statefulset => statefulset::run(context).boxed_local(),
        Controller::PvProtection => protection::run_for_volumes(context).boxed_local(),
        Controller::PvcProtection => protection::run_for_claims(context).boxed_local(),
    });
    try_join(futures::future::try_join_all(running), notes).await.map(drop)
}

/// What the stock controllers do from a version of Kubernetes on, and those that stand in for them do not.
const NEWER_BEHAVIOUR: [(Controller, u32, &str); 2] = [
    (
        Controller::PvcProtection,
        37,
        "pvc-protection does not update the claim condition Unused, which can then be wrong; keep \
         kube-controller-manager's PVC protection controller on if anything reads it",
    ),
    (
        Controller::Statefulset,
        37,
        "unlike the stock controller, statefulset leaves a set's currentRevision as it is under OnDelete, and does \
         not act on a set whose update strategy is Recreate",
    ),
];

async fn warn_of_newer_kubernetes(context: &Context, chosen: &BTreeSet<Controller>) {
    for (_, since, note) in
        NEWER_BEHAVIOUR.iter().filter(|(controller, ..)| chosen.contains(controller))
    {
        // An unknown version may be a new one.
        if context.client.minor_version().await.is_none_or(|minor| minor >= *since) {
            tracing::warn!("on Kubernetes 1.{since} and later, {note}");
        }
    }
}
