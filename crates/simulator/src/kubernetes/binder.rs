//! Binds claims and volumes in four writes, and sets the phases, which lag in between.

use holystone_api::kubernetes::{Claim, Class, Node, Phase, Pod, Volume};
use holystone_api::{Object, Write, names};
use serde_json::json;

use crate::server::ApiServer;

pub fn writes(server: &ApiServer) -> impl Iterator<Item = Write> {
    let phases = server.all().filter_map(|volume| set_phase(server, volume));
    phases.chain(server.all().filter_map(|claim| bind(server, claim)))
}

fn set_phase(server: &ApiServer, volume: &Volume) -> Option<Write> {
    let phase = match (volume.claim(), server.claim_on(volume)) {
        (None, _) => Phase::Available,
        (Some(_), Some(_)) => Phase::Bound,
        (Some(_), None) if volume.status.phase == Phase::Failed => return None,
        (Some(_), None) => Phase::Released,
    };
    (phase != volume.status.phase)
        .then(|| Write::patch_status(volume, json!({ "phase": phase, "message": null })))
}

fn bind(server: &ApiServer, claim: &Claim) -> Option<Write> {
    let refers_here =
        |volume: &&Volume| volume.claim().is_some_and(|it| it.uid == claim.metadata.uid);
    let Some(volume) = server.all().find(refers_here) else { return take_volume(server, claim) };
    if volume.status.phase != Phase::Bound {
        None
    } else if claim.spec.volume_name.is_empty() {
        Some(Write::patch(claim, json!({ "spec": { "volumeName": volume.name() } })))
    } else {
        (claim.status.phase != "Bound").then(|| {
            let capacity = json!({ "storage": volume.spec.capacity.storage });
            Write::patch_status(claim, json!({ "phase": "Bound", "capacity": capacity }))
        })
    }
}

fn take_volume(server: &ApiServer, claim: &Claim) -> Option<Write> {
    let is_free = |volume: &&Volume| {
        volume.spec.claim_ref.as_ref().is_none_or(|it| it.uid.is_empty() && it.key() == claim.key())
    };
    let volume = match claim.spec.volume_name.as_str() {
        "" if awaits_consumer(server, claim) => None,
        "" => {
            let fitting = server.all().filter(is_free).filter(|volume| fits(server, volume, claim));
            fitting.min_by_key(|volume| volume.spec.claim_ref.is_none())
        }
        named => server.get(named).filter(is_free),
    }?;
    let meta = &claim.metadata;
    let mut patch = json!({ "spec": { "claimRef": { "namespace": meta.namespace, "name": meta.name, "uid": meta.uid } } });
    if volume.spec.claim_ref.is_none() {
        patch["metadata"]["annotations"][names::BOUND_BY_CONTROLLER] = "yes".into();
    }
    Some(Write::patch(volume, patch))
}

fn awaits_consumer(server: &ApiServer, claim: &Claim) -> bool {
    let class = claim.spec.storage_class_name.as_deref().and_then(|name| server.get::<Class>(name));
    class.is_some_and(|class| class.volume_binding_mode == "WaitForFirstConsumer")
        && !server.all::<Pod>().any(|pod| pod.claim_names().any(|name| name == claim.name()))
}

fn fits(server: &ApiServer, volume: &Volume, claim: &Claim) -> bool {
    let has_node = |required: &holystone_api::kubernetes::NodeSelector| {
        server.all::<Node>().any(|node| required.admits(node) == Some(true))
    };
    claim.spec.storage_class_name.as_ref() == Some(&volume.spec.storage_class_name)
        && volume.status.phase == Phase::Available
        && !volume.metadata.is_terminating()
        && volume.required_nodes().is_none_or(has_node)
}
