//! `holystone why`: follows an object's wait to its cause.
//!
//! [`gather`] reads a [`World`]. One plain function per kind turns that into a [`Finding`]; `status` uses them too.

pub(crate) mod claim;
mod code;
pub(crate) mod disk;
mod finalizers;
mod finding;
mod gather;
mod local_path;
pub(crate) mod moves;
mod node;
mod objects;
pub(crate) mod pending;
pub(crate) mod pod;
pub(crate) mod pool;
mod released;
mod repairs;
pub(crate) mod services;
pub(crate) mod set;
mod supply;
mod target;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod volume;
mod world;

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use holystone_api::Object;
use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Claim, Node, Pod, Volume};
use holystone_controllers::statefulset::StatefulSet;
use holystone_runtime::{Client, Query};
use jiff::Timestamp;
use serde::Serialize;

pub use self::code::Code;
pub(crate) use self::finding::kubectl;
pub use self::finding::{Finding, Named, Verdict};
pub(crate) use self::gather::Gatherer;
use self::objects::Objects;
pub use self::target::{Sort, Target, parse};
pub(crate) use self::world::{PATIENCE, World};
use crate::text::some_of;

#[derive(Serialize)]
pub struct Report {
    /// The worst of the items'.
    pub verdict: Verdict,
    /// The worst first.
    pub items: Vec<Finding>,
    pub warnings: BTreeSet<String>,
    #[serde(skip)]
    pub read_at: Timestamp,
}

/// The empty namespace stands for all of them.
pub async fn explain(
    client: &Client,
    targets: &[Target],
    namespace: &str,
    selector: Option<&str>,
) -> Result<Report> {
    let world = gather(client, targets, namespace).await?;
    let mut items = Vec::new();
    for target in targets {
        let namespace = if target.sort.is_namespaced() { namespace } else { "" };
        let search = Search { client, world: &world, target, namespace, selector };
        items.extend(search.explain().await?);
    }
    items.sort_by_key(|finding| std::cmp::Reverse(finding.verdict));
    let verdict = items.first().map_or(Verdict::Fine, |worst| worst.verdict);
    Ok(Report { verdict, items, warnings: world.gaps, read_at: world.now })
}

async fn gather(client: &Client, targets: &[Target], namespace: &str) -> Result<World> {
    let required: Vec<_> = targets.iter().map(|target| target.sort.kind().name).collect();
    let mut gatherer = Gatherer::start(client, &required).await?;
    let world = &gatherer.world;
    let mut namespaces = BTreeSet::new();
    for target in targets {
        let volumes: Vec<&Volume> = match target.sort {
            Sort::Volume => world.volumes.all().filter(|pv| target.names(pv.name())).collect(),
            Sort::Node => {
                let is_on_it =
                    |pv: &&Volume| world.node_name(pv).is_some_and(|node| target.names(&node));
                world.volumes.all().filter(is_on_it).collect()
            }
            Sort::Disk | Sort::Move => continue,
            _ => {
                namespaces.insert(namespace.to_owned());
                continue;
            }
        };
        let claims = volumes.into_iter().filter_map(Volume::claim);
        namespaces.extend(claims.map(|claim| claim.namespace.clone()));
    }
    if targets.iter().any(|target| target.sort == Sort::Node) {
        gatherer.read_services(client).await;
    }
    gatherer.read_claims_and_sets(&namespaces).await?;
    gatherer.read_details(&namespaces).await?;
    Ok(gatherer.world)
}

struct Search<'a> {
    client: &'a Client,
    world: &'a World,
    target: &'a Target,
    namespace: &'a str,
    selector: Option<&'a str>,
}

impl Search<'_> {
    async fn explain(&self) -> Result<Vec<Finding>> {
        let (world, namespace) = (self.world, self.namespace);
        let findings = match self.target.sort {
            Sort::Volume => self.among::<Volume>(&world.volumes, volume::explain).await?,
            Sort::Claim => self.among::<Claim>(&world.claims, claim::explain).await?,
            Sort::Pod => self.among::<Pod>(&world.pods, pod::explain).await?,
            Sort::Set => self.among::<StatefulSet>(&world.sets, set::explain).await?,
            Sort::Disk => self.among::<LocalDisk>(&world.disks, disk::explain).await?,
            Sort::Move => self.among(&world.moves, moves::explain).await?,
            Sort::Node => {
                self.among::<Node>(&world.nodes, |world, it| node::explain(world, it.name()))
                    .await?
            }
        };
        let unmatched = findings.is_empty() && self.selector.is_none();
        let Some(name) = self.target.name.as_ref().filter(|_| unmatched) else {
            return Ok(findings);
        };
        let kind = self.target.sort.kind();
        let behind_volume = world.volumes.get("", name).and_then(|volume| world.disk_of(volume));
        match (self.target.sort, behind_volume) {
            (Sort::Disk, Some(disk)) => Ok(vec![disk::explain(world, disk)]),
            (Sort::Node, _) if !node::storage_on(world, name).is_empty() => {
                Ok(vec![node::explain(world, name)])
            }
            // For a deleted claim, show the volumes that still hold its data.
            (Sort::Claim, _) if !claim::left_behind(world, namespace, name).is_empty() => {
                Ok(vec![claim::explain_named(world, namespace, name)])
            }
            _ if namespace.is_empty() => bail!("found no {} {name}", kind.name),
            _ => bail!(
                "found no {} {name} in namespace {namespace}; name another with -n, or try all with -A",
                kind.name
            ),
        }
    }

    async fn among<T: Object>(
        &self,
        objects: &Objects<T>,
        explain: fn(&World, &T) -> Finding,
    ) -> Result<Vec<Finding>> {
        let mut chosen: Vec<_> = objects.within(self.namespace).collect();
        chosen.retain(|object| self.target.names(object.name()));
        if chosen.is_empty() && !objects.is_complete(self.namespace) {
            bail!("{}", some_of(&self.world.gaps));
        }
        if let Some(selector) = self.selector {
            let query = Query { labels: selector.to_owned(), ..Query::namespace(self.namespace) };
            let selected = self.client.list::<T>(&query).await?;
            let selected: BTreeSet<_> = selected.iter().map(Object::key).collect();
            chosen.retain(|object| selected.contains(&object.key()));
        }
        Ok(chosen.into_iter().map(|object| explain(self.world, object)).collect())
    }
}
