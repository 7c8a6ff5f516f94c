//! `holystone restore` and `holystone reclaim`.

use anyhow::{Context, Result, ensure};
use holystone_api::names;
use holystone_lab::{Match, Moment};
use serde_json::json;

use crate::common::{self, AgentConfig, Objects, manifests, text};
use crate::recycling::is_empty;
use crate::support::{ERASED, Lab, NODE, native_policy, nudge, recycle_after, refused};

pub async fn a_claim_comes_back_as_it_was_despite_rivals(lab: Lab) -> Result<()> {
    let tenancy = lab.rent(lab.volume("undo", "Delete", recycle_after("1h"))).await?;
    let owner = lab.cluster.object("ServiceAccount", &tenancy.claim.namespace, "default");
    let owners = json!([{ "apiVersion": "v1", "kind": "ServiceAccount", "name": "default", "uid": owner.uid().await? }]);
    let metadata = json!({ "labels": { "app": "db" }, "annotations": { "team": "a" }, "ownerReferences": owners });
    let before = tenancy.claim.patch(json!({ "metadata": metadata })).await?;
    tenancy.hold().await?;
    let rival = tenancy.rival().await?;
    rival.until_event("VolumesHeld", &format!("holystone reclaim {}", tenancy.volume.name)).await?;

    let list = tenancy.restore(&["--list"]).run().await?;
    let row: Vec<&str> = list.lines().nth(1).context("no row")?.split_whitespace().collect();
    let period = row[5].parse::<jiff::Timestamp>()?.duration_since(row[2].parse()?);
    ensure!(
        row[1] == "data" && row[3] == tenancy.volume.name && period.as_secs() == 3600,
        "{list}"
    );

    let (restore, grab) = (tenancy.restore(&["pvc/data"]), async {
        while nudge(&rival).await?["status"]["phase"] == "Pending" {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        anyhow::bail!("the rival got the volume")
    });
    tokio::select! { result = restore.run() => result, result = grab => result }?;
    tenancy.is_bound_to("data").await?;
    let after = tenancy.claim.get().await?;
    ensure!(
        after["spec"] == before["spec"]
            && after["metadata"]["labels"] == before["metadata"]["labels"],
        "{after}"
    );
    ensure!(
        after["metadata"]["annotations"]["team"] == "a"
            && after["metadata"]["ownerReferences"].is_null(),
        "{after}"
    );
    ensure!(native_policy(&tenancy.volume.get().await?) == "Delete");

    // It is as safe the second time.
    tenancy.hold().await?;
    tenancy.restore(&["data"]).run().await?;
    tenancy.is_bound_to("data").await
}

pub async fn a_recreated_namespace_takes_a_yes(lab: Lab) -> Result<()> {
    let tenancy = lab.rent(lab.volume("namespace", "Retain", recycle_after("forever"))).await?;
    tenancy.hold().await?;
    let namespace = lab.cluster.object("Namespace", "", &tenancy.claim.namespace);
    namespace.delete().await?;
    namespace.until_gone().await?;
    lab.cluster.create(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": namespace.name } })).await?;
    refused(tenancy.restore(&["data"]), "may be someone else's").await?;
    ensure!(tenancy.claim.find().await?.is_none());
    tenancy.restore(&["data", "--yes"]).run().await?;
    tenancy.is_bound_to("data").await
}

pub async fn one_of_several_releases_can_be_chosen(lab: Lab) -> Result<()> {
    let first = lab.rent(lab.volume("first", "Retain", recycle_after("1h"))).await?;
    first.hold().await?;
    // One that never opted in has no description, and is restored from its PV.
    let plain = lab.cluster.create(lab.volume("second", "Retain", json!({}))).await?;
    let second = lab.occupy(manifests::claim(&first.claim.namespace, "data", &plain.name)).await?;
    second.claim.delete().await?;
    second.volume.until_phase("Released").await?;

    refused(first.restore(&["data"]), "choose one with --volume").await?;
    first.restore(&["data", "--volume", &first.volume.name, "--as", "older"]).run().await?;
    first.is_bound_to("older").await?;
    second.restore(&["data", "--yes"]).run().await?;
    second.is_bound_to("data").await
}

pub async fn a_restore_that_loses_the_race_fails_and_leaves_nothing(lab: Lab) -> Result<()> {
    let tenancy = lab.rent(lab.volume("race", "Retain", recycle_after("1h"))).await?;
    tenancy.hold().await?;
    let proxy = lab.cluster.proxy().await?;
    let stop = proxy.stop_at(Match::writes().resource("persistentvolumes"), 1, Moment::Before);
    let erase = async {
        stop.reached().await?;
        tenancy.reclaim().await?;
        tenancy.until_pod().await?;
        stop.resume();
        Ok(())
    };
    tokio::try_join!(
        refused(tenancy.restore(&["data"]).kubeconfig(proxy.kubeconfig()), "erasing has begun"),
        erase
    )?;
    tenancy.claim.until_gone().await?;
    refused(tenancy.restore(&["data"]), "erasing has begun").await?;
    tenancy.end_pod(ERASED).await?;
    tenancy.until_recycled().await
}

pub async fn an_interrupted_restore_is_finished_by_the_next(lab: Lab) -> Result<()> {
    let tenancy = lab.rent(lab.volume("interrupted", "Delete", recycle_after("1h"))).await?;
    tenancy.hold().await?;
    let proxy = lab.cluster.proxy().await?;
    for _claim_then_volume in 0..2 {
        let stop = proxy.stop_at(Match::writes(), 1, Moment::After);
        let restore = tenancy.restore(&["data"]).kubeconfig(proxy.kubeconfig()).spawn("restore")?;
        stop.reached().await?;
        restore.kill().await?;
    }
    lab.tenancy(tenancy.claim.clone()).await?.is_bound_to("data").await?;
    tenancy
        .volume
        .until("to have its policy again", |volume| native_policy(volume) == "Delete")
        .await
        .map(drop)
}

pub async fn the_commands_refuse_what_they_cannot_do(lab: Lab) -> Result<()> {
    let tenancy = lab.rent(lab.volume("refusals", "Retain", json!({}))).await?;
    let reclaim = || lab.holystone(&["reclaim", &tenancy.volume.name]);
    refused(lab.holystone(&["reclaim", "nothing"]), "there is no PersistentVolume nothing").await?;
    refused(lab.holystone(&["reclaim", ""]), "is not a name").await?;
    refused(reclaim(), "only a released volume").await?;
    refused(tenancy.restore(&["data"]), "exists").await?;
    refused(tenancy.restore(&["other"]), "no volume holds").await?;
    refused(tenancy.restore(&["--all"]), "can be restored").await?;
    tenancy.claim.delete().await?;
    tenancy.volume.until_phase("Released").await?;
    refused(reclaim(), "is retained").await?;
    refused(tenancy.restore(&["data", "--yes", "--as", "Not_A_Name"]), "Invalid value").await?;
    tenancy.volume.annotate(names::RECLAIM, Some("Shred")).await?;
    refused(reclaim(), "it must be Recycle, Delete or Retain").await?;
    tenancy.volume.until_event("InvalidPolicy", "its data is kept").await
}

pub async fn an_agents_disk_is_restored_and_reclaimed(lab: Lab) -> Result<()> {
    let (cluster, node) = (&lab.cluster, lab.cluster.node(NODE)?);
    let name = cluster.unique_name("agent");
    let disk = format!("/mnt/{name}/a");
    node.bind_mount(format!("/mnt/{name}-source"), &disk).await?;
    let mut class = manifests::class(&name, "Delete");
    class["metadata"]["annotations"] = json!({ names::UNDO_PERIOD: "1h" });
    cluster.create(class).await?;
    let config = AgentConfig::with_class(cluster, &name, &format!("/mnt/{name}"), "")?;
    let _agent = common::agent_command(cluster, NODE, &config).spawn("agent")?;
    let mut claim = manifests::claim(&cluster.namespace("agent").await?, "data", &name);
    claim["metadata"]["labels"] = json!({ "app": "db" });
    let tenancy = lab.occupy(claim).await?;
    node.write(format!("{disk}/marker"), "precious")?;

    tenancy.hold().await?;
    tenancy.volume.until("to say Retain", |volume| native_policy(volume) == "Retain").await?;
    let rival = tenancy.rival().await?;
    rival.until_event("VolumesHeld", &tenancy.volume.name).await?;
    tenancy.restore(&["data"]).run().await?;
    tenancy.is_bound_to("data").await?;
    ensure!(
        text(&tenancy.claim.get().await?["metadata"]["labels"]["app"]) == "db"
            && !is_empty(&node, &disk)?
    );

    tenancy.hold().await?;
    tenancy.reclaim().await?;
    lab.tenancy(rival).await?;
    ensure!(is_empty(&node, &disk)?);
    Ok(())
}
