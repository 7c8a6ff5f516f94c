//! Runs cleanup Jobs. A Job's pod appears only when it has ended, to carry the report.

use holystone_agent::simulation::Job;
use holystone_api::kubernetes::Pod;
use holystone_api::{Object, Write};
use holystone_erase::Outcome;
use serde_json::json;

use super::{Chore, Effect, ended};
use crate::actor::Actor;
use crate::machines::{Eraser, Machines, Runner};
use crate::server::{ApiServer, Stored};

const JOB_LABEL: &str = "batch.kubernetes.io/controller-uid";

pub fn chores(server: &ApiServer, machines: &Machines) -> impl Iterator<Item = Chore> {
    server.all_stored(Job::KIND).filter_map(|stored| sync(server, machines, stored))
}

fn sync(server: &ApiServer, machines: &Machines, stored: &Stored) -> Option<Chore> {
    let (job, pod) = (stored.view::<Job>()?, &stored.json["spec"]["template"]["spec"]);
    let (uid, node) = (&job.metadata.uid, pod["nodeName"].as_str()?);
    let write = |write| Chore::write(Actor::JobController, write);
    let stop = || Effect::Stop(uid.clone());
    match machines.erasers.iter().find(|eraser| eraser.job_uid() == Some(uid)) {
        Some(_) if job.metadata.is_terminating() => {
            Some(Chore::effect(Actor::ContainerRuntime, stop()))
        }
        None if job.metadata.is_terminating() => {
            Some(write(Write::remove_finalizer(job, "foregroundDeletion")))
        }
        Some(eraser)
            if !server.all::<Pod>().any(|it| it.metadata.label(JOB_LABEL) == Some(uid)) =>
        {
            let owner = json!({ "kind": Job::KIND.name, "name": job.name(), "uid": uid, "controller": true });
            let metadata = json!({
                "namespace": job.metadata.namespace,
                "name": format!("{}-{uid}", job.name()),
                "labels": { JOB_LABEL: uid },
                "ownerReferences": [owner],
            });
            let pod = json!({ "metadata": metadata, "status": ended("cleaner", eraser.outcome.as_ref()?) });
            Some(write(Write::create(Pod::KIND, pod)))
        }
        Some(eraser) => {
            let status = match eraser.outcome.as_ref()? {
                Outcome::Erased(_) => json!({ "succeeded": 1 }),
                Outcome::Failed(_) => {
                    json!({ "conditions": [{ "type": "Failed", "status": "True" }] })
                }
            };
            Some(write(Write::patch_status(job, status)).with(stop()))
        }
        None if job.is_active() && !machines.switched_off.contains(node) => {
            let container = &pod["containers"][0];
            let eraser = Eraser::new(
                Runner::Job { uid: uid.clone() },
                node,
                container["env"][0]["value"].as_str()?,
            );
            Some(Chore::effect(
                Actor::Kubelet,
                Effect::StartEraser(eraser.with_arguments(&container["command"])),
            ))
        }
        None => None,
    }
}
