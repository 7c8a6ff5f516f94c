//! Whether a disk that is new to this node is known under another node's name.

use holystone_api::disk::{DiskSpec, LocalDisk};
use holystone_api::kubernetes::Node;
use holystone_api::{Object, Reference};
use holystone_runtime::{Client, Error, Query};
use serde_json::Value;

/// A `LocalDisk` of another node with the same identity.
pub async fn find(client: &Client, own: &DiskSpec) -> Result<Option<LocalDisk>, Error> {
    let id = own.identity.id.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
    let by_identity = Query { fields: format!("spec.identity.id={id}"), ..Query::default() };
    let disks: Vec<LocalDisk> = match client.list(&by_identity).await {
        // Kubernetes before 1.31, and the CRD of an earlier release, cannot select by it.
        Err(error) if error.code() == Some(400) => client.list(&Query::default()).await?,
        result => result?,
    };
    for disk in disks {
        if disk.spec.identity.id != own.identity.id || disk.spec.node == own.node {
            continue;
        }
        // A weak identity names a place in a machine, which every machine of that type has.
        if !own.identity.weak || !are_other_machines(client, &own.node, &disk.spec.node).await? {
            return Ok(Some(disk));
        }
    }
    Ok(None)
}

async fn are_other_machines(client: &Client, one: &str, other: &str) -> Result<bool, Error> {
    let machines = (system_uuid(client, one).await?, system_uuid(client, other).await?);
    Ok(matches!(machines, (Some(one), Some(other)) if one != other))
}

async fn system_uuid(client: &Client, node: &str) -> Result<Option<String>, Error> {
    let node: Option<Value> = client.get_as(&Reference::named(Node::KIND, "", node)).await?;
    let uuid = node.as_ref().and_then(|node| node["status"]["nodeInfo"]["systemUUID"].as_str());
    Ok(uuid.filter(|uuid| !uuid.is_empty()).map(str::to_owned))
}
