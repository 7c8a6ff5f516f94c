//! The commands of install.md and migrate.md, as they are printed there.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Command, Group, HOLYSTONE_IMAGE, Options, Program};
use serde_json::json;

use crate::common::{Objects, binary, install_crds, manifests, manual};

const OLD_CHART: &str = "
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: fast-disks, labels: {app.kubernetes.io/name: old, app.kubernetes.io/instance: old}}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
";
const OLD_VALUES: &str =
    "{common: {rbac: true}, classes: [{name: fast-disks, hostDir: /mnt/fast, storageClass: true}]}";

/// They share a cluster, and each removes what it has installed.
pub fn group() -> Group {
    Group::new("pages", Options::control_plane())
        .concurrency(1)
        .test("switching_over_with_helm_3", |cluster| switches_over(cluster, Program::Helm))
        .test("switching_over_with_helm_4", |cluster| switches_over(cluster, Program::Helm4))
        .test("switching_over_from_a_daemon_set", switches_from_a_daemon_set)
        .test("helm_4_installs_over_applied_crds", installs_over_applied_crds)
        .test("the_manifest_takes_another_folder", installs_without_helm)
        .test("the_example_values_are_accepted", accepts_the_examples)
}

/// A shell in a folder that has `deploy` and `values.yaml`. With no nodes no pod runs, so `status` needs a person.
async fn shell(cluster: &Cluster, helm: Program, values: &str, script: &str) -> Result<Command> {
    let folder = cluster.temp_dir()?;
    symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy"), folder.join("deploy"))?;
    symlink(helm.path().await?, folder.join("helm"))?;
    symlink(Program::Kubectl.path().await?, folder.join("kubectl"))?;
    fs::write(folder.join("values.yaml"), values)?;
    fs::create_dir_all(folder.join("old/templates"))?;
    fs::write(folder.join("old/Chart.yaml"), "{apiVersion: v2, name: old, version: 1.0.0}")?;
    fs::write(folder.join("old/templates/class.yaml"), OLD_CHART)?;
    let start = r#"cd "$0"; PATH=$0:$PATH; holystone() { "$HOLYSTONE" "$@" || [ $? = 3 ]; }"#;
    let shell =
        cluster.command("bash").args(["-euo", "pipefail", "-c", &format!("{start}\n{script}")]);
    Ok(shell.arg(folder).env("HOLYSTONE", binary()).env("IMAGE", HOLYSTONE_IMAGE))
}

async fn switches_over(cluster: Cluster, helm: Program) -> Result<()> {
    let steps = &manual::blocks("docs/migrate.md", "## Switch over", "sh")?[0];
    let script = format!(
        "helm install old ./old -n $NAMESPACE; kubectl annotate storageclass fast-disks team=db
         {steps}
         helm uninstall holystone -n $NAMESPACE"
    );
    let shell = shell(&cluster, helm, OLD_VALUES, &script).await?;
    let shell = shell.env("NAMESPACE", cluster.namespace("old").await?);
    shell.env("OLD_RELEASE", "old").env("CLASSES", "fast-disks").run().await?;
    let class = cluster.object("StorageClass", "", "fast-disks");
    let notes = class.get().await?["metadata"]["annotations"].take();
    ensure!(notes["team"] == "db" && notes["meta.helm.sh/release-name"] == "holystone", "{notes}");
    class.delete().await
}

async fn switches_from_a_daemon_set(cluster: Cluster) -> Result<()> {
    let (namespace, labels) = (cluster.namespace("plain").await?, json!({ "app": "old" }));
    let pod = json!({ "containers": [{ "name": "provisioner", "image": "provisioner" }] });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
    let metadata = json!({ "namespace": namespace, "name": "old" });
    cluster.create(json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": spec })).await?;
    let class = cluster.create(manifests::class("fast-disks", "Delete")).await?;
    let block =
        |language| manual::blocks("docs/migrate.md", "### From a plain DaemonSet", language);
    let script = format!(
        "{}kubectl get daemonsets -n $NAMESPACE -o name; helm uninstall holystone -n $NAMESPACE >&2",
        block("sh")?[0]
    );
    let (uid, shell) =
        (class.uid().await?, shell(&cluster, Program::Helm, &block("yaml")?[0], &script).await?);
    let printed = shell.env("NAMESPACE", namespace).env("DAEMONSET", "old").run().await?;
    ensure!(
        printed.ends_with("\ndaemonset.apps/holystone-agent\n") && !printed.contains("apps/old\n"),
        "{printed}"
    );
    ensure!(class.uid().await? == uid);
    class.delete().await
}

async fn installs_over_applied_crds(cluster: Cluster) -> Result<()> {
    let block = |heading, language| manual::blocks("docs/install.md", heading, language);
    let script = format!(
        "kubectl delete crd --all; holystone crds | kubectl apply --server-side -f -
         {}{}{}kubectl delete storageclass fast-disks",
        block("## With Helm", "sh")?[0],
        block("## Upgrade", "sh")?[0],
        block("## Uninstall", "sh")?[0].replace("handback", "handback --dry-run || true"),
    );
    let shell =
        shell(&cluster, Program::Helm4, &block("## With Helm", "yaml")?[0], &script).await?;
    // No controller runs, and `status` says so.
    let printed = shell.run().await?;
    ensure!(
        printed.contains("ControllerNotRunning") && printed.contains("REVISION: 2"),
        "{printed}"
    );
    Ok(())
}

async fn installs_without_helm(cluster: Cluster) -> Result<()> {
    let steps = &manual::blocks("docs/install.md", "## Without Helm", "sh")?[0];
    let script = format!("{steps}kubectl get daemonsets,configmaps -n holystone -o yaml");
    let printed =
        shell(&cluster, Program::Helm, "", &script).await?.env("DISKS", "/mnt/disks").run().await?;
    ensure!(
        printed.contains("hostDir: /mnt/disks") && !printed.contains("/mnt/holystone"),
        "{printed}"
    );
    ensure!(printed.contains(HOLYSTONE_IMAGE));
    Ok(())
}

/// By the API server and by the agent's parser. None has run on its platform.
async fn accepts_the_examples(cluster: Cluster) -> Result<()> {
    install_crds(&cluster).await?;
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/examples"))? {
        let script = "helm template example deploy/chart -n $NAMESPACE --kube-version 1.34.0 -f values.yaml >all.yaml
            kubectl create --dry-run=server -f all.yaml
            helm template example deploy/chart -n $NAMESPACE --kube-version 1.34.0 -f values.yaml -s templates/agent-config.yaml | kubectl create -f -
            holystone preflight --configmap $NAMESPACE/example-holystone-config";
        let shell =
            shell(&cluster, Program::Helm, &fs::read_to_string(file?.path())?, script).await?;
        shell.env("NAMESPACE", cluster.namespace("example").await?).run().await?;
    }
    Ok(())
}
