//! What must hold once the tenants have gone and the faults have stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use holystone_lab::eventually;
use serde_json::Value;

use crate::chaos::Fault;
use crate::common::{Objects, text};
use crate::estate::Estate;
use crate::tenant::Stay;

/// The finalizers on PVs, by the path of their disk.
pub type Finalizers = BTreeMap<String, BTreeSet<String>>;

/// Waits until each disk has one PV that any claim could have.
pub async fn all_in_service(estate: &Estate) -> Result<Finalizers> {
    let cluster = &estate.cluster;
    let finalizers = eventually("every disk to be in service", async || {
        let volumes = cluster.list("PersistentVolume", "").await?;
        let mut finalizers = Finalizers::new();
        for volume in &volumes {
            let is_open = volume["status"]["phase"] == "Available"
                && volume["spec"]["claimRef"].is_null()
                && volume["metadata"]["deletionTimestamp"].is_null();
            ensure!(is_open, "{volume}");
            let own = volume["metadata"]["finalizers"].as_array().into_iter().flatten();
            let own = own.map(|finalizer| text(finalizer).to_owned()).collect();
            finalizers.insert(estate.disk_behind(volume)?.path.clone(), own);
        }
        ensure!([volumes.len(), finalizers.len()] == [estate.disks.len(); 2], "{finalizers:?}");
        for disk in cluster.list("LocalDisk", "").await? {
            ensure!(disk["status"]["state"] == "Available", "{disk}");
        }
        Ok(finalizers)
    })
    .await?;
    for disk in estate.disks.iter().chain(&estate.pools) {
        ensure!(disk.is_clean()?, "LEAK: {} is on offer with data on it", disk.path);
    }
    Ok(finalizers)
}

pub async fn nothing_is_left_over(estate: &Estate, at_start: &Finalizers) -> Result<()> {
    all_in_service(estate).await?;
    eventually("nothing to be left over", async || {
        for kind in ["Pod", "Job", "PersistentVolumeClaim"] {
            let left = estate.cluster.list(kind, "").await?;
            ensure!(left.is_empty(), "{}", Value::from(left));
        }
        let now = all_in_service(estate).await?;
        ensure!(now == *at_start, "finalizers were {at_start:?}, and are {now:?}");
        Ok(())
    })
    .await
}

/// Each tenant's data was erased once, and every disk has had a tenant.
pub async fn every_stay_is_on_record(estate: &Estate, stays: &[Stay]) -> Result<()> {
    let records = estate.cluster.list("ErasureRecord", "").await?;
    let erased = records.iter().map(|record| &record["spec"]);
    let erased = erased.filter(|record| record["outcome"] == "Erased");
    let erased = count(erased.map(|record| text(&record["claim"]["uid"])));
    for stay in stays {
        let records = erased.get(&*stay.claim_uid).copied().unwrap_or_default();
        ensure!(records == 1, "{records} records of claim {} on {}", stay.claim_uid, stay.disk);
    }
    let used = count(stays.iter().map(|stay| &stay.disk));
    for disk in estate.disks.iter().chain(&estate.pools) {
        let is_its = |path: &&String| Path::new(path).starts_with(&disk.path);
        ensure!(used.keys().any(is_its), "{} was not used: {used:?}", disk.path);
    }
    Ok(())
}

pub fn print(
    estate: &Estate,
    stays: &[Stay],
    faults: &BTreeMap<Fault, usize>,
    time: Duration,
    seed: u64,
) {
    println!(
        "\n{} tenants on {} disks and {} pools in {time:.0?}, seed {seed}",
        stays.len(),
        estate.disks.len(),
        estate.pools.len()
    );
    println!("  by class: {:?}", count(stays.iter().map(|stay| stay.class)));
    println!("  by exit: {:?}", count(stays.iter().map(|stay| stay.exit)));
    println!("  faults: {faults:?}");
}

fn count<T: Ord + Debug>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}
