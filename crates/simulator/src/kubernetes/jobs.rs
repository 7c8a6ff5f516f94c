//! Runs cleanup Jobs, without the pods in between.

use holystone_agent::simulation::Job;
use holystone_api::{Object, Write};
use holystone_erase::Outcome;
use serde_json::json;

use super::{Chore, Effect};
use crate::actor::Actor;
use crate::machines::{Eraser, Machines, Runner};
use crate::server::{ApiServer, Stored};

pub fn chores(server: &ApiServer, machines: &Machines) -> impl Iterator<Item = Chore> {
    server.all_stored(Job::KIND).filter_map(|stored| sync(machines, stored))
}

fn sync(machines: &Machines, stored: &Stored) -> Option<Chore> {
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
