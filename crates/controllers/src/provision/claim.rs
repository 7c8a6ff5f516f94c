//! A claim as a provisioner sees it, and the volume that it asks for.

use std::sync::Arc;

use holystone_api::kubernetes::{Claim, ClaimRef, ClaimResources, Storage};
use holystone_api::pool::{Content, PoolClass, Request, VolumeName};
use holystone_api::{Event, Meta, Plan, Write, names, object};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

/// The reason that other provisioners give.
pub const FAILED: &str = "ProvisioningFailed";
pub const ACCESS_MODES: [&str; 2] = ["ReadWriteOnce", "ReadWriteOncePod"];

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
    pub selector: Option<IgnoredAny>,
    pub data_source: Option<IgnoredAny>,
    pub data_source_ref: Option<IgnoredAny>,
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

    /// The error says why a pool cannot serve it.
    pub fn wanted<'a>(&self, class: &'a PoolClass) -> Result<Wanted<'a>, String> {
        let (spec, parameters) = (&self.spec, class.parameters()?);
        let refuse =
            |what: &str| Err(format!("{what}; delete the claim, and create it without that"));
        if spec.data_source.is_some() || spec.data_source_ref.is_some() {
            return refuse("it has a data source, but a pool makes only empty volumes");
        }
        if spec.selector.is_some() {
            return refuse("it has a selector, which no new volume would match");
        }
        if spec.volume_attributes_class_name.as_ref().is_some_and(|name| !name.is_empty()) {
            return refuse("it has a volumeAttributesClassName, which pools do not support");
        }
        if let Some(mode) =
            spec.access_modes.iter().find(|mode| !ACCESS_MODES.contains(&mode.as_str()))
        {
            return refuse(&format!(
                "it asks for {mode}, but a pool's volume is {}",
                ACCESS_MODES.join(" or ")
            ));
        }
        let content =
            if spec.volume_mode == "Block" { Content::Block } else { parameters.filesystem };
        let name = VolumeName::for_claim(&self.metadata.uid, content, parameters.encrypted);
        let bytes = spec.resources.requests.bytes().ok_or("its size is too large to be read")?;
        let bytes = bytes.max(content.smallest_size());
        Ok(Wanted { pool: parameters.pool, name: name.map_err(|error| error.to_string())?, bytes })
    }
}
