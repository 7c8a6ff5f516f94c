//! Gathers a volume's view, from the caches or by live reads.

use std::sync::Arc;

use holystone_api::fate::{Executor, Facts, Fate, fate};
use holystone_api::kubernetes::{Class, Volume};
use holystone_api::recycling::Recycling;
use holystone_api::release::ReleaseState;
use holystone_api::{Object, key, names};
use holystone_runtime::{Error, Reader};
use jiff::Timestamp;

use super::{Reclaimer, shares, wake};
use crate::reclaim::note::Neighbour;
use crate::reclaim::plan::fitness;
use crate::reclaim::plan::provisioner::{copy_name, is_recreated, may_have_copy};
use crate::reclaim::{Site, View, recycler_name};

impl Reclaimer {
    pub(super) async fn cached_view(&self, name: &str, now: Timestamp) -> Result<View, Error> {
        let recycler = key(&self.settings.namespace, &recycler_name(name));
        let mut view = View {
            volume: self.volumes.get(name)?,
            recycler: self.pods.get(&recycler)?,
            temporary_claim: self.claims.get(&recycler)?,
            pause: self.pause.cached()?,
            ..View::new(self.settings.clone())
        };
        if let Some(volume) = &view.volume {
            view.class = self.classes.get(&volume.spec.storage_class_name)?;
            view.claim =
                volume.claim().map(|claim| self.claims.get(&claim.key())).transpose()?.flatten();
        }
        self.complete(view, now).await
    }

    /// Also gives the time to plan for, which is not before any release that it shows.
    pub(super) async fn live_view(&self, name: &str) -> Result<(View, Timestamp), Error> {
        loop {
            let view = self.read_live(name).await?;
            // Such a pod is removed with what it has reported, but another leader may have just made it.
            if !has_unknown_recycler(&view) || self.live().get("", name).await? == view.volume {
                let now = self.context.now();
                return Ok((self.complete(view, now).await?, now));
            }
        }
    }

    /// The PV is read first, so that whatever it records has happened before the rest is read.
    async fn read_live(&self, name: &str) -> Result<View, Error> {
        let volume: Option<Arc<Volume>> = self.live().get("", name).await?;
        let claim = volume.as_ref().and_then(|volume| volume.claim()).cloned().unwrap_or_default();
        let (namespace, recycler_name) = (&self.settings.namespace, recycler_name(name));
        let is_temporary = (&claim.namespace, &claim.name) == (namespace, &recycler_name);
        let (class, claim, recycler, temporary_claim, pause) = tokio::try_join!(
            self.live_class(volume.as_deref()),
            self.live().get(&claim.namespace, if is_temporary { "" } else { &claim.name }),
            self.live().get(namespace, &recycler_name),
            self.live().get(namespace, &recycler_name),
            self.live_pause(volume.as_deref()),
        )?;
        let claim = if is_temporary { Option::clone(&temporary_claim) } else { claim };
        Ok(View {
            volume,
            class,
            claim,
            recycler,
            temporary_claim,
            pause,
            ..View::new(self.settings.clone())
        })
    }

    pub(super) fn live(&self) -> Reader<'_> {
        Reader::live(&self.context.client)
    }

    pub(super) async fn live_class(
        &self,
        volume: Option<&Volume>,
    ) -> Result<Option<Arc<Class>>, Error> {
        self.live().get("", volume.map_or("", |volume| &volume.spec.storage_class_name)).await
    }

    /// The CRD is large to read, and a pause does not hold up a cleanup.
    async fn live_pause(
        &self,
        volume: Option<&Volume>,
    ) -> Result<Option<holystone_api::Wait>, Error> {
        let attempt = volume.and_then(|volume| Recycling::stored(volume).ok()??.attempt);
        match attempt {
            Some(attempt) if attempt.verdict.is_some() || attempt.pod_uid.is_some() => {
                self.pause.cached()
            }
            _ => self.pause.live().await,
        }
    }

    /// Adds what only some states need.
    async fn complete(&self, mut view: View, now: Timestamp) -> Result<View, Error> {
        let Some(volume) = view.volume.clone() else { return Ok(view) };
        if let Some(claim) = volume.claim() {
            view.users = self.pods_by_claim.find(&claim.key())?;
        }
        if let Some(pod) = &view.recycler {
            // Events are a help, and may be forbidden or late.
            let events = self.events_by_pod.find(&pod.metadata.uid).unwrap_or_default();
            view.recycler_warning =
                events.iter().rfind(|event| event.is_warning()).map(|event| event.message.clone());
        }
        let original = volume.metadata.annotation(names::STANDS_IN_FOR);
        if original.is_none()
            && !is_recreated(&volume)
            && due_executor(&view, &volume, now) == Some(Executor::Recycler)
        {
            view.site = Some(self.site(&volume).await?);
            view.running = self.volumes_by.find(wake::RUNNING)?.len();
        }
        let has_copy = is_recreated(&volume) || may_have_copy(&volume);
        let other = original.map(str::to_owned).or(has_copy.then(|| copy_name(volume.name())));
        if let Some(other) = other {
            view.twin = self.live().get("", &other).await?;
            view.manifest = self.context.client.get_as(&volume.reference()).await?;
        }
        Ok(view)
    }

    /// Needed only where an attempt could start, or its pod be made.
    pub(super) fn neighbours(&self, view: &View) -> Result<Vec<Neighbour>, Error> {
        let is_bound = view.temporary_claim.as_ref().is_some_and(|it| it.status.phase == "Bound");
        let is_needed = view.site.is_some() || (is_bound && view.recycler.is_none());
        let Some(volume) = view.volume.as_deref().filter(|it| is_needed && it.path().is_some())
        else {
            return Ok(Vec::new());
        };
        self.nodes.require_complete("")?;
        self.volumes.require_complete("")?;
        Ok(fitness::neighbours(volume, &self.nodes.all()?, &self.volumes.all()?))
    }

    async fn site(&self, volume: &Volume) -> Result<Site, Error> {
        if volume.path().is_none() {
            let overlapping = shares::overlapping(&self.context, volume.name()).await?;
            return Ok(Site { overlapping, ..Site::default() });
        }
        self.nodes.require_complete("")?;
        self.volumes.require_complete("")?;
        Ok(Site::on_node(volume, &self.nodes.all()?, &self.volumes.all()?))
    }
}

fn has_unknown_recycler(view: &View) -> bool {
    let attempt = view.volume.as_ref().and_then(|it| Recycling::stored(it).ok()??.attempt);
    view.recycler.is_some() && attempt.is_none_or(|attempt| view.recycler_of(&attempt).is_none())
}

/// Who is to destroy the data, if the hold is over and the next attempt has not begun.
fn due_executor(view: &View, volume: &Volume, now: Timestamp) -> Option<Executor> {
    ReleaseState::stored(volume).ok()??;
    let Fate::Destroy(disposal) = fate(&Facts::new(volume, view.class.as_deref()), now) else {
        return None;
    };
    // A volume that was emptied needs no further attempt, but its provisioner still has the storage to delete.
    let is_idle = Recycling::stored(volume).ok()?.is_none_or(|state| {
        state.attempt.is_none() && (!state.erased || disposal.by == Executor::Provisioner)
    });
    is_idle.then_some(disposal.by)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::reclaim::fixtures::World;

    #[test]
    fn a_provisioned_volume_that_was_deleted_while_it_was_emptied_is_due_to_its_provisioner() {
        let release =
            json!({ "volumeUID": "v1", "claimUID": "c1", "releasedAt": "2026-01-01T00:00:00Z" });
        let recycling = json!({ "volumeUID": "v1", "claim": { "uid": "c1" }, "erased": true });
        let annotations = json!({ names::RELEASE: release.to_string(), names::RECYCLING: recycling.to_string(), names::PROVISIONED_BY: "cloud", names::SUSPENDED_POLICY: r#"{"policy":"Delete"}"# });
        let mut world = World::released(json!({
            "metadata": { "annotations": annotations },
            "spec": { "local": null, "persistentVolumeReclaimPolicy": "Retain" },
        }));
        let due = |world: &World| {
            let view = world.view();
            due_executor(&view, view.volume.as_ref().unwrap(), world.now)
        };
        assert_eq!(due(&world), None);
        world.volume["metadata"]["deletionTimestamp"] = json!(world.now);
        assert_eq!(due(&world), Some(Executor::Provisioner));
    }
}
