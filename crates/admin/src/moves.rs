//! `holystone move`: shows what a move would do, makes its `VolumeMove`, and follows it.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use holystone_api::kubernetes::{Claim, Pod, Volume};
use holystone_api::moves::{MoveSpec, Stage, VolumeMove};
use holystone_api::{Object, Write, duration, names};
use holystone_controllers::moves::{View, admit, is_local};
use holystone_runtime::{Client, Error};
use serde_json::json;

use crate::text::{describe_fate, size};
use crate::why::{Gatherer, PATIENCE, World};

const POLL: Duration = Duration::from_millis(500);

/// The pod's claims that are tied to a node.
pub async fn claims_of_pod(client: &Client, namespace: &str, name: &str) -> Result<Vec<String>> {
    let pod: Pod = client.get(namespace, name).await?.with_context(|| {
        format!("there is no pod {namespace}/{name}; for a claim, write pvc/NAME")
    })?;
    let mut local = Vec::new();
    for name in pod.claim_names() {
        let bound = client
            .get::<Claim>(namespace, name)
            .await?
            .filter(|it| !it.spec.volume_name.is_empty());
        let Some(claim) = bound.filter(|claim| !local.contains(&claim.metadata.name)) else {
            continue;
        };
        if client.get::<Volume>("", &claim.spec.volume_name).await?.is_some_and(|it| is_local(&it))
        {
            local.push(claim.metadata.name);
        }
    }
    ensure!(!local.is_empty(), "pod {namespace}/{name} has no claim with a local volume");
    Ok(local)
}

/// Fails if the controller would refuse it. Returns what it would do, a line each.
pub async fn preview(client: &Client, spec: &MoveSpec) -> Result<Vec<String>> {
    preview_in(client, &Gatherer::start(client, &[]).await?.world, spec).await
}

pub(crate) async fn preview_in(
    client: &Client,
    world: &World,
    spec: &MoveSpec,
) -> Result<Vec<String>> {
    let view =
        View::read(client, VolumeMove { spec: spec.clone(), ..VolumeMove::default() }, "").await?;
    let volumes = admit(&view)?;
    let from = view.source_node.as_ref().map(Object::name).unwrap_or_default();
    let to = spec.to.as_deref().unwrap_or("a node that the scheduler chooses");
    let mut lines = Vec::new();
    for (moved, seen) in volumes.iter().zip(&view.volumes) {
        lines.push(format!(
            "Claim {} moves from {from} to {} of class {} on {to}.",
            moved.claim.key(),
            size(moved.bytes),
            moved.class
        ));
        if let Some((source, (claim, _))) = seen.source.as_ref().zip(seen.claim.as_ref()) {
            let fate = holystone_api::fate::forecast(&world.facts(source), Some(claim), world.now);
            lines.push(format!(
                "  Then {} is released: {}.",
                moved.source,
                describe_fate(&fate, source, world.now)
            ));
        }
    }
    lines.extend(view.users().map(|pod| {
        format!("Pod {} is evicted after the first pass, and is down during the last.", pod.name())
    }));
    Ok(lines)
}

/// Returns its name.
pub async fn start(client: &Client, spec: &MoveSpec) -> Result<String> {
    let first = spec.claims.first().map(String::as_str).unwrap_or_default();
    let metadata = json!({ "generateName": format!("{}-", names::shortened(&format!("{}-{first}", spec.namespace), 50)) });
    let write = Write::create(VolumeMove::KIND, json!({ "metadata": metadata, "spec": spec }));
    match client.write_and_read::<VolumeMove>(&write).await {
        Err(error) if error.is_not_found() => {
            bail!("this cluster has no CRD for moves; run: holystone crds | kubectl apply -f -")
        }
        made => Ok(made?.metadata.name),
    }
}

/// Shows each state of the move until it has ended. Fails unless it is done.
pub async fn follow(client: &Client, name: &str, show: &dyn Fn(&VolumeMove)) -> Result<VolumeMove> {
    loop {
        match client.get::<VolumeMove>("", name).await {
            Ok(None) => bail!("VolumeMove {name} was deleted"),
            Ok(Some(current)) => {
                show(&current);
                let age = current
                    .metadata
                    .creation_timestamp
                    .map(|made| duration::between(made, client.clock.now()));
                match current.status.stage {
                    Stage::Done if current.status.failure.is_none() => return Ok(current),
                    Stage::Done => bail!(describe(&current)),
                    Stage::Cancelled => bail!(
                        "the move was cancelled: {}",
                        current.status.failure.unwrap_or_default()
                    ),
                    // It must not start by surprise, weeks later.
                    Stage::Requested
                        if age > Some(PATIENCE)
                            && client.write(&Write::delete(&current)).await.is_ok() =>
                    {
                        bail!(
                            "no controller took the move up; add move to the chart's controller.controllers"
                        );
                    }
                    _ => {}
                }
            }
            Err(error) if error.is_refusal() || matches!(error, Error::Unknown { .. }) => {
                return Err(error.into());
            }
            // The move goes on while the API server is away.
            Err(_) => {}
        }
        client.clock.sleep(POLL).await;
    }
}

/// One line on how far it has come.
pub fn describe(current: &VolumeMove) -> String {
    let (status, to) = (&current.status, &current.status.target_node);
    let doing = match status.stage {
        Stage::Requested => "it waits for the move controller".into(),
        Stage::Placing => "it is finding the new volumes".into(),
        Stage::Copying => format!("it is copying to {to} while the pods run"),
        Stage::Stopping => "it is stopping the pods".into(),
        Stage::Checking => format!("it is copying the last changes to {to}, and checking the copy"),
        Stage::Switching => "it is giving the claims their new volumes".into(),
        Stage::Done => match &status.failure {
            None => format!("the claims have their new volumes on {to}"),
            Some(failure) => format!("the claims have their new volumes on {to}, but {failure}"),
        },
        Stage::Cancelling | Stage::Cancelled => {
            format!("it is cancelled: {}", status.failure.as_deref().unwrap_or_default())
        }
    };
    match &status.waiting {
        Some(wait) => format!("{doing}; {}", wait.message),
        None => doing,
    }
}
