//! One disk's way from a claim to the next. Each line is printed once it has been seen to be true.

use std::fs;

use anyhow::{Context, Result, ensure};
use holystone_lab::eventually;
use serde_json::Value;

use super::say;
use super::stage::{CLASS, EMPTY_DISK, POOL, Stage, USED_DISK};
use crate::common::{Handle, Objects, manifests, text};

const NAMESPACE: &str = "default";
const SECRET: &str = "secret.txt";

pub async fn tell(stage: &Stage) -> Result<()> {
    let disk = disk_in_state(stage, EMPTY_DISK, "Available").await?;
    let volume = text(&disk["status"]["persistentVolume"]);
    say(format!(
        "\n1. Offered    {EMPTY_DISK} is empty, and is open to claims as the PersistentVolume {volume}."
    ));
    disk_in_state(stage, USED_DISK, "Quarantined").await?;
    say(format!(
        "              {USED_DISK} holds data that no known claim wrote, and is quarantined."
    ));

    let (alice, claim) =
        start(stage, "alice", volume, &format!("echo 1234 > /data/{SECRET}")).await?;
    say(format!(
        "2. Claimed    The StatefulSet alice has {volume} through its claim {}.",
        claim.name
    ));

    let secret = stage.disk(EMPTY_DISK).join(SECRET);
    if stage.has_kubelet() {
        eventually("alice-0 to write", async || Ok(fs::metadata(&secret)?)).await?;
        say(format!("3. Written    Its pod wrote {SECRET} to the disk."));
    } else {
        fs::write(&secret, "1234\n")?;
        say(format!(
            "3. Written    {SECRET} is on the disk. With no kubelet, this program wrote it."
        ));
    }

    alice.delete().await?;
    stage.cluster.object("Pod", NAMESPACE, "alice-0").until_gone().await?;
    claim.delete().await?;
    claim.until_gone().await?;
    say("4. Released   alice and its claim are deleted.");

    let record = eventually("a record of the erasure", async || {
        let records = stage.cluster.list("ErasureRecord", "").await?;
        records.into_iter().find(|record| record["spec"]["outcome"] == "Erased").context("none yet")
    })
    .await?;
    disk_in_state(stage, EMPTY_DISK, "Available").await?;
    let record = text(&record["metadata"]["name"]);
    say(format!(
        "5. Erased     The disk is emptied, checked and on offer again. ErasureRecord {record} says so."
    ));

    start(stage, "bob", volume, "echo \"found: [$(ls -A /data | grep -vx lost+found)]\"").await?;
    let witness = if stage.has_kubelet() { ask_pod(stage).await? } else { look_at_folder(stage)? };
    say(format!("6. Claimed    The StatefulSet bob has the same disk, and {witness}."));
    if stage.has_kubelet() {
        tell_of_pool(stage).await?;
    }
    Ok(())
}

async fn tell_of_pool(stage: &Stage) -> Result<()> {
    let cluster = &stage.cluster;
    let claim = cluster
        .create(manifests::sized_claim(NAMESPACE, "carol", POOL, "20Mi", "Filesystem"))
        .await?;
    let overfill = "dd if=/dev/zero of=/data/file bs=1M count=21 2>&1 | grep 'No space left'";
    let pod = cluster.create(manifests::pod(NAMESPACE, "carol", &claim.name, overfill)).await?;
    pod.until_phase("Succeeded").await?;
    let size = claim.get().await?["status"]["capacity"]["storage"].take();
    say(format!(
        "7. Sized      The claim carol has a volume of {} from the pool {POOL}, and its pod could not write more.",
        text(&size)
    ));
    Ok(())
}

async fn disk_in_state(stage: &Stage, entry: &str, state: &str) -> Result<Value> {
    eventually(&format!("{entry} to be {state}"), async || {
        let disks = stage.cluster.list("LocalDisk", "").await?;
        let disk = disks.into_iter().find(|disk| text(&disk["spec"]["path"]).ends_with(entry));
        let disk = disk.context("it has not been found")?;
        ensure!(disk["status"]["state"] == state, "{}", disk["status"]);
        if let Some(volume) = disk["status"]["persistentVolume"].as_str() {
            let volume = stage.cluster.object("PersistentVolume", "", volume).get().await?;
            ensure!(volume["status"]["phase"] == "Available", "{}", volume["status"]);
        }
        Ok(disk)
    })
    .await
}

/// Creates a StatefulSet of one replica, and returns it and its claim once that is bound to `volume`.
async fn start(stage: &Stage, name: &str, volume: &str, script: &str) -> Result<(Handle, Handle)> {
    let set =
        stage.cluster.create(manifests::stateful_set(NAMESPACE, name, CLASS, 1, script)).await?;
    let claim = stage.cluster.object("PersistentVolumeClaim", NAMESPACE, &format!("data-{name}-0"));
    let bound = claim.until_phase("Bound").await?;
    ensure!(bound["spec"]["volumeName"] == volume, "{claim} got {}", bound["spec"]["volumeName"]);
    Ok((set, claim))
}

async fn ask_pod(stage: &Stage) -> Result<&'static str> {
    stage.cluster.object("Pod", NAMESPACE, "bob-0").until_phase("Running").await?;
    let log = eventually("bob-0 to list its disk", async || {
        let log = stage.cluster.kubectl(["logs", "bob-0"]).await?;
        ensure!(log.contains("found:"), "nothing is logged yet");
        Ok(log)
    })
    .await?;
    ensure!(log.trim() == "found: []", "the disk is not empty: {log}");
    Ok("its pod finds it empty")
}

fn look_at_folder(stage: &Stage) -> Result<&'static str> {
    let left: Vec<_> = fs::read_dir(stage.disk(EMPTY_DISK))?.collect();
    ensure!(left.is_empty(), "the disk is not empty: {left:?}");
    Ok("it is empty")
}
