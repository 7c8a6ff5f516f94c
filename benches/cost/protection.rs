//! How fast deleted PVs are let go, on a cluster with no other controller.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use holystone_lab::{Cluster, Component, DEADLINE, MIB, Options, Signal, Usage};

use crate::common::{Handle, Objects, controller_command, manifests};
use crate::{Controller, POLL, ROUNDS, median};

pub async fn report(count: usize, table: &mut impl Write) -> Result<()> {
    let cluster = Cluster::start(Options::control_plane().without_controller_manager()).await?;
    let mut runs = Vec::new();
    for controller in [[Controller::Holystone, Controller::Stock]; ROUNDS].concat() {
        let (time, usage) = measure(&cluster, controller, count).await?;
        eprintln!("{count} deleted PVs, {controller:?}: {time:.2?}, {:.2?} of CPU", usage.cpu);
        runs.push((controller, time, usage));
    }
    writeln!(table, "DELETED PVS\tCONTROLLER\tTIME\tCPU\tPEAK MEMORY\t(medians of {ROUNDS})")?;
    for controller in [Controller::Holystone, Controller::Stock] {
        let own = || runs.iter().filter(|run| run.0 == controller);
        let (time, cpu) = (median(own().map(|run| run.1)), median(own().map(|run| run.2.cpu)));
        let memory = median(own().map(|run| run.2.peak_rss)) as f64 / MIB as f64;
        writeln!(table, "{count}\t{controller:?}\t{time:.2?}\t{cpu:.2?}\t{memory:.1} MiB\t")?;
    }
    cluster.shutdown().await
}

/// The controller is frozen while the PVs are deleted, so that neither its start nor the deleting is measured.
async fn measure(
    cluster: &Cluster,
    controller: Controller,
    count: usize,
) -> Result<(Duration, Usage)> {
    let create = async |_| {
        let name = cluster.unique_name("pv");
        cluster.create(manifests::local_volume(&name, "none", "none", "/mnt/none")).await
    };
    let volumes: Vec<Handle> =
        stream::iter(0..count).map(create).buffer_unordered(8).try_collect().await?;
    let process = match controller {
        Controller::Holystone => {
            Arc::new(controller_command(cluster, "pv-protection").spawn("controller")?)
        }
        Controller::Stock => {
            cluster.restart_controller_manager(&["--controllers=pv-protection"]).await?;
            cluster.component(Component::ControllerManager)?
        }
    };
    let probe = create(0).await?;
    probe.delete().await?;
    probe.until_gone().await?;

    process.signal(Signal::STOP)?;
    stream::iter(&volumes).map(Handle::delete).buffer_unordered(8).try_collect::<()>().await?;
    let (cpu_before, started) = (process.usage()?.cpu, Instant::now());
    process.signal(Signal::CONT)?;
    while cluster.get("/api/v1/persistentvolumes?limit=1").await?["items"][0].is_object() {
        ensure!(started.elapsed() < DEADLINE, "{controller:?} does not let them go");
        tokio::time::sleep(POLL).await;
    }
    let (time, usage) = (started.elapsed(), process.usage()?);
    process.kill().await?;
    Ok((time, Usage { cpu: usage.cpu - cpu_before, ..usage }))
}
