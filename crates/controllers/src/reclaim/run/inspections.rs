//! Runs the inspection pods, a bounded number at a time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use holystone_api::fate::{Executor, Facts, fate};
use holystone_api::kubernetes::{Pod, Volume};
use holystone_api::{Event, Write, duration, key, names};
use holystone_runtime::{Error, Next};
use jiff::Timestamp;

use super::{Reclaimer, wake};
use crate::reclaim::inspection::{self, Inspection, Purpose};
use crate::reclaim::plan::fitness;

/// Each takes up one of its node's pods.
const MOST_PER_NODE: usize = 4;
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(6 * 3600);

/// What is remembered of each volume that waits for an inspection, by its UID. Losing it costs one more try.
pub(super) type Waiting = HashMap<String, Tries>;

#[derive(Clone, Default)]
pub(super) struct Tries {
    /// The count starts again with each claim and each check.
    occasion: (Option<String>, Option<Purpose>),
    starts: usize,
    failures: usize,
    failed_pod: Option<String>,
    retry_at: Option<Timestamp>,
    /// Where it can be inspected, once that has been worked out.
    pub node: Option<Option<String>>,
}

impl Tries {
    fn next_try(&self, path_types: usize, now: Timestamp) -> Timestamp {
        let rounds = u32::try_from(self.starts.saturating_sub(1) / path_types).unwrap_or(u32::MAX);
        let delay = FIRST_RETRY.saturating_mul(2u32.saturating_pow(rounds));
        duration::after(now, delay.min(LONGEST_RETRY))
    }
}

impl Reclaimer {
    /// One pass over all inspections. A failure holds up only its own volume.
    pub(super) async fn inspect(&self) -> Result<Next, Error> {
        let now = self.context.now();
        let mut volumes = self.volumes_by.find(wake::UNINSPECTED)?;
        self.keep_waiting(&volumes);
        let mut wake_at = Vec::new();
        let mut outcome = Ok(());
        for pod in self.inspection_pods()? {
            if !pod.metadata.is_terminating() {
                wake_at.push(inspection::deadline(&pod, &self.settings));
                outcome = outcome.and(self.follow(&pod, now).await);
            }
        }

        let pods = self.inspection_pods()?;
        let mut running = pods.iter().filter(|pod| !pod.metadata.is_terminating()).count();
        let mut nodes: Vec<String> = pods.iter().map(|pod| pod.spec.node_name.clone()).collect();
        // An erasure waits for a check, and a bound volume has more to lose than a free one.
        volumes = self.volumes_by.find(wake::UNINSPECTED)?;
        volumes.sort_by_key(|volume| (volume.release().is_none(), volume.claim().is_none()));
        for inspection in volumes.iter().filter_map(|volume| Inspection::wanted(volume)) {
            if running >= usize::from(self.settings.flags.max_recyclers) {
                break;
            }
            let tries = self.tries(&inspection, |tries| tries.clone());
            if let Some(retry_at) = tries.retry_at.filter(|retry_at| now < *retry_at) {
                wake_at.push(retry_at);
                continue;
            }
            let started = match self.node_with_room(&inspection, tries.node, &nodes) {
                Ok(Some(node)) => self.start(&inspection, node, tries.failures).await,
                other => other,
            };
            match started {
                Ok(Some(node)) => {
                    nodes.push(node);
                    running += 1;
                }
                Ok(None) => {}
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome.map(|()| Next::at(wake_at.into_iter().min()))
    }

    /// A tenant can put the annotation on a pod too, but not in this namespace.
    fn inspection_pods(&self) -> Result<Vec<Arc<Pod>>, Error> {
        self.inspections_by_namespace.find(&self.settings.namespace)
    }

    /// One pass serves a burst of changes.
    pub(super) fn wake_inspections(&self) {
        self.inspection_queue.add_after("inspections", Duration::from_millis(50));
    }

    async fn follow(&self, pod: &Pod, now: Timestamp) -> Result<(), Error> {
        let volume =
            self.volumes.get(pod.metadata.annotation(names::INSPECTS).unwrap_or_default())?;
        let wanted = volume.as_deref().and_then(Inspection::wanted);
        if let Some(inspection) = wanted.filter(|inspection| inspection.owns(pod)) {
            // Events are a help, and may be forbidden or late.
            let events = self.events_by_pod.find(&pod.metadata.uid).unwrap_or_default();
            let unmounted = events.iter().find(|event| event.reason == "FailedMount");
            let unmounted = unmounted.map(|event| event.message.as_str());
            let write = match inspection::result(pod, unmounted, &self.settings, now) {
                None => return Ok(()),
                Some(Ok(found)) => inspection.succeed(pod, found, now),
                Some(Err(cause)) => self.fail(&inspection, Some(pod), &cause),
            };
            self.context.write_all(write.as_slice()).await?;
        }
        match self.context.write_all(&[Write::delete(pod).at_any_version()]).await {
            Err(error) if error.is_stale() => Ok(()),
            result => result,
        }
    }

    /// Returns the node if a pod was made there.
    async fn start(
        &self,
        inspection: &Inspection<'_>,
        node: String,
        failures: usize,
    ) -> Result<Option<String>, Error> {
        let path_types = inspection.path_types();
        let path_type = path_types[failures % path_types.len()];
        // Now, as a pod that is evicted at once is never seen to fail.
        self.tries(inspection, |tries| {
            tries.starts += 1;
            tries.retry_at = Some(tries.next_try(path_types.len(), self.context.now()));
        });
        match self
            .context
            .write_all(&[inspection.create_pod(&self.settings, &node, path_type)])
            .await
        {
            Ok(()) => Ok(Some(node)),
            Err(error @ Error::Api { .. }) if !error.is_already_exists() => {
                let write = self.fail(inspection, None, &error.to_string());
                self.wake_inspections();
                self.context.write_all(write.as_slice()).await.map(|()| None)
            }
            Err(error) => Err(error),
        }
    }

    fn fail(&self, inspection: &Inspection, pod: Option<&Pod>, cause: &str) -> Option<Write> {
        let (now, types) = (self.context.now(), inspection.path_types().len());
        let pod = pod.map(|pod| pod.metadata.uid.clone());
        let has_tried_all = self.tries(inspection, |tries| {
            // A deleted pod stays in the cache for a moment.
            if pod.is_none() || tries.failed_pod != pod {
                (tries.failures, tries.failed_pod) = (tries.failures + 1, pod);
            }
            let has_tried_all = tries.failures % types == 0;
            tries.retry_at = has_tried_all.then(|| tries.next_try(types, now));
            has_tried_all
        });
        if has_tried_all && inspection.purpose == Purpose::Note {
            let message = format!(
                "its disk could not be identified, so a swapped one may go unnoticed; this is tried again: {cause}"
            );
            let event = Event::warning(inspection.volume, "NotInspected", message);
            self.context.events.publish_if_changed(event);
        }
        inspection.fail(cause).filter(|_| has_tried_all)
    }

    /// `taken` has the node of each inspection pod.
    fn node_with_room(
        &self,
        inspection: &Inspection,
        known: Option<Option<String>>,
        taken: &[String],
    ) -> Result<Option<String>, Error> {
        let volume = inspection.volume;
        let node = match known {
            Some(node) => node,
            None => {
                let node = fitness::node_to_inspect_on(volume, &self.nodes.all()?, &self.settings);
                self.tries(inspection, |tries| tries.node.clone_from(&Some(node.clone())));
                node
            }
        };
        let has_room =
            |node: &String| taken.iter().filter(|it| *it == node).count() < MOST_PER_NODE;
        let Some(node) = node.filter(has_room) else { return Ok(None) };
        let class = self.classes.get(&volume.spec.storage_class_name)?;
        let fate = fate(&Facts::new(volume, class.as_deref()), self.context.now());
        let pod = self.pods.get(&key(&self.settings.namespace, &inspection.pod_name()))?;
        Ok((fate.executor() == Some(Executor::Recycler) && pod.is_none()).then_some(node))
    }

    fn tries<T>(&self, inspection: &Inspection, with: impl FnOnce(&mut Tries) -> T) -> T {
        let volume = inspection.volume;
        let occasion = (volume.claim().map(|claim| claim.uid.clone()), Some(inspection.purpose));
        let mut waiting = self.uninspected.lock();
        let tries = waiting.entry(volume.metadata.uid.clone()).or_default();
        if tries.occasion != occasion {
            *tries = Tries { occasion, ..Tries::default() };
        }
        with(tries)
    }

    fn keep_waiting(&self, volumes: &[Arc<Volume>]) {
        let mut waiting = self.uninspected.lock();
        let kept = volumes.iter().filter_map(|volume| waiting.remove_entry(&volume.metadata.uid));
        *waiting = kept.collect();
    }
}
