//! Disks and nodes that go and come back.

use holystone_api::Write;
use holystone_api::kubernetes::Node;

use crate::actor::Actor;
use crate::machines::{Disk, INTRUDER, Source};
use crate::world::World;

impl World {
    pub(super) fn unplug_or_return_disk(&mut self) -> Option<()> {
        let (id, attached) = self.any_agents_disk()?;
        if attached {
            self.unplug(&id)
        } else {
            self.plug_in(&id)
        }
        Some(())
    }

    /// Another disk, with data of its own, takes the path.
    pub(super) fn swap_disk(&mut self) -> Option<()> {
        let (id, _) = self.any_agents_disk().filter(|(_, attached)| *attached)?;
        self.unplug(&id);
        let mut machines = self.machines.lock();
        let disk = machines.disks.get(&id)?;
        let mut intruder = Disk::new(Source::Agent, &disk.node, disk.path.clone());
        intruder.data.insert("an intruder".to_owned());
        machines.disks.entry(format!("{id}{INTRUDER}")).or_insert(intruder).attached = true;
        Some(())
    }

    /// One at a time, as a rule. Its machine stops before its Node is deleted.
    pub(super) fn lose_or_return_node(&mut self) -> Option<()> {
        let lost = self.machines.lock().switched_off.first().cloned();
        if let Some(node) = lost.filter(|_| self.rng.u8(..6) > 0) {
            return self.rng.bool().then(|| self.return_node(&node));
        }
        let node = self.any(|_: &Node| true)?;
        let name = &node.metadata.name;
        self.crash_all(|process| process.node.as_ref() == Some(name));
        let mut machines = self.machines.lock();
        machines.switch_off(name);
        for (id, _) in machines.disks.iter().filter(|(_, disk)| disk.node == *name) {
            self.oracle.disk(id).was_lost = true;
        }
        drop(machines);
        self.stall(Actor::Collector);
        self.send(Write::delete(&node))
    }

    pub fn repair_everything(&mut self) {
        let machines = self.machines.lock();
        let (nodes, disks) = (machines.switched_off.clone(), own_disks(&machines.disks));
        drop(machines);
        nodes.iter().for_each(|node| self.return_node(node));
        disks.iter().filter(|(_, attached)| !attached).for_each(|(id, _)| self.plug_in(id));
        self.scenario.classes.iter().for_each(|class| _ = self.create_class(class));
        self.set_paused(false);
        self.chores = None;
    }

    fn return_node(&mut self, node: &str) {
        self.machines.lock().switched_off.remove(node);
        self.create_node(node);
    }

    fn unplug(&mut self, id: &str) {
        self.oracle.disk(id).was_lost = true;
        self.machines.lock().attach(id, false);
    }

    fn plug_in(&mut self, id: &str) {
        self.unplug(&format!("{id}{INTRUDER}"));
        self.machines.lock().attach(id, true);
    }

    fn any_agents_disk(&mut self) -> Option<(String, bool)> {
        let disks = own_disks(&self.machines.lock().disks);
        self.rng.choice(disks)
    }
}

/// The agents' disks but for intruders, and whether each is attached.
fn own_disks(disks: &std::collections::BTreeMap<String, Disk>) -> Vec<(String, bool)> {
    let own =
        disks.iter().filter(|(id, disk)| disk.source == Source::Agent && !id.ends_with(INTRUDER));
    own.map(|(id, disk)| (id.clone(), disk.attached)).collect()
}
