//! How a Linux node's pools answer the agent.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use holystone_api::Wait;
use holystone_api::pool::{PoolVolume, VolumeName};
use holystone_api::reason::Reason;
use holystone_api::record::Level;
use holystone_erase::{
    Bandwidth, Control, ErrorKind, Failure, Method, Outcome, Request, Verification,
};
use holystone_node::kubelet::Mounted;
use holystone_node::{Account, Invocation};
use holystone_pool::csi::{self, Refusal};
use holystone_pool::{Absence, Host, Inventory, Loan, Location, Place, Pool};
use holystone_runtime::{Error, Health};
use parking_lot::Mutex;

use super::linux::{find_device_user, find_pod};
use super::probe::Prober;
use super::stores::{Change, Lookup, NotStarted, Stores};
use super::tasks::{Ending, Reporter, Work};
use super::worker;
use crate::Settings;
use crate::config::Pools;

/// The readiness check.
const REGISTRATION: &str = "csi-registration";

type OpenPools = Arc<Mutex<HashMap<String, (Location, Arc<Pool>)>>>;

pub struct LinuxStores {
    settings: Settings,
    health: Health,
    host: Arc<Host>,
    prober: Prober,
    bandwidth: Bandwidth,
    pools: OpenPools,
    /// Whether the kubelet's socket has yet to be opened.
    must_serve: Mutex<bool>,
}

impl LinuxStores {
    /// A dry run serves no kubelet.
    pub fn new(
        settings: &Settings,
        health: &Health,
        state_dir: Option<PathBuf>,
        bandwidth: Bandwidth,
        dry_run: bool,
    ) -> Self {
        Self {
            host: Host::new(&settings.node_proc, state_dir.map(|folder| folder.join("keys"))),
            settings: settings.clone(),
            health: health.clone(),
            prober: Prober::default(),
            bandwidth,
            pools: OpenPools::default(),
            must_serve: Mutex::new(!dry_run),
        }
    }

    /// On a thread, and only for as long as a healthy disk would take.
    async fn ask<T: Send + 'static>(
        &self,
        pool: &str,
        about: &str,
        question: impl FnOnce(&Pool) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let found = open_pool(&self.pools, pool);
        let pool = found
            .map_err(|cause| Error::Unknown { what: format!("the state of {about}"), cause })?;
        self.prober.run(about, move || question(&pool)).await
    }
}

fn open_pool(pools: &OpenPools, name: &str) -> Result<Arc<Pool>, String> {
    let found = pools.lock().get(name).map(|(_, pool)| pool.clone());
    found.ok_or_else(|| format!("the agent has no pool {name}"))
}

impl Stores for LinuxStores {
    fn start(&self, pools: &Pools, lookup: Lookup) -> Result<(), NotStarted> {
        let mut open = self.pools.lock();
        open.retain(|name, (location, _)| {
            pools.get(name).is_some_and(|pool| pool.location == *location)
        });
        for (name, pool) in pools {
            let new = || (pool.location.clone(), Arc::new(Pool::new(&self.host, &pool.location)));
            open.entry(name.clone()).or_insert_with(new);
        }
        let mut must_serve = self.must_serve.lock();
        if *must_serve && !pools.is_empty() {
            let volumes = Box::new(ForKubelet {
                lookup,
                settings: self.settings.clone(),
                pools: self.pools.clone(),
                health: self.health.clone(),
            });
            let service = csi::Service {
                node_name: self.settings.node_name.clone(),
                host: self.host.clone(),
                volumes,
            };
            csi::serve(&self.settings.kubelet_dir, service).map_err(|error| match error.kind() {
                io::ErrorKind::WouldBlock => NotStarted::AnotherAgent,
                _ => NotStarted::Failed(format!("{error}; mount the kubelet's folder into the agent, and name it with --kubelet-dir")),
            })?;
            *must_serve = false;
        }
        Ok(())
    }

    fn list<'a>(
        &'a self,
        pool: &'a str,
        known: Option<Place>,
    ) -> BoxFuture<'a, Result<Inventory, Absence>> {
        let listed = self.ask(pool, pool, move |pool| pool.list(known.as_ref()));
        listed
            .map(|listed| {
                listed.unwrap_or_else(|error| Err(Absence::Unreadable(error.to_string())))
            })
            .boxed()
    }

    fn change<'a>(
        &'a self,
        pool: &'a str,
        name: &'a VolumeName,
        change: Change,
    ) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(async move {
            let (pool, name) = (open_pool(&self.pools, pool)?, name.clone());
            let control = Control::new(self.bandwidth.clone());
            let thread = tokio::task::spawn_blocking(move || match change {
                Change::Make(bytes) => pool.make(&name, bytes, &control),
                Change::Grow(bytes) => pool.grow(&name, bytes, &control),
                Change::Remove => pool.remove(&name),
                Change::RemoveSpare => pool.remove_spare(&name),
            });
            thread.await.map_err(io::Error::other).flatten().map_err(|error| error.to_string())
        })
    }

    fn add_device<'a>(
        &'a self,
        pool: &'a str,
        device: &'a str,
    ) -> BoxFuture<'a, Result<(), String>> {
        let path = PathBuf::from(device);
        let added = self.ask(pool, device, move |pool| {
            pool.add_device(&path).map_err(|error| error.to_string())
        });
        added.map(|added| added.map_err(|error| error.to_string()).flatten()).boxed()
    }

    fn user<'a>(
        &'a self,
        volume: &'a PoolVolume,
        must_know_pods: bool,
    ) -> BoxFuture<'a, Result<Option<Wait>, Error>> {
        let (name, settings) = (volume.name.clone(), self.settings.clone());
        let look = move |pool: &Pool| {
            find_pod(&settings, name.stem(), Mounted::ByCsi, must_know_pods).or_else(|| match pool
                .device(&name)
            {
                Ok(device) => find_device_user(&device?),
                Err(error) => {
                    Some(Reason::InUse.wait(format!("cannot tell whether it is in use: {error}")))
                }
            })
        };
        self.ask(&volume.pool, volume.name.stem(), look).boxed()
    }

    fn deactivate<'a>(&'a self, volume: &'a PoolVolume) -> BoxFuture<'a, bool> {
        let name = volume.name.clone();
        let stop = move |pool: &Pool| {
            let device = pool.device(&name).ok()??;
            let id = holystone_erase::examine(&device).ok()?.ok()?.identity.id;
            holystone_erase::deactivate((&device, &id), &[], &Control::default()).ok()
        };
        self.ask(&volume.pool, volume.name.stem(), stop)
            .map(|stopped| matches!(stopped, Ok(Some(()))))
            .boxed()
    }

    fn lend<'a>(&'a self, volume: &'a PoolVolume) -> BoxFuture<'a, Result<Loan, String>> {
        let name = volume.name.clone();
        let lent = self.ask(&volume.pool, volume.name.stem(), move |pool| {
            pool.lend(&name).map_err(|error| error.to_string())
        });
        lent.map(|lent| lent.map_err(|error| error.to_string()).flatten()).boxed()
    }

    fn start_work(&self, volume: &PoolVolume, work: Work, reporter: Reporter) {
        let (pool, name) = (open_pool(&self.pools, &volume.pool), volume.name.clone());
        let perform = move |work: &Work, reporter: &Reporter| {
            let (pool, control) = (pool.map_err(io::Error::other), &reporter.control);
            match work {
                Work::Check { .. } => Ending::Checked(
                    pool.and_then(|pool| is_clean(&pool, &name, control))
                        .map_err(|it| it.to_string()),
                ),
                Work::Erase(request) => {
                    let erased = pool.and_then(|pool| erase(&pool, &name, request, reporter));
                    reporter.ending(erased.unwrap_or_else(|error| failure(&error, control).into()))
                }
            }
        };
        tokio::spawn(worker::supervise(perform, work, reporter));
    }
}

fn is_clean(pool: &Pool, name: &VolumeName, control: &Control) -> io::Result<bool> {
    holystone_erase::is_clean(&pool.for_eraser(name)?.device, None, control)
        .map_err(io::Error::other)
}

fn erase(
    pool: &Pool,
    name: &VolumeName,
    request: &Request,
    reporter: &Reporter,
) -> io::Result<Account> {
    let erasable = pool.for_eraser(name)?;
    // Its name in the pool says which volume it is. Its device is new.
    let mut request =
        Request { identity: None, no_offload: erasable.must_write_zeros(), ..request.clone() };
    if name.encrypted {
        (request.method, request.verification, request.resume_from) =
            (Method::Zero, Verification::Full, None);
    }
    let invocation = Invocation::new(Some(&erasable.device), request).with(reporter.treatment);
    let mut account = invocation.run(&reporter.control);
    let (Outcome::Erased(report), level) = (&mut account.outcome, &mut account.stated.level) else {
        return Ok(account);
    };
    if name.encrypted {
        // The eraser's own level is true of the header alone.
        *level = Some(Level::KeyDestroyed);
        if !erasable.destroy_key()? {
            *level = Some(Level::None);
            report.output = "only its header was erased, as its key is missing".into();
        }
    } else if erasable.may_have_lost_blocks() {
        *level = (*level).min(Some(Level::Unmapped));
    }
    Ok(account)
}

fn failure(error: &io::Error, control: &Control) -> Outcome {
    let kind =
        if error.kind() == io::ErrorKind::ResourceBusy { ErrorKind::InUse } else { ErrorKind::Io };
    Outcome::Failed(Failure {
        kind,
        message: error.to_string(),
        destroyed: control.progress().destroyed,
        output: String::new(),
    })
}

struct ForKubelet {
    lookup: Lookup,
    settings: Settings,
    pools: OpenPools,
    health: Health,
}

impl csi::Volumes for ForKubelet {
    fn pool_of(&self, name: &VolumeName) -> Result<Arc<Pool>, Refusal> {
        open_pool(&self.pools, &(self.lookup)(name)?.0).map_err(Refusal::NotNow)
    }

    fn check_usable(&self, name: &VolumeName) -> Result<(), Refusal> {
        (self.lookup)(name)?.1.map_or(Ok(()), |cause| Err(Refusal::NotNow(cause)))
    }

    fn has_pod(&self, name: &VolumeName) -> bool {
        find_pod(&self.settings, name.stem(), Mounted::ByCsi, true).is_some()
    }

    fn registered(&self, result: Result<(), String>) {
        match &result {
            Ok(()) => tracing::info!("the kubelet has registered the CSI driver"),
            Err(cause) => tracing::warn!("the kubelet has refused the CSI driver: {cause}"),
        }
        self.health.report(REGISTRATION, result);
    }
}
