//! The PV of a plain folder, shaped as local-path-provisioner's are, so that it can be given to that.

use holystone_api::disk::DiskSpec;
use holystone_api::kubernetes::{Class, Node, Volume};
use holystone_api::local_path::{Folder, NODE_ANNOTATION, PROVISIONER};
use holystone_api::{Object, Write, names, quantity};
use serde_json::{Value, json};

pub struct FolderPv<'a> {
    pub folder: &'a Folder,
    pub disk: &'a DiskSpec,
    /// The folder's, in case its `LocalDisk` is lost.
    pub identifiers: Option<&'a str>,
    pub node: &'a Node,
    pub class: &'a Class,
}

impl FolderPv<'_> {
    /// `None` if the node has no hostname label.
    pub fn create(&self, claim_ref: Value) -> Option<Write> {
        let (Folder { volume, terms, request, .. }, path) = (self.folder, &self.disk.path);
        let hostname = self.node.metadata.label(names::HOSTNAME)?;
        let mut annotations = json!({
            names::PROVISIONED_BY: PROVISIONER,
            names::LOCAL_PATH: json!(terms).to_string(),
            names::DISK_IDENTITY: json!(Folder::identity(volume)).to_string(),
            NODE_ANNOTATION: self.node.name(),
        });
        if let Some(identifiers) = self.identifiers {
            annotations[names::IDENTIFIERS] = identifiers.into();
        }
        if request.as_ref().is_some_and(|request| request.ephemeral) {
            annotations[names::UNDO_PERIOD] = "0s".into();
        }
        let (source, place) = match terms.is_local {
            true => ("local", json!({ "path": path })),
            // With DirectoryOrCreate, a pod would get a new folder while the base's disk is not mounted.
            false => ("hostPath", json!({ "path": path, "type": "Directory" })),
        };
        let volume = json!({
            "metadata": {
                "name": volume,
                "labels": { names::NODE: names::label_value(self.node.name()) },
                "annotations": annotations,
                "finalizers": [names::ERASE_FINALIZER],
            },
            "spec": {
                "capacity": { "storage": quantity::format(terms.bytes) },
                "accessModes": request.as_ref().map_or(json!(["ReadWriteOnce"]), |it| json!(it.access_modes)),
                "volumeMode": "Filesystem",
                "storageClassName": self.class.name(),
                "persistentVolumeReclaimPolicy": self.class.reclaim_policy,
                source: place,
                "nodeAffinity": super::pinned_to(hostname),
                "claimRef": claim_ref,
            },
        });
        Some(Write::create(Volume::KIND, volume))
    }
}
