//! `unstick`

use anyhow::{Result, ensure};
use holystone_api::names::UNSTICK;
use holystone_lab::eventually;
use serde_json::json;

use crate::common::Objects;
use crate::scene::{Scene, Witness};
use crate::stage::{NODES, Stage};

pub async fn a_reverted_rollout_heals(stage: Stage) -> Result<()> {
    let (_nodes, cluster) = (stage.nodes.read().await, &stage.cluster);
    let scene = Scene::new(cluster, "unstick").await?;
    scene.volumes(&NODES).await?;
    let mut manifest = scene.set_manifest(3, None);
    manifest["spec"]["podManagementPolicy"] = "OrderedReady".into();
    let good = manifest["spec"]["template"].clone();
    let set = cluster.create(manifest).await?;
    scene.until_ready(0..3).await?;
    scene.data(2).await?;
    let kept = Witness::of([scene.pod(0), scene.pod(1), scene.claim(2)]).await?;

    let mut bad = good.clone();
    bad["spec"]["containers"][0]["image"] = "localhost/absent:1".into();
    bad["spec"]["containers"][0]["imagePullPolicy"] = "Never".into();
    set.patch(json!({ "spec": { "template": bad } })).await?;
    let is_stuck = |pod: &serde_json::Value| {
        pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"] == "ErrImageNeverPull"
    };
    scene.pod(2).until("to be stuck", is_stuck).await?;
    let stuck = Witness::of([scene.pod(2)]).await?;
    set.patch(json!({ "spec": { "template": good } })).await?;
    stuck.check_for_a_while().await?;

    set.annotate(UNSTICK, Some("true")).await?;
    set.until_event("Unstuck", "pod db-2").await?;
    eventually("the new pod to find its data", async || {
        ensure!(scene.data(2).await?.1 == ["db-2", "db-2"]);
        Ok(())
    })
    .await?;
    scene.until_ready([2]).await?;
    kept.check().await
}
