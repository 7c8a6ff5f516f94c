//! Whether local-path-provisioner still runs. It has no leader election, so Holystone gives way.

use holystone_api::{Meta, object};
use serde::Deserialize;

const PROGRAM: &str = "local-path-provisioner";
const NAME_FLAG: &str = "provisioner-name";
const DEFAULT_NAME: &str = "rancher.io/local-path";

/// A pod in local-path-provisioner's namespace. A tenant's pod must not be able to hold Holystone up.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Neighbour {
    metadata: Meta,
    spec: Spec,
    status: Status,
}
object!(Neighbour, "v1", "Pod", "pods");

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Spec {
    containers: Vec<Container>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Container {
    image: String,
    command: Vec<String>,
    args: Vec<String>,
    env: Vec<Variable>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Variable {
    name: String,
    value: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

impl Neighbour {
    /// Whether it is that provisioner, or a helper pod that one has left behind, and has not ended.
    pub fn is_rival(&self, provisioner: &str) -> bool {
        let is_rival = |it: &Container| {
            it.provisions_as(provisioner) || it.variable("VOL_SIZE_BYTES").is_some()
        };
        !matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
            && self.metadata.label(holystone_api::names::LOCAL_PATH_HELPER).is_none()
            && self.spec.containers.iter().any(is_rival)
    }
}

impl Container {
    fn variable(&self, name: &str) -> Option<&Variable> {
        self.env.iter().find(|variable| variable.name == name)
    }

    /// A name that cannot be read here may be that one.
    fn provisions_as(&self, provisioner: &str) -> bool {
        if !self.command.first().unwrap_or(&self.image).contains(PROGRAM) {
            return false;
        }
        let words = self.command.iter().chain(&self.args).flat_map(|word| word.splitn(2, '='));
        let flag = words.skip_while(|word| word.trim_start_matches('-') != NAME_FLAG).nth(1);
        let variable =
            self.variable("PROVISIONER_NAME").map_or(Some(DEFAULT_NAME), |it| it.value.as_deref());
        flag.or(variable).is_none_or(|name| name == provisioner || name.contains("$("))
    }
}
