//! A disk's PV as its class and the configuration would have it now.

use holystone_api::disk::DiskSpec;
use holystone_api::kubernetes::{Class, Node, Volume};
use holystone_api::policy::Reclaim;
use holystone_api::{Labels, Object, Write, names, quantity};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{capacity, configured_labels, provisioner_name};
use crate::config::{ClassConfig, Config};
use crate::installation::Installation;

const ALPHA_AFFINITY: &str = "volume.alpha.kubernetes.io/node-affinity";

pub struct WantedVolume<'a> {
    pub name: &'a str,
    pub disk: &'a DiskSpec,
    pub node: &'a Node,
    pub hostname: &'a str,
    pub class: &'a Class,
    pub class_config: &'a ClassConfig,
    pub config: &'a Config,
    pub installation: &'a Installation,
}

/// Stored on the PV. A PV is changed when this changes, so an admin's own edit of a PV stays until then.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct MadeFrom {
    /// Of all that can be patched.
    digest: String,
    policy: Option<Reclaim>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fs_type: Option<String>,
    /// The names of the configured labels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    labels: Vec<String>,
}

impl MadeFrom {
    fn of(volume: &Volume) -> Option<Self> {
        serde_json::from_str(volume.metadata.annotation(names::MADE_FROM)?).ok()
    }
}

/// For the view of a PV that was made elsewhere.
pub fn note_fs_type(volume: &mut Volume, fs_type: Option<&str>) {
    let fs_type = fs_type.filter(|it| !it.is_empty()).map(str::to_owned);
    let made_from = json!(MadeFrom { fs_type, ..MadeFrom::default() });
    volume.metadata.annotations.insert(names::MADE_FROM.into(), made_from.to_string());
}

impl WantedVolume<'_> {
    /// A `claim_ref` of `null` offers it to any claim.
    pub fn create(&self, size: u64, claim_ref: Value) -> Write {
        let mut volume = self.patchable();
        let metadata = &mut volume["metadata"];
        metadata["name"] = self.name.into();
        metadata["finalizers"] = json!([names::ERASE_FINALIZER]);
        metadata["labels"][names::NODE] = names::label_value(self.node.name()).into();
        let notes = &mut metadata["annotations"];
        notes[names::PROVISIONED_BY] = provisioner_name(self.node, self.config).into();
        notes[names::DISK_IDENTITY] = json!(self.disk.identity).to_string().into();
        notes[names::MADE_FROM] = json!(self.made_from()).to_string().into();
        if let Some(notes) = notes.as_object_mut() {
            notes.retain(|_, value| !value.is_null());
        }
        let spec = &mut volume["spec"];
        spec["storageClassName"] = self.class.name().into();
        spec["persistentVolumeReclaimPolicy"] = json!(self.class.reclaim_policy);
        spec["capacity"] = json!({ "storage": quantity::format(capacity(size)) });
        spec["volumeMode"] = self.mode().into();
        spec["local"] = json!({ "path": self.disk.path, "fsType": self.class_config.fs_type });
        spec["nodeAffinity"] = json!({ "required": { "nodeSelectorTerms": self.terms() } });
        spec["claimRef"] = claim_ref;
        Write::create(Volume::KIND, volume)
    }

    /// Whether the PV differs in a field that the API server lets nobody change.
    pub fn differs_for_good_from(&self, volume: &Volume) -> bool {
        let terms = volume.required_nodes().map(|required| json!(required.node_selector_terms));
        volume.spec.volume_mode != self.mode()
            || terms != Some(self.terms())
            || MadeFrom::of(volume).is_some_and(|then| then.fs_type != self.class_config.fs_type)
    }

    pub fn update(&self, volume: &Volume) -> Option<Write> {
        let (then, mut now) = (MadeFrom::of(volume), self.made_from());
        if let Some(then) = &then {
            now.fs_type.clone_from(&then.fs_type);
        }
        if then.as_ref() == Some(&now) {
            return None;
        }
        let (then, mut patch) = (then.unwrap_or_default(), self.patchable());
        let metadata = &mut patch["metadata"];
        for label in then.labels.iter().filter(|label| !now.labels.contains(label)) {
            metadata["labels"][label] = Value::Null;
        }
        let others = volume.metadata.owner_references.iter().filter(|owner| owner.kind != "Node");
        metadata["ownerReferences"] =
            others.map(|owner| json!(owner)).chain(self.owner()).collect();
        metadata["annotations"][names::MADE_FROM] = json!(now).to_string().into();
        // On a PV that was not made here, a policy that keeps data may be an admin's own.
        let policy_has_changed = match then.policy {
            Some(policy) => policy != self.class.reclaim_policy,
            None => volume.native_policy() == Reclaim::Delete,
        };
        if policy_has_changed {
            metadata["annotations"][names::SUSPENDED_POLICY] = Value::Null;
            patch["spec"]["persistentVolumeReclaimPolicy"] = json!(self.class.reclaim_policy);
        }
        Some(Write::patch(volume, patch))
    }

    fn made_from(&self) -> MadeFrom {
        MadeFrom {
            digest: names::digest(&[&self.patchable().to_string()]),
            policy: Some(self.class.reclaim_policy),
            fs_type: self.class_config.fs_type.clone(),
            labels: self.labels().iter().map(|(name, _)| name.clone()).collect(),
        }
    }

    fn patchable(&self) -> Value {
        // Beside the field, not instead of it: today's API server refuses a local PV without that.
        let affinity = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": self.terms() } });
        let affinity = self.config.use_alpha_api.then(|| affinity.to_string());
        json!({
            "metadata": {
                "labels": self.labels(),
                "annotations": { ALPHA_AFFINITY: affinity, names::INSTALLATION: self.installation.name() },
                "ownerReferences": Vec::from_iter(self.owner()),
            },
            "spec": { "mountOptions": self.class.mount_options, "accessModes": [self.class_config.access_mode] },
        })
    }

    fn mode(&self) -> &'static str {
        if self.class_config.block { "Block" } else { "Filesystem" }
    }

    fn terms(&self) -> Value {
        let own = json!({ "matchExpressions": [{ "key": names::HOSTNAME, "operator": "In", "values": [self.hostname] }] });
        [own].into_iter().chain(self.class_config.selector.iter().map(|term| json!(term))).collect()
    }

    fn owner(&self) -> Option<Value> {
        let node = self.node;
        let owner = json!({ "apiVersion": "v1", "kind": "Node", "name": node.name(), "uid": node.metadata.uid });
        self.config.set_pv_owner_ref.then_some(owner)
    }

    fn labels(&self) -> Labels {
        configured_labels(self.config, self.node)
    }
}
