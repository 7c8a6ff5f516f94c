//! A claim as a provisioner sees it, and the volume that it asks for.

use std::sync::Arc;

use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Claim, ClaimRef, ClaimResources, Pod, Storage};
use holystone_api::pool::{Content, PoolClass, Request, VolumeName};
use holystone_api::reason::Reason;
use holystone_api::{Event, Meta, Plan, Write, names, object};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

/// The reason that other provisioners give.
pub const FAILED: &str = "ProvisioningFailed";
const ACCESS_MODES: [&str; 2] = ["ReadWriteOnce", "ReadWriteOncePod"];

pub type ClaimOfClass = (Arc<PoolClaim>, Arc<PoolClass>);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PoolClaim {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
}
object!(PoolClaim, Claim::KIND.api_version, Claim::KIND.name, Claim::KIND.plural);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub access_modes: Vec<String>,
    pub resources: ClaimResources,
    storage_class_name: Option<String>,
    pub volume_mode: String,
    pub volume_name: String,
    selector: Option<IgnoredAny>,
    data_source: Option<IgnoredAny>,
    data_source_ref: Option<IgnoredAny>,
    volume_attributes_class_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: String,
    pub capacity: Storage,
    /// Raw, because a patch replaces the whole list.
    pub conditions: Vec<Value>,
    pub allocated_resources: Storage,
    pub allocated_resource_statuses: Storage,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wanted<'a> {
    pub pool: &'a str,
    pub name: VolumeName,
    pub bytes: u64,
}

impl PoolClaim {
    pub fn class_name(&self) -> &str {
        let annotated = self.metadata.annotation(names::BETA_CLASS);
        annotated.or(self.spec.storage_class_name.as_deref()).unwrap_or_default()
    }

    pub fn needs_volume(&self) -> bool {
        self.spec.volume_name.is_empty() && !self.metadata.is_terminating()
    }

    pub fn selected_node(&self) -> Option<&str> {
        self.metadata.annotation(names::SELECTED_NODE).filter(|node| !node.is_empty())
    }

    pub fn request(&self, is_ephemeral: bool) -> Request {
        let (Meta { namespace, name, uid, .. }, mut request) =
            (self.metadata.clone(), Request::default());
        request.claim = ClaimRef { namespace, name, uid };
        request.access_modes.clone_from(&self.spec.access_modes);
        request.ephemeral = is_ephemeral;
        request
    }

    /// After the writes of `plan`, has the scheduler choose a node again.
    pub fn give_back(&self, mut plan: Plan, cause: &str) -> Plan {
        plan.writes.push(Write::annotate(self, names::SELECTED_NODE, None));
        let message = format!("{cause}; the scheduler chooses a node again");
        plan.with_event(Event::warning(self, FAILED, message))
    }

    /// Whether it is one of the pod's generic ephemeral volumes.
    pub fn is_ephemeral_of(&self, pod: &Pod) -> bool {
        self.metadata.controller().is_some_and(|owner| owner.uid == pod.metadata.uid)
            && pod.ephemeral_claim_names().any(|name| name == self.metadata.name)
    }

    /// Repeats what its `LocalDisk` waits for, as the claim's owner cannot see that.
    pub fn relay_wait(&self, disk: &LocalDisk) -> Option<Plan> {
        let wait = disk.status.waiting.as_ref()?;
        let message = format!("on node {}: {}", disk.spec.node, wait.message);
        Some(Plan::default().with_event(match wait.kind() {
            Reason::Provisioning | Reason::TakingOver => {
                Event::normal(self, "Provisioning", message)
            }
            _ => Event::warning(self, FAILED, message),
        }))
    }

    /// Refuses what no new volume on one node can give. The words are for the message.
    pub fn refuse_unsupported(&self, volume: &str, it_is_empty: &str) -> Result<(), String> {
        let spec = &self.spec;
        if spec.data_source.is_some() || spec.data_source_ref.is_some() {
            return refuse(&format!("it has a data source, but {it_is_empty}"));
        }
        if spec.selector.is_some() {
            return refuse("it has a selector, which no new volume would match");
        }
        match spec.access_modes.iter().find(|mode| !ACCESS_MODES.contains(&mode.as_str())) {
            Some(mode) => refuse(&format!(
                "it asks for {mode}, but {volume} is {}",
                ACCESS_MODES.join(" or ")
            )),
            None => Ok(()),
        }
    }

    /// The error says why a pool cannot serve it.
    pub fn wanted<'a>(&self, class: &'a PoolClass) -> Result<Wanted<'a>, String> {
        let (spec, parameters) = (&self.spec, class.parameters()?);
        self.refuse_unsupported("a pool's volume", "a pool makes only empty volumes")?;
        if spec.volume_attributes_class_name.as_ref().is_some_and(|name| !name.is_empty()) {
            return refuse("it has a volumeAttributesClassName, which pools do not support");
        }
        let content =
            if spec.volume_mode == "Block" { Content::Block } else { parameters.filesystem };
        let name = VolumeName::for_claim(&self.metadata.uid, content, parameters.encrypted);
        let bytes = spec.resources.requests.bytes().ok_or("its size is too large to be read")?;
        let bytes = bytes.max(content.smallest_size());
        Ok(Wanted { pool: parameters.pool, name: name.map_err(|error| error.to_string())?, bytes })
    }
}

pub fn refuse<T>(what: &str) -> Result<T, String> {
    Err(format!("{what}; delete the claim, and create it without that"))
}
