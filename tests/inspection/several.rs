//! Commands for several disks or volumes at once, and `why node`.

use anyhow::{Result, ensure};
use holystone_api::names;
use holystone_lab::{Cluster, eventually};
use serde_json::json;

use crate::common::{Objects, binary, text};
use crate::fixture::{Site, ensure_says};

/// Waits until the site's disks, in the order of their paths, are in these states. Returns their names.
async fn until_states(site: &Site, expected: &str) -> Result<Vec<String>> {
    eventually(expected, async || {
        let mut disks = site.cluster.list("LocalDisk", "").await?;
        disks.retain(|disk| disk["spec"]["node"] == site.name);
        disks.sort_by_key(|disk| text(&disk["spec"]["path"]).to_owned());
        let states: Vec<_> = disks.iter().map(|disk| text(&disk["status"]["state"])).collect();
        ensure!(states.join(" ") == expected, "{states:?}");
        Ok(disks.iter().map(|disk| text(&disk["metadata"]["name"]).to_owned()).collect())
    })
    .await
}

pub async fn are_chosen_and_asked_about_once(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, "several", "Immediate").await?;
    let name = &site.name;
    cluster.object("StorageClass", "", name).annotate(names::UNDO_PERIOD, Some("1w")).await?;
    let (_agent, folder) = site.agent_on_folders(&["a", "b/old", "c/old"])?;
    until_states(&site, "Available Quarantined Quarantined").await?;
    let first = site.bound_claim("first").await?;
    let disks = until_states(&site, "Bound Quarantined Quarantined").await?;
    let node = site.run(&format!("why node/{name}")).await?;
    ensure!(
        node.status.code() == Some(3) && node.stdout.matches("UnexplainedData").count() == 2,
        "{node:?}"
    );

    for (line, words) in [
        (format!("disk erase --yes {} {}", disks[1], disks[0]), "is bound to a claim"),
        (format!("disk erase --node {name}"), "pass --yes"),
        (format!("disk erase --yes --node {name} --state Held"), "no disk matches"),
        (format!("disk adopt --yes --node {name} --claim a/b"), "goes with one disk"),
        ("disk erase --yes --state Quarantind".into(), "Quarantined"),
        ("disk erase --yes --class=".into(), "a value is required"),
        ("disk erase --yes".into(), "required"),
    ] {
        let refused = site.run(&line).await?;
        ensure!(!refused.status.success() && refused.stderr.contains(words), "{line}: {refused:?}");
    }
    for disk in &disks {
        ensure!(cluster.object("LocalDisk", "", disk).get().await?["spec"]["decision"].is_null());
    }
    ensure!(folder.join("b/old").exists() && folder.join("c/old").exists());
    let on_terminal = cluster.command("script").args([
        "-qec",
        &format!(r#""$H" disk erase --class {name}"#),
        "/dev/null",
    ]);
    let shown = on_terminal.env("H", binary()).stdin("y\n").run().await?;
    ensure!(shown.matches("[y/N]").count() == 1 && shown.contains("Passed over"), "{shown}");
    until_states(&site, "Bound Available Available").await?;

    let claims = [first, site.bound_claim("second").await?, site.bound_claim("third").await?];
    let volume = claims[0].get().await?["spec"]["volumeName"].take();
    let volume = cluster.object("PersistentVolume", "", text(&volume));
    volume.patch(json!({ "metadata": { "labels": { "keep": "yes" } } })).await?;
    until_states(&site, "Bound Bound Bound").await?;
    for claim in &claims {
        claim.delete().await?;
    }
    until_states(&site, "Held Held Held").await?;
    let unasked = site.run(&format!("reclaim --node {name}")).await?;
    ensure_says(&unasked.stderr, "pass --yes")?;
    ensure!(site.run(&format!("restore -n {name} -l keep=yes")).await?.status.success());
    until_states(&site, "Bound Held Held").await?;
    ensure!(site.run(&format!("reclaim --yes --node {name} --state held")).await?.status.success());
    until_states(&site, "Bound Available Available").await.map(drop)
}
