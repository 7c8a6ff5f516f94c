//! `holystone replace`

use anyhow::{Result, ensure};
use holystone_api::names::REPLACING;
use holystone_api::names::{ABANDONED, UNDO_PERIOD};
use holystone_lab::{Cluster, Command, Match, Moment};
use serde_json::json;

use crate::agent_disk::AgentDisk;
use crate::common::{Objects, holystone};
use crate::scene::{Scene, Witness, annotation, is_ready};
use crate::stage::Stage;

pub fn replace(scene: &Scene, args: &[&str]) -> Command {
    holystone(&scene.cluster, &["replace", "-n", &scene.name]).args(args)
}

async fn refused(command: Command, cause: &str) -> Result<()> {
    let output = command.output().await?;
    ensure!(
        !output.status.success() && output.stderr.contains(cause),
        "expected {cause:?}: {}",
        output.stderr
    );
    Ok(())
}

/// No controller runs here, and no pod is ever Ready.
pub async fn bad_requests_are_refused_and_change_nothing(cluster: Cluster) -> Result<()> {
    let scene = Scene::new(&cluster, "ask").await?;
    scene.set_without_kubelets(None).await?;
    let claims = Witness::of([0, 1, 2].map(|ordinal| scene.claim(ordinal))).await?;
    refused(replace(&scene, &["db", "--yes"]), "not the name of a StatefulSet's pod").await?;
    refused(replace(&scene, &["web-0", "--yes"]), "there is no StatefulSet web").await?;
    refused(replace(&scene, &["db-3", "--yes"]), "has no replica 3").await?;
    refused(replace(&scene, &["db-1"]), "pass --yes").await?;
    let preview = replace(&scene, &["db-1", "--dry-run", "--yes"]).run().await?;
    for words in [
        "claim data-db-1",
        "destroyed, with no undo period",
        "only 0 of the other 2 replicas are Ready",
    ] {
        ensure!(preview.contains(words), "{preview}");
    }
    claims.check().await?;

    let old = Witness::of([scene.claim(1)]).await?;
    let interrupted = replace(&scene, &["db-1", "--yes"]).spawn("replace")?;
    interrupted.wait_for_log("waiting for pod db-1 to be Ready").await?;
    interrupted.kill().await?;
    old.until_replaced().await?;
    let claims = Witness::of([0, 1, 2].map(|ordinal| scene.claim(ordinal))).await?;
    refused(replace(&scene, &["db-2", "--yes"]), "pod db-1 is being replaced").await?;
    refused(
        replace(&scene, &["db-1", "--yes", "--all-claims", "--timeout=500ms"]),
        "db-1 is not Ready yet",
    )
    .await?;
    claims.check().await?;

    let old = Witness::of([scene.claim(2)]).await?;
    let _forced = replace(&scene, &["db-2", "--yes", "--force"]).spawn("replace")?;
    old.until_replaced().await
}

pub async fn a_note_written_by_hand_deletes_nothing(cluster: Cluster) -> Result<()> {
    let scene = Scene::new(&cluster, "forged").await?;
    scene.set_without_kubelets(None).await?;
    let kept = Witness::of([scene.claim(1), scene.pod(1)]).await?;
    let note = json!({
        "setUID": scene.set().uid().await?,
        "ordinal": 1,
        "startedAt": "9999-12-31T23:59:59Z",
        "claims": { "data-db-1": scene.claim(1).uid().await? },
    });
    scene.set().annotate(REPLACING, Some(&note.to_string())).await?;
    let _controller = scene.recovery().spawn("controller")?;
    scene.set().until_event("NotApproved", "holystone replace").await?;
    // The command does not take the note for an answer either.
    refused(replace(&scene, &["db-1"]), "pass --yes").await?;
    kept.check_for_a_while().await?;

    let old = Witness::of([scene.claim(1)]).await?;
    let _command = replace(&scene, &["db-1", "--yes"]).spawn("replace")?;
    old.until_replaced().await
}

pub async fn the_controller_finishes_what_an_admin_began(cluster: Cluster) -> Result<()> {
    let (scene, proxy) = (Scene::new(&cluster, "begun").await?, cluster.proxy().await?);
    scene.set_without_kubelets(None).await?;
    let old = Witness::of([scene.claim(1)]).await?;
    let stop = proxy.stop_at(Match::writes().resource("statefulsets"), 1, Moment::After);
    let command = replace(&scene, &["db-1", "--yes"]).kubeconfig(proxy.kubeconfig());
    let command = command.spawn("replace")?;
    stop.reached().await?;
    command.kill().await?;
    old.check().await?;

    let _controller = scene.recovery().spawn("controller")?;
    old.until_replaced().await?;
    ensure!(scene.set().events("NotApproved").await?.is_empty());
    Ok(())
}

pub async fn one_replica_moves_within_its_budget_and_its_data_is_held(stage: Stage) -> Result<()> {
    let (_nodes, cluster) = (stage.nodes.read().await, &stage.cluster);
    let scene = Scene::new(cluster, "replace").await?;
    scene.class().annotate(UNDO_PERIOD, Some("1h")).await?;
    let (old, ..) = tokio::try_join!(
        AgentDisk::publish(&scene, "node-2"),
        scene.volume("node-1", Some("data-db-0")),
        scene.volume("node-3", Some("data-db-2")),
    )?;
    cluster.create(scene.set_manifest(3, None)).await?;
    let spec = json!({ "minAvailable": 3, "selector": { "matchLabels": { "app": "db" } } });
    let metadata = json!({ "namespace": scene.name, "name": "db" });
    let budget = json!({ "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec });
    let budget = cluster.create(budget).await?;
    budget.until("to count three pods", |budget| budget["status"]["currentHealthy"] == 3).await?;
    tokio::try_join!(scene.data(1), scene.volume("node-3", None))?;
    let moved = Witness::of([scene.claim(1), scene.pod(1)]).await?;
    let others = Witness::of([scene.claim(0), scene.claim(2), scene.pod(0), scene.pod(2)]).await?;

    let command = replace(&scene, &["db-1", "--yes"]).spawn("replace")?;
    command.wait_for_log("its data is held for 1h").await?;
    command.wait_for_log("waiting for a disruption budget").await?;
    moved.check().await?;
    assert_eq!(annotation(&scene.set().get().await?, REPLACING), None);

    budget.patch(json!({ "spec": { "minAvailable": 2 } })).await?;
    ensure!(command.wait().await?.success(), "{}", command.log());
    ensure!(is_ready(&scene.pod(1).get().await?));
    assert_eq!(scene.data(1).await?, ("node-3".into(), vec!["db-1".into()]));
    old.until_state("Held").await?;
    assert_eq!(annotation(&old.volume.get().await?, ABANDONED), None);
    assert_eq!(old.log(&cluster.node("node-2")?)?, "db-1\n");
    others.check().await
}
