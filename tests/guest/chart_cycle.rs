//! The chart on a guest that is a node: cgroup v2, the systemd driver, NVMe and NFS.

use anyhow::{Context, Result, ensure};
use holystone_api::names::RECLAIM;
use holystone_lab::{
    Bus, Cluster, GUEST_DEADLINE, Group, Guest, GuestOptions, Image, MIB, Options,
    eventually_within,
};
use serde_json::{Value, json};

use crate::common::{Handle, Objects, binary, manifests, text};
use crate::{chart, chart_pools, holds_secret};

const CLASS: &str = "nvme";

#[derive(Clone)]
pub struct Installed {
    pub cluster: Cluster,
    pub guest: Guest,
}

/// A node that is slow or rebooting is not to be given up.
pub fn with_a_slow_node(options: Options) -> Options {
    options
        .with_guests()
        .scheduler(true)
        .controller_manager_flag("--controllers=*,-taint-eviction-controller")
        .controller_manager_flag("--node-monitor-grace-period=1h")
}

pub fn group() -> Group<Installed> {
    let options = with_a_slow_node(Options::control_plane());
    Group::with_setup("chart", options, install)
        .timeout(3 * GUEST_DEADLINE)
        .concurrency(1)
        .test_on_demand("an_nfs_volume_is_recycled", an_nfs_volume_is_recycled)
        .test_on_demand(
            "an_nvme_disk_goes_round_across_a_reboot",
            an_nvme_disk_goes_round_across_a_reboot,
        )
        .test_on_demand(
            "pools_volumes_grow_and_outlast_a_reboot",
            chart_pools::volumes_grow_and_outlast_a_reboot,
        )
        .test_on_demand(
            "a_volume_moves_into_encryption_and_out_again",
            chart_pools::a_volume_moves_into_encryption_and_out_again,
        )
}

async fn install(cluster: Cluster) -> Result<Installed> {
    cluster.load_image(Image::shipped(binary())).await?;
    let guest = cluster.add_guest(GuestOptions::named("guest").with_kubelet()).await?;
    guest.sh("mkdir /mnt/nvme").await?;
    let class = json!({ "name": CLASS, "hostDir": "/mnt/nvme", "storageClass": true });
    let controller = json!({ "controllers": ["reclaim", "recovery", "growth", "unstick", "move"] });
    let values =
        json!({ "classes": [class], "pools": chart_pools::pools(), "controller": controller });
    chart::install(&cluster, &values).await?;
    Ok(Installed { cluster, guest })
}

/// [`Handle::until`] with a guest's deadline.
async fn until(object: &Handle, what: &str, condition: impl Fn(&Value) -> bool) -> Result<Value> {
    eventually_within(GUEST_DEADLINE, &format!("{object} {what}"), async || {
        let found = object.get().await?;
        ensure!(condition(&found), "{}", found["status"]);
        Ok(found)
    })
    .await
}

impl Installed {
    /// Runs a script on the claim to its successful end, and removes its pod.
    async fn run_on(&self, claim: &Handle, script: &str) -> Result<()> {
        let name = self.cluster.unique_name("tenant");
        let pod = manifests::pod(&claim.namespace, &name, &claim.name, script);
        let pod = self.cluster.create(pod).await?;
        let has_ended =
            |pod: &Value| matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed");
        let ended = until(&pod, "to end", has_ended).await?;
        ensure!(ended["status"]["phase"] == "Succeeded", "{script}: {}", ended["status"]);
        pod.delete().await
    }

    /// Waits until the claim's data is on record as erased, and its PV is Available.
    async fn release(&self, claim: &Handle) -> Result<Value> {
        let bound = claim.get().await?;
        claim.delete().await?;
        let erasure = async || {
            let mut records = self.cluster.list("ErasureRecord", "").await?;
            records.retain(|record| record["spec"]["claim"]["uid"] == bound["metadata"]["uid"]);
            let erased = records.iter().find(|record| record["spec"]["outcome"] == "Erased");
            Ok(erased.with_context(|| format!("{records:?}"))?["spec"].clone())
        };
        let record = eventually_within(GUEST_DEADLINE, "the erasure", erasure).await?;
        let volume =
            self.cluster.object("PersistentVolume", "", text(&bound["spec"]["volumeName"]));
        until(&volume, "to be Available", |volume| volume["status"]["phase"] == "Available")
            .await?;
        Ok(record)
    }
}

async fn an_nvme_disk_goes_round_across_a_reboot(installed: Installed) -> Result<()> {
    let Installed { cluster, guest } = &installed;
    let disk = guest.disk(Bus::Nvme, 64 * MIB).await?;
    guest.sh(&format!("ln -s {} /mnt/nvme/a", disk.device())).await?;
    let claim = cluster.create(manifests::claim("default", "first", CLASS)).await?;
    installed.run_on(&claim, r#"echo "the last tenant's secret" >/data/file; sync"#).await?;

    guest.reboot().await?;
    installed.run_on(&claim, "grep -q secret /data/file").await?;
    ensure!(holds_secret(&disk)?);
    let record = installed.release(&claim).await?;
    ensure!(!holds_secret(&disk)? && text(&record["identity"]).starts_with("wwid:"), "{record}");
    let mut disks = cluster.list("LocalDisk", "").await?;
    disks.retain(|disk| disk["spec"]["storageClass"] == CLASS);
    ensure!(disks.len() == 1, "{disks:?}");

    let next = cluster.create(manifests::claim("default", "next", CLASS)).await?;
    installed.run_on(&next, "test ! -e /data/file").await
}

async fn an_nfs_volume_is_recycled(installed: Installed) -> Result<()> {
    let Installed { cluster, guest } = &installed;
    let export = "mkdir /srv/share; systemctl start nfs-server
        exportfs -o rw,no_root_squash,no_subtree_check 127.0.0.1:/srv/share";
    guest.sh(export).await?;
    let mut volume = manifests::local_volume("share", "share", "", "");
    volume["metadata"]["annotations"] = json!({ RECLAIM: "Recycle" });
    volume["spec"]["local"].take();
    volume["spec"]["nodeAffinity"].take();
    volume["spec"]["nfs"] = json!({ "server": "127.0.0.1", "path": "/srv/share" });
    cluster.create(volume).await?.until_phase("Available").await?;

    let claim = cluster.create(manifests::claim("default", "share", "share")).await?;
    installed.run_on(&claim, "mkdir /data/folder; echo secret >/data/folder/file").await?;
    assert_eq!(guest.sh("ls -A /srv/share").await?, "folder\n");
    let record = installed.release(&claim).await?;
    ensure!(record["files"] == 2, "{record}");
    assert_eq!(guest.sh("ls -A /srv/share").await?, "");
    Ok(())
}
