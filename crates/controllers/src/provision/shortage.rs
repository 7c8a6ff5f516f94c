//! Why no pool has room for a claim, and which holds stand in its way.

use std::collections::BTreeMap;

use holystone_api::disk::LocalDisk;
use holystone_api::fate::{Facts, Fate, fate};
use holystone_api::kubernetes::{Class, Volume};
use holystone_api::pool::{LocalPool, PoolVolume};
use holystone_api::reason::Reason;
use holystone_api::{Object, Wait, quantity};
use jiff::Timestamp;

/// How many held volumes a message names.
const NAMED: usize = 5;

/// A pool's volume in its undo period.
#[derive(Clone, Debug)]
pub struct Hold {
    node: String,
    pool: String,
    volume: String,
    bytes: u64,
    until: Timestamp,
}

impl Hold {
    pub fn of(
        disk: &LocalDisk,
        volume: &Volume,
        class: Option<&Class>,
        now: Timestamp,
    ) -> Option<Self> {
        volume.release()?;
        let Fate::Hold { until, .. } = fate(&Facts::new(volume, class).with_disk(Some(disk)), now)
        else {
            return None;
        };
        let PoolVolume { pool, name, .. } = PoolVolume::of(disk)?;
        let bytes = disk.status.size_bytes?.saturating_add(name.overhead());
        Some(Self {
            node: disk.spec.node.clone(),
            pool,
            volume: volume.key(),
            bytes,
            until: until.unwrap_or(Timestamp::MAX),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Shortage {
    pub wait: Wait,
    /// The PVs whose holds must end first.
    pub held: Vec<String>,
}

/// What the pools of one name have, or will have, summed up once for all claims.
pub struct Supply<'a> {
    pool: &'a str,
    /// `None` if no node has such a pool.
    most_free: Option<u64>,
    most_after_erasing: u64,
    /// By node: what it has after erasing, and its holds, the first to end first.
    with_holds: BTreeMap<&'a str, (u64, Vec<&'a Hold>)>,
    unavailable: Option<&'a Wait>,
}

impl<'a> Supply<'a> {
    pub fn of(
        pool: &'a str,
        pools: impl IntoIterator<Item = &'a LocalPool>,
        holds: &'a [Hold],
    ) -> Self {
        let mut supply = Self {
            pool,
            most_free: None,
            most_after_erasing: 0,
            with_holds: BTreeMap::new(),
            unavailable: None,
        };
        for object in pools.into_iter().filter(|object| object.spec.pool == pool) {
            if let Some(wait) = &object.status.waiting {
                supply.unavailable = Some(wait);
                continue;
            }
            let soon = object
                .free_bytes()
                .saturating_add(quantity::parse(&object.status.erasing).unwrap_or(0));
            supply.most_free = supply.most_free.max(Some(object.free_bytes()));
            supply.most_after_erasing = supply.most_after_erasing.max(soon);
            supply.with_holds.insert(&object.spec.node, (soon, Vec::new()));
        }
        for hold in holds.iter().filter(|hold| hold.pool == pool) {
            if let Some((_, holds)) = supply.with_holds.get_mut(&*hold.node) {
                holds.push(hold);
            }
        }
        supply.with_holds.retain(|_, (_, holds)| !holds.is_empty());
        supply.with_holds.values_mut().for_each(|(_, holds)| holds.sort_by_key(|hold| hold.until));
        supply
    }

    /// `None` if some node has room.
    pub fn shortage(&self, bytes: u64) -> Option<Shortage> {
        let (pool, size) = (self.pool, quantity::format(bytes));
        let plain = |wait| Some(Shortage { wait, held: Vec::new() });
        if self.most_free >= Some(bytes) {
            return None;
        }
        if self.most_after_erasing >= bytes {
            return plain(Reason::Erasing.wait(format!(
                "pool {pool} has {size} free once its released volumes are erased"
            )));
        }
        let first =
            self.with_holds.values().filter_map(|(free, holds)| enough(*free, holds, bytes));
        match (first.min_by_key(|holds| holds.last().map(|hold| hold.until)), self.most_free, self.unavailable) {
            (Some(holds), ..) => Some(held_up_by(holds)),
            (None, _, Some(unavailable)) => plain(unavailable.clone()),
            (None, None, None) => plain(Reason::PoolUnavailable.wait(format!("no node has a pool {pool}; see: kubectl get localpools"))),
            (None, Some(_), None) => {
                plain(Reason::PoolFull.wait(format!("no node has {size} free in pool {pool}; add space or ask for less, see: kubectl get localpools")))
            }
        }
    }
}

/// The first of the holds that are enough to make room.
fn enough<'a>(mut free: u64, holds: &'a [&'a Hold], wanted: u64) -> Option<&'a [&'a Hold]> {
    let last = holds.iter().position(|hold| {
        free = free.saturating_add(hold.bytes);
        free >= wanted
    })?;
    holds.get(..=last)
}

fn held_up_by(holds: &[&Hold]) -> Shortage {
    let held: Vec<String> = holds.iter().map(|hold| hold.volume.clone()).collect();
    let how_long = match holds.last().map(|hold| hold.until).filter(|end| *end < Timestamp::MAX) {
        Some(end) => format!("until {end:.0}"),
        None => "with no end".to_owned(),
    };
    let commands: Vec<_> =
        held.iter().take(NAMED).map(|volume| format!("holystone reclaim {volume}")).collect();
    let more = if held.len() > NAMED {
        format!(", and the same for {} more", held.len() - NAMED)
    } else {
        String::new()
    };
    let message = format!(
        "the space that it needs is held for its undo period {how_long}; an admin can end that hold, which destroys \
         the held data, with: {}{more}",
        commands.join(" && ")
    );
    Shortage { wait: Reason::VolumesHeld.wait(message), held }
}
