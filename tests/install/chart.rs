//! Running Helm on the chart.

use anyhow::Result;
use holystone_lab::{Cluster, Command, HOLYSTONE_IMAGE, Program};
use serde_json::Value;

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
