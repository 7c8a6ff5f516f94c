//! What a controller's `plan(view, now)` returns.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Event, Write};

/// The next steps for one object. An empty plan means that it is at rest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// Sent in order; the first failure ends the plan.
    pub writes: Vec<Write>,
    /// Published once every write has succeeded, unless the object's last event with that reason said the same.
    pub events: Vec<Event>,
    pub waiting: Option<Wait>,
    /// When to plan again even if nothing changes.
    pub wake_at: Option<Timestamp>,
}

impl Plan {
    pub fn write(write: Write) -> Self {
        Self { writes: vec![write], ..Self::default() }
    }

    pub fn wait(wait: Wait) -> Self {
        Self { waiting: Some(wait), ..Self::default() }
    }

    pub fn with_event(mut self, event: Event) -> Self {
        self.events.push(event);
        self
    }

    pub fn until(self, wake_at: Timestamp) -> Self {
        Self { wake_at: Some(wake_at), ..self }
    }
}

/// Why something is not going on.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct Wait {
    /// One word in CamelCase, for programs.
    pub reason: String,
    /// What is awaited, and what an admin can do about it.
    pub message: String,
}

impl Wait {
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.to_owned(), message: message.into() }
    }
}
