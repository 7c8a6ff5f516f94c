//! `pvc-protection`. It works a namespace at a time, so that one live list of pods serves all its deleted claims.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use holystone_api::kubernetes::{Claim, Pod, PodVolume};
use holystone_api::names::PVC_PROTECTION;
use holystone_api::reason::Reason;
use holystone_api::{Event, Object, Plan, Write};
use holystone_runtime::{Context, Error, Index, Next, Query};

/// Deletions come in bursts; this gathers one into a batch.
const BATCH_DELAY: Duration = Duration::from_millis(50);
/// A pod that only a live list has shown may come and go without the watch ever reporting it.
const RECHECK: Duration = Duration::from_secs(5);
const NAMESPACES_AT_ONCE: usize = 4;

/// `pods` are those of its namespace that may use it. Only a live list taken after the claim was seen to be deleted
/// may be trusted to show none.
pub fn plan<'a>(claim: &Claim, pods: impl IntoIterator<Item = &'a Pod>) -> Plan {
    if !is_unsettled(claim) {
        return Plan::default();
    }
    if !claim.metadata.is_terminating() {
        return Plan::write(Write::add_finalizer(claim, PVC_PROTECTION));
    }
    let Some(pod) = pods.into_iter().find(|pod| uses(pod, claim)) else {
        return Plan::write(Write::remove_finalizer(claim, PVC_PROTECTION));
    };
    let ended = if pod.has_ended() { ", though it has ended" } else { "" };
    let message = format!(
        "pod {} uses this claim{ended}; the claim goes when that pod is deleted",
        pod.name()
    );
    Plan::wait(Reason::InUse.wait(&message)).with_event(Event::normal(claim, "InUse", message))
}

fn is_unsettled(claim: &Claim) -> bool {
    claim.metadata.is_terminating() == claim.metadata.has_finalizer(PVC_PROTECTION)
}

fn uses(pod: &Pod, claim: &Claim) -> bool {
    let is_shut_down =
        pod.metadata.is_terminating() && pod.metadata.deletion_grace_period_seconds == Some(0);
    let owns = claim.metadata.controller().is_some_and(|owner| owner.uid == pod.metadata.uid);
    let is_it = |volume: &PodVolume| {
        claim_name(pod, volume).is_some_and(|name| name == claim.name())
            && (volume.ephemeral.is_none() || (owns && !is_shut_down))
    };
    !pod.spec.node_name.is_empty() && pod.spec.volumes.iter().any(is_it)
}

fn claim_name(pod: &Pod, volume: &PodVolume) -> Option<String> {
    let named = volume.persistent_volume_claim.as_ref().map(|source| source.claim_name.clone());
    named.or_else(|| volume.ephemeral.map(|_| format!("{}-{}", pod.name(), volume.name)))
}

pub async fn run(context: &Context) -> anyhow::Result<()> {
    let (claims, pods) = (context.cache::<Claim>(), context.cache::<Pod>());
    let protection = Protection {
        context,
        unsettled: claims.index(|claim| {
            is_unsettled(claim).then(|| claim.metadata.namespace.clone()).into_iter().collect()
        }),
        pods: pods.index(Pod::claim_keys),
    };
    claims.synced().await;
    pods.synced().await;

    let queue = context.queue("pvc-protection");
    let due = queue.clone();
    claims.on_change(move |_, claim| {
        if let Some(claim) = claim.filter(|claim| is_unsettled(claim)) {
            due.add_after(&claim.metadata.namespace, BATCH_DELAY);
        }
    });
    let due = queue.clone();
    // By the old pod, as one that replaced it under its name may use other claims.
    pods.on_change(move |old, _| {
        let Some(pod) = old else { return };
        let waits =
            |key: &String| claims.get(key).ok().flatten().is_some_and(|claim| is_unsettled(&claim));
        if pod.claim_keys().iter().any(waits) {
            due.add_after(&pod.metadata.namespace, BATCH_DELAY);
        }
    });
    queue.run(NAMESPACES_AT_ONCE, |namespace| protection.reconcile(namespace)).await;
    Ok(())
}

struct Protection<'a> {
    context: &'a Context,
    unsettled: Index<Claim>,
    pods: Index<Pod>,
}

impl Protection<'_> {
    async fn reconcile(&self, namespace: String) -> Result<Next, Error> {
        let (mut plans, mut seem_unused) = (Vec::new(), Vec::new());
        for claim in self.unsettled.find(&namespace)? {
            let cached = plan(&claim, self.pods.find(&claim.key())?.iter().map(Arc::as_ref));
            if claim.metadata.is_terminating() && cached.waiting.is_none() {
                seem_unused.push(claim);
            } else {
                plans.push(cached);
            }
        }
        let mut result = match self.confirm(&namespace, &seem_unused).await {
            Ok(confirmed) => {
                let surprised = confirmed.iter().any(|plan| plan.waiting.is_some());
                plans.extend(confirmed);
                Ok(if surprised { Next::After(RECHECK) } else { Next::OnChange })
            }
            Err(error) => Err(error),
        };
        let carried_out = futures::stream::iter(plans).map(|plan| self.context.carry_out(plan));
        let mut outcomes = carried_out.buffer_unordered(super::WRITERS);
        while let Some(outcome) = outcomes.next().await {
            result = result.and_then(|next| outcome.map(|_| next));
        }
        result
    }

    async fn confirm(&self, namespace: &str, claims: &[Arc<Claim>]) -> Result<Vec<Plan>, Error> {
        if claims.is_empty() {
            return Ok(Vec::new());
        }
        let pods: Vec<Pod> = self.context.client.list(&Query::namespace(namespace)).await?;
        let mut by_claim: HashMap<String, Vec<&Pod>> = HashMap::new();
        for pod in &pods {
            for key in pod.claim_keys() {
                by_claim.entry(key).or_default().push(pod);
            }
        }
        let pods_of = |claim: &Claim| by_claim.get(&claim.key()).into_iter().flatten().copied();
        Ok(claims.iter().map(|claim| plan(claim, pods_of(claim))).collect())
    }
}

#[cfg(test)]
mod tests {
    use holystone_runtime::mock::Mock;
    use serde_json::{Value, json};

    use super::*;

    fn deleted_claim() -> Claim {
        let metadata = json!({
            "name": "db-scratch", "deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": [PVC_PROTECTION],
            "ownerReferences": [{ "uid": "p1", "controller": true }],
        });
        serde_json::from_value(json!({ "metadata": metadata })).unwrap()
    }

    fn pod(volume: Value) -> Pod {
        let spec = json!({ "nodeName": "n1", "volumes": [volume] });
        serde_json::from_value(json!({ "metadata": { "name": "db", "uid": "p1" }, "spec": spec }))
            .unwrap()
    }

    fn naming(claim: &str) -> Pod {
        pod(json!({ "name": "data", "persistentVolumeClaim": { "claimName": claim } }))
    }

    fn shut_down(mut pod: Pod) -> Pod {
        pod.metadata.deletion_timestamp = Some(jiff::Timestamp::UNIX_EPOCH);
        pod.metadata.deletion_grace_period_seconds = Some(0);
        pod
    }

    fn keeps(pod: &Pod) -> bool {
        plan(&deleted_claim(), [pod]).writes.is_empty()
    }

    #[test]
    fn a_missing_finalizer_is_added_unless_the_claim_is_deleted() {
        let mut claim = deleted_claim();
        claim.metadata.finalizers.clear();
        assert_eq!(plan(&claim, []), Plan::default());
        claim.metadata.deletion_timestamp = None;
        assert_eq!(plan(&claim, []).writes, [Write::add_finalizer(&claim, PVC_PROTECTION)]);
    }

    #[test]
    fn a_scheduled_pod_keeps_the_claim_until_its_object_is_gone() {
        let mut pod = naming("db-scratch");
        assert!(keeps(&pod) && keeps(&shut_down(pod.clone())));
        pod.status.phase = "Succeeded".into();
        let waiting = plan(&deleted_claim(), [&pod]).waiting.unwrap();
        assert!(waiting.message.starts_with("pod db uses this claim, though it has ended"));
        pod.spec.node_name.clear();
        assert!(!keeps(&pod) && !keeps(&naming("other")));
    }

    #[test]
    fn an_ephemeral_volume_counts_only_for_its_owner_until_it_is_shut_down() {
        let mut pod = pod(json!({ "name": "scratch", "ephemeral": {} }));
        assert!(keeps(&pod) && !keeps(&shut_down(pod.clone())));
        pod.metadata.uid = "p2".into();
        assert!(!keeps(&pod));
    }

    #[tokio::test]
    async fn a_pod_that_the_cache_has_missed_keeps_the_claim() {
        let is_let_go = async |missed: Vec<Value>| {
            let metadata = json!({
                "namespace": "db", "name": "data", "resourceVersion": "1",
                "deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": [PVC_PROTECTION],
            });
            let claim = json!({ "kind": "PersistentVolumeClaim", "metadata": metadata });
            let (server, context) =
                Mock { watched: vec![claim], missed, ..Mock::default() }.start();
            let protection = Protection {
                context: &context,
                unsettled: context.cache::<Claim>().index(|_| vec!["db".into()]),
                pods: context.cache::<Pod>().index(Pod::claim_keys),
            };
            protection.reconcile("db".into()).await.unwrap();
            server.writes.lock().concat().contains(r#""finalizers":[]"#)
        };
        let volumes = json!([{ "persistentVolumeClaim": { "claimName": "data" } }]);
        let spec = json!({ "nodeName": "n1", "volumes": volumes });
        let pod = json!({ "kind": "Pod", "metadata": { "namespace": "db" }, "spec": spec });
        assert!(is_let_go(Vec::new()).await);
        assert!(!is_let_go(vec![pod]).await);
    }
}
