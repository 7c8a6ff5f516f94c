//! Who gets the space of a pool: never more than there is, and a pod's claims together.

use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Claim, Class, Pod};
use holystone_api::pool::VolumeName;
use holystone_api::{Object, names};

use super::{Checked, Invariant};
use crate::actor::Actor;
use crate::kubernetes::extents_of;
use crate::machines::RANGE;
use crate::server::Change;
use crate::tally::Count;
use crate::world::World;

pub struct Pair {
    /// Each a UID, and its size in extents.
    claims: Vec<(String, u64)>,
    /// The server's, once the pod was there.
    version: usize,
}

impl World {
    pub(super) fn follow_placement(&mut self, change: &Change) -> Checked {
        self.follow_pairs(change);
        let Some((old, new)) = change.old_view::<LocalDisk>().zip(change.new.view()) else {
            return Ok(());
        };
        if granted(new) <= granted(old) {
            return Ok(());
        }
        let is_answered = !self.oracle.unanswered.contains(&self.oracle.changes_seen);
        self.oracle.grantors.insert(new.key(), is_answered.then_some(change.by));
        let has = |pair: &Pair| pair.claims.iter().any(|(uid, _)| is_for(new, uid));
        let pair = self.oracle.pairs.extract_if(.., |_, pair| has(pair)).next();
        // It may land after its space has gone to another.
        if !is_answered {
            return Ok(());
        }
        let (node, room) = (&new.spec.node, self.room_on(&new.spec.node, change.by));
        if room < 0 {
            return Invariant::NoOverbooking
                .broken(format!("the grants on {node} exceed its pool by {} extents", -room));
        }
        let Some((pod, pair)) = pair else { return Ok(()) };
        self.tally.count(Count::JointGrants);
        let other: u64 =
            pair.claims.iter().filter(|(uid, _)| !is_for(new, uid)).map(|(_, size)| size).sum();
        if room < other as i64 {
            return Invariant::GrantsTogether.broken(format!(
                "one claim of {pod} gets space on {node}, where the other does not fit"
            ));
        }
        Ok(())
    }

    fn follow_pairs(&mut self, change: &Change) {
        let (pairs, new) = (&mut self.oracle.pairs, &change.new);
        let uid = new.metadata()["uid"].as_str().unwrap_or_default();
        let has = |pair: &Pair| pair.claims.iter().any(|(claim, _)| claim == uid);
        if let Some(pod) = new.view::<Pod>().filter(|_| change.old.is_none()) {
            let claims = self.server.claims_of(pod).unwrap_or_default().into_iter();
            let claims = Vec::from_iter(claims.map(|it| (it.metadata.uid.clone(), extents_of(it))));
            if claims.len() > 1 {
                pairs.insert(pod.key(), Pair { claims, version: self.server.version() });
            }
        } else if change.by == Actor::User {
            pairs.retain(|pod, pair| *pod != new.key && !has(pair) && !new.is(Class::KIND));
        } else if new.view::<Claim>().is_some_and(|claim| !claim.spec.volume_name.is_empty()) {
            pairs.retain(|_, pair| !has(pair));
        } else if change.by == Actor::Scheduler {
            // A controller that has yet to hear of the pod takes each claim by itself.
            let watches = self.processes.iter().flat_map(|process| &process.watches);
            let seen =
                watches.filter(|it| it.kind == Pod::KIND).map(|it| it.version.unwrap_or(0)).min();
            pairs.retain(|_, pair| !has(pair) || seen.is_none_or(|seen| seen >= pair.version));
        }
    }

    /// In extents. An agent cannot know at once what another program has taken, nor of a grant whose answer it did
    /// not hear, so those count as room.
    fn room_on(&self, node: &str, agent: Actor) -> i64 {
        let machines = self.machines.lock();
        let Some(store) = machines.stores.get(node) else { return 0 };
        let size = |name: &VolumeName| machines.size_in_store(node, name).unwrap_or(0);
        let owed = |disk: &LocalDisk| {
            Some(granted(disk).saturating_sub(size(&VolumeName::of(&disk.spec.identity)?)))
        };
        let disks = self
            .server
            .all::<LocalDisk>()
            .filter(|disk| self.oracle.grantors.get(disk.name()) == Some(&Some(agent)));
        let booked: u64 = store.volumes.iter().map(size).chain(disks.filter_map(owed)).sum();
        (store.size - store.least_foreign) as i64 - booked as i64
    }
}

/// In extents.
pub(super) fn granted(disk: &LocalDisk) -> u64 {
    let bytes = disk.metadata.annotation(names::GRANTED_BYTES).and_then(|text| text.parse().ok());
    bytes.unwrap_or(0_u64) / RANGE
}

pub(super) fn is_for(disk: &LocalDisk, claim_uid: &str) -> bool {
    disk.spec.identity.id.starts_with(&format!("pool:pvc-{claim_uid}."))
}
