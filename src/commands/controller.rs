//! `holystone controller`

use std::time::Duration;

use anyhow::Result;
use holystone_api::duration;
use holystone_controllers::Options;
use holystone_runtime::lease::Election;
use holystone_runtime::{ClientOptions, Context, Health, server, shutdown};

use crate::cluster::ClusterArgs;
use crate::logging::LogArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Where metrics and probes are served; empty turns them off
    #[arg(long, value_name = "ADDR", default_value = ":8080")]
    listen_address: String,
    /// The path of the metrics
    #[arg(long, value_name = "PATH", default_value = "/metrics")]
    metrics_path: String,
    /// Log what would be written, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Holystone's namespace, for its lease and its recycler pods [default: the pod's or the context's]
    #[arg(long, env = "MY_NAMESPACE")]
    namespace: Option<String>,
    /// Work only while holding the lease, so that several replicas can run
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_value_t = true, default_missing_value = "true", action = clap::ArgAction::Set)]
    leader_elect: bool,
    /// The lease's name; deployments that run different controllers need different ones
    #[arg(long, value_name = "NAME", default_value = "holystone-controller")]
    leader_elect_resource_name: String,
    /// How long a silent leader keeps the lease
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration::parse)]
    leader_elect_lease_duration: Duration,
    /// The most requests that are sent to the API server at once
    #[arg(long, value_name = "COUNT", default_value_t = ClientOptions::default().max_in_flight)]
    max_requests_in_flight: usize,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    log: LogArgs,
    #[command(flatten)]
    controllers: Options,
}

pub async fn run(args: Args) -> Result<()> {
    args.log.start();
    let stop = shutdown::requested()?;
    let options = ClientOptions {
        dry_run: args.dry_run,
        max_in_flight: args.max_requests_in_flight,
        ..args.cluster.options()
    };
    let client = args.cluster.connect_with(options).await?;
    let health = Health::default();
    server::start(&args.listen_address, &args.metrics_path, client.metrics(), &health).await?;
    let namespace = args.namespace.unwrap_or_else(|| client.default_namespace().to_owned());
    let new_context = || Context::new(client.clone(), health.clone(), "holystone-controller");
    let mut context = new_context();

    // A dry run takes no lease: it would keep the real controller from working.
    let mut election = (args.leader_elect && !args.dry_run).then(|| {
        Election::new(
            &client,
            &namespace,
            &args.leader_elect_resource_name,
            args.leader_elect_lease_duration,
        )
    });
    let elected_work = async {
        loop {
            let work = holystone_controllers::run(&context, &namespace, &args.controllers);
            let Some(election) = &mut election else { break work.await };
            match election.lead(work).await {
                Ok(result) => break result,
                Err(lost) => tracing::warn!("{lost}; the controllers stop until it is held again"),
            }
            // Nothing that was read or planned under the old lease is used under the next.
            std::mem::replace(&mut context, new_context()).close();
        }
    };
    let result = tokio::select! {
        result = elected_work => result,
        () = stop => Ok(()),
    };
    let finish = async {
        if let Some(election) = &election
            && let Err(error) = election.step_down().await
        {
            tracing::warn!("{error}");
        }
        context.events.flush().await;
    };
    let _ = tokio::time::timeout(shutdown::GRACE, finish).await;
    result
}
