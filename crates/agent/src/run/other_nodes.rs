//! Whether a disk is known under another node's name.

use std::collections::HashSet;

use holystone_api::disk::{Contents, DiskKind, LocalDisk};
use holystone_api::kubernetes::Node;
use holystone_api::reason::Reason;
use holystone_api::{Object, Reference, names};
use holystone_runtime::{Client, Error, Query};
use parking_lot::Mutex;
use serde_json::Value;

use crate::config::NewDisks;
use crate::host::recognition::{Known, first_id};
use crate::selection::has_local_ids;
use crate::step::View;

/// The UIDs of the published disks that no other node has published. Any later node holds its own back, so each is
/// looked up only once, for what an earlier release may have done.
#[derive(Default)]
pub struct Unshared(Mutex<HashSet<String>>);

pub async fn look_up(
    client: &Client,
    unshared: &Unshared,
    view: &mut View<'_>,
) -> Result<(), Error> {
    let uid = &view.disk.metadata.uid;
    let (own, status) = (&view.disk.spec, &view.disk.status);
    let is_unchecked = status.contents == Contents::Unknown && status.erasure.is_none();
    let ids_are_local = has_local_ids(view.class.as_deref());
    let is_published = status.persistent_volume.is_some();
    let may_be_shared = !unshared.0.lock().contains(uid)
        && !own.identity.weak
        && own.identity.kind != DiskKind::Folder
        && !ids_are_local;
    let would_skip_the_check = is_unchecked && view.new_disks() != NewDisks::Check;
    if !may_be_shared && !would_skip_the_check {
        return Ok(());
    }
    let identifiers = Known::of(view.disk);
    for other in with_id(client, first_id(&own.identity.id)).await? {
        if other.spec.node == own.node {
            continue;
        }
        if may_be_shared
            && (!is_published || other.status.persistent_volume.is_some())
            && identifiers.identifiers().is_one_device_with(Known::of(&other).identifiers())
        {
            view.rival = Some(Reason::KnownElsewhere.wait(format!(
                "node {} has the same disk, as LocalDisk {1}; if it has left that node for good, run: holystone disk \
                 forget {1}; if each node has a disk of its own with this serial number, annotate the class with {2}=true",
                other.spec.node,
                other.name(),
                names::NODE_LOCAL_IDS
            )));
        } else if !would_skip_the_check
            // A weak identity names a place in a machine, which every machine of that type has.
            || ((own.identity.weak || ids_are_local) && are_other_machines(client, &own.node, &other.spec.node).await?)
        {
            continue;
        }
        view.known_elsewhere = Some(other).filter(|_| is_unchecked);
        return Ok(());
    }
    if is_published && may_be_shared {
        unshared.0.lock().insert(uid.clone());
    }
    Ok(())
}

pub fn selecting(field: &str, value: &str) -> Query {
    let escaped = value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
    Query { fields: format!("{field}={escaped}"), ..Query::default() }
}

pub async fn with_id(client: &Client, id: &str) -> Result<Vec<LocalDisk>, Error> {
    let has_it = |disk: &LocalDisk| disk.spec.identity.id == id;
    match client.list_matching(&selecting("spec.identity.id", id), has_it).await {
        // Kubernetes before 1.31, and the CRD of an earlier release, cannot select by it.
        Err(error) if error.code() == Some(400) => {
            client.list_matching(&Query::default(), has_it).await
        }
        result => result,
    }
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
