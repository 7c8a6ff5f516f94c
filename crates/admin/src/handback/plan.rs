//! What `handback` has still to do, with no I/O. After any part of it, planning again gives the rest.

use std::collections::HashSet;

use holystone_api::Write;
use jiff::Timestamp;

use super::view::View;
use super::{blockers, disks, leftovers, local_path, other_volumes, pools};

/// A stage starts only when all of the one before has succeeded.
#[derive(Debug, Default)]
pub struct Plan {
    /// What has to stop first.
    pub blockers: Vec<String>,
    /// What must be created or deleted before a PV is given to its provisioner.
    pub preparations: Vec<Step>,
    pub volumes: Vec<Step>,
    /// Finalizers and LocalDisks, which must stay until their PV is safe.
    pub leftovers: Vec<Step>,
}

/// The change to one object.
#[derive(Debug)]
pub struct Step {
    pub effect: String,
    pub writes: Vec<Write>,
}

pub fn plan(view: &View, now: Timestamp) -> Plan {
    let mut plan = Plan {
        blockers: [
            blockers::running_pods(view),
            blockers::unfinished_swaps(view),
            blockers::unfinished_moves(view),
        ]
        .concat(),
        ..Plan::default()
    };
    let published = disks::published(view);
    disks::hand_back(view, &published, now, &mut plan);
    pools::leave(view, &mut plan);
    local_path::hand_back(view, now, &mut plan);
    leftovers::cleanup_jobs(view, &published, &mut plan);
    leftovers::claim_finalizers(view, &published, &mut plan);
    let volumes: Vec<_> = match view.only_node {
        // The controller goes on looking after the rest.
        Some(_) => {
            published.iter().map(|it| it.volume).filter(|it| view.awaits_saving(it)).collect()
        }
        None => view.volumes.iter().map(|volume| &**volume).collect(),
    };
    let others =
        volumes.into_iter().filter(|volume| !disks::is_agents(volume) && !volume.is_local_path());
    plan.volumes.extend(others.filter_map(|volume| other_volumes::step(view, volume, now)));
    if view.only_node.is_none() {
        leftovers::of_the_controller(view, &mut plan);
    }
    plan
}

impl Plan {
    pub fn stages(&self) -> [&[Step]; 3] {
        [&self.preparations, &self.volumes, &self.leftovers]
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.stages().into_iter().flatten()
    }

    pub fn steps_not_in(&self, earlier: &Self) -> impl Iterator<Item = &Step> {
        let summary = |step: &Step| (step.subject(), step.effect.clone());
        let known: HashSet<_> = earlier.steps().map(summary).collect();
        self.steps().filter(move |step| !known.contains(&summary(step)))
    }
}

impl Step {
    pub fn new(write: Write, effect: impl Into<String>) -> Self {
        Self { effect: effect.into(), writes: vec![write] }
    }

    pub fn subject(&self) -> String {
        self.writes.first().map(|write| write.target.to_string()).unwrap_or_default()
    }
}
