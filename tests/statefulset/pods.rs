//! Pods: their identity, their owner and their turn in a rollout.

use anyhow::{Result, ensure};
use holystone_api::names::{SKIP_ORDINALS, START_TOGETHER};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::common::{Objects, text};
use crate::fixture::{Db, LONG_AGO, Operated, metadata, now, parallel, readiness};

const NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";

pub async fn get_their_identity_and_events(on: Operated) -> Result<()> {
    let db = Db::running(&on.cluster, json!({ "replicas": 2, "ordinals": { "start": 7 } })).await?;
    let pod = db.pod(8).get().await?;
    assert_eq!([&pod["spec"]["hostname"], &pod["spec"]["subdomain"]], ["db-8", "db"]);
    assert_eq!(pod["metadata"]["labels"]["apps.kubernetes.io/pod-index"], "8");
    assert_eq!(pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"], "data-db-8");

    let claims = db.uids("PersistentVolumeClaim").await?;
    let evicted = db.pod(7).uid().await?;
    db.pod(7).patch_status(json!({ "phase": "Failed", "reason": "Evicted" })).await?;
    db.pod(7).until("to be replaced", |pod| pod["metadata"]["uid"] != *evicted).await?;
    assert_eq!(db.uids("PersistentVolumeClaim").await?, claims);

    db.set.until_event("SuccessfulDelete", "deleted pod db-7").await?;
    let created = db.set.events("SuccessfulCreate").await?;
    let in_order = ["claim data-db-7", "pod db-7", "claim data-db-8", "pod db-8"];
    assert_eq!(created[..4], in_order.map(|what| format!("created {what}")));

    let nameless = Db::running(&on.cluster, json!({ "replicas": 1, "serviceName": "" })).await?;
    assert_eq!(nameless.pod(0).get().await?["spec"]["subdomain"], Value::Null);
    Ok(())
}

pub async fn are_released_repaired_and_adopted(on: Operated) -> Result<()> {
    let db = Db::running(&on.cluster, json!({})).await?;
    let (pods, set) = (db.uids("Pod").await?, db.set.uid().await?);
    let pod = db.pod(1);
    pod.patch(metadata("labels", json!({ "app": "debugging", NAME_LABEL: null }))).await?;
    db.until_waiting("PodNameTaken", "db-1").await?;
    assert_eq!(pod.get().await?["metadata"]["ownerReferences"], Value::Null);

    pod.patch(metadata("labels", json!({ "app": "db" }))).await?;
    let repaired =
        pod.until("to be repaired", |pod| pod["metadata"]["labels"][NAME_LABEL] == "db-1");
    assert_eq!(repaired.await?["metadata"]["ownerReferences"][0]["uid"], set);
    db.set.until_event("SuccessfulUpdate", "pod db-1").await?;
    db.converge().await?;
    assert_eq!(db.uids("Pod").await?, pods);
    Ok(())
}

pub async fn turn_available_by_the_clock(on: Operated) -> Result<()> {
    let db = Db::create(&on.cluster, json!({ "replicas": 2, "minReadySeconds": 3 })).await?;
    db.until_waiting("PodNotReady", "db-0").await?;
    let ready_since = now();
    db.pod(0).patch_status(readiness(true, &ready_since)).await?;
    let next = db.pod(1).until_phase("Pending").await?;
    let created: Timestamp = text(&next["metadata"]["creationTimestamp"]).parse()?;
    ensure!(
        created >= ready_since.parse::<Timestamp>()? + SignedDuration::from_secs(3),
        "{created}"
    );
    Ok(())
}

pub async fn roll_within_max_unavailable(on: Operated) -> Result<()> {
    let strategy = json!({ "rollingUpdate": { "maxUnavailable": "40%" } });
    let spec = json!({ "replicas": 5, "minReadySeconds": 3000, "updateStrategy": strategy });
    let db = Db::running(&on.cluster, parallel(spec)).await?;

    // With pod 0 down, it goes for free and leaves a budget of one.
    db.pod(0).patch_status(readiness(false, now())).await?;
    db.until_waiting("PodNotReady", "db-0").await?;
    db.release("v2").await?;
    db.until_versions(&["v2", "", "", "", "v2"]).await?;
    for ordinal in [4, 0] {
        db.pod(ordinal).patch_status(readiness(true, now())).await?;
    }
    db.until_waiting("PodNotAvailable", "db-0").await?;
    assert_eq!(db.versions().await?, ["v2", "", "", "", "v2"]);

    db.pod(0).patch_status(readiness(true, LONG_AGO)).await?;
    db.until_waiting("PodNotReady", "db-3").await?;
    assert_eq!(db.versions().await?, ["v2", "", "", "v2", "v2"]);

    // Pods 3 and 4 are unavailable anyway, so a fix reaches them although the budget is spent.
    db.release("v3").await?;
    db.until_versions(&["v2", "", "", "v3", "v3"]).await?;
    db.converge().await?;
    assert_eq!(db.versions().await?, ["v3"; 5]);
    Ok(())
}

pub async fn say_when_they_cannot_be_made(on: Operated) -> Result<()> {
    let mut db = Db::prepare(&on.cluster).await?;
    let mut manifest = db.manifest(json!({}));
    manifest["metadata"]["name"] = "n".repeat(57).into();
    db.set = on.cluster.create(manifest).await?;
    db.until_waiting("NameTooLong", "at most 52").await?;
    db.set.until_event("FailedCreate", "63 characters").await?;
    on.until_metric(r#"holystone_statefulsets_waiting{reason="NameTooLong"} 1"#).await?;
    assert_eq!(db.uids("PersistentVolumeClaim").await?.len(), 0);
    db.set.delete().await?;
    on.until_metric(r#"holystone_statefulsets_waiting{reason="NameTooLong"} 0"#).await
}

pub async fn with_the_wrong_volumes_are_reported_and_kept(on: Operated) -> Result<()> {
    let db = Db::prepare(&on.cluster).await?;
    let manifest = db.manifest(json!({ "replicas": 1 }));
    let mut pod = manifest["spec"]["template"].clone();
    (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
    (pod["metadata"]["namespace"], pod["metadata"]["name"]) = (json!(db.namespace), "db-0".into());
    pod["spec"]["volumes"] = json!([{ "name": "data", "emptyDir": {} }]);
    let pod = on.cluster.create(pod).await?;
    pod.patch_status(readiness(true, LONG_AGO)).await?;
    let uid = pod.uid().await?;

    on.cluster.create(manifest).await?;
    db.until_waiting("FailedUpdate", "pod updates may not change").await?;
    db.set.until_event("FailedUpdate", "db-0").await?;
    db.claim(0).get().await?;
    assert_eq!(pod.uid().await?, uid);
    pod.delete().await?;
    db.converge().await.map(drop)
}

pub async fn skip_an_ordinal_and_start_together(on: Operated) -> Result<()> {
    let db = Db::running(&on.cluster, json!({})).await?;
    db.set.annotate(SKIP_ORDINALS, Some("1")).await?;
    db.pod(3).until_phase("Pending").await?;
    db.pod(1).get().await?;
    db.pod(3).patch_status(readiness(true, now())).await?;
    db.pod(1).until_gone().await?;
    let names = async || anyhow::Ok(db.uids("Pod").await?.into_keys().collect::<Vec<_>>());
    assert_eq!(names().await?, ["db-0", "db-2", "db-3"]);

    db.pod(0).patch_status(readiness(false, now())).await?;
    db.until_waiting("PodNotReady", "db-0").await?;
    for ordinal in [1, 2, 3] {
        db.claim(ordinal)
            .patch(json!({ "spec": { "volumeName": format!("pv-{ordinal}") } }))
            .await?;
    }
    tokio::try_join!(async { db.pod(2).delete().await }, async { db.pod(3).delete().await })?;
    db.until_reconciled().await?;
    assert_eq!(names().await?, ["db-0"]);
    db.set.annotate(START_TOGETHER, Some("true")).await?;
    db.pod(3).until_phase("Pending").await?;
    db.pod(2).until_phase("Pending").await?;
    assert_eq!(names().await?, ["db-0", "db-2", "db-3"]);
    Ok(())
}
