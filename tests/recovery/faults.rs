//! Crashes and stale caches.

use anyhow::{Result, ensure};
use holystone_api::names::ABANDONED;
use holystone_api::names::{LOST_SINCE, REPLACE_LOST_AFTER, REPLACING};
use holystone_lab::{Cluster, Match, Moment, Proxy, consistently, eventually};

use crate::common::{Objects, manifests};
use crate::scene::{QUIET_PERIOD, Scene, Witness, annotation};

fn writes_in(scene: &Scene) -> Match {
    Match::writes().except_resource("events").path_contains(&scene.name)
}

async fn until_watching(proxy: &Proxy, resource: &str) -> Result<()> {
    eventually(&format!("a watch of {resource}"), async || {
        ensure!(!proxy.requests(&Match::watches().resource(resource)).is_empty());
        Ok(())
    })
    .await
}

pub async fn a_crash_after_every_write_changes_nothing(cluster: Cluster) -> Result<()> {
    let (scene, proxy) = (Scene::new(&cluster, "crash").await?, cluster.proxy().await?);
    let (nodes, volumes) = scene.set_without_kubelets(Some("0")).await?;
    let (lost, others) =
        (Witness::of([scene.claim(1)]).await?, Witness::of([0, 2].map(|n| scene.claim(n))).await?);
    nodes[1].delete().await?;

    let mut applied = Vec::new();
    while !annotation(&scene.set().get().await?, REPLACING)
        .is_some_and(|state| state.contains(r#""released":true"#))
    {
        let stop = proxy.stop_at(writes_in(&scene), 1, Moment::After);
        let controller = scene.recovery().kubeconfig(proxy.kubeconfig()).spawn("controller")?;
        applied.push(stop.reached().await?.resource().to_owned());
        controller.kill().await?;
    }
    // A write that met a conflict is sent again.
    applied.dedup();
    let expected = [
        "persistentvolumes",
        "statefulsets",
        "persistentvolumes",
        "persistentvolumeclaims",
        "statefulsets",
    ];
    assert_eq!(applied, expected);

    lost.until_replaced().await?;
    let old = volumes[1].until_phase("Released").await?;
    ensure!(
        annotation(&old, ABANDONED).is_some()
            && old["spec"]["persistentVolumeReclaimPolicy"] == "Retain",
        "{old}"
    );
    others.check().await
}

pub async fn a_node_that_returns_midway_keeps_its_claim(cluster: Cluster) -> Result<()> {
    let (scene, proxy) = (Scene::new(&cluster, "return").await?, cluster.proxy().await?);
    let (nodes, volumes) = scene.set_without_kubelets(Some("0")).await?;
    let claim = Witness::of([scene.claim(1)]).await?;
    let stop = proxy.stop_at(writes_in(&scene).method("DELETE"), 1, Moment::Before);
    let controller = scene.recovery().kubeconfig(proxy.kubeconfig()).spawn("controller")?;
    nodes[1].delete().await?;
    stop.reached().await?;
    controller.kill().await?;
    drop(stop);
    ensure!(annotation(&volumes[1].get().await?, ABANDONED).is_some());

    scene.add_node("1").await?;
    let _controller = scene.recovery().spawn("controller")?;
    scene.set().until_event("ReplacementCancelled", "its volumes are back").await?;
    let unmarked =
        |volume: &_| [ABANDONED, LOST_SINCE].iter().all(|mark| annotation(volume, mark).is_none());
    let volume = volumes[1].until("to lose its marks", unmarked).await?;
    assert_eq!(volume["spec"]["persistentVolumeReclaimPolicy"], "Delete");
    claim.check().await
}

pub async fn a_node_that_the_cache_has_not_seen_is_not_lost(cluster: Cluster) -> Result<()> {
    let (scene, proxy) = (Scene::new(&cluster, "unseen").await?, cluster.proxy().await?);
    scene.class().annotate(REPLACE_LOST_AFTER, Some("0")).await?;
    let _stale = proxy.hold_watches("nodes");
    let _controller = scene.recovery().kubeconfig(proxy.kubeconfig()).spawn("controller")?;
    until_watching(&proxy, "nodes").await?;

    let node = scene.add_node("new").await?;
    let volume = scene.volume(&node.name, Some("cache")).await?;
    let claim = cluster.create(manifests::claim(&scene.name, "cache", &scene.name)).await?;
    claim.until_phase("Bound").await?;
    let (_, of_set) = scene.set_without_kubelets(None).await?;
    eventually("a live read of the node", async || {
        ensure!(
            !proxy.requests(&Match::any().resource("nodes").path_contains(&node.name)).is_empty()
        );
        Ok(())
    })
    .await?;
    Witness::of(of_set.into_iter().chain([volume, claim, scene.claim(0)]))
        .await?
        .check_for_a_while()
        .await?;
    assert_eq!(proxy.requests(&writes_in(&scene)).len(), 0);
    Ok(())
}

pub async fn a_set_that_was_made_anew_is_not_judged_by_the_old_one(cluster: Cluster) -> Result<()> {
    let (scene, proxy) = (Scene::new(&cluster, "anew").await?, cluster.proxy().await?);
    let (nodes, _) = scene.set_without_kubelets(Some("0")).await?;
    let claims = Witness::of([0, 1, 2].map(|ordinal| scene.claim(ordinal))).await?;
    let _stale = proxy.hold_watches("statefulsets");
    let _controller = scene.recovery().kubeconfig(proxy.kubeconfig()).spawn("controller")?;
    until_watching(&proxy, "statefulsets").await?;

    scene.set().delete().await?;
    scene.set().until_gone().await?;
    cluster.create(scene.set_manifest(3, None)).await?;
    nodes[1].delete().await?;
    eventually("a live read of the set", async || {
        ensure!(
            !proxy
                .requests(&Match::any().path_contains(&format!("{}/statefulsets/db", scene.name)))
                .is_empty()
        );
        Ok(())
    })
    .await?;
    claims.check_for_a_while().await?;
    assert_eq!(proxy.requests(&writes_in(&scene)).len(), 0);
    Ok(())
}

/// No volume is pinned to that node, and its return is all that changes.
pub async fn a_replacement_ends_when_its_pods_node_returns(cluster: Cluster) -> Result<()> {
    let scene = Scene::new(&cluster, "late").await?;
    let (nodes, _) = scene.set_without_kubelets(Some("0")).await?;
    let old = Witness::of([scene.claim(1)]).await?;
    let _controller = scene.recovery().spawn("controller")?;
    nodes[1].delete().await?;
    old.until_replaced().await?;

    scene.run_without_kubelet(1, &format!("{}-away", scene.name)).await?;
    let set = scene.set();
    set.until("to count the pod", |set| set["status"]["readyReplicas"] == 1).await?;
    consistently(QUIET_PERIOD, "the replacement waits", async || {
        ensure!(annotation(&set.get().await?, REPLACING).is_some());
        Ok(())
    })
    .await?;

    scene.add_node("away").await?;
    set.until("to end the replacement", |set| annotation(set, REPLACING).is_none()).await?;
    Ok(())
}
