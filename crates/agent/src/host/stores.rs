//! All that the agent asks of its node's pools.

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use holystone_api::Wait;
use holystone_api::pool::{PoolVolume, VolumeName};
use holystone_pool::csi::Refusal;
use holystone_pool::{Absence, Inventory, Loan, Place};
use holystone_runtime::Error;

use super::tasks::{Reporter, Work};
use crate::config::Pools;

/// A change to a pool's store. Each can be repeated after a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// With this many bytes of the pool.
    Make(u64),
    /// To this many.
    Grow(u64),
    Remove,
    RemoveSpare,
}

#[derive(Debug)]
#[non_exhaustive]
pub enum NotStarted {
    AnotherAgent,
    Failed(String),
}

/// For a volume that a pod asks for: the name of its pool, and why the pod must not get it, if that is so.
pub type Lookup =
    Box<dyn Fn(&VolumeName) -> Result<(String, Option<String>), Refusal> + Send + Sync>;

/// A pool is named as in the last call of [`Self::start`].
pub trait Stores: Send + Sync {
    /// Keeps other agents off the pools, and serves the kubelet. It is called again before each look at the pools.
    fn start(&self, pools: &Pools, lookup: Lookup) -> Result<(), NotStarted>;

    fn list<'a>(
        &'a self,
        pool: &'a str,
        known: Option<Place>,
    ) -> BoxFuture<'a, Result<Inventory, Absence>>;

    fn change<'a>(
        &'a self,
        pool: &'a str,
        name: &'a VolumeName,
        change: Change,
    ) -> BoxFuture<'a, Result<(), String>>;

    /// Adds a blank device to the pool's volume group, which is made if there is none.
    fn add_device<'a>(
        &'a self,
        _pool: &'a str,
        _device: &'a str,
    ) -> BoxFuture<'a, Result<(), String>> {
        ready(Err("this machine has no volume groups".into())).boxed()
    }

    /// What has the volume on the node.
    fn user<'a>(
        &'a self,
        volume: &'a PoolVolume,
        must_know_pods: bool,
    ) -> BoxFuture<'a, Result<Option<Wait>, Error>>;

    /// Stops the arrays and volume groups that the node has activated on it. Returns whether it did.
    fn deactivate<'a>(&'a self, _volume: &'a PoolVolume) -> BoxFuture<'a, bool> {
        ready(false).boxed()
    }

    /// Opens it for a move.
    fn lend<'a>(&'a self, _volume: &'a PoolVolume) -> BoxFuture<'a, Result<Loan, String>> {
        ready(Err("this machine cannot move volumes".into())).boxed()
    }

    /// Checks or erases it.
    fn start_work(&self, volume: &PoolVolume, work: Work, reporter: Reporter);
}
