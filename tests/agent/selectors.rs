//! `devices` on a class. Each selector here names the test's own loop devices, and can match nothing else.

use anyhow::{Context, Result, ensure};
use holystone_lab::{Cluster, Disk, Filesystem, MIB, Process, eventually};
use serde_json::{Value, json};

use crate::common::{Objects, binary, manifests, text};
use crate::site::{MARKER, MARKERS, Site, mark, markers_left};

fn path(disk: &Disk) -> String {
    disk.device().display().to_string()
}

async fn selecting(cluster: &Cluster, disks: &[&Disk], fields: &str) -> Result<Site> {
    let paths: Vec<_> = disks.iter().map(|disk| path(disk)).collect();
    Site::new(cluster, &format!("volumeMode: Block, devices: {{path: {paths:?}}}, {fields}")).await
}

fn start(site: &Site) -> Result<Process> {
    site.command().arg("-discovery-period=300ms").spawn(&site.node_name)
}

/// The names of the entries that lead to the disk.
fn links_to(site: &Site, disk: &Disk) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(site.file(""))?.collect::<Result<Vec<_>, _>>()?;
    let own = entries.iter().filter(|it| it.path().read_link().is_ok_and(|to| to == disk.device()));
    Ok(own.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect())
}

async fn until_linked(site: &Site, disk: &Disk) -> Result<String> {
    eventually("a link", async || links_to(site, disk)?.pop().context("there is none")).await
}

pub async fn only_a_blank_unused_disk_is_taken(cluster: Cluster) -> Result<()> {
    let new = async || cluster.disk(16 * MIB).await;
    let (blank, dirty, formatted, mounted, published, unnamed) =
        tokio::try_join!(new(), new(), new(), new(), new(), new())?;
    let named = [&blank, &dirty, &formatted, &mounted, &published];
    let site = selecting(&cluster, &named, "newDisks: erase").await?;
    dirty.write_at(9 * MIB, MARKER)?;
    tokio::try_join!(formatted.format(Filesystem::Ext4), mounted.format(Filesystem::Ext4))?;
    site.host()?.mount(&mounted, format!("{}-elsewhere", site.folder)).await?;
    let by_hand = cluster.unique_name("by-hand");
    let volume = manifests::local_volume(&by_hand, "other", &site.node_name, &path(&published));
    cluster.create(volume).await?;
    let reasons = [
        (&dirty, "it holds data".to_owned()),
        (&formatted, "it holds data".to_owned()),
        (&mounted, "it is mounted".to_owned()),
        (&published, format!("it is in use: PV {by_hand} leads to it")),
    ];

    let flags = ["preflight", "--scan", "--output=json", "--node", &site.node_name, "--config-dir"];
    let preflight = site.host()?.command(binary()).args(flags).arg(site.config.path());
    let report: Value = serde_json::from_str(&preflight.run().await?)?;
    let row = |disk: &Disk| {
        let mut rows = report["disks"].as_array().into_iter().flatten();
        rows.find(|row| row["path"] == path(disk)).with_context(|| format!("{report}"))
    };
    ensure!(row(&blank)?["outcome"] == "Offered" && row(&unnamed).is_err(), "{report}");
    for (disk, why) in &reasons {
        let row = row(disk)?;
        ensure!(row["outcome"] == "Ignored" && text(&row["detail"]).contains(why), "{row}");
    }
    assert!(site.is_empty("")?);

    let agent = start(&site)?;
    let entry = until_linked(&site, &blank).await?;
    ensure!(text(&row(&blank)?["detail"]).contains(&entry), "{report}");
    site.until_offered(&entry).await?;
    for (disk, why) in &reasons {
        let is_it =
            |said: &String| said.starts_with(&format!("{} ", path(disk))) && said.contains(why);
        eventually(why, async || {
            let said = site.node().events("DevicePassedOver").await?;
            said.into_iter().find(is_it).context("it was not said")
        })
        .await?;
    }
    assert_eq!(site.disks().await?.len(), 1);
    assert_eq!(dirty.read_at(9 * MIB, MARKER.len())?, MARKER);

    cluster.command(binary()).args(["erase", "--yes", &path(&dirty)]).run().await?;
    site.until_offered(&until_linked(&site, &dirty).await?).await?;
    assert_eq!(site.disks().await?.len(), 2);
    let about_mounted = agent.log().matches("it is mounted").count();
    ensure!(about_mounted == 1, "{}", agent.log());
    Ok(())
}

fn bytes_read(disk: &Disk) -> Result<u64> {
    let stat = std::fs::read_to_string(path(disk).replace("/dev/", "/sys/block/") + "/stat")?;
    Ok(stat.split_whitespace().nth(2).context("no count of sectors")?.parse::<u64>()? * 512)
}

pub async fn a_write_behind_the_check_is_noticed(cluster: Cluster) -> Result<()> {
    let disk = cluster.disk(1024 * MIB).await?;
    let site = selecting(&cluster, &[&disk], "").await?;
    site.config.set("eraseBandwidth", "4Mi")?;
    site.config.set("removeNodeNotReadyTaint", "true")?;
    site.config.set("provisionerNotReadyNodeTaintKey", "no-disks")?;
    let taint = json!({ "key": "no-disks", "effect": "NoSchedule" });
    site.node().patch(json!({ "spec": { "taints": [taint] } })).await?;
    let is_tainted = |node: &Value| node["spec"].to_string().contains("no-disks");

    let before = bytes_read(&disk)?;
    let _agent = start(&site)?;
    eventually("the start of the disk to be read", async || {
        (bytes_read(&disk)? > before + 8 * MIB).then_some(()).context("it is not")
    })
    .await?;
    assert!(is_tainted(&site.node().get().await?));
    disk.write_at(2 * MIB, MARKER)?;
    site.config.set("eraseBandwidth", "0")?;
    site.node().until_event("DevicePassedOver", "it holds data").await?;
    site.node().until("to lose its taint", |node| !is_tainted(node)).await?;
    assert!(site.is_empty("")?);
    Ok(())
}

pub async fn a_taken_disk_stays_its_claims(cluster: Cluster) -> Result<()> {
    let (disk, stranger) = tokio::try_join!(cluster.disk(16 * MIB), cluster.disk(16 * MIB))?;
    let site = selecting(&cluster, &[&disk], "").await?;
    let agent = start(&site)?;
    let entry = until_linked(&site, &disk).await?;
    let tenant = site.claim(&entry).await?;
    mark(&disk)?;
    mark(&stranger)?;
    agent.terminate().await?;

    // As if a reboot had dealt the numbers anew.
    std::fs::remove_file(site.file(&entry))?;
    std::os::unix::fs::symlink(stranger.device(), site.file(&entry))?;
    let _agent = start(&site)?;
    assert_eq!(until_linked(&site, &disk).await?, entry);
    site.until_state(&entry, "Bound").await?;
    assert_eq!(markers_left(&disk)?, MARKERS);

    tenant.leave().await?;
    site.record(&entry, "Erased").await?;
    site.until_offered(&entry).await?;
    assert_eq!((markers_left(&disk)?, markers_left(&stranger)?), (0, MARKERS));
    assert_eq!(site.disks().await?.len(), 1);
    Ok(())
}
