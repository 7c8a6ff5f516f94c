//! `holystone why`: follows an object's wait to its cause.
//!
//! [`gather`] reads a [`World`]. One plain function per kind turns that into a [`Finding`]; `status` uses them too.

pub mod claim;
pub mod disk;
mod finalizers;
mod finding;
mod gather;
mod node;
pub mod pending;
mod pod;
mod released;
mod render;
mod repairs;
pub mod set;
mod target;
#[cfg(test)]
pub mod tests;
pub mod volume;
mod world;

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use clap::CommandFactory;
use holystone_api::Object;
use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Claim, Pod, Volume};
use holystone_controllers::statefulset::StatefulSet;
use holystone_runtime::{Client, Query};
use serde::Serialize;

pub use self::finding::{Finding, Verdict, some_of};
pub use self::gather::Gatherer;
pub use self::render::render;
use self::target::{Sort, Target};
use self::world::Objects;
pub use self::world::World;
use crate::cluster::ClusterArgs;
use crate::exit::Exit;
use crate::output::{self, OutputArgs};
use crate::scope::NamespaceArgs;
use crate::terminal::{note, printable};
use crate::{Cli, kubectl};

#[derive(clap::Args)]
#[command(
    after_help = "Exit code: 0 fine, 3 needs a person, 4 goes on by itself or is kept on purpose."
)]
pub struct Args {
    /// pv/NAME, pvc/NAME, pod/NAME, sts/NAME or disk/NAME; a kind alone means all of that kind
    #[arg(value_name = "KIND/NAME", required = true)]
    objects: Vec<String>,
    #[command(flatten)]
    namespace: NamespaceArgs,
    /// Only objects with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    selector: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Serialize)]
struct Report<'a> {
    verdict: Verdict,
    items: &'a [Finding],
    warnings: &'a BTreeSet<String>,
}

pub async fn run(args: Args) -> Result<Exit> {
    let targets = target::parse(&args.objects).unwrap_or_else(|error| {
        let message = printable(&error.to_string()) + "\n";
        clap::Error::raw(clap::error::ErrorKind::InvalidValue, message)
            .with_cmd(&Cli::command())
            .exit()
    });
    let client = args.cluster.connect().await?;
    let namespace = args.namespace.or(client.default_namespace());
    let world = gather(&client, &targets, namespace).await?;
    let mut findings = Vec::new();
    for target in &targets {
        let namespace = if target.sort.is_namespaced() { namespace } else { "" };
        let selector = args.selector.as_deref();
        let search = Search { client: &client, world: &world, target, namespace, selector };
        findings.extend(search.explain().await?);
    }
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.verdict));
    let flags = args.cluster.flags();
    findings.iter_mut().for_each(|finding| finding.address(kubectl::own_name(), &flags));
    let verdict = findings.first().map_or(Verdict::Fine, |worst| worst.verdict);
    let report = Report { verdict, items: &findings, warnings: &world.gaps };
    output::print(&args.output.render(&report, |style| {
        if !world.gaps.is_empty() {
            note(&format!("warning: not everything was seen: {}", some_of(&world.gaps)));
        }
        if findings.is_empty() {
            note("No objects found.");
        }
        let texts = findings.iter().map(|finding| render(finding, style, world.now));
        Ok(texts.collect::<Vec<_>>().join("\n"))
    })?)?;
    Ok(verdict.exit())
}

async fn gather(client: &Client, targets: &[Target], namespace: &str) -> Result<World> {
    let required: Vec<_> = targets.iter().map(|target| target.sort.kind().name).collect();
    let mut gatherer = Gatherer::start(client, &required).await?;
    let world = &gatherer.world;
    let mut namespaces = BTreeSet::new();
    for target in targets {
        let volumes: Vec<&Volume> = match target.sort {
            Sort::Volume => world.volumes.all().filter(|pv| target.names(pv.name())).collect(),
            Sort::Disk => continue,
            _ => {
                namespaces.insert(namespace.to_owned());
                continue;
            }
        };
        let claims = volumes.into_iter().filter_map(Volume::claim);
        namespaces.extend(claims.map(|claim| claim.namespace.clone()));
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
        };
        let unmatched = findings.is_empty() && self.selector.is_none();
        let Some(name) = self.target.name.as_ref().filter(|_| unmatched) else {
            return Ok(findings);
        };
        let kind = self.target.sort.kind();
        let behind_volume = world.volumes.get("", name).and_then(|volume| world.disk_of(volume));
        match (self.target.sort, behind_volume) {
            (Sort::Disk, Some(disk)) => Ok(vec![disk::explain(world, disk)]),
            // Whoever asks for a deleted claim wants to know where its data is.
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
