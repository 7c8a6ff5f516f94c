//! The PV of a pool's volume.

use holystone_api::kubernetes::{Class, Node, Volume};
use holystone_api::pool::{DRIVER, PoolVolume};
use holystone_api::{Object, Write, names, quantity};
use serde_json::{Value, json};

use crate::config::Config;
use crate::installation::Installation;

pub struct PoolPv<'a> {
    pub volume: &'a PoolVolume,
    pub node: &'a Node,
    pub class: &'a Class,
    pub config: &'a Config,
    pub installation: &'a Installation,
}

impl PoolPv<'_> {
    /// `None` if the node has no hostname label.
    pub fn create(&self, size: u64, claim_ref: Value) -> Option<Write> {
        let (name, request) = (&self.volume.name, self.volume.request.as_ref());
        let hostname = self.node.metadata.label(names::HOSTNAME)?;
        let mut labels = json!(super::configured_labels(self.config, self.node));
        labels[names::HOSTNAME] = hostname.into();
        labels[names::NODE] = names::label_value(self.node.name()).into();
        let mut annotations = json!({
            names::PROVISIONED_BY: DRIVER,
            names::DISK_IDENTITY: json!(name.identity()).to_string(),
        });
        if let Some(installation) = self.installation.name() {
            annotations[names::INSTALLATION] = installation.into();
        }
        if request.is_some_and(|request| request.ephemeral) {
            annotations[names::UNDO_PERIOD] = "0s".into();
        }
        let filesystem = name.content.filesystem();
        let volume = json!({
            "metadata": {
                "name": name.stem(),
                "labels": labels,
                "annotations": annotations,
                "finalizers": [names::ERASE_FINALIZER],
            },
            "spec": {
                "capacity": { "storage": quantity::format(size) },
                "accessModes": request.map_or(json!(["ReadWriteOnce"]), |request| json!(request.access_modes)),
                "volumeMode": if filesystem.is_some() { "Filesystem" } else { "Block" },
                "storageClassName": self.class.name(),
                "persistentVolumeReclaimPolicy": self.class.reclaim_policy,
                "mountOptions": filesystem.map(|_| &self.class.mount_options),
                "csi": { "driver": DRIVER, "volumeHandle": name.to_string(), "fsType": filesystem },
                "nodeAffinity": super::pinned_to(hostname),
                "claimRef": claim_ref,
            },
        });
        Some(Write::create(Volume::KIND, volume))
    }
}
