//! An agent and a controller that each test starts and stops, on a real node.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use holystone_api::names::{FOUND_INSTEAD, PROVISIONED_BY};
use holystone_lab::{
    BUSYBOX_IMAGE, Cluster, Command, Disk, Filesystem, MIB, Match, Moment, Process, consistently,
    free_port,
};
use serde_json::{Value, json};

use super::setting::{MAKE, REMOVE, Setting, held, is_labelled};
use crate::common::{self, AgentConfig, Objects, text};
use crate::tenant::Tenant;

/// The variable that holds the path of a build of local-path-provisioner.
pub const BINARY: &str = "LOCAL_PATH_PROVISIONER";
const CONTROLLERS: &str = "local-path,reclaim,recovery";

pub async fn prepare(cluster: Cluster) -> Result<Cluster> {
    common::install_crds(&cluster).await?;
    Ok(cluster)
}

/// A provisioner name, a namespace and a base folder of its own, on a disk of its own.
async fn new_setting(
    cluster: Cluster,
    setup: &str,
    teardown: &str,
) -> Result<(Setting, Disk, AgentConfig)> {
    let (namespace, node) = (cluster.namespace("local-path").await?, cluster.node("node-1")?);
    let (base, disk) = (format!("/mnt/{namespace}"), cluster.disk(32 * MIB).await?);
    disk.format(Filesystem::Ext4).await?;
    node.mount(&disk, &base).await?;
    for words in [
        "create role config --verb=list,watch --resource=configmaps",
        "create rolebinding config --role=config --group=system:serviceaccounts:default",
    ] {
        cluster.kubectl(words.split(' ').chain(["-n", &namespace])).await?;
    }
    let config = AgentConfig::new(&cluster)?;
    let setting =
        Setting { provisioner: format!("example.com/{namespace}"), cluster, node, namespace, base };
    setting.configure(setup, teardown).await?;
    Ok((setting, disk, config))
}

fn agent_command(setting: &Setting, config: &AgentConfig) -> Command {
    let agent = common::agent_command(&setting.cluster, "node-1", config);
    agent.args(["--discovery-period=200ms", "--local-path-dir", &setting.base])
}

/// The controller has no more than the chart's roles.
async fn start_holystone(
    setting: &Setting,
    config: &AgentConfig,
    flags: &[&str],
) -> Result<[Process; 2]> {
    let Setting { cluster, provisioner, namespace, .. } = setting;
    let agent = agent_command(setting, config);
    let controller = common::controller_command(cluster, CONTROLLERS)
        .args([
            "--namespace=default",
            "--local-path-provisioner",
            provisioner,
            "--local-path-namespace",
            namespace,
        ])
        .args(flags)
        .kubeconfig(common::shipped_roles(cluster, "default", CONTROLLERS).await?);
    Ok([
        agent.spawn(&cluster.unique_name("agent"))?,
        controller.spawn(&cluster.unique_name("controller"))?,
    ])
}

async fn stop(processes: [Process; 2]) -> Result<()> {
    for process in processes {
        process.kill().await?;
    }
    Ok(())
}

pub async fn scripts_run_and_teardown_finds_the_folder_erased(cluster: Cluster) -> Result<()> {
    let setup = r#"[ "$VOL_USER" != nobody ] || { echo no such user; exit 3; }
        mkdir "$VOL_DIR" && echo "$* $VOL_MODE $VOL_SIZE_BYTES $VOL_USER" >"$VOL_DIR/seed""#;
    let teardown =
        r#"set -e; echo "$8 found [$(ls -A "$VOL_DIR")]" >"$VOL_DIR.log"; rmdir "$VOL_DIR""#;
    let (setting, _disk, config) = new_setting(cluster, setup, teardown).await?;
    let class =
        setting.class(json!({}), json!({ "userPattern": "{{ .PVC.Annotations.user }}" })).await?;
    let tenant = setting.placed(&class, json!({ "user": "$(VOL_MODE)" })).await?;
    let unaware = start_holystone(&setting, &config, &[]).await?;
    tenant.claim.until_event("ProvisioningFailed", "eraseBeforeTeardown").await?;
    stop(unaware).await?;

    let holystone =
        start_holystone(&setting, &config, &["--local-path-erase-before-teardown"]).await?;
    let failing = setting.placed(&class, json!({ "user": "nobody" })).await?.claim;
    failing.until_event("ProvisioningFailed", "exit code 3: no such user").await?;
    let request = setting.request_of(&failing).await?;
    failing.delete().await?;
    request.until_gone().await?;
    let volume = tenant.volume().await?;
    let (folder, path) = (setting.folder(&volume), text(&volume["spec"]["hostPath"]["path"]));
    assert_eq!(
        std::fs::read_to_string(folder.join("seed"))?,
        format!("-p {path} -s 1048576 -m Filesystem -a create Filesystem 1048576 $(VOL_MODE)\n")
    );

    setting.run("pause").await?;
    tenant.claim.delete().await?;
    setting.until_waiting(&volume, "Paused").await?;
    assert!(folder.join("seed").exists());
    setting.run("resume").await?;
    tenant.until_erased(&volume).await?;
    assert_eq!(std::fs::read_to_string(folder.with_extension("log"))?, "delete found []\n");
    assert!(!folder.exists());
    stop(holystone).await
}

pub async fn an_unmounted_base_is_not_an_erased_volume(cluster: Cluster) -> Result<()> {
    let (setting, disk, config) = new_setting(cluster, MAKE, REMOVE).await?;
    let holystone = start_holystone(&setting, &config, &[]).await?;
    let class = setting.class(json!({}), json!({})).await?;
    let tenant = setting.placed(&class, json!({})).await?;
    let volume = tenant.volume().await?;
    let folder = setting.folder(&volume);
    std::fs::write(folder.join("file"), "secret")?;
    setting.until_state(&volume, "Bound").await?;

    setting.node.unmount(&setting.base).await?;
    // As the kubelet does for a pod that starts meanwhile.
    std::fs::create_dir(&folder)?;
    tenant.claim.delete().await?;
    let instead = |disk: &Value| disk["metadata"]["annotations"][FOUND_INSTEAD].is_string();
    setting.disk(&volume).until("to tell the bare folder from its own", instead).await?;
    let next = setting.placed(&class, json!({})).await?;
    next.claim.until_event("ProvisioningFailed", "may not be mounted").await?;
    let records = setting.cluster.list("ErasureRecord", "").await?;
    assert!(records.iter().all(|it| it["spec"]["persistentVolume"] != volume["metadata"]["name"]));

    setting.node.mount(&disk, &setting.base).await?;
    tenant.until_erased(&volume).await?;
    assert!(!folder.exists() && setting.folder(&next.volume().await?).exists());
    stop(holystone).await
}

pub async fn a_claim_that_is_deleted_at_any_stage_leaks_nothing(cluster: Cluster) -> Result<()> {
    let (setting, _disk, config) = new_setting(cluster, MAKE, REMOVE).await?;
    let class = setting.class(json!({}), json!({})).await?;
    let [agent, controller] = start_holystone(&setting, &config, &[]).await?;
    agent.kill().await?;
    // The agent's writes are the grant, the note of the folder, the PV, and the mark that a claim has it.
    for write in 1..=4 {
        let proxy = setting.cluster.proxy().await?;
        let stop = proxy.stop_at(Match::writes().except_resource("events"), write, Moment::Before);
        let crashing = agent_command(&setting, &config).kubeconfig(proxy.kubeconfig());
        let crashing = crashing.spawn(&setting.cluster.unique_name("agent"))?;
        let claim = setting.placed(&class, json!({})).await?.claim;
        let request = setting.request_of(&claim).await?;
        request.until("to exist", |_| true).await?;
        stop.reached().await?;
        crashing.kill().await?;
        claim.delete().await?;
        claim.until_gone().await?;
        let agent =
            agent_command(&setting, &config).spawn(&setting.cluster.unique_name("agent"))?;
        request.until_gone().await?;
        agent.kill().await?;
    }
    let left: Vec<_> = setting
        .node
        .path(&setting.base)
        .read_dir()?
        .map(|it| Ok(it?.file_name()))
        .collect::<Result<_>>()?;
    assert_eq!(left, ["lost+found"]);
    let volumes = setting.cluster.list("PersistentVolume", "").await?;
    assert!(volumes.iter().all(|volume| volume["spec"]["storageClassName"] != class));
    controller.kill().await.map(drop)
}

pub async fn there_and_back(cluster: Cluster) -> Result<()> {
    let (setting, _disk, config) = new_setting(cluster, MAKE, REMOVE).await?;
    let class = setting.class(held(), json!({})).await?;
    let earlier = setting.provisioned_earlier(&class, &format!("{}/earlier", setting.base)).await?;
    let volume = earlier.volume().await?;
    // No node takes it, but it could start at any moment.
    let container = json!({ "name": "main", "image": BUSYBOX_IMAGE, "command": ["local-path-provisioner", "--provisioner-name", setting.provisioner] });
    let metadata = json!({ "namespace": setting.namespace, "name": "local-path-provisioner" });
    let spec = json!({ "schedulerName": "none", "containers": [container] });
    let rival = setting
        .cluster
        .create(json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec }))
        .await?;
    let standing_by = start_holystone(&setting, &config, &[]).await?;
    setting.pv(&volume).until_event("NotTakenOver", "stands by").await?;
    assert!(setting.disk(&volume).find().await?.is_none());
    stop(standing_by).await?;
    rival.force_delete().await?;

    let [kept, _] = holystone_interlude(&setting, &config, &class, &earlier).await?;

    // And there again, with what the agent remembers of the first time.
    let holystone = start_holystone(&setting, &config, &[]).await?;
    assert_eq!(setting.until_state(&volume, "Bound").await?["status"]["contents"], "Used");
    setting.pv(&kept).until("to be taken over", is_labelled).await?;
    setting.run(&format!("restore -n default {}", text(&kept["spec"]["claimRef"]["name"]))).await?;
    setting.until_state(&kept, "Bound").await?;
    assert!(setting.folder(&kept).join("file").exists());
    stop(holystone).await
}

pub async fn there_and_back_with_the_real_binary(cluster: Cluster) -> Result<()> {
    let (setting, _disk, config) = new_setting(cluster, MAKE, REMOVE).await?;
    let class = setting.class(held(), json!({})).await?;
    let provisioner = start_real_binary(&setting)?;
    let earlier = setting.tenant(&class).await?;
    earlier.run("true").await?;
    provisioner.kill().await?;

    let [kept, made] = holystone_interlude(&setting, &config, &class, &earlier).await?;
    let theirs = earlier.volume().await?;
    for field in
        ["accessModes", "capacity", "nodeAffinity", "persistentVolumeReclaimPolicy", "volumeMode"]
    {
        assert_eq!(made["spec"][field], theirs["spec"][field]);
    }
    for (volume, kind) in [(&made, "Directory"), (&theirs, "DirectoryOrCreate")] {
        let (name, claim) =
            (text(&volume["metadata"]["name"]), text(&volume["spec"]["claimRef"]["name"]));
        let path = format!("{}/{name}_default_{claim}", setting.base);
        assert_eq!(volume["spec"]["hostPath"], json!({ "path": path, "type": kind }));
    }

    let provisioner = start_real_binary(&setting)?;
    for volume in [&made, &theirs] {
        let claim = text(&volume["spec"]["claimRef"]["name"]);
        setting.cluster.object("PersistentVolumeClaim", "default", claim).delete().await?;
        setting.pv(volume).until_gone().await?;
        assert!(!setting.folder(volume).exists());
    }
    consistently(Duration::from_secs(2), "the held folder to stay", async || {
        ensure!(
            setting.folder(&kept).join("file").exists()
                && setting.pv(&kept).find().await?.is_some()
        );
        Ok(())
    })
    .await?;
    provisioner.kill().await.map(drop)
}

fn start_real_binary(setting: &Setting) -> Result<Process> {
    let binary = std::env::var_os(BINARY).with_context(|| format!("{BINARY} is not set"))?;
    let command = setting.cluster.command(binary).args(["start", "--service-account-name=default"]);
    command
        .args(["--namespace", &setting.namespace, "--provisioner-name", &setting.provisioner])
        .arg(format!("--health-port={}", free_port()?))
        .spawn(&setting.cluster.unique_name("local-path-provisioner"))
}

/// Holystone takes `earlier` over under a running pod, makes two volumes, holds one of them, and hands all back.
/// Returns the PV that was held, and the one that is still bound.
async fn holystone_interlude(
    setting: &Setting,
    config: &AgentConfig,
    class: &str,
    earlier: &Tenant,
) -> Result<[Value; 2]> {
    let pod = earlier.stay("echo secret >/data/file").await?;
    let (volume, started) =
        (earlier.volume().await?, pod.get().await?["status"]["containerStatuses"].take());
    let holystone = start_holystone(setting, config, &[]).await?;
    setting.until_state(&volume, "Bound").await?;
    let (left, stayed) =
        (setting.placed(class, json!({})).await?, setting.placed(class, json!({})).await?);
    let (kept, made) = (left.volume().await?, stayed.volume().await?);
    std::fs::write(setting.folder(&kept).join("file"), "secret")?;
    setting.hold(&left, &kept).await?;
    setting.until_state(&made, "Bound").await?;
    stop(holystone).await?;

    setting.run("handback --yes").await?;
    for (volume, policy) in [(&volume, "Delete"), (&made, "Delete"), (&kept, "Retain")] {
        let now = setting.pv(volume).get().await?;
        let metadata = &now["metadata"];
        ensure!(
            !is_labelled(&now) && metadata["annotations"][PROVISIONED_BY] == setting.provisioner,
            "{now}"
        );
        ensure!(metadata["finalizers"] == json!(["kubernetes.io/pv-protection"]), "{now}");
        ensure!(now["spec"]["persistentVolumeReclaimPolicy"] == policy, "{now}");
        assert!(setting.disk(volume).find().await?.is_none());
    }
    assert_eq!(pod.get().await?["status"]["containerStatuses"], started);
    assert_eq!(std::fs::read_to_string(setting.folder(&volume).join("file"))?, "secret\n");
    pod.delete().await?;
    Ok([kept, made])
}
