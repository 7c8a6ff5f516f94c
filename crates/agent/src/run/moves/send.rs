//! The source's side. It listens only during the move, for the one key that the move names.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use holystone_api::kubernetes::Claim;
use holystone_api::moves::{Pass, Source};
use holystone_api::names;
use holystone_transfer::CancellationToken;
use serde_json::json;

use super::volume::OwnVolume;
use super::{Answer, Carrier, Failure, RETRY, Request, Task};

/// The target has one at a time. The rest are strangers', or dead.
const MOST_CONNECTIONS: usize = 32;

pub async fn serve(task: &Task<'_, impl Carrier>) -> Result<(), Failure> {
    let Some(current) = task.read().await?.filter(|it| it.status.stage.involves_agents()) else {
        return Ok(());
    };
    let ((key, public_key), (mut listener, address)) =
        (task.carrier.key()?, task.carrier.listen().await?);
    let source = Source { public_key, address };
    task.agent.context.write(&current.report(json!({ "source": source })).at_any_version()).await?;
    let (stop, mut connections) = (CancellationToken::new(), FuturesUnordered::new());
    let _stop_at_the_end = stop.clone().drop_guard();
    let mut ended = std::pin::pin!(task.until(|it| !it.status.stage.involves_agents()));
    loop {
        tokio::select! {
            biased;
            () = &mut ended => return Ok(()),
            accepted = task.carrier.accept(&mut listener), if connections.len() < MOST_CONNECTIONS => {
                connections.push(answer(task, &key, accepted?, &stop));
            }
            Some(result) = connections.next() => {
                if let Err(error) = result {
                    tracing::warn!("VolumeMove {}: {error}", task.name);
                }
            }
        }
    }
}

async fn answer<C: Carrier>(
    task: &Task<'_, C>,
    key: &C::Key,
    socket: C::Socket,
    stop: &CancellationToken,
) -> Result<(), Failure> {
    // From the cache, so that a stranger causes no call to the API server.
    let targets_key = task.cached().ok_or("it is gone")?.status.target.public_key.clone();
    let Some(Ok(mut connection)) =
        task.within(RETRY, task.carrier.admit(key, socket, &targets_key)).await
    else {
        return Ok(());
    };
    let request = task.hear(&mut connection).await?;
    let opened = match prepare(task, &request).await {
        Ok(Ok(opened)) => opened,
        Ok(Err(user)) => return task.say(&mut connection, &Answer::Busy(user)).await,
        Err(cause) => return task.say(&mut connection, &Answer::Refused(cause.to_string())).await,
    };
    task.say(&mut connection, &Answer::Ready).await?;
    Ok(task.carrier.send(connection, opened, stop).await?)
}

/// The inner error says what still has the volume.
async fn prepare<C: Carrier>(
    task: &Task<'_, C>,
    request: &Request,
) -> Result<Result<C::Volume, String>, Failure> {
    let (agent, current) = (task.agent, task.read().await?);
    let current = current
        .filter(|it| it.due_pass() == Some(request.pass))
        .ok_or("the move has no such pass now")?;
    let moved = current
        .status
        .volumes
        .iter()
        .find(|it| it.source == request.volume)
        .ok_or("the move has no such volume")?;
    let own = OwnVolume::read(agent, &moved.source, &moved.claim.uid).await?;
    if own.volume.metadata.annotation(names::MOVING) != Some(&task.name) {
        return Err(format!("{} is not marked for this move", moved.source).into());
    }
    if request.pass == Pass::Last {
        // No kubelet starts a pod with a deleted claim. So a volume that is idle after this read stays so.
        let claim =
            agent.context.client.get::<Claim>(&moved.claim.namespace, &moved.claim.name).await?;
        if !claim
            .is_some_and(|it| it.metadata.uid == moved.claim.uid && it.metadata.is_terminating())
        {
            return Err(format!("claim {} is not being replaced", moved.claim.key()).into());
        }
        if let Some(user) = own.user(agent).await? {
            return Ok(Err(user.message));
        }
    }
    task.carrier.open(&own, false).await.map(Ok)
}
