//! `holystone agent`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use holystone_agent::{Options, Settings};
use holystone_runtime::{ClientOptions, Health, server, shutdown};

use crate::cluster::ClusterArgs;
use crate::logging::LogArgs;
use crate::moment::period;

#[derive(clap::Args)]
#[command(
    after_help = "Flags can also be written as Go does, with one dash. klog's flags are accepted and ignored, but for -v."
)]
pub struct Args {
    /// The node that the agent runs on
    #[arg(long, value_name = "NAME", env = "MY_NODE_NAME", value_parser = NonEmptyStringValueParser::new())]
    node_name: String,
    /// Where cleanup Jobs run
    #[arg(long, env = "MY_NAMESPACE", default_value = "default")]
    namespace: String,
    /// The image of cleanup Jobs, which must have holystone on its PATH
    #[arg(
        long,
        value_name = "IMAGE",
        env = "JOB_CONTAINER_IMAGE",
        default_value = "",
        hide_default_value = true
    )]
    job_image: String,
    /// The configuration folder: a file per key
    #[arg(long, value_name = "DIR", default_value = "/etc/provisioner/config")]
    config_dir: PathBuf,
    /// The kubelet's folder, at the same path as on the node. It shows whether a pod still has a volume
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet")]
    kubelet_dir: PathBuf,
    /// The node's /proc. It shows whether a pod that has lost its volumes still runs
    #[arg(long, value_name = "DIR", default_value = "/proc")]
    node_proc: PathBuf,
    /// A folder on the node for what the agent last saw of each disk, by which it notices a restore of etcd, and for its signing key
    #[arg(long, value_name = "DIR", default_value = "/var/lib/holystone")]
    state_dir: PathBuf,
    /// The age at which the key that signs this node's records is replaced
    #[arg(long, value_name = "DURATION", default_value = "2160h", value_parser = period)]
    rotate_key_after: Duration,
    /// Tells this installation's disks from another's on the same node [default: the DaemonSet and --config-dir]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    installation: Option<String>,
    /// A base folder of local-path-provisioner, at the same path as on the node; it can be given several times
    #[arg(long, value_name = "DIR", value_parser = base_folder)]
    local_path_dir: Vec<PathBuf>,
    /// Take part in moves, and listen at this address while a volume leaves this node
    #[arg(long, value_name = "IP")]
    move_address: Option<std::net::IpAddr>,
    /// Where metrics and probes are served; empty turns them off
    #[arg(long, value_name = "ADDR", default_value = ":8080")]
    listen_address: String,
    /// The path of the metrics
    #[arg(long, value_name = "PATH", default_value = "/metrics")]
    metrics_path: String,
    /// The time between scans for changes that raise no event, such as a disk that grew
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = period)]
    discovery_period: Duration,
    /// The time between looks at the configuration folder
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = period)]
    config_sync_period: Duration,
    /// Log what would be done, and neither write nor erase
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    log: LogArgs,
}

fn base_folder(text: &str) -> Result<PathBuf> {
    let folder = PathBuf::from(text);
    let is_plain = folder.is_absolute() && folder.iter().all(|name| name != "..");
    anyhow::ensure!(
        is_plain && folder.parent().is_some(),
        "it must be an absolute path other than /, with no .."
    );
    Ok(folder)
}

pub async fn run(args: Args) -> Result<()> {
    args.log.start();
    let stop = shutdown::requested()?;
    let client = args
        .cluster
        .connect_with(ClientOptions { dry_run: args.dry_run, ..args.cluster.options() })
        .await?;
    let health = Health::default();
    server::start(&args.listen_address, &args.metrics_path, client.metrics(), &health).await?;
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let settings = Settings {
        node_name: args.node_name,
        namespace: if args.namespace.is_empty() { "default".into() } else { args.namespace },
        job_image: args.job_image,
        // A pod's host name is its own name, unless it shares the node's network.
        pod_name: variable("MY_POD_NAME").or_else(|| variable("HOSTNAME")),
        config_dir: args.config_dir,
        kubelet_dir: args.kubelet_dir,
        node_proc: args.node_proc,
        discovery_period: args.discovery_period,
        config_sync_period: args.config_sync_period,
    };
    let mut options = Options::default();
    (options.state_dir, options.installation) = (Some(args.state_dir), args.installation);
    options.rotate_key_after = Some(args.rotate_key_after);
    options.move_address = args.move_address;
    options.local_path_dirs = args.local_path_dir;
    Ok(holystone_agent::run_with(settings, options, client, health, stop).await?)
}
