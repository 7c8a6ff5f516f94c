//! The chart's roles, without Helm.

use std::path::PathBuf;

use anyhow::Result;
use holystone_lab::Cluster;
use serde_json::{Value, json};

const RBAC_VERSION: &str = "rbac.authorization.k8s.io/v1";

/// A kubeconfig that may do only what the chart grants these controllers, with `namespace` as Holystone's.
pub async fn shipped_roles(
    cluster: &Cluster,
    namespace: &str,
    controllers: &str,
) -> Result<PathBuf> {
    let account = cluster.unique_name("holystone");
    let object = |version: &str, kind: &str, name: &str| {
        let metadata = json!({ "namespace": namespace, "name": name });
        json!({ "apiVersion": version, "kind": kind, "metadata": metadata })
    };
    let mut objects = vec![object("v1", "ServiceAccount", &account)];
    let mut grant = |kind: &str, name: &str, rules: &Value| {
        let name = format!("{account}-{name}");
        let [mut role, mut binding] =
            [kind, &format!("{kind}Binding")].map(|kind| object(RBAC_VERSION, kind, &name));
        role["rules"] = rules.clone();
        binding["roleRef"] = json!({ "kind": kind, "name": name });
        binding["subjects"] =
            json!([{ "kind": "ServiceAccount", "namespace": namespace, "name": account }]);
        objects.extend([role, binding]);
    };
    let verbs = ["create", "get", "patch"];
    let lease =
        json!([{ "apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": verbs }]);
    grant("Role", "lease", &lease);
    for controller in controllers.split(',') {
        let file = format!("{}/deploy/chart/roles/{controller}.yaml", env!("CARGO_MANIFEST_DIR"));
        let rules: Value = serde_saphyr::from_str(&std::fs::read_to_string(file)?)?;
        grant("ClusterRole", controller, &rules["cluster"]);
        grant("Role", controller, &rules["namespace"]);
    }
    cluster
        .apply(json!({ "apiVersion": "v1", "kind": "List", "items": objects }).to_string())
        .await?;
    cluster.service_account_kubeconfig(namespace, &account).await
}
