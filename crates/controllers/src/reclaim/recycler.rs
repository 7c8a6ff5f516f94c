//! The recycler pod and its temporary claim, as they are created.

use holystone_api::kubernetes::{Claim, Pod, Volume};
use holystone_api::policy::EraseMethod;
use holystone_api::recycling::Attempt;
use holystone_api::{Object, Write, names};
use holystone_node::{Guards, Invocation, method_of};
use serde_json::{Value, json};

use super::View;
use super::template::Fields;

pub(super) const NAME_PREFIX: &str = "recycle-";
pub(super) const CONTAINER: &str = "erase";
const VOLUME_PATH: &str = "/volume";
const NODE_KUBELET: &str = "/node/kubelet";
const NODE_PROC: &str = "/node/proc";

/// The one name of a volume's recycler pod and temporary claim. It is a DNS label whatever the PV is called.
pub fn recycler_name(volume: &str) -> String {
    let start = volume[..volume.floor_char_boundary(38)].replace('.', "-");
    format!("{NAME_PREFIX}{start}-{}", names::digest(&[volume]))
}

pub(super) fn writable_mode(volume: &Volume) -> Option<&str> {
    volume.spec.access_modes.iter().map(String::as_str).find(|mode| *mode != "ReadOnlyMany")
}

pub(super) fn create_claim(view: &View, volume: &Volume, attempt: &Attempt) -> Write {
    let mode = Some(volume.spec.volume_mode.as_str()).filter(|mode| !mode.is_empty());
    let spec = json!({
        "volumeName": volume.name(),
        "storageClassName": volume.spec.storage_class_name,
        "volumeMode": mode,
        "accessModes": [writable_mode(volume)],
        "resources": { "requests": { "storage": volume.spec.capacity.storage } },
    });
    let metadata = metadata(view, volume, &attempt.id(volume));
    Write::create(Claim::KIND, json!({ "metadata": metadata, "spec": spec }))
}

/// The pod is labelled with its claim's UID, which nothing made before this attempt can know.
pub(super) fn create_pod(
    view: &View,
    volume: &Volume,
    attempt: &Attempt,
    claim: &Claim,
    method: Option<EraseMethod>,
) -> Write {
    let template = &view.settings.template;
    let mut metadata = metadata(view, volume, &claim.metadata.uid);
    metadata["finalizers"] = json!([names::RECYCLER_FINALIZER]);
    fill_in(&mut metadata["labels"], &template.labels);
    fill_in(&mut metadata["annotations"], &template.annotations);

    let mut volumes =
        vec![json!({ "name": "volume", "persistentVolumeClaim": { "claimName": claim.name() } })];
    let (mut mounts, mut devices) = (Vec::new(), Vec::new());
    if volume.spec.volume_mode == "Block" {
        devices.push(json!({ "name": "volume", "devicePath": VOLUME_PATH }));
    } else {
        mounts.push(json!({ "name": "volume", "mountPath": VOLUME_PATH }));
    }
    let mut show_node_folder = |name: &str, on_node: &str, in_pod: &str, propagation: &str| {
        volumes.push(json!({ "name": name, "hostPath": { "path": on_node, "type": "Directory" } }));
        mounts.push(json!({ "name": name, "mountPath": in_pod, "readOnly": true, "mountPropagation": propagation }));
    };
    if volume.spec.local.is_some() {
        // Without propagation the pod would keep its copy of every other pod's mounts.
        show_node_folder(
            "kubelet",
            &view.settings.flags.kubelet_dir,
            NODE_KUBELET,
            "HostToContainer",
        );
    }
    if volume.path().is_some() {
        show_node_folder("proc", "/proc", NODE_PROC, "None");
    }

    let own_uid =
        json!({ "name": "POD_UID", "valueFrom": { "fieldRef": { "fieldPath": "metadata.uid" } } });
    let mut env =
        template.container.get("env").and_then(Value::as_array).cloned().unwrap_or_default();
    env.push(own_uid);
    let mut container = json!({
        "name": CONTAINER,
        "command": ["holystone", "erase"],
        "args": arguments(view, volume, method),
        "env": env,
        "volumeMounts": mounts,
        "volumeDevices": devices,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    fill_in(&mut container, &template.container);
    set_default(&mut container, "image", json!(view.settings.flags.recycler_image));

    let mut spec = json!({
        "restartPolicy": "Never",
        // The controller enforces the two limits apart. This ends the pod even if the controller is down.
        "activeDeadlineSeconds": view.settings.start_limit().as_secs() + attempt.limit_seconds + 1,
        // An erasure may be cut off anywhere, and one that is no longer wanted must stop soon.
        "terminationGracePeriodSeconds": 2,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "volumes": volumes,
        "containers": [container],
    });
    fill_in(&mut spec, &template.spec);
    // The tenant's files may belong to anyone.
    set_default(&mut spec, "securityContext", json!({ "runAsUser": 0 }));
    if volume.path().is_some() {
        // There is only one node for it, and a full disk taints that.
        set_default(&mut spec, "tolerations", json!([{ "operator": "Exists" }]));
    }
    Write::create(Pod::KIND, json!({ "metadata": metadata, "spec": spec }))
}

fn arguments(view: &View, volume: &Volume, method: Option<EraseMethod>) -> Vec<String> {
    let mut guards =
        Guards { node_proc: volume.path().map(|_| NODE_PROC.into()), ..Guards::default() };
    if volume.spec.local.is_some() {
        guards.kubelet_dir = Some(NODE_KUBELET.into());
        guards.volume = Some(volume.name().to_owned());
    }
    if is_node_folder(volume) {
        guards.wait_for_containers = volume.spec.host_path.is_some();
        let own = volume.metadata.annotation(names::PLAIN_FOLDER);
        let inherited = || view.class.as_ref()?.metadata.annotation(names::PLAIN_FOLDER);
        if !own.or_else(inherited).is_some_and(|value| value.trim().eq_ignore_ascii_case("true")) {
            guards.refuse_bare_mount_point = true;
            guards.known_folder =
                volume.metadata.annotation(names::RECYCLED_FOLDER).map(str::to_owned);
        }
    }
    let invocation = Invocation {
        path: Some(VOLUME_PATH.into()),
        method: method.map(method_of).unwrap_or_default(),
        guards,
        ..Invocation::default()
    };
    let mut arguments = invocation.args();
    arguments.extend(volume.spec.local.as_ref().map(|_| "--own-pod=$(POD_UID)".into()));
    arguments
}

pub(super) fn is_node_folder(volume: &Volume) -> bool {
    volume.path().is_some() && volume.spec.volume_mode != "Block"
}

fn metadata(view: &View, volume: &Volume, attempt: &str) -> Value {
    json!({
        "namespace": view.settings.namespace,
        "name": recycler_name(volume.name()),
        "labels": { names::ATTEMPT: attempt },
        "annotations": { names::RECYCLES: volume.name() },
    })
}

fn fill_in(object: &mut Value, defaults: &Fields) {
    defaults.iter().for_each(|(name, value)| set_default(object, name, value.clone()));
}

fn set_default(object: &mut Value, name: &str, value: Value) {
    if let Some(fields) = object.as_object_mut() {
        fields.entry(name).or_insert(value);
    }
}
