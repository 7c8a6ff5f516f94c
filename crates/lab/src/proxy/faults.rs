//! The faults that are in force, and the handles by which a test follows and lifts them.

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Match, Request};
use crate::DEADLINE;

/// When a request is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// Before the API server sees it.
    Before,
    /// After the API server has answered it, before the client hears the answer.
    After,
}

/// A fault that is in force until this is dropped.
#[must_use = "the fault is lifted when this is dropped"]
pub struct Fault {
    pub(super) hits: watch::Receiver<Vec<Request>>,
    pub(super) _lift: DropGuard,
}

impl Fault {
    /// The requests that it has struck so far.
    pub fn hits(&self) -> Vec<Request> {
        self.hits.borrow().clone()
    }

    /// Waits until it has struck a request, and returns the first.
    pub async fn reached(&self) -> Result<Request> {
        let mut hits = self.hits.clone();
        let struck = tokio::time::timeout(DEADLINE, hits.wait_for(|hits| !hits.is_empty())).await;
        Ok(struck.context("no request reached the fault")??[0].clone())
    }
}

/// A point at which requests are stopped, from [`Proxy::stop_at`](super::Proxy::stop_at).
///
/// Dropping it closes the stopped requests' connections: one stopped before is never applied, and
/// the answer to one stopped after is lost.
#[must_use = "the stop is lifted when this is dropped"]
pub struct Stop {
    pub(super) fault: Fault,
    pub(super) resumed: CancellationToken,
}

impl Stop {
    /// Waits until the request has come, and with [`Moment::After`] has been applied, and returns
    /// it.
    pub async fn reached(&self) -> Result<Request> {
        self.fault.reached().await
    }

    /// Whether [`reached`](Self::reached) would return at once.
    pub fn is_reached(&self) -> bool {
        !self.fault.hits.borrow().is_empty()
    }

    /// Lets the stopped requests go on, as if they had only been slow.
    pub fn resume(self) {
        self.resumed.cancel();
    }
}

#[derive(Clone)]
pub(super) enum Effect {
    Reject { status: u16, times: usize },
    Stop { nth: usize, moment: Moment, resumed: CancellationToken },
    HoldEvents,
}

#[derive(Clone)]
pub(super) struct Rule {
    pub applies_to: Match,
    pub effect: Effect,
    /// How many requests it has applied to, the present one included.
    pub seen: usize,
    pub lifted: CancellationToken,
    hits: watch::Sender<Vec<Request>>,
}

impl Rule {
    pub fn new(applies_to: Match, effect: Effect) -> (Self, Fault) {
        let (hits, receiver) = watch::channel(vec![]);
        let lifted = CancellationToken::new();
        let fault = Fault { hits: receiver, _lift: lifted.clone().drop_guard() };
        (Self { applies_to, effect, seen: 0, lifted, hits }, fault)
    }

    pub fn concerns(&self, request: &Request) -> bool {
        !self.lifted.is_cancelled() && self.applies_to.matches(request)
    }

    pub fn record_hit(&self, request: &Request) {
        self.hits.send_modify(|hits| hits.push(request.clone()));
    }

    /// The status with which it answers the present request, if any.
    pub fn rejection(&self) -> Option<u16> {
        match self.effect {
            Effect::Reject { status, times } if self.seen <= times => Some(status),
            _ => None,
        }
    }

    /// Waits for as long as it stops the present request at `now`. An error means that the request
    /// is abandoned.
    pub async fn pass(&self, now: Moment, request: &Request) -> Result<()> {
        let Effect::Stop { nth, moment, resumed } = &self.effect else { return Ok(()) };
        if self.seen == *nth && now == *moment {
            self.record_hit(request);
        } else if !(self.seen > *nth && now == Moment::Before) {
            return Ok(());
        }
        self.lifted.cancelled().await;
        anyhow::ensure!(resumed.is_cancelled(), "abandoned at a stop");
        Ok(())
    }
}
