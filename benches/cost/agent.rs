//! The agent, and the static provisioner if `STATIC_PROVISIONER` is the path of its binary.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use holystone_lab::{Cluster, Filesystem, MIB, Match, Options, Process, eventually_within};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::api::{Api, ListParams, WatchEvent, WatchParams};
use serde_json::Value;

use crate::common::{Objects, install_crds, manifests, text};
use crate::figures::{
    Shares, at_rest, compare, compare_time, idle_writes, mebibytes, median, print,
};
use crate::site::{Site, Tenant};

const PATIENCE: Duration = Duration::from_secs(300);
const BURST: usize = 100;
const OTHER_VOLUMES: usize = 10_000;

enum Subject {
    Holystone,
    StaticProvisioner(String),
}

impl Subject {
    fn name(&self) -> &'static str {
        match self {
            Self::Holystone => "holystone",
            Self::StaticProvisioner(_) => "static provisioner",
        }
    }

    /// Each runs at its own defaults.
    fn start(&self, site: &Site, kubeconfig: &std::path::Path) -> Result<Process> {
        let command = match self {
            Self::Holystone => {
                site.command().args(["-discovery-period=10s", "-config-sync-period=5s"])
            }
            Self::StaticProvisioner(binary) => {
                // Its configuration folder is fixed, so it gets an /etc of its own.
                let script = r#"mount -t tmpfs tmpfs /etc; mkdir /etc/provisioner; ln -s "$1" /etc/provisioner/config; exec "$2" -listen-address=127.0.0.1:0"#;
                let command = site.host()?.command("unshare").args([
                    "--mount",
                    "--propagation=slave",
                    "sh",
                    "-ec",
                    script,
                    "sh",
                ]);
                command.arg(site.config.path()).arg(binary).env("MY_NODE_NAME", &site.node_name)
            }
        };
        command.kubeconfig(kubeconfig).spawn("subject")
    }

    fn report(&self, what: &str, figure: String) {
        print(what, self.name(), figure);
    }
}

fn subjects() -> Vec<Subject> {
    let peer = std::env::var("STATIC_PROVISIONER").ok().map(Subject::StaticProvisioner);
    [Subject::Holystone].into_iter().chain(peer).collect()
}

pub async fn report_burst() -> Result<()> {
    for subject in subjects() {
        let cluster = Cluster::start(Options::nodes(1)).await?;
        install_crds(&cluster).await?;
        many_releases(&cluster, &subject).await?;
        cluster.shutdown().await?;
    }
    Ok(())
}

pub async fn report() -> Result<()> {
    let subjects = subjects();
    let cluster = Cluster::start(Options::nodes(1)).await?;
    install_crds(&cluster).await?;
    for subject in &subjects {
        memory(&cluster, subject, "Peak memory, empty cluster").await?;
        one_release(&cluster, subject).await?;
        calls(&cluster, subject).await?;
    }
    // Nothing below needs the binder, which would spend minutes on these volumes.
    cluster.stop_controller_manager().await?;
    let elsewhere = |n| {
        manifests::local_volume(
            &format!("other-{n}"),
            "other",
            &format!("node-{}", n / 10),
            &format!("/disks/{n}"),
        )
    };
    stream::iter(0..OTHER_VOLUMES)
        .map(|n| cluster.create(elsewhere(n)))
        .buffer_unordered(16)
        .try_for_each(async |_| Ok(()))
        .await?;
    for subject in &subjects {
        memory(&cluster, subject, &format!("Peak memory among {OTHER_VOLUMES} other nodes' PVs"))
            .await?;
    }
    cluster.shutdown().await
}

/// A site whose disks are bind mounts from one ext4 filesystem.
async fn site_with(cluster: &Cluster, disks: usize) -> Result<Site> {
    let site = Site::new(cluster, "").await?;
    let (disk, source) = (cluster.disk(256 * MIB).await?, format!("{}-source", site.folder));
    disk.format(Filesystem::Ext4).await?;
    site.host()?.mount(&disk, &source).await?;
    let script = format!(
        "for n in $(seq {disks}); do mkdir {source}/$n {0}/$n; mount --bind {source}/$n {0}/$n; done",
        site.folder
    );
    site.host()?.sh(&script).await?;
    Ok(site)
}

async fn until_published(site: &Site, count: usize) -> Result<Vec<Value>> {
    eventually_within(PATIENCE, "the disks to be published", async || {
        let mut volumes = site.cluster.list("PersistentVolume", "").await?;
        volumes.retain(|volume| {
            volume["spec"]["storageClassName"] == site.class
                && volume["status"]["phase"] == "Available"
        });
        ensure!(volumes.len() == count, "{} of {count}", volumes.len());
        Ok(volumes)
    })
    .await
}

async fn occupy(site: &Site, disks: usize) -> Result<Vec<Tenant>> {
    let volumes = until_published(site, disks).await?;
    let tenants =
        stream::iter(&volumes).map(|volume| site.bind(volume)).buffered(8).try_collect().await?;
    for volume in &volumes {
        site.write_marker(
            text(&volume["spec"]["local"]["path"]).rsplit('/').next().unwrap_or_default(),
        )?;
    }
    Ok(tenants)
}

/// Deletes the claims, and returns the time from the first PV seen Released to the last successor seen Available.
async fn release(site: &Site, tenants: &[Tenant]) -> Result<Duration> {
    let volumes = Api::<PersistentVolume>::all(site.cluster.client());
    let version = volumes
        .list(&ListParams::default().limit(1))
        .await?
        .metadata
        .resource_version
        .unwrap_or_default();
    let mut events = volumes.watch(&WatchParams::default(), &version).await?.boxed();
    let mut pending: HashMap<&str, &str> =
        tenants.iter().map(|tenant| (&*tenant.volume.name, &*tenant.volume_uid)).collect();
    let watch = async {
        let mut first_release = None;
        while !pending.is_empty() {
            let event = events.try_next().await?.context("the watch ended")?;
            let (WatchEvent::Added(volume) | WatchEvent::Modified(volume)) = event else {
                continue;
            };
            let (name, uid) =
                (volume.metadata.name.unwrap_or_default(), volume.metadata.uid.unwrap_or_default());
            match (pending.get(&*name), volume.status.and_then(|status| status.phase).as_deref()) {
                (Some(_), Some("Released")) => {
                    first_release = first_release.or(Some(Instant::now()))
                }
                (Some(old), Some("Available")) if *old != uid => drop(pending.remove(&*name)),
                _ => {}
            }
        }
        Ok(first_release.context("nothing was released")?.elapsed())
    };
    let delete =
        stream::iter(tenants).map(Ok).try_for_each_concurrent(16, |tenant| tenant.claim.delete());
    let (took, ()) = tokio::try_join!(watch, delete)?;
    ensure!(
        (1..=tenants.len()).all(|entry| site.is_empty(&entry.to_string()).unwrap_or(false)),
        "a disk was offered dirty"
    );
    Ok(took)
}

async fn one_release(cluster: &Cluster, subject: &Subject) -> Result<()> {
    let site = site_with(cluster, 1).await?;
    let _process = subject.start(&site, cluster.kubeconfig())?;
    let mut times = Vec::new();
    for _ in 0..if matches!(subject, Subject::Holystone) { 31 } else { 3 } {
        times.push(release(&site, &occupy(&site, 1).await?).await?);
    }
    let (count, slowest) = (times.len(), times.iter().max().copied().unwrap_or_default());
    let time = median(times);
    let figure = format!("{time:.0?} (of {count}; slowest {slowest:.0?})");
    compare("Released to Available, median", subject.name(), figure, time.as_secs_f64());
    Ok(())
}

async fn many_releases(cluster: &Cluster, subject: &Subject) -> Result<()> {
    let site = site_with(cluster, BURST).await?;
    let process = subject.start(&site, cluster.kubeconfig())?;
    // Before it first erases a disk, an agent looks whether another node has it too.
    for round in ["first", "again"] {
        let tenants = occupy(&site, BURST).await?;
        let before = Shares::now(cluster, &process)?;
        let took = release(&site, &tenants).await?;
        compare_time(&format!("{BURST} disks released at once, {round}"), subject.name(), took);
        subject.report("  CPU meanwhile", before.until_now(cluster, &process)?);
    }
    Ok(())
}

pub async fn report_growth() -> Result<()> {
    let cluster = Cluster::start(Options::nodes(1)).await?;
    install_crds(&cluster).await?;
    for disks in [30, 300] {
        growth(site_with(&cluster, disks).await?, disks, "mounts").await?;
    }
    // Each run's devices stay attached.
    for disks in [30, 300] {
        let site = Site::new(&cluster, "volumeMode: Block").await?;
        for entry in 1..=disks {
            site.add_device(&entry.to_string(), MIB).await?;
        }
        growth(site, disks, "devices").await?;
    }
    cluster.shutdown().await
}

/// The agent's own CPU time, which must not grow faster than its disks when idle, and not at all for a release.
async fn growth(site: Site, disks: usize, kind: &str) -> Result<()> {
    const RELEASES: u32 = 20;
    const SCANS: u32 = 30;
    let mut agent = site.start()?;
    until_published(&site, disks).await?;
    let at_rest = async |agent: &Process| {
        at_rest(Duration::from_secs(2), async || Ok(agent.usage()?.cpu)).await
    };
    let before = at_rest(&agent).await?;
    for _ in 0..RELEASES {
        site.claim("1").await?.leave().await?;
    }
    site.until_offered("1").await?;
    let each = (at_rest(&agent).await? - before) / RELEASES;

    // Scans are all that it does when idle. The kernel counts too coarsely for one in every ten seconds.
    agent.terminate().await?;
    agent = site.command().arg("-discovery-period=1s").spawn("subject")?;
    tokio::time::sleep(Duration::from_secs(5)).await;
    let before = agent.usage()?.cpu;
    tokio::time::sleep(Duration::from_secs(1) * SCANS).await;
    let idle = (agent.usage()?.cpu - before) / SCANS;
    let figure = format!("{idle:.1?} for a scan; {each:.1?} for a claim and its release");
    Subject::Holystone.report(&format!("CPU with {disks} {kind}"), figure);
    agent.terminate().await.map(drop)
}

/// From a claim's creation until the disk is Available again.
async fn calls(cluster: &Cluster, subject: &Subject) -> Result<()> {
    let (site, proxy) = (site_with(cluster, 1).await?, cluster.proxy().await?);
    let _process = subject.start(&site, proxy.kubeconfig())?;
    until_published(&site, 1).await?;
    let calls = || proxy.requests(&Match::any().when(|request| !request.is_watch()));
    let count_at_rest = async || at_rest(Duration::from_secs(1), async || Ok(calls().len())).await;
    let at_start = count_at_rest().await?;
    let watches = proxy.requests(&Match::watches()).len();
    release(&site, &occupy(&site, 1).await?).await?;
    count_at_rest().await?;
    let cycle = calls().split_off(at_start);
    let writes = cycle.iter().filter(|call| call.is_write()).count();
    let mut kinds = BTreeMap::new();
    for write in cycle.iter().filter(|call| call.is_write()) {
        *kinds.entry(write.resource()).or_insert(0) += 1;
    }
    let reads = cycle.len() - writes;
    subject
        .report("API calls at its start, one disk", format!("{at_start}, and {watches} watches"));
    let figure = format!("{reads} reads, {writes} writes: {kinds:?}");
    subject.report("API calls for a claim and its release", figure);
    Ok(())
}

/// With four disks published, after an idle period.
async fn memory(cluster: &Cluster, subject: &Subject, what: &str) -> Result<()> {
    let (site, proxy) = (site_with(cluster, 4).await?, cluster.proxy().await?);
    let process = subject.start(&site, proxy.kubeconfig())?;
    eventually_within(PATIENCE, "its disks to be published", async || {
        let published = Match::writes().method("POST").resource("persistentvolumes");
        ensure!(proxy.requests(&published).len() == 4);
        Ok(())
    })
    .await?;
    let idle = idle_writes(&proxy).await?;
    let peak = process.usage()?.peak_rss;
    compare(what, subject.name(), format!("{idle}; {}", mebibytes(peak)), peak as f64);
    Ok(())
}
