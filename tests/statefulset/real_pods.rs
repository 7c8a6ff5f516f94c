//! A real kubelet, real containers and real disks.

use anyhow::Result;
use holystone_lab::{Cluster, Filesystem, MIB};
use serde_json::json;

use crate::common::{Objects, controller_command, manifests};
use crate::fixture::Db;

pub async fn keep_their_disks_through_a_rollout(cluster: Cluster) -> Result<()> {
    let node = cluster.node("node-1")?;
    let _controller = controller_command(&cluster, "statefulset").spawn("controller")?;
    let mut class = manifests::class("local", "Retain");
    class["volumeBindingMode"] = "WaitForFirstConsumer".into();
    cluster.create(class).await?;
    let paths = ["/mnt/disks/a", "/mnt/disks/b"];
    for (name, path) in ["a", "b"].into_iter().zip(paths) {
        let disk = cluster.disk(32 * MIB).await?;
        disk.format(Filesystem::Ext4).await?;
        node.mount(&disk, path).await?;
        cluster.create(manifests::local_volume(name, "local", node.name(), path)).await?;
    }

    let db = Db::prepare(&cluster).await?;
    let manifest = |version: &str| {
        let script = format!("echo $(hostname) {version} >> /data/log && touch /started");
        let mut set = manifests::stateful_set(&db.namespace, "db", "local", 2, &script);
        set["spec"]["template"]["spec"]["containers"][0]["readinessProbe"] =
            json!({ "exec": { "command": ["test", "-e", "/started"] }, "periodSeconds": 1 });
        set
    };
    cluster.create(manifest("one")).await?;
    db.kubectl("rollout status statefulset/db").await?;
    db.edit(manifest("two")["spec"].take()).await?;
    db.kubectl("rollout status statefulset/db").await?;

    let mut logs = Vec::new();
    for path in paths {
        logs.push(std::fs::read_to_string(node.path(format!("{path}/log")))?);
    }
    logs.sort();
    assert_eq!(logs, ["db-0 one\ndb-0 two\n", "db-1 one\ndb-1 two\n"]);
    db.set.until_event("SuccessfulDelete", "db-0").await?;
    assert_eq!(db.set.events("SuccessfulDelete").await?, ["deleted pod db-1", "deleted pod db-0"]);
    Ok(())
}
