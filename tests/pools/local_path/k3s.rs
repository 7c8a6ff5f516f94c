//! The chart, with its roles and admission policies, on a node that is set up as k3s does it.

use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use holystone_api::names::{REPLACE_LOST_AFTER, SELECTED_NODE};
use holystone_lab::{Cluster, Filesystem, Image, MIB};
use serde_json::{Value, json};

use super::setting::{MAKE, REMOVE, Setting, held, is_labelled};
use crate::chart;
use crate::common::{AgentConfig, Objects, agent_command, binary, manifests, text};

pub async fn install(cluster: Cluster) -> Result<Setting> {
    let setting = Setting {
        node: cluster.node("node-1")?,
        provisioner: "rancher.io/local-path".into(),
        namespace: "kube-system".into(),
        base: "/var/lib/rancher/k3s/storage".into(),
        cluster,
    };
    let (cluster, disk) = (&setting.cluster, setting.cluster.disk(64 * MIB).await?);
    disk.format(Filesystem::Ext4).await?;
    setting.node.mount(&disk, "/var/lib/rancher").await?;
    setting.configure(&format!("{MAKE}chmod 700 \"${{VOL_DIR}}/..\""), REMOVE).await?;
    cluster.load_image(Image::shipped(binary())).await?;
    let values =
        json!({ "enabled": true, "namespace": setting.namespace, "paths": [setting.base] });
    let controller = json!({ "extraArgs": ["--max-lost-nodes-percent=100"] });
    chart::install(cluster, &json!({ "localPath": values, "controller": controller })).await?;
    Ok(setting)
}

pub async fn a_new_folder_is_held_restored_and_erased(setting: Setting) -> Result<()> {
    let mut annotations = held();
    annotations["defaultVolumeType"] = "local".into();
    let class = setting.class(annotations, json!({})).await?;
    let tenant = setting.tenant(&class).await?;
    let mut pod = tenant.pod("echo secret >/data/file");
    pod["spec"]["securityContext"] = json!({ "runAsUser": 1000 });
    tenant.finish(&setting.cluster.create(pod).await?).await?;
    let volume = tenant.volume().await?;
    let (name, claim) = (text(&volume["metadata"]["name"]), &tenant.claim.name);
    assert_eq!(volume["spec"]["local"]["path"], format!("{}/{name}_default_{claim}", setting.base));
    assert_eq!(setting.node.path(&setting.base).metadata()?.permissions().mode() & 0o777, 0o700);

    setting.hold(&tenant, &volume).await?;
    let status: Value =
        serde_json::from_str(&setting.run(&format!("status --class {class} -o json")).await?)?;
    ensure!(status["volumes"][0]["use"] == "Held", "{status}");
    let why = setting.why(&format!("pv/{name}")).await?;
    ensure!(why.contains("holystone restore"), "{why}");
    setting.run(&format!("restore -n default {claim}")).await?;
    setting.until_state(&volume, "Bound").await?;
    assert!(setting.folder(&volume).join("file").exists());

    setting.hold(&tenant, &volume).await?;
    setting.run(&format!("reclaim --yes {name}")).await?;
    assert_eq!(tenant.until_erased(&volume).await?["claim"]["name"], *claim);
    assert!(!setting.folder(&volume).exists() && setting.pv(&volume).find().await?.is_none());
    Ok(())
}

pub async fn a_host_path_volume_is_taken_over_and_not_erased_under_its_pod(
    setting: Setting,
) -> Result<()> {
    let (class, path) =
        (setting.class(json!({}), json!({})).await?, format!("{}/earlier", setting.base));
    let tenant = setting.provisioned_earlier(&class, &path).await?;
    let volume = tenant.volume().await?;
    setting.node.write(format!("{path}/file"), "secret")?;
    // As after a forced deletion: a container has the folder, and neither the claim nor the kubelet's folder shows it.
    let mut pod = tenant.pod("trap exit TERM; sleep 86400 & wait");
    pod["spec"]["volumes"] = json!([{ "name": "data", "hostPath": { "path": path } }]);
    let pod = setting.cluster.create(pod).await?;
    pod.until_phase("Running").await?;
    setting.until_state(&volume, "Bound").await?;

    tenant.claim.delete().await?;
    setting.until_waiting(&volume, "InUse").await?;
    assert!(setting.folder(&volume).join("file").exists());
    pod.delete().await?;
    tenant.until_erased(&volume).await?;
    assert!(!setting.folder(&volume).exists());
    Ok(())
}

pub async fn a_pattern_gives_no_claim_old_data_or_a_way_out(setting: Setting) -> Result<()> {
    let parameters = json!({ "pathPattern": "named/{{ .PVC.Annotations.dir }}", "allowUnsafePathPattern": "true" });
    let class = setting.class(json!({}), parameters).await?;
    let old = format!("{}/named/old/file", setting.base);
    setting.node.write(&old, "secret")?;
    std::os::unix::fs::symlink("/mnt", setting.node.path(format!("{}/named/link", setting.base)))?;
    let first = setting.placed(&class, json!({ "dir": "first" })).await?;
    let volume = first.volume().await?;
    for (dir, words) in [
        ("old", "holds data"),
        ("../../out", "not below the base folder"),
        ("link/out", "a link or a file is in its way"),
        ("first", "shares storage"),
        ("first/inside", "shares storage"),
    ] {
        let claim = setting.placed(&class, json!({ "dir": dir })).await?.claim;
        claim.until_event("ProvisioningFailed", words).await?;
        let request = setting.request_of(&claim).await?;
        let why = setting.why(&format!("pvc/{}", claim.name)).await?;
        ensure!(request.find().await?.is_none() || why.contains(words), "{why}");
        claim.delete().await?;
        request.until_gone().await?;
    }
    assert!(setting.node.path(&old).exists() && !setting.node.path("/mnt/out").exists());
    assert_eq!(setting.folder(&volume).read_dir()?.count(), 0);

    let block = setting.cluster.unique_name("block");
    let mut block = manifests::sized_claim("default", &block, &class, "1Mi", "Block");
    block["metadata"]["annotations"] = json!({ SELECTED_NODE: "node-1" });
    setting.cluster.create(block).await?.until_event("ProvisioningFailed", "asks for Block").await
}

pub async fn a_pv_outside_the_base_or_with_a_shared_folder_is_not_erased(
    setting: Setting,
) -> Result<()> {
    let class = setting.class(json!({}), json!({})).await?;
    for path in ["/mnt/elsewhere", &setting.base] {
        let volume = setting.provisioned_earlier(&class, path).await?.volume().await?;
        setting.pv(&volume).until_event("NotTakenOver", "not strictly below").await?;
        assert!(!is_labelled(&setting.pv(&volume).get().await?));
    }

    // local-path-provisioner gives a claim that is made again the folder that its pattern names.
    let path = format!("{}/shared", setting.base);
    let (left, stayed) = (
        setting.provisioned_earlier(&class, &path).await?,
        setting.provisioned_earlier(&class, &path).await?,
    );
    setting.node.write(format!("{path}/file"), "secret")?;
    let volume = left.volume().await?;
    setting.until_state(&stayed.volume().await?, "Bound").await?;
    left.claim.delete().await?;
    let disk = setting.until_state(&volume, "Released").await?;
    assert_eq!(disk["status"]["waiting"]["reason"], "SharedStorage");
    setting.run(&format!("disk forget --yes {}", setting.disk(&volume).name)).await?;
    setting.pv(&volume).until_gone().await?;
    assert!(setting.folder(&volume).join("file").exists());
    let volume = stayed.volume().await?;
    stayed.claim.delete().await?;
    stayed.until_erased(&volume).await.map(drop)
}

pub async fn a_retained_folder_outlasts_its_pv_and_can_be_adopted(setting: Setting) -> Result<()> {
    let class = setting.class(json!({}), json!({})).await?;
    let tenant = setting.placed(&class, json!({})).await?;
    let volume = tenant.volume().await?;
    std::fs::write(setting.folder(&volume).join("file"), "secret")?;
    setting
        .pv(&volume)
        .patch(json!({ "spec": { "persistentVolumeReclaimPolicy": "Retain" } }))
        .await?;
    tenant.claim.delete().await?;
    setting.until_state(&volume, "Retained").await?;
    setting.pv(&volume).delete().await?;
    setting.until_state(&volume, "Quarantined").await?;

    let heir = setting.tenant(&class).await?;
    let disk = setting.disk(&volume).name;
    setting.run(&format!("disk adopt --yes {disk} --claim default/{}", heir.claim.name)).await?;
    heir.run("grep -q secret /data/file").await
}

pub async fn a_lost_nodes_claim_is_recovered(setting: Setting) -> Result<()> {
    let cluster = &setting.cluster;
    let node = cluster.create(manifests::node(&cluster.unique_name("lost"))).await?;
    let agent = agent_command(cluster, &node.name, &AgentConfig::new(cluster)?);
    let base = cluster.temp_dir()?.display().to_string();
    let agent = agent.args(["--local-path-dir", &base]).spawn(&node.name)?;
    let class = setting.class(json!({ REPLACE_LOST_AFTER: "0s" }), json!({})).await?;
    let tenant = setting.provisioned_on(&node.name, &class, &format!("{base}/earlier")).await?;
    std::fs::create_dir(format!("{base}/earlier"))?;
    setting.pv(&tenant.volume().await?).until("to be taken over", is_labelled).await?;
    agent.kill().await?;
    node.delete().await?;
    tenant.claim.until_gone().await?;
    assert!(std::fs::exists(format!("{base}/earlier"))?);
    Ok(())
}
