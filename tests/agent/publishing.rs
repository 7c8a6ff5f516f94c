//! How disks become PVs.

use anyhow::{Result, ensure};
use holystone_lab::{Cluster, Match, eventually};
use serde_json::{Value, json};

use crate::common::{Handle, Objects, manifests, text};
use crate::site::Site;

pub const PLAIN: &str = "allowPlainFolders: yes";

/// Worked out apart from the agent's own code.
fn static_name(site: &Site, entry: &str) -> String {
    let bytes = format!("{entry}{}{}", site.node_name, site.class).into_bytes();
    format!(
        "local-pv-{:x}",
        bytes.iter().fold(2_166_136_261u32, |hash, byte| (hash ^ u32::from(*byte))
            .wrapping_mul(16_777_619))
    )
}

/// A PV as the static provisioner makes it.
pub async fn static_volume(site: &Site, entry: &str, owner_suffix: &str) -> Result<Handle> {
    let mut volume = manifests::local_volume(
        &static_name(site, entry),
        &site.class,
        &site.node_name,
        &site.path(entry),
    );
    let owner = format!("local-volume-provisioner-{}{owner_suffix}", site.node_name);
    volume["metadata"]["annotations"] = json!({ "pv.kubernetes.io/provisioned-by": owner });
    volume["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into();
    site.cluster.create(volume).await
}

pub async fn volumes_are_shaped_as_the_static_provisioners(cluster: Cluster) -> Result<()> {
    let zone =
        json!({ "matchExpressions": [{ "key": "zone", "operator": "In", "values": ["a"] }] });
    let fields = format!(
        "{PLAIN}, fsType: xfs, accessMode: ReadWriteOncePod, namePattern: 'ssd*', selector: [{zone}]"
    );
    let site = Site::with_policy(&cluster, &fields, "Retain").await?;
    site.node().patch(json!({ "metadata": { "labels": { "kubernetes.io/hostname": "short", "rack": "7", "tier": "node" } } })).await?;
    cluster
        .object("StorageClass", "", &site.class)
        .patch(json!({ "mountOptions": ["noatime"] }))
        .await?;
    for (key, value) in [
        ("nodeLabelsForPV", "[rack, tier, absent]"),
        ("labelsForPV", "tier: 2"),
        ("setPVOwnerRef", "yes"),
        ("useAlphaAPI", "yes"),
    ] {
        site.config.set(key, value)?;
    }
    site.add_folder("hdd1")?;
    let _agent = site.start()?;
    site.add_folder("ssd 1")?;

    let volume = site.until_offered("ssd 1").await?;
    let (metadata, spec, node_uid) =
        (&volume["metadata"], &volume["spec"], site.node().uid().await?);
    assert_eq!(metadata["name"], static_name(&site, "ssd 1"));
    assert_eq!(
        metadata["labels"],
        json!({ "rack": "7", "tier": "2", "holystone.dev/node": site.node_name })
    );
    assert_eq!(
        metadata["ownerReferences"],
        json!([{ "apiVersion": "v1", "kind": "Node", "name": site.node_name, "uid": node_uid }])
    );
    assert_eq!(
        metadata["annotations"]["pv.kubernetes.io/provisioned-by"],
        format!("local-volume-provisioner-{}-{node_uid}", site.node_name)
    );
    let terms = json!([{ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "In", "values": ["short"] }] }, zone]);
    let alpha: Value = serde_json::from_str(text(
        &metadata["annotations"]["volume.alpha.kubernetes.io/node-affinity"],
    ))?;
    assert_eq!(alpha["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"], terms);
    let expected = json!({
        "accessModes": ["ReadWriteOncePod"],
        "capacity": spec["capacity"],
        "local": { "path": site.path("ssd 1"), "fsType": "xfs" },
        "mountOptions": ["noatime"],
        "nodeAffinity": { "required": { "nodeSelectorTerms": terms } },
        "persistentVolumeReclaimPolicy": "Retain",
        "storageClassName": site.class,
        "volumeMode": "Filesystem",
    });
    assert_eq!(*spec, expected);
    assert_eq!(site.disks().await?.len(), 1);

    let disk = site.disk("ssd 1").await?;
    let table = cluster.kubectl(["get", "localdisk", &disk.name]).await?;
    for cell in [
        &site.node_name,
        &site.path("ssd 1"),
        text(&spec["capacity"]["storage"]),
        "Available",
        text(&metadata["name"]),
    ] {
        assert!(table.contains(cell), "{cell} is not in {table}");
    }
    Ok(())
}

pub async fn a_name_that_another_disk_has_gives_a_longer_one(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, PLAIN).await?;
    let taken = cluster
        .create(manifests::local_volume(
            &static_name(&site, "a"),
            "other",
            "another-node",
            &site.path("a"),
        ))
        .await?;
    let before = taken.until_phase("Available").await?;
    site.add_folder("a")?;
    let _agent = site.start()?;
    site.claim_and_write("a").await?.leave().await?;
    let volume = site.until_offered("a").await?;
    assert_eq!(text(&volume["metadata"]["name"]).len(), "local-pv-".len() + 16);
    assert!(site.is_empty("a")?);
    assert_eq!(taken.get().await?, before);
    Ok(())
}

pub async fn the_static_provisioners_volumes_are_adopted_in_place(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, PLAIN).await?;
    let old_uid = "-00000000-1111-2222-3333-444444444444";
    let mut volumes = Vec::new();
    for (entry, owner_suffix) in
        [("free", ""), ("dirty", old_uid), ("bound", old_uid), ("released", "")]
    {
        site.add_folder(entry)?;
        volumes
            .push(static_volume(&site, entry, owner_suffix).await?.until_phase("Available").await?);
    }
    ["dirty", "bound", "released"].into_iter().try_for_each(|entry| site.write_marker(entry))?;
    let bound = site.bind(&volumes[2]).await?;
    site.bind(&volumes[3]).await?.leave().await?;

    let _agent = site.start()?;
    site.until_state("free", "Available").await?;
    assert_eq!(site.until_offered("free").await?["metadata"]["uid"], volumes[0]["metadata"]["uid"]);
    site.until_state("dirty", "Quarantined").await?;
    assert!(site.on_offer("dirty").await?.is_none() && site.has_marker("dirty"));
    site.until_offered("released").await?;
    assert!(site.is_empty("released")?);
    site.until_state("bound", "Bound").await?;
    assert!(site.has_marker("bound") && bound.volume.uid().await? == bound.volume_uid);

    site.decide("erase --yes", "dirty").await?;
    assert_eq!(
        site.until_offered("dirty").await?["metadata"]["uid"],
        volumes[1]["metadata"]["uid"]
    );
    assert!(site.is_empty("dirty")?);
    Ok(())
}

pub async fn a_recreated_node_keeps_its_disks(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, PLAIN).await?;
    site.config.set("setPVOwnerRef", "true")?;
    site.add_folder("used")?;
    site.add_folder("free")?;
    let agent = site.start()?;
    let tenant = site.claim_and_write("used").await?;
    site.until_offered("free").await?;
    agent.terminate().await?;

    site.node().delete().await?;
    tenant
        .volume
        .until("to be collected", |volume| volume["metadata"]["deletionTimestamp"].is_string())
        .await?;
    let node_uid = cluster.create(manifests::node(&site.node_name)).await?.uid().await?;
    site.config.set("useNodeNameOnly", "true")?;
    let _agent = site.start()?;
    eventually("the free disk's new PV", async || {
        let volume = site.until_offered("free").await?;
        ensure!(volume["metadata"]["ownerReferences"][0]["uid"] == node_uid, "{volume}");
        Ok(())
    })
    .await?;
    assert!(site.has_marker("used"));
    tenant.leave().await?;
    site.until_offered("used").await?;
    assert!(site.is_empty("used")?);
    Ok(())
}

pub async fn unexplained_data_is_quarantined_until_a_person_decides(
    cluster: Cluster,
) -> Result<()> {
    let site = Site::new(&cluster, PLAIN).await?;
    for entry in ["keep", "wipe"] {
        site.add_folder(entry)?;
        site.write_marker(entry)?;
    }
    let _agent = site.start()?;
    for entry in ["keep", "wipe"] {
        site.until_waiting(entry, "UnexplainedData", "holystone disk erase").await?;
    }
    assert!(site.volumes().await?.is_empty());
    assert!(site.decide("erase", "wipe").await.is_err(), "it must ask first");
    assert!(site.decide("forget --yes", "wipe").await.is_err(), "it is still there");

    site.decide("erase --yes", "wipe").await?;
    site.until_offered("wipe").await?;
    assert!(site.is_empty("wipe")?);
    assert_eq!(site.record("wipe", "Erased").await?["claim"], Value::Null);

    site.decide(&format!("adopt --yes --claim {}/heir", site.namespace), "keep").await?;
    // With no wait, as a pod that starts now must find it.
    let heir = json!({ "namespace": site.namespace, "name": "heir" });
    assert!(site.volumes().await?.iter().any(|volume| volume["spec"]["claimRef"] == heir));
    cluster.create(manifests::claim(&site.namespace, "heir", &site.class)).await?;
    assert_eq!(site.until_state("keep", "Bound").await?["status"]["claim"]["name"], "heir");
    assert!(site.has_marker("keep"));
    assert!(site.decide("erase --yes", "keep").await.is_err(), "it is bound");
    Ok(())
}

pub async fn a_cordoned_disk_is_offered_to_nobody(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, PLAIN).await?;
    site.add_folder("free")?;
    site.add_folder("used")?;
    let _agent = site.start()?;
    site.until_offered("free").await?;
    let tenant = site.claim_and_write("used").await?;
    site.decide("cordon", "free").await?;
    site.decide("cordon", "used").await?;
    tenant.leave().await?;
    for entry in ["free", "used"] {
        site.until_state(entry, "Cordoned").await?;
        assert!(site.on_offer(entry).await?.is_none() && site.is_empty(entry)?);
        site.decide("uncordon", entry).await?;
        site.until_offered(entry).await?;
    }
    Ok(())
}

pub async fn a_refused_volume_is_reported_and_tried_again(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, &format!("{PLAIN}, newDisks: trust")).await?;
    site.add_folder("a")?;
    site.write_marker("a")?;
    let proxy = cluster.proxy().await?;
    let refusal = proxy.reject(Match::writes().resource("persistentvolumes"), 500);
    let _agent = site.command().kubeconfig(proxy.kubeconfig()).spawn("agent")?;
    site.until_waiting("a", "Refused", "cannot create PersistentVolume").await?;
    let creations = || refusal.hits().len();
    let (started, before) = (std::time::Instant::now(), creations());
    eventually("three more tries", async || {
        if creations() >= before + 3 { Ok(()) } else { anyhow::bail!("too few") }
    })
    .await?;
    assert!(started.elapsed().as_millis() >= 600, "it does not back off");
    drop(refusal);
    // A check would find the marker, so this also shows that the refusal did not cost the disk its standing.
    site.until_offered("a").await.map(drop)
}

pub async fn lost_objects_and_labels_are_found_again(cluster: Cluster) -> Result<()> {
    let site = Site::new(&cluster, PLAIN).await?;
    site.add_folder("a")?;
    let _agent = site.start()?;
    let tenant = site.claim_and_write("a").await?;
    let (disk, unlabel) = (
        site.disk("a").await?,
        json!({ "metadata": { "labels": { "holystone.dev/node": null } } }),
    );
    for object in [&tenant.volume, &disk] {
        object.patch(unlabel.clone()).await?;
        object
            .until("to be labelled", |object| {
                object["metadata"]["labels"]["holystone.dev/node"] == site.node_name
            })
            .await?;
    }
    disk.delete().await?;
    let found = site.until_state("a", "Bound").await?;
    assert_eq!((&found["status"]["contents"], site.has_marker("a")), (&json!("Used"), true));
    tenant.leave().await?;
    site.until_offered("a").await?;
    assert!(site.is_empty("a")?);
    Ok(())
}
