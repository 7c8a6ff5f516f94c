//! The pause, while its CRD is replaced.

use std::fs;

use anyhow::{Result, ensure};
use holystone_api::crd::LOCAL_DISKS;
use holystone_api::names::PAUSED;
use holystone_lab::{Cluster, Program};
use holystone_runtime::pause::COPY;
use serde_json::Value;

use crate::chart::NAMESPACE;
use crate::common::{Objects, controller_command, holystone, install_crds};
use crate::switch_over::{has_data, prepare, start_agent};

async fn replace_crds(cluster: &Cluster) -> Result<()> {
    let crds = holystone(cluster, &["crds"]).run().await?;
    let kubectl = cluster.command(Program::Kubectl.path().await?).stdin(crds);
    kubectl.args(["replace", "--validate=false", "-f-"]).run().await.map(drop)
}

async fn reason(cluster: &Cluster) -> Result<Value> {
    let status = holystone(cluster, &["status", "-ojson"]).output().await?;
    Ok(serde_json::from_str::<Value>(&status.stdout)?["paused"].take())
}

/// It deletes every LocalDisk.
pub async fn outlasts_its_crd(cluster: Cluster) -> Result<()> {
    let crd = cluster.object("CustomResourceDefinition", "", LOCAL_DISKS);
    let copy = cluster.object("StorageClass", "", COPY);
    let is_paused = |object: &Value| object["metadata"]["annotations"][PAUSED] == "audit";
    let (old, config) = prepare(&cluster, &["clean"]).await?;
    let agent = start_agent(&old, &config).await?;
    let claim = old.claim(&cluster.namespace("shop").await?, "clean").await?;
    fs::write(format!("{}/clean/file", old.folder), "clean")?;
    old.disk_in("clean", "Bound").await?;

    // No controller runs yet.
    holystone(&cluster, &["pause", "--reason=audit"]).run().await?;
    replace_crds(&cluster).await?;
    ensure!(!is_paused(&crd.get().await?));
    claim.delete().await?;
    let disk = old.disk_in("clean", "Released").await?;
    disk.until("to be paused", |disk| disk["status"]["waiting"]["reason"] == "Paused").await?;
    ensure!(has_data(&old, "clean") && reason(&cluster).await? == "audit");
    holystone(&cluster, &["resume"]).run().await?;
    old.disk_in("clean", "Available").await?;
    ensure!(!has_data(&old, "clean") && copy.find().await?.is_none());
    agent.terminate().await?;

    // By the annotation alone, as the first release pauses and resumes.
    let account = cluster.service_account_kubeconfig(NAMESPACE, "holystone-controller").await?;
    let controller =
        controller_command(&cluster, "reclaim").arg(format!("--namespace={NAMESPACE}"));
    let _controller = controller.kubeconfig(account).spawn("controller")?;
    crd.annotate(PAUSED, Some("audit")).await?;
    copy.until("to have the pause", is_paused).await?;
    crd.delete().await?;
    crd.until_gone().await?;
    install_crds(&cluster).await?;
    crd.until("to have the pause again", is_paused).await?;
    crd.annotate(PAUSED, None).await?;
    copy.until_gone().await?;
    replace_crds(&cluster).await?;
    ensure!(reason(&cluster).await?.is_null());
    Ok(())
}
