//! Which deleted claims can be brought back.

use anyhow::Result;
use holystone_api::kubernetes::{Claim, ClaimRef, Class, Volume};
use holystone_api::owner::{Owner, Ownership, owner};
use holystone_api::policy::Reclaim;
use holystone_api::recycling::Recycling;
use holystone_api::release::{Hold, ReleaseState};
use holystone_api::saved::SavedClaim;
use holystone_api::{Object, names};
use holystone_runtime::{Client, Query};
use jiff::Timestamp;

use super::Person;
use crate::reclaim::claims;

pub struct Catalogue {
    volumes: Vec<Volume>,
    classes: Vec<Class>,
    read_at: Timestamp,
}

/// A release, seen as a claim that may come back.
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
        Ok(Self { volumes: volumes.objects, classes, read_at: client.clock.now() })
    }

    pub fn class_of(&self, volume: &Volume) -> Option<&Class> {
        self.classes.iter().find(|class| class.name() == volume.spec.storage_class_name)
    }

    pub fn volume_of(&self, claim: &Claim) -> Option<&Volume> {
        self.volumes.iter().find(|volume| claims::has(claim, volume))
    }

    pub fn candidates(&self, namespace: Option<&str>) -> impl Iterator<Item = Candidate> {
        let now = self.read_at;
        let all = self
            .volumes
            .iter()
            .filter_map(move |volume| Candidate::of(volume, self.class_of(volume), now));
        all.filter(move |candidate| {
            namespace.is_none_or(|namespace| namespace == candidate.claim.namespace)
        })
    }
}

impl Candidate {
    /// `None` if the volume is not released.
    pub fn of(volume: &Volume, class: Option<&Class>, now: Timestamp) -> Option<Self> {
        let erasing = Recycling::stored(volume).ok().flatten().map(|state| state.claim);
        let claim = erasing.or_else(|| volume.release().and(volume.claim().cloned()))?;
        Some(Self::left_by(claim, volume, class, now))
    }

    /// Whatever the phase says.
    pub fn left_by(
        claim: ClaimRef,
        volume: &Volume,
        class: Option<&Class>,
        now: Timestamp,
    ) -> Self {
        let stored = ReleaseState::stored(volume).ok().flatten();
        Self {
            saved: SavedClaim::stored(volume, &claim.uid),
            released_at: stored
                .map(|state| state.released_at)
                .or(volume.status.last_phase_transition_time),
            keep: keep(volume, &claim, class, now),
            volume: volume.clone(),
            claim,
        }
    }

    pub fn describe(&self) -> String {
        let released =
            self.released_at.map(|time| format!(" (released {time:.0})")).unwrap_or_default();
        format!("{}{released}", self.volume.name())
    }
}

fn keep(
    volume: &Volume,
    claim: &ClaimRef,
    class: Option<&Class>,
    now: Timestamp,
) -> Result<Keep, String> {
    let release = ReleaseState::stored(volume).map_err(|error| error.to_string())?;
    let recycling = Recycling::stored(volume).map_err(|error| error.to_string())?;
    let marked = [names::HANDED_BACK, names::STANDS_IN_FOR]
        .iter()
        .any(|mark| volume.metadata.annotation(mark).is_some());
    // The binder deletes a static hostPath volume itself.
    let binder_deletes =
        volume.spec.host_path.is_some() && volume.spec.reclaim_policy == Reclaim::Delete;
    if volume.is_destroyed_by_others() || binder_deletes || (marked && volume.is_out_of_reach()) {
        return Err(
            "its provisioner or the stock recycler has been told to destroy the data".into()
        );
    }
    if recycling.is_some_and(|state| state.attempt.is_some() || state.touched)
        || release.as_ref().is_some_and(|state| state.erase_started_at.is_some())
    {
        return Err("its undo period is over, and erasing has begun".into());
    }
    if volume.claim() != Some(claim) {
        return Err("it no longer holds that claim's data".into());
    }
    let ownership = owner(volume, class);
    Ok(match ReleaseState::of(volume, now).ok().flatten() {
        Some(state) if is_reclaimed(volume, &ownership) => Keep::Held(ownership.hold(&state, now)),
        _ => Keep::Retained,
    })
}

/// Whether Holystone holds its releases and then destroys their data, rather than leaving them alone.
pub(super) fn is_reclaimed(volume: &Volume, ownership: &Ownership) -> bool {
    let opt_in = ownership.policy.as_ref().ok().and_then(|policy| policy.opt_in);
    let agent_erases = ownership.owner == Owner::Agent
        && opt_in.unwrap_or(volume.spec.reclaim_policy) != Reclaim::Retain
        && volume.metadata.annotation(names::ABANDONED).is_none();
    ownership.is_reclaimed() || agent_erases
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
}
