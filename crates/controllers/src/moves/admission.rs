//! Whether a move can be made. `holystone move` asks this too, before it makes one.

use anyhow::{Context, Result, bail, ensure};
use holystone_api::Object;
use holystone_api::disk::State;
use holystone_api::kubernetes::{ClaimRef, Pod};
use holystone_api::moves::{MoveSpec, MovedVolume};
use holystone_api::{names, pool};

use super::view::{View, VolumeView, is_ready};
use crate::reclaim::claims;
use crate::restore::rescue::foreign_finalizer;

const MOST_CLAIMS: usize = 16;

pub fn admit(view: &View) -> Result<Vec<MovedVolume>> {
    let spec = &view.current.spec;
    ensure!(
        (1..=MOST_CLAIMS).contains(&spec.claims.len()),
        "a move takes 1 to {MOST_CLAIMS} claims"
    );
    let is_there = view.namespace.as_ref().is_some_and(|it| !it.metadata.is_terminating());
    ensure!(is_there, "namespace {} is gone or going", spec.namespace);
    let mut volumes: Vec<MovedVolume> = Vec::new();
    for (name, volume) in spec.claims.iter().zip(&view.volumes) {
        ensure!(volumes.iter().all(|it| it.claim.name != *name), "claim {name} is named twice");
        volumes.push(
            admit_one(spec, volume)
                .with_context(|| format!("claim {}/{name} cannot be moved", spec.namespace))?,
        );
    }
    if let Some(disk) = view
        .adopted
        .iter()
        .find(|disk| volumes.iter().any(|it| it.class == disk.spec.storage_class))
    {
        bail!(
            "disk {} is offered with its data, and could be overwritten; give it to its claim, or erase it",
            disk.name()
        );
    }
    let node = view.source_node.as_ref().filter(|node| is_ready(Some(node)));
    let node = node.context("their node is not Ready, so nothing can be read from it")?.name();
    let is_elsewhere =
        |volume: &VolumeView| volume.disk.as_ref().is_some_and(|disk| disk.spec.node != node);
    ensure!(!view.volumes.iter().any(is_elsewhere), "the claims are on different nodes");
    if let Some(to) = &spec.to {
        ensure!(is_ready(view.target_node.as_ref()), "there is no node {to} that is Ready");
    }
    if let Some(other) = view.left_behind.first().filter(|_| spec.to.as_deref() != Some(node)) {
        bail!(
            "their pod also has claim {other} on {node}, and could not run; move the pod, or stay there with --to {node}"
        );
    }
    if let Some(pod) = view.users().find(|pod| pod.metadata.controller().is_none()) {
        bail!(
            "pod {} has no owner to make it again; delete it first, and make it again after the move",
            pod.name()
        );
    }
    Ok(volumes)
}

fn admit_one(spec: &MoveSpec, view: &VolumeView) -> Result<MovedVolume> {
    let meta = &view.claim.as_ref().context("there is no such claim")?.0.metadata;
    let source = view
        .source
        .as_ref()
        .filter(|it| view.claim.iter().any(|(claim, _)| claims::has(claim, it)));
    let source = source.context("it is not bound")?;
    if let Some(other) = source.metadata.annotation(names::MOVING) {
        bail!("VolumeMove {other} is moving it already");
    }
    ensure!(
        !meta.is_terminating() && !source.metadata.is_terminating(),
        "it or its PV is being deleted"
    );
    ensure!(source.metadata.annotation(names::RESCUE).is_none(), "its restore is not finished");
    ensure!(
        meta.controller().is_none_or(|owner| owner.kind != Pod::KIND.name),
        "it goes with its pod"
    );
    if let Some(finalizer) = foreign_finalizer(&meta.finalizers) {
        bail!("it has the finalizer {finalizer}, and could not be replaced");
    }
    let disk = view
        .disk
        .as_ref()
        .with_context(|| format!("no agent of Holystone looks after {}", source.name()))?;
    ensure!(disk.status.state == State::Bound, "its disk is {:?}", disk.status.state);

    let name = spec.class.as_ref().unwrap_or(&source.spec.storage_class_name);
    let class = view
        .class
        .as_ref()
        .with_context(|| format!("there is no StorageClass {name}; name one with --class"))?;
    let is_of_whole_disks = class.provisioner == names::NO_PROVISIONER;
    ensure!(
        is_of_whole_disks
            || class.provisioner == pool::DRIVER
            || class.provisioner.contains("local-path")
            || *name == source.spec.storage_class_name,
        "class {name} is not one of Holystone's"
    );
    ensure!(
        class.volume_binding_mode == "WaitForFirstConsumer",
        "class {name} binds at once, on any node; it must be WaitForFirstConsumer"
    );
    let capacity = source.spec.capacity.bytes().context("its PV has no size")?;
    let bytes = match (source.spec.volume_mode == "Block", spec.size) {
        (true, Some(_)) => bail!("a Block volume keeps its size"),
        // A PV's capacity is rounded down, also the new one's if that is a whole disk.
        (true, None) if !is_of_whole_disks => {
            disk.status.size_bytes.unwrap_or(capacity).max(capacity)
        }
        (_, size) => size.unwrap_or(capacity),
    };
    ensure!(bytes > 0, "the size must be more than zero");
    Ok(MovedVolume {
        claim: ClaimRef {
            namespace: meta.namespace.clone(),
            name: meta.name.clone(),
            uid: meta.uid.clone(),
        },
        source: source.name().to_owned(),
        class: name.clone(),
        bytes,
        ..MovedVolume::default()
    })
}
