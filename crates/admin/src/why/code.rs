//! A finding's `reason`.

use std::fmt;

use holystone_api::Wait;
use holystone_api::disk::State;
use holystone_api::reason::Reason;
use serde::{Serialize, Serializer};

/// One word in CamelCase. Whatever code decides by has a variant; text is only shown.
#[derive(Clone, Debug, PartialEq)]
pub enum Code {
    Wait(Reason),
    /// A disk that does not wait.
    Disk(State),
    /// A StatefulSet with a pod in trouble.
    Degraded,
    /// A PV that Kubernetes has not offered yet.
    Pending,
    Text(String),
}

impl From<Reason> for Code {
    fn from(reason: Reason) -> Self {
        Self::Wait(reason)
    }
}

impl From<&Wait> for Code {
    fn from(wait: &Wait) -> Self {
        match wait.kind() {
            Reason::Other => Self::Text(wait.reason.clone()),
            reason => Self::Wait(reason),
        }
    }
}

impl From<&str> for Code {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl PartialEq<Reason> for Code {
    fn eq(&self, reason: &Reason) -> bool {
        *self == Self::Wait(*reason)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Wait(reason) => write!(f, "{reason}"),
            Self::Disk(state) => write!(f, "{state:?}"),
            Self::Degraded | Self::Pending => write!(f, "{self:?}"),
            Self::Text(text) => f.write_str(text),
        }
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
