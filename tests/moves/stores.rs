//! Each kind of volume and of workload.

use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};
use holystone_api::names;
use serde_json::json;

use crate::common::{Objects, holystone, manifests, text};
use crate::site::{NODES, Site, Tenant};

const FILL: &str = "cd /mnt/attributes/a; mkdir -m 2750 folder; echo data >folder/file; ln folder/file link; ln -s /etc/passwd symlink
    chown 123:456 . folder/file; setfattr -n user.note -v kept folder/file; setfacl -m u:789:r folder/file; mkfifo pipe
    setfattr -n user.rsync.%stat -v '100600 0,0 7:7' folder/file
    echo end | dd of=holes bs=1M seek=20 2>/dev/null; touch \"$(printf 'odd\\n\\377 name')\"";
const DESCRIBE: &str = "cd /mnt/attributes/a; find . -printf '%p %y %m %U:%G %n %T@ %l\\n' | sort; getfattr -dm- folder/file; cat link; cksum holes";

pub async fn a_mounted_disk_keeps_every_attribute(site: Site) -> Result<()> {
    site.add_mounts("attributes", 64).await?;
    let tenant = site.tenant("attributes", |_| {}).await?;
    let (from, to) = (site.cluster.node(NODES[0])?, site.cluster.node(NODES[1])?);
    from.command("sh").args(["-ec", FILL]).run().await?;
    let before = from.command("sh").args(["-ec", DESCRIBE]).run().await?;
    let old = tenant.volume("data-db-0").await?;

    let plan = tenant.command("move db-0 --dry-run").run().await?;
    ensure!(
        plan.contains("moves from node-1")
            && plan.contains("with no undo period")
            && plan.contains("Pod db-0 is evicted"),
        "{plan}"
    );
    ensure!(tenant.command("move db-0").output().await?.stderr.contains("pass --yes"));
    ensure!(tenant.volume("data-db-0").await?["metadata"]["annotations"][names::MOVING].is_null());
    tenant.command("move db-0 --yes").run().await?;
    assert_eq!(tenant.sh(NODES[1], "cat /data/link").await?, "data\n");
    assert_eq!(to.command("sh").args(["-ec", DESCRIBE]).run().await?, before);
    ensure!(to.path("/mnt/attributes/a/holes").metadata()?.blocks() < 100);
    let claim = tenant.object("PersistentVolumeClaim", "data-db-0").get().await?;
    ensure!(
        claim["metadata"]["labels"]["team"] == "db"
            && claim["spec"]["resources"]["requests"]["storage"] == "16Mi",
        "{claim}"
    );
    tenant.until_erased(&old["spec"]["claimRef"]["uid"]).await?;
    ensure!(!from.path("/mnt/attributes/a/link").exists());
    Ok(())
}

pub async fn block_volumes_move_together_into_a_pool(site: Site) -> Result<()> {
    for name in ["a", "b"] {
        site.add_device(NODES[0], "raw", name, 32).await?;
    }
    let tenant = site
        .tenant("raw", |set| {
            let mut template = set["spec"]["volumeClaimTemplates"][0].take();
            template["spec"]["volumeMode"] = "Block".into();
            let mut second = template.clone();
            second["metadata"]["name"] = "log".into();
            set["spec"]["volumeClaimTemplates"] = json!([template, second]);
            let container = &mut set["spec"]["template"]["spec"]["containers"][0];
            container["volumeMounts"].take();
            container["volumeDevices"] = json!(
                ["data", "log"]
                    .map(|name| json!({ "name": name, "devicePath": format!("/dev/{name}") }))
            );
        })
        .await?;
    let fill = "dd if=/dev/urandom of=/dev/data bs=1M count=3 seek=29; echo log | dd of=/dev/log conv=fsync; sync";
    tenant.sh(NODES[0], fill).await?;
    let sums = tenant.sh(NODES[0], "md5sum /dev/data /dev/log").await?;
    let alone = tenant.command("move pvc/log-db-0 --yes").output().await?;
    ensure!(alone.stderr.contains("also has claim data-db-0"), "{alone:?}");

    tenant.command("move db-0 --yes --class pool --to node-2").run().await?;
    assert_eq!(tenant.sh(NODES[1], "md5sum /dev/data /dev/log").await?, sums);
    ensure!(tenant.volume("log-db-0").await?["spec"]["storageClassName"] == "pool");
    // Out of a pool too, and within one node.
    tenant.command("move pvc/log-db-0 --yes --to node-2").run().await?;
    assert_eq!(tenant.sh(NODES[1], "md5sum /dev/data /dev/log").await?, sums);
    Ok(())
}

pub async fn a_deployments_folder_moves_within_its_budget(site: Site) -> Result<()> {
    let (cluster, namespace) = (&site.cluster, site.cluster.namespace("deployment").await?);
    let tenant = Tenant {
        cluster: cluster.clone(),
        namespace: namespace.clone(),
        deadline: holystone_lab::DEADLINE,
    };
    tenant.claim_on_first_node("data", &manifests::claim("", "", "folders")["spec"]).await?;
    let labels = json!({ "app": "db" });
    let mut pod = manifests::pod(
        "",
        "",
        "data",
        "trap exit TERM; echo started >>/data/starts; sleep 86400 & wait",
    )["spec"]
        .take();
    pod["restartPolicy"] = "Always".into();
    let (metadata, selector) =
        (json!({ "namespace": namespace, "name": "db" }), json!({ "matchLabels": labels }));
    let spec = json!({ "selector": selector, "template": { "metadata": { "labels": labels }, "spec": pod } });
    cluster.create(json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec })).await?;
    let spec = json!({ "selector": selector, "minAvailable": 1 });
    cluster.apply(json!({ "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec })).await?;
    let first = tenant.until_running_on(NODES[0]).await?;

    tenant.sh(NODES[0], "cd /data; echo 1 >a; ln a b; echo 1 >c; touch -d 2020-01-01 c").await?;
    // The move goes on without its command.
    let command = tenant.command("move pvc/data --yes").spawn("move")?;
    let (current, _) = tenant
        .until_move("to wait for the budget", |it| {
            it["waiting"]["reason"] == "AwaitingDisruptionBudget"
        })
        .await?;
    command.kill().await?;
    ensure!(
        tenant.until_running_on(NODES[0]).await?["metadata"]["uid"] == first["metadata"]["uid"]
    );
    ensure!(tenant.object("PersistentVolumeClaim", "data").get().await?["metadata"]["deletionTimestamp"].is_null());
    for line in ["status", "why pvc/data"] {
        let shown = tenant.command(line).output().await?.stdout;
        ensure!(
            shown.contains(&format!("volumemove/{}: AwaitingDisruptionBudget", current.name)),
            "{shown}"
        );
    }
    // After the first pass a link becomes a file of its own, and a file changes with its size and time kept.
    let change = "cd /data; echo later >>starts; cp -p a new; mv new b; touch -r c time; echo 2 >c; touch -r time c";
    tenant.sh(NODES[0], change).await?;
    cluster.kubectl(["delete", "pdb", "db", "-n", &namespace]).await?;
    tenant.until_move("to be done", |it| it["stage"] == "Done").await?;
    assert_eq!(
        tenant.sh(NODES[1], "cd /data; head -n 2 starts; stat -c %h a; cat c").await?,
        "started\nlater\n1\n2\n"
    );
    Ok(())
}

pub async fn what_cannot_be_moved_is_refused(site: Site) -> Result<()> {
    let tenant = site.tenant("pool", |_| {}).await?;
    for (line, words) in [
        ("move absent", "there is no pod"),
        ("move pvc/absent", "no such claim"),
        ("move db-0 pvc/data-db-0", "named twice"),
        ("move db-0 --to node-9", "no node node-9"),
        ("move db-0 --class absent", "no StorageClass absent"),
        ("move db-0 --size 0", "more than zero"),
    ] {
        let output = tenant.command(line).arg("--yes").output().await?;
        ensure!(
            output.status.code() == Some(1) && output.stderr.contains(words),
            "{line}: {output:?}"
        );
    }
    let _command = tenant.command("move db-0 --yes --size 1Ti").spawn("move")?;
    let (current, _) =
        tenant.until_move("to find no room", |it| it["waiting"]["reason"] == "NoTarget").await?;
    let second = tenant.command("move db-0 --yes").output().await?;
    ensure!(second.stderr.contains("is moving it already"), "{second:?}");
    ensure!(current.patch(json!({ "spec": { "size": 1 } })).await.is_err());
    current.delete().await?;
    current.until_gone().await?;
    let claim = tenant.object("PersistentVolumeClaim", "data-db-0").get().await?;
    ensure!(
        !claim.to_string().contains(names::MOVE_FINALIZER)
            && !tenant.volume("data-db-0").await?.to_string().contains(names::MOVING)
    );
    tenant.until_running_on(NODES[0]).await.map(drop)
}

pub async fn a_drain_empties_a_node(site: Site) -> Result<()> {
    site.add_mounts("held", 64).await?;
    let (held, pooled) =
        tokio::try_join!(site.tenant("held", |_| {}), site.tenant("pool", |_| {}))?;
    for tenant in [&held, &pooled] {
        tenant.sh(NODES[0], "echo data >/data/file").await?;
    }
    let old = held.volume("data-db-0").await?;
    let drain = holystone(&site.cluster, &["drain", NODES[0], "--yes"]);
    let first = drain.output().await?;
    ensure!(
        first.status.code() == Some(4) && first.stdout.contains("its data is held until"),
        "{first:?}"
    );
    for tenant in [&held, &pooled] {
        assert_eq!(tenant.sh(NODES[1], "cat /data/file").await?, "data\n");
    }
    // The held copy is no claim's lost data.
    let status = held.command("status -o json").output().await?.stdout;
    ensure!(status.contains(r#""earlierData": []"#), "{status}");
    holystone(&site.cluster, &["reclaim", text(&old["metadata"]["name"])]).run().await?;
    let second = drain.run().await?;
    ensure!(second.contains("node-1 can leave"), "{second}");
    let disks = site.cluster.list("LocalDisk", "").await?;
    let states: Vec<_> = disks
        .iter()
        .filter(|it| it["spec"]["node"] == NODES[0])
        .map(|it| text(&it["status"]["state"]))
        .collect();
    ensure!(states == ["Cordoned"], "{states:?}");
    Ok(())
}
