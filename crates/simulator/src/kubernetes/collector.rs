//! Deletes what has lost its owner, and the pods of nodes that are gone.

use holystone_agent::simulation::Job;
use holystone_api::kubernetes::{Claim, Node, Pod, Volume};
use holystone_api::moves::VolumeMove;
use holystone_api::{Meta, Object, Operation, Write, key};
use holystone_controllers::statefulset::{Revision, StatefulSet};
use serde_json::json;

use crate::server::ApiServer;

pub fn writes(server: &ApiServer) -> impl Iterator<Item = Write> {
    let stranded = server.all::<Pod>().filter(|pod| {
        !pod.spec.node_name.is_empty() && server.get::<Node>(&pod.spec.node_name).is_none()
    });
    let removals = stranded.filter_map(|pod| match pod.has_ended() {
        false => Some(Write::patch_status(pod, json!({ "phase": "Failed" }))),
        true => remove_at_once(pod),
    });
    orphans::<Pod>(server)
        .chain(orphans::<Claim>(server))
        .chain(orphans::<Revision>(server))
        .chain(removals)
}

/// `None` if only finalizers keep it.
pub fn remove_at_once(pod: &Pod) -> Option<Write> {
    (pod.metadata.deletion_grace_period_seconds != Some(0))
        .then(|| Write::guarded(pod, Operation::Delete(json!({ "gracePeriodSeconds": 0 }))))
}

fn orphans<T: Object>(server: &ApiServer) -> impl Iterator<Item = Write> {
    let is_orphan = |meta: &Meta| {
        meta.owner_references.first().is_some_and(|owner| {
            let present = match owner.kind.as_str() {
                "PersistentVolume" => server.stored(Volume::KIND, &owner.name),
                "VolumeMove" => server.stored(VolumeMove::KIND, &owner.name),
                "Pod" => server.stored(Pod::KIND, &key(&meta.namespace, &owner.name)),
                "Job" => server.stored(Job::KIND, &key(&meta.namespace, &owner.name)),
                _ => server.stored(StatefulSet::KIND, &key(&meta.namespace, &owner.name)),
            };
            present.is_none_or(|present| present.metadata()["uid"] != owner.uid)
        })
    };
    let orphans =
        server.all::<T>().filter(move |it| !it.meta().is_terminating() && is_orphan(it.meta()));
    orphans.map(Write::delete)
}
