//! Watches, gathers views and carries plans out.

mod claims;
mod gather;
mod inspections;
mod metrics;
mod pending;
mod records;
mod relay;
mod shares;
mod wake;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use holystone_api::kubernetes::{Claim, Class, Node, Pod, Volume};
use holystone_api::reason::Reason;
use holystone_api::recycling::Recycling;
use holystone_api::{Meta, Operation, Plan, names};
use holystone_ledger::{Ledger, RECLAIM};
use holystone_runtime::{Cache, Context, Error, Index, Next, Pause, Query, Queue};
use jiff::Timestamp;
use parking_lot::Mutex;

use self::metrics::Metrics;
use self::relay::PodEvent;
use super::note::Note;
use super::nudge::Nudges;
use super::plan::{INSPECTING, STARTING, after_error, plan_among};
use super::{Flags, Settings, View};

/// A worker never waits for a pod, only for the API server.
const WORKERS: usize = 16;
/// In case the volume whose turn it was did not take it.
const QUEUE_RECHECK: Duration = Duration::from_secs(30);

pub async fn run(context: &Context, namespace: &str, flags: &Flags) -> anyhow::Result<()> {
    let ledger = Arc::new(Ledger::named(RECLAIM));
    let context = &context.with_record_writer(ledger.clone());
    let settings = Arc::new(Settings::new(namespace, flags));
    let reclaimer = Arc::new(Reclaimer::new(context, settings));
    reclaimer.synced().await;
    wake::listen(&reclaimer);
    relay::listen(&reclaimer);
    tokio::join!(
        reclaimer.volume_queue.run(WORKERS, |name| reclaimer.reconcile(name)),
        reclaimer.claim_queue.run(WORKERS, |key| reclaimer.reconcile_claim(key)),
        reclaimer.pending_queue.run(WORKERS, |class| reclaimer.reconcile_pending(class)),
        reclaimer.inspection_queue.run(1, |_| reclaimer.inspect()),
        reclaimer.record_queue.run(1, |_| records::prune(&context.client, &ledger, flags)),
    );
    Ok(())
}

struct Reclaimer {
    context: Context,
    settings: Arc<Settings>,
    volumes: Cache<Volume>,
    claims: Cache<Claim>,
    classes: Cache<Class>,
    nodes: Cache<Node>,
    pods: Cache<Pod>,
    pod_events: Cache<PodEvent>,
    pause: Pause,
    /// See [`wake::volume_keys`].
    volumes_by: Index<Volume>,
    pending_claims_by_class: Index<Claim>,
    pods_by_claim: Index<Pod>,
    inspections_by_namespace: Index<Pod>,
    events_by_pod: Index<PodEvent>,
    volume_queue: Queue,
    claim_queue: Queue,
    /// Of classes.
    pending_queue: Queue,
    /// By class, while it has Pending claims.
    nudges: Mutex<HashMap<String, Nudges>>,
    record_queue: Queue,
    inspection_queue: Queue,
    uninspected: Mutex<inspections::Waiting>,
    /// Held from counting the running attempts until a new one is stored.
    starting: tokio::sync::Mutex<()>,
    /// The volumes that wait for a recycler, first come first.
    queued: Mutex<VecDeque<String>>,
    gone_recyclers: Mutex<VecDeque<Meta>>,
    metrics: Metrics,
}

impl Reclaimer {
    fn new(context: &Context, settings: Arc<Settings>) -> Self {
        let (volumes, claims, pods) = (context.cache(), context.cache(), context.cache());
        let about_pods = Query {
            fields: "involvedObject.kind=Pod".into(),
            ..Query::namespace(&settings.namespace)
        };
        let pod_events = context.cache_of::<PodEvent>(about_pods);
        Self {
            volumes_by: volumes.index(wake::volume_keys),
            pending_claims_by_class: claims.index(wake::pending_class),
            pods_by_claim: pods.index(Pod::claim_keys),
            inspections_by_namespace: pods.index(wake::inspection_keys),
            events_by_pod: pod_events.index(|event| vec![event.involved_object.uid.clone()]),
            volume_queue: context.queue("reclaim"),
            claim_queue: context.queue("reclaim-claims"),
            pending_queue: context.queue("reclaim-pending"),
            nudges: Mutex::default(),
            record_queue: context.queue("reclaim-records"),
            inspection_queue: context.queue("reclaim-inspections"),
            uninspected: Mutex::default(),
            classes: context.cache(),
            nodes: context.cache(),
            pause: context.pause(),
            metrics: Metrics::register(context.client.metrics()),
            starting: tokio::sync::Mutex::default(),
            queued: Mutex::default(),
            gone_recyclers: Mutex::default(),
            context: context.clone(),
            settings,
            volumes,
            claims,
            pods,
            pod_events,
        }
    }

    async fn synced(&self) {
        self.volumes.synced().await;
        self.claims.synced().await;
        self.classes.synced().await;
        self.nodes.synced().await;
        self.pods.synced().await;
        self.pause.synced().await;
    }

    async fn reconcile(&self, name: String) -> Result<Next, Error> {
        let mut now = self.context.now();
        let mut view = self.cached_view(&name, now).await?;
        let mut next = self.plan(&view, now)?;
        if next.writes.iter().any(|write| write.subresource.is_none()) && is_delicate(&view) {
            (view, now) = self.live_view(&name).await?;
            next = self.plan(&view, now)?;
        }
        let mut _turn = None;
        if next.events.iter().any(|event| [STARTING, INSPECTING].contains(&&*event.reason)) {
            _turn = Some(self.starting.lock().await);
            view.running = self.volumes_by.find(wake::RUNNING)?.len();
            next = self.plan(&view, now)?;
        }
        let is_queued = next.waiting.as_ref().is_some_and(|wait| wait.kind() == Reason::Queued);
        self.keep_place(&name, is_queued);
        self.metrics.note_wait(&name, next.waiting.as_ref());
        let due = self.carry_out(&view, next).await?;
        Ok(if is_queued { Next::After(QUEUE_RECHECK) } else { due })
    }

    fn plan(&self, view: &View, now: Timestamp) -> Result<Plan, Error> {
        Ok(plan_among(view, &self.neighbours(view)?, now))
    }

    async fn carry_out(&self, view: &View, next: Plan) -> Result<Next, Error> {
        let writes = next.writes.clone();
        let creates = writes.iter().any(|write| matches!(write.operation, Operation::Create(_)));
        match self.count_and_carry_out(next).await {
            // A create meets 404 when the namespace is missing, which no fresh view fixes.
            Err(error @ Error::Api { .. })
                if !error.is_stale() || (creates && error.is_not_found()) =>
            {
                self.count_and_carry_out(after_error(
                    view,
                    &writes,
                    &error.to_string(),
                    self.context.now(),
                ))
                .await?;
                Err(error)
            }
            result => result,
        }
    }

    async fn count_and_carry_out(&self, plan: Plan) -> Result<Next, Error> {
        // With no write it tells of a state, which may be told again; with one it tells of a step.
        let steps = if plan.writes.is_empty() || plan.waiting.is_some() {
            Vec::new()
        } else {
            plan.events.clone()
        };
        let states = if steps.is_empty() { plan.events } else { Vec::new() };
        let due = self.context.carry_out(Plan { events: states, ..plan }).await?;
        for event in steps {
            self.metrics.count(&event);
            self.context.events.publish(event);
        }
        Ok(due)
    }

    fn keep_place(&self, name: &str, is_queued: bool) {
        let mut queued = self.queued.lock();
        match (queued.iter().position(|waiting| waiting == name), is_queued) {
            (None, true) => queued.push_back(name.to_owned()),
            (Some(place), false) => {
                queued.remove(place);
                // There may be room for the next one too.
                queued.front().inspect(|next| self.volume_queue.add(*next));
            }
            _ => {}
        }
    }
}

/// Whether a stale cache could do harm here. The PV's version guards only what is known of the PV.
fn is_delicate(view: &View) -> bool {
    let Some(volume) = &view.volume else { return true };
    let marks = [names::RECYCLING, names::SUSPENDED_POLICY, names::STANDS_IN_FOR, names::PROMISE];
    volume.release().is_some()
        || view.recycler.is_some()
        || view.temporary_claim.is_some()
        || marks.iter().any(|mark| volume.metadata.annotation(mark).is_some())
}

/// Whether the volume takes up one of `--max-recyclers`. One that is stuck in its cleanup does not.
fn is_running(volume: &Volume) -> bool {
    let attempt = Recycling::stored(volume).ok().flatten().and_then(|state| state.attempt);
    attempt.is_some_and(|attempt| attempt.verdict.is_none())
        || Note::of(volume).is_ok_and(|note| note.check.is_some())
}

#[cfg(test)]
mod tests {
    use holystone_runtime::mock::Mock;
    use serde_json::{Value, json};

    use super::*;
    use crate::reclaim::fixtures::World;

    #[tokio::test]
    async fn a_recycler_pod_counts_as_unknown_only_if_its_volume_is_read_after_it() {
        let World { volume, settings, .. } = World::released(json!({ "kind": "PersistentVolume" }));
        let metadata =
            json!({ "namespace": "holystone", "name": crate::reclaim::recycler_name("pv") });
        let missed = vec![volume, json!({ "kind": "Pod", "metadata": metadata })];
        let (server, context) = Mock { missed, ..Mock::default() }.start();
        Reclaimer::new(&context, Arc::new(settings)).live_view("pv").await.unwrap();
        let reads = server.reads.lock();
        let last = |part| reads.iter().rposition(|url| url.contains(part)).unwrap();
        assert!(last("/pods/") < last("/persistentvolumes/"), "{reads:?}");
    }

    #[tokio::test]
    async fn a_volume_is_not_released_while_it_has_a_claim_that_the_cache_has_missed() {
        let is_released = async |missed: Vec<Value>| {
            let changes =
                json!({ "kind": "PersistentVolume", "metadata": { "resourceVersion": "1" } });
            let World { volume, settings, .. } = World::released(changes);
            let (server, context) =
                Mock { watched: vec![volume], missed, ..Mock::default() }.start();
            Reclaimer::new(&context, Arc::new(settings)).reconcile("pv".into()).await.unwrap();
            server.writes.lock().concat().contains("releasedAt")
        };
        let mut claim = World::bound(json!({})).claim;
        claim["kind"] = "PersistentVolumeClaim".into();
        assert!(is_released(Vec::new()).await);
        assert!(!is_released(vec![claim]).await);
    }
}
