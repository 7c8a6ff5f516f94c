//! Leaving again: `holystone handback` after a real agent and controller have run.

use anyhow::{Result, ensure};
use holystone_api::names::{KEPT, NODE, PROVISIONED_BY, UNDO_PERIOD};
use holystone_lab::{Cluster, Match, Moment};
use serde_json::json;

use crate::chart;
use crate::common::{Objects, agent_command, controller_command, holystone, manifests};
use crate::predecessor::{Provisioner, bind};
use crate::switch_over::{has_data, prepare, start_agent};

const CLAIM_SIZE_POLICY: &str = include_str!("../../deploy/chart/policies/claim-size.yaml");

/// What the static provisioner would do with an entry that has been handed back.
async fn fate(old: &Provisioner, entry: &str) -> Result<&'static str> {
    let volume = old.volume(entry).find().await?.unwrap_or_default();
    ensure!(volume["metadata"]["labels"][NODE].is_null(), "{volume}");
    old.would(entry).await
}

pub async fn of_one_node(cluster: Cluster) -> Result<()> {
    let mut nodes = Vec::new();
    for _ in 0..2 {
        let (old, config) = prepare(&cluster, &["clean"]).await?;
        let agent = start_agent(&old, &config).await?;
        old.volume("clean").until_phase("Available").await?;
        old.disk_in("clean", "Available").await?;
        agent.terminate().await?;
        nodes.push(old);
    }
    let (leaving, staying) = (&nodes[0], &nodes[1]);
    let before = staying.volume("clean").get().await?;
    // The chart's controller has a pod, which is not in the way of one node.
    holystone(&cluster, &["handback", "--yes", "--node", &leaving.node]).run().await?;
    ensure!(fate(leaving, "clean").await? == "offer");
    ensure!(staying.volume("clean").get().await? == before);
    let mistyped = holystone(&cluster, &["handback", "--yes", "--node=absent"]).output().await?;
    ensure!(mistyped.stderr.contains("there is no Node absent"), "{mistyped:?}");
    Ok(())
}

/// It uninstalls the chart.
pub async fn of_the_cluster(cluster: Cluster) -> Result<()> {
    let claimed = ["clean-bound", "clean-due", "clean-held", "clean-leaving"];
    let (old, config) = prepare(&cluster, &[&claimed[..], &["clean", "dirty"]].concat()).await?;
    let agent = start_agent(&old, &config).await?;
    let controller = controller_command(&cluster, "reclaim").spawn("controller")?;
    cluster.object("StorageClass", "", &old.class).annotate(UNDO_PERIOD, Some("1h")).await?;
    let namespace = cluster.namespace("shop").await?;
    let claim = |name| cluster.object("PersistentVolumeClaim", &namespace, name);
    let mut driven = manifests::local_volume("driven", &old.class, &old.node, "/elsewhere");
    driven["metadata"]["annotations"] = json!({ PROVISIONED_BY: "example.com/driver" });
    driven["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into();
    let driven = cluster.create(driven).await?;
    bind(&cluster, &driven, &namespace, "driven").await?.until_guarded().await?;
    for entry in claimed {
        old.claim(&namespace, entry).await?.until_guarded().await?;
        old.disk_in(entry, "Bound").await?;
    }
    old.volume("clean-due").annotate(UNDO_PERIOD, Some("0s")).await?;
    claim("clean-held").delete().await?;
    claim("driven").delete().await?;
    old.disk_in("clean-held", "Held").await?;
    old.disk_in("dirty", "Quarantined").await?;
    old.volume("clean").until_phase("Available").await?;
    driven.until_event("Held", "restore").await?;
    agent.terminate().await?;
    claim("clean-due").delete().await?;
    old.volume("clean-due").until_phase("Released").await?;
    controller.terminate().await?;
    claim("clean-leaving").delete().await?;
    cluster.apply(CLAIM_SIZE_POLICY).await?;
    // The provisioner goes by the UID of the Node that it finds at its start.
    cluster.object("Node", "", &old.node).delete().await?;
    cluster.create(manifests::node(&old.node)).await?;

    let proxy = cluster.proxy().await?;
    let handback = holystone(&cluster, &["handback"]).kubeconfig(proxy.kubeconfig());
    let refused = handback.clone().arg("--yes").output().await?;
    ensure!(
        !refused.status.success() && refused.stderr.contains("holystone-controller"),
        "{refused:?}"
    );
    let warnings = chart::uninstall(&cluster).await?;
    let due = format!("PV {} is not held", old.volume("clean-due").name);
    ensure!(warnings.contains(&due) && warnings.contains("bound volumes still have"), "{warnings}");
    let shown = handback.clone().arg("--dry-run").run().await?;
    for words in [
        "held for its undo period",
        "is quarantined",
        "which will erase it",
        "holystone-claim-size",
    ] {
        ensure!(shown.contains(words), "{words:?} is not in:\n{shown}");
    }
    let unasked = handback.output().await?;
    ensure!(!unasked.status.success() && unasked.stderr.contains("--yes"), "{unasked:?}");
    ensure!(proxy.requests(&Match::writes()).is_empty());

    let mut crashes = 0;
    loop {
        // A new proxy, or a late write of the run that was killed could take the place of the first.
        let proxy = cluster.proxy().await?;
        let stop = proxy.stop_at(Match::writes(), 1, Moment::After);
        let run = handback.clone().kubeconfig(proxy.kubeconfig()).arg("--yes").spawn("handback")?;
        tokio::select! {
            reached = stop.reached() => reached.map(drop)?,
            status = run.ended() => break ensure!(status?.success(), "{}", run.log()),
        }
        run.kill().await?;
        crashes += 1;
        ensure!(crashes < 100, "it gets nowhere:\n{}", run.log());
    }
    ensure!(crashes >= 10, "it was interrupted only {crashes} times");

    claim("clean-leaving").until_gone().await?;
    old.volume("clean-leaving").until_phase("Released").await?;
    let left_alone =
        ["clean-bound", "clean-held", "clean-leaving", "dirty"].map(|it| (it, "leave"));
    for (entry, expected) in
        [("clean", "offer"), ("clean-due", "erase")].into_iter().chain(left_alone)
    {
        ensure!(fate(&old, entry).await? == expected, "{}", old.volume(entry).get().await?);
    }
    ensure!(driven.get().await?["spec"]["persistentVolumeReclaimPolicy"] == "Retain");
    ensure_no_finalizer_is_left(&cluster).await?;
    ensure!(
        cluster.kubectl(["get", "validatingadmissionpolicybindings", "-oname"]).await?.is_empty()
    );
    holystone(&cluster, &["restore", "-n", &namespace, "clean-held"]).run().await?;
    ensure_no_finalizer_is_left(&cluster).await?;

    // A later install takes up where this one left off.
    let _agent = agent_command(&cluster, &old.node, &config).spawn("agent")?;
    old.volume("dirty").until_gone().await?;
    for (entry, state) in [
        ("clean", "Available"),
        ("clean-bound", "Bound"),
        ("clean-leaving", "Retained"),
        ("dirty", "Quarantined"),
    ] {
        old.disk_in(entry, state).await?;
    }
    let dirty = old.disk_in("dirty", "Quarantined").await?;
    dirty.until("to have its class", |disk| disk["spec"]["storageClass"] == old.class).await?;
    ensure!(has_data(&old, "dirty"));
    ensure!(old.volume("clean-leaving").get().await?["metadata"]["annotations"][KEPT].is_null());
    Ok(())
}

pub async fn ensure_no_finalizer_is_left(cluster: &Cluster) -> Result<()> {
    for kind in ["PersistentVolume", "PersistentVolumeClaim", "Pod"] {
        for object in cluster.list(kind, "").await? {
            ensure!(
                !object["metadata"]["finalizers"].to_string().contains("holystone"),
                "{object}"
            );
        }
    }
    Ok(())
}
