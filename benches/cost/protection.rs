//! How fast deleted PVs are let go, on a cluster with no other controller.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use holystone_lab::{Cluster, Component, DEADLINE, Options, Signal, Usage};

use crate::common::{Handle, Objects, controller_command, manifests};
use crate::figures::{Controller, Cost, POLL, ROUNDS, compare_costs, in_turns};

const VOLUMES: usize = 1000;

pub async fn report() -> Result<()> {
    let cluster = Cluster::start(Options::control_plane().without_controller_manager()).await?;
    for (controller, runs) in in_turns(ROUNDS, async |side| measure(&cluster, side).await).await? {
        compare_costs(&format!("{VOLUMES} deleted PVs let go"), controller, &runs);
    }
    cluster.shutdown().await
}

/// The controller is frozen while the PVs are deleted, so that neither its start nor the deleting is measured.
async fn measure(cluster: &Cluster, controller: Controller) -> Result<Cost> {
    let create = async |_| {
        let name = cluster.unique_name("pv");
        cluster.create(manifests::local_volume(&name, "none", "none", "/mnt/none")).await
    };
    let volumes: Vec<Handle> =
        stream::iter(0..VOLUMES).map(create).buffer_unordered(8).try_collect().await?;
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
    Ok(Cost { time, usage: Usage { cpu: usage.cpu - cpu_before, ..usage } })
}
