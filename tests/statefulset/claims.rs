//! Claims: who owns them, and what a set does when they are in its way.

use anyhow::Result;
use serde_json::{Value, json};

use crate::common::Objects;
use crate::fixture::{Db, Operated, metadata, retention};

const CLAIM: &str = "PersistentVolumeClaim";
const HOLD: &str = "example.com/hold";

pub async fn follow_the_retention_policy(on: Operated) -> Result<()> {
    let db = Db::running(&on.cluster, retention("Delete", "Delete")).await?;
    let kept = db.claim(0).uid().await?;
    db.pod(2).patch(metadata("finalizers", json!([HOLD]))).await?;
    db.edit(json!({ "replicas": 1 })).await?;
    db.until_waiting("PodTerminating", "db-2").await?;
    for ordinal in [1, 2] {
        let claim = &db.claim(ordinal).get().await?["metadata"];
        assert_eq!(claim["ownerReferences"][0]["uid"], db.pod(ordinal).uid().await?);
        assert_eq!(claim["deletionTimestamp"], Value::Null);
    }

    db.pod(2).patch(metadata("finalizers", Value::Null)).await?;
    db.claim(2).until_gone().await?;
    db.claim(1).until_gone().await?;
    assert_eq!(db.claim(0).uid().await?, kept);
    db.set.delete().await?;
    db.claim(0).until_gone().await
}

pub async fn survive_an_orphaning_deletion(on: Operated) -> Result<()> {
    let spec = retention("Delete", "Delete");
    let db = Db::running(&on.cluster, spec.clone()).await?;
    let everything = async || {
        anyhow::Ok([
            db.uids("Pod").await?,
            db.uids(CLAIM).await?,
            db.uids("ControllerRevision").await?,
        ])
    };
    let before = everything().await?;
    db.kubectl("delete statefulset db --cascade=orphan").await?;
    let set = on.cluster.create(db.manifest(spec)).await?.uid().await?;
    db.converge().await?;
    let is_adopted = |claim: &Value| claim["metadata"]["ownerReferences"][0]["uid"] == *set;
    db.claim(2).until("to be adopted", is_adopted).await?;
    assert_eq!(everything().await?, before);

    db.edit(json!({ "replicas": 2 })).await?;
    db.claim(2).until_gone().await
}

pub async fn that_are_terminating_are_waited_for(on: Operated) -> Result<()> {
    let db = Db::running(&on.cluster, json!({ "replicas": 1 })).await?;
    let (pod, claim) = (db.pod(0), db.claim(0));
    for claim_first in [true, false] {
        let old = claim.uid().await?;
        claim.patch(metadata("finalizers", json!([HOLD]))).await?;
        pod.patch(metadata("finalizers", json!([HOLD]))).await?;
        for object in if claim_first { [&claim, &pod] } else { [&pod, &claim] } {
            object.delete().await?;
        }
        pod.patch(metadata("finalizers", Value::Null)).await?;
        db.until_waiting("ClaimTerminating", HOLD).await?;

        // Nothing but the claim changes, so this also shows that claims wake the set.
        claim.patch(metadata("finalizers", Value::Null)).await?;
        claim.until("to be new", |claim| claim["metadata"]["uid"] != *old).await?;
        db.until_waiting("PodNotReady", "db-0").await?;
    }

    let (pending, old) = (pod.uid().await?, claim.uid().await?);
    claim.delete().await?;
    claim.until("to be new", |claim| claim["metadata"]["uid"] != *old).await?;
    assert_eq!(pod.uid().await?, pending);
    Ok(())
}

pub async fn of_another_controller_are_kept(on: Operated) -> Result<()> {
    let db = Db::running(&on.cluster, json!({})).await?;
    let uid = on.cluster.object("ServiceAccount", &db.namespace, "default").uid().await?;
    let other = json!([
        { "apiVersion": "v1", "kind": "ServiceAccount", "name": "default", "uid": uid, "controller": true }
    ]);
    db.claim(2).patch(metadata("ownerReferences", other.clone())).await?;
    db.edit(retention("Delete", "Delete")).await?;
    db.set.until_event("ConflictingController", "data-db-2").await?;
    db.edit(json!({ "replicas": 1 })).await?;
    db.claim(1).until_gone().await?;
    assert_eq!(db.claim(2).get().await?["metadata"]["ownerReferences"], other);
    Ok(())
}

pub async fn over_quota_are_reported_together(on: Operated) -> Result<()> {
    let db = Db::prepare(&on.cluster).await?;
    let quota = on.cluster.create(json!({
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": { "namespace": db.namespace, "name": "none" },
        "spec": { "hard": { "persistentvolumeclaims": "0" } },
    }));
    let quota = quota.await?;
    quota.until("to be in force", |quota| quota["status"]["used"].is_object()).await?;
    let mut manifest = db.manifest(json!({ "replicas": 1 }));
    let data = manifest["spec"]["volumeClaimTemplates"][0].clone();
    let logs = json!({ "metadata": { "name": "logs" }, "spec": data["spec"] });
    manifest["spec"]["volumeClaimTemplates"] = json!([data, logs]);
    on.cluster.create(manifest).await?;

    let set = db.until_waiting("QuotaExceeded", "logs-db-0").await?;
    assert!(set["status"]["conditions"].to_string().contains("data-db-0"));
    db.set.until_event("FailedCreate", "exceeded quota").await?;
    assert_eq!(db.pod(0).find().await?, None);
    quota.delete().await?;
    db.converge().await.map(drop)
}
