//! What every API object has: a kind and metadata.

use std::fmt;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Labels;

/// Where objects of one kind live on the API server.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

/// A view of an API object: its metadata and the fields that Holystone reads.
pub trait Object: Clone + DeserializeOwned + Send + Sync + 'static {
    const KIND: &'static Kind;

    fn meta(&self) -> &Meta;

    fn name(&self) -> &str {
        &self.meta().name
    }

    fn key(&self) -> String {
        key(&self.meta().namespace, self.name())
    }

    fn reference(&self) -> Reference {
        let meta = self.meta();
        Reference {
            uid: meta.uid.clone(),
            ..Reference::named(Self::KIND, &meta.namespace, &meta.name)
        }
    }
}

/// Implements [`Object`] for a struct with a `metadata: Meta` field.
#[macro_export]
macro_rules! object {
    ($view:ty, $api_version:expr, $kind:expr, $plural:expr) => {
        impl $crate::Object for $view {
            const KIND: &'static $crate::Kind =
                &$crate::Kind { api_version: $api_version, name: $kind, plural: $plural };

            fn meta(&self) -> &$crate::Meta {
                &self.metadata
            }
        }
    };
}

/// `namespace/name`, or `name` alone for a cluster-scoped object, whose namespace is empty.
pub fn key(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.to_owned() } else { format!("{namespace}/{name}") }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    #[serde(deserialize_with = "crate::time::optional")]
    pub creation_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "crate::time::optional")]
    pub deletion_timestamp: Option<Timestamp>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub labels: Labels,
    pub annotations: Labels,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<OwnerReference>,
}

impl Meta {
    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name).map(String::as_str)
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.get(name).map(String::as_str)
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|present| present == finalizer)
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller == Some(true))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

/// Names one object. With a UID it names one incarnation of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    pub kind: &'static Kind,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Reference {
    pub fn named(kind: &'static Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned(), uid: String::new() }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name, key(&self.namespace, &self.name))
    }
}
