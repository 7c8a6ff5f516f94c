//! An admin's edits and commands. The commands are the writes that they come down to.

use holystone_api::crd::{Definition, LOCAL_DISKS};
use holystone_api::disk::{DecidedAction, Decision, LocalDisk, State};
use holystone_api::kubernetes::{Claim, Class, Volume};
use holystone_api::recycling::Recycling;
use holystone_api::release::ReleaseState;
use holystone_api::{Object, Write, key, names};
use holystone_runtime::Clock;
use serde_json::json;

use crate::actor::Actor;
use crate::machines::{Source, disk_of};
use crate::scenario::{self, TENANT_NAMESPACE, pick};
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

    pub(super) fn clear_claim_ref(&mut self) -> Option<()> {
        let volume = self.any(is_left_by_tenant)?;
        self.send(Write::patch(&volume, json!({ "spec": { "claimRef": null } })))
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
        let spare = machines
            .disks
            .iter()
            .find(|(id, disk)| disk.source == Source::Static && disk.is_clean() && !is_named(id));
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
        self.annotate::<Volume>()
    }

    pub(super) fn annotate_class(&mut self) -> Option<()> {
        self.annotate::<Class>()
    }

    fn annotate<T: Object + Clone>(&mut self) -> Option<()> {
        let object = self.any(|_: &T| true)?;
        let (name, values) = match self.rng.bool() {
            true => (
                names::RECLAIM,
                [
                    None,
                    None,
                    Some("Recycle"),
                    Some("Recycle"),
                    Some("Delete"),
                    Some("Retain"),
                    Some("typo"),
                ],
            ),
            false => (
                names::UNDO_PERIOD,
                [None, None, Some("20s"), Some("60s"), Some("60s"), Some("forever"), Some("typo")],
            ),
        };
        let value = pick(&mut self.rng, &values);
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

    /// `holystone reclaim`. After a recycler pod has vanished, the admin first makes sure that it does not run.
    pub(super) fn reclaim(&mut self) -> Option<()> {
        let is_idle = |volume: &Volume| {
            Recycling::stored(volume).is_ok_and(|it| it.is_none_or(|it| it.attempt.is_none()))
        };
        let volume = self.any(|volume: &Volume| is_left_by_tenant(volume) && is_idle(volume))?;
        if self.server.claim_on(&volume).is_some() || !self.machines.lock().erasers.is_empty() {
            return None;
        }
        let mut state = ReleaseState::of(&volume, self.clock.now()).ok()??;
        state.reclaim_requests += 1;
        self.oracle.holds_ended.insert(state.release.claim_uid.clone());
        self.oracle.disk(&disk_of(&volume)).is_edited = true;
        self.send(state.store(&volume))
    }

    /// `holystone disk erase` or `adopt`.
    pub(super) fn decide_on_disk(&mut self) -> Option<()> {
        let disk = self.any(|disk: &LocalDisk| {
            matches!(disk.status.state, State::Held | State::Retained | State::Quarantined)
        })?;
        let action =
            if self.rng.u8(..3) == 0 { DecidedAction::Adopt } else { DecidedAction::Erase };
        let writers: Vec<_> =
            self.machines.lock().disks.get(&disk.spec.identity.id)?.writers().cloned().collect();
        let claim_uid = disk.status.claim.clone().unwrap_or_default().uid;
        let decided_on = match action {
            DecidedAction::Adopt => &mut self.oracle.shared,
            DecidedAction::Erase => &mut self.oracle.given_up,
        };
        decided_on.extend(writers.into_iter().chain([claim_uid.clone()]));
        let decision = Decision { action, claim_uid, reserve_for: None };
        self.send(Write::patch(&disk, json!({ "spec": { "decision": decision } })))
    }

    pub(super) fn cordon(&mut self) -> Option<()> {
        let disk = self.any(|_: &LocalDisk| true)?;
        self.send(Write::patch(&disk, json!({ "spec": { "cordoned": !disk.spec.cordoned } })))
    }

    pub(super) fn pause_or_resume(&mut self) -> Option<()> {
        self.set_paused(!self.is_paused())
    }

    pub(super) fn set_paused(&mut self, paused: bool) -> Option<()> {
        let definition: &Definition = self.server.get(LOCAL_DISKS)?;
        self.send(Write::annotate(definition, names::PAUSED, paused.then_some("by the user")))
    }

    pub fn is_paused(&self) -> bool {
        self.server
            .get(LOCAL_DISKS)
            .is_some_and(|it: &Definition| it.metadata.annotation(names::PAUSED).is_some())
    }
}

fn is_left_by_tenant(volume: &Volume) -> bool {
    volume.release().is_some()
        && volume.claim().is_some_and(|claim| claim.namespace == TENANT_NAMESPACE)
        && volume.metadata.annotation(names::STANDS_IN_FOR).is_none()
}
