//! Which disks or volumes `disk`, `reclaim` and `restore` are meant for.

mod labels;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use holystone_api::disk::{LocalDisk, State};
use holystone_api::fate::{Fate, Keeping};
use holystone_api::kubernetes::Volume;
use holystone_api::saved::SavedClaim;
use holystone_api::{Labels, Object};
use holystone_runtime::Client;

pub use self::labels::LabelSelector;
use crate::Person;
use crate::why::{Gatherer, World};

pub enum Targets {
    Named(Vec<String>),
    Matching(Choice),
}

/// All that is given must match.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub labels: Option<LabelSelector>,
    pub node: Option<String>,
    pub class: Option<String>,
    pub state: Option<State>,
}

impl Targets {
    pub fn one(name: &str) -> Self {
        Self::Named(vec![name.to_owned()])
    }
}

impl Choice {
    /// By their own labels and their PVs'.
    pub(crate) async fn disks(
        &self,
        client: &Client,
        person: &dyn Person,
    ) -> Result<Vec<LocalDisk>> {
        let world = read(client, LocalDisk::KIND.name, person).await?;
        let mut chosen = Vec::new();
        for disk in world.disks.all() {
            let mut labels = vec![&disk.metadata.labels];
            labels.extend(world.volume_of(disk).map(|volume| &volume.metadata.labels));
            if self.admits(
                &labels,
                Some(&disk.spec.node),
                &disk.spec.storage_class,
                disk.status.state,
            ) {
                chosen.push(disk.clone());
            }
        }
        ensure!(!chosen.is_empty(), "no disk matches; `kubectl get localdisks` lists them");
        Ok(chosen)
    }

    /// The names of released PVs. Tenants write a claim's labels, so those count only where nothing is destroyed.
    pub async fn released_volumes(
        &self,
        client: &Client,
        with_claims_labels: bool,
        person: &dyn Person,
    ) -> Result<BTreeSet<String>> {
        let world = read(client, Volume::KIND.name, person).await?;
        let mut chosen = BTreeSet::new();
        for volume in world.volumes.all() {
            let Some(release) = volume.release() else { continue };
            let saved =
                SavedClaim::stored(volume, &release.claim_uid).filter(|_| with_claims_labels);
            let mut labels = vec![&volume.metadata.labels];
            labels.extend(saved.as_ref().map(|saved| &saved.labels));
            let state = match world.fate(volume) {
                Some(Fate::Hold { .. }) => State::Held,
                Some(Fate::Keep(Keeping::Quarantined)) => State::Quarantined,
                Some(Fate::Keep(_)) => State::Retained,
                _ => State::Released,
            };
            if self.admits(
                &labels,
                world.node_name(volume).as_ref(),
                &volume.spec.storage_class_name,
                state,
            ) {
                chosen.insert(volume.name().to_owned());
            }
        }
        Ok(chosen)
    }

    fn admits(&self, labels: &[&Labels], node: Option<&String>, class: &str, state: State) -> bool {
        self.labels.as_ref().is_none_or(|selector| selector.matches(labels))
            && self.node.as_ref().is_none_or(|wanted| Some(wanted) == node)
            && self.class.as_ref().is_none_or(|wanted| wanted == class)
            && self.state.is_none_or(|wanted| wanted == state)
    }
}

async fn read(client: &Client, kind: &str, person: &dyn Person) -> Result<World> {
    // A selector such as `!keep` must not match because the labels could not be read.
    let required = [kind, Volume::KIND.name];
    let world = Gatherer::start(client, &required).await?.world;
    for gap in &world.gaps {
        person.warn(&format!("warning: not everything was seen: {gap}"));
    }
    Ok(world)
}
