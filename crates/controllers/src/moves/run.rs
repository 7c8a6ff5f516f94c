//! Looks at each move until it has ended. Moves are few, so all is read live.

use std::time::Duration;

use holystone_api::moves::{Stage, VolumeMove};
use holystone_api::reason::Reason;
use holystone_api::{Object, Plan};
use holystone_runtime::{Context, Error, Next};
use serde_json::json;

use super::late_finalizers;
use super::plan::plan;
use super::view::View;
use crate::reclaim::Flags;
use crate::recovery::is_eviction;

const WORKERS: usize = 4;
/// While the pods are down, and otherwise.
const QUICK: Duration = Duration::from_millis(200);
const SLOW: Duration = Duration::from_secs(2);

pub async fn run(context: &Context, namespace: &str, flags: &Flags) -> anyhow::Result<()> {
    let moves = context.cache::<VolumeMove>();
    moves.synced().await;
    let queue = context.queue("move");
    let wake = queue.clone();
    moves.on_change(move |_, new| new.into_iter().for_each(|it| wake.add(it.name())));
    tokio::join!(
        queue.run(WORKERS, |name| reconcile(context, namespace, flags, name)),
        late_finalizers::run(context, &moves),
    );
    Ok(())
}

async fn reconcile(
    context: &Context,
    namespace: &str,
    flags: &Flags,
    name: String,
) -> Result<Next, Error> {
    let Some(current) = context.client.get::<VolumeMove>("", &name).await? else {
        return Ok(Next::OnChange);
    };
    let view = match current.status.stage.has_ended() {
        true => View { current, ..View::default() },
        false => View::read(&context.client, current, namespace).await?,
    };
    let (current, now) = (&view.current, context.now());
    let Plan { writes, events, mut waiting, wake_at } = plan(&view, flags, now);
    let mut is_written = !writes.is_empty();
    // The objects were read after the move, so their versions can be from after another leader has taken it further.
    if is_written {
        let latest = context.client.get::<VolumeMove>("", &name).await?;
        if latest.is_none_or(|it| {
            it.metadata.uid != current.metadata.uid || it.status.stage != current.status.stage
        }) {
            return Ok(Next::After(Duration::ZERO));
        }
    }
    for write in &writes {
        // Not through the context, whose caches of some kinds are only for some objects.
        let reason = match context.client.write(write).await {
            Ok(_) => continue,
            Err(error) if is_eviction(write) && error.code() == Some(429) => {
                Reason::AwaitingDisruptionBudget.wait(error.to_string())
            }
            Err(error)
                if error.is_refusal() && !error.is_stale()
                    || is_eviction(write) && error.code() == Some(500) =>
            {
                Reason::Refused.wait(error.to_string())
            }
            Err(error) => return Err(error),
        };
        (waiting, is_written) = (Some(reason), false);
        break;
    }
    if is_written {
        events.into_iter().for_each(|event| context.events.publish(event));
        return Ok(Next::After(Duration::ZERO));
    }
    if waiting != current.status.waiting {
        context.client.write(&current.report(json!({ "waiting": waiting }))).await?;
    }
    let has_just_begun = current
        .status
        .since
        .is_some_and(|since| holystone_api::duration::between(since, now) < 30 * SLOW);
    Ok(match current.status.stage {
        Stage::Done | Stage::Cancelled => Next::at(wake_at),
        Stage::Placing | Stage::Stopping | Stage::Switching | Stage::Cancelling
            if has_just_begun && writes.is_empty() =>
        {
            Next::After(QUICK)
        }
        _ => Next::After(SLOW),
    })
}
