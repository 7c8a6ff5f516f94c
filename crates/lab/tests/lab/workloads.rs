//! Objects that several tests need.

use anyhow::{Result, ensure};
use holystone_lab::{BUSYBOX_IMAGE, Cluster, eventually};
use serde_json::{Value, json};

/// Starts a pod on node-1 that runs `script` with the node's `path` as its local volume at /volume.
/// Returns the pod once the script has succeeded; it stays running.
pub async fn run_on_volume(
    cluster: &Cluster,
    mode: &str,
    path: &str,
    script: &str,
) -> Result<Value> {
    let name = cluster.namespace("volume").await?;
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["node-1"]});
    let volume = json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
        "spec": {
            "capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"], "volumeMode": mode,
            "local": {"path": path}, "storageClassName": name,
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
        },
    });
    let metadata = json!({"name": "tenant", "namespace": name});
    let claim = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata,
        "spec": {
            "resources": {"requests": {"storage": "1Mi"}}, "accessModes": ["ReadWriteOnce"],
            "volumeMode": mode, "storageClassName": name, "volumeName": name,
        },
    });
    let script = format!("{script}; echo done; exec sleep 3600");
    let mut container =
        json!({"name": "main", "image": BUSYBOX_IMAGE, "command": ["sh", "-ec", script]});
    match mode {
        "Block" => container["volumeDevices"] = json!([{"name": "data", "devicePath": "/volume"}]),
        _ => container["volumeMounts"] = json!([{"name": "data", "mountPath": "/volume"}]),
    }
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {
        "containers": [container],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "tenant"}}],
    }});
    cluster
        .apply(json!({"apiVersion": "v1", "kind": "List", "items": [volume, claim, pod]}))
        .await?;

    let pod = running_pod(cluster, &name, "node-1").await?;
    wait_for_pod_log(cluster, &name, "tenant", "done").await?;
    Ok(pod)
}

/// Waits for a running pod of the namespace on that node.
pub async fn running_pod(cluster: &Cluster, namespace: &str, node: &str) -> Result<Value> {
    let path = format!("/api/v1/namespaces/{namespace}/pods?fieldSelector=spec.nodeName%3D{node}");
    eventually("a running pod", async || {
        let pod = cluster.get(&path).await?["items"][0].clone();
        ensure!(pod["status"]["phase"] == "Running", "{}", pod["status"]);
        Ok(pod)
    })
    .await
}

pub async fn wait_for_pod_log(
    cluster: &Cluster,
    namespace: &str,
    pod: &str,
    text: &str,
) -> Result<()> {
    eventually(&format!("{text:?} in the pod's log"), async || {
        let log = cluster.kubectl(["logs", "--namespace", namespace, pod]).await?;
        ensure!(log.contains(text), "{log}");
        Ok(())
    })
    .await
}
