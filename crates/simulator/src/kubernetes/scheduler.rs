//! Puts a pod on the node of its volume.

use holystone_api::Write;
use holystone_api::kubernetes::{Node, Pod};
use serde_json::json;

use crate::machines::{Machines, disk_of};
use crate::server::ApiServer;

pub fn writes(server: &ApiServer, machines: &Machines) -> impl Iterator<Item = Write> {
    let waiting = server
        .all::<Pod>()
        .filter(|pod| pod.spec.node_name.is_empty() && !pod.metadata.is_terminating());
    waiting.filter_map(|pod| {
        let node = &machines.disks.get(&disk_of(server.usable_volumes(pod)?.first()?))?.node;
        server.get::<Node>(node)?;
        let scheduled = json!({ "type": "PodScheduled", "status": "True", "lastTransitionTime": server.timestamp() });
        Some(Write::patch(pod, json!({ "spec": { "nodeName": node }, "status": { "conditions": [scheduled] } })))
    })
}
