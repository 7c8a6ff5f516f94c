//! A replica's claims are deleted by accident, and an admin puts the old data back.

use anyhow::Result;
use holystone_api::kubernetes::{Claim, Pod, Volume};
use holystone_api::{Object, Write, names};
use holystone_controllers::restore::{Catalogue, Restorer};

use super::admin::is_left_by_tenant;
use crate::actor::Actor;
use crate::product::Agreeable;
use crate::scenario::TENANT_NAMESPACE;
use crate::tally::Count;
use crate::world::World;

impl World {
    /// Its set makes it again, with empty claims.
    pub(super) fn delete_replica(&mut self) -> Option<()> {
        let pod = self.any(|pod: &Pod| pod.is_ready() && !pod.metadata.is_terminating())?;
        let claims: Vec<Claim> = self.server.claims_of(&pod)?.into_iter().cloned().collect();
        // So that there is old data in a class with no undo period too.
        let is_held = self.rng.bool();
        for claim in &claims {
            let volume = self.server.get::<Volume>(&claim.spec.volume_name).filter(|_| is_held);
            let hold = volume.map(|it| Write::annotate(it, names::UNDO_PERIOD, Some("60s")));
            hold.and_then(|hold| self.send(hold));
            self.send(Write::delete(claim));
        }
        self.send(Write::delete(&pod))
    }

    /// At times while another is under way.
    pub(super) fn swap(&mut self) -> Option<()> {
        let volume = self.any(is_left_by_tenant)?;
        if self.is_swapping() && self.rng.u8(..10) > 0 {
            return None;
        }
        let claim = volume.claim()?.name.clone();
        if self.rng.u8(..3) == 0 {
            self.run_restorer(async move |it| it.swap(&[&claim], Some(volume.name())).await);
        } else {
            self.run_restorer(async |it| it.swap_all().await);
        }
        Some(())
    }

    pub(super) fn finish_swap(&mut self) -> Option<()> {
        self.any(has_note)?;
        self.run_restorer(async |it| it.finish_swap().await.map(drop));
        Some(())
    }

    pub(super) fn cancel_swap(&mut self) -> Option<()> {
        self.any(has_note)?;
        self.tally.count(Count::SwapsCancelled);
        let command = self.run_restorer(async |it| it.cancel_swap().await.map(drop));
        self.oracle.overrule_swaps.insert(command);
        Some(())
    }

    /// Finishes a swap that was interrupted, and gives up one that cannot be finished.
    pub fn tidy_up_a_swap(&mut self, is_last_try: bool) -> Option<()> {
        let keeps_a_pod = self.any(|pod: &Pod| pod.metadata.has_finalizer(names::SWAP_FINALIZER));
        if keeps_a_pod.is_none() {
            self.any(has_note)?;
        }
        if (self.rng.u8(..4) == 0 || is_last_try) && self.cancel_swap().is_some() {
            return Some(());
        }
        self.run_restorer(async |it| it.finish_swap().await.map(drop));
        Some(())
    }

    fn is_swapping(&self) -> bool {
        self.processes.iter().any(|process| matches!(process.actor, Actor::Restore(_)))
    }

    pub(super) fn run_restorer(
        &mut self,
        command: impl AsyncFnOnce(&mut Restorer) -> Result<()> + 'static,
    ) -> Actor {
        self.start_command(Actor::Restore, async move |client| {
            let catalogue = Catalogue::read(client, &Agreeable).await?;
            command(&mut Restorer::new(client.clone(), catalogue, TENANT_NAMESPACE, &Agreeable))
                .await
        })
    }
}

fn has_note(volume: &Volume) -> bool {
    volume.metadata.annotation(names::SWAP).is_some()
}
