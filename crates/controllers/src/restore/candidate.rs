//! Which deleted claims can be brought back.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Result, bail};
use holystone_api::disk::{LocalDisk, State};
use holystone_api::fate::{Facts, Fate, Keeping, forecast};
use holystone_api::kubernetes::{Claim, ClaimRef, Class, Node, Phase, Volume};
use holystone_api::recycling::Recycling;
use holystone_api::release::{Hold, ReleaseState};
use holystone_api::saved::SavedClaim;
use holystone_api::{Object, names};
use holystone_runtime::{Client, Error, Query, Reader};
use jiff::Timestamp;

use super::{Person, SwapNote};
use crate::reclaim::claims;
use crate::recovery::backs;

pub struct Catalogue {
    volumes: Vec<Volume>,
    classes: Vec<Class>,
    /// By the name of their PV. A restore can do without them, but a swap cannot.
    disks: Result<HashMap<String, Vec<Arc<LocalDisk>>>, Error>,
    read_at: Timestamp,
    since: Option<Timestamp>,
    only: Option<BTreeSet<String>>,
}

/// A released volume whose claim might be restored.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub volume: Volume,
    pub claim: ClaimRef,
    pub saved: Option<SavedClaim>,
    pub released_at: Option<Timestamp>,
    /// How long its data is kept, or why it is too late.
    pub keep: Result<Keep, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Retained,
    Held(Hold),
}

impl Catalogue {
    pub async fn read(client: &Client, person: &dyn Person) -> Result<Self> {
        let everything = Query::default();
        let (volumes, classes) =
            tokio::try_join!(client.list_known(&everything), client.list(&everything))?;
        volumes.unknown.iter().for_each(|error| person.warn(&format!("warning: {error}")));
        let mut disks = Ok(HashMap::new());
        if volumes.objects.iter().any(Volume::is_agents) {
            disks = disks_by_volume(client).await.inspect_err(|error| {
                person.warn(&format!("warning: a disk may be erased sooner than shown: {error}"))
            });
        }
        Ok(Self {
            volumes: volumes.objects,
            classes,
            disks,
            read_at: client.clock.now(),
            since: None,
            only: None,
        })
    }

    /// Leaves out the claims that are not known to have been deleted at this time or later.
    pub fn since(self, since: Option<Timestamp>) -> Self {
        Self { since, ..self }
    }

    /// Leaves out the claims of other volumes than these.
    pub fn only(self, volumes: BTreeSet<String>) -> Self {
        Self { only: Some(volumes), ..self }
    }

    /// The namespace's unfinished swap.
    pub(crate) fn swap_in(&self, namespace: &str) -> Result<Option<SwapNote>> {
        Ok(SwapNote::in_namespace(&self.volumes, namespace)?.into_iter().next())
    }

    pub fn class_of(&self, volume: &Volume) -> Option<&Class> {
        self.class(&volume.spec.storage_class_name)
    }

    pub(crate) fn class(&self, name: &str) -> Option<&Class> {
        self.classes.iter().find(|class| class.name() == name)
    }

    /// Without its disk, if that is not known.
    pub(super) fn facts<'a>(&'a self, volume: &'a Volume) -> Facts<'a> {
        Facts::new(volume, self.class_of(volume)).with_disk(self.disk_of(volume).ok().flatten())
    }

    /// Fails for an agent's volume if the `LocalDisk`s could not be listed.
    pub(super) fn disk_of(&self, volume: &Volume) -> Result<Option<&LocalDisk>> {
        match &self.disks {
            Ok(disks) => {
                let mut named = disks.get(volume.name()).into_iter().flatten().map(Arc::as_ref);
                Ok(named.find(|disk| backs(disk, volume)))
            }
            Err(error) if volume.is_agents() => {
                bail!(
                    "the disk of {} may be missing, or about to be erased: {error}",
                    volume.name()
                )
            }
            Err(_) => Ok(None),
        }
    }

    /// A volume of an earlier claim than `present`, which the binder has not marked Released yet.
    pub(crate) fn about_to_be_released(
        &self,
        namespace: &str,
        name: &str,
        present: Option<&Claim>,
    ) -> Option<&Volume> {
        self.volumes.iter().filter(|volume| volume.status.phase == Phase::Bound).find(|volume| {
            volume.claim().is_some_and(|bound| {
                bound.namespace == namespace
                    && bound.name == name
                    && present.is_none_or(|claim| claim.metadata.uid != bound.uid)
            })
        })
    }

    /// Whether its node is gone, or its disk missing.
    pub(crate) fn is_lost(&self, volume: &Volume, nodes: &[Node]) -> Result<bool> {
        let has_no_node = (volume.required_nodes())
            .is_some_and(|selector| nodes.iter().all(|node| selector.admits(node) == Some(false)));
        Ok(has_no_node || self.disk_of(volume)?.is_some_and(|it| it.status.state == State::Missing))
    }

    pub fn volume_of(&self, claim: &Claim) -> Option<&Volume> {
        self.volumes.iter().find(|volume| claims::has(claim, volume))
    }

    pub fn candidates(&self, namespace: Option<&str>) -> impl Iterator<Item = Candidate> {
        self.candidates_of(move |claim| namespace.is_none_or(|it| it == claim.namespace))
    }

    pub(super) fn candidates_of(
        &self,
        is_wanted: impl Fn(&ClaimRef) -> bool,
    ) -> impl Iterator<Item = Candidate> {
        let all = self.volumes.iter().filter_map(move |volume| {
            let claim = left_claim(volume).filter(&is_wanted)?;
            Some(Candidate::new(claim, volume, &self.facts(volume), self.read_at))
        });
        all.filter(move |candidate| {
            candidate.released_at >= self.since
                && self.only.as_ref().is_none_or(|only| only.contains(candidate.volume.name()))
        })
    }
}

impl Candidate {
    /// `None` if the volume is not released.
    pub fn of(volume: &Volume, class: Option<&Class>, now: Timestamp) -> Option<Self> {
        Some(Self::left_by(left_claim(volume)?, volume, class, now))
    }

    /// Whatever the phase says.
    pub fn left_by(
        claim: ClaimRef,
        volume: &Volume,
        class: Option<&Class>,
        now: Timestamp,
    ) -> Self {
        Self::new(claim, volume, &Facts::new(volume, class), now)
    }

    fn new(claim: ClaimRef, volume: &Volume, facts: &Facts, now: Timestamp) -> Self {
        let stored = ReleaseState::stored(volume).ok().flatten();
        Self {
            saved: SavedClaim::stored(volume, &claim.uid),
            released_at: stored
                .map(|state| state.released_at)
                .or(volume.status.last_phase_transition_time),
            keep: keep(volume, &claim, forecast(facts, None, now)),
            volume: volume.clone(),
            claim,
        }
    }

    pub(super) fn restorable(self) -> Result<Self> {
        if let Err(cause) = &self.keep {
            bail!(
                "claim {} cannot be restored from {}: {cause}",
                self.claim.key(),
                self.volume.name()
            );
        }
        Ok(self)
    }

    /// Whether recovery or `holystone replace` deleted its claim.
    pub(super) fn was_given_up(&self) -> bool {
        let meta = &self.volume.metadata;
        // An approval names its claims by UID, and can be left from an earlier one.
        meta.annotation(names::ABANDONED).is_some()
            || meta
                .annotation(names::REPLACEMENT_APPROVED)
                .is_some_and(|it| it.contains(&self.claim.uid))
    }

    pub(super) fn was_swapped_out(&self) -> bool {
        self.volume.metadata.annotation(names::SWAPPED_OUT) == Some(&self.claim.uid)
    }

    pub fn describe(&self) -> String {
        let released =
            self.released_at.map(|time| format!(" (released {time:.0})")).unwrap_or_default();
        format!("{}{released}", self.volume.name())
    }
}

async fn disks_by_volume(client: &Client) -> Result<HashMap<String, Vec<Arc<LocalDisk>>>, Error> {
    let mut disks = HashMap::<_, Vec<_>>::new();
    for disk in Reader::live(client).list_if_installed::<LocalDisk>(&Query::default()).await? {
        disks
            .entry(disk.status.persistent_volume.clone().unwrap_or_default())
            .or_default()
            .push(disk);
    }
    Ok(disks)
}

fn left_claim(volume: &Volume) -> Option<ClaimRef> {
    let erasing = Recycling::stored(volume).ok().flatten().map(|state| state.claim);
    // A move makes its claim again itself.
    let is_moving = volume.metadata.annotation(names::MOVING).is_some();
    erasing.or_else(|| volume.release().and(volume.claim().cloned())).filter(|_| !is_moving)
}

fn keep(volume: &Volume, claim: &ClaimRef, fate: Fate) -> Result<Keep, String> {
    let release = ReleaseState::stored(volume).map_err(|error| error.to_string())?;
    let recycling = Recycling::stored(volume).map_err(|error| error.to_string())?;
    let keep = match fate {
        Fate::LeftToOthers { .. } => {
            return Err(
                "its provisioner or the stock recycler has been told to destroy the data".into()
            );
        }
        Fate::Keep(_) => Keep::Retained,
        Fate::Hold { until: Some(end), .. } => Keep::Held(Hold::Until(end)),
        Fate::Hold { until: None, .. } | Fate::Unclear(_) => Keep::Held(Hold::Forever),
        _ => Keep::Held(Hold::Over),
    };
    if recycling.is_some_and(|state| state.attempt.is_some() || state.touched)
        || release.is_some_and(|state| state.erase_started_at.is_some())
    {
        let why = match fate {
            Fate::Keep(Keeping::Quarantined) => {
                "its disk has been erased or reused since the backup of etcd"
            }
            _ => "its undo period is over, and erasing has begun",
        };
        return Err(why.into());
    }
    if volume.claim() != Some(claim) {
        return Err("it no longer holds that claim's data".into());
    }
    Ok(keep)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const RELEASE: &str =
        r#"{"volumeUID":"v1","claimUID":"c1","releasedAt":"2026-01-01T00:00:00Z""#;

    fn keep(native: &str, annotations: Value) -> Result<Keep, String> {
        let volume = serde_json::from_value(json!({
            "metadata": { "name": "pv", "uid": "v1", "annotations": annotations },
            "spec": { "csi": {}, "persistentVolumeReclaimPolicy": native, "claimRef": { "uid": "c1" } },
            "status": { "phase": "Released" },
        }));
        Candidate::of(&volume.unwrap(), None, "2026-01-01T00:30:00Z".parse().unwrap()).unwrap().keep
    }

    #[test]
    fn held_and_retained_volumes_can_be_restored() {
        assert_eq!(keep("Retain", json!({})), Ok(Keep::Retained));
        let held = json!({ names::RECLAIM: "Recycle", names::UNDO_PERIOD: "1h", names::RELEASE: format!("{RELEASE}}}") });
        assert_eq!(
            keep("Retain", held),
            Ok(Keep::Held(Hold::Until("2026-01-01T01:00:00Z".parse().unwrap())))
        );
    }

    #[test]
    fn a_hold_is_listed_with_the_end_that_was_promised() {
        let promised = json!({
            names::SUSPENDED_POLICY: r#"{"policy":"Delete"}"#,
            names::PROMISE: r#"{"claimUID":"c1","undoPeriod":"2h"}"#,
            names::RELEASE: format!("{RELEASE}}}"),
        });
        let end = "2026-01-01T02:00:00Z".parse().unwrap();
        assert_eq!(keep("Retain", promised), Ok(Keep::Held(Hold::Until(end))));
        // Its provisioner knows nothing of the annotation.
        assert!(keep("Delete", json!({ names::RECLAIM: "Retain" })).is_err());
    }

    #[test]
    fn a_volume_that_anyone_may_have_begun_to_destroy_cannot() {
        let begun = format!(r#"{RELEASE},"eraseStartedAt":"2026-01-01T00:10:00Z"}}"#);
        assert!(
            keep("Retain", json!({ names::RELEASE: begun }))
                .unwrap_err()
                .contains("erasing has begun")
        );
        assert!(keep("Retain", json!({ names::RELEASE: "{" })).is_err());
        assert!(keep("Retain", json!({ names::HANDED_BACK: "c1" })).is_err());
        assert!(keep("Delete", json!({})).unwrap_err().contains("its provisioner"));
    }

    #[test]
    fn a_disk_that_could_not_be_listed_is_not_taken_to_be_there() {
        let catalogue = Catalogue {
            volumes: Vec::new(),
            classes: Vec::new(),
            disks: Err(Error::Config("no answer".into())),
            read_at: Timestamp::MIN,
            since: None,
            only: None,
        };
        let is_lost = |labels: Value| {
            let volume = serde_json::from_value(json!({ "metadata": { "labels": labels } }));
            catalogue.is_lost(&volume.unwrap(), &[]).ok()
        };
        assert_eq!(is_lost(json!({ names::NODE: "n1" })), None);
        assert_eq!(is_lost(json!({})), Some(false));
    }
}
