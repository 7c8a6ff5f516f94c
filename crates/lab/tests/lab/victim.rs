//! The suite that this binary runs when the clean-up tests start it: one whose tests end badly.

use std::future::pending;
use std::time::Duration;

use anyhow::{Result, bail};
use holystone_lab::{Cluster, Filesystem, Group, MIB, Options, Suite};

use crate::workloads::run_on_volume;

pub const VARIABLE: &str = "LAB_TEST_VICTIM";
/// Precedes text by which something of the victim's can be recognised in /proc and /sys.
pub const TRACE: &str = "trace: ";
pub const WAITING: &str = "waiting for the end";

pub fn suite_if_asked() -> Option<Suite> {
    std::env::var_os(VARIABLE)?;
    let bare = Options::control_plane().without_controller_manager();
    let endings = Group::with_setup("endings", bare.clone(), announce)
        .timeout(Duration::from_secs(1))
        .test("fails", async |_| bail!("on purpose"))
        .test("panics", async |_| panic!("on purpose"))
        .test("hangs", async |_| pending().await)
        .test("passes", async |_| Ok(()));
    let idle = Group::with_setup("idle", bare.with_disks(), announce)
        .test_alone("waits", wait_with_a_disk);
    let busy = Group::with_setup("busy", Options::nodes(1), announce).test("waits", wait_with_pods);
    Some(Suite::new().group(endings).group(idle).group(busy))
}

async fn announce(cluster: Cluster) -> Result<Cluster> {
    println!("\n{TRACE}{}", cluster.state_dir().display());
    Ok(cluster)
}

async fn wait_with_a_disk(cluster: Cluster) -> Result<()> {
    cluster.disk(MIB).await?;
    let parent =
        cluster.command("sh").args(["-c", "sleep 3600 & echo forked; wait"]).spawn("parent")?;
    parent.wait_for_log("forked").await?;
    println!("{WAITING}");
    pending().await
}

async fn wait_with_pods(cluster: Cluster) -> Result<()> {
    let node = cluster.node("node-1")?;
    let (block, mounted) = (cluster.disk(MIB).await?, cluster.disk(16 * MIB).await?);
    node.link(&block, "/mnt/block").await?;
    mounted.format(Filesystem::Ext4).await?;
    node.mount(&mounted, "/mnt/mounted").await?;
    let pod = run_on_volume(&cluster, "Block", "/mnt/block", "true").await?;
    // The kubelet's own loop device is backed by a file named after the pod.
    println!("{TRACE}{}\n{WAITING}", pod["metadata"]["uid"].as_str().unwrap_or_default());
    pending().await
}
