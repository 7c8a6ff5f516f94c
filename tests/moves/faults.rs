//! Moves that are cancelled or interrupted.

use anyhow::{Result, ensure};
use holystone_api::names;
use holystone_lab::{HOLYSTONE_IMAGE, Match, Moment, eventually};
use serde_json::{Value, json};

use crate::chart::NAMESPACE;
use crate::common::{Objects, controller_command, text};
use crate::site::{NODES, Site};

pub async fn a_cancelled_move_erases_its_copy_and_admits_no_stranger(site: Site) -> Result<()> {
    site.add_mounts("cancelled", 64).await?;
    let (tenant, cluster) = (site.tenant("cancelled", |_| {}).await?, &site.cluster);
    tenant.sh(NODES[0], "dd if=/dev/urandom of=/data/file bs=1M count=30").await?;
    let pod = tenant.until_running_on(NODES[0]).await?;
    let command = tenant.command("move db-0 --yes --bandwidth 100Ki").spawn("move")?;
    let (current, status) = tenant
        .until_move("to be copying", |it| it["target"]["bytes"].as_u64() > Some(200 << 10))
        .await?;
    ensure!(
        status["target"]["bytes"].as_u64() < Some(10 << 20)
            && cluster.node(NODES[1])?.path("/mnt/cancelled/a/file").exists()
    );

    // An agent reports on its own side alone, and the source's listens only during the move.
    let agent =
        cluster.service_account_kubeconfig_on(NODES[0], NAMESPACE, "holystone-agent").await?;
    for (change, is_allowed) in [
        (json!({ "source": { "address": "a" } }), true),
        (json!({ "target": { "copied": "Last" } }), false),
        (json!({ "stage": "Switching" }), false),
        (json!({ "targetNode": NODES[0] }), false),
    ] {
        let (config, patch) =
            (format!("--kubeconfig={}", agent.display()), json!({ "status": change }).to_string());
        let patched = cluster
            .kubectl([
                "patch",
                "volumemove",
                &current.name,
                "--dry-run=server",
                "--type=merge",
                "-p",
                &patch,
                &config,
            ])
            .await;
        ensure!(patched.is_ok() == is_allowed, "{change}: {patched:?}");
    }
    let knock = cluster.node(NODES[1])?.command("openssl").args([
        "s_client",
        "-connect",
        text(&status["source"]["address"]),
    ]);
    let stranger = knock.output().await?;
    ensure!(
        stranger.stdout.contains("CONNECTED") && stranger.stderr.contains("alert"),
        "{stranger:?}"
    );

    current.delete().await?;
    current.until_gone().await?;
    ensure!(
        !command.wait().await?.success() && !knock.output().await?.stdout.contains("CONNECTED")
    );
    // In spite of its class's undo period.
    tenant.until_erased(&status["volumes"][0]["temporaryClaimUID"]).await?;
    ensure!(!cluster.node(NODES[1])?.path("/mnt/cancelled/a/file").exists());
    ensure!(tenant.until_running_on(NODES[0]).await?["metadata"]["uid"] == pod["metadata"]["uid"]);
    Ok(())
}

pub async fn a_move_that_is_cancelled_late_gives_the_claim_back(site: Site) -> Result<()> {
    site.add_mounts("late", 64).await?;
    // It writes as it stops, so the last pass is slow.
    let script = "trap 'dd if=/dev/urandom of=/data/file bs=1M count=30; echo last >/data/words; exit' TERM; sleep 86400 & wait";
    let tenant = site
        .tenant("late", |set| {
            set["spec"]["template"]["spec"]["containers"][0]["command"][2] = script.into()
        })
        .await?;
    let old = tenant.volume("data-db-0").await?;
    let _command = tenant.command("move db-0 --yes --bandwidth 100Ki").spawn("move")?;
    let is_in_last_pass =
        |it: &Value| it["stage"] == "Checking" && it["target"]["bytes"].as_u64() > Some(100 << 10);
    let (current, _) = tenant.until_move("to be in its last pass", is_in_last_pass).await?;
    current.delete().await?;
    current.until_gone().await?;
    assert_eq!(tenant.sh(NODES[0], "cat /data/words").await?, "last\n");
    let volume = tenant.volume("data-db-0").await?;
    ensure!(volume["metadata"]["uid"] == old["metadata"]["uid"], "{volume}");
    ensure!(
        [names::UNDO_PERIOD, names::RESCUE, names::MOVING]
            .iter()
            .all(|key| volume["metadata"]["annotations"][key].is_null()),
        "{volume}"
    );
    // Its hold has left no promise behind.
    tenant.object("StatefulSet", "db").delete().await?;
    tenant.object("PersistentVolumeClaim", "data-db-0").delete().await?;
    tenant.until_erased(&volume["spec"]["claimRef"]["uid"]).await
}

/// The controller is killed after each of its writes, and both agents during the first pass.
pub async fn a_crash_after_each_write_loses_nothing(site: Site) -> Result<()> {
    site.add_mounts("crashes", 64).await?;
    let (tenant, cluster) = (site.tenant("crashes", |_| {}).await?, &site.cluster);
    let sum = tenant
        .sh(
            NODES[0],
            "dd if=/dev/urandom of=/data/file bs=1M count=6 2>/dev/null; md5sum /data/file",
        )
        .await?;
    let old = tenant.volume("data-db-0").await?;
    cluster
        .kubectl(["scale", "deployment/holystone-controller", "--replicas=0", "-n", NAMESPACE])
        .await?;
    let own_pods = async |component: &str| {
        let mut pods = cluster.list("Pod", NAMESPACE).await?;
        pods.retain(|pod| pod["metadata"]["labels"]["app.kubernetes.io/component"] == component);
        anyhow::Ok(pods)
    };
    eventually("the chart's controller to go", async || {
        ensure!(own_pods("controller").await?.is_empty());
        Ok(())
    })
    .await?;

    let (proxy, command) =
        (cluster.proxy().await?, tenant.command("move db-0 --yes --bandwidth 1Mi").spawn("move")?);
    let crash_controller = async {
        for crashes in 0.. {
            // An eviction is first tried as a dry run, which leaves nothing for the next controller to go on from.
            let stop = proxy.stop_at(
                Match::writes().when(|it| !it.path.ends_with("/eviction")),
                1,
                Moment::After,
            );
            let controller = controller_command(cluster, "move").args([
                "--namespace",
                NAMESPACE,
                "--recycler-image",
                HOLYSTONE_IMAGE,
            ]);
            let controller = controller.kubeconfig(proxy.kubeconfig()).spawn("controller")?;
            tokio::select! {
                reached = stop.reached() => reached?,
                status = command.ended() => {
                    ensure!(status?.success() && crashes > 20, "after {crashes} crashes: {}", command.log());
                    break;
                }
            };
            controller.kill().await?;
        }
        Ok(())
    };
    let crash_agents = async {
        tenant.until_move("to be copying", |it| it["target"]["bytes"].as_u64() > Some(0)).await?;
        for pod in own_pods("agent").await? {
            cluster.object("Pod", NAMESPACE, text(&pod["metadata"]["name"])).delete().await?;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(crash_controller, crash_agents)?;
    assert_eq!(tenant.sh(NODES[1], "md5sum /data/file").await?, sum);
    tenant.until_erased(&old["spec"]["claimRef"]["uid"]).await?;
    cluster
        .kubectl(["scale", "deployment/holystone-controller", "--replicas=1", "-n", NAMESPACE])
        .await
        .map(drop)
}
