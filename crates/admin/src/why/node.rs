//! Where a volume is, and whether that node can be used.

use holystone_api::kubernetes::{Node, Volume, true_condition};
use holystone_api::pool::LocalPool;
use holystone_api::reason::Reason;
use holystone_api::{Object, names};

use super::code::Code;
use super::finding::{Finding, Named, Verdict, kubectl};
use super::world::World;
use super::{disk, pool, volume};
use crate::text::count;

/// The node, its agent, and all storage on it.
pub fn explain(world: &World, name: &str) -> Finding {
    let storage = storage_on(world, name);
    if let Some(trouble) = world.trouble_on(name) {
        return trouble.beside(storage);
    }
    let agents = world.services.iter().flat_map(|services| services.agent_troubles(world));
    let finding = agents.into_iter().find(|finding| finding.name == name).unwrap_or_else(|| {
        let volumes = storage.iter().filter(|finding| finding.kind != LocalPool::KIND.name).count();
        let message = format!("it is Ready, with {}", count(volumes, "local volume"));
        Finding::new(&Named::new::<Node>("", name), Verdict::Fine, Code::Ready, message)
    });
    finding.because(storage)
}

/// Its pools that are in trouble, its PVs, and its disks that have none.
pub fn storage_on(world: &World, name: &str) -> Vec<Finding> {
    let pools = world.pools.all().filter(|it| it.spec.node == name).filter_map(pool::trouble);
    let volumes =
        world.volumes.all().filter(|it| world.node_name(it).is_some_and(|node| node == name));
    let disks =
        world.disks.all().filter(|it| it.spec.node == name && world.volume_of(it).is_none());
    pools
        .chain(volumes.map(|it| volume::explain(world, it)))
        .chain(disks.map(|it| disk::explain(world, it)))
        .collect()
}

impl World {
    /// The node that a volume is pinned to. If that is gone, the name that the volume has for it.
    pub fn node_name(&self, volume: &Volume) -> Option<String> {
        let selector = volume.required_nodes()?;
        let [term] = &selector.node_selector_terms[..] else { return None };
        let pins = term.match_expressions.iter().chain(&term.match_fields);
        let mut pins = pins.filter(|pin| pin.operator == "In" && pin.values.len() == 1);
        // CSI drivers for local disks each have a label of their own for the node.
        let is_of_node = |key: &str| {
            ["hostname", "node", "nodename", "metadata.name"]
                .iter()
                .any(|ending| key.ends_with(ending))
        };
        let pin = pins.clone().find(|pin| is_of_node(&pin.key));
        let value = pin.or_else(|| volume.path().and(pins.next()))?.values.first()?;
        let admitted = |node: &&Node| selector.admits(node) == Some(true);
        let agent = volume.metadata.label(names::NODE);
        let mut likely = agent.into_iter().chain([&**value]).filter_map(|n| self.nodes.get("", n));
        let node = likely.find(admitted).or_else(|| self.nodes.all().find(admitted));
        Some(node.map_or(agent.unwrap_or(value), Object::name).to_owned())
    }

    /// What is wrong with the node that a volume is pinned to.
    pub fn node_trouble(&self, volume: &Volume) -> Option<Finding> {
        let name = self.node_name(volume)?;
        match self.nodes.get("", &name) {
            Some(node) if volume.required_nodes()?.admits(node) == Some(false) => {
                let message = "its labels no longer match the volume's node affinity; restore them";
                let finding =
                    Finding::new(node, Verdict::NeedsPerson, Code::NodeRelabelled, message);
                Some(finding.remedy("To see the affinity", kubectl("describe", volume)))
            }
            _ => self.trouble_on(&name),
        }
    }

    pub fn trouble_on(&self, name: &str) -> Option<Finding> {
        let Some(node) = self.nodes.get("", name) else {
            let message = "there is no such node; if it joins again, its disks come back with it";
            let gone = Named::new::<Node>("", name);
            return (self.nodes.is_complete("") && !name.is_empty())
                .then(|| Finding::new(&gone, Verdict::NeedsPerson, Reason::NodeGone, message));
        };
        let conditions = &node.status.conditions;
        if true_condition(conditions, "Ready").is_some() {
            return None;
        }
        let ready = conditions.iter().find(|condition| condition.r#type == "Ready");
        let detail = ready.map_or("its kubelet has never reported", |ready| &ready.message);
        let message = format!("it is not Ready ({detail}); its data may well be intact");
        let since = ready.and_then(|ready| ready.last_transition_time);
        let finding = Finding::new(node, Verdict::NeedsPerson, Reason::NodeNotReady, message);
        Some(finding.since(since).remedy("To see its state", kubectl("describe", node)))
    }

    /// What keeps a new pod from a volume's node.
    pub fn node_barrier(&self, volume: &Volume) -> Option<Finding> {
        self.node_trouble(volume).or_else(|| {
            let node = self.nodes.get("", &self.node_name(volume)?)?;
            let message = "it is cordoned, and a pod cannot take its volume elsewhere";
            node.spec.unschedulable.then(|| {
                Finding::new(node, Verdict::NeedsPerson, Code::NodeCordoned, message)
                    .remedy("To let pods onto it", kubectl("uncordon", node))
            })
        })
    }
}
