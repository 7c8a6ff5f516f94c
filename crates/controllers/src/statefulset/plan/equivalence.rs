//! Whether two templates differ only in defaults that a newer API server fills in.

use serde_json::Value;

use crate::statefulset::Template;

/// Whether `new` is `old` with fields added that hold the server's defaults.
pub fn adds_only_known_defaults(old: &Template, new: &Template) -> bool {
    extends(&old.to_json(), &new.to_json(), "", is_default)
}

/// Whether `new` is `old` with any fields added.
pub fn only_adds(old: &Template, new: &Template) -> bool {
    extends(&old.to_json(), &new.to_json(), "", |_, _, _| true)
}

/// Takes the name of the enclosing field, the added field's name, and the object in which it is.
type MayAdd = fn(&str, &str, &Value) -> bool;

fn extends(old: &Value, new: &Value, parent: &str, may_add: MayAdd) -> bool {
    match (old, new) {
        (Value::Object(old_fields), Value::Object(new_fields)) => {
            // Null is absent: up to 1.33 every `metadata` held a null `creationTimestamp`.
            old_fields.iter().all(|(name, value)| value.is_null() || new_fields.contains_key(name))
                && new_fields.iter().all(|(name, value)| match &old[name] {
                    Value::Null => value.is_null() || may_add(parent, name, new),
                    before => extends(before, value, name, may_add),
                })
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len()
                && old.iter().zip(new).all(|(old, new)| extends(old, new, parent, may_add))
        }
        _ => old == new,
    }
}

fn is_default(parent: &str, name: &str, object: &Value) -> bool {
    let value = &object[name];
    let is_empty = value.as_object().is_some_and(|fields| fields.values().all(Value::is_null));
    match (parent, name) {
        ("spec", "dnsPolicy") => value == "ClusterFirst",
        ("spec", "restartPolicy") => value == "Always",
        ("spec", "schedulerName") => value == "default-scheduler",
        ("spec", "terminationGracePeriodSeconds") => value == 30,
        ("spec", "volumeMode") => value == "Filesystem",
        ("spec", "serviceAccount" | "serviceAccountName") => {
            object["serviceAccount"] == object["serviceAccountName"]
        }
        ("spec", "securityContext") | ("volumeClaimTemplate", "metadata") => is_empty,
        ("containers" | "initContainers", "resources") => is_empty,
        ("containers" | "initContainers", "terminationMessagePath") => {
            value == "/dev/termination-log"
        }
        ("containers" | "initContainers", "terminationMessagePolicy") => value == "File",
        ("ports", "protocol") => value == "TCP",
        ("httpGet", "scheme") => value == "HTTP",
        ("fieldRef", "apiVersion") => value == "v1",
        ("hostPath", "type") | ("grpc", "service") => value == "",
        ("serviceAccountToken", "expirationSeconds") => value == 3600,
        ("secret" | "configMap" | "downwardAPI" | "projected", "defaultMode") => value == 0o644,
        _ => false,
    }
}
