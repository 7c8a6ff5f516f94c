//! Checks on Holystone's own pods while they run.

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Node, eventually};
use serde_json::{Value, json};

use super::{Handle, Objects, manifests, text};

/// Starts a pod with a `local` volume that has nothing to do with Holystone.
pub async fn start_bystander(cluster: &Cluster, node: &Node) -> Result<Handle> {
    let name = cluster.unique_name("bystander");
    let (namespace, path) = (cluster.namespace("bystander").await?, format!("/mnt/{name}"));
    node.create_dir(&path)?;
    let labels = cluster.object("Node", "", node.name()).get().await?["metadata"]["labels"].take();
    let hostname = text(&labels["kubernetes.io/hostname"]);
    cluster.create(manifests::local_volume(&name, &name, hostname, &path)).await?;
    cluster.create(manifests::claim(&namespace, "data", &name)).await?;
    let mut pod = manifests::pod(&namespace, "db", "data", "trap exit TERM; sleep 86400 & wait");
    pod["spec"]["tolerations"] = json!([{ "operator": "Exists" }]);
    let pod = cluster.create(pod).await?;
    pod.until_phase("Running").await?;
    Ok(pod)
}

/// Checks that `pod` sees the name of the tenant's volume under `kubelet_dir`, cannot write to it, and does not keep
/// it mounted.
pub async fn cannot_reach_volume(
    cluster: &Cluster,
    pod: &Handle,
    kubelet_dir: &str,
    tenant: &Handle,
) -> Result<()> {
    let uid = tenant.uid().await?;
    let script = format!(
        "cd {kubelet_dir}/pods/{uid}/volumes/kubernetes.io~local-volume/*; touch probe 2>&1 || true; cat /proc/self/mountinfo"
    );
    let exec = ["exec", "-n", &pod.namespace, &pod.name, "--", "sh", "-ec", &script];
    let seen = cluster.kubectl(exec).await?;
    ensure!(seen.contains("Read-only file system"), "{pod} can write to the volume of {tenant}");
    ensure!(!seen.contains(&uid), "{pod} keeps a volume of {tenant} mounted: {seen}");
    Ok(())
}

pub async fn until_logged(cluster: &Cluster, pod: &Handle, words: &str) -> Result<()> {
    eventually(&format!("{pod} to log {words:?}"), async || {
        let path = format!("/api/v1/namespaces/{}/pods/{}/log", pod.namespace, pod.name);
        let request = kube::core::Request::new(path).list(&Default::default())?;
        let log = cluster.client().request_text(request).await?;
        ensure!(log.contains(words), "{log}");
        Ok(())
    })
    .await
}

/// Runs a pod of this spec to its end, and returns its termination message.
pub async fn report_of(cluster: &Cluster, spec: Value) -> Result<String> {
    let metadata = json!({ "namespace": cluster.namespace("copy").await?, "name": "copy" });
    let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec });
    let report = |pod: &Value| {
        text(&pod["status"]["containerStatuses"][0]["state"]["terminated"]["message"]).to_owned()
    };
    Ok(report(&cluster.create(pod).await?.until("to end", |pod| !report(pod).is_empty()).await?))
}
