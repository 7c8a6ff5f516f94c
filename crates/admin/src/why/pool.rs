//! A pool, and a claim that waits for a volume from one.

use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::Claim;
use holystone_api::names;
use holystone_api::pool::{Content, LocalPool, VolumeName};
use holystone_api::reason::Reason;
use holystone_controllers::provision::{Hold, Supply};

use super::disk;
use super::finding::{Finding, Verdict};
use super::pending::class_name;
use super::world::World;

/// `None` if nothing is wrong with it.
pub fn trouble(pool: &LocalPool) -> Option<Finding> {
    let wait = pool.status.waiting.as_ref()?;
    Some(Finding::new(pool, Verdict::NeedsPerson, wait, &wait.message))
}

/// `None` if its class is no pool's. `warning` is its last one, as a clause.
pub fn explain_pending(world: &World, claim: &Claim, warning: &str) -> Option<Finding> {
    let class =
        world.pool_classes.get("", class_name(claim)).filter(|class| class.is_for_a_pool())?;
    let parameters = match class.parameters() {
        Ok(parameters) => parameters,
        Err(cause) => {
            return Some(Finding::new(claim, Verdict::NeedsPerson, Reason::InvalidClaim, cause));
        }
    };
    let content =
        if claim.spec.volume_mode == "Block" { Content::Block } else { parameters.filesystem };
    let name = VolumeName::for_claim(&claim.metadata.uid, content, parameters.encrypted).ok()?;
    let node = claim.metadata.annotation(names::SELECTED_NODE);
    if let Some(asked) =
        node.and_then(|node| world.disks.get("", &LocalDisk::name_for(node, &name.identity())))
    {
        let message = format!("its volume is being made on {}", asked.spec.node);
        return Some(
            Finding::new(claim, Verdict::Waiting, Reason::Provisioning, message)
                .because([disk::explain(world, asked)]),
        );
    }
    let bytes = claim
        .spec
        .resources
        .requests
        .bytes()?
        .max(content.smallest_size())
        .saturating_add(name.overhead());
    let holds = world.pool_holds.get_or_init(|| {
        let hold = |disk| {
            world
                .volume_of(disk)
                .and_then(|volume| Hold::of(disk, volume, world.class_of(volume), world.now))
        };
        world.disks.all().filter(|disk| disk.is_in_pool()).filter_map(hold).collect()
    });
    let shortage = Supply::of(parameters.pool, world.pools.all(), holds).shortage(bytes);
    let Some(shortage) = shortage.filter(|_| node.is_none() && world.pools.is_complete("")) else {
        let awaited = match node {
            Some(_) => "the provision controller to ask its node for a volume",
            None => "the scheduler to choose a node with room",
        };
        let verdict = if warning.is_empty() {
            world.patience(claim.metadata.creation_timestamp)
        } else {
            Verdict::NeedsPerson
        };
        let finding = Finding::new(
            claim,
            verdict,
            Reason::Provisioning,
            format!("it waits for {awaited}{warning}"),
        );
        return Some(
            finding.see_events(claim).remedy("To see the pools", "kubectl get localpools".into()),
        );
    };
    let verdict = if shortage.wait.kind() == Reason::Erasing {
        Verdict::Waiting
    } else {
        Verdict::NeedsPerson
    };
    let held = shortage.held.iter().filter_map(|name| world.volumes.get("", name));
    Some(
        Finding::new(claim, verdict, &shortage.wait, &shortage.wait.message)
            .beside(held.take(3).map(|volume| super::volume::explain(world, volume))),
    )
}
