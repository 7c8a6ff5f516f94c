//! How far the emptying of one release by recycler pods has come. It lives in [`names::RECYCLING`] on the PV.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::kubernetes::{ClaimRef, Volume};
use crate::names;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Recycling {
    #[serde(rename = "volumeUID")]
    pub volume_uid: String,
    /// The claim that left the volume. During an attempt `claimRef` names the temporary one instead.
    pub claim: ClaimRef,
    /// The `holystone reclaim` requests that `setbacks` has been reset for.
    pub requests_seen: u32,
    pub setbacks: Setbacks,
    /// Whether any attempt may have destroyed data. Until then the claim can still be restored.
    pub touched: bool,
    pub erased: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<Attempt>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Setbacks {
    /// These count towards `--max-retries`.
    pub failures: u32,
    /// These only lengthen the back-off.
    pub refusals: u32,
    pub given_up: bool,
    #[serde(deserialize_with = "crate::time::optional")]
    pub retry_at: Option<Timestamp>,
    pub last_error: String,
}

/// One recycler pod with its temporary claim.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attempt {
    #[serde(deserialize_with = "crate::time::required")]
    pub started_at: Timestamp,
    /// When its container must be running.
    #[serde(deserialize_with = "crate::time::required")]
    pub start_by: Timestamp,
    /// How long its container may run.
    pub limit_seconds: u64,
    #[serde(rename = "claimUID")]
    pub claim_uid: Option<String>,
    #[serde(rename = "podUID")]
    pub pod_uid: Option<String>,
    pub node: Option<String>,
    pub pod_stopped: bool,
    pub verdict: Option<Verdict>,
}

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Verdict {
    Erased(Erasure),
    Failed {
        message: String,
        /// Another attempt would meet the same, or is not safe.
        lasting: bool,
        /// The eraser reported that it destroyed nothing.
        untouched: bool,
    },
    /// The API server would not create the pod or its claim.
    Refused(String),
    /// It was no longer wanted.
    Stopped(String),
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Erasure {
    pub identity: String,
    pub method: String,
    pub check: String,
    pub data_may_remain: bool,
    pub bytes: u64,
    pub files: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{} on PersistentVolume {volume} cannot be read ({cause}); remove it to start afresh, which forgets whether the data is partly erased",
    names::RECYCLING
)]
pub struct InvalidRecycling {
    volume: String,
    cause: String,
}

impl Recycling {
    /// The state of the release that the volume is in now. One left by an earlier release is ignored.
    pub fn stored(volume: &Volume) -> Result<Option<Self>, InvalidRecycling> {
        let Some(text) = volume.metadata.annotation(names::RECYCLING) else { return Ok(None) };
        let state: Self = serde_json::from_str(text).map_err(|error| InvalidRecycling {
            volume: volume.metadata.name.clone(),
            cause: error.to_string(),
        })?;
        let temporary = state.attempt.as_ref().and_then(|attempt| attempt.claim_uid.as_ref());
        let current = state.volume_uid == volume.metadata.uid
            && volume
                .claim()
                .is_some_and(|claim| &claim.uid == temporary.unwrap_or(&state.claim.uid));
        Ok(current.then_some(state))
    }
}

impl Attempt {
    /// Tells it from every other attempt on the volume.
    pub fn id(&self, volume: &Volume) -> String {
        names::digest(&[&volume.metadata.uid, &self.started_at.to_string()])
    }
}
