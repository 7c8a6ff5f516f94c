//! Gathers what a step must know of a plain folder in local-path-provisioner's place, and changes the folder.

use std::path::Path;
use std::sync::Arc;

use holystone_api::disk::{Contents, LocalDisk};
use holystone_api::local_path::Folder;
use holystone_api::reason::Reason;
use holystone_api::{Object, Wait};
use holystone_runtime::Error;

use super::{Agent, other_volumes};
use crate::config::Config;
use crate::host::folders::Site;
use crate::host::found::Unseen;
use crate::host::look::Look;
use crate::step::{FolderOrder, InFolder, View};

/// `None` for any other sort of disk.
pub(super) async fn look(
    agent: &Agent,
    disk: &LocalDisk,
    config: &Config,
) -> Result<Option<(InFolder, Look)>, Error> {
    let Some(folder) = Folder::of(disk) else { return Ok(None) };
    let mut own = InFolder { folder, at_path: None, off_limits: None, base_is_away: None };
    let site = match site(agent, disk, config) {
        Ok(site) => site,
        Err(cause) => {
            own.off_limits = Some(Reason::NotConfigured.wait(&cause));
            return Ok(Some((own, Look::failed(&cause))));
        }
    };
    let (mut look, at_path) = agent.folders.look(&site, disk).await;
    // It has no size of its own.
    let promised =
        agent.caches.volumes.get(&own.folder.volume)?.and_then(|it| it.spec.capacity.bytes());
    look.size = look.size.map(|_| promised.unwrap_or(own.folder.terms.bytes));
    own.at_path = at_path;
    if own.folder.request.is_some() && own.folder.stage.is_none() {
        own.base_is_away = base_is_away(agent, &site).await?;
    }
    Ok(Some((own, look)))
}

fn site(agent: &Agent, disk: &LocalDisk, config: &Config) -> Result<Site, String> {
    let path = &disk.spec.path;
    let site = agent.folders.site(path).filter(|_| disk.spec.agent_path == *path).ok_or_else(|| {
        format!("{path:?} is not strictly below a base folder of the agent; add its base folder to the chart's localPath.paths")
    })?;
    let pools = agent.pools.lock().clone();
    let of_classes = config.classes.values().map(|class| class.host_dir.as_path());
    let mut others = of_classes.chain(pools.values().filter_map(|pool| pool.host_dir()));
    match others.find(|other| overlap(other, path)) {
        Some(other) => Err(format!(
            "{path:?} overlaps {other:?}, the hostDir of a class or pool; give each its own folder"
        )),
        None => Ok(site),
    }
}

fn overlap(one: impl AsRef<Path>, other: impl AsRef<Path>) -> bool {
    one.as_ref().starts_with(&other) || other.as_ref().starts_with(&one)
}

/// A new folder on a bare mount point would be hidden, with its data, once the disk is mounted again.
async fn base_is_away(agent: &Agent, site: &Site) -> Result<Option<Wait>, Error> {
    let mut missing = None;
    for other in agent.caches.disks.all()? {
        let has_data = other.is_local_path()
            && other.status.contents == Contents::Used
            && other.status.erasure.is_none();
        if let Some(theirs) =
            agent.folders.site(&other.spec.path).filter(|it| has_data && it.base == site.base)
        {
            match agent.folders.look(&theirs, &other).await.0.size {
                Err(Unseen::Missing(_) | Unseen::Unconfirmed(_)) => missing = Some(other),
                _ => return Ok(None),
            }
        }
    }
    Ok(missing.map(|other| {
        Reason::DiskMissing.wait(format!(
            "every known folder in {:?} is missing, so its disk may not be mounted; see: holystone why disk/{}",
            site.base,
            other.name()
        ))
    }))
}

/// The path of another folder that is this one, is in it or has it in it.
pub(super) fn overlapping(agent: &Agent, disk: &LocalDisk) -> Result<Option<String>, Error> {
    let is_only_asked = |it: &LocalDisk| {
        Folder::of(it).is_some_and(|it| it.request.is_some() && it.stage.is_none())
    };
    // Of two requests, the one whose name sorts first gets the path.
    let counts = |other: &LocalDisk| {
        !is_only_asked(other) || (is_only_asked(disk) && other.name() < disk.name())
    };
    let overlaps = |other: &Arc<LocalDisk>| {
        other.is_local_path()
            && overlap(&other.spec.path, &disk.spec.path)
            && other.name() != disk.name()
            && counts(other)
            && agent.folders.site(&other.spec.path).is_some()
    };
    Ok(agent.caches.disks.all()?.into_iter().find(overlaps).map(|other| other.spec.path.clone()))
}

/// For a folder that no claim can be using.
pub(super) async fn look_for_users(
    agent: &Agent,
    view: &mut View<'_>,
    must_know_pods: bool,
) -> Result<(), Error> {
    let (Some(own), spec) = (&view.folder, &view.disk.spec) else { return Ok(()) };
    if !view.volumes_by_name.is_empty() || own.off_limits.is_some() {
        return Ok(());
    }
    // One that cannot be read may be for the same path.
    agent.caches.disks.require_complete("")?;
    let is_new = view.volume().is_none() && view.disk.status.contents == Contents::Unknown;
    if view.size.is_ok() && !is_new {
        view.user =
            match agent.host.user(spec, vec![own.folder.volume.clone()], must_know_pods).await? {
                None => agent.folders.container(&spec.path).await?,
                user => user,
            };
    }
    view.rival = other_volumes::find(agent, view).await?;
    Ok(())
}

/// Whether `other` is the path of a volume that has this folder in it. A PV of a whole base folder is none.
pub(super) fn is_around(agent: &Agent, view: &View<'_>, other: &str) -> bool {
    view.folder.is_some()
        && Path::new(&view.disk.spec.path).starts_with(other)
        && agent.folders.site(other).is_some()
}

pub(super) async fn carry_out(
    agent: &Agent,
    view: &View<'_>,
    order: FolderOrder,
) -> Result<(), Error> {
    let Some((own, site)) = view.folder.as_ref().zip(agent.folders.site(&view.disk.spec.path))
    else {
        return Ok(());
    };
    if agent.context.client.is_dry_run() {
        tracing::info!("dry run: would change {}: {order:?}", view.disk.spec.path);
        return Err(Error::DryRun);
    }
    match order {
        FolderOrder::Make => agent.folders.make(&site, &own.folder).await,
        FolderOrder::Remove => agent.folders.remove(&site, &own.folder).await,
    }
}
