//! Holystone's own pods.

use holystone_api::kubernetes::{Condition, true_condition};
use holystone_api::{Meta, object};
use jiff::Timestamp;
use serde::Deserialize;

/// A pod and what it runs. Labels depend on how it was installed; its command line does not.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub metadata: Meta,
    pub spec: Spec,
    status: Status,
}
object!(Workload, "v1", "Pod", "pods");

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: String,
    containers: Vec<Container>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Container {
    image: String,
    command: Vec<String>,
    args: Vec<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
}

impl Workload {
    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// Whether it runs the agent or the controller, or is about to.
    pub fn is_service(&self) -> bool {
        !self.has_ended() && (self.spec.runs("agent") || self.spec.runs("controller"))
    }

    pub fn is_ready(&self) -> bool {
        true_condition(&self.status.conditions, "Ready").is_some()
    }

    /// When it was last seen to be ready, or else made.
    pub fn unready_since(&self) -> Option<Timestamp> {
        let ready = self.status.conditions.iter().find(|condition| condition.r#type == "Ready");
        ready.and_then(|ready| ready.last_transition_time).or(self.metadata.creation_timestamp)
    }
}

impl Spec {
    pub fn subcommands(&self) -> impl Iterator<Item = &str> {
        self.containers.iter().filter_map(Container::subcommand)
    }

    pub fn runs(&self, subcommand: &str) -> bool {
        self.subcommands().any(|it| it == subcommand)
    }
}

impl Container {
    /// The word after `holystone`, which is also the image's entry point.
    fn subcommand(&self) -> Option<&str> {
        let entry_point = self.command.is_empty().then_some(&self.image);
        let mut words = entry_point.into_iter().chain(&self.command).chain(&self.args);
        let program = words.next()?.rsplit('/').next()?.split([':', '@']).next()?;
        words.next().map(String::as_str).filter(|_| program == "holystone")
    }
}
