//! `status` and `why` beside a running agent or controller.

use anyhow::{Result, ensure};
use holystone_api::names;
use holystone_lab::{Cluster, MIB, Match, eventually};
use serde_json::{Value, json};

use crate::common::{AgentConfig, Objects, agent_command, controller_command, holystone, text};
use crate::fixture::{Site, ensure_says};

/// Waits until the site has so many volumes free, bound, held and unusable, and returns the report.
async fn until_counts(site: &Site, expected: [u64; 4]) -> Result<Value> {
    eventually(&format!("the counts {expected:?}"), async || {
        let report = site.json(&format!("status --class {}", site.name)).await?;
        let counts =
            ["free", "bound", "held", "unusable"].map(|it| &report["capacity"][0][it]["count"]);
        ensure!(json!(counts) == json!(expected), "{report}");
        Ok(report)
    })
    .await
}

pub async fn an_agents_disks(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "agent", "Immediate").await?;
    let name = &site.name;
    cluster.object("StorageClass", "", name).annotate(names::UNDO_PERIOD, Some("24h")).await?;
    let (_agent, folder) = site.agent_on_folders(&["clean", "used/old"])?;

    until_counts(&site, [1, 0, 0, 1]).await?;
    let claim = site.bound_claim("data").await?;
    let volume = text(&claim.get().await?["spec"]["volumeName"]).to_owned();
    until_counts(&site, [0, 1, 0, 1]).await?;
    claim.delete().await?;
    let report = until_counts(&site, [0, 0, 1, 1]).await?;
    let held = site.why(&format!("pv/{volume}"), "Released Held", 4).await?;
    site.why(&format!("disk/{volume}"), "Held", 4).await?;
    site.why(&format!("disk/{}", text(&report["needsPerson"][0]["name"])), "UnexplainedData", 3)
        .await?;

    let status = site.run(&format!("status --node {name}")).await?;
    ensure!(status.status.code() == Some(3), "{status:?}");
    ensure!(status.stdout.starts_with("Needs a person: 1 problem\n"), "{}", status.stdout);
    site.follow_advice(&status.stdout, "To erase it and offer it again [risks data]").await?;
    site.follow_advice(&held, "To erase it now [risks data]").await?;
    until_counts(&site, [2, 0, 0, 0]).await?;

    let status = site.run(&format!("status -l kubernetes.io/hostname={name} -o wide")).await?;
    ensure!(status.status.success(), "{status:?}");
    ensure_says(&status.stdout, &format!("{}/used", folder.display()))?;
    ensure_says(
        &site.run(&format!("records --claim {name}/data")).await?.stdout,
        "Erased    removed",
    )
}

pub async fn held_by_the_controller(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "held", "Immediate").await?;
    let _controller = controller_command(&cluster, "reclaim").spawn("controller")?;
    let volume = site.volume("a").await?;
    let policy = json!({ names::RECLAIM: "Recycle", names::UNDO_PERIOD: "24h" });
    volume.patch(json!({ "metadata": { "annotations": policy } })).await?;
    let claim = site.bound_claim("data").await?;
    claim.until_guarded().await?;
    claim.delete().await?;
    let text = site.why(&format!("pv/{}", volume.name), "Held", 4).await?;
    until_counts(&site, [0, 0, 1, 0]).await?;
    site.claim("rival").await?;
    site.why("pvc/rival", "NoFittingVolume Held", 3).await?;

    site.follow_advice(&text, "To bring the claim back").await?;
    site.why("pvc/data", "Bound Bound", 0).await.map(drop)
}

pub async fn watch(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "watch", "Immediate").await?;
    for mistyped in ["status --watch --class fats", "status --node n0de"] {
        let output = site.run(mistyped).await?;
        ensure!(
            output.status.code() == Some(1) && output.stderr.contains("there is no"),
            "{output:?}"
        );
    }
    let proxy = cluster.proxy().await?;
    let command = holystone(&cluster, &["status", "--watch", "--class", &site.name]);
    let watch = command.kubeconfig(proxy.kubeconfig()).spawn("watch")?;
    watch.wait_for_log("No volumes or disks found").await?;

    let outage = proxy.reject(Match::any(), 503);
    watch.wait_for_log("out of date since").await?;
    site.volume("a").await?.until_phase("Available").await?;
    drop(outage);
    watch.wait_for_log("1Gi (1)").await?;
    let writes: Vec<_> = proxy.requests(&Match::writes());
    ensure!(writes.is_empty(), "{writes:?}");
    Ok(())
}

pub async fn progress(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "slow", "Immediate").await?;
    let (disk, folder, kubelet) =
        (cluster.disk(512 * MIB).await?, cluster.temp_dir()?, cluster.temp_dir()?);
    std::os::unix::fs::symlink(disk.device(), folder.join("a"))?;
    std::fs::create_dir(kubelet.join("pods"))?;
    let fields = "volumeMode: Block, newDisks: erase";
    let config = AgentConfig::with_class(&cluster, &site.name, &folder.to_string_lossy(), fields)?;
    config.set("eraseBandwidth", "1Mi")?;
    let agent = agent_command(&cluster, &site.name, &config);
    let _agent = agent.arg("--kubelet-dir").arg(kubelet).spawn("agent")?;
    eventually("minutes to be left", async || {
        let report = site.json("status").await?;
        let erasure = &report["volumes"][0]["erasure"];
        ensure!(
            erasure["percent"].is_u64() && erasure["secondsLeft"].as_u64() > Some(60),
            "{report}"
        );
        ensure!(report["capacity"][0]["erasing"]["bytes"] == 512 * MIB, "{report}");
        Ok(())
    })
    .await?;
    let status = site.run("status").await?;
    ensure!(status.status.success(), "{status:?}");
    ensure_says(&status.stdout, "PROGRESS")?;

    site.run("pause --reason audit").await?;
    ensure_says(&site.run("status").await?.stdout, "All destruction is paused (audit)")
}
