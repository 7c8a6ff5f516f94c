//! A release: one PV, left by one claim. Whatever is decided for it means nothing for the next.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::kubernetes::{Phase, Volume};
use crate::policy::UndoPeriod;
use crate::{Write, names};

/// The annotations that a PV loses before another claim can have it, whoever erased it.
#[doc(hidden)]
pub const OF_THE_LAST_CLAIM: &[&str] = &[
    names::RELEASE,
    names::RECYCLING,
    names::SAVED_CLAIM,
    names::PROMISE,
    names::REQUESTED_BY,
    names::RESTORED_TO,
    names::SWAP,
    names::LONGEST_GRACE,
    names::BOUND_BY_CONTROLLER,
];

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct Release {
    #[serde(rename = "volumeUID")]
    pub volume_uid: String,
    #[serde(rename = "claimUID")]
    pub claim_uid: String,
}

/// What the volume's owner, `restore` and `reclaim` tell each other, in [`names::RELEASE`] on the PV.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseState {
    #[serde(flatten)]
    pub release: Release,
    #[serde(deserialize_with = "crate::time::required")]
    pub released_at: Timestamp,
    /// The intent to destroy. It is written before anything is, under the same guard that `restore` writes under,
    /// so exactly one of the two wins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "crate::time::optional")]
    pub erase_started_at: Option<Timestamp>,
    /// How often an admin ran `holystone reclaim`. Once ends the hold; each further time retries a failure.
    #[serde(default)]
    pub reclaim_requests: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{} on PersistentVolume {volume} cannot be read ({cause}); remove it to start this release afresh, which forgets whether the data is partly erased",
    names::RELEASE
)]
pub struct InvalidReleaseState {
    volume: String,
    cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Over,
    Until(Timestamp),
    Forever,
}

impl Volume {
    /// The current release, by the phase. The phase can lag: read the claim live before destroying anything.
    pub fn release(&self) -> Option<Release> {
        let claim = self
            .claim()
            .filter(|_| matches!(self.status.phase, Phase::Released | Phase::Failed))?;
        Some(Release { volume_uid: self.metadata.uid.clone(), claim_uid: claim.uid.clone() })
    }
}

impl ReleaseState {
    /// The state written for the claim that the volume refers to now. One left by an earlier release is ignored.
    pub fn stored(volume: &Volume) -> Result<Option<Self>, InvalidReleaseState> {
        Self::stored_for(volume, volume.claim().map_or("", |claim| &claim.uid))
    }

    pub(crate) fn stored_for(
        volume: &Volume,
        claim_uid: &str,
    ) -> Result<Option<Self>, InvalidReleaseState> {
        let Some(text) = volume.metadata.annotation(names::RELEASE) else { return Ok(None) };
        let state: Self = serde_json::from_str(text).map_err(|error| InvalidReleaseState {
            volume: volume.metadata.name.clone(),
            cause: error.to_string(),
        })?;
        let current =
            state.release.volume_uid == volume.metadata.uid && state.release.claim_uid == claim_uid;
        Ok(current.then_some(state))
    }

    /// The stored state, or that of a release that is seen for the first time; `None` if the volume is not released.
    pub fn of(volume: &Volume, now: Timestamp) -> Result<Option<Self>, InvalidReleaseState> {
        let Some(release) = volume.release() else { return Ok(None) };
        // Counted from now, not from the phase's timestamp: after an outage a hold is longer, never shorter.
        let fresh = Self { release, released_at: now, erase_started_at: None, reclaim_requests: 0 };
        Ok(Some(Self::stored(volume)?.unwrap_or(fresh)))
    }

    #[deprecated = "use fate::fate"]
    pub fn hold(&self, period: Option<UndoPeriod>, now: Timestamp) -> Hold {
        match period
            .filter(|_| self.reclaim_requests == 0)
            .map(|period| period.end(self.released_at))
        {
            Some(None) => Hold::Forever,
            Some(Some(end)) if now < end => Hold::Until(end),
            _ => Hold::Over,
        }
    }

    pub fn to_annotation(&self) -> String {
        serde_json::json!(self).to_string()
    }

    pub fn store(&self, volume: &Volume) -> Write {
        Write::annotate(volume, names::RELEASE, Some(&self.to_annotation()))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    const STORED: &str = r#"{"volumeUID":"v1","claimUID":"c1","releasedAt":"2026-01-01T00:00:00Z","eraseStartedAt":"2026-01-01T01:00:00Z"}"#;

    fn released(volume_uid: &str, claim_uid: &str, annotation: &str) -> Volume {
        serde_json::from_value(json!({
            "metadata": { "name": "pv", "uid": volume_uid, "annotations": { names::RELEASE: annotation } },
            "spec": { "claimRef": { "uid": claim_uid } },
            "status": { "phase": "Released" },
        }))
        .unwrap()
    }

    fn at(time: &str) -> Timestamp {
        format!("2026-01-01T{time}:00Z").parse().unwrap()
    }

    #[test]
    fn state_belongs_to_one_volume_and_one_claim() {
        let intent =
            |volume| ReleaseState::of(&volume, at("09:00")).unwrap().unwrap().erase_started_at;
        assert_eq!(intent(released("v1", "c1", STORED)), Some(at("01:00")));
        assert_eq!(intent(released("v1", "c2", STORED)), None);
        assert_eq!(intent(released("v2", "c1", STORED)), None);
    }

    #[test]
    fn unreadable_state_is_an_error_not_a_fresh_start() {
        assert!(ReleaseState::of(&released("v1", "c1", "{"), at("09:00")).is_err());
    }

    #[test]
    #[allow(deprecated)]
    fn a_hold_ends_with_its_period_or_on_request() {
        let mut state = ReleaseState::stored(&released("v1", "c1", STORED)).unwrap().unwrap();
        let hour = Some(UndoPeriod::For(Duration::from_secs(3600)));
        assert_eq!(state.hold(hour, at("00:59")), Hold::Until(at("01:00")));
        assert_eq!(state.hold(hour, at("01:00")), Hold::Over);
        assert_eq!(state.hold(Some(UndoPeriod::Forever), at("23:00")), Hold::Forever);
        state.reclaim_requests = 1;
        assert_eq!(state.hold(Some(UndoPeriod::Forever), at("00:01")), Hold::Over);
    }
}
