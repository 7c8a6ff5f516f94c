//! Small manifests. A test changes what it needs, as in `claim["spec"]["volumeMode"] = "Block".into()`.

use holystone_lab::BUSYBOX_IMAGE;
use serde_json::{Value, json};

/// Binds at once; set `volumeBindingMode` for `WaitForFirstConsumer`.
pub fn class(name: &str, reclaim_policy: &str) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": { "name": name },
        "provisioner": "kubernetes.io/no-provisioner",
        "reclaimPolicy": reclaim_policy,
    })
}

/// As the chart makes it.
pub fn csi_driver() -> Value {
    let spec = json!({ "attachRequired": false, "fsGroupPolicy": "File" });
    json!({ "apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver", "metadata": { "name": "csi.holystone.dev" }, "spec": spec })
}

/// `parameters` are those besides `pool`.
pub fn pool_class(name: &str, pool: &str, mut parameters: Value) -> Value {
    let mut class = class(name, "Delete");
    parameters["pool"] = pool.into();
    class["provisioner"] = "csi.holystone.dev".into();
    class["volumeBindingMode"] = "WaitForFirstConsumer".into();
    class["allowVolumeExpansion"] = true.into();
    class["parameters"] = parameters;
    class
}

/// A Node object with no kubelet behind it.
pub fn node(name: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name, "labels": { "kubernetes.io/hostname": name } } })
}

/// A `local` PV of 1Gi and policy Retain.
pub fn local_volume(name: &str, class: &str, hostname: &str, path: &str) -> Value {
    let on_node =
        json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": [hostname] });
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": { "name": name },
        "spec": {
            "storageClassName": class,
            "capacity": { "storage": "1Gi" },
            "accessModes": ["ReadWriteOnce"],
            "local": { "path": path },
            "nodeAffinity": { "required": { "nodeSelectorTerms": [{ "matchExpressions": [on_node] }] } },
        },
    })
}

pub fn claim(namespace: &str, name: &str, class: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": { "namespace": namespace, "name": name },
        "spec": claim_spec(class),
    })
}

pub fn sized_claim(namespace: &str, name: &str, class: &str, size: &str, mode: &str) -> Value {
    let mut claim = claim(namespace, name, class);
    claim["spec"]["resources"]["requests"]["storage"] = size.into();
    claim["spec"]["volumeMode"] = mode.into();
    claim
}

/// Like [`pod`], with a Block claim at `/dev/data`.
pub fn block_pod(namespace: &str, name: &str, claim: &str, script: &str) -> Value {
    let mut pod = pod(namespace, name, claim, script);
    let container = &mut pod["spec"]["containers"][0];
    container["volumeMounts"].take();
    container["volumeDevices"] = json!([{ "name": "data", "devicePath": "/dev/data" }]);
    pod
}

/// Runs a shell script once, with the claim at `/data`.
pub fn pod(namespace: &str, name: &str, claim: &str, script: &str) -> Value {
    let mut spec = pod_spec(script);
    spec["restartPolicy"] = "Never".into();
    spec["volumes"] = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": claim } }]);
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "namespace": namespace, "name": name }, "spec": spec })
}

/// Each replica runs a shell script with its claim `data-NAME-N` at `/data`, and then idles until it is stopped.
pub fn stateful_set(
    namespace: &str,
    name: &str,
    class: &str,
    replicas: u32,
    script: &str,
) -> Value {
    let labels = json!({ "app": name });
    let pod = pod_spec(&format!("trap exit TERM\n{script}\nsleep 86400 & wait"));
    json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": { "namespace": namespace, "name": name },
        "spec": {
            "replicas": replicas,
            "serviceName": name,
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": pod },
            "volumeClaimTemplates": [{ "metadata": { "name": "data" }, "spec": claim_spec(class) }],
        },
    })
}

fn claim_spec(class: &str) -> Value {
    json!({ "storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Mi" } } })
}

fn pod_spec(script: &str) -> Value {
    let mounts = json!([{ "name": "data", "mountPath": "/data" }]);
    json!({
        "automountServiceAccountToken": false,
        "containers": [{ "name": "main", "image": BUSYBOX_IMAGE, "command": ["sh", "-ec", script], "volumeMounts": mounts }],
    })
}
