//! What a switch-over from the static provisioner would do. Nothing here writes, to the cluster or to a disk.

mod devices;
mod differences;
mod forecast;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use holystone_api::kubernetes::{Class, Node, Volume};
use holystone_erase::Control;
use holystone_runtime::{Client, Query};
use jiff::Timestamp;
use serde::Serialize;

use crate::StartError;
use crate::config::{Config, Files};
use crate::host::probe::Prober;
use crate::host::scan::{Entry, Scan};
use crate::job::Job;

/// Where the static provisioner's configuration is.
pub enum Source {
    Folder(PathBuf),
    ConfigMap { name: String, data: BTreeMap<String, String> },
}

pub enum Scope {
    Cluster,
    Node(String),
    /// This process runs on the node and sees its disks.
    ThisNode(String),
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub disks: Vec<Forecast>,
    pub differences: BTreeSet<String>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Forecast {
    pub node: String,
    pub path: String,
    pub volume: Option<String>,
    pub outcome: Outcome,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Outcome {
    /// Taken over as it is.
    Adopted,
    /// Reserved, then offered or quarantined; only a look at the disk tells which.
    Checked,
    Offered,
    Quarantined,
    Erased,
    /// Taken over, and then waits for an admin.
    Blocked,
    /// Not taken over.
    Ignored,
}

struct View {
    config: Config,
    nodes: BTreeMap<String, Node>,
    classes: Vec<Class>,
    volumes: Vec<Volume>,
    jobs: Vec<Job>,
    only_node: Option<String>,
    /// The disks of `only_node`, if they can be seen from here.
    scan: Option<Scan>,
}

pub async fn run(client: &Client, source: Source, scope: Scope) -> Result<Report, StartError> {
    let files = match source {
        Source::Folder(folder) => Files::read(&folder)?,
        Source::ConfigMap { name, data } => Files(
            data.into_iter()
                .map(|(key, text)| (Path::new(&name).join(key), text.into_bytes()))
                .collect(),
        ),
    };
    let (config, pools, warnings) = Config::parse_with_pools(&files)?;
    let (all, cleanups) = (Query::default(), Query { labels: "pvuuid".into(), ..Query::default() });
    let (nodes, classes, volumes, jobs) = tokio::try_join!(
        client.list::<Node>(&all),
        client.list(&all),
        client.list(&all),
        client.list(&cleanups)
    )?;
    let nodes: BTreeMap<_, _> =
        nodes.into_iter().map(|node| (node.metadata.name.clone(), node)).collect();
    let (only_node, scan) = match scope {
        Scope::Cluster => (None, None),
        Scope::Node(node) | Scope::ThisNode(node) if !nodes.contains_key(&node) => {
            return Err(StartError::NoNode(node));
        }
        Scope::Node(node) => (Some(node), None),
        Scope::ThisNode(node) => (Some(node), Some(Scan::of(&config, &Prober::default()).await)),
    };
    let view = View { config, nodes, classes, volumes, jobs, only_node, scan };
    let (devices, errors) = devices::list(client, &view, &pools).await?;
    let differences = warnings.into_iter().chain(differences::list(&view)).chain(errors).collect();
    let disks = forecast::list(&view, Timestamp::now(), &is_clean).into_iter().chain(devices);
    Ok(Report { disks: disks.collect(), differences })
}

fn is_clean(entry: &Entry) -> Result<bool, String> {
    let control = Control::new(holystone_erase::Bandwidth::new(0));
    holystone_erase::is_clean(Path::new(&entry.agent_path), Some(&entry.identity.id), &control)
        .map_err(|error| error.to_string())
}
