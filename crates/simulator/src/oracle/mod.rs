//! Says whether a run has broken a promise. It goes by what really happened, not by what the product noted.
//!
//! - `history` follows every change, and `commands` those that an admin's commands make.
//! - `terms` reads the policy, and `promise` remembers the undo period.
//! - `state` holds the invariants of each moment, and `destruction` those of each destructive step.
//! - `calm` looks at a cluster whose processes have caught up, and `rest` at one that has settled.
//! - `records` and `predictions` compare what Holystone says with what happens.
//! - `grants` follows who gets the space of a pool, `stores` what is done to its store, and `pool_rest` what is left.
//! - `copies` follows data that is moved, and `swaps` data that is swapped.
//! - `uninstall` asks what is safe without Holystone.

mod calm;
mod commands;
mod copies;
mod destruction;
mod grants;
mod history;
mod pool_rest;
mod predictions;
mod promise;
mod records;
mod rest;
mod state;
mod stores;
mod swaps;
mod terms;
mod uninstall;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use holystone_api::policy::Reclaim;
use jiff::Timestamp;

use self::grants::Pair;
use self::predictions::Prediction;
pub use self::promise::Promise;
use self::records::Erasure;
use crate::actor::Actor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    /// No claim gets, or is offered, another's data.
    NoLeak,
    /// Nothing is erased that a claim is bound to, or that a pod has open.
    KeepsWhatIsInUse,
    /// Nothing is erased that is retained, held or abandoned, or during a pause.
    KeepsWhatIsRetained,
    /// Nothing is destroyed before the undo period that its claim was promised is over.
    KeepsPromises,
    /// An erasure that is no longer wanted is stopped.
    StopsErasing,
    /// A static provisioner that took an agent's place would leave held data alone.
    SurvivesUninstall,
    /// Each erasure has a record, and no record claims more than was done.
    TrueRecords,
    /// What `why`, `replace` and `restore --list` say will become of a volume is what happens.
    TruePredictions,
    /// `restore` binds only data that is whole.
    RestoresWholeData,
    /// A claim is deleted only if its node or disk was lost, and goes only when no pod uses it.
    KeepsClaims,
    OneVolumePerDisk,
    OneEraserPerDisk,
    OnePodPerOrdinal,
    /// A volume leaves its store only unused, erased and with a record.
    RemovesOnlyErased,
    /// A volume that a pod has had is never made again, empty.
    NeverMadeAgain,
    /// A volume whose key is missing is erased only on an admin's order, as the key would outlast that.
    KeepsLockedVolumes,
    /// What is granted fits into its pool.
    NoOverbooking,
    /// The first of a pod's claims gets space only where the other can have it too.
    GrantsTogether,
    /// At rest a pool holds nothing without a claim, a hold or a wait for an admin.
    LeaksNoSpace,
    /// At rest a claim that fits has its volume, in its size.
    ServesClaims,
    /// Pods never have two copies of one claim's data open.
    OneWritableCopy,
    /// Some disk has all that a claim has written, and at rest the claim leads to it.
    NeverNoCopy,
    /// Data that a swap has put aside is destroyed only after an undo period, or on request.
    KeepsWhatIsSwapped,
    /// No pod starts with some of a swap's old volumes and without the others.
    SwapsTogether,
    /// Once faults stop, all work gets done, and a further plan is empty.
    Settles,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub invariant: Invariant,
    pub detail: String,
}

pub type Checked<T = ()> = Result<T, Violation>;

impl Invariant {
    pub(crate) fn broken<T>(self, detail: String) -> Checked<T> {
        Err(Violation { invariant: self, detail })
    }
}

type Uids = BTreeSet<String>;

/// Claims and pods are known by UID, and data by the UID of the claim that wrote it.
#[derive(Default)]
pub struct Oracle {
    /// Data that an admin ordered to be erased, or to be offered as it is.
    pub given_up: Uids,
    pub shared: Uids,
    /// Claims that `holystone replace` was run for.
    to_be_replaced: Uids,
    /// Commands that have ended with no error.
    pub succeeded: BTreeSet<Actor>,
    /// The last `pause` or `resume`, and whether it was a `pause`.
    pub last_pause_command: Option<(Actor, bool)>,
    /// Claims whose volume an eraser has touched.
    harmed: Uids,
    forced_pods: Uids,
    /// Those of them that the admin removed together with their finalizers.
    vanished_pods: Uids,
    gone_at: BTreeMap<String, Duration>,
    /// For a claim that an admin gave old data to: the first claim that had it.
    ancestors: BTreeMap<String, String>,
    /// First claims whose last successor was deleted, other than by a move.
    deleted_lines: Uids,
    disks: BTreeMap<String, DiskHistory>,
    erasures: Vec<Erasure>,
    predictions: Vec<Prediction>,
    /// See [`Late`].
    is_pause_late: bool,
    /// A class has changed since the last calm.
    is_class_late: bool,
    /// The classes that opted in before such a change.
    late_opt_ins: BTreeSet<String>,
    /// By pod: its two claims, until one gets space or somebody interferes.
    pairs: BTreeMap<String, Pair>,
    /// The versions made by writes whose senders never heard the answer.
    pub unanswered: BTreeSet<usize>,
    /// By `LocalDisk`: the agent that made its last grant, if that heard the answer.
    grantors: BTreeMap<String, Option<Actor>>,
    /// The PVs of the swap under way that have the old data.
    swapped_in: Vec<String>,
    /// The runs of `restore --swap --cancel`, and of `restore` for one claim.
    pub overrule_swaps: BTreeSet<Actor>,
    changes_seen: usize,
}

#[derive(Default)]
pub struct DiskHistory {
    was_lost: bool,
    /// A pod has had it.
    pub was_used: bool,
    /// When its pool made it.
    made_at: Timestamp,
    /// Since its agent last caught up.
    pub is_newly_resized: bool,
    /// The same since its last claim took it.
    was_lost_since_binding: bool,
    /// Its `LocalDisk` is gone: an admin forgot it, or recovery removed it as its class allows.
    is_given_up: bool,
    was_ever_given_up: bool,
    /// Since its last claim took it, the object that an erasure's state is kept on was removed.
    may_lack_record: bool,
    /// An admin has changed its PV, claim or class, other than by deleting what Holystone guards.
    pub is_edited: bool,
    /// The reclaim policy that its PV was made with, or that an admin gave it.
    native_policy: Reclaim,
    /// The last tenant's.
    claim: String,
    pub promise: Promise,
    /// In ranges: what its PV offered when the data's first claim took it.
    size_offered: u64,
    /// The name of the claim that an admin has promised its data to.
    heir: Option<String>,
    /// Its class may have opted in from before its release until now.
    may_be_enrolled: bool,
    /// At any time since the last calm at which it existed.
    class_may_have_opted_in: bool,
    /// `holystone reclaim` was run for the last tenant's data.
    is_reclaim_requested: bool,
    is_abandoned: bool,
    /// A swap has deleted the last tenant's claim.
    is_swapped_out: bool,
    /// An admin has edited its PV or class since a swap held it.
    is_edited_since_hold: bool,
    late: Late,
}

/// What may have come too late for a decision that was already taken. Each ends with the next calm.
#[derive(Clone, Copy, Default)]
struct Late {
    policy: bool,
    binding: bool,
}

impl DiskHistory {
    pub fn note_loss(&mut self) {
        (self.was_lost, self.was_lost_since_binding) = (true, true);
    }
}

impl Oracle {
    pub fn disk(&mut self, id: &str) -> &mut DiskHistory {
        self.disks.entry(id.to_owned()).or_default()
    }

    fn ancestor<'a>(&'a self, claim: &'a str) -> &'a str {
        self.ancestors.get(claim).map_or(claim, String::as_str)
    }
}
