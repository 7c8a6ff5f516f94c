//! fio in a pod, on a pool's volume beside the same filesystem without Holystone; and the time to destroy a key.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use holystone_api::names::SELECTED_NODE;
use holystone_lab::{
    Bus, Cluster, Filesystem, GUEST_DEADLINE, GuestOptions, Image, MIB, Options, eventually_within,
};
use serde_json::{Value, json};

use crate::common::{
    AgentConfig, Handle, Objects, binary, controller_command, install_crds, manifests, text,
};
use crate::figures::{Controller, POLL, ROUNDS, median, print};
use crate::pools::{CLASS, FilePool, NODE, ON_DRIVE};

const FIO: &str = "/usr/bin/fio";
const IMAGE: &str = "localhost/fio:lab";
const GUEST: &str = "guest";
const SIZE: u64 = 256 * MIB;
/// Many short turns, as the machine's speed drifts.
const FIO_ROUNDS: usize = 5;
const JOBS: [(&str, &str); 6] = [
    ("4 KiB random reads", "--rw=randread --bs=4k --iodepth=16"),
    ("4 KiB random writes", "--rw=randwrite --bs=4k --iodepth=16"),
    ("4 KiB random writes, fsync", "--rw=randwrite --bs=4k --fsync=1"),
    ("1 MiB sequential reads", "--rw=read --bs=1M --iodepth=4"),
    ("1 MiB sequential writes", "--rw=write --bs=1M --iodepth=4"),
    ("1 MiB sequential writes, fsync", "--rw=write --bs=1M --fsync=1"),
];

pub async fn report_files() -> Result<()> {
    let pool = FilePool::start().await?;
    let disk = pool.cluster.disk(SIZE).await?;
    disk.format(Filesystem::Ext4).await?;
    pool.node.link(&disk, "/mnt/bare").await?;
    load_fio(&pool.cluster).await?;
    compare(&pool.cluster, "files", CLASS, NODE, "/mnt/bare").await?;
    let folder = pool.cluster.temp_dir()?.display().to_string();
    compare(&pool.cluster, "files, on a drive", ON_DRIVE, NODE, &folder).await?;
    pool.cluster.shutdown().await
}

pub async fn report_guest() -> Result<()> {
    let options = Options::control_plane()
        .with_guests()
        .scheduler(true)
        .controller_manager_flag("--node-monitor-grace-period=1h");
    let cluster = Cluster::start(options).await?;
    install_crds(&cluster).await?;
    load_fio(&cluster).await?;
    let guest = cluster.add_guest(GuestOptions::named(GUEST).with_kubelet()).await?;
    guest.install(binary()).await?;
    let new_disk = async |size| guest.disk(Bus::Nvme, size).await;
    let (group, bare) = (new_disk(4 * SIZE).await?, new_disk(SIZE).await?);
    let (group, bare, by_hand) = (group.device(), bare.device(), "/dev/data/by-hand");
    // The sparse file is on the guest's own small disk, which it cannot outgrow.
    guest
        .sh(&format!(
            "vgcreate -q data {group}; truncate -s 1100G /sparse; vgcreate -q sparse $(losetup --find --show /sparse)
            lvcreate -qy --size {SIZE}b --name by-hand data; head -c 64 /dev/urandom >/key
            cryptsetup luksFormat -q --pbkdf pbkdf2 --pbkdf-force-iterations 1000 {by_hand} /key
            cryptsetup open --key-file /key {by_hand} by-hand
            mkfs.ext4 -q -b 4096 {bare}; mkfs.ext4 -q -b 4096 /dev/mapper/by-hand"
        ))
        .await?;
    cluster.create(manifests::csi_driver()).await?;
    for (class, pool, encrypted) in
        [("plain", "data", "false"), ("secret", "data", "true"), ("large", "sparse", "true")]
    {
        cluster
            .create(manifests::pool_class(class, pool, json!({ "encrypted": encrypted })))
            .await?;
    }
    let config = AgentConfig::new(&cluster)?;
    config
        .set("pools", "[{name: data, volumeGroup: data}, {name: sparse, volumeGroup: sparse}]")?;
    let agent = guest.command("holystone").args([
        "agent",
        "--node-name",
        GUEST,
        "--discovery-period=1h",
        "--config-dir",
    ]);
    let _agent = agent.arg(config.path()).spawn("agent")?;
    let _controller = controller_command(&cluster, "provision").spawn("controller")?;
    until(&cluster.object("LocalPool", "", "guest.sparse"), |_| true).await?;

    for size in ["64Mi", "1Gi", "1Ti"] {
        let mut times = Vec::new();
        for _ in 0..ROUNDS {
            times.push(destroy_key(&cluster, size).await?);
        }
        print(
            &format!("Encrypted, {size}: deleted to recorded"),
            Controller::Holystone,
            format!("{:.1?}; runs {times:.1?}", median(times.clone())),
        );
    }
    compare(&cluster, "LVM", "plain", GUEST, &bare).await?;
    compare(&cluster, "encrypted", "secret", GUEST, "/dev/mapper/by-hand").await?;
    cluster.shutdown().await
}

async fn load_fio(cluster: &Cluster) -> Result<()> {
    ensure!(std::path::Path::new(FIO).exists(), "this part needs Debian's package fio");
    cluster.load_image(Image::busybox().named(IMAGE).program(FIO, FIO)).await
}

async fn until(object: &Handle, condition: impl Fn(&Value) -> bool) -> Result<Value> {
    let met = async || Some(object.get().await?).filter(&condition).context("not yet");
    eventually_within(GUEST_DEADLINE, &object.to_string(), met).await
}

async fn destroy_key(cluster: &Cluster, size: &str) -> Result<Duration> {
    let claim =
        manifests::sized_claim("default", &cluster.unique_name("large"), "large", size, "Block");
    let claim = cluster.create(claim).await?;
    claim.annotate(SELECTED_NODE, Some(GUEST)).await?;
    let uid =
        until(&claim, |claim| claim["status"]["phase"] == "Bound").await?["metadata"]["uid"].take();
    let started = Instant::now();
    claim.delete().await?;
    let is_its = |record: &Value| {
        record["spec"]["claim"]["uid"] == uid && record["spec"]["outcome"] == "Erased"
    };
    while !cluster.list("ErasureRecord", "").await?.iter().any(is_its) {
        ensure!(started.elapsed() < GUEST_DEADLINE, "{claim} has no record");
        tokio::time::sleep(POLL).await;
    }
    let time = started.elapsed();
    until(&cluster.object("LocalPool", "", "guest.sparse"), |pool| {
        pool["status"]["free"] == pool["status"]["size"]
    })
    .await?;
    Ok(time)
}

/// One pod has both volumes, and they take turns.
async fn compare(
    cluster: &Cluster,
    store: &str,
    class: &str,
    node: &str,
    bare_path: &str,
) -> Result<()> {
    let (own, bare) = (cluster.unique_name("pool"), cluster.unique_name("bare"));
    cluster.create(manifests::local_volume(&bare, &bare, node, bare_path)).await?;
    cluster.create(manifests::claim("default", &bare, &bare)).await?;
    cluster
        .create(manifests::sized_claim("default", &own, class, &SIZE.to_string(), "Filesystem"))
        .await?;
    let mut pod = manifests::pod("default", &own, "", "sleep 86400");
    let spec = &mut pod["spec"];
    spec["volumes"] = json!(
        [&own, &bare]
            .map(|name| json!({ "name": name, "persistentVolumeClaim": { "claimName": name } }))
    );
    spec["containers"][0]["volumeMounts"] =
        json!([&own, &bare].map(|name| json!({ "name": name, "mountPath": format!("/{name}") })));
    spec["containers"][0]["image"] = IMAGE.into();
    let pod = until(&cluster.create(pod).await?, |pod| pod["status"]["phase"] == "Running").await?;
    let bytes_per_second = async |volume: &str, job: &str| -> Result<u64> {
        let fio = format!(
            "exec {} -- fio --name=job --filename=/{volume}/file --size=128M --ioengine=libaio --direct=1 --output-format=json {job}",
            text(&pod["metadata"]["name"])
        );
        let result: Value = serde_json::from_str(&cluster.kubectl(fio.split(' ')).await?)?;
        Ok(["read", "write"]
            .iter()
            .filter_map(|way| result["jobs"][0][way]["bw_bytes"].as_u64())
            .sum())
    };
    for volume in [&own, &bare] {
        bytes_per_second(volume, "--rw=write --bs=1M --end_fsync=1").await?;
    }
    for (work, job) in JOBS {
        let (job, mut rates) =
            (format!("{job} --time_based --runtime=1"), [Vec::new(), Vec::new()]);
        for _ in 0..FIO_ROUNDS {
            rates[0].push(bytes_per_second(&own, &job).await?);
            rates[1].push(bytes_per_second(&bare, &job).await?);
        }
        let [own, bare] = rates.map(|rates| median(rates) as f64 / MIB as f64);
        print(
            work,
            store,
            format!("{:.0} %: {own:.1} against {bare:.1} MiB/s", 100.0 * own / bare),
        );
    }
    Ok(())
}
