//! Watches, plans, confirms each plan by live reads, and carries it out.

use std::slice;
use std::sync::Arc;

use holystone_api::kubernetes::{Claim, Phase};
use holystone_api::names::{REPLACE_LOST_AFTER, REPLACING};
use holystone_api::{Event, Object, Operation, Plan};
use holystone_ledger::{Ledger, RECOVERY};
use holystone_runtime::{Context, Error, Next};

use super::caches::Caches;
use super::disk_plan::plan_disk;
use super::flags::Flags;
use super::metrics::{Deletions, count_marked_volumes};
use super::source::{Freshness, Source};
use super::wake::Queues;
use super::{claimless, is_eviction, plan_set, plan_volume};

pub async fn run(context: &Context, flags: &Flags) -> anyhow::Result<()> {
    if flags.kube_api_endpoint.as_deref().is_some_and(|endpoint| !endpoint.is_empty()) {
        tracing::warn!("--kube-api-endpoint has no effect; name the server in the kubeconfig");
    }
    let (caches, pause, metrics) =
        (Caches::new(context), context.pause(), context.client.metrics());
    let deletions = Deletions::register(metrics);
    count_marked_volumes(metrics, &caches.volumes);
    tokio::join!(caches.synced(), pause.synced());
    let queues = Queues::listen(context, &caches);
    claimless::listen(context, &caches);
    let context = &context.with_record_writer(Arc::new(Ledger::named(RECOVERY)));
    let worker = Worker { context, flags, caches, deletions };
    tokio::join!(
        queues.sets.run(flags.worker_threads, |key| worker.reconcile_set(key)),
        queues.volumes.run(flags.worker_threads, |name| worker.reconcile_volume(name)),
        queues.disks.run(flags.worker_threads, |name| worker.reconcile_disk(name)),
    );
    Ok(())
}

struct Worker<'a> {
    context: &'a Context,
    flags: &'a Flags,
    caches: Caches,
    deletions: Deletions,
}

/// A plan, and the phase of the volume that it is for.
type Planned = (Plan, Option<Phase>);

impl Worker<'_> {
    async fn reconcile_set(&self, key: String) -> Result<Next, Error> {
        let Some(set) = self.caches.sets.get(&key)? else { return Ok(Next::OnChange) };
        let annotated = [REPLACE_LOST_AFTER, REPLACING]
            .iter()
            .any(|name| set.metadata.annotation(name).is_some());
        if !annotated && !self.any_class_opts_in()? {
            return Ok(Next::OnChange);
        }
        self.confirm_and_carry_out(async |source| {
            let view = source.set_view(&set.metadata.namespace, set.name()).await?;
            Ok(view.map(|view| (plan_set(&view, self.flags, self.context.now()), None)))
        })
        .await
    }

    async fn reconcile_volume(&self, name: String) -> Result<Next, Error> {
        self.confirm_and_carry_out(async |source| {
            Ok(source.volume_view(&name).await?.map(|view| {
                (
                    plan_volume(&view, self.flags, self.context.now()),
                    Some(view.located.volume.status.phase),
                )
            }))
        })
        .await
    }

    async fn reconcile_disk(&self, name: String) -> Result<Next, Error> {
        self.confirm_and_carry_out(async |source| {
            let view = source.disk_view(&name).await?;
            Ok(view.map(|view| (plan_disk(&view, self.flags, self.context.now()), None)))
        })
        .await
    }

    fn any_class_opts_in(&self) -> Result<bool, Error> {
        let classes = self.caches.classes.all()?;
        Ok(!self.flags.storageclass_names.is_empty()
            || classes.iter().any(|class| class.metadata.annotation(REPLACE_LOST_AFTER).is_some()))
    }

    /// The caches only say when to look. Whatever is written was planned on live reads.
    async fn confirm_and_carry_out(
        &self,
        plan_from: impl AsyncFn(Source<'_>) -> Result<Option<Planned>, Error>,
    ) -> Result<Next, Error> {
        let mut freshness = Freshness::Cached;
        loop {
            let source = Source::new(self.context, &self.caches, freshness);
            let (plan, phase) = plan_from(source).await?.unwrap_or_default();
            if freshness_needed(&plan) <= freshness {
                return self.carry_out(plan, phase).await;
            }
            freshness = freshness_needed(&plan);
        }
    }

    async fn carry_out(&self, mut plan: Plan, phase: Option<Phase>) -> Result<Next, Error> {
        if self.context.client.is_dry_run() {
            if let Some(wait) = plan.waiting.as_ref()
                && !plan.writes.is_empty()
            {
                tracing::info!("dry run: {}", wait.message);
            }
            return self.context.carry_out(plan).await;
        }
        for write in std::mem::take(&mut plan.writes) {
            let result = self.context.write_all(slice::from_ref(&write)).await;
            self.deletions.count(&write, phase, result.is_ok());
            match result {
                Err(Error::Api { code: 429, message, .. }) if is_eviction(&write) => {
                    let message = format!(
                        "the pod is to get fresh claims, and waits for its budget: {message}"
                    );
                    let reason = "AwaitingDisruptionBudget".to_owned();
                    self.context.events.publish_if_changed(Event {
                        about: write.target,
                        warning: true,
                        reason,
                        message,
                    });
                    return Ok(Next::After(self.flags.recheck_interval()));
                }
                result => result?,
            }
        }
        self.context.carry_out(plan).await
    }
}

fn freshness_needed(plan: &Plan) -> Freshness {
    let needed = plan.writes.iter().map(|write| match write.operation {
        Operation::Delete(_) if write.target.kind == Claim::KIND => Freshness::LiveWithCensus,
        _ => Freshness::Live,
    });
    needed.max().unwrap_or(Freshness::Cached)
}
