use std::sync::Arc;

use holystone_api::Object;
use holystone_api::kubernetes::Pod;
use holystone_api::names::UNSTICK;
use holystone_runtime::{Context, Error, Next, Query};

use super::{View, plan};
use crate::statefulset::{StatefulSet, stem_of};

const WORKERS: usize = 4;

pub async fn run(context: &Context) -> anyhow::Result<()> {
    let (sets, pods, pause) =
        (context.cache::<StatefulSet>(), context.cache::<Pod>(), context.pause());
    let pods_by_set = pods.index(|pod| stem_of(&pod.key()).into_iter().collect());
    tokio::join!(sets.synced(), pods.synced(), pause.synced());

    let queue = context.queue("unstick");
    let wake = queue.clone();
    sets.on_change(move |_, set| {
        if let Some(set) = set {
            wake.add(set.key());
        }
    });
    let wake = queue.clone();
    pods.on_change(move |old, new| {
        if let Some(set) = new.or(old).and_then(|pod| stem_of(&pod.key())) {
            wake.add(set);
        }
    });
    let (wake, all) = (queue.clone(), sets.clone());
    pause.on_change(move || {
        all.all().unwrap_or_default().iter().for_each(|set| wake.add(set.key()))
    });

    let reconcile = async |key: String| {
        let Some(set) = sets.get(&key)?.filter(|set| set.metadata.annotation(UNSTICK).is_some())
        else {
            return Ok(Next::OnChange);
        };
        let mut next =
            plan(&View { set: set.clone(), pods: pods_by_set.find(&key)?, pause: pause.cached()? });
        if !next.writes.is_empty() {
            next = live_view(context, &set).await?.as_ref().map(plan).unwrap_or_default();
        }
        context.carry_out(next).await
    };
    queue.run(WORKERS, &reconcile).await;
    Ok(())
}

async fn live_view(context: &Context, set: &StatefulSet) -> Result<Option<View>, Error> {
    let labels: Vec<_> = set
        .spec
        .selector
        .match_labels
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    let query = Query { labels: labels.join(","), ..Query::namespace(&set.metadata.namespace) };
    // The pods first: one of a revision that is newer than the set's status would look superseded.
    let pods = context.client.list::<Pod>(&query).await?.into_iter().map(Arc::new).collect();
    let live = context.client.get::<StatefulSet>(&set.metadata.namespace, set.name()).await?;
    let pause = context.pause().live().await?;
    Ok(live.filter(|live| live.metadata.uid == set.metadata.uid).map(|set| View {
        set: Arc::new(set),
        pods,
        pause,
    }))
}
