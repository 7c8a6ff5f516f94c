//! Objects that the API server accepts and this build cannot read, as a newer release could write them.

use anyhow::{Result, ensure};
use holystone_api::names::{NODE, RECLAIM, UNDO_PERIOD};
use holystone_lab::Cluster;
use serde_json::json;

use crate::common::{Objects, agent_command, controller_command, holystone, manifests};
use crate::predecessor::bind;
use crate::switch_over::{has_data, prepare};

/// What it leaves in the cluster would disturb other tests.
pub async fn stop_nothing_else(cluster: Cluster) -> Result<()> {
    let (old, config) = prepare(&cluster, &["clean", "dirty"]).await?;
    let agent = agent_command(&cluster, &old.node, &config);
    let first = agent.spawn("agent")?;
    let dirty = old.disk_in("dirty", "Quarantined").await?;
    first.terminate().await?;

    // An order to erase, in an object whose count of failures is too large to read.
    let time = "2026-01-01T00:00:00Z";
    let failure = json!({ "message": "", "count": 1u64 << 40, "retryAt": time });
    let erasure =
        json!({ "method": "zero", "startedAt": time, "ordered": true, "failure": failure });
    let unreadable = dirty.patch(json!({ "status": { "erasure": erasure } })).await?;
    let mut odd = manifests::local_volume("odd", "odd", &old.node, "/odd");
    odd["metadata"]["labels"] = json!({ NODE: old.node });
    // The binder would put the phase right, but it passes over a PV whose claim asks for another volume mode.
    let mut block = manifests::claim("default", "odd", "odd");
    block["spec"]["volumeMode"] = "Block".into();
    let uid = cluster.create(block).await?.uid().await?;
    odd["spec"]["claimRef"] = json!({ "namespace": "default", "name": "odd", "uid": uid });
    cluster.create(odd).await?.patch_status(json!({ "phase": "Evaporated" })).await?;

    let agent = agent.spawn("agent")?;
    let controller = controller_command(&cluster, "reclaim,recovery").spawn("controller")?;
    for process in [&agent, &controller] {
        process.wait_for_log("PersistentVolume odd cannot be decoded").await?;
        process.wait_for_log(&format!("{dirty} cannot be decoded")).await?;
    }

    let namespace = cluster.namespace("shop").await?;
    let claim = old.claim(&namespace, "clean").await?;
    let file = format!("{}/clean/file", old.folder);
    std::fs::write(&file, "secret")?;
    old.disk_in("clean", "Bound").await?;
    claim.delete().await?;
    old.disk_in("clean", "Available").await?;
    ensure!(!std::fs::exists(file)?);

    let mut recycled = manifests::local_volume("beside-odd", "odd", &old.node, "/beside");
    recycled["metadata"]["annotations"] = json!({ RECLAIM: "Recycle", UNDO_PERIOD: "1h" });
    let recycled = cluster.create(recycled).await?;
    let claim = bind(&cluster, &recycled, &namespace, "held").await?;
    claim.until_guarded().await?;
    claim.delete().await?;
    recycled.until_event("Held", "restore").await?;
    holystone(&cluster, &["restore", "-n", &namespace, "held"]).run().await?;

    let status = holystone(&cluster, &["status"]).output().await?.stdout;
    ensure!(
        status.contains(&old.class) && status.contains("PersistentVolume odd is not known"),
        "{status}"
    );
    // This one must stop: what it cannot read may be all that tells of a disk's data.
    let handback = holystone(&cluster, &["handback", "--dry-run"]).output().await?;
    ensure!(
        !handback.status.success() && handback.stderr.contains("odd is not known"),
        "{handback:?}"
    );

    ensure!(dirty.get().await? == unreadable && has_data(&old, "dirty"));
    ensure!(old.volume("dirty").find().await?.is_none());
    Ok(())
}
