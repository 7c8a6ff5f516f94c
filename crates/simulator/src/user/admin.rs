//! An admin's edits, as with kubectl.

use holystone_api::crd::{Definition, LOCAL_DISKS};
use holystone_api::kubernetes::{Claim, Class, Volume};
use holystone_api::{Object, VolumeEdit, Write, key, names};
use serde_json::json;

use crate::actor::Actor;
use crate::machines::{Eraser, Source, disk_of};
use crate::oracle::Promise;
use crate::scenario::{self, TENANT_NAMESPACE, pick};
use crate::tally::Count;
use crate::world::World;

impl World {
    /// Gives a released volume to a claim by hand: at once, or by reserving it for the old name.
    pub(super) fn rebind(&mut self) -> Option<()> {
        let volume = self.any(is_left_by_tenant)?;
        let mut claim_ref = json!({ "uid": null });
        if self.rng.bool() {
            let name = pick(&mut self.rng, &["a", "b"]);
            self.send(scenario::claim(name, &volume.spec.storage_class_name, Some(volume.name())))?;
            let claim: &Claim = self.server.get(&key(TENANT_NAMESPACE, name))?;
            claim_ref = json!({ "name": name, "uid": claim.metadata.uid });
            self.rng.bool().then(|| self.stall(Actor::Binder));
        }
        self.send(Write::patch(&volume, json!({ "spec": { "claimRef": claim_ref } })))
    }

    pub(super) fn delete_volume(&mut self) -> Option<()> {
        let volume =
            self.any(|volume: &Volume| volume.metadata.annotation(names::STANDS_IN_FOR).is_none())?;
        self.send(Write::delete(&volume))
    }

    /// Writes a new PV for a static disk, having made sure that it is empty and that nothing is left of its last use.
    pub(super) fn republish(&mut self) -> Option<()> {
        let machines = self.machines.lock();
        let is_named =
            |id: &String| self.server.all::<Claim>().any(|claim| claim.spec.volume_name == *id);
        let spare = machines.disks.iter().find(|(id, disk)| {
            let is_new = disk.is_clean() && disk.root.is_empty();
            disk.source == Source::Static && disk.attached && is_new && !is_named(id)
        });
        let id = spare.filter(|_| machines.erasers.is_empty())?.0.clone();
        drop(machines);
        self.create_static_volume(&id).then_some(())
    }

    pub(super) fn patch_policy(&mut self) -> Option<()> {
        let volume =
            self.any(|volume: &Volume| volume.metadata.annotation(names::STANDS_IN_FOR).is_none())?;
        let policy = pick(&mut self.rng, &["Retain", "Retain", "Delete"]);
        self.send(Write::patch(
            &volume,
            json!({ "spec": { "persistentVolumeReclaimPolicy": policy } }),
        ))
    }

    pub(super) fn annotate_volume(&mut self) -> Option<()> {
        let name = pick(&mut self.rng, &[names::RECLAIM, names::UNDO_PERIOD]);
        self.annotate::<Volume>(name)
    }

    pub(super) fn annotate_class(&mut self) -> Option<()> {
        let name = pick(&mut self.rng, &[names::RECLAIM, names::UNDO_PERIOD]);
        self.annotate::<Class>(name)
    }

    pub(super) fn set_undo_period(&mut self) -> Option<()> {
        if self.rng.u8(..3) == 0 {
            self.annotate::<Volume>(names::UNDO_PERIOD)
        } else {
            self.annotate::<Class>(names::UNDO_PERIOD)
        }
    }

    fn annotate<T: Object + Clone>(&mut self, name: &str) -> Option<()> {
        let object = self.any(|_: &T| true)?;
        let values: &[_] = match name {
            names::RECLAIM => &["Recycle", "Recycle", "Delete", "Retain", "typo"],
            _ => &["0s", "20s", "60s", "60s", "forever", "typo"],
        };
        let value = Some(pick(&mut self.rng, values)).filter(|_| self.rng.u8(..5) > 1);
        self.send(Write::annotate(&object, name, value))
    }

    /// One of its two halves.
    pub(super) fn recreate_class(&mut self) -> Option<()> {
        let name = pick(&mut self.rng, self.scenario.classes);
        match self.server.get::<Class>(name).map(Write::delete) {
            Some(removal) => self.send(removal),
            None => self.create_class(name).then_some(()),
        }
    }

    pub(super) fn hold_what_is_being_erased(&mut self) -> Option<()> {
        let id = self.machines.lock().erasers.iter().find_map(Eraser::open_disk)?.clone();
        let volume = self.any(|volume: &Volume| disk_of(volume) == id)?;
        self.send(Write::annotate(&volume, names::UNDO_PERIOD, Some("60s")))
    }

    /// Holystone is upgraded at this moment, and finds a PV as the first release would have left it.
    pub(super) fn upgrade(&mut self) -> Option<()> {
        let volume = self.any(|volume: &Volume| volume.claim().is_some())?;
        let id = disk_of(&volume);
        // With no note of its disk, that release would erase another in its place.
        self.machines.lock().disks.get(&id).filter(|disk| disk.attached)?;
        let mut edit = VolumeEdit::of(&volume).forget(&[names::PROMISE, names::STORAGE]);
        if volume.metadata.label(names::NODE).is_some() {
            edit = edit.resume_policy();
        }
        self.send(edit.write()?)?;
        self.oracle.disk(&id).promise = Promise::unknown();
        self.crash_all(|process| process.actor.is_agent() || process.actor.is_controller());
        self.tally.count(Count::Upgrades);
        Some(())
    }

    /// As `kubectl replace` does, which drops the annotations.
    pub(super) fn replace_crd(&mut self) -> Option<()> {
        let definition: &Definition = self.server.get(LOCAL_DISKS)?;
        self.send(Write::patch(definition, json!({ "metadata": { "annotations": null } })))
    }
}

pub(super) fn is_left_by_tenant(volume: &Volume) -> bool {
    volume.release().is_some()
        && volume.claim().is_some_and(|claim| claim.namespace == TENANT_NAMESPACE)
        && volume.metadata.annotation(names::STANDS_IN_FOR).is_none()
}
