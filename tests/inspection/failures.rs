//! No cluster, no permission and no CRDs: one line each, with the cause and the remedy.

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Command, free_port};
use serde_json::json;

use crate::common::holystone;
use crate::fixture::ensure_says;

const NEED_CRDS: [&str; 6] =
    ["status", "records", "why disk/a", "disk cordon a", "pause", "resume"];
const OTHERS: [&str; 6] =
    ["why pod/a", "preflight", "handback", "restore --list", "reclaim a", "replace a-0"];

async fn all_fail(
    cluster: &Cluster,
    lines: &[&str],
    set_up: impl Fn(Command) -> Command,
    exit_code: i32,
    words: [&str; 2],
) -> Result<()> {
    for line in lines {
        let command = holystone(cluster, &line.split(' ').collect::<Vec<_>>());
        let output = set_up(command).output().await?;
        let is_one_line = output.stdout.is_empty() && output.stderr.lines().count() == 1;
        ensure!(is_one_line && output.status.code() == Some(exit_code), "{line}: {output:?}");
        words.iter().try_for_each(|words| ensure_says(&output.stderr, words))?;
    }
    Ok(())
}

pub async fn no_cluster(cluster: Cluster) -> Result<()> {
    let (lines, home) = ([&NEED_CRDS[..], &OTHERS].concat(), cluster.temp_dir()?);
    let homeless = |command: Command| command.kubeconfig("").env("HOME", &home);
    all_fail(&cluster, &lines, homeless, 5, ["cannot find a cluster", "--kubeconfig"]).await?;
    let services = ["controller --listen-address=", "agent --listen-address="];
    let on_node = |command| homeless(command).env("MY_NODE_NAME", "n1");
    all_fail(&cluster, &services, on_node, 5, ["cannot find a cluster", "--kubeconfig"]).await?;
    let mistyped = |command: Command| command.args(["--context", "prdo"]);
    all_fail(&cluster, &["status"], mistyped, 5, ["prdo", "--context"]).await?;

    let server = json!({ "server": format!("http://127.0.0.1:{}", free_port()?) });
    let config = json!({
        "clusters": [{ "name": "down", "cluster": server }],
        "contexts": [{ "name": "down", "context": { "cluster": "down" } }],
        "current-context": "down",
    });
    let path = cluster.temp_dir()?.join("kubeconfig");
    std::fs::write(&path, config.to_string())?;
    let down = |command: Command| command.arg("--kubeconfig").arg(&path);
    all_fail(&cluster, &lines, down, 5, ["Connection refused", "kubectl cluster-info"]).await
}

pub async fn no_permission(cluster: Cluster) -> Result<()> {
    let namespace = cluster.namespace("nobody").await?;
    let config = cluster.service_account_kubeconfig(&namespace, "default").await?;
    let (lines, nobody) =
        ([&NEED_CRDS[..], &OTHERS].concat(), |it: Command| it.kubeconfig(&config));
    all_fail(&cluster, &lines, nobody, 6, [&namespace, "ask a cluster admin"]).await
}

pub async fn no_crds(cluster: Cluster) -> Result<()> {
    let words = ["CRDs are not installed", "holystone crds | kubectl apply -f -"];
    all_fail(&cluster, &NEED_CRDS, |command| command, 7, words).await
}
