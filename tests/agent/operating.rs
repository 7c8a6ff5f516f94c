//! The agent as a process: starting, probes, metrics, dry runs and pauses.

use std::time::Duration;

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Match, consistently, eventually, free_port, http_get};
use serde_json::json;

use crate::common::{Objects, holystone, manifests, text};
use crate::publishing::PLAIN;
use crate::releasing::occupied;
use crate::site::Site;

pub async fn a_bad_start_names_its_cause(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, PLAIN).await?;
    let fails_with = async |command: holystone_lab::Command, words: &str| {
        let output = command.output().await?;
        ensure!(!output.status.success() && output.stderr.contains(words), "{output:?}");
        Ok(())
    };
    fails_with(site.command().env("MY_NODE_NAME", ""), "node-name").await?;
    fails_with(site.command().env("MY_NODE_NAME", "nowhere"), "there is no Node nowhere").await?;
    fails_with(site.command().arg("-config-dir=/nonexistent"), "cannot read /nonexistent").await?;
    site.node().patch(json!({ "metadata": { "labels": null } })).await?;
    fails_with(site.command(), "has no kubernetes.io/hostname label").await?;
    site.config.set("storageClassMap", "fast:\n  hostDir: /a\n  volumeMode: Raw\n")?;
    fails_with(
        site.command(),
        "storageClassMap, line 3: storageClassMap.fast.volumeMode: expected one of",
    )
    .await
}

pub async fn readiness_taint_and_metrics(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, PLAIN).await?;
    cluster.object("StorageClass", "", &site.class).delete().await?;
    let taints = json!([{ "key": "example.com/starting", "effect": "NoSchedule" }, { "key": "other", "effect": "NoSchedule" }]);
    site.node().patch(json!({ "spec": { "taints": taints } })).await?;
    site.config.set("removeNodeNotReadyTaint", "yes")?;
    site.config.set("provisionerNotReadyNodeTaintKey", "example.com/starting")?;
    site.config.set("useJobsForCleaning", "yes")?;
    site.add_folder("a")?;
    let port = free_port()?;
    let flags = [
        "-logtostderr",
        "-v",
        "2",
        "--metrics-path",
        "/stats",
        "-listen-address",
        &format!("127.0.0.1:{port}"),
    ];
    let agent = site.command().args(flags).spawn("agent")?;
    let answers = async |path: &str, status: u16, words: &str| {
        let check = async || {
            let response = http_get(port, path).await?;
            ensure!(response.status == status && response.body.contains(words), "{response:?}");
            Ok(())
        };
        agent.wait_until(&format!("{path} to say {words}"), check).await
    };
    let has_taint = |node: &serde_json::Value, key| {
        node["spec"]["taints"]
            .as_array()
            .is_some_and(|all| all.iter().any(|taint| taint["key"] == key))
    };

    answers("/ready", 500, &format!("StorageClass {} does not exist", site.class)).await?;
    assert!(has_taint(&site.node().get().await?, "example.com/starting"));
    site.node()
        .until_event("ConfigurationIgnored", "the nearest known one is useJobForCleaning")
        .await?;
    cluster.create(manifests::class(&site.class, "Delete")).await?;
    answers("/ready/DiscovererReadyzCheck", 200, "ok").await?;
    answers("/healthz", 200, "ok").await?;
    let node = site
        .node()
        .until("to lose the taint", |node| !has_taint(node, "example.com/starting"))
        .await?;
    assert!(has_taint(&node, "other"));

    site.claim_and_write("a").await?.leave().await?;
    site.until_offered("a").await?;
    let size = site.until_state("a", "Available").await?["status"]["sizeBytes"].take();
    for series in [
        "persistentvolume_discovery_total{mode=\"Filesystem\"} 2\n",
        "persistentvolume_delete_total{mode=\"Filesystem\",type=\"process\"} 1\n",
        &format!("persistentvolume_capacity_bytes{{mode=\"Filesystem\"}} {size}\n"),
        "apiserver_requests_total{method=\"create\"} 2\n",
        "proctable_succeeded 1\n",
    ] {
        answers("/stats", 200, &format!("local_volume_provisioner_{series}")).await?;
    }
    answers(
        "/stats",
        200,
        &format!("holystone_disks{{class=\"{}\",state=\"Available\"}} 1\n", site.class),
    )
    .await
}

pub async fn a_dry_run_changes_nothing(cluster: Cluster) -> Result<()> {
    let (site, agent, tenant) = occupied(&cluster, "Delete").await?;
    agent.terminate().await?;
    tenant.leave().await?;
    site.add_folder("new")?;
    let proxy = cluster.proxy().await?;
    let agent = site.command().arg("--dry-run").kubeconfig(proxy.kubeconfig()).spawn("agent")?;
    agent.wait_for_log("would create LocalDisk").await?;
    agent.wait_for_log("eraseStartedAt").await?;
    assert!(agent.terminate().await?.success());
    assert!(proxy.requests(&Match::writes()).is_empty() && site.has_marker("a"));
    Ok(())
}

pub async fn an_idle_agent_writes_nothing_and_reads_only_its_own(cluster: Cluster) -> Result<()> {
    let (site, agent, _tenant) = occupied(&cluster, "Delete").await?;
    site.add_folder("free")?;
    site.disk("free")
        .await?
        .until("to settle", |disk| disk["status"]["availableSince"].is_string())
        .await?;
    agent.terminate().await?;
    site.config.set("minResyncPeriod", "1s")?;
    let proxy = cluster.proxy().await?;
    let _agent = site
        .command()
        .arg("-discovery-period=100ms")
        .kubeconfig(proxy.kubeconfig())
        .spawn("agent")?;
    // The one thing that it says at a start is that the two folders share a filesystem.
    let events = Match::writes().resource("events");
    eventually("its first survey", async || {
        let _: () = ensure!(!proxy.requests(&events).is_empty());
        Ok(())
    })
    .await?;
    consistently(Duration::from_secs(3), "it writes nothing more", async || {
        let writes = proxy.requests(&Match::writes());
        let _: () = ensure!(writes.len() == 1, "{writes:?}");
        Ok(())
    })
    .await?;
    let reads = proxy.requests(&Match::any().resource("persistentvolumes"));
    assert!(
        reads.len() >= 2
            && reads.iter().all(|read| read.query.contains(&format!("node%3D{}&", site.node_name))),
        "{reads:?}"
    );
    Ok(())
}

pub async fn old_records_are_pruned(cluster: Cluster) -> Result<()> {
    let (site, _agent, first) = occupied(&cluster, "Delete").await?;
    first.leave().await?;
    let second = site.claim("a").await?;
    second.leave().await?;
    site.until_offered("a").await?;
    site.config.set("recordMaxCount", "1")?;
    eventually("only the newer record", async || {
        let records = site.records("a", "Erased").await?;
        let _: () = ensure!(
            records.len() == 1 && records[0]["claim"]["uid"] == second.claim_uid,
            "{records:?}"
        );
        Ok(())
    })
    .await
}

pub async fn a_pause_stops_a_running_erasure(cluster: Cluster) -> Result<()> {
    let (site, agent, tenant) = occupied(&cluster, "Delete").await?;
    // A file counts as 4 KiB, so this removes about ten a second.
    site.config.set("eraseBandwidth", "40Ki")?;
    agent.wait_for_log("reloaded").await?;
    (0..3000).try_for_each(|name| std::fs::write(site.file(&format!("a/{name}")), ""))?;
    tenant.leave().await?;
    site.disk("a")
        .await?
        .until("to show progress", |disk| {
            text(&disk["status"]["progress"]["summary"]).ends_with("files")
        })
        .await?;
    holystone(&cluster, &["pause", "--reason=an incident"]).run().await?;
    site.until_waiting("a", "Paused", "an incident").await?;
    site.config.set("eraseBandwidth", "0")?;
    let left = std::fs::read_dir(site.file("a"))?.count();
    consistently(Duration::from_secs(1), "nothing more is removed", async || {
        let _: () = ensure!(std::fs::read_dir(site.file("a"))?.count() == left);
        Ok(())
    })
    .await?;
    assert!(left > 0);
    holystone(&cluster, &["resume"]).run().await?;
    site.until_offered("a").await?;
    assert!(site.is_empty("a")?);
    Ok(())
}

pub async fn a_second_agent_waits_for_the_first(cluster: Cluster) -> Result<()> {
    let (site, first, tenant) = occupied(&cluster, "Delete").await?;
    let second = site.start()?;
    second.wait_for_log("another agent has").await?;
    tenant.leave().await?;
    let tenant = site.claim_and_write("a").await?;
    assert!(!second.log().contains("erasing"));
    first.kill().await?;
    tenant.leave().await?;
    site.until_offered("a").await?;
    assert!(site.is_empty("a")?);
    Ok(())
}
