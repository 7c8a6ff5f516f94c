//! An agent for tests of what it reads from the API server. Its node has no disks.

use std::path::PathBuf;

use futures::FutureExt;
use futures::future::{BoxFuture, pending};
use holystone_api::Wait;
use holystone_api::disk::DiskSpec;
use holystone_runtime::Error;
use holystone_runtime::mock::Mock;

use super::Agent;
use crate::Settings;
use crate::config::Config;
use crate::host::simulated::{Host, Inventory, Sighting, Simulated};
use crate::host::tasks::{Reporter, Work};

pub(super) fn agent(server: Mock) -> Agent {
    let settings = Settings { node_name: "n1".into(), ..Settings::default() };
    Agent::new(settings, server.start().1, Config::default(), |_, _| {
        Box::new(Simulated(Box::new(NeverAnswers)))
    })
}

struct NeverAnswers;

impl Host for NeverAnswers {
    fn lock_folders(&self, _: &Config) -> Result<(), PathBuf> {
        Ok(())
    }

    fn scan(&self, _: &Config) -> BoxFuture<'_, Inventory> {
        pending().boxed()
    }

    fn sight(&self, _: &DiskSpec, _: bool) -> BoxFuture<'_, Result<Sighting, Error>> {
        pending().boxed()
    }

    fn user(
        &self,
        _: &DiskSpec,
        _: Vec<String>,
        _: bool,
    ) -> BoxFuture<'_, Result<Option<Wait>, Error>> {
        pending().boxed()
    }

    fn start(&self, _: &DiskSpec, _: Work, _: Reporter) {}
}
