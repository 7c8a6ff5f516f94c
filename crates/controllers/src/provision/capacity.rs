//! Tells the scheduler what a pool has free: one CSIStorageCapacity for each of its classes.

use std::sync::Arc;

use holystone_api::kubernetes::Node;
use holystone_api::pool::{LocalPool, PoolClass, VolumeName};
use holystone_api::{Meta, Object, Plan, Write, names, object, quantity};
use serde::Deserialize;
use serde_json::json;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Capacity {
    pub metadata: Meta,
    capacity: String,
}
object!(Capacity, "storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Driver {
    metadata: Meta,
    pub spec: DriverSpec,
}
object!(Driver, "storage.k8s.io/v1", "CSIDriver", "csidrivers");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DriverSpec {
    pub storage_capacity: bool,
}

pub struct View<'a> {
    pub namespace: &'a str,
    pub pool: &'a LocalPool,
    pub node: Option<&'a Node>,
    /// Those of this pool. None if the scheduler does not look at capacity.
    pub classes: &'a [Arc<PoolClass>],
    pub published: &'a [Arc<Capacity>],
    pub has_volumes: bool,
}

pub fn plan(view: &View) -> Plan {
    let View { pool, published, .. } = *view;
    let (mut writes, mut kept) = (Vec::new(), Vec::new());
    let hostname = view.node.and_then(|node| node.metadata.label(names::HOSTNAME));
    for (class, hostname) in view.classes.iter().filter_map(|class| Some((class, hostname?))) {
        let is_encrypted = class.parameters().is_ok_and(|parameters| parameters.encrypted);
        let free = pool.free_bytes().saturating_sub(if is_encrypted {
            VolumeName::HEADER_BYTES
        } else {
            0
        });
        // The node and the class cannot be changed, so they are part of the name.
        let name =
            format!("holystone-{}", names::digest(&[&pool.metadata.uid, class.name(), hostname]));
        match published.iter().find(|capacity| capacity.name() == name) {
            Some(capacity) if quantity::parse(&capacity.capacity) == Ok(free) => {}
            Some(capacity) => writes
                .push(Write::patch(&**capacity, json!({ "capacity": quantity::format(free) }))),
            None => {
                let kind = LocalPool::KIND;
                let owner = json!({ "apiVersion": kind.api_version, "kind": kind.name, "name": pool.name(), "uid": pool.metadata.uid });
                let metadata = json!({
                    "namespace": view.namespace,
                    "name": name,
                    "labels": { names::POOL: names::label_value(pool.name()) },
                    "ownerReferences": [owner],
                });
                let capacity = json!({
                    "metadata": metadata,
                    "storageClassName": class.name(),
                    "nodeTopology": { "matchLabels": { names::HOSTNAME: hostname } },
                    "capacity": quantity::format(free),
                });
                writes.push(Write::create(Capacity::KIND, capacity));
            }
        }
        kept.push(name);
    }
    let outdated = published.iter().filter(|capacity| !kept.contains(&capacity.metadata.name));
    writes.extend(outdated.map(|capacity| Write::delete(&**capacity)));
    // While it has volumes, it says where they were if its node comes back.
    if view.node.is_none() && !view.has_volumes {
        writes.push(Write::delete(pool));
    }
    Plan { writes, ..Plan::default() }
}
