//! Running Helm on the chart.

use anyhow::{Result, bail, ensure};
use holystone_lab::{Cluster, Command, HOLYSTONE_IMAGE, Program, eventually};
use serde_json::Value;

use crate::common::Objects;

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");
pub const NAMESPACE: &str = "holystone";

pub async fn helm(cluster: &Cluster) -> Result<Command> {
    Ok(cluster.command(Program::Helm.path().await?).args(["--namespace", NAMESPACE]))
}

/// Installs or upgrades the release `holystone` with the lab's image. It does not wait for pods.
pub async fn install(cluster: &Cluster, values: &Value) -> Result<()> {
    let helm = helm(cluster).await?.args(["upgrade", "--install", "holystone", CHART]);
    helm.args(["--create-namespace", "--values=-", &format!("--set=image={HOLYSTONE_IMAGE}")])
        .stdin(values.to_string())
        .run()
        .await
        .map(drop)
}

/// Waits until its pods are gone, and returns the warnings that Helm printed.
#[allow(dead_code, reason = "the trial removes its whole cluster")]
pub async fn uninstall(cluster: &Cluster) -> Result<String> {
    let output = helm(cluster).await?.args(["uninstall", "holystone"]).output().await?;
    ensure!(output.status.success(), "{output:?}");
    eventually("Holystone's pods to go", async || {
        let pods = cluster.list("Pod", NAMESPACE).await?;
        let is_own =
            |pod: &&Value| pod["metadata"]["labels"]["app.kubernetes.io/name"] == "holystone";
        pods.iter().find(is_own).map_or(Ok(()), |pod| bail!("{}", pod["metadata"]["name"]))
    })
    .await?;
    Ok(output.stderr)
}
