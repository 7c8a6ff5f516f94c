//! What a record says besides its [`RecordSpec`]: how far an erasure went, on which drive, and why.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ErasureRecord, Outcome, RecordSpec};
use crate::{Meta, Object, names};

/// What was done to the data, from least to most. It states a fact, and never that a standard is met.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
#[non_exhaustive]
pub enum Level {
    /// Nothing, signatures only, or a command whose effect is not known.
    None,
    /// Files were removed. Their blocks can be read from the raw device.
    Unlinked,
    /// It reads as zeros, perhaps only by a change of mapping.
    Unmapped,
    /// Every addressable block was written.
    Overwritten,
    /// It was encrypted from its first byte, and its key is gone.
    KeyDestroyed,
    /// The drive erased itself, and said that it succeeded.
    Sanitized,
}

/// The fields of a record's `spec` that are not in [`RecordSpec`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Details {
    /// What was done to the data.
    pub level: Option<Level>,
    /// The drive's model.
    pub model: Option<String>,
    /// The drive's serial number.
    pub serial: Option<String>,
    /// The version of Holystone that erased, or else of the one that wrote the record.
    pub tool_version: Option<String>,
    /// Released, Reclaim, DiskErase, NewDisk, DiskForget or Lost.
    pub cause: Option<String>,
    /// The Kubernetes user who ran the command.
    pub requested_by: Option<String>,
}

/// One erasure, or the reason that there was none.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct FullSpec {
    #[serde(flatten)]
    pub base: RecordSpec,
    #[serde(flatten)]
    pub details: Details,
}

/// An `ErasureRecord` with its [`Details`].
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct FullRecord {
    pub metadata: Meta,
    pub spec: FullSpec,
}

impl Object for FullRecord {
    const KIND: &'static crate::Kind = ErasureRecord::KIND;

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

impl FullSpec {
    pub fn new(base: RecordSpec, details: Details) -> Self {
        Self { base, details }
    }

    /// The level that it states, or else the least that its method can mean.
    pub fn level(&self) -> Level {
        let RecordSpec { outcome, data_may_remain, method, .. } = &self.base;
        if *outcome != Outcome::Erased || *data_may_remain == Some(true) {
            return Level::None;
        }
        self.details.level.unwrap_or(match method.as_deref().unwrap_or_default() {
            "remove" => Level::Unlinked,
            // `zero` also stands for the device's own command, which may only change a mapping.
            "zero" | "discard" => Level::Unmapped,
            method if method.starts_with("shred:") => Level::Overwritten,
            _ => Level::None,
        })
    }
}

/// The value of [`names::REQUESTED_BY`]. It names the claim, so that it means nothing for a later one's data.
pub fn request_note(claim_uid: &str, user: &str) -> String {
    format!("{claim_uid}/{user}")
}

/// Who asked for this claim's data to be erased. A disk that no claim has had goes by the empty UID.
pub fn requester(object: &Meta, claim_uid: &str) -> Option<String> {
    let (noted_uid, user) = object.annotation(names::REQUESTED_BY)?.split_once('/')?;
    (noted_uid == claim_uid).then(|| user.to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_old_record_has_the_least_level_that_its_method_can_mean() {
        for (outcome, method, level) in [
            ("Erased", "remove", Level::Unlinked),
            ("Erased", "zero", Level::Unmapped),
            ("Erased", "discard", Level::Unmapped),
            ("Erased", "shred:3", Level::Overwritten),
            ("Erased", "signatures", Level::None),
            ("Erased", "command", Level::None),
            ("Failed", "shred:3", Level::None),
        ] {
            let time = "2026-01-01T00:00:00Z";
            let spec = json!({ "outcome": outcome, "method": method, "startedAt": time, "finishedAt": time });
            assert_eq!(FullSpec::deserialize(spec).unwrap().level(), level, "{method}");
        }
    }
}
