//! `why` on a cluster without Holystone. Its advice is pasted into a shell, and has to work.

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, eventually};
use serde_json::json;

use crate::common::{Objects, holystone, manifests};
use crate::fixture::{Site, ensure_says};

pub async fn pending_claim(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "pending", "WaitForFirstConsumer").await?;
    site.volume("small").await?.until_phase("Available").await?;
    let mut claim = manifests::claim(&site.name, "data", &site.name);
    claim["spec"]["resources"]["requests"]["storage"] = "5Gi".into();
    cluster.create(claim).await?;
    site.why("pvc/data", "NoConsumer", 4).await?;

    cluster.create(manifests::pod(&site.name, "db", "data", "true")).await?;
    let text = site.why("pod/db", "Unschedulable NoFittingVolume", 3).await?;
    ensure_says(&text, "fits 5Gi Filesystem (1 too small); the largest free one has 1Gi")
}

pub async fn terminating_then_retained(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "terminating", "Immediate").await?;
    let volume = site.volume("a").await?;
    volume.patch(json!({ "spec": { "persistentVolumeReclaimPolicy": "Delete" } })).await?;
    let claim = site.bound_claim("data").await?;
    let finalizers = ["kubernetes.io/pvc-protection", "example.com/backup"];
    claim.patch(json!({ "metadata": { "finalizers": finalizers } })).await?;
    let mut pod = manifests::pod(&site.name, "reader", "data", "true");
    pod["spec"]["nodeName"] = site.name.clone().into();
    let pod = cluster.create(pod).await?;
    pod.patch_status(json!({ "phase": "Succeeded" })).await?;
    claim.delete().await?;

    let text = site.why("pvc/data", "InUse", 3).await?;
    ensure_says(&text, "as long as pod reader exists")?;
    site.follow_advice(&text, "To keep the data").await?;
    site.follow_advice(&text, "To let the claim go [risks data]").await?;
    claim
        .until("to be unprotected", |it| it["metadata"]["finalizers"] == json!([finalizers[1]]))
        .await?;

    let text = site.why("pvc/data", "Finalizer", 4).await?;
    site.follow_advice(&text, "example.com/backup is gone for good").await?;
    claim.until_gone().await?;
    let text = site.why(&format!("pv/{}", volume.name), "Retained", 4).await?;
    ensure_says(&text, &format!("holystone restore -n {} data", site.name))?;
    site.why("pvc/data", "NotFound Retained", 3).await.map(drop)
}

pub async fn node_gone(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "gone", "Immediate").await?;
    site.volume("a").await?;
    site.bound_claim("data-db-0").await?;
    cluster.object("Node", "", &site.name).delete().await?;
    // The scheduler may not have heard of that yet, so the pod asks for a node that never was.
    let mut set = manifests::stateful_set(&site.name, "db", &site.name, 1, "true");
    set["spec"]["template"]["spec"]["nodeSelector"] = json!({ "pool": "none" });
    cluster.create(set).await?;
    let text = site.why("sts/db", "Degraded Unschedulable Bound Lost NodeGone", 3).await?;
    ensure_says(&text, &format!("holystone replace -n {} db-0", site.name))
}

pub async fn stuck_rollout(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "rollout", "Immediate").await?;
    site.volume("a").await?;
    site.bound_claim("data-db-0").await?;
    let mut set = manifests::stateful_set(&site.name, "db", &site.name, 1, "true");
    set["spec"]["template"]["spec"]["nodeName"] = site.name.clone().into();
    set["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 0.into();
    let set = cluster.create(set).await?;
    let pod = cluster.object("Pod", &site.name, "db-0");
    let marked = |pod: &serde_json::Value| pod["metadata"]["annotations"]["bad"] == "yes";
    let ready =
        json!({ "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] });
    pod.until_phase("Pending").await?;
    pod.patch_status(ready.clone()).await?;
    site.why("sts/db", "Ready", 0).await?;

    let bad = json!({ "metadata": { "annotations": { "bad": "yes" } } });
    set.patch(json!({ "spec": { "template": bad } })).await?;
    pod.until("to have the new template", marked).await?;
    let container = json!({
        "name": "main", "image": "", "imageID": "", "ready": false, "restartCount": 3,
        "state": { "waiting": { "reason": "CrashLoopBackOff", "message": "bad \x1b[2J flag" } },
    });
    pod.patch_status(json!({ "phase": "Running", "containerStatuses": [container] })).await?;
    let chain = "RolloutStuck CrashLoopBackOff Bound Bound";
    let text = site.why("sts/db", chain, 3).await?;
    ensure_says(&text, r"bad \u{1b}[2J flag")?;
    site.follow_advice(&text, "To go back to the last template").await?;
    set.until("to be reverted", |set| set["status"]["observedGeneration"] == 3).await?;

    let text = site.why("sts/db", chain, 3).await?;
    ensure_says(&text, "db-0 is of an earlier template")?;
    site.follow_advice(&text, "To replace it, keeping its claims").await?;
    pod.until("to have the old template", |pod| !marked(pod)).await?;
    pod.patch_status(ready).await?;
    site.why("sts/db", "Ready", 0).await.map(drop)
}

/// Someone who sees only their namespace gets an answer, and is told what it lacks.
pub async fn tenant(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "tenant", "Immediate").await?;
    site.volume("a").await?;
    site.bound_claim("data").await?;
    site.claim("second").await?;
    let (namespace, account) = (&*site.name, format!("--serviceaccount={}:default", site.name));
    let binding =
        ["create", "rolebinding", "view", "--clusterrole=view", &account, "-n", namespace];
    cluster.kubectl(binding).await?;
    let config = cluster.service_account_kubeconfig(namespace, "default").await?;
    for (claim, exit_code, words) in [("pvc/data", 0, "(fine)"), ("pvc/second", 1, "(cannot tell)")]
    {
        eventually("the tenant's answer", async || {
            let why = holystone(&cluster, &["why", claim, "-n", namespace]).kubeconfig(&config);
            let output = why.output().await?;
            ensure!(output.status.code() == Some(exit_code), "{output:?}");
            ensure_says(&output.stdout, words)?;
            ensure_says(&output.stderr, "no permission to list persistentvolumes")
        })
        .await?;
    }
    Ok(())
}
