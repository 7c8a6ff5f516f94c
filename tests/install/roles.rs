//! Each controller alone, with nothing but its own role. In the chart one role could hide a gap in another.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use holystone_lab::{Cluster, eventually, free_port, http_get};
use serde_json::json;

use crate::chart::NAMESPACE;
use crate::common::{Objects, controller_command, text};

pub const CONTROLLERS: [&str; 9] = [
    "reclaim",
    "recovery",
    "growth",
    "unstick",
    "rebind",
    "move",
    "statefulset",
    "pv-protection",
    "pvc-protection",
];

pub async fn suffice_for_every_watch(cluster: Cluster) -> Result<()> {
    let mut objects = Vec::new();
    let bindings = cluster.get("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings").await?;
    let local = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{NAMESPACE}/rolebindings");
    let local = cluster.get(&local).await?;
    for name in CONTROLLERS {
        let metadata = json!({ "namespace": NAMESPACE, "name": name });
        cluster
            .create(json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata }))
            .await?;
        for list in [&bindings, &local] {
            let mut shipped = list["items"].as_array().into_iter().flatten();
            let own = shipped.find(|it| it["metadata"]["name"] == format!("holystone-{name}"));
            objects.extend(own.map(|binding| {
                json!({
                    "apiVersion": list["apiVersion"], "kind": text(&list["kind"]).trim_end_matches("List"),
                    "metadata": metadata, "roleRef": binding["roleRef"],
                    "subjects": [{ "kind": "ServiceAccount", "namespace": NAMESPACE, "name": name }],
                })
            }));
        }
    }
    cluster.apply(json!({ "apiVersion": "v1", "kind": "List", "items": objects })).await?;
    try_join_all(CONTROLLERS.map(|name| starts(&cluster, name))).await.map(drop)
}

async fn starts(cluster: &Cluster, name: &str) -> Result<()> {
    let (account, port) =
        (cluster.service_account_kubeconfig(NAMESPACE, name).await?, free_port()?);
    let flags = [format!("--listen-address=127.0.0.1:{port}"), format!("--namespace={NAMESPACE}")];
    let command = controller_command(cluster, name).args(flags).arg("--dry-run");
    let controller = command.kubeconfig(account).spawn(name)?;
    eventually(&format!("{name} to watch all that it has listed"), async || {
        ensure!(http_get(port, "/ready").await?.status == 200, "{}", controller.log());
        let metrics = http_get(port, "/metrics").await?.body;
        let granted = |verb: &str| {
            let lines = metrics.lines().filter(|line| line.contains("result=\"ok\""));
            lines.filter(|line| line.contains(&format!("verb=\"{verb}\""))).count()
        };
        // Records are the one thing that is listed and not watched.
        let unwatched = usize::from(metrics.contains("resource=\"erasurerecords\""));
        ensure!(
            granted("watch") > 0 && granted("watch") + unwatched == granted("list"),
            "{metrics}"
        );
        Ok(())
    })
    .await
}
