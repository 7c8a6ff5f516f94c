//! The faults, dealt from a shuffled deck so that a short run meets every kind.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use holystone_lab::{Component, Match, Moment, Signal, eventually};
use tokio::time::sleep;

use crate::common::Objects;
use crate::estate::{Estate, LANES};
use crate::product::{Product, Replica};

const WATCHED: [&str; 6] =
    ["persistentvolumes", "persistentvolumeclaims", "localdisks", "pods", "jobs", "storageclasses"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    AgentKilled,
    /// Its successor starts before it is told to end, as in a rolling update with a surge.
    AgentUpgraded,
    ClassDeleted,
    ControllerKilled,
    /// For longer than its lease, so that it wakes up beside a new leader.
    ControllerFrozen,
    ApiServerRestarted,
    ApiServerPaused,
    WatchesCut,
    WatchesDelayed,
    Throttled,
    ReplyLost,
}

/// Each fault, and how often it is in a deck after the first, which has one of each.
const DECK: [(Fault, usize); 11] = [
    (Fault::AgentKilled, 10),
    (Fault::AgentUpgraded, 4),
    (Fault::ClassDeleted, 4),
    (Fault::ControllerKilled, 5),
    (Fault::ControllerFrozen, 2),
    (Fault::ApiServerRestarted, 1),
    (Fault::ApiServerPaused, 2),
    (Fault::WatchesCut, 5),
    (Fault::WatchesDelayed, 4),
    (Fault::Throttled, 4),
    (Fault::ReplyLost, 6),
];

pub struct Chaos<'a> {
    estate: &'a Estate,
    product: &'a Product,
    seed: u64,
    decks_dealt: Cell<usize>,
    tally: RefCell<BTreeMap<Fault, usize>>,
}

impl<'a> Chaos<'a> {
    pub fn new(estate: &'a Estate, product: &'a Product, seed: u64) -> Self {
        Self { estate, product, seed, decks_dealt: Cell::new(0), tally: RefCell::default() }
    }

    pub fn has_tried_everything(&self) -> bool {
        self.tally.borrow().len() == DECK.len()
    }

    /// How often each fault has struck. One that met no request or no watch is not counted.
    pub fn tally(&self) -> BTreeMap<Fault, usize> {
        self.tally.borrow().clone()
    }

    /// The sleeps here are the lengths of faults and of the calm between them.
    pub async fn strike_until(&self, is_enough: impl Fn() -> bool) -> Result<()> {
        let mut dice = fastrand::Rng::with_seed(self.seed);
        let mut deck = Vec::new();
        while !is_enough() {
            let Some(fault) = deck.pop() else {
                deck = self.deal(&mut dice);
                continue;
            };
            sleep(Duration::from_millis(dice.u64(500..3000))).await;
            if self.strike(fault, &mut dice).await? {
                *self.tally.borrow_mut().entry(fault).or_default() += 1;
            } else {
                deck.insert(0, fault);
            }
        }
        Ok(())
    }

    fn deal(&self, dice: &mut fastrand::Rng) -> Vec<Fault> {
        let is_first = self.decks_dealt.replace(self.decks_dealt.get() + 1) == 0;
        let cards = DECK.map(|(fault, count)| vec![fault; if is_first { 1 } else { count }]);
        let mut deck = cards.concat();
        dice.shuffle(&mut deck);
        deck
    }

    /// Returns whether it hit anything.
    async fn strike(&self, fault: Fault, dice: &mut fastrand::Rng) -> Result<bool> {
        let (cluster, proxy) = (&self.estate.cluster, &self.product.proxy);
        let length = Duration::from_millis(dice.u64(1000..3000));
        let mut one_of = |replicas: &'a [Replica]| &replicas[dice.usize(..replicas.len())];
        match fault {
            Fault::AgentKilled => one_of(&self.product.agents).signal(Signal::KILL)?,
            Fault::AgentUpgraded => {
                let old = one_of(&self.product.agents).start_successor()?;
                sleep(length).await;
                old.terminate().await?;
            }
            Fault::ClassDeleted => {
                let lane = &LANES[dice.usize(..LANES.len())];
                let class = cluster.object("StorageClass", "", lane.class);
                class.delete().await?;
                sleep(length).await;
                cluster.create(lane.storage_class()).await?;
            }
            Fault::ControllerKilled => one_of(&self.product.controllers).signal(Signal::KILL)?,
            Fault::ControllerFrozen => {
                let controller = one_of(&self.product.controllers);
                controller.signal(Signal::STOP)?;
                sleep(Duration::from_secs(4) + length).await;
                controller.signal(Signal::CONT)?;
            }
            Fault::ApiServerRestarted => {
                cluster.stop_api_server().await?;
                cluster.start_api_server().await?;
            }
            Fault::ApiServerPaused => {
                let server = cluster.component(Component::ApiServer)?;
                server.signal(Signal::STOP)?;
                sleep(length).await;
                server.signal(Signal::CONT)?;
            }
            Fault::WatchesCut => {
                return Ok(
                    WATCHED.iter().map(|plural| proxy.cut_watches(plural)).sum::<usize>() > 0
                );
            }
            Fault::WatchesDelayed => {
                let _held = proxy.hold_watches(WATCHED[dice.usize(..3)]);
                sleep(length).await;
            }
            Fault::Throttled => {
                let refusal = proxy.reject(Match::any(), 429);
                sleep(length).await;
                return Ok(!refusal.hits().is_empty());
            }
            Fault::ReplyLost => {
                let writes = Match::writes().except_resource("events").except_resource("leases");
                let stop = proxy.stop_at(writes, 1, Moment::After);
                return Ok(tokio::time::timeout(length, stop.reached()).await.is_ok());
            }
        }
        eventually("the API server", async || cluster.get("/version").await).await.map(|_| true)
    }
}
