//! The agent's PVs, named and shaped as the static provisioner's are.

mod folder_pv;
mod pool_pv;
mod wanted;

use std::sync::Arc;

use holystone_api::disk::{DiskSpec, Identity};
use holystone_api::kubernetes::{Node, Volume};
use holystone_api::release::OF_THE_LAST_CLAIM;
pub use holystone_api::static_provisioner::{candidate_names, fnv32a, without_node_uid};
use holystone_api::{Labels, Object, Write, names, quantity};
use serde_json::{Value, json};

pub use self::folder_pv::FolderPv;
pub use self::pool_pv::PoolPv;
pub use self::wanted::{WantedVolume, note_fs_type};
use crate::config::Config;
use crate::installation::Installation;

/// Rounded down to the largest of GiB and MiB that leaves at least ten.
pub fn capacity(size: u64) -> u64 {
    [1 << 30, 1 << 20]
        .into_iter()
        .find(|unit| size / unit >= 10)
        .map_or(size, |unit| size - size % unit)
}

pub fn provisioner_name(node: &Node, config: &Config) -> String {
    let name = format!("{}{}", names::STATIC_PROVISIONER_PREFIX, node.name());
    if config.use_node_name_only { name } else { format!("{name}-{}", node.metadata.uid) }
}

/// Whether a provisioner made it for this path on this node, under whatever UID the Node had then.
pub fn was_published_for(volume: &Volume, node: &str, path: &str) -> bool {
    let provisioner = volume.metadata.annotation(names::PROVISIONED_BY).unwrap_or_default();
    let owner = provisioner.strip_prefix(names::STATIC_PROVISIONER_PREFIX);
    volume.spec.local.as_ref().is_some_and(|local| local.path == path)
        && owner.is_some_and(|owner| owner == node || without_node_uid(owner) == Some(node))
}

/// A disk's own PVs, the one that matters most first. There are several only where the static provisioner made them.
pub fn ranked(mut own: Vec<Arc<Volume>>, disk: &DiskSpec) -> Vec<Arc<Volume>> {
    own.sort_by_cached_key(|volume| {
        let released = volume.release().is_some();
        let unbound =
            (volume.claim().is_none(), released, released && volume.metadata.is_terminating());
        (unbound, volume.path() != Some(&disk.path), volume.metadata.name.clone())
    });
    own
}

/// Makes a PV the agent's. An unbound one is reserved in the same write, until its disk is seen to be clean.
pub fn take_over(
    volume: &Volume,
    node: &str,
    found: &Identity,
    installation: &Installation,
) -> Write {
    let mut finalizers = volume.metadata.finalizers.clone();
    // The API server refuses a new finalizer on a terminating object.
    if !volume.metadata.is_terminating() && !volume.metadata.has_finalizer(names::ERASE_FINALIZER) {
        finalizers.push(names::ERASE_FINALIZER.to_owned());
    }
    let identity = Identity::of(volume).unwrap_or_else(|| found.clone());
    let mut patch = json!({
        "metadata": {
            "labels": { names::NODE: names::label_value(node) },
            "annotations": { names::DISK_IDENTITY: json!(identity).to_string(), names::KEPT: null, names::INSTALLATION: installation.name() },
            "finalizers": finalizers,
        },
    });
    if volume.spec.claim_ref.is_none() {
        patch["spec"] = json!({ "claimRef": reservation() });
    }
    Write::patch(volume, patch)
}

/// Keeps a PV from every claim, and drops what its last release left on it.
pub fn reserve(volume: &Volume) -> Write {
    let mut annotations = json!({});
    for &name in OF_THE_LAST_CLAIM {
        // An admin who has cleared `claimRef` may give the volume to the same claim again.
        if name != names::PROMISE || volume.claim().is_some() {
            annotations[name] = Value::Null;
        }
    }
    if volume.metadata.annotation(names::RESCUE).is_some() {
        annotations[names::RESCUE] = Value::Null;
        annotations[names::UNDO_PERIOD] = volume.own_undo_period().into();
    }
    Write::patch(
        volume,
        json!({ "metadata": { "annotations": annotations }, "spec": { "claimRef": reservation() } }),
    )
}

/// Those of `labelsForPV` win over those that are copied from the node.
fn configured_labels(config: &Config, node: &Node) -> Labels {
    let node_labels = node.metadata.labels.iter();
    let copied = node_labels.filter(|(label, _)| config.node_labels_for_pv.contains(label));
    let mut labels: Labels = copied
        .chain(config.labels_for_pv.iter())
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    labels.remove(names::NODE);
    labels
}

/// A PV's `nodeAffinity`.
fn pinned_to(hostname: &str) -> Value {
    let on_node = json!({ "key": names::HOSTNAME, "operator": "In", "values": [hostname] });
    json!({ "required": { "nodeSelectorTerms": [{ "matchExpressions": [on_node] }] } })
}

fn reservation() -> Value {
    json!({ "namespace": names::RESERVED_NAMESPACE, "name": names::RESERVED_NAME, "uid": null, "resourceVersion": null })
}

pub fn resize(volume: &Volume, capacity: u64) -> Write {
    Write::patch(
        volume,
        json!({ "spec": { "capacity": { "storage": quantity::format(capacity) } } }),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_the_static_provisioners() {
        let name = |entry, node, class| candidate_names(entry, node, class)[0].clone();
        assert_eq!(name("mount1", "test-node", "sc1"), "local-pv-aaaafef5");
        assert_eq!(name("nvme0n1", "worker-1", "fast-disks"), "local-pv-db35c661");
        assert_eq!(name("nvme1n1", "worker-2", "fast-disks"), "local-pv-c74f9fb");
    }

    #[test]
    fn capacity_is_rounded_as_the_static_provisioner_does() {
        let sizes =
            [1_000_204_886_016, 10_737_418_239, 5_368_709_120, 1 << 40, 102_400, 10_485_759];
        assert_eq!(
            sizes.map(|size| quantity::format(capacity(size))),
            ["931Gi", "10239Mi", "5Gi", "1Ti", "100Ki", "10485759"]
        );
    }

    #[test]
    fn either_form_of_the_owner_is_recognised_but_not_another_nodes() {
        let published = |owner: &str, path| {
            let metadata = json!({ "annotations": { names::PROVISIONED_BY: format!("local-volume-provisioner-{owner}") } });
            let volume = serde_json::from_value(
                json!({ "metadata": metadata, "spec": { "local": { "path": "/d/a" } } }),
            );
            was_published_for(&volume.unwrap(), "n1", path)
        };
        let uid = "0b5e6f1c-1111-2222-3333-444455556666";
        assert!(published("n1", "/d/a") && published(&format!("n1-{uid}"), "/d/a"));
        assert!(
            !published("n1", "/d/b")
                && !published("n10", "/d/a")
                && !published(&format!("n1-b-{uid}"), "/d/a")
        );
    }

    #[test]
    fn a_reserved_pv_forgets_its_last_claim() {
        let volume = json!({ "metadata": { "annotations": { names::SAVED_CLAIM: "{}" } } });
        let patch = reserve(&serde_json::from_value(volume).unwrap()).body();
        let patch: Value = serde_json::from_str(&patch).unwrap();
        assert_eq!(patch["metadata"]["annotations"].get(names::SAVED_CLAIM), Some(&Value::Null));
    }

    #[test]
    fn a_configured_label_wins_over_the_nodes_on_a_pools_pv_too() {
        let texts = [("nodeLabelsForPV", "[zone, rack]"), ("labelsForPV", "{zone: configured}")];
        let labels = json!({ names::HOSTNAME: "n1", "zone": "copied", "rack": "copied" });
        let spec = DiskSpec::in_pool("n1", "fast", "p", &"pvc-1.block".parse().unwrap());
        let disk = serde_json::from_value(json!({ "metadata": {}, "spec": spec })).unwrap();
        let place = PoolPv {
            volume: &holystone_api::pool::PoolVolume::of(&disk).unwrap(),
            node: &serde_json::from_value(json!({ "metadata": { "labels": labels } })).unwrap(),
            class: &Default::default(),
            config: &Config::from_texts(&texts).unwrap().0,
            installation: &Installation::default(),
        };
        let made: Volume =
            serde_json::from_str(&place.create(1, Value::Null).unwrap().body()).unwrap();
        let values = ["zone", "rack"].map(|label| made.metadata.label(label));
        assert_eq!(values, [Some("configured"), Some("copied")]);
    }
}
