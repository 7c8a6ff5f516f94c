//! The part of `holystone erase` that waits for the node's pods to let go of a volume.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use holystone_runtime::kubelet;

const POLL_PERIOD: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[group(id = "unused")]
#[command(next_help_heading = "On a Kubernetes node")]
pub struct Args {
    /// The kubelet's folder: wait until it shows no pod with the volume
    #[arg(long, value_name = "DIR", requires = "volume")]
    kubelet_dir: Option<PathBuf>,
    /// The PV's name
    #[arg(long, value_name = "NAME", requires = "kubelet_dir")]
    volume: Option<String>,
    /// The pod that this command runs in, which does not count
    #[arg(long, value_name = "UID", requires = "volume")]
    own_pod: Option<String>,
}

pub fn wait(args: &Args, proc: &Path) -> Result<()> {
    let Some((kubelet_dir, volume)) = args.kubelet_dir.as_ref().zip(args.volume.as_ref()) else {
        return Ok(());
    };
    let mut announced = Vec::new();
    loop {
        let mut users = kubelet::pods_using(kubelet_dir, proc, volume).with_context(|| {
            format!(
                "cannot tell from {kubelet_dir:?} and {proc:?} whether a pod still uses {volume}"
            )
        })?;
        users.retain(|user| Some(user) != args.own_pod.as_ref());
        if users.is_empty() {
            return Ok(());
        }
        if users != announced {
            eprintln!("Waiting for the pods with UIDs {users:?} to let go of {volume}.");
            announced = users;
        }
        std::thread::sleep(POLL_PERIOD);
    }
}
