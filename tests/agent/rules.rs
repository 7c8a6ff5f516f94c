//! What must hold whatever else appears in the cluster or on the node.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Match, consistently, eventually};
use serde_json::{Value, json};

use crate::common::{Objects, manifests, text};
use crate::publishing::{PLAIN, static_volume};
use crate::releasing::occupied;
use crate::site::Site;

async fn until_offered_with(
    site: &Site,
    what: &str,
    has: impl Fn(&Value) -> bool,
) -> Result<Value> {
    eventually(&format!("a PV with {what}"), async || {
        let volume = site.until_offered("a").await?;
        ensure!(has(&volume), "{volume}");
        Ok(volume)
    })
    .await
}

pub async fn a_free_volume_follows_its_class_and_the_configuration(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, &format!("{PLAIN}, newDisks: trust")).await?;
    site.config.set("labelsForPV", "tier: old")?;
    site.add_folder("a")?;
    // A check would find it, so the disk must keep its standing throughout.
    site.write_marker("a")?;
    let _agent = site.start()?;
    let first = site.until_offered("a").await?;

    cluster.object("StorageClass", "", &site.class).delete().await?;
    site.until_waiting("a", "NoStorageClass", "create it").await?;
    assert!(site.on_offer("a").await?.is_none());
    let mut class = manifests::class(&site.class, "Retain");
    class["mountOptions"] = json!(["noatime"]);
    cluster.create(class).await?;
    let spec = &site.until_offered("a").await?["spec"];
    assert_eq!(
        (&spec["persistentVolumeReclaimPolicy"], &spec["mountOptions"]),
        (&json!("Retain"), &json!(["noatime"]))
    );

    site.config.set("labelsForPV", "speed: new")?;
    let labelled =
        until_offered_with(&site, "the new label", |it| it["metadata"]["labels"]["speed"] == "new")
            .await?;
    assert!(
        labelled["metadata"]["labels"]["tier"].is_null()
            && labelled["metadata"]["uid"] == first["metadata"]["uid"]
    );

    site.configure(&format!("{PLAIN}, fsType: xfs"))?;
    until_offered_with(&site, "the new fsType", |it| it["spec"]["local"]["fsType"] == "xfs")
        .await
        .map(drop)
}

pub async fn a_quarantined_disk_is_not_erased_for_a_volume_that_appears(
    cluster: Cluster,
) -> Result<()> {
    let site = Site::new(&cluster, PLAIN).await?;
    for entry in ["released", "bound"] {
        site.add_folder(entry)?;
        site.write_marker(entry)?;
    }
    let agent = site.start()?;
    site.until_state("released", "Quarantined").await?;
    site.until_state("bound", "Quarantined").await?;
    agent.terminate().await?;
    let mut tenants = Vec::new();
    for entry in ["released", "bound"] {
        let volume = static_volume(&site, entry, "").await?.until_phase("Available").await?;
        tenants.push(site.bind(&volume).await?);
    }
    tenants[0].leave().await?;

    let _agent = site.start()?;
    site.until_state("bound", "Bound").await?;
    let is_kept = |volume: &Value| volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain";
    tenants[0].volume.until("to be kept from other provisioners", is_kept).await?;
    site.until_state("released", "Quarantined").await?;
    assert!(site.has_marker("released") && site.has_marker("bound"));

    tenants[1].leave().await?;
    site.decide("erase --yes", "released").await?;
    for entry in ["released", "bound"] {
        site.until_offered(entry).await?;
        assert!(site.is_empty(entry)?);
    }
    Ok(())
}

pub async fn a_disk_that_a_hand_made_volume_leads_to_is_left_alone(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, &format!("{PLAIN}, newDisks: erase")).await?;
    let link = cluster.temp_dir()?.join("link");
    std::os::unix::fs::symlink(site.path("linked"), &link)?;
    let mut volumes = Vec::new();
    for (entry, path) in
        [("named", site.path("named/data")), ("linked", link.display().to_string())]
    {
        site.add_folder(entry)?;
        site.write_marker(entry)?;
        let volume =
            manifests::local_volume(&cluster.unique_name("mine"), "other", &site.node_name, &path);
        volumes.push((entry, cluster.create(volume).await?));
    }
    // The machine's first process may have other mounts than this one.
    let proc = cluster.temp_dir()?;
    std::os::unix::fs::symlink("/proc/self", proc.join("1"))?;
    let _agent = site.command().arg("--node-proc").arg(&proc).spawn("agent")?;
    for (entry, volume) in &volumes {
        site.until_waiting(entry, "PathTaken", &volume.name).await?;
        assert!(site.has_marker(entry));
    }
    assert!(site.volumes().await?.is_empty());

    // Its data is still somebody's.
    volumes[0].1.delete().await?;
    site.until_state("named", "Quarantined").await?;
    assert!(site.has_marker("named"));
    Ok(())
}

pub async fn two_installations_share_a_node(cluster: Cluster) -> Result<()> {
    let one = Site::new(&cluster, PLAIN).await?;
    let mut other = Site::on(&cluster, &one.node_name, None, PLAIN, "Delete").await?;
    other.namespace.clone_from(&one.namespace);
    let proxy = cluster.proxy().await?;
    let start = |site: &Site| {
        site.add_folder("a").and(site.command().kubeconfig(proxy.kubeconfig()).spawn("agent"))
    };
    let (_first, second) = (start(&one)?, start(&other)?);
    let free = other.until_offered("a").await?;
    other.until_state("a", "Available").await?;

    // Nor does one take over while the other is away.
    second.terminate().await?;
    one.claim_and_write("a").await?.leave().await?;
    one.until_offered("a").await?;
    let _second = start(&other)?;
    let tenant = other.claim("a").await?;
    assert_eq!(tenant.volume_uid, text(&free["metadata"]["uid"]));
    let creations = proxy.requests(&Match::writes().method("POST").resource("persistentvolumes"));
    assert_eq!(creations.len(), 3, "{creations:?}");
    Ok(())
}

pub async fn an_admins_change_to_a_free_root_outlasts_the_next_tenant(
    cluster: Cluster,
) -> Result<()> {
    let site = Site::new(&cluster, PLAIN).await?;
    site.add_folder("a")?;
    let _agent = site.start()?;
    site.until_offered("a").await?;
    let set_mode = |mode| std::fs::set_permissions(site.file("a"), PermissionsExt::from_mode(mode));
    set_mode(0o750)?;
    let is_noted = |disk: &Value| {
        text(&disk["status"]["rootAttributes"]).contains(&format!(r#""mode":{}"#, 0o750))
    };
    site.disk("a").await?.until("to note the change", is_noted).await?;

    let tenant = site.claim_and_write("a").await?;
    set_mode(0o777)?;
    tenant.leave().await?;
    site.until_offered("a").await?;
    assert_eq!(site.file("a").metadata()?.permissions().mode() & 0o7777, 0o750);
    Ok(())
}

pub async fn the_taint_stays_until_the_volumes_exist(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, PLAIN).await?;
    let key = "example.com/starting";
    site.node()
        .patch(json!({ "spec": { "taints": [{ "key": key, "effect": "NoSchedule" }] } }))
        .await?;
    site.config.set("removeNodeNotReadyTaint", "yes")?;
    site.config.set("provisionerNotReadyNodeTaintKey", key)?;
    site.add_folder("clean")?;
    site.add_folder("dirty")?;
    site.write_marker("dirty")?;
    let proxy = cluster.proxy().await?;
    let refusal = proxy.reject(Match::writes().resource("persistentvolumes"), 500);
    let _agent = site.command().kubeconfig(proxy.kubeconfig()).spawn("agent")?;
    site.until_waiting("clean", "Refused", "cannot create").await?;
    let is_tainted = |node: &Value| node["spec"]["taints"].to_string().contains(key);
    consistently(Duration::from_secs(1), "the taint stays", async || {
        let _: () = ensure!(is_tainted(&site.node().get().await?));
        Ok(())
    })
    .await?;
    drop(refusal);
    site.node().until("to lose the taint", |node| !is_tainted(node)).await?;
    assert_eq!(site.volumes().await?.len(), 1);
    Ok(())
}

pub async fn a_lack_of_descriptors_makes_no_disk_missing(cluster: Cluster) -> Result<()> {
    let (site, first, tenant) = occupied(&cluster, "Delete").await?;
    first.terminate().await?;
    site.config.set("minResyncPeriod", "1s")?;
    let proxy = cluster.proxy().await?;
    let agent = site
        .command()
        .arg("-discovery-period=100ms")
        .kubeconfig(proxy.kubeconfig())
        .spawn("agent")?;
    site.add_folder("free")?;
    site.until_offered("free").await?;
    let limit = async |count: u32| {
        let flags = [format!("--pid={}", agent.pid()), format!("--nofile={count}:")];
        cluster.command("prlimit").args(flags).run().await
    };
    limit(3).await?;
    agent.wait_for_log("Too many open files").await?;
    site.until_waiting("a", "DiskUnreadable", "Too many open files").await?;
    assert_eq!(site.disk("a").await?.get().await?["status"]["state"], "Bound");
    limit(1024).await?;
    site.disk("a").await?.until("to be fine", |disk| disk["status"]["waiting"].is_null()).await?;
    site.until_offered("free").await?;
    assert!(tenant.claim.events("DiskMissing").await?.is_empty());
    Ok(())
}

pub async fn an_agent_that_starts_in_an_outage_waits(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, PLAIN).await?;
    site.add_folder("a")?;
    let proxy = cluster.proxy().await?;
    let outage = proxy.reject(Match::any(), 503);
    let agent = site.command().kubeconfig(proxy.kubeconfig()).spawn("agent")?;
    agent.wait_for_log("it is tried again").await?;
    let before = outage.hits().len();
    agent
        .wait_until("four more tries", async || {
            let _: () = ensure!(outage.hits().len() >= before + 4);
            Ok(())
        })
        .await?;
    drop(outage);
    site.until_offered("a").await.map(drop)
}
