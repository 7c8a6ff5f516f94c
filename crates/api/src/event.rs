//! A Kubernetes Event, as a value.

use crate::{Object, Reference};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    pub about: Reference,
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

impl Event {
    pub fn normal(about: &impl Object, reason: &str, message: impl Into<String>) -> Self {
        Self {
            about: about.reference(),
            warning: false,
            reason: reason.to_owned(),
            message: message.into(),
        }
    }

    pub fn warning(about: &impl Object, reason: &str, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(about, reason, message) }
    }
}
