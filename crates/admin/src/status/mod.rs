//! `holystone status`: what is where, and what needs an admin.

mod claims;
mod inventory;
mod report;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use holystone_api::Object;
use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Node, Volume};
use holystone_runtime::{Client, Query};

pub use self::inventory::{Entry, Erasure, Use};
use self::report::Filter;
pub use self::report::{Amount, Capacity, Pool, Report, Unattended};
pub use self::settings::ClassSummary;
use crate::why::{Gatherer, World};

/// What to report on. The default is everything.
#[derive(Default)]
pub struct Selection {
    pub namespace: String,
    pub class: Option<String>,
    pub node: Option<String>,
    pub node_labels: Option<String>,
}

pub async fn read(client: &Client, selection: &Selection) -> Result<Report> {
    let required = [Volume::KIND.name, LocalDisk::KIND.name];
    let mut gatherer = Gatherer::start(client, &required).await?;
    let mut nodes = selection.node.clone().map(|node| BTreeSet::from([node]));
    if let Some(labels) = selection.node_labels.clone() {
        let selected = client.list::<Node>(&Query { labels, ..Query::default() }).await?;
        nodes = Some(selected.into_iter().map(|node| node.metadata.name).collect());
    }
    let namespace = selection.namespace.clone();
    gatherer.read_claims_and_sets(&BTreeSet::from([namespace.clone()])).await?;
    let filter = Filter { namespace, class: selection.class.clone(), nodes };
    let mut troubled = filter.troubled_namespaces(&gatherer.world);
    troubled.extend(claims::with_claimless_pods(client, &gatherer.world, &filter.namespace).await?);
    gatherer.read_details(&troubled).await?;
    gatherer.read_services(client).await;
    let report = report::compile(&gatherer.world, &filter);
    if report.volumes.is_empty() {
        check_names(selection, &gatherer.world)?;
    }
    Ok(report)
}

/// A mistyped name must not give an empty, healthy report.
fn check_names(selection: &Selection, world: &World) -> Result<()> {
    let (classes, nodes) = (&world.classes, &world.nodes);
    if let Some(class) = selection.class.as_ref()
        && classes.is_complete("")
    {
        ensure!(classes.get("", class).is_some(), "there is no StorageClass {class}");
    }
    if let Some(node) = selection.node.as_ref()
        && nodes.is_complete("")
    {
        ensure!(nodes.get("", node).is_some(), "there is no node {node}");
    }
    Ok(())
}
