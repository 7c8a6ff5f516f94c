//! `holystone preflight`

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use holystone_agent::StartError;
use holystone_agent::preflight::{self, Outcome, Report, Scope, Source};
use holystone_api::{Meta, Object, object};
use holystone_runtime::{Client, Query};
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::ClusterArgs;
use crate::output::{self, OutputArgs, Style};
use crate::terminal::printable;

const CONFIG_PATH: &str = "/etc/provisioner/config";

#[derive(clap::Args)]
#[command(
    after_help = "It changes nothing. By default it reads the ConfigMap that the provisioner's DaemonSet mounts."
)]
pub struct Args {
    /// Read the configuration from this folder
    #[arg(long, value_name = "DIR", conflicts_with = "configmap")]
    config_dir: Option<PathBuf>,
    /// Read the configuration from this ConfigMap
    #[arg(long, value_name = "NAMESPACE/NAME")]
    configmap: Option<String>,
    /// Look at this node alone
    #[arg(long, value_name = "NAME", env = "MY_NODE_NAME")]
    node: Option<String>,
    /// This runs on that node: look into its disks too, and read each free device to its end
    #[arg(long, requires = "node")]
    scan: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Clone, Deserialize)]
struct ConfigMap {
    metadata: Meta,
    #[serde(default)]
    data: BTreeMap<String, String>,
}
object!(ConfigMap, "v1", "ConfigMap", "configmaps");

#[derive(Clone, Deserialize)]
struct DaemonSet {
    metadata: Meta,
    spec: Value,
}
object!(DaemonSet, "apps/v1", "DaemonSet", "daemonsets");

pub async fn run(args: Args) -> Result<()> {
    let client = args.cluster.connect().await?;
    let source = match (args.config_dir, args.configmap) {
        (Some(folder), _) => Source::Folder(folder),
        (None, Some(key)) => read_config_map(&client, &key).await?,
        (None, None) => read_config_map(&client, &find_config_map(&client).await?).await?,
    };
    let scope = match args.node {
        Some(node) if args.scan => Scope::ThisNode(node),
        Some(node) => Scope::Node(node),
        None => Scope::Cluster,
    };
    let report = match preflight::run(&client, source, scope).await {
        Err(StartError::NoNode(node)) => bail!("there is no Node {node}"),
        report => report?,
    };
    output::print(&args.output.render(&report, |style| describe(&report, style))?)?;
    Ok(())
}

async fn read_config_map(client: &Client, key: &str) -> Result<Source> {
    let (namespace, name) = key.split_once('/').unwrap_or((client.default_namespace(), key));
    let found: Option<ConfigMap> = client.get(namespace, name).await?;
    let found = found.with_context(|| format!("there is no ConfigMap {namespace}/{name}"))?;
    Ok(Source::ConfigMap { name: found.key(), data: found.data })
}

async fn find_config_map(client: &Client) -> Result<String> {
    let sets: Vec<DaemonSet> = client.list(&Query::default()).await?;
    let found: BTreeSet<String> = sets.iter().filter_map(mounted_configuration).collect();
    match &Vec::from_iter(found)[..] {
        [only] => Ok(only.clone()),
        [] => bail!(
            "no DaemonSet mounts a ConfigMap at {CONFIG_PATH}; pass --configmap or --config-dir"
        ),
        several => bail!("pass one of these with --configmap: {}", several.join(", ")),
    }
}

fn mounted_configuration(set: &DaemonSet) -> Option<String> {
    let pod = &set.spec["template"]["spec"];
    let mut mounts =
        pod["containers"].as_array()?.iter().filter_map(|c| c["volumeMounts"].as_array()).flatten();
    let mount = mounts.find(|mount| {
        mount["mountPath"].as_str().map(|path| path.trim_end_matches('/')) == Some(CONFIG_PATH)
    })?;
    let volume =
        pod["volumes"].as_array()?.iter().find(|volume| volume["name"] == mount["name"])?;
    Some(holystone_api::key(&set.metadata.namespace, volume["configMap"]["name"].as_str()?))
}

fn describe(report: &Report, style: Style) -> Result<String> {
    let mut counts = BTreeMap::<Outcome, usize>::new();
    report.disks.iter().for_each(|disk| *counts.entry(disk.outcome).or_default() += 1);
    let rows = report.disks.iter().map(|disk| {
        let (volume, outcome) =
            (disk.volume.clone().unwrap_or_default(), format!("{:?}", disk.outcome));
        [disk.node.clone(), disk.path.clone(), volume, outcome, disk.detail.clone()]
    });
    let mut text = if counts.is_empty() {
        "No PV of the static provisioner was found.\n".to_owned()
    } else {
        let table =
            output::table(["NODE", "PATH", "VOLUME", "WOULD BE", "DETAIL"], 5, rows, style)?;
        let totals =
            counts.iter().map(|(outcome, count)| format!("{count} {outcome:?}").to_lowercase());
        format!("{table}\nIn all: {}.\n", Vec::from_iter(totals).join(", "))
    };
    if counts.contains_key(&Outcome::Checked) {
        text += "To learn how the checks would end, run this on a node with --node NAME --scan.\n";
    }
    text += "\nWhat would be different:\n";
    text +=
        "- a PV gets a label and a finalizer, and deleting it no longer puts its data on offer\n";
    text.extend(report.differences.iter().map(|note| format!("- {}\n", printable(note))));
    Ok(text)
}
