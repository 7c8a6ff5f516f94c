//! In the place of the static provisioner's node-cleanup controller.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use holystone_api::names::REPLACE_LOST_AFTER;
use holystone_api::names::{ERASE_FINALIZER, HOSTNAME};
use holystone_lab::{Cluster, DEADLINE, Match, eventually, eventually_within, free_port, http_get};
use serde_json::{Value, json};

use crate::common::{Handle, Objects, manifests, text};
use crate::scene::{Scene, Witness};

/// A claim of no set, bound to a volume with this one term as its affinity.
async fn bound_claim(scene: &Scene, name: &str, term: Value) -> Result<[Handle; 2]> {
    let mut volume = scene.volume_manifest("unused", Some(name))?;
    volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"] = json!([term]);
    let volume = scene.cluster.create(volume).await?;
    volume.until_phase("Available").await?;
    let claim = scene.cluster.create(manifests::claim(&scene.name, name, &scene.name)).await?;
    claim.until_phase("Bound").await?;
    Ok([claim, volume])
}

fn term(kind: &str, key: &str, value: &str) -> Value {
    json!({ kind: [{ "key": key, "operator": "In", "values": [value] }] })
}

pub async fn only_what_is_on_a_deleted_node_is_cleaned_up(cluster: Cluster) -> Result<()> {
    let scene = Scene::new(&cluster, "cleanup").await?;
    let (stays, goes) = (scene.add_node("n1.example.internal").await?, scene.add_node("n2").await?);
    stays.patch(json!({ "metadata": { "labels": { HOSTNAME: "n1", "slot": "7" } } })).await?;
    let (by_hostname, by_label, by_name, [claim, volume]) = tokio::try_join!(
        bound_claim(&scene, "by-hostname", term("matchExpressions", HOSTNAME, "n1")),
        bound_claim(&scene, "by-label", term("matchExpressions", "slot", "7")),
        bound_claim(&scene, "by-name", term("matchFields", "metadata.name", &stays.name)),
        bound_claim(&scene, "doomed", term("matchExpressions", HOSTNAME, &goes.name)),
    )?;
    let unlisted = Scene::new(&cluster, "unlisted").await?.volume(&goes.name, None).await?;
    let (free_stays, free_goes) =
        (scene.volume("n1", None).await?, scene.volume(&goes.name, None).await?);
    let kept =
        Witness::of([by_hostname, by_label, by_name, [free_stays, unlisted]].concat()).await?;

    let user = cluster.create(manifests::pod(&scene.name, "web", "doomed", "")).await?;

    let port = free_port()?;
    let flags = format!(
        "--storageclass-names=unused,{} --storageclass-names=more --pvc-deletion-delay=1s --worker-threads=2 \
         --stale-pv-discovery-interval=10s --resync=10m --listen-address=127.0.0.1:{port} --metrics-path=/m",
        scene.name
    );
    let _controller = scene.recovery().args(flags.split_whitespace()).spawn("controller")?;
    goes.delete().await?;
    claim.until_event("ReferencedNodeDeleted", &goes.name).await?;
    tokio::try_join!(claim.until_gone(), volume.until_gone(), free_goes.until_gone())?;
    user.until_event("ClaimDeleted", "until the claim is created again").await?;
    eventually("the deletions to be counted", async || {
        let metrics = http_get(port, "/m").await?.body;
        for series in [
            "persistentvolumeclaim_delete_total 1",
            r#"persistentvolume_delete_total{phase="Available"} 1"#,
            r#"persistentvolume_delete_total{phase="Released"} 1"#,
        ] {
            ensure!(
                metrics.contains(&format!("\nlocal_volume_node_cleanup_{series}\n")),
                "{series}: {metrics}"
            );
        }
        Ok(())
    })
    .await?;
    kept.check().await
}

pub async fn nothing_goes_while_nodes_cannot_be_listed(cluster: Cluster) -> Result<()> {
    let (scene, proxy) = (Scene::new(&cluster, "forbidden").await?, cluster.proxy().await?);
    scene.class().annotate(REPLACE_LOST_AFTER, Some("0")).await?;
    let (here, gone) = (
        scene.volume(&scene.add_node("here").await?.name, None).await?,
        scene.volume("gone", None).await?,
    );
    let both = Witness::of([here.clone(), gone.clone()]).await?;
    let forbidden = proxy.reject(Match::any().resource("nodes"), 403);
    let _controller = scene.recovery().kubeconfig(proxy.kubeconfig()).spawn("controller")?;
    forbidden.reached().await?;
    both.check_for_a_while().await?;
    drop(forbidden);
    gone.until_gone().await?;
    Witness::of([here]).await?.check().await
}

pub async fn the_volumes_of_many_deleted_nodes_are_retired_with_records(
    cluster: Cluster,
) -> Result<()> {
    const DELETED_NODES: usize = 200;
    let scene = Scene::new(&cluster, "retire").await?;
    scene.class().annotate(REPLACE_LOST_AFTER, Some("0")).await?;
    let released_on = async |node: String| {
        let mut volume = scene.volume_manifest(&node, Some("old"))?;
        volume["spec"]["claimRef"]["uid"] = "deleted".into();
        volume["metadata"]["labels"]["scene"] = scene.name.as_str().into();
        if node.ends_with('0') {
            volume["metadata"]["finalizers"] = json!([ERASE_FINALIZER]);
        }
        cluster.create(volume).await
    };
    let live = released_on(scene.add_node("live").await?.name).await?;
    for batch in 0..DELETED_NODES / 20 {
        try_join_all((0..20).map(|number| released_on(format!("gone-{batch}-{number}")))).await?;
    }

    let _controller = scene.recovery().spawn("controller")?;
    let left = format!("/api/v1/persistentvolumes?labelSelector=scene%3D{}&limit=2", scene.name);
    eventually_within(2 * DEADLINE, "only the live node's volume to be left", async || {
        ensure!(cluster.get(&left).await?["items"].as_array().map(Vec::len) == Some(1));
        Ok(())
    })
    .await?;
    Witness::of([live]).await?.check().await?;
    let mut records = cluster.list("ErasureRecord", "").await?;
    records.retain(|record| record["spec"]["claim"]["namespace"] == scene.name);
    assert_eq!(records.len(), DELETED_NODES);
    let says_so =
        |spec: &Value| spec["outcome"] == "NotErased" && text(&spec["node"]).starts_with("gone-");
    ensure!(records.iter().all(|record| says_so(&record["spec"])), "{}", records[0]);
    Ok(())
}
