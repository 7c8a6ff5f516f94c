//! Kubernetes' own controllers, as the steps that each could take next. They see the present, but act at any time.

mod binder;
mod collector;
mod jobs;
mod kubelet;
mod placement;
mod provisioner;
mod scheduler;

use holystone_api::kubernetes::{Claim, Pod, Volume};
use holystone_api::{Write, key};

pub use self::collector::remove_at_once;
pub use self::jobs::{CLEANER, is_stranded, place_of_job};
pub use self::kubelet::{RECYCLER, ended};
pub use self::placement::{Capacity, Driver, extents_of};
pub use self::provisioner::is_provisioned;
use crate::actor::Actor;
use crate::machines::{Container, Disk, Eraser, Machines};
use crate::server::ApiServer;

/// A write and an effect on a machine that happen as one.
pub struct Reaction {
    pub by: Actor,
    pub write: Option<Write>,
    pub effect: Option<Effect>,
}

pub enum Effect {
    StartContainers(Vec<Container>),
    StartEraser(Box<Eraser>),
    /// By the UID of their pod or Job.
    Stop(String),
    CreateDisk(Disk),
    DeleteDisk(String),
}

pub fn reactions(server: &ApiServer, machines: &Machines) -> Vec<Reaction> {
    let mut reactions = Vec::new();
    reactions.extend(binder::writes(server).map(|write| Reaction::write(Actor::Binder, write)));
    reactions.extend(
        scheduler::writes(server, machines).map(|write| Reaction::write(Actor::Scheduler, write)),
    );
    reactions
        .extend(collector::writes(server).map(|write| Reaction::write(Actor::Collector, write)));
    reactions.extend(kubelet::reactions(server, machines));
    reactions.extend(jobs::reactions(server, machines));
    reactions.extend(provisioner::reactions(server, machines));
    if !machines.stores.is_empty() {
        reactions.extend(placement::reactions(server));
    }
    reactions
}

impl Reaction {
    fn write(by: Actor, write: Write) -> Self {
        Self { by, write: Some(write), effect: None }
    }

    fn effect(by: Actor, effect: Effect) -> Self {
        Self { by, write: None, effect: Some(effect) }
    }

    fn with(self, effect: Effect) -> Self {
        Self { effect: Some(effect), ..self }
    }
}

impl ApiServer {
    /// The very claim that the volume refers to.
    pub fn claim_on(&self, volume: &Volume) -> Option<&Claim> {
        let reference = volume.claim()?;
        self.get(&reference.key()).filter(|claim: &&Claim| claim.metadata.uid == reference.uid)
    }

    /// `None` if one of them does not exist.
    pub fn claims_of(&self, pod: &Pod) -> Option<Vec<&Claim>> {
        pod.claim_names().map(|name| self.get(&key(&pod.metadata.namespace, name))).collect()
    }

    /// What the scheduler and the kubelet both ask for.
    fn usable_volumes(&self, pod: &Pod) -> Option<Vec<&Volume>> {
        let usable = |claim: &Claim| {
            let volume: &Volume = self.get(&claim.spec.volume_name)?;
            let is_bound =
                claim.status.phase == "Bound" && volume.claim()?.uid == claim.metadata.uid;
            (is_bound && !claim.metadata.is_terminating()).then_some(volume)
        };
        self.claims_of(pod)?.into_iter().map(usable).collect()
    }
}
