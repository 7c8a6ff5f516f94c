//! `LocalPool`: what an agent knows of one pool on its node.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::write::without_nulls;
use crate::{Meta, Object, Wait, Write, crd, names, object, quantity};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct LocalPool {
    pub metadata: Meta,
    pub spec: PoolSpec,
    #[serde(default)]
    pub status: PoolStatus,
}
object!(LocalPool, crd::API_VERSION, "LocalPool", "localpools");

/// Which pool this is.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct PoolSpec {
    pub node: String,
    /// Its name in the agent's configuration, and in a StorageClass's parameters.
    pub pool: String,
}

/// What the agent last saw. Sizes are quantities.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct PoolStatus {
    /// Its folder or volume group.
    pub store: String,
    /// The sum of the next four. What other programs use is left out.
    pub size: String,
    /// By volumes that are bound, retained, being made or waiting for an admin.
    pub used: String,
    /// By volumes in their undo period, or kept by a pause.
    pub held: String,
    /// By volumes that are due to be erased.
    pub erasing: String,
    pub free: String,
    /// Why it makes no volumes.
    pub waiting: Option<Wait>,
    /// The filesystem or devices that it was last seen on, as JSON.
    pub place: Option<String>,
}

impl LocalPool {
    pub fn name_for(node: &str, pool: &str) -> String {
        format!("{}.{pool}", names::shortened(node, 180))
    }

    pub fn create(
        node: &str,
        pool: &str,
        installation: Option<&str>,
        status: &PoolStatus,
    ) -> Write {
        let metadata = json!({
            "name": Self::name_for(node, pool),
            "labels": { names::NODE: names::label_value(node) },
            "annotations": { names::INSTALLATION: installation },
        });
        let spec = json!({ "node": node, "pool": pool });
        Write::create(
            Self::KIND,
            without_nulls(json!({ "metadata": metadata, "spec": spec, "status": status })),
        )
    }

    /// What new volumes can have.
    pub fn free_bytes(&self) -> u64 {
        if self.status.waiting.is_some() {
            0
        } else {
            quantity::parse(&self.status.free).unwrap_or(0)
        }
    }
}
