//! How often each thing happened, which shows that runs are not empty.

use std::collections::BTreeMap;
use std::fmt;

use clap::ValueEnum;
use holystone_api::disk::{LocalDisk, State};
use holystone_api::kubernetes::{Claim, Pod, Volume};
use holystone_api::moves::{Stage, VolumeMove};
use holystone_api::names;
use holystone_api::record::{ErasureRecord, Outcome};

use crate::actor::Actor;
use crate::machines::StoreStep;
use crate::scenario::{BROKEN_IMAGE, TENANT_NAMESPACE};
use crate::server::{Change, Stored};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Count {
    Seeds,
    Steps,
    Tenants,
    AgentErasures,
    JobErasures,
    RecyclerErasures,
    AbandonedErasures,
    Recycles,
    HandBacks,
    StandIns,
    Holds,
    Quarantines,
    Restores,
    Rescues,
    Replacements,
    Retirements,
    BrokenPodsReplaced,
    ClaimsGrown,
    Predictions,
    StrandedPods,
    Upgrades,
    Uninstalls,
    Resizes,
    ChangedIdentities,
    VolumesMade,
    VolumesGrown,
    VolumesRemoved,
    PoolErasures,
    DirtyExtentsZeroed,
    JointGrants,
    GrantsTakenBack,
    RequestsWithdrawn,
    ClaimsGivenBack,
    FullPools,
    VolumesLost,
    KeysLost,
    ForeignChanges,
    FailedListings,
    FailedStoreSteps,
    CrashesBeforeSpare,
    CrashesInZeroing,
    CrashesBeforePromotion,
    CrashesBeforeAppending,
    CrashesBeforeRemoval,
    CrashesBeforeSpareRemoval,
    CrashesBeforeAnswer,
    MovesDone,
    MovesCancelledEarly,
    MovesCancelledLate,
    SwapsBegun,
    AutomaticSwaps,
    SwapsCancelled,
    Crashes,
    Stalls,
    StaleCaches,
    Replays,
    Relists,
    LostReplies,
    SecondLeaders,
    SecondAgents,
}

impl Count {
    pub(crate) fn of_crash_before(step: StoreStep) -> Self {
        match step {
            StoreStep::Look | StoreStep::RemoveOldSpare | StoreStep::AddSpare => {
                Self::CrashesBeforeSpare
            }
            StoreStep::Zero(_) => Self::CrashesInZeroing,
            StoreStep::Promote => Self::CrashesBeforePromotion,
            StoreStep::Append => Self::CrashesBeforeAppending,
            StoreStep::Remove => Self::CrashesBeforeRemoval,
            StoreStep::RemoveSpare => Self::CrashesBeforeSpareRemoval,
            StoreStep::Answer => Self::CrashesBeforeAnswer,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally(BTreeMap<Count, u64>);

impl Tally {
    pub fn get(&self, count: Count) -> u64 {
        self.0.get(&count).copied().unwrap_or(0)
    }

    pub(crate) fn count(&mut self, count: Count) {
        *self.0.entry(count).or_default() += 1;
    }

    pub(crate) fn add(&mut self, other: Self) {
        other.0.into_iter().for_each(|(count, number)| *self.0.entry(count).or_default() += number);
    }

    pub(crate) fn count_change(&mut self, change: &Change) {
        let found = of_volume(change)
            .or_else(|| of_disk(change))
            .or_else(|| of_request(change))
            .or_else(|| of_record(change))
            .or_else(|| of_move(change))
            .or_else(|| of_replica(change));
        found.into_iter().for_each(|count| self.count(count));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        Count::value_variants()
            .iter()
            .try_for_each(|count| writeln!(formatter, "{:>12}  {count:?}", self.get(*count)))
    }
}

fn of_volume(change: &Change) -> Option<Count> {
    let (old, new) = (change.old_view::<Volume>(), change.new.view::<Volume>()?);
    let gains = |name| {
        new.metadata.annotation(name).is_some()
            && old.is_none_or(|old| old.metadata.annotation(name).is_none())
    };
    let is_rebound = old.is_some_and(|old| old.spec.claim_ref != new.spec.claim_ref);
    match change.by {
        Actor::Restore(_) if is_rebound => Some(Count::Restores),
        Actor::Controller(_) if is_rebound && new.spec.claim_ref.is_none() => Some(Count::Recycles),
        _ if gains(names::RESCUE) => Some(Count::Rescues),
        _ if gains(names::STANDS_IN_FOR) => Some(Count::StandIns),
        _ => gains(names::HANDED_BACK).then_some(Count::HandBacks),
    }
}

fn of_disk(change: &Change) -> Option<Count> {
    match (
        change.old_view::<LocalDisk>()?.status.state,
        change.new.view::<LocalDisk>()?.status.state,
    ) {
        (old, new) if old == new => None,
        (_, State::Held) => Some(Count::Holds),
        (_, State::Quarantined) => Some(Count::Quarantines),
        _ => None,
    }
}

fn of_request(change: &Change) -> Option<Count> {
    let (old, new) = (change.old.as_ref()?, &change.new);
    let loses = |name| {
        old.metadata()["annotations"][name].is_string()
            && new.metadata()["annotations"][name].is_null()
    };
    let is_full = |it: &Stored| it.json["status"]["waiting"]["reason"] == "PoolFull";
    match change.by {
        Actor::Agent(_) if loses(names::GRANTED_BYTES) => Some(Count::GrantsTakenBack),
        Actor::Agent(_) if is_full(new) && !is_full(old) => Some(Count::FullPools),
        Actor::Controller(_) if loses(names::SELECTED_NODE) => Some(Count::ClaimsGivenBack),
        Actor::Controller(_) if change.removed && new.view().is_some_and(LocalDisk::is_in_pool) => {
            Some(Count::RequestsWithdrawn)
        }
        _ => None,
    }
}

fn of_record(change: &Change) -> Option<Count> {
    match change.new.view::<ErasureRecord>()?.spec.outcome {
        Outcome::Abandoned => Some(Count::AbandonedErasures),
        Outcome::NotErased => Some(Count::Retirements),
        Outcome::Erased | Outcome::Failed => None,
    }
}

fn of_replica(change: &Change) -> Option<Count> {
    let (old, new) = (change.old.as_ref().filter(|_| change.by.is_controller())?, &change.new);
    let is_deleted = old.metadata()["deletionTimestamp"] != new.metadata()["deletionTimestamp"];
    if new.view::<Pod>().is_some() {
        return (is_deleted && new.json["spec"]["containers"][0]["image"] == BROKEN_IMAGE)
            .then_some(Count::BrokenPodsReplaced);
    }
    let claim = new
        .view::<Claim>()
        .filter(|it| it.metadata.namespace == TENANT_NAMESPACE && it.status.phase == "Bound")?;
    let has_grown = old.view::<Claim>()?.spec != claim.spec;
    is_deleted.then_some(Count::Replacements).or(has_grown.then_some(Count::ClaimsGrown))
}

fn of_move(change: &Change) -> Option<Count> {
    let (old, new) =
        (&change.old_view::<VolumeMove>()?.status, &change.new.view::<VolumeMove>()?.status);
    match (old.stage, new.stage) {
        (Stage::Switching, Stage::Done) => Some(Count::MovesDone),
        (Stage::Cancelling, Stage::Cancelled) if new.has_stopped_pods => {
            Some(Count::MovesCancelledLate)
        }
        (Stage::Cancelling, Stage::Cancelled) => Some(Count::MovesCancelledEarly),
        _ => None,
    }
}
