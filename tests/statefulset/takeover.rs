//! Changing places with the stock controller.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Options, Signal, http_get};
use serde_json::{Value, json};

use crate::common::{Objects, controller_command};
use crate::fixture::{Db, LONG_AGO, Operated, WITHOUT_STOCK, parallel, readiness};

/// Without it the stock controller recognises a revision by its bytes alone.
const BYTES_ONLY: &str = "--feature-gates=StatefulSetSemanticRevisionComparison=false";

pub async fn goes_both_ways_in_mid_rollout(_: Operated) -> Result<()> {
    let cluster = Cluster::start(Options::control_plane()).await?;
    let (rolling, plain) =
        tokio::try_join!(awkward_set(&cluster), Db::running(&cluster, json!({})))?;
    let legacy = set_with_a_revision_of_1_33(&plain).await?;
    rolling.release("stock's <é>").await?;
    rolling.until_versions(&["", "", "stock's <é>"]).await?;

    cluster.restart_controller_manager(&[WITHOUT_STOCK]).await?;
    let start = async || controller_command(&cluster, "statefulset").spawn("controller");
    let controller = changes_nothing(&[&rolling, &plain, &legacy], start).await?;
    rolling.converge().await?;
    assert_eq!(rolling.uids("ControllerRevision").await?.len(), 2);
    let born_here = awkward_set(&cluster).await?;
    rolling.release("ours && \u{2028}☃").await?;
    rolling.until_waiting("PodNotReady", "db-2").await?;
    assert_eq!(rolling.set.events("StoodDown").await?, [""; 0]);

    controller.terminate().await?;
    // Only a comparison by meaning recognises this one.
    legacy.set.delete().await?;
    let start = async || cluster.restart_controller_manager(&[BYTES_ONLY]).await;
    changes_nothing(&[&rolling, &plain, &born_here], start).await?;
    rolling.converge().await?;
    assert_eq!(rolling.versions().await?, ["ours && \u{2028}☃"; 3]);
    assert_eq!(rolling.uids("ControllerRevision").await?.len(), 3);
    Ok(())
}

pub async fn stands_down_beside_the_stock_controller_until_it_stops(_: Operated) -> Result<()> {
    let options = Options::control_plane().controller_manager_flag("--controllers=statefulset");
    let on = Operated::start(Cluster::start(options).await?).await?;
    // Frozen, it cannot win the race for the first status.
    on.controller.signal(Signal::STOP)?;
    let db = Db::running(&on.cluster, parallel(json!({ "replicas": 1 }))).await?;
    on.controller.signal(Signal::CONT)?;
    db.set.until_event("StoodDown", WITHOUT_STOCK).await?;
    on.until_metric("holystone_statefulset_stood_down 1").await?;
    let readiness_probe = http_get(on.port, "/ready").await?;
    ensure!(readiness_probe.status != 200 && readiness_probe.body.contains(WITHOUT_STOCK));

    on.cluster.stop_controller_manager().await?;
    let edited = std::time::Instant::now();
    db.edit(json!({ "replicas": 2 })).await?;
    db.pod(1).until_phase("Pending").await?;
    ensure!(edited.elapsed().as_secs() >= 15, "it did not leave the work to the other controller");
    db.set.until_event("TookOver", "").await?;
    on.until_metric("holystone_statefulset_stood_down 0").await?;
    assert_eq!(http_get(on.port, "/ready").await?.status, 200);
    db.pod(1).patch_status(readiness(true, LONG_AGO)).await?;
    db.converge().await.map(drop)
}

/// Starts the next controller, and checks that it leaves the pods, claims, revisions and status as they are.
async fn changes_nothing<T>(sets: &[&Db], start: impl AsyncFnOnce() -> Result<T>) -> Result<T> {
    let mut before = Vec::new();
    for db in sets {
        before.push(state(db).await?);
    }
    let started = start().await?;
    for (db, before) in sets.iter().zip(before) {
        // The second edit is seen only after the whole pass for the first.
        db.until_reconciled().await?;
        db.until_reconciled().await?;
        assert_eq!(state(db).await?, before);
    }
    Ok(started)
}

async fn state(db: &Db) -> Result<(Vec<BTreeMap<String, String>>, [Value; 3])> {
    let mut objects = Vec::new();
    for kind in ["Pod", "PersistentVolumeClaim", "ControllerRevision"] {
        objects.push(db.uids(kind).await?);
    }
    // The claims of ephemeral volumes are another controller's, and come when it pleases.
    objects.iter_mut().for_each(|uids| uids.retain(|name, _| !name.ends_with("-scratch")));
    let status = &db.set.get().await?["status"];
    let fields = ["currentRevision", "updateRevision", "collisionCount"];
    Ok((objects, fields.map(|field| status[field].clone())))
}

/// Its template has all that JSON encoders disagree on, and fields that Holystone has no types for.
async fn awkward_set(cluster: &Cluster) -> Result<Db> {
    let db = Db::prepare(cluster).await?;
    let mut manifest = db.manifest(json!({}));
    let spec = &mut manifest["spec"]["template"]["spec"];
    let claim = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Mi" } } });
    spec["volumes"] =
        json!([{ "name": "scratch", "ephemeral": { "volumeClaimTemplate": { "spec": claim } } }]);
    spec["tolerations"] = json!([
        { "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 9_007_199_254_740_993_u64 }
    ]);
    spec["containers"][0]["args"] =
        json!(["a && b > c < d", "größe 容量 🦀 \u{2029}\t\u{8}\u{7f}\"\\/"]);
    spec["containers"][0]["resizePolicy"] =
        json!([{ "resourceName": "cpu", "restartPolicy": "NotRequired" }]);
    cluster.create(manifest).await?;
    db.converge().await?;
    Ok(db)
}

/// A twin of `model`, whose pods the stock controller made from a revision in the spelling of Kubernetes 1.33.
async fn set_with_a_revision_of_1_33(model: &Db) -> Result<Db> {
    let cluster = &model.cluster;
    let db = Db::prepare(cluster).await?;
    let mut data = cluster.list("ControllerRevision", &model.namespace).await?[0]["data"].clone();
    data["spec"]["template"]["metadata"]["creationTimestamp"] = Value::Null;
    let data = holystone_controllers::statefulset::Template::of_revision_data(&data);
    let revision = format!(
        r#"{{"apiVersion":"apps/v1","kind":"ControllerRevision","metadata":{{"name":"db-old","labels":{{"app":"db"}}}},"revision":1,"data":{}}}"#,
        data.revision_data()
    );
    let path = format!("/apis/apps/v1/namespaces/{}/controllerrevisions", db.namespace);
    let request = kube::core::Request::new(path).create(&Default::default(), revision.into())?;
    cluster.client().request_text(request).await?;

    // Once the stock controller has made a later revision current, it has seen this one too.
    model.release("later").await?;
    model.converge().await?;
    cluster.create(db.manifest(json!({}))).await?;
    let set = db.converge().await?;
    assert_eq!(set["status"]["updateRevision"], "db-old");
    Ok(db)
}
