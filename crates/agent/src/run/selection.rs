//! Links the blank disks that classes select into their folders, adds those that pools select to their volume groups,
//! and says why the others are passed over.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use holystone_api::Event;
use holystone_erase::Bandwidth;
use parking_lot::Mutex;

use super::Agent;
use super::blank_devices::{BlankDevices, Finding, Standing};
use super::discovery::SURVEY;
use super::pools::POOLS;
use crate::config::Config;
use crate::host::devices::describe;
use crate::host::link;
use crate::host::probe::Prober;
use crate::host::scan::Scan;
use crate::selection::{Taker, links};

const CHECKING: &str = "DeviceChecking";
const TAKEN: &str = "DeviceTaken";
const PASSED_OVER: &str = "DevicePassedOver";
const FAILED: &str = "DeviceSelectionFailed";

pub struct Selection {
    devices: BlankDevices,
    prober: Prober,
    /// Each message, with the path of the device that it is about, for as long as that is selected.
    told: Mutex<BTreeSet<(String, String)>>,
    is_busy: AtomicBool,
}

impl Selection {
    pub fn new(bandwidth: Bandwidth) -> Self {
        let (prober, told, is_busy) = Default::default();
        Self { devices: BlankDevices::new(bandwidth), prober, told, is_busy }
    }

    /// Whether more disks may be about to be taken.
    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Ordering::Relaxed)
    }

    /// Scans the disk folders, and gives them as they are once the selectors have had their turn.
    pub(super) async fn scan(&self, agent: &Agent, config: &Config) -> Scan {
        let mut scan = agent.host.scan(config).await;
        let mut has_changed = false;
        for removal in links::misleading(&scan) {
            let message =
                format!("{:?} led to another loop device, and is removed", removal.host_path);
            has_changed |= self.change(agent, "", removal, "LinkRemoved", message).await;
        }
        if std::mem::take(&mut has_changed) {
            scan = agent.host.scan(config).await;
        }
        let pools = agent.pools.lock().clone();
        let takers = Taker::all(config, &pools);
        // Until then another agent may have them, and their own disks are not known. Their first listing asks for a scan.
        if takers.iter().any(|taker| taker.class().is_none()) && agent.pool_places.lock().is_none()
        {
            self.is_busy.store(true, Ordering::Relaxed);
            return scan;
        }
        let found = self.devices.find(agent, config, &scan, &takers).await;
        let mut is_busy = found.is_err();
        match found {
            Ok((findings, errors)) => {
                let is_selected = |path: &str| findings.iter().any(|it| it.device.path == path);
                self.told.lock().retain(|(path, told)| is_selected(path) || errors.contains(told));
                errors.into_iter().for_each(|error| self.tell(agent, "", FAILED, error));
                for finding in findings {
                    is_busy |= matches!(finding.standing, Standing::Checking);
                    has_changed |= self.act(agent, config, finding).await;
                }
            }
            Err(error) => self.tell(agent, "", FAILED, format!("no device is taken: {error}")),
        }
        if self.is_busy.swap(is_busy, Ordering::Relaxed) && !is_busy {
            agent.node_queue.add(SURVEY);
        }
        if has_changed { agent.host.scan(config).await } else { scan }
    }

    /// Returns whether a folder has changed.
    async fn act(&self, agent: &Agent, config: &Config, finding: Finding<'_>) -> bool {
        let Finding { taker, device, standing } = finding;
        let subject = format!("{} ({})", device.path, describe(&device));
        let link = match standing {
            Standing::Taken => return false,
            Standing::Checking => {
                let message =
                    format!("{subject} is read to its end, and goes to {taker} if it is blank");
                self.tell(agent, &device.path, CHECKING, message);
                return false;
            }
            Standing::Blank(state) if taker.class().is_none() => {
                self.add_to_pool(
                    agent,
                    taker.name,
                    &device.path,
                    state.stable_link.as_deref(),
                    &subject,
                )
                .await;
                return false;
            }
            Standing::Blank(state) => links::new(config, taker.name, &device, &state),
            Standing::Unlinked(link) => Ok(link),
            Standing::PassedOver(obstacle) => Err(obstacle),
        };
        match link {
            Ok(link) => {
                let message = format!("{subject} is linked as {:?} for {taker}", link.host_path);
                self.change(agent, &device.path, link, TAKEN, message).await
            }
            Err(obstacle) => {
                let message = format!("{subject} is passed over for {taker}: {obstacle}");
                self.tell(agent, &device.path, PASSED_OVER, message);
                false
            }
        }
    }

    async fn add_to_pool(
        &self,
        agent: &Agent,
        pool: &str,
        path: &str,
        link: Option<&str>,
        subject: &str,
    ) {
        // Its `LocalPool` says why a pool cannot be listed.
        if !agent.pool_places.lock().as_ref().is_some_and(|places| places.contains_key(pool)) {
            return;
        }
        let Some(stores) = agent.stores.as_deref().filter(|_| !agent.context.client.is_dry_run())
        else {
            return tracing::info!("but for --dry-run: {subject} joins pool {pool}");
        };
        match stores.add_device(pool, link.unwrap_or(path)).await {
            Ok(()) => publish(agent, TAKEN, format!("{subject} has joined pool {pool}")),
            Err(cause) => {
                return self.tell(
                    agent,
                    path,
                    FAILED,
                    format!("{subject} cannot join pool {pool}: {cause}"),
                );
            }
        }
        *agent.pool_places.lock() = None;
        agent.pool_queue.add(POOLS);
    }

    async fn change(
        &self,
        agent: &Agent,
        device: &str,
        link: links::Change,
        reason: &str,
        message: String,
    ) -> bool {
        if agent.context.client.is_dry_run() {
            tracing::info!("but for --dry-run: {message}");
            return false;
        }
        let links::Change { host_path, agent_path, target } = link;
        let set = self.prober.run(&host_path, move || link::set(&agent_path, target.as_deref()));
        let cause = match set.await {
            Ok(Ok(false)) => return false,
            Ok(Ok(true)) => {
                publish(agent, reason, message);
                return true;
            }
            Ok(Err(error)) => error.to_string(),
            Err(error) => error.to_string(),
        };
        self.tell(agent, device, FAILED, format!("cannot change the link {host_path:?}: {cause}"));
        false
    }

    fn tell(&self, agent: &Agent, path: &str, reason: &str, message: String) {
        if self.told.lock().insert((path.to_owned(), message.clone())) {
            publish(agent, reason, message);
        }
    }
}

fn publish(agent: &Agent, reason: &str, message: String) {
    match agent.caches.node().filter(|_| [CHECKING, TAKEN].contains(&reason)) {
        Some(node) => agent.context.events.publish(Event::normal(&*node, reason, message)),
        None => agent.warn(reason, &message),
    }
}
