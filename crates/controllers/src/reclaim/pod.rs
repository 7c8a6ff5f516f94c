//! What recycler pods and inspection pods have in common.

use holystone_api::kubernetes::Pod;
use holystone_api::{Object, Write, names};
use serde_json::{Value, json};

use super::Settings;
use super::template::Fields;

pub(super) const VOLUME_PATH: &str = "/volume";
pub(super) const NODE_PROC: &str = "/node/proc";

/// A DNS label, whatever the PV is called.
pub(super) fn pod_name(prefix: &str, volume: &str) -> String {
    let start = volume[..volume.floor_char_boundary(38)].replace('.', "-");
    format!("{prefix}{start}-{}", names::digest(&[volume]))
}

/// What a pod for a volume on a node may do, unless the template says otherwise.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rights {
    /// Enough to drop a tenant's partitions, locking flags and extended attributes, and to unmount the copies of
    /// other pods' volumes that come with the kubelet's folder.
    Capabilities,
    /// Also opens the node's devices. With these in view, a Block volume would seem to be in use by the kubelet's own
    /// loop device.
    Privileged,
}

pub(super) struct NewPod {
    metadata: Value,
    pub spec: Value,
    pub container: Value,
    rights: Option<Rights>,
}

impl NewPod {
    pub fn new(metadata: Value, mut container: Value, deadline_seconds: u64) -> Self {
        container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
        let spec = json!({
            "restartPolicy": "Never",
            // This ends the pod even if the controller is down.
            "activeDeadlineSeconds": deadline_seconds,
            // An erasure may be cut off anywhere, and one that is no longer wanted must stop soon.
            "terminationGracePeriodSeconds": 2,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
        });
        Self { metadata, spec, container, rights: None }
    }

    pub fn add_volume(&mut self, volume: Value, mount: Value) {
        let list = if mount.get("devicePath").is_some() { "volumeDevices" } else { "volumeMounts" };
        push(&mut self.spec["volumes"], volume);
        push(&mut self.container[list], mount);
    }

    /// For a `local` or `hostPath` volume.
    pub fn run_on_node(&mut self, rights: Rights) {
        self.rights = Some(rights);
        self.add_volume(
            json!({ "name": "proc", "hostPath": { "path": "/proc", "type": "Directory" } }),
            json!({ "name": "proc", "mountPath": NODE_PROC, "readOnly": true }),
        );
    }

    /// Fills in the admin's template, and then the defaults.
    pub fn create(self, settings: &Settings) -> Write {
        let Self { mut metadata, mut spec, mut container, rights } = self;
        let template = &settings.template;
        fill_in(&mut metadata["labels"], &template.labels);
        fill_in(&mut metadata["annotations"], &template.annotations);
        fill_in(&mut spec, &template.spec);
        fill_in(&mut container, &template.container);
        set_default(&mut container, "image", json!(settings.flags.recycler_image));
        let own_uid = json!({ "name": "POD_UID", "valueFrom": { "fieldRef": { "fieldPath": "metadata.uid" } } });
        push(&mut container["env"], own_uid);
        // The tenant's files may belong to anyone.
        set_default(&mut spec, "securityContext", json!({ "runAsUser": 0 }));
        if let Some(rights) = rights {
            // There is only one node for it, and a full disk taints that.
            set_default(&mut spec, "tolerations", json!([{ "operator": "Exists" }]));
            set_default(&mut container, "securityContext", json!({}));
            grant(&mut container["securityContext"], rights);
        }
        spec["containers"] = json!([container]);
        Write::create(Pod::KIND, json!({ "metadata": metadata, "spec": spec }))
    }
}

fn grant(context: &mut Value, rights: Rights) {
    let is_restricted = ["capabilities", "privileged", "allowPrivilegeEscalation"]
        .iter()
        .any(|field| context.get(field).is_some());
    if rights == Rights::Privileged && !is_restricted {
        set_default(context, "privileged", true.into());
    } else {
        set_default(context, "capabilities", json!({ "add": ["SYS_ADMIN", "LINUX_IMMUTABLE"] }));
    }
}

/// The list may be absent so far.
pub(crate) fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

fn fill_in(object: &mut Value, defaults: &Fields) {
    defaults.iter().for_each(|(name, value)| set_default(object, name, value.clone()));
}

fn set_default(object: &mut Value, name: &str, value: Value) {
    if let Some(fields) = object.as_object_mut() {
        fields.entry(name).or_insert(value);
    }
}
