//! Disks and nodes that go and come back, and devices that change their size.

use holystone_api::Write;
use holystone_api::disk::{Identity, LocalDisk};
use holystone_api::kubernetes::Node;

use crate::actor::Actor;
use crate::machines::{Disk, INTRUDER, Source, is_noted};
use crate::tally::Count;
use crate::world::World;

impl World {
    pub(super) fn unplug_or_return_disk(&mut self) -> Option<()> {
        let (id, attached) = self.any_local_disk()?;
        if attached {
            self.unplug(&id)
        } else {
            self.plug_in(&id)
        }
        Some(())
    }

    /// Another disk, with data of its own, takes the path.
    pub(super) fn swap_disk(&mut self) -> Option<()> {
        let (id, _) = self.any_local_disk().filter(|(_, attached)| *attached)?;
        let (machines, other) = (self.machines.lock(), format!("{id}{INTRUDER}"));
        let (disk, is_known) = (machines.disks.get(&id)?, machines.disks.contains_key(&other));
        // Nothing could tell the two apart.
        if disk.source == Source::Static
            && !self.server.get(&id).is_some_and(|it| is_noted(it, disk))
        {
            return None;
        }
        let identity = Identity { id: other.clone(), ..disk.identity.clone() };
        let mut intruder = Disk::new(disk.source, identity, &disk.node, disk.path.clone());
        drop(machines);
        self.unplug(&id);
        if !is_known {
            self.leave_old_data(&mut intruder, "an intruder");
            self.machines.lock().add(intruder);
        }
        self.machines.lock().attach(&other, true);
        Some(())
    }

    /// One change at a time: two that cancel out may both go unseen.
    pub(super) fn resize_disk(&mut self) -> Option<()> {
        let (id, _) = self.any_local_disk()?;
        // An admin's decision on a disk that was never measured is for whatever size it has.
        if self.server.all().any(|it: &LocalDisk| it.status.size_bytes.is_none()) {
            return None;
        }
        let (mut machines, history) = (self.machines.lock(), self.oracle.disk(&id));
        let disk = machines
            .disks
            .get_mut(&id)
            .filter(|it| it.source == Source::Agent && it.is_device())?;
        if std::mem::replace(&mut history.is_newly_resized, true) {
            return None;
        }
        disk.size = if disk.size > 1 && self.rng.bool() { disk.size - 1 } else { disk.size + 1 };
        if disk.size > disk.largest_size && self.rng.u8(..4) > 0 {
            // It must not be offered, and need not be kept.
            let writer = format!("an earlier user of {id}'s range {}", disk.largest_size);
            self.oracle.given_up.insert(writer.clone());
            disk.data.insert((disk.largest_size, writer));
        }
        disk.largest_size = disk.largest_size.max(disk.size);
        self.trace.note(Actor::User, || format!("gives {id} {} ranges", disk.size));
        self.tally.count(Count::Resizes);
        machines.wake_agents();
        Some(())
    }

    pub(super) fn reboot(&mut self) -> Option<()> {
        let node = self.any(|_: &Node| true)?.metadata.name;
        self.restart_node(&node);
        Some(())
    }

    /// Disks with a weak identity come back with another.
    pub(super) fn restart_node(&mut self, node: &str) {
        self.crash_all(|process| process.node.as_deref() == Some(node));
        let mut machines = self.machines.lock();
        machines.switch_off(node);
        machines.switched_off.remove(node);
        for (id, disk) in &mut machines.disks {
            if disk.node == node && disk.identity.weak {
                disk.identity.id.push('+');
                self.oracle.disk(id).note_loss();
                self.tally.count(Count::ChangedIdentities);
            }
        }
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
            self.oracle.disk(id).note_loss();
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
        self.scenario.node_names().for_each(|node| _ = self.return_keys(&node));
        self.scenario.classes.iter().for_each(|class| _ = self.create_class(class));
        if self.oracle.last_pause_command.is_some() {
            self.set_paused(false);
        }
        self.reactions = None;
    }

    fn return_node(&mut self, node: &str) {
        self.machines.lock().switched_off.remove(node);
        self.create_node(node);
    }

    fn unplug(&mut self, id: &str) {
        self.oracle.disk(id).note_loss();
        self.machines.lock().attach(id, false);
    }

    fn plug_in(&mut self, id: &str) {
        self.unplug(&format!("{id}{INTRUDER}"));
        self.machines.lock().attach(id, true);
    }

    fn any_local_disk(&mut self) -> Option<(String, bool)> {
        let disks = own_disks(&self.machines.lock().disks);
        self.rng.choice(disks)
    }
}

/// The local disks but for intruders, and whether each is attached.
fn own_disks(disks: &std::collections::BTreeMap<String, Disk>) -> Vec<(String, bool)> {
    let own = disks.iter().filter(|(id, disk)| {
        matches!(disk.source, Source::Agent | Source::Static) && !id.ends_with(INTRUDER)
    });
    own.map(|(id, disk)| (id.clone(), disk.attached)).collect()
}
