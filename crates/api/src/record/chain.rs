//! `RecordChain`: how far one writer's signed records reach. `crates/ledger` writes and checks it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Meta, crd, object};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct RecordChain {
    pub metadata: Meta,
    pub spec: ChainSpec,
}
object!(RecordChain, crd::API_VERSION, "RecordChain", "recordchains");

/// The signed ends of one writer's ErasureRecords.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ChainSpec {
    /// The node whose agent writes it. The controllers and commands have none.
    pub node: Option<String>,
    /// The numbers of the first and last record, the last one's hash, and the public key.
    pub head: Signed,
    /// The last record, until it is known to have been created.
    pub pending: Option<Signed>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Signed {
    /// JSON, byte for byte as it was signed.
    pub text: String,
    /// In base64.
    pub signature: String,
}

impl Signed {
    pub fn new(text: String, signature: String) -> Self {
        Self { text, signature }
    }
}
