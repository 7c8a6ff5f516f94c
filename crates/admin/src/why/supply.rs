//! What the cluster has to offer a Pending claim.
//!
//! Finding that out reads every volume, so claims that the same volumes fit share one [`Survey`].

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use holystone_api::Object;
use holystone_api::disk::State;
use holystone_api::kubernetes::{Claim, ClaimRef, Volume};
use holystone_api::reason::Reason;
use holystone_controllers::statefulset::Selector;

use super::code::Code;
use super::finding::{Finding, Verdict};
use super::pending::class_name;
use super::world::World;
use super::{disk, volume};
use crate::text::some_of;

/// How many volumes that could be freed are shown.
const SHOWN: usize = 3;
const OTHER_CLASS: &str = "of another class";
const TOO_SMALL: &str = "too small";

#[derive(Default)]
pub struct Survey {
    /// The name of a volume that fits and can be had now.
    pub first_free: Option<String>,
    /// Where such volumes are, as text.
    pub free_nodes: String,
    /// Some that would fit and serve no claim, but cannot be had now. What comes by itself is first.
    pub unavailable: Vec<Finding>,
    /// How many volumes of the class are of no use, by cause.
    pub tally: BTreeMap<&'static str, usize>,
    /// Of those that are too small.
    pub largest_free: Option<u64>,
}

#[derive(Default)]
pub struct Surveys {
    /// Of all volumes and disks, sorted.
    sizes: OnceLock<Vec<Option<u64>>>,
    by_need: Mutex<HashMap<String, Arc<Survey>>>,
}

#[cfg(test)]
impl Surveys {
    pub fn count(&self) -> usize {
        self.by_need.lock().unwrap().len()
    }
}

pub struct Need<'a> {
    world: &'a World,
    claim: &'a Claim,
    class: &'a str,
    bytes: Option<u64>,
    selector: Option<&'a Selector>,
}

impl<'a> Need<'a> {
    pub fn of(world: &'a World, claim: &'a Claim) -> Self {
        let selector = world.selectors.get(&claim.metadata.namespace, claim.name());
        let selector = selector.map(|it| &it.spec.selector).filter(|it| it.is_understood());
        let (class, bytes) = (class_name(claim), claim.spec.resources.requests.bytes());
        Self { world, claim, class, bytes, selector }
    }

    pub fn is_open(&self, volume: &Volume) -> bool {
        let Claim { metadata: own, .. } = self.claim;
        let is_for_it = |kept: &ClaimRef| {
            (&kept.namespace, &kept.name) == (&own.namespace, &own.name)
                && ["", &own.uid].contains(&&*kept.uid)
        };
        !volume.metadata.is_terminating() && volume.spec.claim_ref.as_ref().is_none_or(is_for_it)
    }

    pub fn misfit(&self, volume: &Volume) -> Option<&'static str> {
        let (wanted, offered) = (&self.claim.spec, &volume.spec);
        // A volume that is kept for the claim by name need not match its class or selector.
        let is_promised = offered.claim_ref.is_some() && self.is_open(volume);
        if !is_promised && offered.storage_class_name != self.class {
            Some(OTHER_CLASS)
        } else if offered.volume_mode != wanted.volume_mode {
            Some("of the other volumeMode")
        } else if offered.capacity.bytes() < self.bytes {
            Some(TOO_SMALL)
        } else if !wanted.access_modes.iter().all(|mode| offered.access_modes.contains(mode)) {
            Some("without its access modes")
        } else if !is_promised
            && self.selector.is_some_and(|it| !it.matches(&volume.metadata.labels))
        {
            Some("outside its selector")
        } else {
            None
        }
    }

    pub fn survey(&self) -> Arc<Survey> {
        let known = || self.world.surveys.by_need.lock().unwrap_or_else(PoisonError::into_inner);
        let key = self.key();
        let earlier = known().get(&key).cloned();
        earlier.unwrap_or_else(|| {
            let survey = Arc::new(self.take_survey());
            known().insert(key, survey.clone());
            survey
        })
    }

    /// All that a survey depends on. Of the size, it matters only how many volumes and disks are smaller.
    fn key(&self) -> String {
        let Self { world, claim, class, bytes, selector } = *self;
        let sizes = world.surveys.sizes.get_or_init(|| {
            let volumes = world.volumes.all().map(|volume| volume.spec.capacity.bytes());
            let disks = world.disks.all().map(|disk| disk.status.size_bytes);
            volumes.chain(disks).collect::<BTreeSet<_>>().into_iter().collect()
        });
        let smaller = sizes.partition_point(|size| *size < bytes);
        let promised = world.volumes.referring_to(&claim.key()).filter(|it| self.is_open(it));
        let promised: Vec<_> = promised.map(Object::name).collect();
        let modes = (&claim.spec.volume_mode, &claim.spec.access_modes);
        format!("{:?}", (class, modes, smaller, selector, promised))
    }

    fn take_survey(&self) -> Survey {
        let (world, mut survey, mut nodes) = (self.world, Survey::default(), BTreeSet::new());
        for volume in world.volumes.all() {
            let misfit = self.misfit(volume);
            if misfit == Some(OTHER_CLASS) {
                continue;
            }
            let why_not = if volume::is_taken(volume) { Some("bound") } else { misfit };
            if let Some(why_not) = why_not {
                *survey.tally.entry(why_not).or_default() += 1;
            }
            match (misfit, self.is_open(volume)) {
                (None, true) => match world.node_barrier(volume) {
                    Some(barrier) => {
                        let free =
                            Finding::new(volume, Verdict::Waiting, Code::OutOfReach, "it is free");
                        survey.unavailable.push(free.because([barrier]));
                    }
                    None => {
                        survey.first_free.get_or_insert_with(|| volume.name().to_owned());
                        nodes.extend(world.node_name(volume));
                    }
                },
                (None, false) if why_not.is_none() => {
                    survey.unavailable.push(volume::explain(world, volume));
                }
                (_, true) if why_not == Some(TOO_SMALL) => {
                    survey.largest_free = survey.largest_free.max(volume.spec.capacity.bytes());
                }
                _ => {}
            }
        }
        // These have no PV now, and might fit if they had.
        let unpublished = world.disks.all().filter(|disk| {
            disk.spec.storage_class == self.class
                && disk.status.size_bytes >= self.bytes
                && world.volume_of(disk).is_none()
        });
        let unavailable = &mut survey.unavailable;
        unavailable.extend(unpublished.map(|disk| disk::explain(world, disk)));
        if !unavailable.is_empty() {
            survey.tally.insert("not on offer", unavailable.len());
        }
        unavailable.sort_by_cached_key(|it| (!is_coming(it), it.verdict != Verdict::Waiting));
        unavailable.truncate(SHOWN);
        unavailable.shrink_to_fit();
        Survey { free_nodes: some_of(nodes), ..survey }
    }
}

/// A hold ends by itself too, but a claim that waits a day for it needs an admin.
pub fn is_coming(finding: &Finding) -> bool {
    finding.verdict == Verdict::Waiting
        && finding
            .chain()
            .iter()
            .all(|link| !matches!(link.reason, Code::Wait(Reason::Held) | Code::Disk(State::Held)))
}
