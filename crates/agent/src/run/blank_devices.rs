//! Answers which blank, checked devices each selector may have.

use std::collections::BTreeSet;

use holystone_api::disk::{DiskKind, DiskSpec, Identity};
use holystone_erase::{Bandwidth, DeviceState, ListedDevice};
use holystone_runtime::Error;

use super::{Agent, other_nodes, other_volumes};
use crate::config::Config;
use crate::host::SCAN;
use crate::host::blank::{self, Answer, Checks, NotBlank};
use crate::host::devices::Listing;
use crate::host::probe::Prober;
use crate::host::scan::Scan;
use crate::selection::{self, Choice, Obstacle, Taker, Verdict, links};

pub struct BlankDevices {
    checks: Checks,
    prober: Prober,
}

pub struct Finding<'a> {
    pub taker: Taker<'a>,
    pub device: ListedDevice,
    pub standing: Standing,
}

pub enum Standing {
    /// It was read to its end, and a moment ago was unused, unchanged and without a signature.
    Blank(Box<DeviceState>),
    /// It is being read, or waits its turn. The end of a check asks for a scan.
    Checking,
    Taken,
    /// Its class took it before, and has lost this link.
    Unlinked(links::Change),
    PassedOver(Obstacle),
}

impl BlankDevices {
    pub fn new(bandwidth: Bandwidth) -> Self {
        Self { checks: Checks::new(bandwidth), prober: Prober::default() }
    }

    /// Call it with all of the node's takers and a fresh scan: it stops the checks that none of them needs.
    /// Also gives the errors in listing the devices.
    pub(super) async fn find<'a>(
        &self,
        agent: &Agent,
        config: &Config,
        scan: &Scan,
        takers: &[Taker<'a>],
    ) -> Result<(Vec<Finding<'a>>, Vec<String>), Error> {
        if takers.is_empty() {
            self.checks.retain(|_| false);
            return Ok(Default::default());
        }
        // One that cannot be decoded may be any device's.
        agent.caches.disks.require_complete("")?;
        agent.caches.volumes.require_complete("")?;
        let is_wanted = |device: &_| takers.iter().any(|taker| taker.selector.matches(device));
        let listing = &Listing::of(&self.prober, is_wanted).await;
        let (disks, volumes) = (&agent.caches.disks.all()?, &agent.caches.volumes.all()?);
        let pools = &agent.pool_places.lock().clone().unwrap_or_default();
        let choices = selection::choices(&selection::View {
            config,
            takers,
            listing,
            scan,
            disks,
            volumes,
            pools,
        });
        let candidates = choices.iter().filter(|it| matches!(it.verdict, Verdict::Candidate(_)));
        let candidates: BTreeSet<&str> = candidates.map(|it| &*it.device.path).collect();
        self.checks.retain(|path| candidates.contains(path));

        let mut findings = Vec::new();
        for Choice { taker, device, verdict } in choices {
            let standing = match verdict {
                Verdict::Taken => Standing::Taken,
                Verdict::Unlinked(link) => Standing::Unlinked(link),
                Verdict::PassedOver(obstacle) => Standing::PassedOver(obstacle),
                Verdict::Candidate(state) => {
                    let limit = config.max_concurrent_erasures;
                    self.advance(agent, taker, device, state, limit).await?
                }
            };
            findings.push(Finding { taker, device: device.clone(), standing });
        }
        Ok((findings, listing.errors.clone()))
    }

    async fn advance(
        &self,
        agent: &Agent,
        taker: Taker<'_>,
        device: &ListedDevice,
        state: &DeviceState,
        limit: usize,
    ) -> Result<Standing, Error> {
        let refuse = |why: NotBlank| {
            self.checks.refuse(device, state, why.clone());
            Ok(Standing::PassedOver(why.into()))
        };
        let was_read = match self.checks.answer(device, state) {
            Answer::Not(why) => return Ok(Standing::PassedOver(why.into())),
            Answer::Pending => return Ok(Standing::Checking),
            Answer::None if self.checks.running() >= limit => return Ok(Standing::Checking),
            Answer::None => false,
            Answer::Blank => true,
        };
        // The list of PVs may be as old as the check.
        if was_read && self.checks.is_news(device) {
            agent.other_volumes.forget().await;
        }
        // Also before the check, which would disturb a pod that is being given the device.
        if let Some(rival) = rival(agent, taker, device, state).await? {
            return refuse(NotBlank::InUse(rival));
        }
        if !was_read {
            let queue = agent.node_queue.clone();
            self.checks.start(device, state, move || queue.add(SCAN));
            return Ok(Standing::Checking);
        }
        // The read may have taken hours.
        let subject = (device.clone(), state.clone());
        match self.prober.run(&device.path, move || blank::glance(&subject.0, &subject.1)).await {
            Ok(Ok(())) => Ok(Standing::Blank(state.clone().into())),
            Ok(Err(why)) => refuse(why),
            Err(error) => refuse(NotBlank::Unknown(error.to_string())),
        }
    }
}

/// What leads to the device that the agent's caches do not show.
async fn rival(
    agent: &Agent,
    taker: Taker<'_>,
    device: &ListedDevice,
    state: &DeviceState,
) -> Result<Option<String>, Error> {
    let node = &agent.settings.node_name;
    let identity = Identity { kind: DiskKind::Device, id: state.id.clone(), weak: false };
    let spec = DiskSpec::new(node, identity, "", &device.path, &device.path);
    if let Some(volume) = other_volumes::leading_to(agent, &spec).await? {
        return Ok(Some(format!("PV {volume} leads to it")));
    }
    let class = taker.class().map(|name| agent.caches.classes.get(name)).transpose()?.flatten();
    let namesakes = other_nodes::with_id(&agent.context.client, &state.id).await?;
    Ok(selection::on_another_node(node, class.as_deref(), state, &namesakes))
}
