//! `holystone drain`: moves every local volume off a node, and says whether the machine can leave.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use holystone_api::disk::{Contents, LocalDisk, State};
use holystone_api::kubernetes::{Node, Phase, Pod, Volume};
use holystone_api::moves::{MoveSpec, VolumeMove};
use holystone_api::{Object, Write, names};
use holystone_controllers::moves::is_local;
use holystone_controllers::rebind::belonging_with;
use holystone_runtime::{Client, Query};
use serde_json::json;

use crate::disk::cordoning;
use crate::text::{count, describe_fate};
use crate::why::{Gatherer, Verdict, World, disk};
use crate::{Person, moves};

const POLL: Duration = Duration::from_secs(1);

pub struct Drain {
    node: String,
    /// One for the claims of each pod.
    moves: Vec<MoveSpec>,
    /// What it would do, a line each.
    pub preview: Vec<String>,
}

async fn read_world(client: &Client) -> Result<World> {
    let world =
        Gatherer::start(client, &[Volume::KIND.name, LocalDisk::KIND.name, Node::KIND.name])
            .await?
            .world;
    // What cannot be read may be on the node.
    anyhow::ensure!(
        world.volumes.is_complete("") && world.disks.is_complete(""),
        "{}",
        crate::text::some_of(&world.gaps)
    );
    Ok(world)
}

fn volumes_on<'a>(world: &'a World, node: &'a str) -> impl Iterator<Item = &'a Volume> {
    world
        .volumes
        .all()
        .filter(move |it| is_local(it) && world.node_name(it).is_some_and(|name| name == node))
}

impl Drain {
    /// `like` has the options of each move.
    pub async fn read(client: &Client, node: &str, like: &MoveSpec) -> Result<Self> {
        let world = read_world(client).await?;
        world.nodes.get("", node).with_context(|| format!("there is no node {node}"))?;
        // Or two replicas could be down at once.
        anyhow::ensure!(
            world.moves.is_complete(""),
            "the VolumeMoves cannot all be read, so a move from {node} may be under way"
        );
        if let Some(other) = world
            .moves
            .all()
            .find(|it| it.status.source_node == node && !it.status.stage.has_ended())
        {
            anyhow::bail!(
                "a move from {node} is under way; run this again when it has ended and its pods are Ready; see: holystone why move/{}",
                other.name()
            );
        }
        let mut claims = BTreeMap::<_, BTreeSet<_>>::new();
        for volume in volumes_on(&world, node).filter(|it| it.status.phase == Phase::Bound) {
            if let Some(claim) = volume.claim() {
                claims.entry(&claim.namespace).or_default().insert(claim.name.as_str());
            }
        }
        let mut drain = Self {
            node: node.to_owned(),
            moves: Vec::new(),
            preview: vec![format!("Node {node} and its disks are cordoned.")],
        };
        for (namespace, mut left) in claims {
            let pods: Vec<Pod> = client.list(&Query::namespace(namespace)).await?;
            while let Some(first) = left.first() {
                let together =
                    belonging_with(first, &pods).into_iter().filter(|name| left.contains(name));
                let spec = MoveSpec {
                    namespace: namespace.clone(),
                    claims: together.map(String::from).collect(),
                    ..like.clone()
                };
                left.retain(|name| spec.claims.iter().all(|it| it != name));
                match moves::preview_in(client, &world, &spec).await {
                    Ok(lines) => {
                        drain.preview.extend(lines);
                        drain.moves.push(spec);
                    }
                    Err(cause) => drain.preview.push(format!(
                        "{} of {namespace} stays: {cause:#}",
                        spec.claims.join(", ")
                    )),
                }
            }
        }
        Ok(drain)
    }

    /// One move at a time, and the next only when the last one's pods are as ready as they were. It stops at a failure.
    pub async fn carry_out(
        &self,
        client: &Client,
        person: &dyn Person,
        show: &dyn Fn(&VolumeMove),
    ) -> Result<()> {
        let node: Node = client.get("", &self.node).await?.context("the node is gone")?;
        client
            .write(
                &Write::patch(&node, json!({ "spec": { "unschedulable": true } })).at_any_version(),
            )
            .await?;
        // The scheduler asks no pool of a cordoned node for space.
        for disk in
            self.disks(client).await?.iter().filter(|it| !it.is_in_pool() && !it.is_local_path())
        {
            client.write(&cordoning(disk, true)).await?;
        }
        for spec in &self.moves {
            let ready_before = ready_users(client, spec).await?;
            let done = moves::follow(client, &moves::start(client, spec).await?, show).await.with_context(|| {
                format!("the drain has stopped, and a pod that was evicted can come back only after: kubectl uncordon {}", self.node)
            })?;
            person.tell(&format!(
                "Moved {} of {} to {}.",
                spec.claims.join(", "),
                spec.namespace,
                done.status.target_node
            ))?;
            if ready_users(client, spec).await? < ready_before {
                person.warn("Waiting for its pods to be Ready.");
            }
            while ready_users(client, spec).await? < ready_before {
                client.clock.sleep(POLL).await;
            }
        }
        Ok(())
    }

    async fn disks(&self, client: &Client) -> Result<Vec<LocalDisk>> {
        let own = Query::default().with_label(names::NODE, &names::label_value(&self.node));
        Ok(client.list_matching(&own, |disk: &LocalDisk| disk.spec.node == self.node).await?)
    }

    /// Returns the world once no erasure on the node goes on by itself any more.
    async fn await_erasures(&self, client: &Client, person: &dyn Person) -> Result<World> {
        let mut has_told = false;
        loop {
            let world = read_world(client).await?;
            let is_busy = |it: &LocalDisk| {
                it.spec.node == self.node
                    && disk::explain(&world, it).verdict == Verdict::Waiting
                    && !is_kept(it)
            };
            if !world.disks.all().any(is_busy) {
                return Ok(world);
            }
            if !has_told {
                person.warn("Waiting for the old volumes to be erased.");
                has_told = true;
            }
            client.clock.sleep(POLL).await;
        }
    }

    /// Waits for the erasures that are under way, and tells what is left. `Fine` means that no data is.
    pub async fn conclude(&self, client: &Client, person: &dyn Person) -> Result<Verdict> {
        let world = self.await_erasures(client, person).await?;
        let (mut verdict, mut clean) = (Verdict::Fine, 0);
        for disk in world.disks.all().filter(|it| it.spec.node == self.node) {
            if is_clean(&world, disk) {
                clean += 1;
                continue;
            }
            let (disks_verdict, why) = why_data_is_left(&world, disk);
            verdict = verdict.max(disks_verdict);
            let claim =
                disk.status.claim.as_ref().map(|claim| format!(" of claim {}", claim.key()));
            person.tell(&format!("{}{}: {why}", disk.spec.path, claim.unwrap_or_default()))?;
        }
        for volume in volumes_on(&world, &self.node)
            .filter(|it| world.disk_of(it).is_none() && it.claim().is_some())
        {
            verdict = Verdict::NeedsPerson;
            person.tell(&format!(
                "{} has data, and no agent of Holystone looks after it.",
                volume.name()
            ))?;
        }
        let (node, clean) = (&self.node, count(clean, "clean disk"));
        person.tell(&match verdict {
            Verdict::Fine => format!(
                "{node} can leave: no claim's data is on it, and it has {clean}. \
                 `holystone records --node {node}` shows what was erased."
            ),
            _ => format!("{node} cannot leave yet: the data above is still on it. It has {clean}."),
        })?;
        Ok(verdict)
    }
}

fn is_kept(disk: &LocalDisk) -> bool {
    matches!(disk.status.state, State::Held | State::Retained)
}

fn is_clean(world: &World, disk: &LocalDisk) -> bool {
    let is_claimed = world.volume_of(disk).is_some_and(|it| it.claim().is_some());
    match disk.status.contents {
        // Its PV can still be on its way out.
        Contents::Clean => true,
        Contents::Offered => !is_claimed,
        // A cordon makes a clean disk doubted, only so that it is checked before its next offer.
        Contents::Doubted => disk.status.state == State::Cordoned && !is_claimed,
        _ => false,
    }
}

fn why_data_is_left(world: &World, disk: &LocalDisk) -> (Verdict, String) {
    if is_kept(disk)
        && let Some(volume) = world.volume_of(disk)
        && let Some(fate) = world.fate(volume)
    {
        let fate = describe_fate(&fate, volume, world.now);
        return (Verdict::Kept, format!("{fate}; see: holystone why pv/{}", volume.name()));
    }
    let why = format!("it is {:?}; see: holystone why disk/{}", disk.status.state, disk.name());
    (Verdict::NeedsPerson, why)
}

async fn ready_users(client: &Client, spec: &MoveSpec) -> Result<usize> {
    let is_ready_user =
        |pod: &Pod| pod.is_ready() && !pod.metadata.is_terminating() && spec.is_used_by(pod);
    Ok(client.list_matching(&Query::namespace(&spec.namespace), is_ready_user).await?.len())
}
