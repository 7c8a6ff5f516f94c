//! The CustomResourceDefinitions, generated from the types.

use kube::core::schema::{OptionalEnum, StructuralSchemaRewriter};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::AddNullable;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::disk::{DiskSpec, DiskStatus, LocalDisk};
use crate::moves::{MoveSpec, MoveStatus, VolumeMove};
use crate::pool::{LocalPool, PoolSpec, PoolStatus};
use crate::record::{ChainSpec, ErasureRecord, FullSpec, RecordChain};
use crate::{Kind, Meta, Object, object};

const GROUP: &str = "holystone.dev";
const VERSION: &str = "v1alpha1";
pub const API_VERSION: &str = "holystone.dev/v1alpha1";
/// The definition that carries [`crate::names::PAUSED`]: the one object that every component can find.
pub const LOCAL_DISKS: &str = "localdisks.holystone.dev";

/// A CustomResourceDefinition.
#[derive(Clone, Debug, Deserialize)]
pub struct Definition {
    pub metadata: Meta,
}
object!(
    Definition,
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    "customresourcedefinitions"
);

const ALWAYS: u8 = 0;
const WIDE: u8 = 1;

/// Those of `LocalDisk` and `ErasureRecord`.
pub fn definitions() -> [Value; 2] {
    let disk_columns = [
        column("Node", ".spec.node", "string", ALWAYS),
        column("Path", ".spec.path", "string", ALWAYS),
        column("Capacity", ".status.capacity", "string", ALWAYS),
        column("State", ".status.state", "string", ALWAYS),
        column("Volume", ".status.persistentVolume", "string", ALWAYS),
        column("Claim", ".status.claim.name", "string", ALWAYS),
        column("Progress", ".status.progress.summary", "string", ALWAYS),
        column("Waiting", ".status.waiting.reason", "string", ALWAYS),
        column("Age", ".metadata.creationTimestamp", "date", ALWAYS),
        column("Class", ".spec.storageClass", "string", WIDE),
        column("Identity", ".spec.identity.id", "string", WIDE),
        column("Weak", ".spec.identity.weak", "boolean", WIDE),
        column("Message", ".status.waiting.message", "string", WIDE),
    ];
    let record_columns = [
        column("Node", ".spec.node", "string", ALWAYS),
        column("Namespace", ".spec.claim.namespace", "string", ALWAYS),
        column("Claim", ".spec.claim.name", "string", ALWAYS),
        column("Method", ".spec.method", "string", ALWAYS),
        column("Check", ".spec.check", "string", ALWAYS),
        column("Outcome", ".spec.outcome", "string", ALWAYS),
        column("Level", ".spec.level", "string", ALWAYS),
        column("Finished", ".spec.finishedAt", "date", ALWAYS),
        column("Path", ".spec.path", "string", WIDE),
        column("Message", ".spec.message", "string", WIDE),
    ];
    let disk = json!({ "spec": schema::<DiskSpec>(), "status": schema::<DiskStatus>() });
    let record = json!({ "spec": schema::<FullSpec>() });
    let mut disks = definition(LocalDisk::KIND, disk, &disk_columns);
    // By this an agent finds the LocalDisks that other nodes have for a disk.
    disks["spec"]["versions"][0]["selectableFields"] = json!([{ "jsonPath": ".spec.identity.id" }]);
    let mut records = definition(ErasureRecord::KIND, record, &record_columns);
    // And by this whether a disk was once given up.
    records["spec"]["versions"][0]["selectableFields"] = json!([{ "jsonPath": ".spec.identity" }]);
    [disks, records]
}

/// All of Holystone's CRDs, those of [`definitions`] first.
pub fn all_definitions() -> Vec<Value> {
    let pool_columns = [
        column("Node", ".spec.node", "string", ALWAYS),
        column("Pool", ".spec.pool", "string", ALWAYS),
        column("Size", ".status.size", "string", ALWAYS),
        column("Used", ".status.used", "string", ALWAYS),
        column("Held", ".status.held", "string", ALWAYS),
        column("Erasing", ".status.erasing", "string", ALWAYS),
        column("Free", ".status.free", "string", ALWAYS),
        column("Waiting", ".status.waiting.reason", "string", ALWAYS),
        column("Store", ".status.store", "string", WIDE),
        column("Message", ".status.waiting.message", "string", WIDE),
    ];
    let pool = json!({ "spec": schema::<PoolSpec>(), "status": schema::<PoolStatus>() });
    let mut all = definitions().to_vec();
    all.push(definition(LocalPool::KIND, pool, &pool_columns));
    let chain_columns = [
        column("Node", ".spec.node", "string", ALWAYS),
        column("Age", ".metadata.creationTimestamp", "date", ALWAYS),
    ];
    all.push(definition(
        RecordChain::KIND,
        json!({ "spec": schema::<ChainSpec>() }),
        &chain_columns,
    ));
    all.push(moves());
    all
}

fn moves() -> Value {
    let columns = [
        column("Namespace", ".spec.namespace", "string", ALWAYS),
        column("Claims", ".spec.claims", "string", ALWAYS),
        column("From", ".status.sourceNode", "string", ALWAYS),
        column("To", ".status.targetNode", "string", ALWAYS),
        column("Stage", ".status.stage", "string", ALWAYS),
        column("Waiting", ".status.waiting.reason", "string", ALWAYS),
        column("Age", ".metadata.creationTimestamp", "date", ALWAYS),
        column("Failure", ".status.failure", "string", WIDE),
    ];
    let mut spec = schema::<MoveSpec>();
    spec["x-kubernetes-validations"] =
        json!([{ "rule": "self == oldSelf", "message": "delete the move and make another" }]);
    definition(
        VolumeMove::KIND,
        json!({ "spec": spec, "status": schema::<MoveStatus>() }),
        &columns,
    )
}

fn definition(kind: &Kind, properties: Value, columns: &[Value]) -> Value {
    json!({
        "apiVersion": Definition::KIND.api_version,
        "kind": Definition::KIND.name,
        "metadata": { "name": format!("{}.{GROUP}", kind.plural) },
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": { "kind": kind.name, "plural": kind.plural, "categories": ["holystone"] },
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "additionalPrinterColumns": columns,
                "schema": { "openAPIV3Schema": { "type": "object", "required": ["spec"], "properties": properties } },
            }],
        },
    })
}

fn column(name: &str, path: &str, r#type: &str, priority: u8) -> Value {
    let mut column = json!({ "name": name, "jsonPath": path, "type": r#type });
    // The API server drops a zero, so Helm 4's server-side apply would see a conflict with any earlier apply.
    if priority != ALWAYS {
        column["priority"] = priority.into();
    }
    column
}

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3()
        .with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        })
        .with_transform(AddNullable::default())
        .with_transform(StructuralSchemaRewriter)
        .with_transform(OptionalEnum)
        .with_transform(schemars::transform::RecursiveTransform(
            |schema: &mut schemars::Schema| {
                // Defaults belong to the reader, and the API server warns of integer formats that it does not know.
                schema.remove("default");
                schema.remove("title");
                if schema.get("type").is_some_and(|kind| kind == "integer") {
                    schema.insert("format".into(), "int64".into());
                }
            },
        ));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field_names(schema: &Value) -> Vec<String> {
        let Some(members) = schema.as_object() else { return Vec::new() };
        let own = schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys());
        own.cloned().chain(members.values().flat_map(field_names)).collect()
    }

    #[test]
    fn every_field_is_in_camel_case() {
        let versions: Vec<_> =
            all_definitions().iter().map(|it| it["spec"]["versions"][0].clone()).collect();
        let names: Vec<String> = versions.iter().flat_map(field_names).collect();
        assert!(names.iter().any(|name| name == "reserveFor"));
        assert!(names.iter().all(|name| !name.contains('_')), "{names:?}");
    }
}
