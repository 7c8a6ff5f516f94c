//! Taking over from the static provisioner, on plain folders and with the chart's RBAC and policies.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Group, Process};
use serde_json::{Value, json};

use crate::chart::NAMESPACE;
use crate::common::{AgentConfig, Objects, agent_command, holystone, manifests, text};
use crate::predecessor::{Provisioner, release};

pub fn add_to(group: Group) -> Group {
    group
        .test("volumes_are_adopted_in_place_as_preflight_says", adopts_in_place)
        .test("preflight_names_what_is_wrong_with_its_input", preflight_explains)
}

/// A Node object with a folder per entry. Each holds a file, unless its name starts with `clean`.
pub async fn prepare(cluster: &Cluster, entries: &[&str]) -> Result<(Provisioner, AgentConfig)> {
    let (node, class) = (cluster.unique_name("node"), cluster.unique_name("class"));
    let folder = cluster.temp_dir()?.to_string_lossy().into_owned();
    cluster.create(manifests::node(&node)).await?;
    cluster.create(manifests::class(&class, "Delete")).await?;
    for entry in entries {
        fs::create_dir(format!("{folder}/{entry}"))?;
        if !entry.starts_with("clean") {
            fs::write(format!("{folder}/{entry}/file"), entry)?;
        }
    }
    let config = AgentConfig::with_class(cluster, &class, &folder, "allowPlainFolders: true")?;
    Ok((Provisioner { cluster: cluster.clone(), node, class, folder }, config))
}

pub async fn start_agent(old: &Provisioner, config: &AgentConfig) -> Result<Process> {
    let account =
        old.cluster.service_account_kubeconfig_on(&old.node, NAMESPACE, "holystone-agent").await?;
    agent_command(&old.cluster, &old.node, config)
        .env("MY_NAMESPACE", NAMESPACE)
        .kubeconfig(account)
        .spawn("agent")
}

pub fn has_data(old: &Provisioner, entry: &str) -> bool {
    fs::read_to_string(Path::new(&old.folder).join(entry).join("file"))
        .is_ok_and(|data| data == entry)
}

async fn adopts_in_place(cluster: Cluster) -> Result<()> {
    let entries = ["bound", "clean", "dirty", "in-job", "released", "retained"];
    let (old, config) = prepare(&cluster, &entries).await?;
    let name_only = format!("local-volume-provisioner-{}", old.node);
    old.publish("bound", |volume| {
        volume["metadata"]["annotations"]["pv.kubernetes.io/provisioned-by"] = name_only.into()
    })
    .await?;
    old.claim(&cluster.namespace("db").await?, "bound").await?;
    for entry in ["clean", "dirty"] {
        old.publish(entry, |_| {}).await?.until_phase("Available").await?;
    }
    for (entry, policy) in [("in-job", "Delete"), ("released", "Delete"), ("retained", "Retain")] {
        let change = |volume: &mut Value| {
            release(volume);
            volume["spec"]["persistentVolumeReclaimPolicy"] = policy.into();
        };
        old.publish(entry, change).await?.until_phase("Released").await?;
    }
    let job = old.start_job(NAMESPACE, "in-job").await?;
    // A node that has yet to be switched, with the same class and folder.
    let later = Provisioner { node: cluster.unique_name("node"), ..old.clone() };
    cluster.create(manifests::node(&later.node)).await?;
    let untouched = later.publish("released", release).await?.until_phase("Released").await?;
    let mut uids = Vec::new();
    for entry in ["bound", "clean", "dirty", "retained"] {
        uids.push((entry, old.volume(entry).uid().await?));
    }

    let preflight = holystone(
        &cluster,
        &["preflight", "--node", &old.node, "--scan", "-ojson", "--config-dir"],
    );
    let report: Value = serde_json::from_str(&preflight.arg(config.path()).run().await?)?;
    let outcomes: Vec<_> = report["disks"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|disk| text(&disk["outcome"]))
        .collect();
    ensure!(
        outcomes == ["Adopted", "Offered", "Quarantined", "Erased", "Erased", "Adopted"],
        "{report}"
    );
    ensure!(text(&report["disks"][3]["detail"]).contains(&job.name), "{report}");

    let _agent = start_agent(&old, &config).await?;
    for (entry, state) in entries.into_iter().zip([
        "Bound",
        "Available",
        "Quarantined",
        "Released",
        "Available",
        "Retained",
    ]) {
        old.disk_in(entry, state).await?;
    }
    old.volume("clean").until("to be open", |volume| volume["spec"]["claimRef"].is_null()).await?;
    ensure!(old.volume("dirty").get().await?["spec"]["claimRef"]["namespace"] == "holystone.dev");
    let waiting = old.disk_in("in-job", "Released").await?;
    waiting
        .until("to wait for the Job", |disk| disk["status"]["waiting"]["reason"] == "EarlierJob")
        .await?;
    ensure!(["bound", "dirty", "in-job", "retained"].iter().all(|entry| has_data(&old, entry)));
    ensure!(!has_data(&old, "released"));

    job.delete().await?;
    old.disk_in("in-job", "Available").await?;
    ensure!(!has_data(&old, "in-job"));
    for (entry, uid) in uids {
        ensure!(old.volume(entry).uid().await? == uid, "the PV of {entry} was made anew");
    }
    ensure!(later.volume("released").get().await? == untouched);
    Ok(())
}

async fn preflight_explains(cluster: Cluster) -> Result<()> {
    let namespace = cluster.namespace("old").await?;
    let fails_with = async |args: &[&str], words: &str| {
        let output = holystone(&cluster, &["preflight"]).args(args).output().await?;
        ensure!(!output.status.success() && output.stderr.contains(words), "{output:?}");
        Ok(())
    };
    let data =
        json!({ "storageClassMap": "fast:\n  hostDir: /a\n  mountDir: /a\n  volumeMode: Raw\n" });
    let metadata = json!({ "namespace": namespace, "name": "config" });
    let map = cluster
        .create(
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data }),
        )
        .await?;
    let key = format!("{namespace}/config");
    fails_with(&["--configmap", &key], "storageClassMap, line 4").await?;
    fails_with(&["--configmap", "default/absent"], "there is no ConfigMap").await?;
    fails_with(&["--node", "absent"], "there is no Node absent").await?;

    map.patch(json!({ "data": { "storageClassMap": "fast: {hostDir: /a, mountDir: /a}", "useJobForCleanin": "yes" } })).await?;
    let report = holystone(&cluster, &["preflight", "--configmap", &key]).run().await?;
    for words in
        ["useJobForCleaning", "class fast: its StorageClass does not exist", "quick_reset.sh"]
    {
        ensure!(report.contains(words), "{words:?} is not in:\n{report}");
    }
    Ok(())
}
