//! Runs cleanup Jobs. A Job's pod appears only when it has ended, to carry the report.

use holystone_agent::simulation::Job;
use holystone_api::kubernetes::Pod;
use holystone_api::{Object, Write};
use serde_json::json;

use super::{Effect, Reaction, ended};
use crate::actor::Actor;
use crate::machines::{Eraser, Machines, Orders, Runner};
use crate::server::{ApiServer, Stored};

/// The name of a Job's container.
pub const CLEANER: &str = "cleaner";
const JOB_LABEL: &str = "batch.kubernetes.io/controller-uid";

pub fn reactions(server: &ApiServer, machines: &Machines) -> impl Iterator<Item = Reaction> {
    let ended = machines.erasers.iter().filter(|it| it.exit.is_some() && is_stranded(server, it));
    let stops = ended.filter_map(Eraser::job_uid).map(|uid| Effect::Stop(uid.to_owned()));
    let jobs = server.all_stored(Job::KIND).filter_map(|stored| sync(server, machines, stored));
    jobs.chain(stops.map(|stop| Reaction::effect(Actor::ContainerRuntime, stop)))
}

/// Its Job is gone, and its node has not heard of that.
pub fn is_stranded(server: &ApiServer, eraser: &Eraser) -> bool {
    eraser.job_uid().is_some_and(|uid| server.all::<Job>().all(|job| job.metadata.uid != uid))
}

/// The node and the path that it erases.
pub fn place_of_job(job: &Stored) -> Option<(&str, &str)> {
    let pod = &job.json["spec"]["template"]["spec"];
    pod["nodeName"].as_str().zip(pod["containers"][0]["env"][0]["value"].as_str())
}

/// `None` if the Job has one, or is to have none.
fn new_eraser(machines: &Machines, stored: &Stored) -> Option<Eraser> {
    let (job, pod) = (stored.view::<Job>()?, &stored.json["spec"]["template"]["spec"]);
    let (uid, (node, path)) = (&job.metadata.uid, place_of_job(stored)?);
    let has_one = machines.erasers.iter().any(|eraser| eraser.job_uid() == Some(uid));
    if has_one || !job.is_active() || machines.switched_off.contains(node) {
        return None;
    }
    let orders = Orders::from_arguments(&pod["containers"][0]["command"]);
    Some(Eraser::new(Runner::Job { uid: uid.clone() }, node, path, orders))
}

fn sync(server: &ApiServer, machines: &Machines, stored: &Stored) -> Option<Reaction> {
    let job = stored.view::<Job>()?;
    let uid = &job.metadata.uid;
    let write = |write| Reaction::write(Actor::JobController, write);
    let stop = || Effect::Stop(uid.clone());
    match machines.erasers.iter().find(|eraser| eraser.job_uid() == Some(uid)) {
        Some(_) if job.metadata.is_terminating() => {
            Some(Reaction::effect(Actor::ContainerRuntime, stop()))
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
            let pod =
                json!({ "metadata": metadata, "status": ended(CLEANER, eraser.exit.as_ref()?) });
            Some(write(Write::create(Pod::KIND, pod)))
        }
        Some(eraser) => {
            let status = if eraser.exit.as_ref()?.succeeded {
                json!({ "succeeded": 1 })
            } else {
                json!({ "conditions": [{ "type": "Failed", "status": "True" }] })
            };
            Some(write(Write::patch_status(job, status)).with(stop()))
        }
        None => Some(Reaction::effect(
            Actor::Kubelet,
            Effect::StartEraser(new_eraser(machines, stored)?.into()),
        )),
    }
}
