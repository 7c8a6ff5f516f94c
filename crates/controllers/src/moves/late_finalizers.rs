//! Frees a pod of a finalizer that has landed after its move's end, as a former leader's can.

use holystone_api::kubernetes::Pod;
use holystone_api::moves::VolumeMove;
use holystone_api::names::MOVE_FINALIZER;
use holystone_api::{Object, Write};
use holystone_runtime::{Cache, Context, Error, Next, Query};

const KEPT: &str = "kept";

pub(super) async fn run(context: &Context, moves: &Cache<VolumeMove>) {
    let pods = context.cache::<Pod>();
    pods.synced().await;
    let queue = context.queue("move-pods");
    let wake = queue.clone();
    pods.on_change(move |_, new| {
        if let Some(pod) = new.filter(|pod| is_kept(pod)) {
            wake.add(pod.key());
        }
    });
    let kept = pods.index(|pod| Vec::from_iter(is_kept(pod).then(|| KEPT.to_owned())));
    let wake = queue.clone();
    moves.on_later_change(move |_, new| {
        if new.is_none_or(|it| it.status.stage.has_ended()) {
            kept.find(KEPT).iter().flatten().for_each(|pod| wake.add(pod.key()));
        }
    });
    queue.run(1, |key| reconcile(context, &pods, key)).await;
}

fn is_kept(pod: &Pod) -> bool {
    pod.metadata.has_finalizer(MOVE_FINALIZER)
}

async fn reconcile(context: &Context, pods: &Cache<Pod>, key: String) -> Result<Next, Error> {
    let Some(pod) = pods.get(&key)?.filter(|pod| is_kept(pod)) else { return Ok(Next::OnChange) };
    // Live and after the pod, so that the move that added the finalizer is among them.
    let moves = context.client.list(&Query::default()).await?;
    if !is_needed(&pod, &moves) {
        context.client.write(&Write::remove_finalizer(&*pod, MOVE_FINALIZER)).await?;
    }
    Ok(Next::OnChange)
}

fn is_needed(pod: &Pod, moves: &[VolumeMove]) -> bool {
    moves.iter().any(|VolumeMove { spec, status, .. }| {
        !status.stage.has_ended()
            && spec.namespace == pod.metadata.namespace
            && spec.is_used_by(pod)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_a_move_of_its_claim_that_is_under_way_keeps_a_pod() {
        let volumes = json!([{ "persistentVolumeClaim": { "claimName": "data" } }]);
        let pod = json!({ "metadata": { "namespace": "db" }, "spec": { "volumes": volumes } });
        let pod: Pod = from_value(pod).unwrap();
        let keeps = |namespace, claim, stage| {
            let spec = json!({ "namespace": namespace, "claims": [claim] });
            let current = json!({ "metadata": {}, "spec": spec, "status": { "stage": stage } });
            is_needed(&pod, &[from_value(current).unwrap()])
        };
        assert!(keeps("db", "data", "Stopping") && keeps("db", "data", "Cancelling"));
        assert!(!keeps("db", "data", "Cancelled"));
        assert!(!keeps("db", "log", "Stopping") && !keeps("web", "data", "Stopping"));
    }
}
