//! Unchanged kubectl.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::fixture::{Db, Operated, template_version};

pub async fn rollout_and_scale_work(on: Operated) -> Result<()> {
    let db = Db::running(&on.cluster, json!({ "replicas": 2 })).await?;
    let mut edit = json!({ "spec": template_version("a && b > c") });
    edit["metadata"] = json!({ "annotations": { "kubernetes.io/change-cause": "second" } });
    db.set.patch(edit).await?;
    db.until_waiting("PodNotReady", "db-1").await?;
    let midway = db.kubectl("rollout status statefulset/db --watch=false").await?;
    ensure!(midway.contains("Waiting for"), "{midway}");
    tokio::try_join!(db.kubectl("rollout status statefulset/db"), db.converge())?;

    let history = db.kubectl("rollout history statefulset/db").await?;
    let words: Vec<_> = history.split_whitespace().skip(3).collect();
    assert_eq!(words, ["1", "<none>", "2", "second"]);
    // kubectl skips an undo if the revision's bytes are those that it would write itself.
    let skipped = db.kubectl("rollout undo statefulset/db --to-revision=2").await?;
    ensure!(skipped.contains("skipped rollback"), "{skipped}");
    db.kubectl("rollout undo statefulset/db").await?;
    db.converge().await?;
    assert_eq!(db.versions().await?, ["", ""]);
    assert_eq!(db.uids("ControllerRevision").await?.len(), 2);

    let before = db.uids("Pod").await?;
    db.kubectl("rollout restart statefulset/db").await?;
    db.converge().await?;
    ensure!(db.uids("Pod").await?.iter().all(|(name, uid)| before[name] != *uid));

    db.kubectl("scale statefulset/db --current-replicas=2 --replicas=1 --timeout=2m").await?;
    assert_eq!(db.uids("Pod").await?.into_keys().collect::<Vec<_>>(), ["db-0"]);
    Ok(())
}

pub async fn status_and_collections_work(on: Operated) -> Result<()> {
    let db = Db::running(&on.cluster, json!({ "replicas": 1 })).await?;
    let status = json!({ "replicas": 9, "conditions": [{ "type": "Checked", "status": "True" }] });
    let patch = json!({ "status": status });
    db.kubectl(&format!("patch statefulset/db --subresource=status --type=merge -p {patch}"))
        .await?;
    let set = db.converge().await?;
    assert_eq!(set["status"]["conditions"][0]["type"], "Checked");
    assert_eq!(db.set.events("StoodDown").await?, [""; 0]);

    db.kubectl("delete statefulsets --all --cascade=foreground").await?;
    assert_eq!(
        (db.uids("Pod").await?.len(), db.uids("PersistentVolumeClaim").await?.len()),
        (0, 1)
    );
    Ok(())
}
