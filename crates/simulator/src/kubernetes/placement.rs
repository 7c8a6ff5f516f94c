//! The scheduler chooses a node for the claims of a pool, and the kubelet ends their growth.

use holystone_api::kubernetes::{Claim, Node, Pod, Volume};
use holystone_api::{Meta, Object, Write, names, object, quantity};
use serde::Deserialize;
use serde_json::json;

use super::Reaction;
use crate::actor::Actor;
use crate::machines::RANGE;
use crate::scenario::POOL_CLASS;
use crate::server::ApiServer;

/// On a claim that the scheduler has chosen a node for before. Holystone does not read it.
const TRIED: &str = "example.com/tried";

#[derive(Clone, Debug, Deserialize)]
pub struct Driver {
    metadata: Meta,
}
object!(Driver, "storage.k8s.io/v1", "CSIDriver", "csidrivers");

#[derive(Clone, Debug, Deserialize)]
pub struct Capacity {
    metadata: Meta,
}
object!(Capacity, "storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities");

pub fn reactions(server: &ApiServer) -> Vec<Reaction> {
    let choices = server.all().flat_map(|pod| choose_node(server, pod));
    let growths = server.all().filter_map(|claim| end_growth(server, claim));
    (choices.map(|write| Reaction::write(Actor::Scheduler, write)))
        .chain(growths.map(|write| Reaction::write(Actor::Kubelet, write)))
        .collect()
}

impl ApiServer {
    /// A pod's claims of the pool that have no volume, and the nodes that its other claims leave for them.
    pub fn to_be_placed(&self, pod: &Pod) -> Option<(Vec<&Claim>, Vec<&str>)> {
        let claims = self.claims_of(pod).filter(|_| !pod.metadata.is_terminating())?;
        let is_pools = |claim: &&Claim| {
            claim.spec.storage_class_name.as_deref() == Some(POOL_CLASS)
                && !claim.metadata.is_terminating()
        };
        claims.iter().all(is_pools).then_some(())?;
        let (mut open, mut nodes) =
            (Vec::new(), Vec::from_iter(self.all::<Node>().map(Object::name)));
        for claim in claims {
            let node = match claim.spec.volume_name.as_str() {
                "" => {
                    open.push(claim);
                    claim.metadata.annotation(names::SELECTED_NODE)
                }
                volume => self.get::<Volume>(volume)?.metadata.label(names::HOSTNAME),
            };
            nodes.retain(|other| node.is_none_or(|node| node == *other));
        }
        Some((open, nodes))
    }
}

/// The first choice ignores capacity, as in a burst. Later ones add the pod's claims up, so that they come to an end.
fn choose_node(server: &ApiServer, pod: &Pod) -> Vec<Write> {
    let (open, nodes) = server.to_be_placed(pod).unwrap_or_default();
    let Some(claim) = open.iter().find(|it| it.metadata.annotation(names::SELECTED_NODE).is_none())
    else {
        return Vec::new();
    };
    let needed: u64 = open.iter().filter_map(|claim| claim.spec.resources.requests.bytes()).sum();
    let is_first = claim.metadata.annotation(TRIED).is_none();
    let choose = |node| {
        let annotations = json!({ names::SELECTED_NODE: node, TRIED: "true" });
        Write::patch(*claim, json!({ "metadata": { "annotations": annotations } }))
    };
    nodes
        .into_iter()
        .filter(|node| is_first || capacity_of(server, node) >= Some(needed))
        .map(choose)
        .collect()
}

fn capacity_of(server: &ApiServer, node: &str) -> Option<u64> {
    let mut published = server.all_stored(Capacity::KIND).map(|stored| &stored.json);
    let own = published.find(|it| it["nodeTopology"]["matchLabels"][names::HOSTNAME] == node)?;
    quantity::parse(own["capacity"].as_str()?).ok()
}

pub fn extents_of(claim: &Claim) -> u64 {
    claim.spec.resources.requests.bytes().unwrap_or(0).div_ceil(RANGE)
}

fn end_growth(server: &ApiServer, claim: &Claim) -> Option<Write> {
    let status = &server.stored(Claim::KIND, &claim.key())?.json["status"];
    let is_due = status["allocatedResourceStatuses"]["storage"] == "NodeResizePending";
    let volume: &Volume = server.get(&claim.spec.volume_name).filter(|_| is_due)?;
    let capacity = json!({ "storage": volume.spec.capacity.storage });
    let done =
        json!({ "capacity": capacity, "conditions": null, "allocatedResourceStatuses": null });
    Some(Write::patch_status(claim, done))
}
