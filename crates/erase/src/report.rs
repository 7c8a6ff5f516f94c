//! What an erasure did, in a form that can be stored and passed between processes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Control, Error, ErrorKind, Identity, Result, Verification};

/// Kubernetes cuts a container's termination message off at this length.
const TERMINATION_MESSAGE_LIMIT: usize = 4096;

/// A finished and checked erasure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The disk that was erased.
    pub identity: Identity,
    /// What was really done, which after a fallback is not what was asked for.
    pub action: Action,
    /// Why a quicker way was given up, if one was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
    /// How the result was checked.
    pub check: Check,
    /// Whether the volume's next user might be able to read old data.
    pub data_may_remain: bool,
    /// Bytes of a device that were erased, counted once however many passes there were.
    pub bytes: u64,
    /// Files and folders removed.
    pub files: u64,
    /// Whether part of the work was taken over from a checkpoint.
    #[serde(default)]
    pub resumed: bool,
    /// The end of what an external command printed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

/// A [`Report`], and what that has no field for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finished {
    /// Its `action` is the nearest that there is to `method`.
    pub report: Report,
    /// What was really done, such as `zero`, `nvme-format` or `remove+discard`.
    pub method: String,
    /// How far below the volume that is known to have gone.
    pub reach: Reach,
}

/// What an erasure is known to have done to the blocks that held the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// Nothing is known of most of them.
    Unknown,
    /// They belong to no file any more.
    Unlinked,
    /// They read as zeros.
    Unmapped,
    /// Every block of the device was written.
    Overwritten,
    /// The drive erased itself.
    Sanitized,
}

impl Finished {
    pub(crate) fn new(report: Report, reach: Reach) -> Self {
        Self { method: report.action.to_string(), report, reach }
    }

    /// Adds to what the report tells people.
    pub(crate) fn noting(mut self, note: Option<String>) -> Self {
        let notes: Vec<_> = self.report.fallback.take().into_iter().chain(note).collect();
        self.report.fallback = (!notes.is_empty()).then(|| notes.join("; "));
        self
    }
}

/// What was done to a disk. It displays as `remove`, or as the name of a method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    /// A folder's contents were removed.
    Remove,
    /// Zeros were written.
    Zero,
    /// The device was told to write zeros itself.
    ZeroOffloaded,
    /// Every block was discarded.
    Discard,
    /// This many random passes were written, then zeros.
    Shred(u8),
    /// Only signatures were zeroed.
    Signatures,
    /// An external command ran and reported success.
    Command,
}

/// How an erasure was checked. It displays as its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Check {
    /// The folder was listed and found empty.
    Empty,
    /// Both ends of the device and places between them read as zeros.
    Sampled,
    /// The whole device read as zeros.
    Full,
    /// The places that hold signatures read as zeros.
    Signatures,
    /// Nothing was read back: an external command may leave whatever it likes.
    None,
}

impl Report {
    pub(crate) fn new(identity: Identity, action: Action, check: Check) -> Self {
        Self {
            identity,
            action,
            fallback: None,
            check,
            data_may_remain: matches!(action, Action::Signatures | Action::Command),
            bytes: 0,
            files: 0,
            resumed: false,
            output: String::new(),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Remove => "remove",
            Self::Zero | Self::ZeroOffloaded => "zero",
            Self::Discard => "discard",
            Self::Shred(passes) => return write!(formatter, "shred:{passes}"),
            Self::Signatures => "signatures",
            Self::Command => "command",
        })
    }
}

impl From<Verification> for Check {
    fn from(verification: Verification) -> Self {
        match verification {
            Verification::Sampled => Self::Sampled,
            Verification::Full => Self::Full,
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// An erasure that did not finish.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    /// What sort of error stopped it.
    pub kind: ErrorKind,
    /// The error, in words.
    pub message: String,
    /// Whether it had begun to destroy data.
    pub destroyed: bool,
    /// The end of what an external command printed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

/// How an erasure ended. `holystone erase` writes this as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "camelCase")]
pub enum Outcome {
    /// It finished and passed its check.
    Erased(Report),
    /// It was refused, cancelled or failed.
    Failed(Failure),
}

impl Outcome {
    /// Sums up a call of [`erase`](crate::erase) that was given `control`.
    pub fn new(result: &Result<Report>, control: &Control) -> Self {
        match result {
            Ok(report) => Self::Erased(report.clone()),
            Err(error) => Self::Failed(Failure {
                kind: error.kind(),
                message: error.to_string(),
                destroyed: control.progress().destroyed,
                output: match error {
                    Error::CommandFailed { output, .. } => output.clone(),
                    _ => String::new(),
                },
            }),
        }
    }

    /// JSON of under 4096 bytes, for `/dev/termination-log`. Long texts are shortened to fit.
    pub fn to_termination_message(&self) -> String {
        self.to_termination_message_with(&serde_json::Map::new())
    }

    /// The same, with the fields of a small struct or map added.
    pub fn to_termination_message_with(&self, more: &impl Serialize) -> String {
        #[derive(Serialize)]
        struct Message<'a, T> {
            #[serde(flatten)]
            outcome: &'a Outcome,
            #[serde(flatten)]
            more: T,
        }
        let mut outcome = self.clone();
        loop {
            let json =
                serde_json::to_string(&Message { outcome: &outcome, more }).unwrap_or_default();
            if json.len() < TERMINATION_MESSAGE_LIMIT || !outcome.shorten() {
                return json;
            }
        }
    }

    /// Output loses its start and other text its end, where each says least.
    fn shorten(&mut self) -> bool {
        let (output, text) = match self {
            Self::Erased(report) => (&mut report.output, &mut report.identity.id),
            Self::Failed(failure) => (&mut failure.output, &mut failure.message),
        };
        let length = output.len() + text.len();
        if output.len() > text.len() {
            output.drain(..output.ceil_char_boundary(output.len().div_ceil(8)));
        } else {
            text.truncate(text.floor_char_boundary(text.len() / 8 * 7));
        }
        length > 0
    }
}
