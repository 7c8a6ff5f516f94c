//! Block devices.

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Disk, Filesystem, GIB, MIB, Process, eventually};
use serde_json::{Value, json};

use crate::common::{Objects, text};
use crate::site::{MARKER, MARKERS, Site, Tenant, mark, markers_left};

pub const BLOCK: &str = "volumeMode: Block";
/// For devices that are too large, or too throttled, to be read through first.
const TRUSTED: &str = "volumeMode: Block, newDisks: trust";

pub async fn swapped_links_erase_nothing(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, BLOCK).await?;
    let (a, b) = (site.add_device("a", 16 * MIB).await?, site.add_device("b", 16 * MIB).await?);
    let _agent = site.start()?;
    let (leaving, _staying) = (site.claim("a").await?, site.claim("b").await?);
    mark(&a).and(mark(&b))?;
    site.host()?.link(&b, site.path("a")).await?;
    site.host()?.link(&a, site.path("b")).await?;
    leaving.leave().await?;
    leaving.volume.until_phase("Released").await?;
    site.until_waiting("a", "DiskMissing", &format!("the same disk is at {:?}", site.path("b")))
        .await?;
    assert_eq!(
        (markers_left(&a)?, markers_left(&b)?, site.volumes().await?.len()),
        (MARKERS, MARKERS, 2)
    );

    site.host()?.link(&b, site.path("b")).await?;
    site.host()?.link(&a, site.path("a")).await?;
    site.until_offered("a").await?;
    assert_eq!((markers_left(&a)?, markers_left(&b)?), (0, MARKERS));
    Ok(())
}

pub async fn a_renamed_link_gives_no_second_volume(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, BLOCK).await?;
    let disk = site.add_device("id-old", 16 * MIB).await?;
    let _agent = site.start()?;
    let tenant = site.claim("id-old").await?;
    site.host()?.sh(&format!("ln -sfn /dev/nothing {}", site.path("id-old"))).await?;
    site.host()?.link(&disk, site.path("id-new")).await?;
    tenant.claim.until_event("DiskMissing", "id-new").await?;
    assert_eq!((site.volumes().await?.len(), site.disks().await?.len()), (1, 1));
    site.host()?.link(&disk, site.path("id-old")).await?;
    site.until_state("id-old", "Bound").await?;

    // With no claim on it, the disk simply follows its entry.
    tenant.leave().await?;
    site.until_offered("id-old").await?;
    std::fs::remove_file(site.file("id-old"))?;
    site.until_offered("id-new").await?;
    assert_eq!((site.volumes().await?.len(), site.disks().await?.len()), (1, 1));
    Ok(())
}

pub async fn one_disk_gets_one_volume_however_it_is_reached(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, BLOCK).await?;
    let host = site.host()?;
    let twice = site.add_device("link-1", 16 * MIB).await?;
    host.link(&twice, site.path("link-2")).await?;
    let whole = site.add_device("whole", 32 * MIB).await?.device().display().to_string();
    host.sh(&format!("addpart {whole} 1 2048 32768; ln -s {whole}p1 {}", site.path("partition")))
        .await?;
    let (mounted, elsewhere) =
        (site.add_device("mounted", 16 * MIB).await?, format!("{}-elsewhere", site.folder));
    mounted.format(Filesystem::Ext4).await?;
    host.mount(&mounted, &elsewhere).await?;
    site.configure(TRUSTED)?;

    let _agent = site.start()?;
    site.until_offered("link-1").await?;
    site.until_offered("partition").await?;
    site.until_waiting("mounted", "InUse", &elsewhere).await?;
    site.node().until_event("DiskDiscovery", "link-2\" is skipped: it is the same disk as").await?;
    site.node().until_event("DiskDiscovery", "whole\" is skipped: it shares storage with").await?;
    assert_eq!(site.volumes().await?.len(), 2);
    host.sh(&format!("rm {}; delpart {whole} 1", site.path("partition"))).await.map(drop)
}

pub async fn capacity_follows_a_grown_disk(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, TRUSTED).await?;
    let disk = site.add_device("a", GIB).await?;
    let _agent = site.command().arg("-discovery-period=200ms").spawn("agent")?;
    let volume = cluster.object(
        "PersistentVolume",
        "",
        text(&site.until_offered("a").await?["metadata"]["name"]),
    );
    let sized = async |size: &str| {
        volume
            .until(&format!("to have {size}"), |volume| {
                volume["spec"]["capacity"]["storage"] == size
            })
            .await
    };
    sized("1Gi").await?;
    disk.grow(2 * GIB).await?;
    sized("2Gi").await?;
    let tenant = site.claim("a").await?;
    disk.grow(11 * GIB + MIB).await?;
    sized("11Gi").await?;
    tenant.claim.until_event("DiskGrew", "from 2Gi").await?;
    site.host()?
        .sh(&format!(
            "truncate -s 1G {}; losetup -c {}",
            disk.backing_file().display(),
            disk.device().display()
        ))
        .await?;
    tenant.claim.until_event("DiskShrunk", "shrunk to 1Gi").await?;
    sized("11Gi").await.map(drop)
}

pub async fn a_free_device_that_grew_over_old_data_is_not_offered(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, TRUSTED).await?;
    let disk = site.add_device("a", 16 * MIB).await?;
    let _agent = site.command().arg("-discovery-period=200ms").spawn("agent")?;
    site.until_offered("a").await?;
    let behind_its_end = std::fs::File::options().write(true).open(disk.backing_file())?;
    std::os::unix::fs::FileExt::write_all_at(&behind_its_end, MARKER, 24 * MIB)?;
    disk.grow(32 * MIB).await?;
    site.until_state("a", "Quarantined").await?;
    assert!(site.on_offer("a").await?.is_none());

    site.decide("erase --yes", "a").await?;
    assert_eq!(site.until_offered("a").await?["spec"]["capacity"]["storage"], "32Mi");
    assert_eq!(disk.read_at(24 * MIB, MARKER.len())?, [0; MARKER.len()]);
    Ok(())
}

pub async fn each_method_does_what_its_record_says(cluster: Cluster) -> Result<()> {
    let site = Site::new(
        &cluster,
        &format!("{BLOCK}, blockCleanerCommand: [/scripts/shred.sh, 1], verify: full"),
    )
    .await?;
    let disk = site.add_device("a", 48 * MIB).await?;
    disk.write_at(47 * MIB, MARKER)?;
    let _agent = site.start()?;
    site.until_state("a", "Quarantined").await?;
    site.decide("erase --yes", "a").await?;
    let cases = [
        (None, "shred:1", "full", 0),
        (Some("zero"), "zero", "full", 0),
        (Some("discard"), "discard", "full", 0),
        (Some("signatures"), "signatures", "signatures", 1),
    ];
    for (annotation, method, check, left) in cases {
        let tenant = site.claim("a").await?;
        tenant.volume.annotate("holystone.dev/erase-method", annotation).await?;
        mark(&disk)?;
        tenant.leave().await?;
        site.until_offered("a").await?;
        let records = site.records("a", "Erased").await?;
        let record = records
            .iter()
            .find(|record| record["claim"]["uid"] == tenant.claim_uid)
            .unwrap_or(&Value::Null);
        assert_eq!(
            [&record["method"], &record["check"], &record["dataMayRemain"]],
            [&json!(method), &json!(check), &json!(left > 0)]
        );
        assert_eq!(markers_left(&disk)?, left, "{method}");
    }
    Ok(())
}

pub async fn a_cleaner_command_runs_as_configured(cluster: Cluster) -> Result<()> {
    let permit = cluster.temp_dir()?.join("permit");
    let script = format!(
        "test -e {} || {{ echo no permit; exit 3; }}; blkdiscard -f \"$LOCAL_PV_BLKDEVICE\" && echo done",
        permit.display()
    );
    let site =
        Site::new(&cluster, &format!("{BLOCK}, blockCleanerCommand: [sh, -c, '{script}']")).await?;
    let disk = site.add_device("a", 16 * MIB).await?;
    let _agent = site.start()?;
    let tenant = site.claim("a").await?;
    mark(&disk)?;
    tenant.leave().await?;
    tenant.volume.until_event("VolumeFailedDelete", "no permit").await?;
    assert!(
        text(&site.record("a", "Failed").await?["message"]).contains("exit status: 3")
            && site.on_offer("a").await?.is_none()
    );
    std::fs::write(permit, "")?;
    site.until_offered("a").await?;
    let record = site.record("a", "Erased").await?;
    assert!(
        text(&record["message"]).ends_with("done")
            && record["check"] == "none"
            && markers_left(&disk)? == 0,
        "{record}"
    );
    Ok(())
}

/// An erasure that would take minutes, once it has shown some progress.
async fn slow_erasure(cluster: &Cluster) -> Result<(Site, Disk, Process, Tenant)> {
    let site = Site::new(cluster, TRUSTED).await?;
    site.config.set("eraseBandwidth", "1Mi")?;
    let disk = site.add_device("a", 512 * MIB).await?;
    let agent = site.start()?;
    let tenant = site.claim("a").await?;
    mark(&disk)?;
    tenant.leave().await?;
    site.disk("a")
        .await?
        .until("to show progress", |disk| {
            text(&disk["status"]["progress"]["summary"]).contains("%")
        })
        .await?;
    Ok((site, disk, agent, tenant))
}

pub async fn a_killed_agent_resumes_from_its_checkpoint(cluster: Cluster) -> Result<()> {
    let (site, disk, agent, tenant) = slow_erasure(&cluster).await?;
    let offset = |disk: &Value| {
        let checkpoint =
            serde_json::from_str::<Value>(text(&disk["status"]["erasure"]["checkpoint"]));
        checkpoint.ok().and_then(|checkpoint| checkpoint["offset"].as_u64()).unwrap_or(0)
    };
    let object = site.disk("a").await?;
    object.until("to store a checkpoint", |disk| offset(disk) > 0).await?;
    agent.kill().await?;
    assert!(site.records("a", "Erased").await?.is_empty() && markers_left(&disk)? > 0);

    let stored = offset(&object.get().await?);
    object.patch(json!({ "status": { "progress": null } })).await?;
    let agent = site.start()?;
    let resumed = object
        .until("to show progress again", |disk| disk["status"]["progress"].is_object())
        .await?;
    assert!(resumed["status"]["progress"]["doneBytes"].as_u64() >= Some(stored));
    assert!(agent.terminate().await?.success());
    assert!(offset(&object.get().await?) >= stored);

    site.config.set("eraseBandwidth", "0")?;
    let _agent = site.start()?;
    site.until_offered("a").await?;
    let record = site.record("a", "Erased").await?;
    assert!(text(&record["message"]).contains("checkpoint"), "{record}");
    assert_eq!((markers_left(&disk)?, &record["claim"]["uid"]), (0, &json!(tenant.claim_uid)));
    Ok(())
}

pub async fn an_undone_release_stops_the_erasure(cluster: Cluster) -> Result<()> {
    let (site, disk, _agent, tenant) = slow_erasure(&cluster).await?;
    let heir = site.bind(&tenant.volume.get().await?).await?;
    heir.claim.until_event("DataDamaged", "damaged").await?;
    assert_eq!(site.until_state("a", "Bound").await?["status"]["damaged"], true);
    assert_eq!(site.record("a", "Abandoned").await?["claim"]["uid"], tenant.claim_uid);
    assert_eq!(markers_left(&disk)?, MARKERS - 1);

    heir.leave().await?;
    site.until_state("a", "Erasing").await?;
    heir.volume.patch(json!({ "spec": { "persistentVolumeReclaimPolicy": "Retain" } })).await?;
    site.until_state("a", "Retained").await?;
    assert_eq!(
        (markers_left(&disk)?, site.records("a", "Abandoned").await?.len()),
        (MARKERS - 1, 2)
    );
    Ok(())
}

pub async fn a_reload_does_not_disturb_an_erasure(cluster: Cluster) -> Result<()> {
    let (site, disk, agent, tenant) = slow_erasure(&cluster).await?;
    let other =
        Site::on(&cluster, &site.node_name, Some(site.host()?.clone()), "", "Delete").await?;
    other.add_device("b", 16 * MIB).await?;
    let class = |site: &Site| site.class_entry(TRUSTED);
    site.config.set("storageClassMap", &(class(&site) + &class(&other)))?;
    other.until_offered("b").await?;
    site.config.set("storageClassMap", "broken: [")?;
    site.node().until_event("ConfigurationRefused", "storageClassMap, line").await?;
    assert!(other.on_offer("b").await?.is_some());
    site.config.set("storageClassMap", &class(&other))?;
    site.config.set("eraseBandwidth", "0")?;

    site.until_waiting("a", "NotConfigured", "no longer covers").await?;
    assert_eq!((markers_left(&disk)?, site.volumes().await?.len()), (0, 0));
    assert_eq!(site.record("a", "Erased").await?["claim"]["uid"], tenant.claim_uid);
    assert_eq!(
        agent.log().matches(&format!("{}: erasing", tenant.volume.name)).count(),
        1,
        "it was never started again"
    );
    Ok(())
}

pub async fn erasures_take_turns(cluster: Cluster) -> Result<()> {
    let (site, _disk, agent, _tenant) = slow_erasure(&cluster).await?;
    site.config.set("maxConcurrentErasures", "1")?;
    agent.wait_for_log("reloaded").await?;
    let second = site.add_device("b", 16 * MIB).await?;
    let tenant = site.claim("b").await?;
    mark(&second)?;
    tenant.leave().await?;
    site.until_waiting("b", "Queued", "maxConcurrentErasures").await?;
    assert_eq!(markers_left(&second)?, MARKERS);
    site.config.set("eraseBandwidth", "0")?;
    eventually("both to be erased", async || {
        let _: () =
            ensure!(site.on_offer("a").await?.is_some() && site.on_offer("b").await?.is_some());
        Ok(())
    })
    .await?;
    let (first, second) = (site.record("a", "Erased").await?, site.record("b", "Erased").await?);
    let time = |value: &Value| text(value).parse::<jiff::Timestamp>();
    assert!(time(&first["finishedAt"])? <= time(&second["startedAt"])?);
    Ok(())
}
