//! Starts and stops the containers of tenants, recycler pods and inspection pods, and reports on them.

use holystone_api::kubernetes::{Node, Pod, Volume};
use holystone_api::{Object, Write};
use holystone_erase::ErrorKind;
use serde_json::{Value, json};

use super::collector::remove_at_once;
use super::{Effect, Reaction};
use crate::actor::Actor;
use crate::machines::{
    BARE_MOUNT_POINT, Container, Eraser, Exit, Machines, Orders, Runner, disk_of, failed,
};
use crate::scenario::{BROKEN_IMAGE, OWN_NAMESPACE};
use crate::server::ApiServer;

/// The name of a recycler pod's container.
pub const RECYCLER: &str = "erase";

pub fn reactions(server: &ApiServer, machines: &Machines) -> impl Iterator<Item = Reaction> {
    let running = machines.containers.iter().map(|container| &*container.pod_uid);
    let unwanted =
        running.chain(machines.erasers.iter().filter_map(Eraser::pod_uid)).filter(|uid| {
            !server
                .all::<Pod>()
                .any(|pod| pod.metadata.uid == *uid && !pod.metadata.is_terminating())
        });
    let stops =
        unwanted.map(|uid| Reaction::effect(Actor::ContainerRuntime, Effect::Stop(uid.to_owned())));
    let served = server.all::<Pod>().filter(|pod| {
        let node = &pod.spec.node_name;
        server.get::<Node>(node).is_some() && !machines.switched_off.contains(node)
    });
    stops.chain(served.filter_map(|pod| sync(server, machines, pod)))
}

fn sync(server: &ApiServer, machines: &Machines, pod: &Pod) -> Option<Reaction> {
    let (uid, is_recycler) = (&pod.metadata.uid, pod.metadata.namespace == OWN_NAMESPACE);
    let report = |status| Reaction::write(Actor::Kubelet, Write::patch_status(pod, status));
    if machines.runs(uid) {
        let exit = machines.erasers.iter().find(|it| it.pod_uid() == Some(uid))?.exit.as_ref()?;
        return Some(report(ended(RECYCLER, exit)).with(Effect::Stop(uid.clone())));
    }
    let seems_to_run = pod.status.container_statuses.iter().any(|it| it.state.running.is_some());
    let is_over = pod.metadata.is_terminating() || pod.has_ended() || (is_recycler && seems_to_run);
    if is_over && (seems_to_run || !pod.has_ended()) {
        return Some(report(ended(RECYCLER, &failed(ErrorKind::Cancelled, true).into())));
    }
    if is_over {
        let removal = remove_at_once(pod).filter(|_| pod.metadata.is_terminating());
        return removal.map(|write| Reaction::write(Actor::Kubelet, write));
    }

    let json = &server.stored(Pod::KIND, &pod.key())?.json;
    let container = &json["spec"]["containers"][0];
    if container["command"][1] == "inspect" {
        let found =
            inspect(machines, &pod.spec.node_name, &json["spec"]["volumes"][0]["hostPath"])?;
        return Some(report(ended(
            "inspect",
            &Exit { succeeded: true, report: found.to_string() },
        )));
    }
    let volumes = server.usable_volumes(pod)?;
    if container["command"][1] == "--version" {
        return Some(report(ended("volumes", &Exit { succeeded: true, report: String::new() })));
    }
    let disk = machines
        .disks
        .get(&disk_of(volumes.first()?))
        .filter(|disk| disk.node == pod.spec.node_name)?;
    // A recycler gets whatever is at the path. To keep a tenant from the wrong disk is not in Holystone's power.
    let has_path = !disk.is_device() || machines.disk_at(&disk.node, &disk.path).is_some();
    if !(disk.attached || is_recycler && has_path) {
        return None;
    }
    let start = if is_recycler {
        let (runner, orders) =
            (Runner::Pod { uid: uid.clone() }, Orders::from_arguments(&container["args"]));
        Effect::StartEraser(Eraser::new(runner, &disk.node, &disk.path, orders).into())
    } else {
        let containers = volumes.into_iter().map(|volume| open(machines, pod, volume));
        Effect::StartContainers(containers.collect::<Option<_>>()?)
    };
    let ready = if container["image"] == BROKEN_IMAGE { "False" } else { "True" };
    let restarts = pod.status.container_statuses.first().map_or(0, |it| it.restart_count + 1);
    let running = json!({ "running": { "startedAt": server.timestamp() } });
    let status = json!({
        "phase": "Running",
        "conditions": [json["status"]["conditions"][0], { "type": "Ready", "status": ready }],
        "containerStatuses": [{ "name": container["name"], "restartCount": restarts, "state": running }],
    });
    Some(report(status).with(start))
}

/// A pool's volume comes from its agent, which may refuse.
fn open(machines: &Machines, pod: &Pod, volume: &Volume) -> Option<Container> {
    let (node, disk) = (&pod.spec.node_name, disk_of(volume));
    machines.disks.get(&disk).filter(|disk| disk.attached && disk.node == *node)?;
    volume.name_in_pool().is_none_or(|name| machines.serves(node, &name)).then_some(Container {
        pod: pod.key(),
        pod_uid: pod.metadata.uid.clone(),
        claim_uid: volume.claim()?.uid.clone(),
        volume: volume.name().to_owned(),
        disk,
    })
}

/// What `holystone inspect` reports, or `None` if the path is not of the type that its pod asks for.
fn inspect(machines: &Machines, node: &str, host_path: &Value) -> Option<Value> {
    let found = machines.disk_at(node, host_path["path"].as_str()?);
    let wants_device = host_path["type"] == "BlockDevice";
    match found {
        Some(disk) if disk.is_device() == wants_device => Some(
            json!({ "identity": disk.identity.id, "device": wants_device, "rootAttributes": disk.root_attributes() }),
        ),
        None if !wants_device => Some(json!({ "identity": BARE_MOUNT_POINT, "bare": true })),
        _ => None,
    }
}

/// The status of a pod whose container has ended so.
pub fn ended(container: &str, exit: &Exit) -> Value {
    let phase = if exit.succeeded { "Succeeded" } else { "Failed" };
    let state = json!({ "terminated": { "message": exit.report } });
    json!({ "phase": phase, "containerStatuses": [{ "name": container, "state": state }] })
}
