//! An admin's commands, as they ship. Each is a process, and meets the same faults as the others.

use std::time::Duration;

use anyhow::Result;
use holystone_admin::choice::Targets;
use holystone_admin::disk::Action;
use holystone_admin::{disk, pause, reclaim};
use holystone_api::Object;
use holystone_api::disk::{LocalDisk, State};
use holystone_controllers::statefulset::StatefulSet;
use holystone_runtime::Client;

use super::admin::is_left_by_tenant;
use super::questions::{context, propose};
use crate::actor::Actor;
use crate::product::Agreeable;
use crate::scenario::pick;
use crate::world::World;

impl World {
    /// After a recycler pod has vanished, the admin first makes sure that it does not run.
    pub(super) fn reclaim(&mut self) -> Option<()> {
        let name = self.any(is_left_by_tenant)?.key();
        if self.machines.lock().erasers.iter().any(|eraser| eraser.pod_uid().is_some()) {
            return None;
        }
        self.run_command(async move |client| {
            reclaim::run(client, &Targets::one(&name), &Agreeable).await
        })
    }

    pub(super) fn decide_on_disk(&mut self) -> Option<()> {
        let is_in_service = |state| matches!(state, State::Available | State::Bound);
        let is_careless = self.rng.u8(..8) == 0;
        let disk = self.any(|it: &LocalDisk| is_careless || !is_in_service(it.status.state))?;
        let (name, choice) = (disk.key(), self.rng.u8(..3));
        self.run_command(async move |client| match (disk.status.state, choice) {
            (State::Missing, 0) => {
                disk::run(client, &Targets::one(&name), &Action::Forget, &Agreeable).await
            }
            (_, 0) => {
                disk::run(client, &Targets::one(&name), &Action::Adopt(None), &Agreeable).await
            }
            _ => disk::run(client, &Targets::one(&name), &Action::Erase, &Agreeable).await,
        })
    }

    pub(super) fn cordon(&mut self) -> Option<()> {
        let disk = self.any(|_: &LocalDisk| true)?;
        self.run_command(async move |client| {
            disk::run(
                client,
                &Targets::one(disk.name()),
                &Action::Cordon(!disk.spec.cordoned),
                &Agreeable,
            )
            .await
        })
    }

    pub(super) fn replace(&mut self) -> Option<()> {
        let set: StatefulSet = self.any(|_| true)?;
        let pod = set.pod_name(self.rng.i64(set.wanted()));
        let timeout = Duration::from_secs(pick(&mut self.rng, &[1, 5]));
        self.run_command(async move |client| {
            let context = context(client);
            propose(&context, &pod).await?.carry_out(&context, &Agreeable, Some(timeout)).await
        })
    }

    pub(super) fn pause_or_resume(&mut self) -> Option<()> {
        self.set_paused(!self.is_paused());
        Some(())
    }

    /// One at a time: the admin first interrupts the last such command, if it still runs.
    pub(super) fn set_paused(&mut self, paused: bool) {
        let last = self.oracle.last_pause_command.map(|(command, _)| command);
        self.crash_all(|process| Some(process.actor) == last);
        self.calls.retain(|call| Some(call.by) != last);
        let command = self.start_command(Actor::Command, async move |client| match paused {
            true => pause::pause(client, "by the user", &Agreeable).await,
            false => pause::resume(client, &Agreeable).await,
        });
        self.oracle.last_pause_command = Some((command, paused));
    }

    fn run_command(
        &mut self,
        command: impl AsyncFnOnce(&Client) -> Result<()> + 'static,
    ) -> Option<()> {
        self.start_command(Actor::Command, command);
        Some(())
    }
}
