//! Reads a [`World`]. It only lists and gets, and goes on without what the user may not see.

use std::collections::BTreeSet;

use anyhow::Result;
use holystone_api::Object;
use holystone_api::disk::LocalDisk;
use holystone_api::names::MOVING;
use holystone_api::pool::DRIVER;
use holystone_runtime::pause::Switch;
use holystone_runtime::{Client, Error, Query, Reader};

use super::objects::Objects;
use super::services::Services;
use super::world::World;
use crate::errors::{is_forbidden, lacks_crds};

/// With more namespaces than this, one list of them all is cheaper.
const SEPARATE_LISTS: usize = 8;

pub struct Gatherer<'a> {
    lister: Lister<'a>,
    pub world: World,
}

impl<'a> Gatherer<'a> {
    /// Reads what belongs to no namespace.
    pub async fn start(client: &'a Client, required: &'a [&'a str]) -> Result<Self> {
        let mut world = World { now: client.clock.now(), ..World::default() };
        let (lister, all) = (Lister { reader: Reader::live(client), required }, Query::default());
        let (volumes, disks, nodes, classes, switch) = tokio::join!(
            lister.fill(&mut world.volumes, &all),
            lister.fill(&mut world.disks, &all),
            lister.fill(&mut world.nodes, &all),
            lister.fill(&mut world.classes, &all),
            Switch::read(lister.reader),
        );
        world.gaps.extend([volumes?, disks?, nodes?, classes?].into_iter().flatten());
        // A user who may not list pools misses nothing in a cluster that has none.
        if world.classes.all().any(|class| class.provisioner == DRIVER)
            || world.disks.all().any(LocalDisk::is_in_pool)
        {
            let (pools, classes) = tokio::join!(
                lister.fill(&mut world.pools, &all),
                lister.fill(&mut world.pool_classes, &all)
            );
            world.gaps.extend([pools?, classes?].into_iter().flatten());
        }
        // A cluster without that CRD has no moves, and a user who may not list them misses none while no PV is marked.
        match lister.fill(&mut world.moves, &all).await {
            Err(error) if error.is_not_found() => world.moves.mark_complete(""),
            gap => {
                let has_any =
                    world.volumes.all().any(|it| it.metadata.annotation(MOVING).is_some());
                world.gaps.extend(gap?.filter(|_| has_any));
            }
        }
        match switch {
            Ok(switch) => {
                world.paused = switch.reason().map(String::from);
                world.lacks_crds = !switch.has_crds();
            }
            Err(error) if is_forbidden(&error) => {
                world.gaps.insert("no permission to see whether destruction is paused".into());
            }
            Err(error) => return Err(error.into()),
        }
        Ok(Self { lister, world })
    }

    pub async fn read_services(&mut self, client: &Client) {
        match Services::read(client).await {
            Ok(services) => self.world.services = Some(services),
            Err(error) if crate::errors::is_forbidden(&error) => {}
            Err(error) => {
                self.world.gaps.insert(format!("whether Holystone runs is not known: {error}"));
            }
        }
    }

    pub async fn read_claims_and_sets(&mut self, namespaces: &BTreeSet<String>) -> Result<()> {
        let (lister, world) = (self.lister, &mut self.world);
        for query in queries(namespaces) {
            let (claims, sets) = tokio::join!(
                lister.fill(&mut world.claims, &query),
                lister.fill(&mut world.sets, &query)
            );
            world.gaps.extend([claims?, sets?].into_iter().flatten());
        }
        Ok(())
    }

    /// Pods and events are by far the most data, so they are read only where they are needed.
    pub async fn read_details(&mut self, namespaces: &BTreeSet<String>) -> Result<()> {
        let (lister, world) = (self.lister, &mut self.world);
        let warnings = |query: &Query, more: &str| Query {
            fields: format!("type=Warning{more}"),
            ..query.clone()
        };
        for query in queries(namespaces) {
            let events = warnings(&query, "");
            let (pods, events) = tokio::join!(
                lister.fill(&mut world.pods, &query),
                lister.fill(&mut world.warnings, &events)
            );
            world.gaps.extend([pods?, events?].into_iter().flatten());
            if world.claims.within(&query.namespace).any(|claim| claim.status.phase == "Pending") {
                world.gaps.extend(lister.fill(&mut world.selectors, &query).await?);
            }
        }
        if world.volumes.all().any(|volume| volume.release().is_some()) {
            let query =
                warnings(&Query::namespace("default"), ",involvedObject.kind=PersistentVolume");
            world.gaps.extend(lister.fill(&mut world.warnings, &query).await?);
        }
        Ok(())
    }
}

fn queries(namespaces: &BTreeSet<String>) -> Vec<Query> {
    if namespaces.len() > SEPARATE_LISTS || namespaces.contains("") {
        return vec![Query::default()];
    }
    namespaces.iter().map(|namespace| Query::namespace(namespace)).collect()
}

#[derive(Clone, Copy)]
struct Lister<'a> {
    reader: Reader<'a>,
    /// The kinds that the answer cannot do without.
    required: &'a [&'a str],
}

impl Lister<'_> {
    /// Returns why some objects remain unknown, if they do.
    async fn fill<T: Object>(
        &self,
        objects: &mut Objects<T>,
        query: &Query,
    ) -> Result<Option<String>, Error> {
        let gap = match self.reader.list_known(query).await {
            Ok(listing) => {
                objects.add(listing.objects);
                listing.unknown.first().map(Error::to_string)
            }
            Err(error) if self.required.contains(&T::KIND.name) => return Err(error),
            Err(error) if lacks_crds(&error) => None,
            Err(error) if is_forbidden(&error) => {
                Some(format!("no permission to list {}", T::KIND.plural))
            }
            Err(error) => return Err(error),
        };
        if gap.is_none() {
            objects.mark_complete(&query.namespace);
        }
        Ok(gap)
    }
}
