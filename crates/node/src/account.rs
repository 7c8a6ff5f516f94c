//! All that an eraser says of one erasure. `holystone erase` writes this as JSON.

use holystone_api::record::Level;
use holystone_erase::{Control, Drive, Finished, Outcome, Reach};
use serde::{Deserialize, Serialize};

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Account {
    #[serde(flatten)]
    pub outcome: Outcome,
    #[serde(flatten)]
    pub stated: Stated,
}

/// What an eraser states beyond its [`Outcome`]. That of the first release states nothing.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stated {
    /// Takes the place of the report's `action`.
    pub method: Option<String>,
    /// Without it, a record has the least that the method can mean.
    pub level: Option<Level>,
    pub model: Option<String>,
    pub serial: Option<String>,
    pub tool_version: Option<String>,
}

impl Account {
    /// Sums up a call of the eraser that was given `control`.
    pub fn new(result: holystone_erase::Result<Finished>, drive: Drive, control: &Control) -> Self {
        let finished = result.as_ref().ok();
        let stated = Stated {
            method: finished.map(|finished| finished.method.clone()),
            level: finished.map(|finished| level_of(finished.reach)),
            model: drive.model,
            serial: drive.serial,
            tool_version: Some(VERSION.into()),
        };
        Self { outcome: Outcome::new(&result.map(|finished| finished.report), control), stated }
    }

    pub fn to_termination_message(&self) -> String {
        self.outcome.to_termination_message_with(&self.stated)
    }
}

impl From<Outcome> for Account {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, stated: Stated::default() }
    }
}

fn level_of(reach: Reach) -> Level {
    match reach {
        Reach::Unlinked => Level::Unlinked,
        Reach::Unmapped => Level::Unmapped,
        Reach::Overwritten => Level::Overwritten,
        Reach::Sanitized => Level::Sanitized,
        _ => Level::None,
    }
}
