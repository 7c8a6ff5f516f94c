//! The names, types and labels of the metrics.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use holystone_api::names;
use holystone_lab::{Cluster, eventually, free_port, http_get};
use serde_json::json;

use crate::common::{Objects, controller_command, manifests};
use crate::frozen_text;
use crate::site::Site;

/// A series is served only once it has a value, so each kind of work is done once.
pub async fn every_series_is_still_served(cluster: Cluster) -> Result<()> {
    cluster.restart_controller_manager(&["--controllers=*,-statefulset-controller"]).await?;
    let ports = [free_port()?, free_port()?];
    let listen = ports.map(|port| format!("--listen-address=127.0.0.1:{port}"));
    let site = Site::new(&cluster, "allowPlainFolders: true").await?;
    site.add_folder("a")?;
    let _agent = site.command().arg(&listen[0]).spawn("agent")?;
    let _controller = controller_command(&cluster, "reclaim,recovery,statefulset")
        .args([&listen[1], "--storageclass-names=lost", "--pvc-deletion-delay=0s"])
        .spawn("controller")?;

    site.claim("a").await?.leave().await?;
    let mut lost = manifests::local_volume("lost", "lost", "gone", "/mnt/lost");
    lost["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into();
    cluster.create(lost).await?;
    for (name, period) in [("held", "forever"), ("deleted", "0s")] {
        let mut volume = manifests::local_volume(name, name, &site.node_name, "/mnt/other");
        volume["metadata"]["annotations"] =
            json!({ names::PROVISIONED_BY: "other", names::UNDO_PERIOD: period });
        volume["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into();
        cluster.create(volume).await?.until_phase("Available").await?;
        let claim = cluster.create(manifests::claim(&site.namespace, name, name)).await?;
        claim.until_guarded().await?;
        claim.delete().await?;
    }

    let old = frozen_text("metrics.txt")?;
    eventually("every series", async || {
        let mut served = BTreeSet::new();
        for port in ports {
            served.extend(series(&http_get(port, "/metrics").await?.body));
        }
        let missing: Vec<_> = old.lines().filter(|line| !served.contains(*line)).collect();
        ensure!(missing.is_empty(), "{missing:#?}");
        Ok(())
    })
    .await
}

/// Each `# TYPE` line, and each name with each of its labels.
fn series(page: &str) -> Vec<String> {
    let mut found = Vec::new();
    for line in page.lines() {
        if line.starts_with("# TYPE") {
            found.push(line.to_owned());
        } else if let Some((name, labels)) = line.split_once('{') {
            let labels = labels.split("\",").filter_map(|label| label.split_once('='));
            found.extend(labels.map(|(label, _)| format!("{name} {label}")));
        }
    }
    found
}
