//! A change to one API object, as a value.

use std::fmt;

use serde_json::{Value, json};

use crate::{Kind, Object, Reference};

/// One request that changes the cluster. Patches and deletions name the UID and resourceVersion of the object that
/// they were decided on, so a decision taken on a stale view fails instead of doing harm.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub target: Reference,
    pub resource_version: Option<String>,
    pub subresource: Option<&'static str>,
    pub operation: Operation,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    Create(Value),
    /// For bodies whose exact bytes matter.
    CreateVerbatim(String),
    /// A JSON merge patch: `null` removes a key, and a list is replaced whole.
    Patch(Value),
    StrategicPatch(Value),
    /// Holds the DeleteOptions other than the preconditions.
    Delete(Value),
}

impl Write {
    /// Creates `body`, whose `apiVersion` and `kind` are filled in.
    pub fn create(kind: &'static Kind, mut body: Value) -> Self {
        let text = |field: &str| body.pointer(field).and_then(Value::as_str).unwrap_or_default();
        let target = Reference::named(kind, text("/metadata/namespace"), text("/metadata/name"));
        if let Some(fields) = body.as_object_mut() {
            fields.insert("apiVersion".into(), kind.api_version.into());
            fields.insert("kind".into(), kind.name.into());
        }
        Self {
            target,
            resource_version: None,
            subresource: None,
            operation: Operation::Create(body),
        }
    }

    pub fn guarded(object: &impl Object, operation: Operation) -> Self {
        let resource_version = Some(object.meta().resource_version.clone());
        Self { target: object.reference(), resource_version, subresource: None, operation }
    }

    pub fn patch(object: &impl Object, patch: Value) -> Self {
        Self::guarded(object, Operation::Patch(patch))
    }

    pub fn patch_status(object: &impl Object, status: Value) -> Self {
        Self { subresource: Some("status"), ..Self::patch(object, json!({ "status": status })) }
    }

    /// Sets an annotation, or removes it with `None`.
    pub fn annotate(object: &impl Object, name: &str, value: Option<&str>) -> Self {
        Self::patch(object, json!({ "metadata": { "annotations": { name: value } } }))
    }

    pub fn add_finalizer(object: &impl Object, finalizer: &str) -> Self {
        let mut finalizers = other_finalizers(object, finalizer);
        finalizers.push(finalizer);
        Self::patch(object, json!({ "metadata": { "finalizers": finalizers } }))
    }

    pub fn remove_finalizer(object: &impl Object, finalizer: &str) -> Self {
        Self::patch(
            object,
            json!({ "metadata": { "finalizers": other_finalizers(object, finalizer) } }),
        )
    }

    pub fn delete(object: &impl Object) -> Self {
        Self::guarded(object, Operation::Delete(json!({})))
    }

    /// Deletes an object so that it stays visible until its dependents are gone.
    pub fn delete_foreground(object: &impl Object) -> Self {
        Self::guarded(object, Operation::Delete(json!({ "propagationPolicy": "Foreground" })))
    }

    /// Keeps only the UID guard, for a write that is right whatever else has changed on the object.
    pub fn at_any_version(self) -> Self {
        Self { resource_version: None, ..self }
    }

    /// The request body, guards included.
    pub fn body(&self) -> String {
        let guarded = |body: &Value, section: &str| {
            let mut body = body.as_object().cloned().unwrap_or_default();
            if let Some(guards) = body.entry(section).or_insert_with(|| json!({})).as_object_mut() {
                guards.insert("uid".into(), self.target.uid.as_str().into());
                guards.extend(
                    self.resource_version
                        .as_deref()
                        .map(|version| ("resourceVersion".into(), version.into())),
                );
            }
            Value::Object(body).to_string()
        };
        match &self.operation {
            Operation::Create(body) => body.to_string(),
            Operation::CreateVerbatim(body) => body.clone(),
            Operation::Patch(patch) | Operation::StrategicPatch(patch) => {
                guarded(patch, "metadata")
            }
            Operation::Delete(options) => guarded(options, "preconditions"),
        }
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.operation {
            Operation::Create(_) | Operation::CreateVerbatim(_) => {
                write!(f, "create {}", self.target)
            }
            Operation::Patch(_) | Operation::StrategicPatch(_) => {
                write!(f, "patch {}", self.target)
            }
            Operation::Delete(_) => write!(f, "delete {}", self.target),
        }
    }
}

fn other_finalizers<'a>(object: &'a impl Object, finalizer: &str) -> Vec<&'a str> {
    object
        .meta()
        .finalizers
        .iter()
        .map(String::as_str)
        .filter(|present| *present != finalizer)
        .collect()
}

/// Drops the `null`s that unset fields serialise to: a patch needs them, a new object does not.
pub(crate) fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let set = fields.into_iter().filter(|(_, value)| !value.is_null());
            set.map(|(name, value)| (name, without_nulls(value))).collect()
        }
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::Volume;

    fn volume() -> Volume {
        let metadata =
            json!({ "name": "pv", "uid": "u1", "resourceVersion": "7", "finalizers": ["a", "b"] });
        serde_json::from_value(json!({ "metadata": metadata })).unwrap()
    }

    #[test]
    fn patches_and_deletions_carry_uid_and_version() {
        let patch = Write::remove_finalizer(&volume(), "a").body();
        assert_eq!(patch, r#"{"metadata":{"finalizers":["b"],"resourceVersion":"7","uid":"u1"}}"#);
        assert_eq!(
            Write::delete(&volume()).body(),
            r#"{"preconditions":{"resourceVersion":"7","uid":"u1"}}"#
        );
    }

    #[test]
    fn the_uid_guard_cannot_be_dropped() {
        assert_eq!(
            Write::delete(&volume()).at_any_version().body(),
            r#"{"preconditions":{"uid":"u1"}}"#
        );
    }
}
