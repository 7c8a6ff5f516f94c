//! One pass for all Pending claims of a class, so that the cost is the sum of claims and volumes, not their product.

use std::time::Duration;

use holystone_api::Object;
use holystone_api::kubernetes::Claim;
use holystone_runtime::{Error, Next};

use super::{Reclaimer, wake};
use crate::reclaim::claims::explain_pending;
use crate::reclaim::nudge::is_refused;
use crate::reclaim::stock::Stock;

/// One pass serves a burst of changes.
const BURST: Duration = Duration::from_millis(50);

impl Reclaimer {
    pub(super) fn wake_pending(&self, class: &str) {
        self.pending_queue.add_after(class, BURST);
    }

    pub(super) async fn reconcile_pending(&self, name: String) -> Result<Next, Error> {
        let (claims, class) = (self.pending_claims_by_class.find(&name)?, self.classes.get(&name)?);
        if claims.is_empty() {
            self.nudges.lock().remove(&name);
            return Ok(Next::OnChange);
        }
        let (class, now) = (class.as_deref(), self.context.now());
        let unbound = self.volumes_by.find(&wake::unbound_in(&name))?;
        let stock = Stock::take(&unbound, class, now);
        let explained = claims.iter().filter_map(|claim| explain_pending(claim, class, &stock));
        for event in explained.flat_map(|plan| plan.events) {
            self.context.events.publish_if_changed(event);
        }

        // The binder serves the claims of any other class, and looks again by itself.
        let is_scheduled = class.is_some_and(|it| it.volume_binding_mode == "WaitForFirstConsumer");
        let mut waiting = claims.iter().filter(|claim| is_scheduled && self.has_refused_pod(claim));
        let free = waiting.find_map(|claim| Some((&**claim, stock.own_free(claim)?)));
        let plan = {
            let mut by_class = self.nudges.lock();
            let nudges = by_class.entry(name).or_default();
            let (next, plan) = nudges.plan(free, now);
            *nudges = next;
            plan
        };
        self.context.carry_out(plan).await
    }

    fn has_refused_pod(&self, claim: &Claim) -> bool {
        let users = self.pods_by_claim.find(&claim.key()).unwrap_or_default();
        users.iter().any(|pod| is_refused(pod))
    }
}
