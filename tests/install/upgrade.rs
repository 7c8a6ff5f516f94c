//! A real upgrade from an earlier release and the rollback, with a running pod, held data and an erasure under way.
//!
//! `PREVIOUS_CHART` and `PREVIOUS_BINARY` are the paths of that release's chart and binary.

use anyhow::{Context, Result, ensure};
use holystone_api::names::{ERASE_METHOD, UNDO_PERIOD};
use holystone_lab::{Cluster, Disk, Filesystem, Group, Image, MIB, Options, eventually};
use serde_json::json;

use crate::chart::{self, CHART, NAMESPACE};
use crate::common::{Handle, Objects, binary, holystone, manifests, text};

const NODE: &str = "node-1";
const OLD_IMAGE: &str = "localhost/holystone:previous";
const DEVICE_BYTES: u64 = 48 * MIB;

pub fn group() -> Group {
    Group::new("upgrade", Options::nodes(1))
        .timeout(std::time::Duration::from_secs(600))
        .test_on_demand("and_rollback_lose_nothing", upgrade_and_roll_back)
}

async fn upgrade_and_roll_back(cluster: Cluster) -> Result<()> {
    let path = |name| std::env::var(name).with_context(|| format!("set {name}"));
    let (old_chart, old_binary) = (path("PREVIOUS_CHART")?, path("PREVIOUS_BINARY")?);
    cluster.load_image(Image::shipped(&old_binary).named(OLD_IMAGE)).await?;
    cluster.load_image(Image::shipped(binary())).await?;
    let (node, mut mounts) = (cluster.node(NODE)?, Vec::new());
    for entry in ["a", "b"] {
        let disk = cluster.disk(32 * MIB).await?;
        disk.format(Filesystem::Ext4).await?;
        node.mount(&disk, format!("/mnt/mounts/{entry}")).await?;
        mounts.push(disk);
    }
    let device = cluster.disk(DEVICE_BYTES).await?;
    node.link(&device, "/mnt/devices/a").await?;
    let values = json!({
        "classes": [
            { "name": "mounts", "hostDir": "/mnt/mounts", "storageClass": { "annotations": { UNDO_PERIOD: "24h" } } },
            {
                "name": "devices", "hostDir": "/mnt/devices", "volumeMode": "Block",
                "storageClass": { "annotations": { ERASE_METHOD: "shred" } },
            },
        ],
        "eraseBandwidth": "4Mi",
    });
    let install = chart::helm(&cluster).await?.args(["install", "holystone", &old_chart]);
    let install =
        install.args(["--create-namespace", "--values=-", "--set", &format!("image={OLD_IMAGE}")]);
    install.stdin(values.to_string()).run().await?;

    // The scheduler can miss a PV that comes after its pod, and the first release did nothing about that.
    for path in ["/mnt/mounts/a", "/mnt/mounts/b", "/mnt/devices/a"] {
        until_state(&cluster, path, "Available").await?;
    }
    let write = "trap exit TERM; echo precious >/data/file; sleep 86400 & wait";
    let (_, running) = start(&cluster, "running", "mounts", write).await?;
    let (held, pod) = start(&cluster, "held", "mounts", write).await?;
    let volume =
        cluster.object("PersistentVolume", "", text(&held.get().await?["spec"]["volumeName"]));
    leave(&held, &pod).await?;
    let volume = volume.until_phase("Released").await?;
    let file = node.path(text(&volume["spec"]["local"]["path"])).join("file");
    let containers = running.get().await?["status"]["containerStatuses"].take();
    let nothing_is_lost = async || {
        ensure!(running.get().await?["status"]["containerStatuses"] == containers);
        ensure!(std::fs::read_to_string(&file)? == "precious\n");
        Ok(())
    };
    let old = |words: &[&str]| cluster.command(&old_binary).args(words);
    until_state(&cluster, text(&volume["spec"]["local"]["path"]), "Held").await?;
    let deadline =
        |list: String| list.split_whitespace().rfind(|it| it.ends_with('Z')).map(str::to_owned);
    let promised =
        deadline(old(&["restore", "--list"]).run().await?).context("no deadline is listed")?;

    let erasing = begin_erasure(&cluster, &device, "first").await?;
    cluster
        .kubectl(["apply", "--server-side", "--force-conflicts", "-f", &format!("{CHART}/crds")])
        .await?;
    chart::install(&cluster, &values).await?;
    until_erased(&cluster, &device, &erasing, holystone_lab::HOLYSTONE_IMAGE).await?;
    nothing_is_lost().await?;
    assert_eq!(deadline(holystone(&cluster, &["restore", "--list"]).run().await?), Some(promised));
    holystone(&cluster, &["records", "verify"]).run().await?;

    let erasing = begin_erasure(&cluster, &device, "second").await?;
    holystone(&cluster, &["pause"]).run().await?;
    chart::helm(&cluster).await?.args(["rollback", "holystone", "--wait"]).run().await?;
    old(&["resume"]).run().await?;
    until_erased(&cluster, &device, &erasing, OLD_IMAGE).await?;
    old(&["restore", "-n", "default", "held"]).run().await?;
    assert_eq!(held.get().await?["spec"]["volumeName"], volume["metadata"]["name"]);
    nothing_is_lost().await
}

/// A claim, and its running pod.
async fn start(
    cluster: &Cluster,
    name: &str,
    class: &str,
    script: &str,
) -> Result<(Handle, Handle)> {
    let (mode, pod) = match class {
        "devices" => ("Block", manifests::block_pod("default", name, name, script)),
        _ => ("Filesystem", manifests::pod("default", name, name, script)),
    };
    let claim = cluster.create(manifests::sized_claim("default", name, class, "1Mi", mode)).await?;
    let pod = cluster.create(pod).await?;
    pod.until_phase("Running").await?;
    Ok((claim, pod))
}

async fn leave(claim: &Handle, pod: &Handle) -> Result<()> {
    pod.delete().await?;
    claim.delete().await?;
    claim.until_gone().await
}

/// Returns the UID of the claim whose data is being erased.
async fn begin_erasure(cluster: &Cluster, device: &Disk, name: &str) -> Result<String> {
    let (claim, pod) =
        start(cluster, name, "devices", "trap exit TERM; sleep 86400 & wait").await?;
    device.write_at(DEVICE_BYTES - MIB, b"secret")?;
    let uid = claim.uid().await?;
    leave(&claim, &pod).await?;
    until_state(cluster, "/mnt/devices/a", "Erasing").await.map(|()| uid)
}

/// By an agent with this image.
async fn until_erased(
    cluster: &Cluster,
    device: &Disk,
    claim_uid: &str,
    image: &str,
) -> Result<()> {
    let records = async || {
        let mut records = cluster.list("ErasureRecord", "").await?;
        records.retain(|it| {
            it["spec"]["claim"]["uid"] == claim_uid && it["spec"]["outcome"] == "Erased"
        });
        anyhow::Ok(records)
    };
    eventually("Holystone's pods to be replaced", async || {
        let pods = cluster.list("Pod", NAMESPACE).await?;
        ensure!(
            pods.len() == 2
                && pods.iter().all(|pod| pod["spec"]["containers"][0]["image"] == image)
        );
        Ok(())
    })
    .await?;
    ensure!(records().await?.is_empty(), "the erasure ended before the agent was replaced");
    until_state(cluster, "/mnt/devices/a", "Available").await?;
    ensure!(records().await?.len() == 1);
    ensure!(device.read_at(0, DEVICE_BYTES as usize)?.iter().all(|byte| *byte == 0));
    Ok(())
}

async fn until_state(cluster: &Cluster, path: &str, state: &str) -> Result<()> {
    eventually(&format!("{path} to be {state}"), async || {
        let disks = cluster.list("LocalDisk", "").await?;
        let disk =
            disks.iter().find(|disk| disk["spec"]["path"] == path).context("it is unknown")?;
        ensure!(disk["status"]["state"] == state, "{}", disk["status"]);
        Ok(())
    })
    .await
}
