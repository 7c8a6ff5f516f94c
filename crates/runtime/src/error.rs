//! Why a request or a look-up gave no answer.

use std::time::Duration;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {message}")]
    Api { action: String, code: u16, reason: String, message: String },
    #[error("cannot {action}: no connection to the API server ({cause})")]
    Connection { action: String, cause: String },
    #[error("cannot {action}: no answer from the API server within {deadline:?}")]
    Timeout { action: String, deadline: Duration },
    #[error("cannot find a cluster: {0}")]
    Config(String),
    /// Not known is not the same as absent: a plan must not be made without the object.
    #[error("{what} is not known: {cause}")]
    Unknown { what: String, cause: String },
    /// Ends a plan at its first write, as everything after it would rest on a change that was not made.
    #[error("dry run: nothing was written")]
    DryRun,
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Api { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn is_already_exists(&self) -> bool {
        matches!(self, Self::Api { reason, .. } if reason == "AlreadyExists")
    }

    /// The object had changed, gone or appeared since the view was taken; a fresh view fixes that.
    pub fn is_stale(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }

    /// The server said no, so the write was certainly not applied. After any other error it may have been.
    pub fn is_refusal(&self) -> bool {
        matches!(self.code(), Some(400..=407 | 409..=499))
    }

    pub(crate) fn connection(action: &str, error: &(dyn std::error::Error + 'static)) -> Self {
        // kube's messages embed their sources; the innermost one says it best.
        let cause =
            std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Self::Connection { action: action.to_owned(), cause: cause.to_string() }
    }

    /// From the Status object that the API server sends with a failure.
    pub(crate) fn from_status(action: &str, code: u16, body: &[u8]) -> Self {
        let status = serde_json::from_slice::<kube::core::Status>(body).unwrap_or_else(|_| {
            kube::core::Status::failure(String::from_utf8_lossy(body).trim(), "")
        });
        let code = if status.code == 0 { code } else { status.code };
        let message =
            if status.message.is_empty() { format!("status {code}") } else { status.message };
        Self::Api { action: action.to_owned(), code, reason: status.reason, message }
    }
}
