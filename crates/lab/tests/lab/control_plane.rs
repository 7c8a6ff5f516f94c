//! What works without privileges.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use holystone_lab::{Cluster, Component, MIB, Options, Program, eventually, eventually_within};
use serde_json::json;

pub async fn a_service_account_has_only_its_own_rights(cluster: Cluster) -> Result<()> {
    let namespace = cluster.namespace("rights").await?;
    let kubeconfig = cluster.service_account_kubeconfig(&namespace, "default").await?;
    let kubectl = cluster.command(Program::Kubectl.path().await?).kubeconfig(kubeconfig);
    let refusal = kubectl.args(["get", "secrets"]).output().await?.stderr;
    ensure!(
        refusal.contains(&format!("\"system:serviceaccount:{namespace}:default\" cannot list")),
        "{refusal}"
    );
    Ok(())
}

pub async fn an_applied_crd_is_served_at_once(cluster: Cluster) -> Result<()> {
    let crd = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.lab.example}
spec:
  group: lab.example
  scope: Cluster
  names: {plural: things, kind: Thing}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]";
    cluster.apply(crd).await?;
    assert_eq!(cluster.get("/apis/lab.example/v1/things").await?["kind"], "ThingList");
    Ok(())
}

pub async fn a_process_can_be_followed_measured_and_ended(cluster: Cluster) -> Result<()> {
    let script = r#"trap 'exit 7' TERM; echo "using $KUBECONFIG"; sleep 3600 & wait"#;
    let process = cluster.command("sh").args(["-c", script]).spawn("script")?;
    assert_eq!(
        process.wait_for_log("using").await?,
        format!("using {}", cluster.kubeconfig().display())
    );
    assert_eq!(process.terminate().await?.code(), Some(7));
    let error = process.wait_for_log("never printed").await.err().map(|error| error.to_string());
    ensure!(
        error.as_ref().is_some_and(|error| error.contains("ended (exit status: 7)")),
        "{error:?}"
    );

    let usage = cluster.component(Component::ApiServer)?.usage()?;
    ensure!(usage.cpu > Duration::from_millis(100) && usage.peak_rss > 50 * MIB, "{usage:?}");
    Ok(())
}

pub async fn a_wait_that_times_out_reports_the_last_error(_: Cluster) -> Result<()> {
    let outcome: Result<()> =
        eventually_within(Duration::from_millis(50), "rain", async || bail!("still dry")).await;
    assert_eq!(
        outcome.map_err(|error| format!("{error:#}")),
        Err("waited 50ms in vain for: rain: still dry".into())
    );
    Ok(())
}

pub async fn components_restart_and_the_data_stays(cluster: Cluster) -> Result<()> {
    cluster.stop_controller_manager().await?;
    let namespace = cluster.namespace("restart").await?;
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "template": template});
    let metadata = json!({"name": "set", "namespace": namespace});
    cluster.apply(json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec})).await?;

    cluster.stop_api_server().await?;
    ensure!(cluster.get("/version").await.is_err());
    cluster.start_api_server().await?;
    cluster.restart_controller_manager(&["--controllers=statefulset-controller"]).await?;

    let pod = format!("/api/v1/namespaces/{namespace}/pods/set-0");
    eventually("the set's pod", async || cluster.get(&pod).await).await?;
    let published =
        cluster.get(&format!("/api/v1/namespaces/{namespace}/configmaps/kube-root-ca.crt")).await;
    ensure!(published.is_err(), "a controller runs that was switched off");
    Ok(())
}

pub async fn a_failed_start_says_why_and_keeps_its_logs(_: Cluster) -> Result<()> {
    let outcome = Cluster::start(Options::control_plane().api_server_flag("--no-such-flag")).await;
    let error = format!("{:#}", outcome.err().context("it started")?);
    ensure!(error.contains("unknown flag: --no-such-flag"), "{error}");
    let logs = error
        .split_once("kept in ")
        .and_then(|(_, rest)| rest.split(')').next())
        .context("no logs named")?;
    Ok(std::fs::remove_dir_all(logs)?)
}

pub async fn helm_and_promtool_are_fetched(cluster: Cluster) -> Result<()> {
    assert_eq!(
        cluster.command(Program::Helm.path().await?).args(["list", "--short"]).run().await?,
        ""
    );
    let promtool = cluster.command(Program::Promtool.path().await?).args(["check", "metrics"]);
    promtool.stdin("# HELP disks Disks found.\n# TYPE disks gauge\ndisks 1\n").run().await.map(drop)
}
