//! Puts together the view of one disk, from the caches or by live reads.

use std::path::Path;
use std::sync::Arc;

use futures::future::{OptionFuture, try_join_all};
use holystone_api::disk::{Contents, DiskKind, Identity, LocalDisk};
use holystone_api::kubernetes::{Claim, Class, Volume};
use holystone_api::{Object, names};
use holystone_runtime::Error;
use serde_json::Value;

use super::{Agent, given_up, local_path, other_nodes, other_volumes};
use crate::config::{Config, NewDisks};
use crate::host::last_seen::LastSeen;
use crate::host::look::Look;
use crate::host::scan::Scan;
use crate::host::tasks::Tasks;
use crate::job::{self, Job, JobNews, Placement};
use crate::step::{InPool, Live, View};
use crate::volume;

pub(super) async fn view<'a>(
    agent: &'a Agent,
    disk: &'a LocalDisk,
    config: &'a Config,
    scan: &Arc<Scan>,
    pool: Option<InPool>,
    later_state: Option<LastSeen>,
    tasks: &Tasks,
) -> Result<View<'a>, Error> {
    let spec = &disk.spec;
    let is_free = matches!(disk.status.contents, Contents::Clean | Contents::Offered);
    let with_attributes = spec.identity.kind != DiskKind::Device
        && (is_free || disk.status.root_attributes.is_none());
    let (folder, at_folder) = local_path::look(agent, disk, config).await?.unzip();
    let Look { size, found, attached_as, root_attributes } = match &pool {
        _ if let Some(look) = at_folder => look,
        Some(pool) => {
            Look { attached_as: pool.attached_as.clone(), ..Look::bare(pool.size.clone()) }
        }
        None => agent.host.look(disk, scan.clone(), with_attributes).await,
    };
    let volumes = volume::ranked(agent.caches.volumes_by_identity.find(&spec.identity.id)?, spec);
    let mut at_its_paths = agent.caches.volumes_by_path.find(&spec.path)?;
    for entry in scan.paths_to(&spec.identity) {
        at_its_paths.extend(agent.caches.volumes_by_path.find(&entry.host_path)?);
    }
    // The name of its last PV may have passed to the disk that replaced it, and then so has the Job.
    let last = disk
        .status
        .persistent_volume
        .as_deref()
        .filter(|last| matches!(agent.caches.volumes.get(last), Ok(None)));
    let volume_name = volumes.first().map(|volume| volume.name()).or(last);
    let job_key =
        volume_name.map(|name| holystone_api::key(&agent.settings.namespace, &job::name_for(name)));
    let overlapping_entries = scan.overlapping(&spec.identity);
    let mut overlap = None;
    for id in overlapping_entries.iter().flatten() {
        let name =
            LocalDisk::name_for(&spec.node, &Identity { id: id.clone(), ..spec.identity.clone() });
        // Fails if that `LocalDisk` cannot be decoded.
        overlap = overlap.or(agent.caches.disks.get(&name)?.map(|other| other.spec.path.clone()));
    }
    if folder.is_some() {
        overlap = local_path::overlapping(agent, disk)?;
    }
    let is_absent_with_data = |other: &Arc<LocalDisk>| {
        matches!(other.status.contents, Contents::Used | Contents::Adopted | Contents::Unexplained)
            && scan.paths_to(&other.spec.identity).next().is_none()
    };
    let used_disk_is_absent = disk.status.contents == Contents::Unknown
        && pool.is_none()
        && (agent.caches.disks.require_complete("").is_err()
            || agent.own_disks(config)?.iter().any(is_absent_with_data));
    let mut view = View {
        settings: &agent.settings,
        config,
        installation: &agent.installation,
        disk,
        pool,
        folder,
        later_state,
        size,
        found_has_owner: found
            .as_ref()
            .is_some_and(|it| scan.owner_of(&spec.agent_path, it).is_some()),
        found,
        found_elsewhere: scan
            .paths_to(&spec.identity)
            .map(|entry| entry.host_path.clone())
            .find(|path| *path != spec.path)
            .or(attached_as),
        overlap,
        overlapping_entries,
        used_disk_is_absent,
        known_elsewhere: None,
        was_given_up: false,
        rival: None,
        root_attributes,
        path_taken_by: at_its_paths
            .iter()
            .find(|other| !volumes.contains(other))
            .map(|other| other.key()),
        volumes_by_name: Vec::new(),
        user: None,
        node: agent.caches.node(),
        class: agent.caches.classes.get(&spec.storage_class)?,
        paused: agent.caches.pause.cached()?,
        job: job_key.map(|key| agent.caches.jobs.get(&key)).transpose()?.flatten(),
        task: tasks.get(disk.name()),
        stated: tasks.stated(disk.name()),
        slot_is_free: false,
        live: None,
        volumes,
    };
    read_fs_type(agent, &mut view).await?;
    update_permit(agent, &view).await;
    look_at_unclaimed(agent, &mut view).await?;
    Ok(view)
}

/// Reads again, live, all that destruction depends on.
pub(super) async fn make_live(agent: &Agent, view: &mut View<'_>) -> Result<(), Error> {
    let client = &agent.context.client;
    let volume = view.volumes.first().cloned();
    let claim_ref = volume.as_ref().and_then(|volume| volume.claim());
    let job_name = volume.as_ref().map(|volume| job::name_for(volume.name()));
    let (live_volume, claim, job, class, paused) = tokio::join!(
        OptionFuture::from(volume.as_ref().map(|volume| client.get::<Volume>("", volume.name()))),
        OptionFuture::from(
            claim_ref.map(|claim| client.get::<Claim>(&claim.namespace, &claim.name))
        ),
        OptionFuture::from(
            job_name.as_ref().map(|name| client.get::<Job>(&agent.settings.namespace, name))
        ),
        client.get::<Class>("", &view.disk.spec.storage_class),
        agent.caches.pause.live(),
    );
    let live_volume = live_volume.transpose()?.flatten();
    let same = |live: &Volume, cached: &Volume| live.metadata.uid == cached.metadata.uid;
    match (live_volume, view.volumes.first_mut()) {
        (Some(live), Some(cached)) if same(&live, cached) => *cached = Arc::new(live),
        // Gone or replaced. The look-up by name below takes it from there.
        _ => view.volumes.clear(),
    }
    let claim = claim
        .transpose()?
        .flatten()
        .zip(claim_ref)
        .filter(|(claim, wanted)| claim.metadata.uid == wanted.uid);
    let claim_exists = view.volume().is_some_and(|volume| {
        let bound_here = |(claim, _): (Claim, _)| {
            claim.spec.volume_name.is_empty() || claim.spec.volume_name == volume.name()
        };
        // A claim that the cache had not heard of was not read, and so cannot be known to be gone.
        volume.claim() != claim_ref || claim.is_some_and(bound_here)
    });
    (view.class, view.paused) = (class?.map(Arc::new), paused?);
    if let Some(job) = job {
        view.job = job?.map(Arc::new);
    }
    let job_news =
        OptionFuture::from(view.job.as_deref().map(|job| JobNews::gather(client, job))).await;
    let starts_job = view.erases_in_job() && view.job.is_none();
    let placement =
        OptionFuture::from(starts_job.then(|| Placement::of_own_pod(client, &agent.settings)))
            .await;
    let (job_news, placement) =
        (job_news.transpose()?.unwrap_or_default(), placement.transpose()?.unwrap_or_default());
    let is_idle = view.task.is_none() && view.volume().is_some_and(|it| it.release().is_some());
    // No Job has this token, and it is revoked below.
    let cannot_permit = starts_job
        && is_idle
        && !client.is_dry_run()
        && agent.host.permit(&view.disk.spec, Some("trial".into())).await.is_err();
    view.live = Some(Live { claim_exists, job_news, placement, cannot_permit });
    update_permit(agent, view).await;
    look_at_unclaimed(agent, view).await
}

/// The cache does not hold a PV's `fsType`, which only a PV that this release has not marked needs.
async fn read_fs_type(agent: &Agent, view: &mut View<'_>) -> Result<(), Error> {
    let is_formatted = view.is_device() && view.entry().is_some_and(|(class, _)| !class.block);
    if let Some(volume) = view.volumes.first_mut()
        && is_formatted
        && volume.claim().is_none()
        && volume.metadata.annotation(names::MADE_FROM).is_none()
        && let Some(whole) = agent.context.client.get_as::<Value>(&volume.reference()).await?
    {
        volume::note_fs_type(Arc::make_mut(volume), whole["spec"]["local"]["fsType"].as_str());
    }
    Ok(())
}

/// Shuts out the pods of every Job but the one that is erasing the disk now, before anything is decided about the disk.
async fn update_permit(agent: &Agent, view: &View<'_>) {
    let job = view.erasing_job();
    // A cached Job may be gone, so it is no reason to permit anything.
    if agent.context.client.is_dry_run()
        || view.pool.is_some()
        || view.folder.is_some()
        || (job.is_some() && view.live.is_none())
    {
        return;
    }
    // A permit that could not be revoked shows as a user of the disk.
    if let Err(error) = agent.host.permit(&view.disk.spec, job.and_then(Job::permit_token)).await {
        tracing::warn!("{error}");
    }
}

/// A disk that seems to have no PV is looked up by name, and one that no claim can be using is checked for users
/// and rivals.
async fn look_at_unclaimed(agent: &Agent, view: &mut View<'_>) -> Result<(), Error> {
    let spec = &view.disk.spec;
    let entry = Path::new(&spec.path).file_name().unwrap_or_default().to_string_lossy();
    let mut names = match &view.pool {
        // It has yet to be made.
        Some(pool) if pool.volume.request.is_some() && view.size.is_err() => return Ok(()),
        Some(pool) => vec![pool.volume.name.stem().to_owned()],
        None if let Some(own) = &view.folder => vec![own.folder.volume.clone()],
        None => volume::candidate_names(&entry, &spec.node, &spec.storage_class).to_vec(),
    };
    let last =
        view.volume().map(|volume| volume.key()).or(view.disk.status.persistent_volume.clone());
    names.extend(last.clone().filter(|last| !names.contains(last)));
    match view.volume() {
        None => {
            let found =
                try_join_all(names.iter().map(|name| agent.context.client.get::<Volume>("", name)))
                    .await?;
            view.volumes_by_name = found.into_iter().flatten().collect();
            names.retain(|name| view.volumes_by_name.iter().all(|taken| taken.name() != name));
        }
        Some(volume)
            if volume.is_reserved() || (view.live.is_some() && volume.release().is_some()) =>
        {
            names = vec![volume.key()]
        }
        Some(_) => return Ok(()),
    }
    if (view.size.is_ok() || view.folder.is_some()) && view.task.is_none() && view.job.is_none() {
        // No pod runs on a node that has never had a kubelet, and none needs ruling out on a disk with no past.
        let has_kubelet =
            view.node.as_ref().is_none_or(|node| !node.status.node_info.kubelet_version.is_empty());
        let must_know_pods = has_kubelet && last.is_some();
        match view.pool.as_ref().zip(agent.stores.as_deref()) {
            Some((pool, _)) if pool.volume.request.is_some() && spec.decision.is_none() => {}
            Some((pool, stores)) => view.user = stores.user(&pool.volume, must_know_pods).await?,
            None if view.folder.is_some() => {
                local_path::look_for_users(agent, view, must_know_pods).await?
            }
            None => {
                view.user = agent.host.user(spec, names, must_know_pods).await?;
                look_for_rivals(agent, view).await?;
            }
        }
    }
    Ok(())
}

async fn look_for_rivals(agent: &Agent, view: &mut View<'_>) -> Result<(), Error> {
    let is_released = view.volume().is_some_and(|volume| volume.release().is_some());
    let stays_idle = view.is_quarantined() && view.disk.spec.decision.is_none() && !is_released;
    if stays_idle {
        return Ok(());
    }
    let (status, spec) = (&view.disk.status, &view.disk.spec);
    let is_first_look = status.size_bytes.is_none() || view.new_disks() != NewDisks::Check;
    if status.contents == Contents::Unknown && status.erasure.is_none() && is_first_look {
        view.was_given_up = given_up::was_given_up(&agent.context.client, spec).await?;
    }
    view.rival = other_volumes::find(agent, view).await?;
    other_nodes::look_up(&agent.context.client, &agent.unshared, view).await
}
