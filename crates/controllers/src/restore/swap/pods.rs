//! Stops the pods of the claims that are swapped.
//!
//! A StatefulSet makes a new, empty claim as soon as both pod and claim are gone. A finalizer keeps the stopped pod's
//! name taken until the old data is in place.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use holystone_api::kubernetes::Pod;
use holystone_api::names::SWAP_FINALIZER;
use holystone_api::{Object, Write, duration};
use holystone_runtime::{Error, Query};
use serde_json::json;

use super::Note;
use crate::restore::Restorer;
use crate::restore::bind::{PATIENCE, PAUSE};
use crate::statefulset::POD_NAME_LABEL;

pub async fn users(restorer: &Restorer<'_>, claims: &BTreeSet<&str>) -> Result<Vec<Pod>> {
    let mut pods: Vec<Pod> = restorer.client.list(&Query::namespace(&restorer.namespace)).await?;
    pods.retain(|pod| pod.claim_names().any(|name| claims.contains(name)) && must_go(pod));
    Ok(pods)
}

/// For a pod whose claim is replaced. Any other just waits for its claims, or has ended.
pub fn must_go(pod: &Pod) -> bool {
    let may_write = !pod.spec.node_name.is_empty() && !pod.has_ended();
    may_write || pod.metadata.label(POD_NAME_LABEL).is_some()
}

pub async fn keep_names(restorer: &Restorer<'_>, claims: &BTreeSet<&str>) -> Result<()> {
    let step = async || {
        for pod in users(restorer, claims).await? {
            if lacks(&pod, SWAP_FINALIZER) {
                restorer.client.write(&Write::add_finalizer(&pod, SWAP_FINALIZER)).await?;
            }
        }
        Ok(true)
    };
    restorer.until_done("a pod", step).await
}

/// Returns once no pod can write to the claims, which must be deleted already. A controller has other work, so an
/// automatic swap does not wait out a long grace period, and is resumed later.
pub async fn stop(restorer: &Restorer<'_>, claims: &BTreeSet<&str>, note: &Note) -> Result<()> {
    let clock = &restorer.client.clock;
    let mut deadline = duration::after(clock.now(), PATIENCE);
    loop {
        note.refuse_if_given_up(restorer).await?;
        let mut pods = users(restorer, claims).await?;
        pods.retain(|pod| !(pod.has_ended() && pod.metadata.is_terminating()));
        let Some(first) = pods.first() else { return Ok(()) };
        ensure!(
            clock.now() < deadline,
            "pod {} has not stopped; see: holystone why -n {} pod/{0}",
            first.name(),
            restorer.namespace
        );
        for pod in &pods {
            if let Some(end_of_grace) = pod.metadata.deletion_timestamp.filter(|_| !note.automatic)
            {
                deadline = deadline.max(duration::after(end_of_grace, PATIENCE));
            }
            if let Some(write) = stopping_step(pod, SWAP_FINALIZER, Write::delete) {
                let sent = restorer.client.write(&write).await.map(drop);
                sent.or_else(|error: Error| if error.is_stale() { Ok(()) } else { Err(error) })?;
            }
        }
        clock.sleep(PAUSE).await;
    }
}

pub fn stopping_step(pod: &Pod, finalizer: &str, remove: fn(&Pod) -> Write) -> Option<Write> {
    if lacks(pod, finalizer) {
        Some(Write::add_finalizer(pod, finalizer))
    } else if !pod.metadata.is_terminating() {
        Some(remove(pod))
    } else if pod.spec.node_name.is_empty() && !pod.has_ended() {
        // A StatefulSet makes claims for a Pending pod. Kubernetes marks it so too, but up to 20 s later.
        Some(Write::patch_status(pod, json!({ "phase": "Failed" })))
    } else {
        None
    }
}

/// None can be added to a pod that is being deleted.
pub fn lacks(pod: &Pod, finalizer: &str) -> bool {
    !pod.metadata.has_finalizer(finalizer) && !pod.metadata.is_terminating()
}

pub async fn let_go(restorer: &Restorer<'_>) -> Result<()> {
    let step = async || {
        for pod in restorer.client.list::<Pod>(&Query::namespace(&restorer.namespace)).await? {
            if pod.metadata.has_finalizer(SWAP_FINALIZER) {
                restorer.client.write(&Write::remove_finalizer(&pod, SWAP_FINALIZER)).await?;
            }
        }
        Ok(true)
    };
    restorer.until_done("a pod", step).await
}
