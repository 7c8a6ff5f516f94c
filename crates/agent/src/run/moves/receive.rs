//! The target's side. It says on the move that it writes before it does, and takes that back only when it has stopped.

use std::time::Duration;

use holystone_api::moves::{MovedVolume, Pass, VolumeMove};
use holystone_transfer::{CancellationToken, Meter, Round};
use serde_json::{Value, json};

use super::volume::OwnVolume;
use super::{Answer, Carrier, Failure, PATIENCE, RETRY, Request, Task};

const PROGRESS_PERIOD: Duration = Duration::from_secs(2);
/// While the source's kubelet lets go of the volume, or its agent learns this one's key.
const SHORT_PAUSE: Duration = Duration::from_millis(100);
const CONNECTION_ATTEMPTS: usize = 10;

pub async fn follow(task: &Task<'_, impl Carrier>) -> Result<(), Failure> {
    let ((key, public_key), mut meter) = (task.carrier.key()?, None);
    while let Some(current) = task.read().await? {
        let status = &current.status;
        match current.due_pass().filter(|_| !status.source.address.is_empty()) {
            Some(pass) => {
                let meter = meter.get_or_insert_with(|| Meter::new(current.spec.bandwidth));
                let receiver = Receiver {
                    task,
                    key: &key,
                    public_key: &public_key,
                    current: &current,
                    pass,
                    meter,
                    stop: CancellationToken::new(),
                };
                receiver.make_pass().await?;
            }
            None if status.target.is_writing => {
                report(task, &current, json!({ "isWriting": false })).await?;
            }
            None if status.stage.involves_agents() => {
                let has_changed = task.until(|it| it.status != *status);
                task.within(RETRY, has_changed).await;
                task.sleep(SHORT_PAUSE / 10).await;
            }
            None => break,
        }
    }
    Ok(())
}

/// Returns whether the move was still as in `current`.
async fn report(
    task: &Task<'_, impl Carrier>,
    current: &VolumeMove,
    target: Value,
) -> Result<bool, Failure> {
    match task.agent.context.write(&current.report(json!({ "target": target }))).await {
        Err(error) if error.is_stale() => Ok(false),
        written => Ok(written.map(|_| true)?),
    }
}

struct Receiver<'a, C: Carrier> {
    task: &'a Task<'a, C>,
    key: &'a C::Key,
    public_key: &'a str,
    current: &'a VolumeMove,
    pass: Pass,
    meter: &'a Meter,
    stop: CancellationToken,
}

impl<C: Carrier> Receiver<'_, C> {
    async fn make_pass(&self) -> Result<(), Failure> {
        let Self { task, current, pass, .. } = *self;
        let now = task.agent.context.now();
        let intent = json!({ "isWriting": true, "seenAt": now, "publicKey": self.public_key });
        if !report(task, current, intent).await? {
            return Ok(());
        }
        let watch = async {
            // A source's agent that has restarted has a new key, and may have left this connection hanging.
            let is_outdated = |it: &VolumeMove| {
                it.due_pass() != Some(pass) || it.status.source != current.status.source
            };
            while task.within(PROGRESS_PERIOD, task.until(is_outdated)).await.is_none() {
                let mut progress =
                    json!({ "bytes": self.meter.bytes(), "seenAt": task.agent.context.now() });
                if task.cached().is_some_and(|it| it.status.target.bytes != self.meter.bytes()) {
                    progress["problem"] = Value::Null;
                }
                self.note(progress).await;
            }
            self.stop.cancel();
            std::future::pending().await
        };
        let copy = async {
            for volume in &current.status.volumes {
                self.copy(volume)
                    .await
                    .map_err(|error| format!("claim {}: {error}", volume.claim.key()))?;
            }
            Ok(())
        };
        let result: Result<(), String> = tokio::select! {
            biased;
            result = copy => result,
            result = watch => result,
        };
        let failures = current.status.target.failures.saturating_add(1);
        let target = match &result {
            Ok(()) => {
                json!({ "isWriting": false, "copied": pass, "bytes": self.meter.bytes(), "problem": null, "failures": 0 })
            }
            Err(_) if self.stop.is_cancelled() => return Ok(()),
            Err(problem) => json!({ "isWriting": false, "problem": problem, "failures": failures }),
        };
        while let Some(latest) = task.read().await?.filter(|it| it.due_pass() == Some(pass)) {
            if report(task, &latest, target.clone()).await? {
                break;
            }
        }
        if result.is_err() {
            task.within(RETRY * failures, task.until(|it| it.due_pass() != Some(pass))).await;
        }
        Ok(())
    }

    /// For what nothing is decided by.
    async fn note(&self, target: Value) {
        let _ = self
            .task
            .agent
            .context
            .write(&self.current.report(json!({ "target": target })).at_any_version())
            .await;
    }

    async fn copy(&self, volume: &MovedVolume) -> Result<(), Failure> {
        let rounds: &[Round] = match self.pass {
            // The second catches up with what changed during the first, which shortens the pod's stop.
            Pass::First => &[Round::Early; 2],
            Pass::Last => &[Round::Late, Round::Check, Round::Repair, Round::Check],
        };
        for round in rounds {
            let connect = self.stop.run_until_cancelled(self.connect(volume));
            let connection = connect.await.ok_or("it was stopped")??;
            let own = OwnVolume::read(self.task.agent, &volume.target, &volume.temporary_claim_uid)
                .await?;
            let (carrier, is_block) = (self.task.carrier, own.is_block());
            let opened = carrier.open(&own, true).await?;
            let is_equal =
                carrier.receive(connection, opened, *round, self.meter, &self.stop).await?;
            // The last pass reads all of a Block volume in any case, so catching up would save little.
            if is_equal || (is_block && self.pass == Pass::First) {
                return Ok(());
            }
        }
        match self.pass {
            Pass::First => Ok(()),
            Pass::Last => Err("the copy still differs from the old volume".into()),
        }
    }

    /// Waits for as long as a pod has the old volume.
    async fn connect(&self, volume: &MovedVolume) -> Result<C::Connection, Failure> {
        let (task, source) = (self.task, &self.current.status.source);
        let ask = async || -> Result<(Answer, C::Connection), Failure> {
            let connect = task.within(PATIENCE / 10, task.carrier.connect(self.key, source));
            let mut connection = connect.await.ok_or("it does not answer")??;
            task.say(&mut connection, &Request { volume: volume.source.clone(), pass: self.pass })
                .await?;
            Ok((task.hear(&mut connection).await?, connection))
        };
        let (mut attempts, mut pause) = (1..CONNECTION_ATTEMPTS, SHORT_PAUSE);
        loop {
            match ask().await {
                Ok((Answer::Ready, connection)) => return Ok(connection),
                Ok((Answer::Refused(cause), _)) => return Err(cause.into()),
                Ok((Answer::Busy(user), _)) => {
                    pause = pause.mul_f32(1.1).min(RETRY);
                    if pause == RETRY {
                        self.note(json!({ "problem": user })).await;
                    }
                }
                Err(_) if attempts.next().is_some() => {}
                Err(error) => {
                    return Err(
                        format!("cannot reach the agent at {}: {error}", source.address).into()
                    );
                }
            }
            task.sleep(pause).await;
        }
    }
}
