//! The unbound volumes of one class, sorted once so that each Pending claim is a look-up.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use holystone_api::Object;
use holystone_api::fate::{After, Disposal, Executor, Facts, Fate, fate};
use holystone_api::kubernetes::{Claim, Class, Phase, Volume};
use jiff::Timestamp;

pub(super) struct Stock<'a> {
    class: Option<&'a Class>,
    now: Timestamp,
    /// By volume mode and access modes, of which there are only a few.
    shelves: BTreeMap<(&'a str, &'a [String]), Shelf<'a>>,
    /// The Available volumes that are set aside for a claim, by its key.
    reserved: HashMap<String, Vec<&'a Volume>>,
}

/// When a hold ends, and the volume's name.
type Hold<'a> = (Timestamp, &'a str);

#[derive(Default)]
struct Shelf<'a> {
    largest_free: Option<WithBytes<&'a Volume>>,
    /// Of those that Holystone offers.
    largest_own: Option<WithBytes<&'a Volume>>,
    /// The largest volume first, each with the earliest hold among those up to it.
    holds: Vec<WithBytes<Hold<'a>>>,
}

type WithBytes<T> = (Option<u64>, T);

impl<'a> Stock<'a> {
    pub fn take(unbound: &'a [Arc<Volume>], class: Option<&'a Class>, now: Timestamp) -> Self {
        let mut stock = Self { class, now, shelves: BTreeMap::new(), reserved: HashMap::new() };
        unbound.iter().filter(|it| !it.metadata.is_terminating()).for_each(|it| stock.add(it));
        for Shelf { holds, .. } in stock.shelves.values_mut() {
            holds.sort_unstable_by_key(|(bytes, _)| std::cmp::Reverse(*bytes));
            let mut earliest = None;
            for (_, hold) in holds {
                *hold = *earliest.insert(earliest.unwrap_or(*hold).min(*hold));
            }
        }
        stock
    }

    /// Whether a volume that fits is open to the claim.
    pub fn has_free(&self, claim: &Claim) -> bool {
        let free = self.shelves_for(claim).filter_map(|shelf| shelf.largest_free);
        self.fitting(claim, free).next().is_some()
    }

    /// Such a volume, among those that Holystone offers.
    pub fn own_free(&self, claim: &Claim) -> Option<&'a Volume> {
        let own = self.shelves_for(claim).filter_map(|shelf| shelf.largest_own);
        self.fitting(claim, own).find(|volume| volume.claim().is_none() && self.is_own(volume))
    }

    /// The first hold to end, of a volume that fits and is then offered again.
    pub fn first_hold(&self, claim: &Claim) -> Option<Hold<'a>> {
        let wanted = claim.spec.resources.requests.bytes();
        let first = |shelf: &Shelf<'a>| {
            let large_enough = shelf.holds.partition_point(|(bytes, _)| *bytes >= wanted);
            Some(shelf.holds.get(large_enough.checked_sub(1)?)?.1)
        };
        self.shelves_for(claim).filter_map(first).min()
    }

    fn add(&mut self, volume: &'a Volume) {
        let spec = &volume.spec;
        let (bytes, is_available) =
            (spec.capacity.bytes(), volume.status.phase == Phase::Available);
        let is_own = is_available && self.is_own(volume);
        let shelf = self.shelves.entry((&spec.volume_mode, &spec.access_modes)).or_default();
        let keep_larger = |largest: &mut Option<WithBytes<&'a Volume>>| {
            if largest.is_none_or(|(largest, _)| largest < bytes) {
                *largest = Some((bytes, volume));
            }
        };
        match &spec.claim_ref {
            Some(claim) if is_available => {
                self.reserved.entry(claim.key()).or_default().push(volume)
            }
            None if is_available => {
                keep_larger(&mut shelf.largest_free);
                if is_own {
                    keep_larger(&mut shelf.largest_own);
                }
            }
            _ if volume.release().is_some() => {
                if let Fate::Hold { until, then } = fate(&Facts::new(volume, self.class), self.now)
                    && is_offered_again(then)
                {
                    shelf.holds.push((bytes, (until.unwrap_or(Timestamp::MAX), volume.name())));
                }
            }
            _ => {}
        }
    }

    fn is_own(&self, volume: &Volume) -> bool {
        let facts = Facts::new(volume, self.class);
        facts.is_agents() || fate(&facts, self.now).disposal().is_some_and(is_offered_again)
    }

    fn shelves_for(&self, claim: &Claim) -> impl Iterator<Item = &Shelf<'a>> {
        let suitable = self.shelves.iter().filter(|((mode, access), _)| suits(mode, access, claim));
        suitable.map(|(_, shelf)| shelf)
    }

    /// Those of these and of the volumes that are set aside for the claim that are large enough.
    fn fitting(
        &self,
        claim: &Claim,
        free: impl Iterator<Item = WithBytes<&'a Volume>>,
    ) -> impl Iterator<Item = &'a Volume> {
        let reserved = self.reserved.get(&claim.key()).into_iter().flatten();
        let reserved = reserved
            .filter(|volume| suits(&volume.spec.volume_mode, &volume.spec.access_modes, claim))
            .map(|volume| (volume.spec.capacity.bytes(), *volume));
        let wanted = claim.spec.resources.requests.bytes();
        reserved.chain(free).filter(move |(bytes, _)| *bytes >= wanted).map(|(_, volume)| volume)
    }
}

fn suits(volume_mode: &str, access_modes: &[String], claim: &Claim) -> bool {
    volume_mode == claim.spec.volume_mode
        && claim.spec.access_modes.iter().all(|mode| access_modes.contains(mode))
}

/// An agent offers its disk again under a new PV.
fn is_offered_again(disposal: Disposal) -> bool {
    disposal.by == Executor::Agent || disposal.after == After::OfferAgain
}
