//! `growth`

use anyhow::{Result, ensure};
use holystone_api::names::{CLAIM_SIZE, MADE_AHEAD_FOR};
use holystone_lab::{Cluster, Match, eventually};
use serde_json::{Value, json};

use crate::common::{Objects, controller_command, manifests};
use crate::replace::replace;
use crate::scene::{Scene, Witness};
use crate::stage::Stage;

fn request(claim: &Value) -> &Value {
    &claim["spec"]["resources"]["requests"]["storage"]
}

async fn add_volume(scene: &Scene, node: &str, size: &str) -> Result<()> {
    let mut volume = scene.volume_manifest(node, None)?;
    volume["spec"]["capacity"]["storage"] = size.into();
    scene.cluster.create(volume).await?.until_phase("Available").await.map(drop)
}

pub async fn refusals_are_given_on_the_set(cluster: Cluster) -> Result<()> {
    let (scene, proxy) = (Scene::new(&cluster, "refuse").await?, cluster.proxy().await?);
    scene.set_without_kubelets(None).await?;
    let (set, growth) =
        (scene.set(), controller_command(&cluster, "growth").kubeconfig(proxy.kubeconfig()));
    let claims = Witness::of([0, 1, 2].map(|ordinal| scene.claim(ordinal))).await?;
    set.annotate(CLAIM_SIZE, Some("data=500Mi")).await?;
    let dry = growth.clone().arg("--dry-run").spawn("dry-run")?;
    dry.wait_for_log("dry run: would create PersistentVolumeClaim").await?;
    dry.terminate().await?;
    assert_eq!(proxy.requests(&Match::writes()).len(), 0);

    let _controller = growth.spawn("controller")?;
    set.until_event("ClassCannotExpand", "does not have allowVolumeExpansion").await?;
    scene.claim(3).until("to be made ahead", |claim| request(claim) == "500Mi").await?;
    for (sizes, reason, cause) in [
        ("data=1Ki", "CannotShrink", "less than the template's 1Mi"),
        ("logs=1Gi", "UnknownClaimTemplate", "no claim template \"logs\""),
        ("data=lots", "InvalidClaimSize", "\"lots\" is not a size"),
        ("data=8Ei", "InvalidClaimSize", "not less than 8Ei"),
        ("data=2Gi", "DiskTooSmall", "has 1Gi"),
    ] {
        set.annotate(CLAIM_SIZE, Some(sizes)).await?;
        set.until_event(reason, cause).await?;
    }
    scene.claim(3).until("to be made again", |claim| request(claim) == "2Gi").await?;
    assert_eq!(request(&scene.claim(0).get().await?), "1Mi");

    set.delete().await?;
    scene.claim(3).until_gone().await?;
    claims.check().await
}

pub async fn claims_keep_pace_with_pods_and_a_copied_mark_deletes_none(
    cluster: Cluster,
) -> Result<()> {
    let scene = Scene::new(&cluster, "pace").await?;
    let mut large = manifests::stateful_set(&scene.name, "db", &scene.name, 600, "");
    large["metadata"]["annotations"][CLAIM_SIZE] = "data=2Mi".into();
    cluster.create(large).await?;
    scene.pod(0).until_phase("Pending").await?;
    // Each names a set that does not exist.
    let mut dressed_up = Vec::new();
    for (name, set) in [("cache", "gone"), ("data-my-web-0", "web")] {
        let mut claim = manifests::claim(&scene.name, name, &scene.name);
        claim["metadata"]["annotations"][MADE_AHEAD_FOR] = set.into();
        dressed_up.push(cluster.create(claim).await?);
    }
    cluster.create(manifests::stateful_set(&scene.name, "my-web", &scene.name, 1, "")).await?;
    let dressed_up = Witness::of(dressed_up).await?;

    let _controller = controller_command(&cluster, "growth").spawn("controller")?;
    scene.claim(2).until("to have the new size", |claim| request(claim) == "2Mi").await?;
    dressed_up.check_for_a_while().await?;
    ensure!(scene.claim(3).find().await?.is_none());
    Ok(())
}

pub async fn claims_grow_in_place_and_later_ones_get_disks_that_fit(stage: Stage) -> Result<()> {
    let (_nodes, cluster) = (stage.nodes.read().await, &stage.cluster);
    let scene = Scene::new(cluster, "grow").await?;
    scene.class().patch(json!({ "allowVolumeExpansion": true })).await?;
    let volumes = scene.volumes(&["node-1"]).await?;
    let set = cluster.create(scene.set_manifest(1, None)).await?;
    scene.until_ready([0]).await?;
    let (kept, before) =
        (Witness::of([scene.pod(0), scene.claim(0), scene.set()]).await?, set.get().await?);

    set.annotate(CLAIM_SIZE, Some("data=2Gi")).await?;
    set.until_event("DiskTooSmall", "has 1Gi").await?;
    volumes[0].patch(json!({ "spec": { "capacity": { "storage": "2Gi" } } })).await?;
    let grown =
        |claim: &Value| request(claim) == "2Gi" && claim["status"]["capacity"]["storage"] == "2Gi";
    scene.claim(0).until("to have grown", grown).await?;
    assert_eq!(set.get().await?["spec"], before["spec"]);

    // A claim of the template's size would take one of the small disks. Only one claim was made ahead, so the
    // second new replica and the replaced one depend on the admission policy.
    for size in ["1Gi", "1Gi", "3Gi", "3Gi", "3Gi"] {
        add_volume(&scene, "node-2", size).await?;
    }
    eventually("the policy to be in force", async || {
        let small = manifests::claim(&scene.name, "data-db-9", &scene.name);
        match cluster.create(small).await {
            Ok(claim) => claim.delete().await.and(Err(anyhow::anyhow!("it was admitted"))),
            Err(error) if format!("{error:#}").contains("smaller than its StatefulSet") => Ok(()),
            Err(error) => Err(error),
        }
    })
    .await?;
    set.patch(json!({ "spec": { "replicas": 3 } })).await?;
    scene.until_ready(1..3).await?;
    replace(&scene, &["db-1", "--yes"]).run().await?;
    for ordinal in 1..3 {
        let claim = scene.claim(ordinal).get().await?;
        ensure!(
            request(&claim) == "2Gi" && claim["status"]["capacity"]["storage"] == "3Gi",
            "{claim}"
        );
    }
    assert_eq!(scene.pod(0).get().await?["status"]["containerStatuses"][0]["restartCount"], 0);
    kept.check().await
}
