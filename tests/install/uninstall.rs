//! An uninstall with no `handback`.

use std::fs;

use anyhow::{Result, ensure};
use holystone_api::names::{RELEASE, UNDO_PERIOD};
use holystone_lab::{Cluster, Program};
use serde_json::Value;

use crate::common::{Objects, holystone};
use crate::switch_over::{has_data, prepare, start_agent};
use crate::{chart, policies};

/// It uninstalls the chart, and installs it again.
pub async fn keeps_held_data_and_warns(cluster: Cluster) -> Result<()> {
    let entries = ["clean-ended", "clean-restored"];
    let (old, config) = prepare(&cluster, &entries).await?;
    cluster.object("StorageClass", "", &old.class).annotate(UNDO_PERIOD, Some("1h")).await?;
    let (agent, namespace) = (start_agent(&old, &config).await?, cluster.namespace("shop").await?);
    for entry in entries {
        let claim = old.claim(&namespace, entry).await?;
        fs::write(format!("{}/{entry}/file", old.folder), entry)?;
        old.disk_in(entry, "Bound").await?;
        claim.delete().await?;
        old.disk_in(entry, "Held").await?;
    }
    let [ended, restored] = entries.map(|entry| old.volume(entry));
    let release =
        async || anyhow::Ok(ended.get().await?["metadata"]["annotations"][RELEASE].take());
    let before = release().await?;

    let retain = r#"-p={"spec":{"persistentVolumeReclaimPolicy":"Retain"}}"#;
    let kubectl = cluster.command(Program::Kubectl.path().await?);
    let patched = kubectl.clone().args(["patch", "pv", &ended.name, retain]).output().await?;
    ensure!(patched.stderr.contains("holystone.dev/reclaim=Retain"), "{patched:?}");
    let labelled = kubectl.args(["label", "pv", &ended.name, "team=db"]).output().await?;
    ensure!(labelled.status.success() && labelled.stderr.is_empty(), "{labelled:?}");

    let status = async || anyhow::Ok(holystone(&cluster, &["status"]).output().await?.stdout);
    ensure!(!status().await?.contains("holystone handback"));
    agent.terminate().await?;
    let warnings = chart::uninstall(&cluster).await?;
    for words in ["run: holystone handback", &format!("released PV {} stays", ended.name)] {
        ensure!(warnings.contains(words), "{words:?} is not in:\n{warnings}");
    }
    ensure!(status().await?.contains("holystone handback"));
    for entry in entries {
        ensure!(old.would(entry).await? == "leave", "{}", old.volume(entry).get().await?);
    }

    chart::install(&cluster, &policies::values()).await?;
    let _agent = start_agent(&old, &config).await?;
    holystone(&cluster, &["restore", "--yes", "-n", &namespace, "clean-restored"]).run().await?;
    old.disk_in("clean-restored", "Bound").await?;
    ensure!(release().await? == before && entries.iter().all(|entry| has_data(&old, entry)));
    let deletes = |volume: &Value| volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete";
    restored.until("to have its own policy", deletes).await?;
    holystone(&cluster, &["reclaim", &ended.name]).run().await?;
    old.disk_in("clean-ended", "Available").await?;
    ensure!(!has_data(&old, "clean-ended"));
    Ok(())
}
