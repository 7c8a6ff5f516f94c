//! Watches the cluster, gathers views and carries plans out.

mod caches;
mod execute;
mod gauges;
mod rival;

use holystone_api::names::{SKIP_ORDINALS, START_TOGETHER};
use holystone_api::{Object, Operation};
use holystone_runtime::{Context, Error, Next};

use self::caches::Caches;
use self::execute::Executor;
use self::rival::Rival;
use super::{Plan, StatefulSet, View, plan};

/// Sets that are worked on at once. The client bounds their requests together.
const WORKERS: usize = 16;
/// The stock controller's, so that whatever filters on it keeps working.
const EVENT_SOURCE: &str = "statefulset-controller";

/// Reconciles every StatefulSet of the cluster, until it is dropped.
pub async fn run(context: &Context) -> anyhow::Result<()> {
    let context = context.with_event_source(EVENT_SOURCE);
    let queue = context.queue("statefulset");
    let caches = Caches::start(&context, &queue).await;
    gauges::count_waiting_sets(&context, &caches.sets);
    let rival = Rival::watch(&context, &caches.sets, &queue);
    tracing::info!("reconciling StatefulSets");
    let controller = Controller { context, caches, rival };
    queue.run(WORKERS, |key| controller.reconcile(key)).await;
    Ok(())
}

struct Controller {
    context: Context,
    caches: Caches,
    rival: Rival,
}

impl Controller {
    async fn reconcile(&self, key: String) -> Result<Next, Error> {
        let Some((mut view, mut plan)) = self.plan(&key)? else {
            self.rival.forget(&key);
            return Ok(Next::OnChange);
        };
        if self.rival.is_present() {
            // Only work that the other controller would do shows whether it still runs.
            let its_view = View { set: view.set.without_extensions().into(), ..view.clone() };
            let its_plan = super::plan(&its_view, self.context.now());
            if let Some(next) = self.rival.defer(&its_view.set, &its_plan) {
                return Ok(next);
            }
        }
        let mut failure = None;
        if !plan.stages.is_empty() {
            if !self.confirm(&view.set, &plan).await? {
                // The watch is about to bring the newer set.
                return Ok(Next::OnChange);
            }
            let Self { context, caches, rival } = self;
            let executor = Executor { context, caches, rival, set: &view.set };
            failure = executor.carry_out(plan).await.err();
            // Include the writes just made in the status. Their watch events wake the set for any further work.
            let Some(after) = self.plan(&key)? else { return Ok(Next::OnChange) };
            (view, plan) = after;
        }
        if let Some(wait) = failure.as_ref().and_then(|failure| failure.wait.clone()) {
            plan.waiting = Some(wait);
        }
        plan.events.drain(..).for_each(|event| self.context.events.publish_if_changed(event));
        let status = plan.status_write(&view.set, self.context.now());
        let written = match status.filter(|_| !self.rival.is_present()) {
            Some(write) => self.context.write(&write).await.map(drop),
            None => Ok(()),
        };
        failure.map_or(written, |failure| Err(failure.error)).map(|()| Next::at(plan.wake_at))
    }

    fn plan(&self, key: &str) -> Result<Option<(View, Plan)>, Error> {
        Ok(self.caches.view(key)?.map(|view| {
            let plan = plan(&view, self.context.now());
            (view, plan)
        }))
    }

    /// A write's guards cover only the object that it changes. So before a plan deletes, adopts or reassigns
    /// anything, a live read must show that the set still asks for it.
    async fn confirm(&self, set: &StatefulSet, plan: &Plan) -> Result<bool, Error> {
        let only_creates = plan.writes().all(|write| {
            matches!(write.operation, Operation::Create(_) | Operation::CreateVerbatim(_))
        });
        if only_creates {
            return Ok(true);
        }
        let live = self.context.client.get(&set.metadata.namespace, set.name()).await?;
        Ok(live.is_some_and(|live| asks_the_same(set, &live)))
    }
}

fn asks_the_same(one: &StatefulSet, other: &StatefulSet) -> bool {
    let skips_the_same = one.skipped() == other.skipped();
    let (one, other) = (&one.metadata, &other.metadata);
    // A change of annotations does not count as a generation.
    let annotated_alike =
        [SKIP_ORDINALS, START_TOGETHER].iter().all(|it| one.annotation(it) == other.annotation(it));
    one.uid == other.uid
        && skips_the_same
        && annotated_alike
        && one.generation == other.generation
        && one.is_terminating() == other.is_terminating()
}
