//! Watches, gathers the views of the three plans, and carries them out.

use std::time::Duration;

use holystone_api::disk::LocalDisk;
use holystone_api::kubernetes::{Node, Pod, Volume};
use holystone_api::local_path::{Folder, Stage};
use holystone_api::pool::PoolClass;
use holystone_api::{Event, Object, Plan, key, names};
use holystone_runtime::{Cache, Context, Error, Index, Next, Pause, Query, Queue};

use super::config::{Config, ConfigMap};
use super::helper::Action;
use super::request::{self, Asked};
use super::rival::Neighbour;
use super::{Flags, scripts, takeover, wanted};
use crate::provision::claim::{ClaimOfClass, FAILED, PoolClaim};

const WORKERS: usize = 8;
/// Events expire, and no watch here says that a node has come.
const REMINDER: Duration = Duration::from_secs(60);

pub async fn run(context: &Context, namespace: &str, flags: &Flags) -> anyhow::Result<()> {
    let worker = Worker::new(context, namespace, flags);
    tokio::join!(
        worker.claims.synced(),
        worker.classes.synced(),
        worker.volumes.synced(),
        worker.disks.synced(),
        worker.pods.synced(),
        worker.nodes.synced(),
        worker.neighbours.synced(),
        worker.config_maps.synced(),
        worker.pause.synced(),
    );
    worker.listen();
    tokio::join!(
        worker.claim_queue.run(WORKERS, |key| worker.request(key)),
        worker.volume_queue.run(WORKERS, |name| worker.take_over(name)),
        worker.disk_queue.run(WORKERS, |name| worker.run_scripts(name)),
    );
    Ok(())
}

struct Worker<'a> {
    context: &'a Context,
    namespace: &'a str,
    flags: &'a Flags,
    claims: Cache<PoolClaim>,
    classes: Cache<PoolClass>,
    volumes: Cache<Volume>,
    disks: Cache<LocalDisk>,
    /// By `pv/NAME`, and by `claim/KEY` while they are requests.
    disks_by: Index<LocalDisk>,
    pods: Cache<Pod>,
    nodes: Cache<Node>,
    neighbours: Cache<Neighbour>,
    config_maps: Cache<ConfigMap>,
    pause: Pause,
    claim_queue: Queue,
    volume_queue: Queue,
    disk_queue: Queue,
}

fn keys_of_disk(disk: &LocalDisk) -> Vec<String> {
    let Some(Folder { volume, request, .. }) = Folder::of(disk) else { return Vec::new() };
    let claim = request.map(|request| format!("claim/{}", request.claim.key()));
    claim.into_iter().chain([format!("pv/{volume}")]).collect()
}

impl<'a> Worker<'a> {
    fn new(context: &'a Context, namespace: &'a str, flags: &'a Flags) -> Self {
        let disks = context.cache();
        let config_map =
            Query { namespace: flags.namespace.clone(), ..Query::name(&flags.config_map) };
        Self {
            claims: context.cache(),
            classes: context.cache(),
            volumes: context.cache(),
            disks_by: disks.index(keys_of_disk),
            pods: context.cache(),
            nodes: context.cache(),
            neighbours: context.cache_of(Query::namespace(&flags.namespace)),
            config_maps: context.cache_of(config_map),
            pause: context.pause(),
            claim_queue: context.queue("local-path-claims"),
            volume_queue: context.queue("local-path-volumes"),
            disk_queue: context.queue("local-path-scripts"),
            context,
            namespace,
            flags,
            disks,
        }
    }

    fn listen(&self) {
        let claims = self.claim_queue.clone();
        self.claims.on_change(move |old, new| {
            old.into_iter()
                .chain(new)
                .filter(|it| it.needs_volume())
                .for_each(|it| claims.add(it.key()));
        });
        let (volumes, provisioner) = (self.volume_queue.clone(), self.flags.provisioner.clone());
        self.volumes.on_change(move |_, new| {
            new.into_iter()
                .filter(|it| takeover::is_of(it, &provisioner))
                .for_each(|it| volumes.add(it.name()));
        });
        let (claims, volumes, disks) =
            (self.claim_queue.clone(), self.volume_queue.clone(), self.disk_queue.clone());
        let wake_disk = move |disk: &LocalDisk| {
            let Some(folder) = Folder::of(disk) else { return };
            folder.request.into_iter().for_each(|request| claims.add(request.claim.key()));
            volumes.add(folder.volume);
            disks.add(disk.name());
        };
        let wake = wake_disk.clone();
        self.disks.on_change(move |old, new| new.or(old).into_iter().for_each(&wake));
        let disks = self.disk_queue.clone();
        self.pods.on_later_change(move |old, new| {
            let helper =
                new.or(old).filter(|pod| pod.metadata.label(names::LOCAL_PATH_HELPER).is_some());
            helper
                .iter()
                .flat_map(|pod| &pod.metadata.owner_references)
                .for_each(|disk| disks.add(&disk.name));
        });

        let (claims, volumes, disks) =
            (self.claims.clone(), self.volumes.clone(), self.disks.clone());
        let (claim_queue, volume_queue) = (self.claim_queue.clone(), self.volume_queue.clone());
        let provisioner = self.flags.provisioner.clone();
        let wake_all = move || {
            let (claims, volumes) =
                (claims.all().unwrap_or_default(), volumes.all().unwrap_or_default());
            claims.iter().filter(|it| it.needs_volume()).for_each(|it| claim_queue.add(it.key()));
            volumes
                .iter()
                .filter(|it| takeover::is_of(it, &provisioner))
                .for_each(|it| volume_queue.add(it.name()));
            disks.all().unwrap_or_default().iter().for_each(|disk| wake_disk(disk));
        };
        self.pause.on_change(wake_all.clone());
        let wake = wake_all.clone();
        self.config_maps.on_later_change(move |_, _| wake());
        let wake = wake_all.clone();
        self.classes.on_later_change(move |_, _| wake());
        let wake = wake_all.clone();
        self.nodes.on_later_change(move |_, new| new.is_none().then(&wake).unwrap_or_default());
        let provisioner = self.flags.provisioner.clone();
        self.neighbours.on_later_change(move |old, new| {
            let is_rival = |pod: &Neighbour| pod.is_rival(&provisioner);
            if old.is_some_and(is_rival) != new.is_some_and(is_rival) {
                wake_all();
            }
        });
    }

    /// The inner error says what is wrong with it.
    fn config(&self) -> Result<Result<Config, String>, Error> {
        let key = key(&self.flags.namespace, &self.flags.config_map);
        Ok(match self.config_maps.get(&key)? {
            Some(map) => {
                Config::parse(&map.data).map_err(|cause| format!("ConfigMap {key}: {cause}"))
            }
            None => Err(format!(
                "ConfigMap {key} does not exist; create it, or name another in the chart's localPath"
            )),
        })
    }

    /// The inner error says why no claim is served and no PV taken over.
    fn config_for_new_volumes(&self) -> Result<Result<Config, String>, Error> {
        self.neighbours.require_complete("")?;
        if let Some(rival) =
            self.neighbours.all()?.iter().find(|pod| pod.is_rival(&self.flags.provisioner))
        {
            return Ok(Err(format!(
                "Holystone stands by while local-path-provisioner's pod {} runs; stop that",
                rival.key()
            )));
        }
        Ok(self.config()?.and_then(|config| match scripts::objection(&config, self.flags) {
            Some(objection) => Err(objection.into()),
            None => Ok(config),
        }))
    }

    fn own_claim(&self, key: &str) -> Result<Option<ClaimOfClass>, Error> {
        let Some(claim) = self.claims.get(key)? else { return Ok(None) };
        let class = self.classes.get(claim.class_name())?;
        Ok(class
            .filter(|class| class.provisioner == self.flags.provisioner)
            .map(|class| (claim, class)))
    }

    fn own_folder(&self, disk: &LocalDisk) -> Option<Folder> {
        Folder::of(disk).filter(|folder| folder.terms.provisioner == self.flags.provisioner)
    }

    async fn request(&self, key: String) -> Result<Next, Error> {
        let (own, mut asked) = (self.own_claim(&key)?, Vec::new());
        for disk in self.disks_by.find(&format!("claim/{key}"))? {
            let Some(folder) = self.own_folder(&disk) else { continue };
            let has_its_volume = self
                .volumes
                .get(&folder.volume)?
                .is_some_and(|it| it.path() == Some(&disk.spec.path));
            asked.push(Asked {
                node_exists: self.nodes.get(&disk.spec.node)?.is_some(),
                has_its_volume,
                disk,
                folder,
            });
        }
        if own.is_none() && asked.is_empty() {
            return Ok(Next::OnChange);
        }
        let config = self.config_for_new_volumes()?;
        let mut view = request::View {
            claim: own.as_ref().map(|(claim, class)| (&**claim, &**class)),
            config: config.as_ref().map_err(String::as_str),
            asked,
            node_exists: false,
            has_volume: false,
            is_ephemeral: false,
        };
        if let Some((claim, _)) = view.claim {
            view.node_exists = self.nodes.get(claim.selected_node().unwrap_or_default())?.is_some();
            view.has_volume = self.volumes.get(&wanted::volume_name(&claim.metadata))?.is_some();
            if let Some(owner) = claim.metadata.controller()
                && let Some(pod) =
                    self.pods.get(&holystone_api::key(&claim.metadata.namespace, &owner.name))?
            {
                view.is_ephemeral = claim.is_ephemeral_of(&pod);
            }
        }
        self.carry_out(request::plan(&view)).await
    }

    async fn take_over(&self, name: String) -> Result<Next, Error> {
        let provisioner = &self.flags.provisioner;
        let Some(volume) = self.volumes.get(&name)?.filter(|it| takeover::is_of(it, provisioner))
        else {
            return Ok(Next::OnChange);
        };
        let disks = self.disks_by.find(&format!("pv/{name}"))?;
        if volume.is_agents() && !disks.is_empty() {
            return Ok(Next::OnChange);
        }
        self.nodes.require_complete("")?;
        let (nodes, standby) = (self.nodes.all()?, self.config_for_new_volumes()?.err());
        let view = takeover::View {
            provisioner,
            volume: &volume,
            disks: &disks,
            nodes: &nodes,
            standby: standby.as_deref(),
        };
        self.carry_out(takeover::plan(&view)).await
    }

    async fn run_scripts(&self, name: String) -> Result<Next, Error> {
        // The collector removes the pods of a `LocalDisk` that is gone.
        let Some(disk) = self.disks.get(&name)? else { return Ok(Next::OnChange) };
        let Some(folder) = self.own_folder(&disk) else { return Ok(Next::OnChange) };
        let asking = folder.request.as_ref().map(|request| &request.claim);
        let own = asking.map(|claim| self.own_claim(&claim.key())).transpose()?.flatten();
        let own = own.filter(|(claim, _)| asking.is_some_and(|it| it.uid == claim.metadata.uid));
        let pod = |action: Action| self.pods.get(&key(self.namespace, &action.pod_name(&disk)));
        let (config, setup_pod, teardown_pod) =
            (self.config()?, pod(Action::Setup)?, pod(Action::Teardown)?);
        let view = scripts::View {
            flags: self.flags,
            namespace: self.namespace,
            config: config.as_ref().map_err(String::as_str),
            disk: &disk,
            folder: &folder,
            claim: own.as_ref().map(|(claim, class)| (&**claim, &**class)),
            setup_pod: setup_pod.as_deref(),
            teardown_pod: teardown_pod.as_deref(),
            is_paused: folder.stage == Some(Stage::Emptied) && self.pause.live().await?.is_some(),
        };
        let result = self.carry_out(scripts::plan(&view, self.context.now())).await;
        // As when Pod Security forbids the pod.
        if let Err(error) = &result
            && error.is_refusal()
            && !error.is_stale()
        {
            let events = &self.context.events;
            events.publish_if_changed(Event::warning(&*disk, "StepFailed", error.to_string()));
            if let Some((claim, _)) = view.claim {
                events.publish_if_changed(Event::warning(claim, FAILED, error.to_string()));
            }
        }
        result
    }

    async fn carry_out(&self, plan: Plan) -> Result<Next, Error> {
        let is_stuck = plan.wake_at.is_none() && plan.events.iter().any(|event| event.warning);
        let next = self.context.carry_out(plan).await?;
        Ok(if is_stuck { Next::After(REMINDER) } else { next })
    }
}
