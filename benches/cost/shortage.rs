//! Many Pending claims beside many held volumes, at two sizes, to show how the cost grows.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use holystone_api::names;
use holystone_lab::{Cluster, Options};
use serde_json::json;

use crate::common::{Objects, controller_command, holystone, install_crds, manifests};
use crate::figures::{Controller, print};
use crate::scale::settle;

const CLAIMS: [usize; 2] = [500, 2000];
const VOLUMES_PER_CLAIM: usize = 3;
const CLASS: &str = "fast";
const NODE: &str = "node-1";

pub async fn report() -> Result<()> {
    let cluster = Cluster::start(Options::control_plane().without_controller_manager()).await?;
    install_crds(&cluster).await?;
    let mut class = manifests::class(CLASS, "Retain");
    class["metadata"]["annotations"] = json!({ names::UNDO_PERIOD: "24h" });
    cluster.create(class).await?;
    let ready = json!({ "conditions": [{ "type": "Ready", "status": "True" }] });
    cluster.create(manifests::node(NODE)).await?.patch_status(ready).await?;

    let mut made = 0;
    for claims in CLAIMS {
        stream::iter(std::mem::replace(&mut made, claims)..claims)
            .map(|number| add_claim_and_volumes(&cluster, number))
            .buffer_unordered(16)
            .try_collect::<()>()
            .await?;
        let work = format!("{claims} Pending, {} held", claims * VOLUMES_PER_CLAIM);
        // The first run notes each release, which is not what is measured.
        for is_measured in [false, true] {
            let command = controller_command(&cluster, "reclaim,recovery,growth,unstick");
            let controller = command.arg("--leader-elect=true").spawn("controller")?;
            controller.wait_for_log("leading as").await?;
            let start = settle(&controller).await?;
            ensure!(!controller.log().contains("lost the lease"), "{work}: the lease was lost");
            if is_measured {
                print(&format!("{work}: a controller's start"), Controller::Holystone, start);
            }
            controller.terminate().await?;
        }
        let started = Instant::now();
        let status = holystone(&cluster, &["status"]).output().await?;
        ensure!(status.stdout.contains("not on offer"), "{}", status.stderr);
        print(
            &format!("{work}: status"),
            Controller::Holystone,
            format!("{:.1?}", started.elapsed()),
        );
    }
    cluster.shutdown().await
}

/// No two claims ask for the same size.
async fn add_claim_and_volumes(cluster: &Cluster, number: usize) -> Result<()> {
    let mut claim = manifests::claim("default", &format!("new-{number}"), CLASS);
    claim["spec"]["resources"]["requests"]["storage"] = format!("{}Ki", number + 1).into();
    cluster.create(claim).await?;
    for copy in 0..VOLUMES_PER_CLAIM {
        let name = format!("old-{number}-{copy}");
        let mut volume = manifests::local_volume(&name, CLASS, NODE, &format!("/mnt/{name}"));
        volume["metadata"]["annotations"] = json!({ names::RECLAIM: "Recycle" });
        volume["spec"]["claimRef"] = json!({ "namespace": "default", "name": name, "uid": name });
        cluster.create(volume).await?.patch_status(json!({ "phase": "Released" })).await?;
    }
    Ok(())
}
