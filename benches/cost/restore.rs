//! `restore --all`, beside the binder alone with as many claims and volumes that name each other.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use holystone_lab::{Cluster, Options};
use serde_json::{Value, json};

use crate::common::{Handle, Objects, holystone, install_crds, manifests};
use crate::figures::{Controller, POLL, compare_time};

const CLAIMS: usize = 500;
const CLASS: &str = "kept";
const PATIENCE: Duration = Duration::from_secs(600);
/// The lab lifts kube-controller-manager's limit on requests. These are its defaults.
const LIMITED: [&str; 2] = ["--kube-api-qps=20", "--kube-api-burst=30"];

pub async fn report() -> Result<()> {
    for (binder, flags) in [("unlimited", &[][..]), ("at its default rate", &LIMITED)] {
        let cluster = Cluster::start(Options::control_plane()).await?;
        install_crds(&cluster).await?;
        let (lost, fresh) = (cluster.namespace("lost").await?, cluster.namespace("fresh").await?);
        add_volumes(&cluster, &lost, "Released").await?;
        add_volumes(&cluster, &fresh, "Available").await?;
        cluster.restart_controller_manager(flags).await?;
        let work = format!("{CLAIMS} claims Bound, binder {binder}");

        let started = Instant::now();
        holystone(&cluster, &["restore", "--all", "--yes", "-n", &lost]).run().await?;
        compare_time(&work, Controller::Holystone, started.elapsed());

        let started = Instant::now();
        let claims = create_all(&cluster, |number| {
            let mut claim = manifests::claim(&fresh, &format!("data-{number}"), CLASS);
            claim["spec"]["volumeName"] = format!("{fresh}-{number}").into();
            claim
        });
        for claim in claims.await? {
            while claim.get().await?["status"]["phase"] != "Bound" {
                ensure!(started.elapsed() < PATIENCE, "{claim} is not Bound");
                tokio::time::sleep(POLL).await;
            }
        }
        compare_time(&work, "the binder alone", started.elapsed());
        cluster.shutdown().await?;
    }
    Ok(())
}

async fn add_volumes(cluster: &Cluster, namespace: &str, phase: &str) -> Result<()> {
    let volumes = create_all(cluster, |number| {
        let name = format!("{namespace}-{number}");
        let mut volume = manifests::local_volume(&name, CLASS, "none", &format!("/mnt/{name}"));
        let uid = (phase == "Released").then_some(name);
        volume["spec"]["claimRef"] =
            json!({ "namespace": namespace, "name": format!("data-{number}"), "uid": uid });
        volume
    });
    for volume in volumes.await? {
        volume.until_phase(phase).await?;
    }
    Ok(())
}

async fn create_all(cluster: &Cluster, manifest: impl Fn(usize) -> Value) -> Result<Vec<Handle>> {
    stream::iter(0..CLAIMS)
        .map(|number| cluster.create(manifest(number)))
        .buffered(16)
        .try_collect()
        .await
}
